//! Tells a worker the types that a case's events do not show, in the ways that a user can.

use deltaline_apply::Config;

use super::case::Case;
use crate::rig::{Result, Store};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Declared {
    /// As `types` in the config, for only those columns that need it.
    InConfig,
    /// By a table that the user has made from the source's DDL.
    InTable,
}

pub async fn declare(cases: &[Case], way: Declared, store: &Store) -> Result<Config> {
    // A mapping cannot say what a decimal's scale or a time's unit is.
    let way = if let Store::Elasticsearch(_) = store { Declared::InConfig } else { way };
    let (mut config, mut ddl) = (Config::default(), String::new());
    // ClickHouse writes only to tables of its own, so there the config is the one way.
    let way = if let Store::ClickHouse(_) = store { Declared::InConfig } else { way };
    config.keep_dropped_columns = true;
    for case in cases {
        let (has_schemas, is_postgres) =
            (case.has("converter.schemas.enable", "true"), case.has("connector.class", "Postgres"));
        for (name, table) in &case.tables {
            let namespace = format!("{}.{name}", if is_postgres { "public" } else { "shop" }).parse()?;
            let types = &mut config.tables.entry(namespace).or_default().types;
            for (column, kind) in table.columns() {
                if kind == "bytea" && case.has("binary.handling.mode", "hex") {
                    types.insert(column.clone(), "bytes as hex".parse()?);
                } else if way == Declared::InConfig && !has_schemas && !is_shown_by_json(kind) {
                    types.insert(column.clone(), kind.parse()?);
                }
            }
            if way == Declared::InTable && (is_postgres || !has_schemas) {
                let columns = table.created.iter().map(|(name, kind)| format!("{name} {}", store.column_type(kind)));
                let columns = columns.collect::<Vec<_>>().join(", ");
                ddl += &format!("CREATE TABLE {name} ({columns}, PRIMARY KEY ({}));", table.key);
            }
        }
    }
    if !ddl.is_empty() {
        store.execute(&ddl).await?;
    }
    Ok(config)
}

fn is_shown_by_json(kind: &str) -> bool {
    let name = kind.split('(').next().unwrap_or(kind);
    ["int", "smallint", "bigint", "boolean", "text", "varchar", "char", "inet"].contains(&name)
}
