//! The typed columns of a sink's table, as its user sees them.

use std::collections::BTreeMap;

use super::{Result, Store};

/// A row: each column's value as the database prints it, with bytes as `\x` and hex.
pub type Cells = BTreeMap<String, Option<String>>;

impl Store {
    /// The names of a table's columns, in order. A table that does not exist has none.
    pub async fn columns(&self, table: &str) -> Result<Vec<String>> {
        let sql = match self {
            Self::ClickHouse(_) => super::clickhouse::columns(table),
            Self::Postgres(_) => format!(
                "SELECT attname::text FROM pg_attribute \
                 WHERE attrelid = to_regclass('{table}') AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
            ),
            Self::Sqlite { .. } => format!("SELECT name FROM pragma_table_info('{table}')"),
            Self::Elasticsearch(it) => return it.columns(table).await,
        };
        self.texts(&sql).await
    }

    /// A table's rows, without their bookkeeping.
    pub async fn cells(&self, table: &str) -> Result<Vec<Cells>> {
        let mut names = self.columns(table).await?;
        names.retain(|name| name != "_deltaline");
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let list = |cell: &str| names.iter().map(|name| cell.replace('#', name)).collect::<Vec<_>>().join(", ");
        let sql = match self {
            Self::ClickHouse(database) => return super::clickhouse::cells(database.client(), table, &names).await,
            Self::Postgres(_) => format!(
                "SELECT json_build_array({})::text FROM {table} WHERE set_config('TimeZone', 'UTC', false) = 'UTC'",
                list(r##"CASE WHEN "#" IS NOT NULL THEN format('%s', "#") END"##)
            ),
            Self::Elasticsearch(it) => return it.cells(table).await,
            Self::Sqlite { .. } => format!(
                "SELECT json_array({}) FROM {table}",
                list(
                    r##"CASE typeof("#") WHEN 'blob' THEN '\x' || lower(hex("#")) WHEN 'real' THEN quote("#")
                        ELSE CAST("#" AS text) END"##
                )
            ),
        };
        let row = |json: String| Ok(names.iter().cloned().zip(serde_json::from_str::<Vec<_>>(&json)?).collect());
        self.texts(&sql).await?.into_iter().map(row).collect()
    }

    /// What a user writes in this sink's DDL for a column of this Postgres type.
    pub fn column_type(&self, postgres: &str) -> String {
        match (self, postgres) {
            (Self::ClickHouse(_), _) => unreachable!("it writes to no table of the user's"),
            (Self::Postgres(_), _) | (_, "int" | "smallint" | "bigint" | "boolean" | "text") => postgres.into(),
            (Self::Elasticsearch(_), _) => postgres.into(),
            (Self::Sqlite { .. }, "bytea") => "blob".into(),
            (Self::Sqlite { .. }, _) => format!("'{postgres} text'"),
        }
    }
}
