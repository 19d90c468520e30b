//! The sink for SQL databases with transactions. Every statement is written once, here; a [`Dialect`] fills in the
//! words that differ, and a [`Connection`] passes batches of values.
//!
//! A user's table holds the live rows and one column of bookkeeping. A key without a live row is in the table of
//! tombstones instead, never in both.

mod commit;
mod connection;
mod pool;
mod schema;

use async_trait::async_trait;
use deltaline_apply::Sink;
use deltaline_apply::sink::{Bookkeeping, Commit, DeadLetter, Entry, Row, SinkError, Table};
use deltaline_envelope::{Document, Id, Key, Lane, Position};

pub(crate) use connection::{BATCH, Batch, Cells, Column, Connection, Connector, Dialect, EachRow, TextRule};
use pool::Pool;
use schema::{DEAD_LETTERS, ENTRIES, INCOMPLETE, TOMBSTONES, quote};

/// A sink on Postgres or SQLite.
pub struct SqlSink {
    dialect: &'static Dialect,
    pool: Pool,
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

    async fn read<T: Send>(
        &self,
        sql: &str,
        batch: &Batch<'_>,
        read_row: impl FnMut(&dyn Cells) -> Result<T, SinkError> + Send,
    ) -> Result<Vec<T>, SinkError> {
        let mut transaction = self.pool.begin(self.dialect.begin_read).await?;
        let rows = transaction.collect(sql, batch, read_row).await?;
        transaction.commit().await.map(|()| rows)
    }
}

#[async_trait]
impl Sink for SqlSink {
    async fn tables(&self) -> Result<Vec<Table>, SinkError> {
        let all = self.read(self.dialect.list_tables, &Batch::unit(), schema::Listed::read).await?;
        Ok(all.into_iter().filter(schema::Listed::holds_rows).map(|listed| Table::named(listed.name)).collect())
    }

    async fn open(&self, table: &Table) -> Result<bool, SinkError> {
        let mut transaction = self.pool.begin(self.dialect.begin_schema_change).await?;
        schema::open(&mut *transaction, self.dialect, table).await?;
        let any =
            transaction.collect(&format!("SELECT 1 FROM {} LIMIT 1", quote(table)), &Batch::unit(), |_| Ok(())).await?;
        transaction.commit().await.map(|()| !any.is_empty())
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
        let text = &self.dialect.text;
        // One statement sees one state of both tables. SQLite takes CROSS JOIN as the order of its loops.
        let sql = format!(
            "SELECT t.id, t._deltaline, CAST(t.doc AS text) FROM {BATCH} CROSS JOIN {} AS t WHERE t.id = u.id UNION ALL \
             SELECT t.id, t._deltaline, '' FROM {BATCH} CROSS JOIN {TOMBSTONES} AS t WHERE t.target = u.target AND t.id = u.id",
            quote(table)
        );
        let (batch, mut room) =
            (Batch::over(ids).target(table).text("id", |id| (text.store)(id.as_str())).end(), max_bytes);
        self.read(&sql, &batch, |row| {
            let doc = row.text(2)?;
            room = room.checked_sub(doc.len()).ok_or(SinkError::TooLarge)?;
            Ok(Row {
                id: Id::from_stored(&(text.load)(row.text(0)?)),
                bookkeeping: Bookkeeping::from_bytes(row.bytes(1)?)?,
                doc: (!doc.is_empty()).then(|| Document::from_stored(&(text.load_json)(doc))),
            })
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
        let floors: Vec<u8> = below.iter().flat_map(|position| position.to_bytes()).collect();
        let batch = Batch::over(&[()]).target(table).bytes("floors", |()| floors.clone()).end();
        let (lane, reach) = ((self.dialect.byte_at)("_deltaline", Bookkeeping::LANE_BYTE), Bookkeeping::REACH_BYTES);
        let (start, length) = (reach.start + 1, reach.len());
        let is_below = format!(
            "substr(_deltaline, {start}, {length}) < substr((SELECT floors FROM {BATCH}), {lane} * {length} + 1, {length})"
        );
        let of_table = |side| format!("DELETE FROM {side} WHERE target = (SELECT target FROM {BATCH}) AND {is_below}");
        let mut transaction = self.pool.begin(self.dialect.begin_scan).await?;
        let removed = transaction.execute(&format!("DELETE FROM {} WHERE {is_below}", quote(table)), &batch).await?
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
            .text("target", |letter| letter.table.as_ref().map_or("", |table| &table.name).into())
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
