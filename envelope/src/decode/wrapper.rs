//! Takes Kafka Connect's `{"schema": …, "payload": …}` off a message.
//!
//! The schema is most of the message, and the same in all of a table's. So one that has been seen is stepped over by
//! comparing bytes, and not parsed again.

use super::fields::Fields;

const OPEN: &str = r#"{"schema":"#;
const BETWEEN: &str = r#","payload":"#;

/// How many schemas are remembered, and the longest that is.
const REMEMBERED: usize = 64;
const LONGEST: usize = 1 << 20;

/// The schemas that have been seen, the latest first.
#[derive(Default)]
pub(super) struct Wrappers(Vec<Box<str>>);

impl Wrappers {
    /// The schema and the payload, if the text is a wrapper as Kafka Connect writes it.
    pub(super) fn split<'a>(&mut self, text: &'a str) -> Option<(Option<&'a str>, &'a str)> {
        let inside = text.strip_prefix(OPEN)?;
        let payload_after = |schema: &str| inside.strip_prefix(schema)?.strip_prefix(BETWEEN)?.strip_suffix('}');
        if let Some((index, payload)) =
            self.0.iter().enumerate().find_map(|(index, it)| Some((index, payload_after(it)?)))
        {
            self.0[..=index].rotate_right(1);
            return Some((Some(&inside[..self.0[0].len()]), payload));
        }
        let (schema, payload) = Fields::parse(text).ok()?.as_wrapper()?;
        if let Some(schema) = schema.filter(|schema| schema.len() <= LONGEST && payload_after(schema).is_some()) {
            self.0.truncate(REMEMBERED - 1);
            self.0.insert(0, schema.into());
        }
        Some((schema, payload))
    }
}
