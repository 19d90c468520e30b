//! Creates and checks tables.

use deltaline_apply::sink::{SinkError, Table};

use super::{BATCH, Batch, Cells, Connection, Dialect};

const FORMAT: i64 = 1;

const PREFIX: &str = "_deltaline_";
const VERSION: &str = "_deltaline_format";
pub(super) const ENTRIES: &str = "_deltaline_entries";
pub(super) const TOMBSTONES: &str = "_deltaline_tombstones";
pub(super) const INCOMPLETE: &str = "_deltaline_incomplete";
pub(super) const DEAD_LETTERS: &str = "_deltaline_dead_letters";

/// A table's name as an identifier.
pub(super) fn quote(table: &Table) -> String {
    format!("\"{}\"", table.name.replace('"', "\"\""))
}

/// A row of [`Dialect::list_tables`].
pub(super) struct Listed {
    pub(super) name: String,
    has_bookkeeping: bool,
}

impl Listed {
    pub(super) fn read(row: &dyn Cells) -> Result<Self, SinkError> {
        Ok(Self { name: row.text(0)?.into(), has_bookkeeping: row.integer(1)? > 0 })
    }

    /// Whether it is a user's table that this sink made.
    pub(super) fn holds_rows(&self) -> bool {
        self.has_bookkeeping && !self.name.starts_with(PREFIX)
    }
}

/// Creates the bookkeeping tables, or checks that this release can read them.
pub(super) async fn prepare(connection: &mut (dyn Connection + 'static), dialect: &Dialect) -> Result<(), SinkError> {
    let tables = connection.collect(dialect.list_tables, &Batch::unit(), Listed::read).await?;
    if tables.iter().any(|table| table.name == VERSION) {
        let sql = format!("SELECT version FROM {VERSION}");
        return match connection.collect(&sql, &Batch::unit(), |row| row.integer(0)).await?[..] {
            [FORMAT] => Ok(()),
            ref other => Err(SinkError::Fatal(format!(
                "the sink's bookkeeping has format {other:?} and this release reads format {FORMAT}; upgrade Deltaline"
            ))),
        };
    }
    let Dialect { id_type: id, bytes_type: bytes, time_type: time, .. } = dialect;
    let (row, now) = (
        format!("target {id} NOT NULL, id {id} NOT NULL, _deltaline {bytes} NOT NULL"),
        "NOT NULL DEFAULT CURRENT_TIMESTAMP",
    );
    let sql = format!(
        "CREATE TABLE {VERSION} (version bigint NOT NULL);
         INSERT INTO {VERSION} VALUES ({FORMAT});
         CREATE TABLE {ENTRIES} (
             target {id} NOT NULL, name {id} NOT NULL, revision bigint NOT NULL, value text NOT NULL,
             PRIMARY KEY (target, name));
         CREATE TABLE {TOMBSTONES} ({row}, stored_at {time} {now}, PRIMARY KEY (target, id));
         CREATE TABLE {INCOMPLETE} ({row}, document_key text NOT NULL, since {time} {now}, PRIMARY KEY (target, id));
         CREATE TABLE {DEAD_LETTERS} (
             id {id} PRIMARY KEY, target {id}, reason text NOT NULL, message_key text, headers text NOT NULL,
             value {bytes} NOT NULL, stored_at {time} {now})"
    );
    connection.script(&sql).await
}

/// Creates a user's table, or checks that the one of that name can be written.
pub(super) async fn open(
    connection: &mut (dyn Connection + 'static),
    dialect: &Dialect,
    table: &Table,
) -> Result<(), SinkError> {
    let name = table.name.as_str();
    let rename = |problem: &str| {
        Err(SinkError::Fatal(format!(
            "the table name {name:?} {problem}; choose another in the config: [tables.\"DB.COLL\"] name = \"…\""
        )))
    };
    let is_reserved = |prefix: &str| name.to_ascii_lowercase().starts_with(prefix);
    if name.len() > dialect.longest_name {
        return rename(&format!("is longer than {} bytes", dialect.longest_name));
    } else if name.is_empty()
        || name.contains('\0')
        || is_reserved(PREFIX)
        || dialect.reserved_prefix.is_some_and(is_reserved)
    {
        return rename("cannot be used");
    }
    let tables = connection.collect(dialect.list_tables, &Batch::unit(), Listed::read).await?;
    let is_same =
        |listed: &&Listed| listed.name == name || dialect.names_ignore_case && listed.name.eq_ignore_ascii_case(name);
    let target = Batch::over(&[()]).target(table).end();
    match tables.iter().find(is_same) {
        Some(listed) if listed.name != name => rename(&format!("differs from {:?} only in letter case", listed.name)),
        Some(listed) if !listed.has_bookkeeping => rename("belongs to a table that Deltaline did not create"),
        Some(_) => match connection
            .collect(dialect.list_constraints, &target, |row| Ok(row.text(0)?.to_owned()))
            .await?
            .first()
        {
            None => Ok(()),
            Some(constraint) => Err(SinkError::Fatal(format!(
                "the table {name:?} has the unique or foreign-key constraint {constraint:?}. Changes to different rows \
                 arrive in any order, so it would refuse good data; replace it with a plain index"
            ))),
        },
        None => {
            for side in [ENTRIES, TOMBSTONES, INCOMPLETE] {
                connection
                    .execute(&format!("DELETE FROM {side} WHERE target = (SELECT target FROM {BATCH})"), &target)
                    .await?;
            }
            let Dialect { id_type: id, json_type: json, bytes_type: bytes, table_options: options, .. } = dialect;
            let columns = format!("id {id} NOT NULL PRIMARY KEY, doc {json} NOT NULL, _deltaline {bytes} NOT NULL");
            connection.script(&format!("CREATE TABLE {} ({columns}) {options}", quote(table))).await
        }
    }
}
