//! A Pub/Sub message and its JSON form.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

/// A message as Pub/Sub carries it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The payload.
    pub data: Vec<u8>,
    /// The ordering key; empty for none.
    pub ordering_key: String,
    /// The attributes.
    pub attributes: BTreeMap<String, String>,
}

impl Message {
    /// A message with no attributes.
    pub fn new(ordering_key: impl Into<String>, data: impl Into<Vec<u8>>) -> Self {
        Self { data: data.into(), ordering_key: ordering_key.into(), attributes: BTreeMap::new() }
    }

    /// Adds an attribute.
    #[must_use]
    pub fn attribute(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.attributes.insert(name.into(), value.into());
        self
    }

    pub(super) fn to_json(&self) -> Value {
        json!({ "data": STANDARD.encode(&self.data), "orderingKey": self.ordering_key, "attributes": self.attributes })
    }

    /// The API leaves out what is empty.
    pub(super) fn from_json(message: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let attributes = message["attributes"].as_object().into_iter().flatten();
        Some(Self {
            data: STANDARD.decode(text(&message["data"])).ok()?,
            ordering_key: text(&message["orderingKey"]),
            attributes: attributes.map(|(name, value)| (name.clone(), text(value))).collect(),
        })
    }
}
