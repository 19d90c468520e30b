//! What a sink must do: store and fetch. It never interprets a delta, and never decides which change wins.

mod bookkeeping;

use async_trait::async_trait;
use deltaline_envelope::{Document, Id, Key, Lane, Position, Record};

pub use bookkeeping::Bookkeeping;

/// Storage for rows, their bookkeeping and dead letters. Any call may be cancelled, and is then made again.
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    /// The tables that [`Sink::open`] has created and that still exist.
    async fn tables(&self) -> Result<Vec<Table>, SinkError>;

    /// Creates the table unless it exists, and says whether it has a live row. A table that is created starts
    /// without entries and tombstones, even if one of its name had some.
    async fn open(&self, table: &Table) -> Result<bool, SinkError>;

    /// Those of the named entries that exist, in any order.
    async fn entries(&self, table: &Table, names: &[String]) -> Result<Vec<Entry>, SinkError>;

    /// Those of the rows that exist, tombstones included, in any order. Past `max_bytes` of documents the sink may
    /// give up with [`SinkError::TooLarge`].
    async fn rows(&self, table: &Table, ids: &[Id], max_bytes: usize) -> Result<Vec<Row>, SinkError>;

    /// Makes a commit durable, if every row and entry is still as it expects, and gives [`SinkError::Conflict`] if
    /// not. Without transactions some rows may be written all the same, but no entry before every row is.
    async fn commit(&self, table: &Table, commit: &Commit) -> Result<(), SinkError>;

    /// Removes the rows and tombstones whose [`Bookkeeping::reach`] is below the position given for their lane, and
    /// counts them.
    async fn sweep(&self, table: &Table, below: &[Position; Lane::COUNT]) -> Result<u64, SinkError>;

    /// Up to `limit` incomplete rows, in the sink's order of ids, starting after `after`.
    async fn incomplete(&self, table: &Table, after: Option<&Id>, limit: usize) -> Result<Vec<(Id, Key)>, SinkError>;

    /// Keeps dead letters, but for those whose id it has already.
    async fn bury(&self, letters: &[DeadLetter]) -> Result<(), SinkError>;
}

impl<S: Sink> From<S> for Box<dyn Sink> {
    fn from(sink: S) -> Self {
        Box::new(sink)
    }
}

/// Why a call failed, sorted by what the worker does next.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SinkError {
    /// Try again in place. The text is logged.
    #[error("{0}")]
    Unavailable(String),
    /// Another worker wrote first: reload and fold again.
    #[error("another worker wrote first")]
    Conflict,
    /// Ask for fewer rows.
    #[error("the rows are too large to be read at once")]
    TooLarge,
    /// Some row can never be stored: find it, and keep its message as a dead letter. The text may quote the row, so
    /// it goes only into the dead letter.
    #[error("the sink refused a write for its contents")]
    Rejected(String),
    /// Stop. The text names the cause and the remedy.
    #[error("{0}")]
    Fatal(String),
}

/// A table, or whatever the sink has in its place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Table {
    /// Any text. It must stay a name, and never become SQL or part of a URL's structure.
    pub name: String,
}

impl Table {
    /// The table with this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into() }
    }
}

/// What a sink holds for one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The key.
    pub id: Id,
    /// Its stamp and revision.
    pub bookkeeping: Bookkeeping,
    /// `None` for a tombstone, which a plain query must not show.
    pub doc: Option<Document>,
}

/// A piece of a table's bookkeeping that belongs to no row, such as the state of a lane. The sink does not read it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Unique within the table. Short, and ASCII.
    pub name: String,
    /// Counts the entry's values, from 1.
    pub revision: u64,
    /// Text of up to 10 MB.
    pub value: String,
}

/// Writes to one table that take effect together.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// Entries to remove if they exist, before any is written.
    pub removed: Vec<String>,
    /// Sorted by name. Every row's lane is among them, so locking these keeps two commits off one row.
    pub entries: Vec<EntryWrite>,
    /// Sorted by id, and one for each.
    pub rows: Vec<RowWrite>,
}

/// A conditional write of an entry.
#[derive(Clone, Debug)]
pub struct EntryWrite {
    /// What to store.
    pub entry: Entry,
    /// The revision that it must have now, or `None` if it must not exist.
    pub replaces: Option<u64>,
}

/// A conditional write of a row.
#[derive(Clone, Debug)]
pub struct RowWrite {
    /// What to store.
    pub row: Row,
    /// What must be stored now, or `None` if nothing must be. Comparing the bookkeeping is enough.
    pub replaces: Option<Row>,
    /// What [`Sink::incomplete`] gives for the row while it is incomplete.
    pub key: Key,
}

/// A message that could not be decoded or stored.
#[derive(Clone)]
pub struct DeadLetter {
    /// A hash of the message, so that a duplicate is kept once.
    pub id: String,
    /// The table that it was meant for, if that is known.
    pub table: Option<Table>,
    /// Why it failed.
    pub reason: String,
    /// The message as it came.
    pub record: Record,
}

impl DeadLetter {
    pub(crate) fn new(table: Option<&Table>, reason: &str, record: &Record) -> Self {
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        hash.update(record.key.as_deref().unwrap_or_default().as_bytes());
        hash.update(&record.value);
        let id = format!("{:032x}", hash.digest128());
        Self { id, table: table.cloned(), reason: reason.into(), record: record.clone() }
    }
}
