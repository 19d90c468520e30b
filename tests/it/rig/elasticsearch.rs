//! Lets the shared tests, which ask their questions in SQL, ask them of Elasticsearch.
//!
//! What searches return is copied into SQLite tables of the SQL sinks' names, and the query runs there.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use deltaline_testkit::services::{Elasticsearch, ElasticsearchApi, ElasticsearchIndices};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

use super::{Cells, Result};

pub struct Searchable {
    pub indices: ElasticsearchIndices,
    pub api: ElasticsearchApi,
}

impl Searchable {
    pub async fn new() -> Result<Self> {
        let indices = Elasticsearch::shared().await?.indices()?;
        Ok(Self { api: indices.api()?, indices })
    }

    /// Only the statements that have an equivalent.
    pub async fn execute(&self, sql: &str) -> Result<()> {
        if let Some(table) = sql.strip_prefix("DROP TABLE ") {
            self.api.call("DELETE", &self.api.index(table), Value::Null).await?;
        } else if let Some(alias) = sql.strip_prefix("DELETE FROM ").map(|table| self.api.alias(table)) {
            self.api.refresh(&alias).await?;
            self.api
                .call("POST", &format!("{alias}/_delete_by_query"), json!({ "query": { "match_all": {} } }))
                .await?;
        } else {
            bail!("Elasticsearch has no equivalent of {sql}");
        }
        Ok(())
    }

    /// Adds to a table's mapping.
    pub async fn map(&self, table: &str, mapping: &str) -> Result<()> {
        let path = format!("{}/_mapping", self.api.index(table));
        Ok(self.api.call("PUT", &path, serde_json::from_str(mapping)?).await.map(drop)?)
    }

    pub async fn texts(&self, sql: &str) -> Result<Vec<String>> {
        let mut copy = SqliteConnection::connect("sqlite::memory:").await?;
        for table in sql.split(" FROM ").skip(1).filter_map(|rest| rest.split(' ').next()) {
            let (columns, rows) = self.table(table).await?;
            let cell = |(at, (name, kind)): (usize, &(String, String))| match &**kind {
                "integer" => format!("CAST(value ->> {at} AS integer) AS \"{name}\""),
                "blob" => format!("unhex(value ->> {at}) AS \"{name}\""),
                _ => format!("value ->> {at} AS \"{name}\""),
            };
            let cells = columns.iter().enumerate().map(cell).collect::<Vec<_>>().join(", ");
            let create = format!("CREATE TABLE {table} AS SELECT {cells} FROM json_each(?)");
            sqlx::query(AssertSqlSafe(create)).bind(json!(rows).to_string()).execute(&mut copy).await?;
        }
        Ok(sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&mut copy).await?)
    }

    /// Its columns with their types, and its rows as arrays.
    async fn table(&self, table: &str) -> Result<(Vec<(String, String)>, Vec<Value>)> {
        let (all, has) = (json!({ "match_all": {} }), |field| json!({ "exists": { "field": field } }));
        let (names, index, query): (&[&str], _, _) = match table {
            "_deltaline_entries" => (&["target", "name", "value"], "deltaline@entries", all),
            "_deltaline_dead_letters" => (&["target", "reason", "value"], "deltaline@dead-letters", all),
            "_deltaline_incomplete" => (&["target", "id"], "*@rows", has("_deltaline.incomplete")),
            "_deltaline_tombstones" => (&["target", "id"], "*@rows", has("_deltaline.deleted")),
            _ => {
                let columns = self.typed_columns(table).await?;
                let row = |cells: Cells| columns.iter().map(|(name, _)| json!(cells[name])).collect();
                let rows = self.cells(table).await?.into_iter().map(row).collect();
                return Ok((columns, rows));
            }
        };
        let mut rows = Vec::new();
        for (id, source) in self.api.search(&self.api.prefixed(index), query).await? {
            let source: Value = serde_json::from_str(&source)?;
            rows.push(match table {
                "_deltaline_entries" => {
                    let alias = source["table"].as_str().unwrap_or_default();
                    json!([alias.strip_prefix(&self.api.prefixed("")), source["name"], source["value"]])
                }
                "_deltaline_dead_letters" => {
                    let bytes = BASE64_STANDARD.decode(source["value"].as_str().context("a letter has no value")?)?;
                    json!([source["target"], source["reason"], hex(&bytes)])
                }
                _ => json!(["some table", source["_deltaline"]["full_id"].as_str().unwrap_or(&id)]),
            });
        }
        let kind = |name: &str| if (table, name) == ("_deltaline_dead_letters", "value") { "blob" } else { "text" };
        Ok((names.iter().map(|&name| (name.into(), kind(name).into())).collect(), rows))
    }

    /// The names and types that the sink has recorded for a SQL source's table.
    async fn typed_columns(&self, table: &str) -> Result<Vec<(String, String)>> {
        let (status, mappings) = self.api.exchange("GET", &format!("{}/_mapping", self.api.index(table)), "").await?;
        if status == 404 {
            return Ok(Vec::new());
        }
        let mark = &serde_json::from_str::<Value>(&mappings)?[self.api.index(table)]["mappings"]["_meta"]["deltaline"];
        let id = format!("{}/{}/@columns", self.api.alias(table), mark["generation"].as_str().context("no mark")?);
        let path = self.api.prefixed("deltaline@entries/_mget");
        let reply = self.api.call("POST", &path, json!({ "ids": [id] })).await?;
        Ok(serde_json::from_str(reply["docs"][0]["_source"]["value"].as_str().unwrap_or("[]"))?)
    }

    pub async fn columns(&self, table: &str) -> Result<Vec<String>> {
        let mut names: Vec<_> = self.typed_columns(table).await?.into_iter().map(|(name, _)| name).collect();
        if self.api.refresh(&self.api.alias(table)).await? {
            names.push("_deltaline".into());
        }
        Ok(names)
    }

    /// Only the fields that a search can see, so a row that is stored unindexed has none.
    pub async fn cells(&self, table: &str) -> Result<Vec<Cells>> {
        let (columns, mut rows) = (self.typed_columns(table).await?, Vec::new());
        for (_, source) in self.api.search(&self.api.alias(table), json!({ "match_all": {} })).await? {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(&source)?;
            let cell = |(name, kind): &(String, String)| {
                let json = fields.get(name).map(|value| value.get()).filter(|&json| json != "null");
                Ok((name.clone(), json.map(|json| print(json, kind)).transpose()?))
            };
            rows.push(columns.iter().map(cell).collect::<Result<_>>()?);
        }
        Ok(rows)
    }
}

fn print(json: &str, kind: &str) -> Result<String> {
    Ok(match serde_json::from_str::<String>(json) {
        Ok(text) if kind == "bytes" => format!(r"\x{}", hex(&BASE64_STANDARD.decode(text)?)),
        Ok(text) => text,
        Err(_) => json.into(),
    })
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
