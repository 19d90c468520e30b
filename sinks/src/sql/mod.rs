//! The sink for SQL databases with transactions. Every statement is written once, here; a [`Dialect`] fills in the
//! words that differ, and a [`Connection`] passes batches of values.
//!
//! A user's table holds the live rows and one column of bookkeeping. A key without a live row is in the table of
//! tombstones instead, never in both.

mod commit;
mod connection;
mod diagnose;
mod dialect;
mod inspect;
mod letters;
mod pool;
mod schema;
mod shape;
mod table;

use std::borrow::Cow;
use std::time::Duration;

use async_trait::async_trait;
use deltaline_apply::Sink;
use deltaline_apply::sink::{
    self, Bookkeeping, Commit, DeadLetter, Entry, Examined, LetterHead, Opened, Page, Row, SinkError, Table,
};
use deltaline_envelope::{Advice, Document, Id, Key, Lane, Position};

#[cfg(feature = "postgres")]
pub(crate) use commit::write;
pub(crate) use connection::{BATCH, Batch, Cells, Connection, Connector, EachRow, Values};
pub(crate) use dialect::{ColumnDialect, Dialect, TextRule};
use pool::Pool;
use schema::{DEAD_LETTERS, ENTRIES, INCOMPLETE, TOMBSTONES, relation};
use shape::Shape;

use crate::Missing;

/// A sink on Postgres or SQLite.
pub(crate) struct SqlSink {
    dialect: &'static Dialect,
    pub(crate) pool: Pool,
    own_schema: Option<String>,
    /// Whether the bookkeeping tables exist.
    is_prepared: bool,
}

impl SqlSink {
    /// Connects, and creates or checks the bookkeeping tables.
    pub(crate) async fn start(
        connector: impl Connector,
        dialect: &'static Dialect,
        missing: Missing,
    ) -> Result<Self, SinkError> {
        let mut sink =
            Self { dialect, pool: Pool::new(connector, dialect.connections), own_schema: None, is_prepared: false };
        let begin = if missing == Missing::Create { dialect.begin_schema_change } else { dialect.begin_read };
        let mut transaction = sink.pool.begin(begin).await?;
        sink.is_prepared = schema::prepare(&mut *transaction, dialect, missing).await?;
        let own_schema = transaction
            .collect(dialect.own_schema, &Batch::unit(), |row| Ok(row.optional_text(0)?.map(String::from)))
            .await?;
        transaction.commit().await?;
        sink.own_schema = own_schema.into_iter().flatten().next();
        Ok(sink)
    }

    /// The table with the name that the bookkeeping knows it by, and with a schema only if it is in another than the
    /// sink's own. Without schemas, that name is the table's.
    fn local<'a>(&self, table: &'a Table) -> Cow<'a, Table> {
        if table.schema.is_none() {
            return Cow::Borrowed(table);
        }
        let mut local = table.clone();
        local.schema.take_if(|_| table.schema == self.own_schema);
        local.name = local.full_name();
        local.schema.take_if(|_| self.own_schema.is_none());
        Cow::Owned(local)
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

    /// Reads live rows and tombstones by their ids.
    async fn select_rows<T: Send>(
        &self,
        table: &Table,
        ids: &[Id],
        max_bytes: usize,
        make: impl Fn(Id, Result<Bookkeeping, SinkError>, Option<Document>) -> Result<T, SinkError> + Send + Sync,
    ) -> Result<Vec<T>, SinkError> {
        let (shape, mut room) = (Shape::of(self.dialect, table), max_bytes);
        let (name, join, selection) = (relation(table), shape.join(), shape.selection());
        let (values, nulls) =
            (selection.iter().map(|it| format!(", {it}")).collect::<String>(), ", NULL".repeat(selection.len()));
        let bookkeeping = format!("CAST(t._deltaline AS {})", self.dialect.bytes_type);
        // One statement sees one state of both tables. SQLite takes CROSS JOIN as the order of its loops.
        let sql = format!(
            "SELECT u.id, {bookkeeping}, 'live'{values} FROM {BATCH} CROSS JOIN {name} AS t WHERE {join} UNION ALL \
             SELECT u.id, {bookkeeping}, NULL{nulls} FROM {BATCH} CROSS JOIN {TOMBSTONES} AS t \
             WHERE t.target = u.target AND t.id = u.id"
        );
        self.read(&sql, &shape.keys(ids.iter())?, |row| {
            let (bookkeeping, doc) = (row.bytes(1)?, row.optional_text(2)?.map(|_| shape.read(row, 3)).transpose()?);
            let bytes = bookkeeping.len() + doc.as_ref().map_or(0, |doc| doc.as_str().len());
            room = room.checked_sub(bytes).ok_or(SinkError::TooLarge)?;
            make(self.id(row)?, Bookkeeping::from_bytes(bookkeeping), doc)
        })
        .await
    }

    /// The id in a result's first column.
    fn id(&self, row: &dyn Cells) -> Result<Id, SinkError> {
        Ok(Id::from_stored(&(self.dialect.text.load)(row.text(0)?)))
    }

    /// The end of a query for one page of ids, and its batch.
    fn page<'a>(&self, table: &'a Table, after: Option<&'a Id>, limit: usize) -> (String, Batch<'a>) {
        let (past, after) = after.map_or((">=", ""), |id| (">", id.as_str()));
        let batch = Batch::over(&[()]).target(table).text("id", |()| (self.dialect.text.store)(after)).end();
        (format!("id {past} (SELECT id FROM {BATCH}) ORDER BY id LIMIT {limit}"), batch)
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
        let sql = format!("SELECT id FROM {} WHERE {is_below} LIMIT {limit}", relation(table));
        self.read(&sql, &batch, |row| self.id(row)).await
    }
}

#[async_trait]
impl Sink for SqlSink {
    async fn tables(&self) -> Result<Vec<Table>, SinkError> {
        let all = self.read(self.dialect.list_tables, &Batch::unit(), schema::Listed::read).await?;
        let mut tables = Vec::new();
        for listed in all.into_iter().filter(schema::Listed::holds_rows) {
            // The settings may name the sink's own schema, or leave it out.
            let mut table = Table::named(listed.name);
            tables.extend((listed.schema.is_none() && self.own_schema.is_some()).then(|| table.clone()));
            table.schema = listed.schema.or(self.own_schema.clone());
            tables.push(table);
        }
        Ok(tables)
    }

    async fn open(&self, table: &Table) -> Result<Opened, SinkError> {
        let table = &*self.local(table);
        let mut transaction = self.pool.begin(self.dialect.begin_schema_change).await?;
        let opened = table::open(&mut *transaction, self.dialect, table).await?;
        transaction.commit().await.map(|()| opened)
    }

    async fn entries(&self, table: &Table, names: &[String]) -> Result<Vec<Entry>, SinkError> {
        let table = &*self.local(table);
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
        let table = &*self.local(table);
        self.select_rows(table, ids, max_bytes, |id, bookkeeping, doc| Ok(Row { id, bookkeeping: bookkeeping?, doc }))
            .await
    }

    async fn commit(&self, table: &Table, commit: &Commit) -> Result<(), SinkError> {
        let table = &*self.local(table);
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
        let table = &*self.local(table);
        let (is_below, batch) = self.is_below(table, below);
        let of_table = |side| format!("DELETE FROM {side} WHERE target = (SELECT target FROM {BATCH}) AND {is_below}");
        let mut transaction = self.pool.begin(self.dialect.begin_scan).await?;
        let removed = transaction.execute(&format!("DELETE FROM {} WHERE {is_below}", relation(table)), &batch).await?
            + transaction.execute(&of_table(TOMBSTONES), &batch).await?;
        transaction.execute(&of_table(INCOMPLETE), &batch).await?;
        transaction.commit().await.map(|()| removed)
    }

    async fn incomplete(&self, table: &Table, after: Option<&Id>, limit: usize) -> Result<Vec<(Id, Key)>, SinkError> {
        let table = &*self.local(table);
        let (page, batch) = self.page(table, after, limit);
        let sql =
            format!("SELECT id, document_key FROM {INCOMPLETE} WHERE target = (SELECT target FROM {BATCH}) AND {page}");
        self.read(&sql, &batch, |row| Ok((self.id(row)?, Key::from_stored(row.text(1)?)))).await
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

    async fn scan(&self, table: &Table, after: Option<&Id>, limit: usize) -> Result<Vec<(Id, Bookkeeping)>, SinkError> {
        let table = &*self.local(table);
        let (page, batch) = self.page(table, after, limit);
        let sql = format!("SELECT id, _deltaline FROM {} WHERE {page}", relation(table));
        self.read(&sql, &batch, |row| Ok((self.id(row)?, Bookkeeping::from_bytes(row.bytes(1)?)?))).await
    }

    async fn old_tombstones(&self, table: &Table, age: Duration, limit: usize) -> Result<Vec<Row>, SinkError> {
        let table = &*self.local(table);
        let sql = format!(
            "SELECT t.id, t._deltaline FROM {BATCH} CROSS JOIN {TOMBSTONES} AS t WHERE t.target = u.target AND t.stored_at <= {} \
             AND NOT EXISTS (SELECT 1 FROM {INCOMPLETE} AS i WHERE i.target = t.target AND i.id = t.id) LIMIT {limit}",
            self.dialect.time_ago
        );
        let batch =
            Batch::over(&[()]).target(table).integer("age", |()| age.as_secs().min(u32::MAX.into()) as i64).end();
        self.read(&sql, &batch, |row| {
            Ok(Row { id: self.id(row)?, bookkeeping: Bookkeeping::from_bytes(row.bytes(1)?)?, doc: None })
        })
        .await
    }

    async fn purge(&self, table: &Table, tombstones: &[Row]) -> Result<(), SinkError> {
        let table = &*self.local(table);
        let batch = Batch::over(tombstones).target(table).text("id", |row| (self.dialect.text.store)(row.id.as_str()));
        let sql = format!(
            "DELETE FROM {TOMBSTONES} WHERE (target, id, _deltaline) IN (SELECT target, id, bookkeeping FROM {BATCH})"
        );
        let mut transaction = self.pool.begin(self.dialect.begin_write).await?;
        transaction.execute(&sql, &batch.bytes("bookkeeping", |row| row.bookkeeping.to_bytes()).end()).await?;
        transaction.commit().await
    }

    async fn ids(&self, table: &Table, from: Option<&str>, limit: usize) -> Result<Page<Id>, SinkError> {
        let (table, after) = (&*self.local(table), from.map(Id::from_stored));
        let (page, batch) = self.page(table, after.as_ref(), limit);
        let ids =
            self.read(&format!("SELECT id FROM {} WHERE {page}", relation(table)), &batch, |row| self.id(row)).await?;
        Ok(Page::sorted(ids, limit, Id::as_str))
    }

    async fn examine(
        &self,
        table: &Table,
        ids: &[Id],
        max_bytes: usize,
        values: &sink::Values<'_>,
    ) -> Result<Vec<Examined>, SinkError> {
        self.examine_rows(&self.local(table), ids, max_bytes, values).await
    }

    async fn tidy(&self, table: &Table, ids: &[Id]) -> Result<(), SinkError> {
        self.tidy_rows(&self.local(table), ids).await
    }

    async fn dead_letters(&self, from: Option<&str>, limit: usize) -> Result<Page<LetterHead>, SinkError> {
        self.list_letters(from, limit).await
    }

    async fn dead_letter(&self, id: &str) -> Result<Option<DeadLetter>, SinkError> {
        self.read_letter(id).await
    }

    async fn drop_dead_letters(&self, ids: &[String]) -> Result<(), SinkError> {
        self.delete_letters(ids).await
    }

    async fn count_dead_letters(&self) -> Result<Option<u64>, SinkError> {
        self.count_letters().await
    }

    async fn diagnose(&self, tables: &[Table]) -> Result<Vec<Advice>, SinkError> {
        self.check_tables(tables).await
    }
}
