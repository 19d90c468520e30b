//! The Postgres sink, and the inbox for handlers.

mod columns;
mod connection;
mod inbox;
mod nul_bytes;
mod rights;

use std::str::FromStr;

use deltaline_apply::sink::SinkError;
use deltaline_envelope::Secret;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;

pub use inbox::PostgresInbox;
/// The driver that handlers of a [`PostgresInbox`] work with.
pub use sqlx;

use crate::Missing;
use crate::sql::{Dialect, SqlSink};

/// Settings are local to the transaction, so that they cannot leak through a pooler. A worker that stalls while it
/// holds its lanes' locks is cut off, and the others go on.
macro_rules! begin {
    ($more:literal) => {
        concat!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off; ",
            "SET LOCAL idle_in_transaction_session_timeout = '30s'; ",
            $more
        )
    };
}

/// The planner would scan a table that is small or not yet analysed, and keep that plan as the table grows.
const BEGIN_BY_KEY: &str = begin!(
    "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
     SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off"
);

static DIALECT: Dialect = Dialect {
    connections: 32,
    begin_read: BEGIN_BY_KEY,
    begin_write: BEGIN_BY_KEY,
    begin_scan: begin!(""),
    begin_schema_change: begin!("SELECT pg_advisory_xact_lock(hashtext('deltaline schema'))"),
    own_schema: "SELECT current_schema()::text",
    list_schemas: "SELECT nspname::text FROM pg_namespace",
    time_ago: "now() - u.age * interval '1 second'",
    // A table further along the search path has no schema here either, since its name alone would find it.
    list_tables: "SELECT relname::text, \
                      (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND attname = '_deltaline' AND relkind IN ('r', 'p')), \
                      listed.schema \
                  FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace, LATERAL ( \
                      SELECT NULL WHERE pg_table_is_visible(c.oid) UNION ALL SELECT nspname::text WHERE nspname <> current_schema() \
                  ) AS listed (schema)",
    list_constraints: "SELECT indexrelid::regclass::text FROM _deltaline_batch AS u, pg_index \
                       WHERE indrelid = u.relation::regclass AND (indisunique OR indisexclusion) AND NOT indisprimary \
                       UNION ALL SELECT conname::text FROM _deltaline_batch AS u, pg_constraint \
                       WHERE contype = 'f' AND u.relation::regclass IN (conrelid, confrelid)",
    list_lacking_rights: Some(rights::LIST_LACKING),
    stored_ms: "CAST(extract(epoch FROM stored_at) * 1000 AS bigint)",
    id_type: r#"text COLLATE "C""#,
    json_type: "jsonb",
    bytes_type: "bytea",
    time_type: "timestamptz",
    // Room on each page lets an update leave the index alone.
    table_options: "WITH (fillfactor = 80)",
    byte_at: |column, index| format!("get_byte({column}, {index})"),
    longest_name: 63,
    reserved_prefix: None,
    names_ignore_case: false,
    no_bytes: "''::bytea",
    insert_as_given: "OVERRIDING SYSTEM VALUE",
    more_schema: columns::SCHEMA,
    text: nul_bytes::RULE,
    columns: columns::COLUMNS,
};

/// Connects to `postgres://USER:PASSWORD@HOST:PORT/DATABASE`. Tables are created in the first schema of the search path.
pub(crate) async fn start(url: &Secret, missing: Missing) -> Result<SqlSink, SinkError> {
    let url = url.expose_url().map_err(|error| SinkError::Fatal(error.to_string()))?;
    // The driver's own parse errors quote pieces of the URL.
    let mut options = PgConnectOptions::from_str(url).map_err(|_| {
        SinkError::Fatal(
            "the sink is not a valid Postgres URL; write postgres://USER:PASSWORD@HOST:PORT/DATABASE".into(),
        )
    })?;
    if options.get_application_name().is_none() {
        options = options.application_name("deltaline");
    }
    let address = format!("{}:{}", options.get_host(), options.get_port());
    let user = options.get_username().replace('"', "\"\"");
    let server = connection::Server(options.extra_float_digits(None).disable_statement_logging());
    SqlSink::start(server, &DIALECT, missing).await.map_err(|error| match error {
        SinkError::Unavailable(cause) => SinkError::Fatal(format!(
            "cannot reach Postgres at {address}: {cause}; check the sink's host, port and sslmode"
        )),
        SinkError::Fatal(cause) if cause.contains("_deltaline_format") && cause.contains("42501") => SinkError::Fatal(format!(
            "the sink's user may not read the bookkeeping that another has made; GRANT SELECT ON _deltaline_format TO \"{user}\""
        )),
        error => error,
    })
}
