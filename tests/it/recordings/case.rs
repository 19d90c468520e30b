//! Reads the folders of `tests/recordings`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use deltaline_envelope::Record;
use serde_json::Value;

use super::ddl::{self, SourceTable};
use crate::rig::Result;

/// One recording. Its tables have a suffix of its own, so that all cases can share a sink and a worker.
pub struct Case {
    pub name: String,
    pub events: Vec<Record>,
    /// The final rows of each table that the events or the source name.
    pub expected: BTreeMap<String, Vec<Value>>,
    /// The tables of a SQL source.
    pub tables: BTreeMap<String, SourceTable>,
    pub is_reconstructible: bool,
    properties: Value,
}

impl Case {
    pub fn all() -> Result<Vec<Self>> {
        let entries = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings"))?;
        let mut folders = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        folders.retain(|folder| folder.is_dir());
        folders.sort();
        let read = |(index, folder): (usize, &std::path::PathBuf)| {
            Self::read(folder, &format!("_{index}")).with_context(|| format!("in {}", folder.display()))
        };
        folders.iter().enumerate().map(read).collect()
    }

    fn read(folder: &Path, suffix: &str) -> Result<Self> {
        let case: Value = serde_json::from_slice(&std::fs::read(folder.join("case.json"))?)?;
        let lines = |file| -> Result<Vec<Value>> {
            std::fs::read_to_string(folder.join(file))?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
        };
        let events: Vec<_> = lines("events.jsonl")?.iter().map(|line| record(line, suffix)).collect();
        let mut expected: BTreeMap<_, _> = events.iter().filter_map(table_of).map(|name| (name, Vec::new())).collect();
        for mut line in lines("expected.jsonl")? {
            let name = last_name(line["destination"].as_str().context("a row has no destination")?);
            expected.entry(format!("{name}{suffix}")).or_default().push(line["row"].take());
        }
        let statements = case["ddl"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let tables = ddl::tables(statements).into_iter().map(|(name, table)| (format!("{name}{suffix}"), table));
        Ok(Self {
            name: folder.file_name().unwrap_or_default().to_string_lossy().into(),
            tables: tables.filter(|(name, _)| expected.get(name).is_some_and(|rows| !rows.is_empty())).collect(),
            is_reconstructible: case["reconstructible"] != false,
            properties: case["properties"].clone(),
            events,
            expected,
        })
    }

    /// Whether the connector's property holds this text.
    pub fn has(&self, property: &str, text: &str) -> bool {
        self.properties[property].as_str().is_some_and(|value| value.contains(text))
    }
}

fn last_name(destination: &str) -> &str {
    destination.rsplit('.').next().unwrap_or(destination)
}

/// The table in a destination of the form `PREFIX.SCHEMA.TABLE`.
fn table_of(record: &Record) -> Option<String> {
    record.destination.as_deref().filter(|name| name.split('.').count() == 3).map(|name| last_name(name).into())
}

/// Edits the value as text, so that all else stays as Debezium wrote it.
fn record(line: &Value, suffix: &str) -> Record {
    let text = |value: &Value| value.as_str().map(String::from);
    let (destination, mut value) =
        (text(&line["destination"]).unwrap_or_default(), text(&line["value"]).unwrap_or_default());
    let name = last_name(&destination);
    for field in ["table", "collection"] {
        value = value.replace(&format!(r#""{field}":"{name}""#), &format!(r#""{field}":"{name}{suffix}""#));
    }
    let headers = line["headers"].as_object().into_iter().flatten();
    Record {
        destination: Some(format!("{destination}{suffix}").into()),
        key: text(&line["key"]),
        value: value.into(),
        headers: headers.filter_map(|(name, value)| Some((name.clone(), text(value)?))).collect(),
    }
}
