//! The sink for SQL databases with transactions. Every statement is written once, here; a [`Dialect`] fills in the
//! words that differ, and a [`Connection`] passes batches of values.
//!
//! A user's table holds the live rows and one column of bookkeeping. A key without a live row is in the table of
//! tombstones instead, never in both.

mod commit;
mod connection;
mod dialect;
mod pool;
mod schema;
mod shape;
mod table;

use async_trait::async_trait;
use deltaline_apply::Sink;
use deltaline_apply::sink::{Bookkeeping, Commit, DeadLetter, Entry, Opened, Row, SinkError, Table};
use deltaline_envelope::{Id, Key, Lane, Position};

#[cfg(feature = "postgres")]
pub(crate) use commit::write;
pub(crate) use connection::{BATCH, Batch, Cells, Connection, Connector, EachRow, Values};
pub(crate) use dialect::{ColumnDialect, Dialect, TextRule};
use pool::Pool;
use schema::{DEAD_LETTERS, ENTRIES, INCOMPLETE, TOMBSTONES, quote};
use shape::Shape;

/// A sink on Postgres or SQLite.
pub struct SqlSink {
    dialect: &'static Dialect,
    pub(crate) pool: Pool,
}

impl SqlSink {
    /// Connects, and creates or checks the bookkeeping tables.
    pub(crate) async fn start(connector: impl Connector, dialect: &'static Dialect) -> Result<Self, SinkError> {
        let sink = Self { dialect, pool: Pool::new(connector, dialect.connections) };
        let mut transaction = sink.pool.begin(dialect.begin_schema_change).await?;
        schema::prepare(&mut *transaction, dialect).await?;
        transaction.commit().await?;
        Ok(sink)
    }

    pub(crate) async fn read<T: Send>(
        &self,
        sql: &str,
        batch: &Batch<'_>,
        read_row: impl FnMut(&dyn Cells) -> Result<T, SinkError> + Send,
    ) -> Result<Vec<T>, SinkError> {
        let mut transaction = self.pool.begin(self.dialect.begin_read).await?;
        let rows = transaction.collect(sql, batch, read_row).await?;
        transaction.commit().await.map(|()| rows)
    }

    /// The condition of a sweep, and its batch.
    fn is_below<'a>(&self, table: &'a Table, below: &[Position; Lane::COUNT]) -> (String, Batch<'a>) {
        let floors: Vec<u8> = below.iter().flat_map(|position| position.to_bytes()).collect();
        let (lane, reach) = ((self.dialect.byte_at)("_deltaline", Bookkeeping::LANE_BYTE), Bookkeeping::REACH_BYTES);
        let (start, length) = (reach.start + 1, reach.len());
        // A row that the user's table had from the start has no lane, and goes only when every lane is swept.
        let without_lane = below.iter().all(|&floor| floor > Position::default());
        let condition = format!(
            "COALESCE(substr(_deltaline, {start}, {length}) \
             < substr((SELECT floors FROM {BATCH}), {lane} * {length} + 1, {length}), {without_lane})"
        );
        (condition, Batch::over(&[()]).target(table).bytes("floors", |()| floors.clone()).end())
    }

    /// Up to `limit` of the documents that a sweep would remove.
    #[cfg(feature = "postgres")]
    pub(crate) async fn live_below(
        &self,
        table: &Table,
        below: &[Position; Lane::COUNT],
        limit: usize,
    ) -> Result<Vec<Id>, SinkError> {
        let (is_below, batch) = self.is_below(table, below);
        let sql = format!("SELECT id FROM {} WHERE {is_below} LIMIT {limit}", quote(&table.name));
        self.read(&sql, &batch, |row| Ok(Id::from_stored(&(self.dialect.text.load)(row.text(0)?)))).await
    }
}

#[async_trait]
impl Sink for SqlSink {
    async fn tables(&self) -> Result<Vec<Table>, SinkError> {
        let all = self.read(self.dialect.list_tables, &Batch::unit(), schema::Listed::read).await?;
        Ok(all.into_iter().filter(schema::Listed::holds_rows).map(|listed| Table::named(listed.name)).collect())
    }

    async fn open(&self, table: &Table) -> Result<Opened, SinkError> {
        let mut transaction = self.pool.begin(self.dialect.begin_schema_change).await?;
        let opened = table::open(&mut *transaction, self.dialect, table).await?;
        transaction.commit().await.map(|()| opened)
    }

    async fn entries(&self, table: &Table, names: &[String]) -> Result<Vec<Entry>, SinkError> {
        let sql = format!(
            "SELECT t.name, t.revision, t.value FROM {BATCH} CROSS JOIN {ENTRIES} AS t \
             WHERE t.target = u.target AND t.name = u.name"
        );
        let batch = Batch::over(names).target(table).text("name", |name| name.into()).end();
        self.read(&sql, &batch, |row| {
            Ok(Entry { name: row.text(0)?.into(), revision: row.integer(1)? as u64, value: row.text(2)?.into() })
        })
        .await
    }

    async fn rows(&self, table: &Table, ids: &[Id], max_bytes: usize) -> Result<Vec<Row>, SinkError> {
        let (shape, mut room) = (Shape::of(self.dialect, table), max_bytes);
        let (name, join, selection) = (quote(&table.name), shape.join(), shape.selection());
        let (values, nulls) =
            (selection.iter().map(|it| format!(", {it}")).collect::<String>(), ", NULL".repeat(selection.len()));
        // One statement sees one state of both tables. SQLite takes CROSS JOIN as the order of its loops.
        let sql = format!(
            "SELECT u.id, t._deltaline, 'live'{values} FROM {BATCH} CROSS JOIN {name} AS t WHERE {join} UNION ALL \
             SELECT u.id, t._deltaline, NULL{nulls} FROM {BATCH} CROSS JOIN {TOMBSTONES} AS t \
             WHERE t.target = u.target AND t.id = u.id"
        );
        self.read(&sql, &shape.keys(ids.iter())?, |row| {
            let (bookkeeping, doc) = (row.bytes(1)?, row.optional_text(2)?.map(|_| shape.read(row, 3)).transpose()?);
            let bytes = bookkeeping.len() + doc.as_ref().map_or(0, |doc| doc.as_str().len());
            room = room.checked_sub(bytes).ok_or(SinkError::TooLarge)?;
            let id = Id::from_stored(&(self.dialect.text.load)(row.text(0)?));
            Ok(Row { id, bookkeeping: Bookkeeping::from_bytes(bookkeeping)?, doc })
        })
        .await
    }

    async fn commit(&self, table: &Table, commit: &Commit) -> Result<(), SinkError> {
        let mut transaction = self.pool.begin(self.dialect.begin_write).await?;
        match commit::write(&mut *transaction, self.dialect, table, commit).await {
            Ok(()) => transaction.commit().await,
            Err(error @ (SinkError::Conflict | SinkError::Rejected(_))) => {
                transaction.roll_back().await.and(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    async fn sweep(&self, table: &Table, below: &[Position; Lane::COUNT]) -> Result<u64, SinkError> {
        let (is_below, batch) = self.is_below(table, below);
        let of_table = |side| format!("DELETE FROM {side} WHERE target = (SELECT target FROM {BATCH}) AND {is_below}");
        let mut transaction = self.pool.begin(self.dialect.begin_scan).await?;
        let removed =
            transaction.execute(&format!("DELETE FROM {} WHERE {is_below}", quote(&table.name)), &batch).await?
                + transaction.execute(&of_table(TOMBSTONES), &batch).await?;
        transaction.execute(&of_table(INCOMPLETE), &batch).await?;
        transaction.commit().await.map(|()| removed)
    }

    async fn incomplete(&self, table: &Table, after: Option<&Id>, limit: usize) -> Result<Vec<(Id, Key)>, SinkError> {
        let (text, past) = (&self.dialect.text, if after.is_some() { ">" } else { ">=" });
        let sql = format!(
            "SELECT id, document_key FROM {INCOMPLETE} WHERE target = (SELECT target FROM {BATCH}) \
             AND id {past} (SELECT id FROM {BATCH}) ORDER BY id LIMIT {limit}"
        );
        let batch = Batch::over(&[()]).target(table).text("id", |()| (text.store)(after.map_or("", Id::as_str))).end();
        self.read(&sql, &batch, |row| Ok((Id::from_stored(&(text.load)(row.text(0)?)), Key::from_stored(row.text(1)?))))
            .await
    }

    async fn bury(&self, letters: &[DeadLetter]) -> Result<(), SinkError> {
        let store = self.dialect.text.store;
        let headers = |letter: &DeadLetter| {
            let headers = letter.record.headers.iter().map(|(name, value)| (name.clone(), value.clone().into()));
            serde_json::Value::Object(headers.collect()).to_string()
        };
        let batch = Batch::over(letters)
            .text("id", |letter| letter.id.as_str().into())
            .text("target", |letter| letter.table.as_deref().unwrap_or_default().into())
            .text("reason", |letter| store(&letter.reason))
            .text("message_key", |letter| store(letter.record.key.as_deref().unwrap_or_default()))
            .text("headers", |letter| headers(letter).into())
            .bytes("value", |letter| letter.record.value.to_vec())
            .end();
        let sql = format!(
            "INSERT INTO {DEAD_LETTERS} (id, target, reason, message_key, headers, value) \
             SELECT id, NULLIF(target, ''), reason, NULLIF(message_key, ''), headers, value FROM {BATCH} WHERE true \
             ON CONFLICT DO NOTHING"
        );
        let mut transaction = self.pool.begin(self.dialect.begin_write).await?;
        transaction.execute(&sql, &batch).await?;
        transaction.commit().await
    }
}
