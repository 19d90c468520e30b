//! Reading a sink's table as a user would.

use std::path::Path;
use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, Connection, FromRow, PgConnection, SqliteConnection};

use crate::{Error, Result};

const SQLITE_SCHEME: &str = "sqlite:";

/// One row of a sink's table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The `id` column.
    pub id: String,
    /// The `doc` column, as JSON text.
    pub doc: String,
}

/// The rows of `table` in `sink`, sorted by `id`. A table that does not exist has none.
pub async fn read_rows(sink: &str, table: &str) -> Result<Vec<Row>> {
    if super::elasticsearch::is_named_by(sink) {
        return super::elasticsearch::read_rows(sink, table).await;
    }
    if let Dialect::ClickHouse = Dialect::of(sink)? {
        return super::clickhouse::read_rows(sink, table).await;
    }
    let mut rows: Vec<(String, String)> = select(sink, "id, CAST(doc AS text)", table).await?;
    rows.sort_unstable();
    Ok(rows.into_iter().map(|(id, doc)| Row { id, doc }).collect())
}

/// The number of rows of `table` in `sink`. A table that does not exist has none.
pub async fn count_rows(sink: &str, table: &str) -> Result<u64> {
    if super::elasticsearch::is_named_by(sink) {
        return super::elasticsearch::count_rows(sink, table).await;
    }
    if let Dialect::ClickHouse = Dialect::of(sink)? {
        return super::clickhouse::count_rows(sink, table).await;
    }
    let counts: Vec<(i64,)> = select(sink, "count(*)", table).await?;
    Ok(counts.first().map_or(0, |(count,)| count.unsigned_abs()))
}

/// The kind of a sink.
#[derive(Clone, Copy, Debug)]
pub(super) enum Dialect {
    ClickHouse,
    Postgres,
    Sqlite,
    Elasticsearch,
}

impl Dialect {
    pub(super) fn of(sink: &str) -> Result<Self> {
        match sink.split_once(':') {
            Some(("clickhouse+http" | "clickhouse+https", _)) => Ok(Self::ClickHouse),
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres),
            Some(("sqlite", _)) => Ok(Self::Sqlite),
            Some(("elasticsearch+http" | "elasticsearch+https", _)) => Ok(Self::Elasticsearch),
            _ => Err(Error::Setting { setting: "the sink".into(), remedy: "use postgres://… or sqlite:FILE" }),
        }
    }

    /// How the sink stores a string, a name or an id. Postgres cannot hold NUL.
    pub(super) fn stored(self, text: &str) -> String {
        match self {
            Self::ClickHouse => text.into(),
            Self::Postgres => text.replace('\u{fdd0}', "\u{fdd0}\u{fdd0}").replace('\0', "\u{fdd0}0"),
            Self::Sqlite => text.into(),
            Self::Elasticsearch => text.into(),
        }
    }
}

async fn select<T>(sink: &str, columns: &str, table: &str) -> Result<Vec<T>>
where
    T: for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow> + Send + Unpin,
{
    let query = AssertSqlSafe(format!(r#"SELECT {columns} FROM "{}""#, table.replace('"', r#""""#)));
    let rows = match Dialect::of(sink)? {
        Dialect::ClickHouse => unreachable!("it is read over HTTP"),
        Dialect::Postgres => {
            let mut connection = PgConnection::connect(sink).await?;
            let rows = sqlx::query_as(query).fetch_all(&mut connection).await;
            connection.close().await?;
            rows
        }
        Dialect::Elasticsearch => return Err(Error::Unexpected("Elasticsearch is not read with SQL".into())),
        Dialect::Sqlite => {
            let file = Path::new(&sink[SQLITE_SCHEME.len()..]);
            if !file.exists() {
                return Ok(Vec::new());
            }
            let options = SqliteConnectOptions::new().filename(file).busy_timeout(Duration::from_secs(30));
            let mut connection = SqliteConnection::connect_with(&options).await?;
            let rows = sqlx::query_as(query).fetch_all(&mut connection).await;
            connection.close().await?;
            rows
        }
    };
    match rows {
        Err(error) if is_missing_table(&error) => Ok(Vec::new()),
        rows => Ok(rows?),
    }
}

fn is_missing_table(error: &sqlx::Error) -> bool {
    const POSTGRES_UNDEFINED_TABLE: &str = "42P01";
    error.as_database_error().is_some_and(|error| {
        error.code().is_some_and(|code| code == POSTGRES_UNDEFINED_TABLE)
            || error.message().starts_with("no such table")
    })
}
