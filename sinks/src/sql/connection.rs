//! What differs between SQL databases.

use std::borrow::Cow;

use async_trait::async_trait;
use deltaline_apply::sink::{SinkError, Table};

/// How a statement names its batch of values in a `FROM` clause. Its columns are then `u.NAME`.
pub(crate) const BATCH: &str = "_deltaline_batch AS u";

/// The words and rules of one database.
pub(crate) struct Dialect {
    /// How many connections may be open at once.
    pub(crate) connections: usize,
    /// Begins a transaction that reads by key.
    pub(crate) begin_read: &'static str,
    /// Begins one that writes by key.
    pub(crate) begin_write: &'static str,
    /// Begins one that goes through whole tables.
    pub(crate) begin_scan: &'static str,
    /// Begins one that creates tables, while no other worker does.
    pub(crate) begin_schema_change: &'static str,
    /// Gives each table's name, and 1 if it has the column `_deltaline`.
    pub(crate) list_tables: &'static str,
    /// Gives the names of the constraints, other than the primary key, that tie rows of `u.target` to other rows.
    pub(crate) list_constraints: &'static str,
    /// The type of an id, which must compare byte by byte.
    pub(crate) id_type: &'static str,
    pub(crate) json_type: &'static str,
    pub(crate) bytes_type: &'static str,
    pub(crate) time_type: &'static str,
    /// What follows the columns of a user's table.
    pub(crate) table_options: &'static str,
    /// An expression for the byte at an index of a column, as a number.
    pub(crate) byte_at: fn(&str, usize) -> String,
    pub(crate) longest_name: usize,
    /// How the names begin that the database keeps for itself, in lower case.
    pub(crate) reserved_prefix: Option<&'static str>,
    pub(crate) names_ignore_case: bool,
    pub(crate) text: TextRule,
}

/// A reversible way to store the characters that a database cannot hold.
pub(crate) struct TextRule {
    pub(crate) store: fn(&str) -> Cow<'_, str>,
    pub(crate) load: fn(&str) -> Cow<'_, str>,
    pub(crate) store_json: fn(&str) -> Cow<'_, str>,
    pub(crate) load_json: fn(&str) -> Cow<'_, str>,
}

#[async_trait]
pub(crate) trait Connector: Send + Sync + 'static {
    async fn connect(&self) -> Result<Box<dyn Connection>, SinkError>;
}

pub(crate) type EachRow<'a> = dyn FnMut(&dyn Cells) -> Result<(), SinkError> + Send + 'a;

/// A statement runs over a batch of values as [`BATCH`]. Over an empty batch it does not run at all.
#[async_trait]
pub(crate) trait Connection: Send {
    /// Runs statements that take no values.
    async fn script(&mut self, sql: &str) -> Result<(), SinkError>;

    /// Gives the number of rows that were changed.
    async fn execute(&mut self, sql: &str, batch: &Batch<'_>) -> Result<u64, SinkError>;

    async fn query(&mut self, sql: &str, batch: &Batch<'_>, each: &mut EachRow<'_>) -> Result<(), SinkError>;
}

impl dyn Connection {
    pub(crate) async fn collect<T: Send>(
        &mut self,
        sql: &str,
        batch: &Batch<'_>,
        mut read_row: impl FnMut(&dyn Cells) -> Result<T, SinkError> + Send,
    ) -> Result<Vec<T>, SinkError> {
        let mut rows = Vec::new();
        self.query(sql, batch, &mut |row| read_row(row).map(|row| rows.push(row))).await?;
        Ok(rows)
    }
}

/// One row of a result.
pub(crate) trait Cells {
    fn text(&self, index: usize) -> Result<&str, SinkError>;
    fn bytes(&self, index: usize) -> Result<&[u8], SinkError>;
    fn integer(&self, index: usize) -> Result<i64, SinkError>;
}

/// Named columns of equal length.
pub(crate) struct Batch<'a> {
    pub(crate) rows: usize,
    pub(crate) columns: Vec<(&'static str, Column<'a>)>,
}

pub(crate) enum Column<'a> {
    /// The same text in every row.
    Constant(&'a str),
    Text(Vec<Cow<'a, str>>),
    Bytes(Vec<Vec<u8>>),
    Integer(Vec<i64>),
}

/// Builds a batch that has a row for each item.
pub(crate) struct Builder<'a, T> {
    items: &'a [T],
    columns: Vec<(&'static str, Column<'a>)>,
}

impl<'a> Batch<'a> {
    pub(crate) fn over<T>(items: &'a [T]) -> Builder<'a, T> {
        Builder { items, columns: Vec::new() }
    }

    /// For a statement that needs no values.
    pub(crate) fn unit() -> Self {
        Self::over(&[()]).integer("one", |()| 1).end()
    }

    /// `sql`, with a `WITH` clause before it that defines the batch as `rows`.
    pub(crate) fn statement(&self, rows: &str, sql: &str) -> String {
        let names: Vec<_> = self.columns.iter().map(|(name, _)| *name).collect();
        format!("WITH _deltaline_batch ({}) AS ({rows}) {sql}", names.join(", "))
    }
}

impl<'a, T> Builder<'a, T> {
    /// Adds the column `target`, by which the bookkeeping tables tell the users' tables apart.
    pub(crate) fn target(self, table: &'a Table) -> Self {
        self.with("target", Column::Constant(&table.name))
    }

    pub(crate) fn text(self, name: &'static str, value: impl FnMut(&'a T) -> Cow<'a, str>) -> Self {
        let column = Column::Text(self.items.iter().map(value).collect());
        self.with(name, column)
    }

    pub(crate) fn bytes(self, name: &'static str, value: impl FnMut(&'a T) -> Vec<u8>) -> Self {
        let column = Column::Bytes(self.items.iter().map(value).collect());
        self.with(name, column)
    }

    pub(crate) fn integer(self, name: &'static str, value: impl FnMut(&'a T) -> i64) -> Self {
        let column = Column::Integer(self.items.iter().map(value).collect());
        self.with(name, column)
    }

    pub(crate) fn end(self) -> Batch<'a> {
        Batch { rows: self.items.len(), columns: self.columns }
    }

    fn with(mut self, name: &'static str, column: Column<'a>) -> Self {
        self.columns.push((name, column));
        self
    }
}
