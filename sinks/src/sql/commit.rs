//! The statements of one commit.
//!
//! The entries come first. Writing them locks the rows' lanes, so each later statement sees all that other workers
//! have done to those rows, and an insert cannot race a delete or a rising floor.

use deltaline_apply::sink::{Bookkeeping, Commit, EntryWrite, Row, RowWrite, SinkError, Table};

use super::connection::Values;
use super::schema::{ENTRIES, INCOMPLETE, TOMBSTONES, relation};
use super::shape::Shape;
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
    shape: Shape<'a>,
}

pub(crate) async fn write(
    connection: &mut (dyn Connection + 'static),
    dialect: &Dialect,
    table: &Table,
    commit: &Commit,
) -> Result<(), SinkError> {
    let mut writer = Writer { connection, dialect, table, shape: Shape::of(dialect, table) };
    writer.entries(commit).await?;
    if commit.rows.is_empty() {
        return Ok(());
    }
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
            self.connection.change_all(&sql, &batch.end()).await?;
        }
        Ok(())
    }

    async fn rows(&mut self, writes: &[RowWrite]) -> Result<(), SinkError> {
        let moving = |wanted: fn(Home, Home) -> bool| -> Vec<&RowWrite> {
            writes.iter().filter(|write| wanted(home(write.replaces.as_ref()), home(Some(&write.row)))).collect()
        };
        let (table, join, key, values) =
            (relation(self.table), self.shape.join(), self.shape.key(), self.shape.values());
        let list = |pairs: &[(String, String)], item: fn(&(String, String)) -> String| {
            pairs.iter().map(item).collect::<Vec<_>>().join(", ")
        };
        let (columns, sent) = (|pairs| list(pairs, |it| it.0.clone()), |pairs| list(pairs, |it| it.1.clone()));
        // A row that the user's table had from the start has no bookkeeping.
        let version =
            format!("COALESCE(substr(_deltaline, 1, {}), {})", Bookkeeping::VERSION_BYTES, self.dialect.no_bytes);

        let new = moving(|from, _| from == Home::Nowhere);
        let sql = format!(
            "SELECT 1 FROM {BATCH} WHERE EXISTS (SELECT 1 FROM {table} AS t WHERE {join}) \
             OR EXISTS (SELECT 1 FROM {TOMBSTONES} AS t WHERE t.target = u.target AND t.id = u.id) LIMIT 1"
        );
        self.connection.query(&sql, &self.batch(&new, &[])?, &mut |_| Err(SinkError::Conflict)).await?;

        let deleted = moving(|from, to| from == Home::Table && to != from);
        let sql = format!(
            "DELETE FROM {table} WHERE ({}, {version}) IN (SELECT {}, replaces FROM {BATCH})",
            columns(&key),
            sent(&key)
        );
        self.change_all(&sql, &deleted, &[Part::Replaces]).await?;

        let unburied = moving(|from, _| from == Home::Tombstones);
        let sql = format!(
            "DELETE FROM {TOMBSTONES} WHERE (target, id, {version}) IN (SELECT target, id, replaces FROM {BATCH})"
        );
        self.change_all(&sql, &unburied, &[Part::Replaces]).await?;

        let updated = moving(|from, to| from == Home::Table && to == from);
        let assignments = list(&values, |(column, value)| format!("{column} = {value}"));
        let sql = format!("UPDATE {table} AS t SET {assignments} FROM {BATCH} WHERE {join} AND {version} = u.replaces");
        self.change_all(&sql, &updated, &[Part::Replaces, Part::Bookkeeping, Part::Values]).await?;

        let (inserted, all) = (moving(|from, to| to == Home::Table && to != from), [&key[..], &values].concat());
        let sql = format!(
            "INSERT INTO {table} ({}) {} SELECT {} FROM {BATCH}",
            columns(&all),
            self.dialect.insert_as_given,
            sent(&all)
        );
        self.change_all(&sql, &inserted, &[Part::Bookkeeping, Part::Values]).await?;

        let buried = moving(|_, to| to == Home::Tombstones);
        let sql =
            format!("INSERT INTO {TOMBSTONES} (target, id, _deltaline) SELECT target, id, bookkeeping FROM {BATCH}");
        self.change_all(&sql, &buried, &[Part::Bookkeeping]).await
    }

    /// Keeps the list of incomplete rows, which spares a scan of the user's table.
    async fn incomplete(&mut self, writes: &[RowWrite]) -> Result<(), SinkError> {
        let is_incomplete = |row: &Row| row.bookkeeping.missed.is_some();
        let touched = writes.iter().filter(|write| write.replaces.iter().chain([&write.row]).any(is_incomplete));
        let (marked, mended): (Vec<_>, Vec<_>) = touched.partition(|write| is_incomplete(&write.row));

        let sql = format!("DELETE FROM {INCOMPLETE} WHERE (target, id) IN (SELECT target, id FROM {BATCH})");
        self.connection.execute(&sql, &self.batch(&mended, &[])?).await?;
        let sql = format!(
            "INSERT INTO {INCOMPLETE} (target, id, _deltaline, document_key) \
             SELECT target, id, substr(bookkeeping, 1, {}), document_key FROM {BATCH} WHERE true \
             ON CONFLICT (target, id) DO UPDATE SET _deltaline = excluded._deltaline",
            Bookkeeping::VERSION_BYTES
        );
        self.change_all(&sql, &marked, &[Part::Bookkeeping, Part::Key]).await
    }

    async fn change_all(&mut self, sql: &str, writes: &[&RowWrite], parts: &[Part]) -> Result<(), SinkError> {
        let batch = self.batch(writes, parts)?;
        self.connection.change_all(sql, &batch).await
    }

    /// The rows' keys, and these parts of them.
    fn batch<'b>(&self, writes: &'b [&'b RowWrite], parts: &[Part]) -> Result<Batch<'b>, SinkError>
    where
        'a: 'b,
    {
        let mut batch = self.shape.keys(writes.iter().map(|write| &write.row.id))?;
        let bytes = |of: fn(&RowWrite) -> Vec<u8>| Values::Bytes(writes.iter().map(|write| of(write)).collect());
        for part in parts {
            match part {
                Part::Replaces => batch.add("replaces", bytes(replaced_version)),
                Part::Bookkeeping => batch.add("bookkeeping", bytes(|write| write.row.bookkeeping.to_bytes())),
                Part::Key => batch
                    .add("document_key", Values::Text(writes.iter().map(|write| write.key.as_str().into()).collect())),
                Part::Values => self.shape.add_values(&mut batch, writes)?,
            }
        }
        Ok(batch)
    }
}

enum Part {
    Replaces,
    Bookkeeping,
    Key,
    Values,
}

fn replaced_version(write: &RowWrite) -> Vec<u8> {
    let mut bytes = write.replaces.as_ref().map_or_else(Vec::new, |row| row.bookkeeping.to_bytes());
    bytes.truncate(Bookkeeping::VERSION_BYTES);
    bytes
}
