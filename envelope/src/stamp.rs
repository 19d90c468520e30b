//! What the gate compares.

use serde::{Deserialize, Serialize};

use crate::Position;

/// A change's rank among the changes to its row. A sink stores the stamp of the last one applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Where the change stands in the source's log. Ours orders a row's changes exactly. Stock Debezium's only says
    /// on which side of a truncate the change lies, and is zero for MongoDB.
    pub position: Position,
    /// When the producer sent it, in nanoseconds since 1970. Zero where no producer's clock is known.
    pub emitted: i64,
    /// Set for a change from stock Debezium.
    pub stock: Option<Stock>,
}

/// What stock Debezium says about the order of a change. It is stored, so its fields only ever grow at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stock {
    /// Its place in commit order, where the source gives one that can be trusted.
    pub commit: Option<Commit>,
    /// Whether, and how, it was read by a snapshot.
    pub read: Option<Read>,
    /// A hash of the Debezium run that sent it. Zero without the header.
    pub run: u32,
    /// `source.ts_ms`.
    pub source_ms: i64,
    /// MongoDB's `ord`: the increment of the cluster time.
    pub ord: Option<u32>,
    /// What tells it from others that tie with it.
    pub tie: Tie,
    /// Whether it is a flattened record, which has no emission time.
    pub flattened: bool,
}

/// A place in the order of commits. Places in different logs cannot be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// A hash that names the log.
    pub log: u32,
    /// The transaction's place, then the change's.
    pub order: (u64, u64),
}

/// The kinds of snapshot read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Read {
    /// From a snapshot that the stream follows.
    Initial,
    /// From a snapshot that runs inside the stream.
    Incremental,
}

/// How a change ranks among those of its row that have the same place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tie {
    /// Only the order of arrival tells.
    #[default]
    Arrival,
    /// No other change of the row has this place, so a tie is a duplicate.
    Alone,
    /// Its `total_order` in a MongoDB transaction, or the low bits of its LSN in Postgres's first streamed one.
    Order(u32),
    /// MySQL's `row`, with hashes of `before` and `after`. In a compressed binlog `row` restarts with each statement,
    /// so a lower one is new if it starts from the state that the last one left.
    Row {
        /// Its index in the binlog event.
        row: u32,
        /// A hash of the row before.
        before: u32,
        /// A hash of the row after.
        after: u32,
    },
}
