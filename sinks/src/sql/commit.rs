//! The statements of one commit.
//!
//! The entries come first. Writing them locks the rows' lanes, so each later statement sees all that other workers
//! have done to those rows, and an insert cannot race a delete or a rising floor.

use deltaline_apply::sink::{Commit, EntryWrite, Row, RowWrite, SinkError, Table};

use super::connection::Builder;
use super::schema::{ENTRIES, INCOMPLETE, TOMBSTONES, quote};
use super::{BATCH, Batch, Connection, Dialect};

/// Where a key is stored.
#[derive(Clone, Copy, PartialEq)]
enum Home {
    Nowhere,
    Table,
    Tombstones,
}

fn home(row: Option<&Row>) -> Home {
    row.map_or(Home::Nowhere, |row| if row.doc.is_some() { Home::Table } else { Home::Tombstones })
}

struct Writer<'a> {
    connection: &'a mut (dyn Connection + 'static),
    dialect: &'a Dialect,
    table: &'a Table,
}

pub(super) async fn write(
    connection: &mut (dyn Connection + 'static),
    dialect: &Dialect,
    table: &Table,
    commit: &Commit,
) -> Result<(), SinkError> {
    let mut writer = Writer { connection, dialect, table };
    writer.entries(commit).await?;
    writer.rows(&commit.rows).await?;
    writer.incomplete(&commit.rows).await
}

impl<'a> Writer<'a> {
    async fn entries(&mut self, commit: &Commit) -> Result<(), SinkError> {
        let removed = Batch::over(&commit.removed).target(self.table).text("name", |name| name.into()).end();
        let sql = format!("DELETE FROM {ENTRIES} WHERE (target, name) IN (SELECT target, name FROM {BATCH})");
        self.connection.execute(&sql, &removed).await?;

        let (old, new): (Vec<&EntryWrite>, _) = commit.entries.iter().partition(|write| write.replaces.is_some());
        let update = format!(
            "UPDATE {ENTRIES} AS t SET revision = u.revision, value = u.value FROM {BATCH} \
             WHERE t.target = u.target AND t.name = u.name AND t.revision = u.replaces"
        );
        let insert = format!(
            "INSERT INTO {ENTRIES} (target, name, revision, value) SELECT target, name, revision, value FROM {BATCH} \
             WHERE true ON CONFLICT DO NOTHING"
        );
        for (sql, writes) in [(update, old), (insert, new)] {
            let batch = Batch::over(&writes)
                .target(self.table)
                .text("name", |write| write.entry.name.as_str().into())
                .text("value", |write| write.entry.value.as_str().into())
                .integer("revision", |write| write.entry.revision as i64)
                .integer("replaces", |write| write.replaces.unwrap_or_default() as i64);
            self.change_all(&sql, &batch.end()).await?;
        }
        Ok(())
    }

    async fn rows(&mut self, writes: &[RowWrite]) -> Result<(), SinkError> {
        let moving = |wanted: fn(Home, Home) -> bool| -> Vec<&RowWrite> {
            writes.iter().filter(|write| wanted(home(write.replaces.as_ref()), home(Some(&write.row)))).collect()
        };
        let (table, json) = (quote(self.table), self.dialect.json_type);

        let new = moving(|from, _| from == Home::Nowhere);
        let sql = format!(
            "SELECT 1 FROM {BATCH} WHERE EXISTS (SELECT 1 FROM {table} AS t WHERE t.id = u.id) \
             OR EXISTS (SELECT 1 FROM {TOMBSTONES} AS t WHERE t.target = u.target AND t.id = u.id) LIMIT 1"
        );
        self.connection.query(&sql, &self.keys(&new).end(), &mut |_| Err(SinkError::Conflict)).await?;

        let deleted = moving(|from, to| from == Home::Table && to != from);
        let sql = format!("DELETE FROM {table} WHERE (id, _deltaline) IN (SELECT id, replaces FROM {BATCH})");
        self.change_all(&sql, &self.keys(&deleted).bytes("replaces", replaced).end()).await?;

        let unburied = moving(|from, _| from == Home::Tombstones);
        let sql = format!(
            "DELETE FROM {TOMBSTONES} WHERE (target, id, _deltaline) IN (SELECT target, id, replaces FROM {BATCH})"
        );
        self.change_all(&sql, &self.keys(&unburied).bytes("replaces", replaced).end()).await?;

        let updated = moving(|from, to| from == Home::Table && to == from);
        let sql = format!(
            "UPDATE {table} AS t SET doc = CAST(u.doc AS {json}), _deltaline = u.bookkeeping FROM {BATCH} \
             WHERE t.id = u.id AND t._deltaline = u.replaces"
        );
        self.change_all(&sql, &self.documents(&updated).bytes("replaces", replaced).end()).await?;

        let inserted = moving(|from, to| to == Home::Table && to != from);
        let sql = format!(
            "INSERT INTO {table} (id, doc, _deltaline) SELECT id, CAST(doc AS {json}), bookkeeping FROM {BATCH}"
        );
        self.change_all(&sql, &self.documents(&inserted).end()).await?;

        let buried = moving(|_, to| to == Home::Tombstones);
        let sql =
            format!("INSERT INTO {TOMBSTONES} (target, id, _deltaline) SELECT target, id, bookkeeping FROM {BATCH}");
        self.change_all(&sql, &self.keys(&buried).bytes("bookkeeping", bookkeeping).end()).await
    }

    /// Keeps the list of incomplete rows, which spares a scan of the user's table.
    async fn incomplete(&mut self, writes: &[RowWrite]) -> Result<(), SinkError> {
        let is_incomplete = |row: &Row| row.bookkeeping.missed.is_some();
        let touched = writes.iter().filter(|write| write.replaces.iter().chain([&write.row]).any(is_incomplete));
        let (marked, mended): (Vec<_>, Vec<_>) = touched.partition(|write| is_incomplete(&write.row));

        let sql = format!("DELETE FROM {INCOMPLETE} WHERE (target, id) IN (SELECT target, id FROM {BATCH})");
        self.connection.execute(&sql, &self.keys(&mended).end()).await?;
        let sql = format!(
            "INSERT INTO {INCOMPLETE} (target, id, _deltaline, document_key) \
             SELECT target, id, bookkeeping, document_key FROM {BATCH} WHERE true \
             ON CONFLICT (target, id) DO UPDATE SET _deltaline = excluded._deltaline"
        );
        let batch = self
            .keys(&marked)
            .bytes("bookkeeping", bookkeeping)
            .text("document_key", |write| write.key.as_str().into());
        self.change_all(&sql, &batch.end()).await
    }

    fn keys<'b>(&self, writes: &'b [&'b RowWrite]) -> Builder<'b, &'b RowWrite>
    where
        'a: 'b,
    {
        Batch::over(writes).target(self.table).text("id", |write| (self.dialect.text.store)(write.row.id.as_str()))
    }

    fn documents<'b>(&self, writes: &'b [&'b RowWrite]) -> Builder<'b, &'b RowWrite>
    where
        'a: 'b,
    {
        let store = self.dialect.text.store_json;
        let builder = self.keys(writes).bytes("bookkeeping", bookkeeping);
        builder.text("doc", |write| store(write.row.doc.as_ref().map_or("", |doc| doc.as_str())))
    }

    /// Runs a statement that changes one row for each of the batch, unless another worker came first.
    async fn change_all(&mut self, sql: &str, batch: &Batch<'_>) -> Result<(), SinkError> {
        let changed = self.connection.execute(sql, batch).await?;
        if changed == batch.rows as u64 { Ok(()) } else { Err(SinkError::Conflict) }
    }
}

fn bookkeeping(write: &&RowWrite) -> Vec<u8> {
    write.row.bookkeeping.to_bytes()
}

fn replaced(write: &&RowWrite) -> Vec<u8> {
    write.replaces.as_ref().map_or_else(Vec::new, |row| row.bookkeeping.to_bytes())
}
