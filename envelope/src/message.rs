//! Messages as they are sent, and their form in a file.

use bytes::Bytes;

use crate::Header;
use crate::json::{push_escaped, push_string};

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
