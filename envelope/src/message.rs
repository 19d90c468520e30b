//! Messages as they are sent and received, and their form in a file.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;

use crate::json::{push_escaped, push_string};
use crate::{DecodeError, Header};

/// What the producer sends.
#[derive(Clone, Debug)]
pub struct Message {
    /// Its collection, lane and number.
    pub header: Header,
    /// Debezium's key, `{"id": …}`. Empty for a marker or a heartbeat.
    pub key: Bytes,
    /// The envelope, in UTF-8.
    pub value: Bytes,
}

impl Message {
    /// How every line of a file begins.
    pub const LINE_START: &[u8] = br#"{"destination":"#;

    /// Appends the message as one line of a file. Its destination is `NAME.DB.COLL`, as Debezium's would be.
    pub fn write_line(&self, name: &str, out: &mut Vec<u8>) {
        let namespace = self.header.namespace.as_str();
        out.extend_from_slice(Self::LINE_START);
        push_string(out, name);
        // Join the two strings: drop the closing quote of one, and turn the opening quote of the other into a dot.
        out.pop();
        let joint = out.len();
        push_string(out, namespace);
        out[joint] = b'.';
        out.extend_from_slice(br#","key":"#);
        if self.key.is_empty() {
            out.extend_from_slice(b"null");
        } else {
            push_escaped(out, &self.key);
        }
        out.extend_from_slice(br#","value":"#);
        push_escaped(out, &self.value);
        out.extend_from_slice(br#","headers":{"deltaline.collection":"#);
        push_string(out, namespace);
        out.extend_from_slice(br#","deltaline":""#);
        self.header.write_fields(out);
        out.extend_from_slice(b"\"}}\n");
    }
}

/// What a worker receives: not yet understood, and from any producer.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The key in a file, or the ordering key on Pub/Sub.
    pub key: Option<String>,
    /// The body. Empty for Debezium's tombstones.
    pub value: Bytes,
    /// The headers in a file, or the attributes on Pub/Sub.
    pub headers: Vec<(String, String)>,
}

impl Record {
    /// Reads one line of a file.
    pub fn from_line(line: &[u8]) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Line {
            key: Option<String>,
            // Without this, a line that lacks the field would pass for a tombstone.
            #[serde(deserialize_with = "Option::deserialize")]
            value: Option<String>,
            headers: Option<BTreeMap<String, Option<String>>>,
        }
        let line: Line = serde_json::from_slice(line).map_err(|error| DecodeError::json("line", &error))?;
        let headers = line.headers.into_iter().flatten().filter_map(|(name, value)| Some((name, value?)));
        Ok(Self { key: line.key, value: line.value.unwrap_or_default().into(), headers: headers.collect() })
    }
}

impl From<Message> for Record {
    fn from(message: Message) -> Self {
        Self { key: None, value: message.value, headers: message.header.to_attributes().into() }
    }
}
