//! A change, as a worker understands it.

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Delta, Id, Key, Stamp};

/// One change to one row.
#[derive(Clone, Debug)]
pub struct Change {
    /// The row that it belongs to.
    pub id: Id,
    /// The source's own key, with which a document can be fetched.
    pub key: Key,
    /// Its rank among the changes to that row.
    pub stamp: Stamp,
    /// What the source did.
    pub op: Op,
    /// When, in milliseconds since 1970. Zero if that is not known.
    pub source_ms: i64,
    /// What it does to the row.
    pub body: Body,
    /// Read only if [`Options::details`](crate::Options) asks for them, or the collection is sharded.
    pub details: Option<Box<Details>>,
}

impl Change {
    /// [`Change::source_ms`], if it is known.
    pub fn known_source_ms(&self) -> Option<i64> {
        Some(self.source_ms).filter(|&millis| millis != 0)
    }
}

/// Debezium's `op`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A snapshot reports a state, and not a write.
    Read,
    /// An insert.
    Create,
    /// An update or a replacement.
    Update,
    /// A delete.
    Delete,
}

/// What a change does to its row.
#[derive(Clone, Debug)]
pub enum Body {
    /// The row is now this whole document.
    Image(Document),
    /// The row was this whole document when Debezium looked it up, which may be after later changes.
    Lookup(Document),
    /// The row changes, and only the difference is known.
    Delta(Delta),
    /// The row is now this document, but for some columns that did not change and were not sent.
    Partial {
        /// The columns that were sent.
        sent: Document,
        /// The names of the others.
        unsent: Vec<String>,
        /// Set if the row had another key until now, under which the others are.
        moved: Option<Move>,
    },
    /// The row is gone.
    Delete,
    /// The row is gone from this key, and goes on under another.
    MoveAway(Move),
    /// The columns that a row lacks since this move have the values in this document.
    Inherit(Move, Document),
    /// The row is gone unless it has been seen at or above the change's position.
    Sweep,
    /// Nothing has changed at the source, but the row is to be written again under new settings.
    Refresh,
    /// An outbox message, whose payload is any JSON. It belongs to no row.
    Message(Document),
    /// The row changed in a way that is not known, because the message became a dead letter.
    Lost,
}

/// Names one change of a primary key. The delete of the old key and the create of the new one share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move(pub u64);

/// What a handler needs to know of a change, and most sinks do not.
#[derive(Clone, Debug, Default)]
pub struct Details {
    /// A hash of what a stock change says, the same on every replay. Ours need none, since their positions are exact.
    pub fingerprint: Option<u128>,
    /// The transaction that it belongs to.
    pub transaction: Option<TransactionInfo>,
    /// The whole row before it, if the source sent that.
    pub before: Option<Document>,
    /// The exact difference, beside a [`Body::Lookup`].
    pub delta: Option<Delta>,
    /// In a sharded collection, the values that the document had at its shard key's paths, by path.
    pub shard_key: Option<Document>,
}

/// The transaction that a change belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionInfo {
    /// The same for all changes of the transaction: MongoDB's session and number, Postgres's `txId`, MySQL's GTID.
    pub id: String,
    /// The change's place in it, if Debezium has `provide.transaction.metadata` on.
    pub total_order: Option<u32>,
}

/// A whole document or row as plain JSON text. Its `Debug` shows only the size, to keep contents out of logs.
#[derive(Clone, PartialEq, Eq)]
pub struct Document(Arc<str>);

impl Document {
    /// A document as a sink stored it.
    pub fn from_stored(json: &str) -> Self {
        Self(json.into())
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Reads the document into any serde type.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        // Decoding has bounded the depth already, at more than serde's default allows.
        let mut deserializer = serde_json::Deserializer::from_str(&self.0);
        deserializer.disable_recursion_limit();
        T::deserialize(&mut deserializer)
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Document({} bytes)", self.0.len())
    }
}

impl Serialize for Document {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::json::Text::deserialize(deserializer).map(|text| Self::from_stored(&text.0))
    }
}
