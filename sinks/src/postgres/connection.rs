//! Passes batches to Postgres as arrays, and sorts its errors.

use std::time::Duration;

use async_trait::async_trait;
use deltaline_apply::sink::SinkError;
use futures::TryStreamExt;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, Postgres, Row};

use crate::sql::{Batch, Cells, Connection, Connector, EachRow, Values};

const CONNECT_DEADLINE: Duration = Duration::from_secs(8);

pub(super) struct Server(pub(super) PgConnectOptions);

#[async_trait]
impl Connector for Server {
    async fn connect(&self) -> Result<Box<dyn Connection>, SinkError> {
        let connecting = tokio::time::timeout(CONNECT_DEADLINE, self.0.connect()).await;
        let mut connection =
            connecting.map_err(|_| SinkError::Unavailable("no answer in time".into()))?.map_err(sort)?;
        let encoding = sqlx::raw_sql("SHOW server_encoding").fetch_one(&mut connection).await.map_err(sort)?;
        match encoding.text(0)? {
            "UTF8" => Ok(Box::new(connection)),
            other => Err(SinkError::Fatal(format!(
                "the Postgres database has the encoding {other}, which cannot hold every document; create one with \
                 ENCODING 'UTF8'"
            ))),
        }
    }
}

#[async_trait]
impl Connection for PgConnection {
    async fn script(&mut self, sql: &str) -> Result<(), SinkError> {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(self).await.map(drop).map_err(sort)
    }

    async fn execute(&mut self, sql: &str, batch: &Batch<'_>) -> Result<u64, SinkError> {
        let Some(statement) = statement(sql, batch) else { return Ok(0) };
        Ok(statement.execute(self).await.map_err(sort)?.rows_affected())
    }

    async fn query(&mut self, sql: &str, batch: &Batch<'_>, each: &mut EachRow<'_>) -> Result<(), SinkError> {
        let Some(statement) = statement(sql, batch) else { return Ok(()) };
        let mut rows = statement.fetch(self);
        while let Some(row) = rows.try_next().await.map_err(sort)? {
            each(&row)?;
        }
        Ok(())
    }
}

fn statement(sql: &str, batch: &Batch<'_>) -> Option<Query<'static, Postgres, PgArguments>> {
    if batch.rows == 0 {
        return None;
    }
    // In the select list the arrays are walked in step. In a FROM clause each would first be copied to a store.
    let column = |(number, (_, column)): (usize, &(_, Values<'_>))| match column {
        Values::Constant(_) => format!("${number}::text"),
        Values::Text(_) | Values::Nullable(_) => format!("unnest(${number}::text[])"),
        Values::Bytes(_) => format!("unnest(${number}::bytea[])"),
        Values::Integer(_) => format!("unnest(${number}::bigint[])"),
    };
    let columns: Vec<_> = (1..).zip(&batch.columns).map(column).collect();
    let query = sqlx::query(AssertSqlSafe(batch.statement(&format!("SELECT {}", columns.join(", ")), sql)));
    // A pooler such as PgBouncer may give each transaction another server, where a named statement is someone else's.
    Some(batch.columns.iter().fold(query.persistent(false), |query, (_, column)| match column {
        Values::Constant(text) => query.bind(text),
        Values::Text(values) => query.bind(values),
        Values::Nullable(values) => query.bind(values),
        Values::Bytes(values) => query.bind(values),
        Values::Integer(values) => query.bind(values),
    }))
}

impl Cells for PgRow {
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
pub(super) fn sort(error: sqlx::Error) -> SinkError {
    let database = match &error {
        sqlx::Error::Database(database) => database,
        sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_) => {
            return SinkError::Unavailable(error.to_string());
        }
        _ => return SinkError::Fatal(format!("Postgres: {error}")),
    };
    let code = database.code().unwrap_or_default();
    let described = format!("{} (SQLSTATE {code})", database.message());
    let stop = |remedy| SinkError::Fatal(format!("Postgres: {described}; {remedy}"));
    match code.get(..2).unwrap_or_default() {
        // Bad data, a constraint, a limit of size or depth, a trigger's exception.
        "22" | "23" | "54" | "P0" => SinkError::Rejected(described),
        "28" => stop("check the sink's user and password"),
        "3D" => stop("create the database, or correct its name in the sink's URL"),
        "3F" | "42" if code == "42501" || code == "3F000" => stop("grant the sink's user CREATE on its schema"),
        "42" | "0A" | "2B" if !described.contains("cached plan") => stop("if a table was changed or dropped, restart"),
        _ => SinkError::Unavailable(described),
    }
}
