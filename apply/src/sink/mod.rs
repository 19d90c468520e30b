//! What a sink must do: store and fetch. It never interprets a delta, and never decides which change wins.

mod bookkeeping;

use async_trait::async_trait;
use deltaline_envelope::{ColumnType, Document, Id, Key, Lane, Position, Record};

pub use bookkeeping::Bookkeeping;
pub(crate) use bookkeeping::{Flaws, History, Notes};

/// Storage for rows, their bookkeeping and dead letters. Any call may be cancelled, and is then made again.
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    /// The tables that [`Sink::open`] has created and that still exist.
    async fn tables(&self) -> Result<Vec<Table>, SinkError>;

    /// Creates the table unless it exists, adds the columns that it lacks, and gives a type to those that had none. A
    /// table that is created starts without entries and tombstones, even if one of its name had some.
    async fn open(&self, table: &Table) -> Result<Opened, SinkError>;

    /// Those of the named entries that exist, in any order. Entries are also read and written before `open`.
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
    /// For a SQL source, the columns of its primary key. [`Id::key_values`] gives their values. Empty for documents.
    pub key: Vec<String>,
    /// For a SQL source, the columns to write, those of the key among them. Each row's document has a field for each;
    /// one that it lacks is null. A sink may also keep such rows as documents, and ignore both of these.
    pub columns: Vec<Column>,
}

impl Table {
    /// The table of documents with this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), key: Vec::new(), columns: Vec::new() }
    }
}

/// A column of a table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Column {
    /// Any text.
    pub name: String,
    /// What it holds.
    pub kind: ColumnType,
    /// The sink's own name for its type, as [`Sink::open`] gave it.
    pub native: Option<String>,
}

impl Column {
    /// A column that the sink has not described yet.
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind, native: None }
    }
}

/// What [`Sink::open`] found.
#[derive(Clone, Debug, Default)]
pub struct Opened {
    /// Whether the table has a live row.
    pub has_rows: bool,
    /// For a table with a [`Table::key`], all the columns that it now has.
    pub columns: Vec<Column>,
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

impl Row {
    /// The document that the next change applies to. A reshaped row shows another.
    pub(crate) fn whole(&self) -> Option<&Document> {
        self.bookkeeping.notes.as_ref().and_then(|notes| notes.base.as_ref()).or(self.doc.as_ref())
    }

    /// About how much memory it takes in a cache.
    pub(crate) fn weight(&self) -> usize {
        let notes = self.bookkeeping.notes.as_ref();
        let text = |doc: Option<&Document>| doc.map_or(0, |doc| doc.as_str().len());
        let notes = notes.map_or(0, |notes| size_of::<Notes>() + text(notes.base.as_ref()));
        600 + self.id.as_str().len() + text(self.doc.as_ref()) + notes
    }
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
    /// What must be stored now, or `None` if nothing must be. Comparing the bookkeeping, or its first
    /// [`Bookkeeping::VERSION_BYTES`], is enough.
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
    pub table: Option<String>,
    /// Why it failed.
    pub reason: String,
    /// The message as it came.
    pub record: Record,
}

impl DeadLetter {
    pub(crate) fn new(table: Option<&str>, reason: &str, record: &Record) -> Self {
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        hash.update(record.key.as_deref().unwrap_or_default().as_bytes());
        hash.update(&record.value);
        // Outbox messages can differ in nothing else.
        hash.update(record.header("id").unwrap_or_default().as_bytes());
        let id = format!("{:032x}", hash.digest128());
        Self { id, table: table.map(String::from), reason: reason.into(), record: record.clone() }
    }
}
