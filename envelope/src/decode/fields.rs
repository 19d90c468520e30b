//! An object whose values are left as text, so that numbers stay exact.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::json::Text;

/// The most columns in a row. Postgres allows 1,600 and MySQL 4,096.
pub const MAX_COLUMNS: usize = 4096;

#[derive(Clone, Default)]
pub(crate) struct Fields<'a>(pub(crate) Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Fields<'a> {
    pub(crate) fn parse(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    /// An object that may stand inside Kafka Connect's `{"schema": …, "payload": …}`.
    pub(crate) fn parse_unwrapped(json: &'a str) -> Option<Self> {
        Self::parse(unwrap(json)).ok()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(candidate, _)| candidate == name)
    }

    /// The value with this name, unless it is null.
    pub(crate) fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0
            .iter()
            .find(|(candidate, _)| candidate == name)
            .map(|(_, value)| *value)
            .filter(|value| value.get() != "null")
    }

    pub(crate) fn read<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.get(name)?.get()).ok()
    }

    pub(crate) fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        self.read(name).map(|Text(text)| text)
    }

    /// The schema and the payload, if this is Kafka Connect's wrapper.
    pub(crate) fn as_wrapper(&self) -> Option<(Option<&'a str>, &'a str)> {
        let is_wrapper = self.0.len() == 2 && self.has("schema") && self.has("payload");
        is_wrapper.then(|| (self.get("schema").map(RawValue::get), self.get("payload").map_or("null", RawValue::get)))
    }
}

/// The payload of a key or a header, with or without the wrapper.
pub(crate) fn unwrap(json: &str) -> &str {
    let wrapper = json.contains("\"payload\"").then(|| Fields::parse(json).ok()?.as_wrapper()).flatten();
    wrapper.map_or(json, |(_, payload)| payload)
}

impl<'de: 'a, 'a> Deserialize<'de> for Fields<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Reader;
        impl<'de> Visitor<'de> for Reader {
            type Value = Fields<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Fields<'de>, A::Error> {
                let mut fields = Vec::with_capacity(16);
                while let Some((Text(name), value)) = access.next_entry()? {
                    if fields.len() == MAX_COLUMNS {
                        return Err(A::Error::custom(format_args!("more than {MAX_COLUMNS} fields")));
                    }
                    fields.push((name, value));
                }
                Ok(Fields(fields))
            }
        }
        deserializer.deserialize_map(Reader)
    }
}
