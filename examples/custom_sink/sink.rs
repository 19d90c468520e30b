//! Keeps every collection in one Postgres table. It only stores and fetches: the worker decides the rest.

use deltaline_apply::envelope::{Document, Id, Key, Lane, Position};
use deltaline_apply::sink::{Bookkeeping, Commit, DeadLetter, Entry, Opened, Row, RowWrite, SinkError, Table};
use deltaline_apply::{Sink, async_trait};
use sqlx::{PgPool, Row as _, postgres::PgRow, query, query_scalar};

type Result<T> = std::result::Result<T, SinkError>;

pub struct OneTable(pub PgPool);

fn sort(error: sqlx::Error) -> SinkError {
    match error.as_database_error().and_then(|error| error.code()).as_deref() {
        Some("23505" | "40P01") => SinkError::Conflict,
        Some(code) if code.starts_with("22") || code.starts_with("54") => SinkError::Rejected(error.to_string()),
        _ => SinkError::Unavailable(error.to_string()),
    }
}

#[async_trait]
impl Sink for OneTable {
    async fn tables(&self) -> Result<Vec<Table>> {
        let names = query_scalar::<_, String>("SELECT DISTINCT target FROM entries").fetch_all(&self.0);
        Ok(names.await.map_err(sort)?.into_iter().map(Table::named).collect())
    }
    async fn open(&self, table: &Table) -> Result<Opened> {
        let any = query_scalar("SELECT EXISTS (SELECT FROM documents WHERE collection = $1)").bind(&table.name);
        Ok(Opened { has_rows: any.fetch_one(&self.0).await.map_err(sort)?, columns: table.columns.clone() })
    }
    async fn entries(&self, table: &Table, names: &[String]) -> Result<Vec<Entry>> {
        let select = query("SELECT name, revision, value FROM entries WHERE target = $1 AND name = ANY($2)");
        let entry = |it: PgRow| Entry { name: it.get(0), revision: it.get::<i64, _>(1) as u64, value: it.get(2) };
        select.bind(&table.name).bind(names).map(entry).fetch_all(&self.0).await.map_err(sort)
    }
    async fn rows(&self, table: &Table, ids: &[Id], _: usize) -> Result<Vec<Row>> {
        let select = query("SELECT id, meta, doc FROM stored WHERE target = $1 AND id = ANY($2)").bind(&table.name);
        let rows = select.bind(Vec::from_iter(ids.iter().map(Id::as_str))).fetch_all(&self.0).await.map_err(sort)?;
        let row = |it: &PgRow| {
            let (id, doc) = (Id::from_stored(it.get(0)), it.get::<Option<_>, _>(2).map(Document::from_stored));
            Ok(Row { id, bookkeeping: Bookkeeping::from_bytes(it.get(1))?, doc })
        };
        rows.iter().map(row).collect()
    }
    /// Each write takes the old value out, and conflicts unless that is the one which the worker expected.
    async fn commit(&self, table: &Table, commit: &Commit) -> Result<()> {
        let (mut tx, target) = (self.0.begin().await.map_err(sort)?, &table.name);
        let remove = query("DELETE FROM entries WHERE target = $1 AND name = ANY($2)").bind(target);
        remove.bind(&commit.removed).execute(&mut *tx).await.map_err(sort)?;
        for (entry, expected) in commit.entries.iter().map(|it| (&it.entry, it.replaces.map(|old| old as i64))) {
            let take = query_scalar("DELETE FROM entries WHERE target = $1 AND name = $2 RETURNING revision");
            let old = take.bind(target).bind(&entry.name).fetch_optional(&mut *tx).await.map_err(sort)?;
            (old == expected).ok_or(SinkError::Conflict)?;
            let put = query("INSERT INTO entries VALUES ($1, $2, $3, $4)").bind(target).bind(&entry.name);
            put.bind(entry.revision as i64).bind(&entry.value).execute(&mut *tx).await.map_err(sort)?;
        }
        for RowWrite { row: Row { id, bookkeeping: meta, doc }, replaces, key, .. } in &commit.rows {
            let take = query_scalar("DELETE FROM stored WHERE target = $1 AND id = $2 RETURNING meta").bind(target);
            let old = take.bind(id.as_str()).fetch_optional(&mut *tx).await.map_err(sort)?;
            (old == replaces.as_ref().map(|it| it.bookkeeping.to_bytes())).ok_or(SinkError::Conflict)?;
            let put = query("INSERT INTO stored VALUES ($1, $2, $3, $4, $5, $6, $7)").bind(target).bind(id.as_str());
            let put = put.bind(doc.as_ref().map(Document::as_str)).bind(meta.to_bytes()).bind(i32::from(meta.lane.0));
            let put = put.bind(meta.reach().to_bytes()).bind(meta.missed.map(|_| key.as_str()));
            put.execute(&mut *tx).await.map_err(sort)?;
        }
        tx.commit().await.map_err(sort)
    }
    async fn sweep(&self, table: &Table, below: &[Position; Lane::COUNT]) -> Result<u64> {
        let delete = query("DELETE FROM stored WHERE target = $1 AND reach < ($2::bytea[])[lane + 1]");
        let deleted = delete.bind(&table.name).bind(below.map(Position::to_bytes)).execute(&self.0);
        Ok(deleted.await.map_err(sort)?.rows_affected())
    }
    async fn incomplete(&self, table: &Table, after: Option<&Id>, limit: usize) -> Result<Vec<(Id, Key)>> {
        let select = "SELECT id, incomplete_key FROM stored WHERE target = $1 AND incomplete_key IS NOT NULL
                      AND ($2 IS NULL OR id > $2) ORDER BY id LIMIT $3";
        let select = query(select).bind(&table.name).bind(after.map(Id::as_str)).bind(limit as i64);
        let pair = |it: PgRow| (Id::from_stored(it.get(0)), Key::from_stored(it.get(1)));
        select.map(pair).fetch_all(&self.0).await.map_err(sort)
    }
    async fn bury(&self, letters: &[DeadLetter]) -> Result<()> {
        for DeadLetter { id, reason, record, .. } in letters {
            let put = query("INSERT INTO dead_letters VALUES ($1, $2, $3) ON CONFLICT DO NOTHING").bind(id);
            put.bind(reason).bind(record.to_line()).execute(&self.0).await.map_err(sort)?;
        }
        Ok(())
    }
}
