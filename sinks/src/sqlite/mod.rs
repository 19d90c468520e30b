//! The SQLite sink.

mod columns;

use std::borrow::Cow;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use deltaline_apply::sink::SinkError;
use deltaline_envelope::Advice;
use futures::TryStreamExt;
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteConnectOptions, SqliteJournalMode, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Row, Sqlite, SqliteConnection};

use crate::Missing;
use crate::sql::{Batch, Cells, Connection, Connector, Dialect, EachRow, SqlSink, TextRule, Values};

/// A batch is passed in runs of a power of two, up to this, so that few statements are ever prepared.
const ROWS_PER_STATEMENT: usize = 256;
const MAX_VARIABLES: usize = 32_766;

static DIALECT: Dialect = Dialect {
    // SQLite has one writer at a time, and those that wait for it sleep and poll.
    connections: 1,
    begin_read: "BEGIN",
    begin_write: "BEGIN IMMEDIATE",
    begin_scan: "BEGIN IMMEDIATE",
    begin_schema_change: "BEGIN IMMEDIATE",
    own_schema: "SELECT NULL",
    list_schemas: "SELECT NULL",
    time_ago: "datetime('now', -u.age || ' seconds')",
    list_tables: "SELECT s.name, CASE s.type WHEN 'table' \
                      THEN (SELECT count(*) FROM pragma_table_info(s.name) WHERE name = '_deltaline') ELSE 0 END, NULL \
                  FROM sqlite_schema AS s",
    list_constraints: r#"SELECT i.name FROM _deltaline_batch AS u, pragma_index_list(u.target) AS i WHERE i."unique" AND i.origin <> 'pk'"#,
    list_lacking_rights: None,
    stored_ms: "unixepoch(stored_at) * 1000",
    id_type: "text",
    json_type: "text",
    bytes_type: "blob",
    time_type: "text",
    table_options: "",
    byte_at: |column, index| {
        let every_byte: String = (0..=u8::MAX).map(|byte| format!("{byte:02x}")).collect();
        format!("(instr(x'{every_byte}', substr({column}, {}, 1)) - 1)", index + 1)
    },
    longest_name: usize::MAX,
    reserved_prefix: Some("sqlite_"),
    names_ignore_case: true,
    no_bytes: "x''",
    insert_as_given: "",
    more_schema: "",
    columns: columns::COLUMNS,
    text: TextRule { store: unchanged, load: unchanged, store_json: unchanged, load_json: unchanged },
};

fn unchanged(text: &str) -> Cow<'_, str> {
    text.into()
}

/// All that there is to say of a file that cannot be looked into, or written.
pub(crate) fn check_file(path: &Path) -> Option<Advice> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let (file, folder) = (path.display(), folder.is_dir().ok_or(folder.display()));
    Some(match (std::fs::OpenOptions::new().append(true).open(path), folder) {
        (Ok(_), _) => return None,
        _ if path.as_os_str().is_empty() => return None,
        (_, Err(folder)) => {
            Advice::problem(format!("the folder {folder} does not exist"), format!("mkdir -p {folder}"))
        }
        (Err(error), _) if error.kind() == ErrorKind::NotFound => Advice::ok(format!("{file} will be created")),
        (Err(error), _) => {
            Advice::problem(format!("cannot write {file}: {error}"), "name a file that this user may write")
        }
    })
}

pub(crate) async fn start(path: &Path, missing: Missing) -> Result<SqlSink, SinkError> {
    if path.as_os_str().is_empty() || path == Path::new(":memory:") {
        return Err(SinkError::Fatal("the SQLite sink needs a file; write sqlite:FILE".into()));
    }
    let options = match missing {
        // In WAL mode readers never block the worker. The file keeps the mode.
        Missing::Create => SqliteConnectOptions::new().create_if_missing(true).journal_mode(SqliteJournalMode::Wal),
        Missing::Leave => SqliteConnectOptions::new(),
    };
    let options = options
        .filename(path)
        // An acknowledgement follows the commit, so the commit must survive a power cut.
        .synchronous(SqliteSynchronous::Full)
        .foreign_keys(false)
        // With it, an update scans the whole table and looks each row up in its batch.
        .pragma("automatic_index", "off")
        .pragma("cache_size", "-32768")
        .busy_timeout(Duration::from_secs(10))
        .statement_cache_capacity(256)
        .row_buffer_size(16)
        .disable_statement_logging();
    // SQLite does not wait for its lock while another process switches a new file to WAL.
    let mut pauses = (0..6).map(|attempt| Duration::from_millis(20 << attempt));
    loop {
        match (SqlSink::start(File(options.clone()), &DIALECT, missing).await, pauses.next()) {
            (Err(SinkError::Unavailable(_)), Some(pause)) => tokio::time::sleep(pause).await,
            (outcome, _) => {
                let path = path.display();
                return outcome.map_err(|error| {
                    SinkError::Fatal(format!("cannot open {path}: {error}; check the path and its folder"))
                });
            }
        }
    }
}

struct File(SqliteConnectOptions);

#[async_trait]
impl Connector for File {
    async fn connect(&self) -> Result<Box<dyn Connection>, SinkError> {
        Ok(Box::new(self.0.connect().await.map_err(sort)?))
    }
}

#[async_trait]
impl Connection for SqliteConnection {
    async fn script(&mut self, sql: &str) -> Result<(), SinkError> {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(self).await.map(drop).map_err(sort)
    }

    async fn execute(&mut self, sql: &str, batch: &Batch<'_>) -> Result<u64, SinkError> {
        let mut changed = 0;
        for rows in runs(batch) {
            changed += statement(sql, batch, rows).execute(&mut *self).await.map_err(sort)?.rows_affected();
        }
        Ok(changed)
    }

    async fn query(&mut self, sql: &str, batch: &Batch<'_>, each: &mut EachRow<'_>) -> Result<(), SinkError> {
        for rows in runs(batch) {
            let mut found = statement(sql, batch, rows).fetch(&mut *self);
            while let Some(row) = found.try_next().await.map_err(sort)? {
                each(&row)?;
            }
        }
        Ok(())
    }
}

fn runs(batch: &Batch<'_>) -> impl Iterator<Item = Range<usize>> + use<> {
    let (rows, most) = (batch.rows, ROWS_PER_STATEMENT.min(MAX_VARIABLES / batch.columns.len()));
    let run_from = move |start: usize| (start < rows).then(|| start..start + (1 << (rows - start).min(most).ilog2()));
    std::iter::successors(run_from(0), move |run| run_from(run.end))
}

fn statement(sql: &str, batch: &Batch<'_>, rows: Range<usize>) -> Query<'static, Sqlite, SqliteArguments> {
    let row = format!("({})", vec!["?"; batch.columns.len()].join(","));
    let query =
        sqlx::query(AssertSqlSafe(batch.statement(&format!("VALUES {}", vec![&*row; rows.len()].join(",")), sql)));
    let cells = rows.flat_map(|row| batch.columns.iter().map(move |(_, column)| (row, column)));
    cells.fold(query, |query, (row, column)| match column {
        Values::Constant(text) => query.bind(text),
        Values::Text(values) => query.bind(&*values[row]),
        Values::Nullable(values) => query.bind(&values[row]),
        Values::Bytes(values) => query.bind(&values[row]),
        Values::Integer(values) => query.bind(values[row]),
    })
}

impl Cells for SqliteRow {
    fn optional_text(&self, index: usize) -> Result<Option<&str>, SinkError> {
        self.try_get(index).map_err(sort)
    }

    fn bytes(&self, index: usize) -> Result<&[u8], SinkError> {
        self.try_get(index).map(Option::unwrap_or_default).map_err(sort)
    }

    fn integer(&self, index: usize) -> Result<i64, SinkError> {
        self.try_get(index).map_err(sort)
    }
}

/// The one place where an error becomes "retry", "dead letter" or "stop".
fn sort(error: sqlx::Error) -> SinkError {
    let Some(database) = error.as_database_error() else { return SinkError::Fatal(format!("SQLite: {error}")) };
    let described = format!("SQLite: {}", database.message());
    match database.code().and_then(|code| code.parse::<u32>().ok()).map(|extended| extended & 0xFF) {
        // BUSY, LOCKED, IOERR, FULL and PROTOCOL.
        Some(5 | 6 | 10 | 13 | 15) => SinkError::Unavailable(described),
        // TOOBIG and CONSTRAINT.
        Some(18 | 19) => SinkError::Rejected(described),
        _ => SinkError::Fatal(described),
    }
}
