//! Takes Kafka Connect's `{"schema": …, "payload": …}` off a message.
//!
//! The schema is most of the message, and the same in all of a table's. So one that has been seen is stepped over by
//! comparing bytes, and is not checked, parsed or hashed again.

use super::fields::Fields;
use crate::column::schema::SchemaText;

const OPEN: &[u8] = br#"{"schema":"#;
const BETWEEN: &[u8] = br#","payload":"#;

/// How many schemas are remembered, and the longest that is.
const REMEMBERED: usize = 64;
const LONGEST: usize = 1 << 20;

/// The schemas that have been seen and their hashes, the latest first.
#[derive(Default)]
pub(super) struct Wrappers(Vec<(Box<[u8]>, u128)>);

impl Wrappers {
    /// The schema and the payload, if the message is a wrapper as Kafka Connect writes it.
    pub(super) fn split<'a>(&mut self, message: &'a [u8]) -> Option<(Option<SchemaText<'a>>, &'a [u8])> {
        let inside = message.strip_prefix(OPEN)?;
        let payload_after = |schema: &[u8]| inside.strip_prefix(schema)?.strip_circumfix(BETWEEN, b"}");
        if let Some((index, payload)) =
            self.0.iter().enumerate().find_map(|(index, (schema, _))| Some((index, payload_after(schema)?)))
        {
            self.0[..=index].rotate_right(1);
            let (schema, hash) = &self.0[0];
            return Some((Some(SchemaText { json: &inside[..schema.len()], hash: *hash }), payload));
        }
        let (schema, payload) = Fields::parse(simdutf8::basic::from_utf8(message).ok()?).ok()?.as_wrapper()?;
        let schema = schema.map(SchemaText::of);
        if let Some(SchemaText { json, hash }) =
            schema.filter(|it| it.json.len() <= LONGEST && payload_after(it.json).is_some())
        {
            self.0.truncate(REMEMBERED - 1);
            self.0.insert(0, (json.into(), hash));
        }
        Some((schema, payload.as_bytes()))
    }

    /// The fields of a record's key, with or without the wrapper.
    pub(super) fn key<'a>(&mut self, key: Option<&'a str>) -> Option<Fields<'a>> {
        let payload = self.split(key?.as_bytes()).and_then(|(_, payload)| std::str::from_utf8(payload).ok());
        payload.and_then(|payload| Fields::parse(payload).ok()).or_else(|| Fields::parse_unwrapped(key?))
    }
}
