//! Runs statements over batches of values.

use std::borrow::Cow;

use async_trait::async_trait;
use deltaline_apply::sink::{SinkError, Table};

/// How a statement names its batch of values in a `FROM` clause. Its columns are then `u.NAME`.
pub(crate) const BATCH: &str = "_deltaline_batch AS u";

#[async_trait]
pub(crate) trait Connector: Send + Sync + 'static {
    async fn connect(&self) -> Result<Box<dyn Connection>, SinkError>;
}

pub(crate) type EachRow<'a> = dyn FnMut(&dyn Cells) -> Result<(), SinkError> + Send + 'a;

/// A statement runs over a batch of values as [`BATCH`]. Over an empty batch it does not run at all.
#[async_trait]
pub(crate) trait Connection: Send + std::any::Any {
    /// Runs statements that take no values.
    async fn script(&mut self, sql: &str) -> Result<(), SinkError>;

    /// Gives the number of rows that were changed.
    async fn execute(&mut self, sql: &str, batch: &Batch<'_>) -> Result<u64, SinkError>;

    async fn query(&mut self, sql: &str, batch: &Batch<'_>, each: &mut EachRow<'_>) -> Result<(), SinkError>;
}

impl dyn Connection {
    /// Runs a statement that changes one row for each of the batch, unless another worker came first.
    pub(crate) async fn change_all(&mut self, sql: &str, batch: &Batch<'_>) -> Result<(), SinkError> {
        let changed = self.execute(sql, batch).await?;
        if changed == batch.rows as u64 { Ok(()) } else { Err(SinkError::Conflict) }
    }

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
    fn text(&self, index: usize) -> Result<&str, SinkError> {
        self.optional_text(index).map(Option::unwrap_or_default)
    }

    fn optional_text(&self, index: usize) -> Result<Option<&str>, SinkError>;
    /// Null is no bytes.
    fn bytes(&self, index: usize) -> Result<&[u8], SinkError>;
    fn integer(&self, index: usize) -> Result<i64, SinkError>;
}

/// Named columns of equal length.
pub(crate) struct Batch<'a> {
    pub(crate) rows: usize,
    pub(crate) columns: Vec<(Cow<'static, str>, Values<'a>)>,
}

pub(crate) enum Values<'a> {
    /// The same text in every row.
    Constant(&'a str),
    Text(Vec<Cow<'a, str>>),
    Nullable(Vec<Option<String>>),
    Bytes(Vec<Vec<u8>>),
    Integer(Vec<i64>),
}

/// Builds a batch that has a row for each item.
pub(crate) struct Builder<'a, T> {
    items: &'a [T],
    columns: Vec<(Cow<'static, str>, Values<'a>)>,
}

impl<'a> Batch<'a> {
    pub(crate) fn over<T>(items: &'a [T]) -> Builder<'a, T> {
        Builder { items, columns: Vec::new() }
    }

    pub(crate) fn of(rows: usize, columns: impl IntoIterator<Item = (&'static str, Values<'a>)>) -> Self {
        Self { rows, columns: columns.into_iter().map(|(name, values)| (name.into(), values)).collect() }
    }

    /// One row, with the columns `target` and `relation`.
    pub(crate) fn of_table(table: &'a Table) -> Self {
        Self::over(&[()]).target(table).text("relation", |()| super::schema::relation(table).into()).end()
    }

    pub(crate) fn add(&mut self, name: impl Into<Cow<'static, str>>, values: Values<'a>) {
        self.columns.push((name.into(), values));
    }

    /// For a statement that needs no values.
    pub(crate) fn unit() -> Self {
        Self::over(&[()]).integer("one", |()| 1).end()
    }

    /// `sql`, with a `WITH` clause before it that defines the batch as `rows`.
    pub(crate) fn statement(&self, rows: &str, sql: &str) -> String {
        let names: Vec<_> = self.columns.iter().map(|(name, _)| name.as_ref()).collect();
        format!("WITH _deltaline_batch ({}) AS ({rows}) {sql}", names.join(", "))
    }
}

impl<'a, T> Builder<'a, T> {
    /// Adds the column `target`, by which the bookkeeping tables tell the users' tables apart.
    pub(crate) fn target(self, table: &'a Table) -> Self {
        self.with("target", Values::Constant(&table.name))
    }

    pub(crate) fn text(self, name: &'static str, value: impl FnMut(&'a T) -> Cow<'a, str>) -> Self {
        let column = Values::Text(self.items.iter().map(value).collect());
        self.with(name, column)
    }

    pub(crate) fn bytes(self, name: &'static str, value: impl FnMut(&'a T) -> Vec<u8>) -> Self {
        let column = Values::Bytes(self.items.iter().map(value).collect());
        self.with(name, column)
    }

    pub(crate) fn integer(self, name: &'static str, value: impl FnMut(&'a T) -> i64) -> Self {
        let column = Values::Integer(self.items.iter().map(value).collect());
        self.with(name, column)
    }

    pub(crate) fn end(self) -> Batch<'a> {
        Batch { rows: self.items.len(), columns: self.columns }
    }

    fn with(mut self, name: &'static str, column: Values<'a>) -> Self {
        self.columns.push((name.into(), column));
        self
    }
}
