//! What a sink must do: store and fetch. It never interprets a delta, and never decides which change wins.

mod bookkeeping;
mod inspection;

use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use deltaline_envelope::{Advice, ColumnType, Document, Id, Key, Lane, Position, Record, Redaction};

pub use bookkeeping::Bookkeeping;
pub(crate) use bookkeeping::{Flaws, History, Notes};
pub use inspection::{Examined, LetterHead, Page, Values};

/// Storage for rows, their bookkeeping and dead letters. Any call may be cancelled, and is then made again.
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    /// The tables that [`Sink::open`] has created and that still exist, each with its name and schema.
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

    /// Up to `limit` live rows of a table of documents, in the sink's order of ids, starting after `after`. Only
    /// columns from paths, hidden fields, soft deletes and verify need it.
    async fn scan(&self, table: &Table, after: Option<&Id>, limit: usize) -> Result<Vec<(Id, Bookkeeping)>, SinkError> {
        let _ = (after, limit);
        Err(SinkError::Fatal(format!("this sink cannot list the rows of {:?}, which its settings need", table.name)))
    }

    /// Up to `limit` tombstones that were written at least `age` ago and are not incomplete. A sink that gives none
    /// keeps its tombstones for ever.
    async fn old_tombstones(&self, table: &Table, age: Duration, limit: usize) -> Result<Vec<Row>, SinkError> {
        let _ = (table, age, limit);
        Ok(Vec::new())
    }

    /// Removes those of the tombstones that are still as given. Their horizon has been stored before.
    async fn purge(&self, table: &Table, tombstones: &[Row]) -> Result<(), SinkError> {
        let _ = (table, tombstones);
        Ok(())
    }

    /// How many live rows are stored but cannot be queried, as when a search index's mapping refuses them.
    async fn unindexed(&self, table: &Table) -> Result<u64, SinkError> {
        let _ = table;
        Ok(0)
    }

    /// About `limit` ids of what a plain query of a table of documents shows, whoever wrote it, in any order. `from` is
    /// the [`Page::next`] of the page before.
    async fn ids(&self, table: &Table, from: Option<&str>, limit: usize) -> Result<Page<Id>, SinkError> {
        let rows = self.scan(table, from.map(Id::from_stored).as_ref(), limit).await?;
        Ok(Page::sorted(rows.into_iter().map(|(id, _)| id).collect(), limit, Id::as_str))
    }

    /// As [`Sink::rows`], for a table of documents that may have been edited by hand: it also looks at what is never
    /// read back, and takes damaged bookkeeping for none. `values` gives a row's [`RowWrite::values`].
    async fn examine(
        &self,
        table: &Table,
        ids: &[Id],
        max_bytes: usize,
        values: &Values<'_>,
    ) -> Result<Vec<Examined>, SinkError> {
        let _ = values;
        Ok(self.rows(table, ids, max_bytes).await?.into_iter().map(|row| Examined::new(row, None)).collect())
    }

    /// Clears away whatever edits by hand have left that would keep [`Sink::commit`] from replacing these rows.
    async fn tidy(&self, table: &Table, ids: &[Id]) -> Result<(), SinkError> {
        let _ = (table, ids);
        Ok(())
    }

    /// About `limit` dead letters, in any order. `from` is the [`Page::next`] of the page before.
    async fn dead_letters(&self, from: Option<&str>, limit: usize) -> Result<Page<LetterHead>, SinkError> {
        let _ = (from, limit);
        Err(inspection::keeps_letters_shut())
    }

    /// The dead letter with this id, if there is one.
    async fn dead_letter(&self, id: &str) -> Result<Option<DeadLetter>, SinkError> {
        let _ = id;
        Err(inspection::keeps_letters_shut())
    }

    /// Removes those of the dead letters that exist.
    async fn drop_dead_letters(&self, ids: &[String]) -> Result<(), SinkError> {
        let _ = ids;
        Err(inspection::keeps_letters_shut())
    }

    /// How many dead letters there are, if the sink can tell.
    async fn count_dead_letters(&self) -> Result<Option<u64>, SinkError> {
        Ok(None)
    }

    /// What would keep a worker from writing these tables of documents, and those that exist. It changes nothing.
    async fn diagnose(&self, tables: &[Table]) -> Result<Vec<Advice>, SinkError> {
        let _ = tables;
        Ok(Vec::new())
    }

    /// Whether a commit notices that a row is not as it expects. If not, bases are never taken from the cache, and the
    /// sink must let the row with the higher [`Bookkeeping::reach`] win.
    fn is_conditional(&self) -> bool {
        true
    }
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
    /// The schema, database or other group that it belongs to, if not the sink's own. Any text.
    pub schema: Option<String>,
    /// Whether a table of documents that the user made may be written. One for a SQL source always may.
    pub may_exist: bool,
    /// For a SQL source, the columns of its primary key. [`Id::key_values`] gives their values. Empty for documents.
    pub key: Vec<String>,
    /// The typed columns to write. For a SQL source the key's are among them, and their values are the fields of each
    /// row's document, or of its [`RowWrite::values`] where it has those. For documents they stand beside `id` and
    /// `doc`, and come from [`RowWrite::values`] alone. A field that is missing is null.
    pub columns: Vec<Column>,
}

impl Table {
    /// The table of documents with this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), schema: None, may_exist: false, key: Vec::new(), columns: Vec::new() }
    }

    /// `SCHEMA.NAME`, or the name alone. No two tables of a sink may share it.
    pub fn full_name(&self) -> String {
        self.schema.as_ref().map_or_else(|| self.name.clone(), |schema| format!("{schema}.{}", self.name))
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
    /// The years that it can hold, if it is for dates or times and cannot hold all from 1 to 9999.
    pub years: Option<RangeInclusive<i16>>,
}

impl Column {
    /// A column that the sink has not described yet.
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind, native: None, years: None }
    }

    /// Takes a value in the form that its [`ColumnType`] gives.
    pub(crate) fn holds_year_of(&self, json: &str) -> bool {
        let year = || json.get(1..5)?.parse().ok();
        self.years.as_ref().is_none_or(|years| year().is_none_or(|year| years.contains(&year)))
    }
}

/// What [`Sink::open`] found.
#[derive(Clone, Debug, Default)]
pub struct Opened {
    /// Whether the table has a live row.
    pub has_rows: bool,
    /// All the typed columns that it now has: not `id`, `doc` or the sink's own.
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
        self.unshaped().filter(|_| self.deleted_ms().is_none())
    }

    /// Its document as no hook has changed it, even if it is only kept after a delete.
    pub(crate) fn unshaped(&self) -> Option<&Document> {
        self.bookkeeping.notes.as_ref().and_then(|notes| notes.base.as_ref()).or(self.doc.as_ref())
    }

    /// Whether a hook has made what the table shows of it.
    pub(crate) fn is_reshaped(&self) -> bool {
        self.bookkeeping.notes.as_ref().is_some_and(|notes| notes.base.is_some())
    }

    pub(crate) fn deleted_ms(&self) -> Option<i64> {
        self.bookkeeping.notes.as_ref()?.deleted_ms
    }

    /// About how much memory it takes in a cache.
    pub(crate) fn weight(&self) -> usize {
        let notes = self.bookkeeping.notes.as_ref();
        let text = |doc: Option<&Document>| doc.map_or(0, |doc| doc.as_str().len());
        let notes = notes.map_or(0, |notes| size_of::<Notes>() + text(notes.base.as_ref()));
        600 + 2 * self.id.as_str().len() + text(self.doc.as_ref()) + notes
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
    /// An object of the values that the worker has computed for [`Table::columns`], in the forms that [`ColumnType`]
    /// gives. They are never read back.
    pub values: Option<Document>,
    /// What [`Sink::incomplete`] gives for the row. [`Key::NONE`] unless it is incomplete.
    pub key: Key,
}

impl RowWrite {
    /// The write that would create a complete row.
    pub fn new(row: Row, values: Option<Document>) -> Self {
        Self { row, replaces: None, values, key: Key::NONE }
    }
}

/// A message that could not be decoded or stored.
#[derive(Clone)]
pub struct DeadLetter {
    /// A hash of the message, so that a duplicate is kept once.
    pub id: String,
    /// The [`Table::full_name`] of the table that it was meant for, if that is known.
    pub table: Option<String>,
    /// Why it failed.
    pub reason: String,
    /// The message as it came, but for hidden fields.
    pub record: Record,
}

impl DeadLetter {
    pub(crate) fn new(table: Option<&str>, reason: &str, record: &Record, redaction: &Redaction) -> Self {
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        hash.update(record.key.as_deref().unwrap_or_default().as_bytes());
        hash.update(&record.value);
        // Outbox messages can differ in nothing else.
        hash.update(record.header("id").unwrap_or_default().as_bytes());
        let id = format!("{:032x}", hash.digest128());
        Self { id, table: table.map(String::from), reason: reason.into(), record: redaction.record(record) }
    }
}
