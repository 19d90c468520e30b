//! A change, as a worker understands it.

use std::fmt;
use std::sync::Arc;

use crate::{Delta, Id, Key, Position};

/// One change to one document.
#[derive(Clone, Debug)]
pub struct Change {
    /// The row that it belongs to.
    pub id: Id,
    /// The source's own key, with which the document can be fetched.
    pub key: Key,
    /// Its rank among the changes to that row.
    pub stamp: Stamp,
    /// Whether it is a snapshot read, which reports a state and not a write.
    pub read: bool,
    /// What it does.
    pub body: Body,
}

/// What a change does to its row.
#[derive(Clone, Debug)]
pub enum Body {
    /// The row is now this whole document.
    Image(Document),
    /// The row changes, and only the difference is known.
    Delta(Delta),
    /// The row is gone.
    Delete,
    /// The row changed in a way that is not known, because the message became a dead letter.
    Lost,
}

/// What the gate compares. A sink stores the stamp of the last change applied to each key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Where the change stands in the source's log.
    pub position: Position,
    /// When the producer sent it, in nanoseconds since 1970.
    pub emitted: i64,
}

/// A whole document as plain JSON text. Its `Debug` shows only the size, to keep contents out of logs.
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
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Document({} bytes)", self.0.len())
    }
}
