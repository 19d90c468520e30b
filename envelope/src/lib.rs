//! Deltaline's wire format: how a change is written, identified, ordered and read back. No I/O.
//!
//! The producer turns raw [`bson`] into envelopes with an [`Encoder`] and numbers them with a [`Header`]. A worker
//! turns a [`Record`], ours or stock Debezium's, into a [`Change`] with a [`Decoder`], and applies each [`Delta`] to a
//! [`Draft`] of the stored [`Document`].

mod address;
mod advice;
pub mod bson;
mod change;
mod column;
mod decimal;
mod decode;
mod delta;
mod encode;
mod field_edits;
mod header;
mod id;
mod image;
mod inverse;
mod json;
mod key;
mod lane;
mod message;
mod namespace;
mod origin;
mod position;
mod printable;
mod record;
mod secret;
mod stamp;
mod text;

pub use address::{AddressError, Endpoint, Place, PubSubName, Region};
pub use advice::{Advice, Severity};
pub use change::{Body, Change, Details, Document, Move, Op, TransactionInfo};
pub use column::path::Cell;
pub use column::{ColumnSpec, ColumnType, Encoding, UnknownType};
pub use decode::{
    DecodeError, Decoded, Decoder, MAX_COLUMNS, MAX_ENVELOPE_BYTES, Notice, OUTBOX, Options, Reading, RowEvent, Types,
};
pub use delta::redact::{Hide, Redaction};
pub use delta::{Base, Delta, DeltaError, Draft};
pub use encode::{Encoded, Encoder, Event, InTransaction, Operation, Style, Transaction};
pub use field_edits::FieldEdit;
pub use header::{Header, HeaderError, Kind, MessageId, Predecessor, RunId};
pub use id::Id;
pub use image::{Chunk, Image, Imager};
pub use json::MAX_DEPTH;
pub use json::date::iso_date;
pub use key::Key;
pub use lane::Lane;
pub use message::Message;
pub use namespace::{Namespace, NamespaceError};
pub use origin::{Omission, Origin};
pub use position::{ClusterTime, Position};
pub use printable::printable;
pub use record::Record;
pub use secret::Secret;
pub use stamp::{Commit, Read, Stamp, Stock, Tie};

/// Implements serde for a type through its `Display` and `FromStr`, so that it has one spelling everywhere.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = crate::json::Text::deserialize(deserializer)?;
                text.0.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;
