//! How a sink differs from a case's final state. It uses nothing of the product.

use std::collections::BTreeSet;

use bson::{Bson, DateTime, Document};
use deltaline_testkit::compare_documents;
use serde_json::{Map, Value};

use super::case::Case;
use super::ddl::SourceTable;
use super::spelling::{Intervals, respell};
use crate::rig::{Cells, Result, Store};

/// One line for each difference.
pub async fn differences(case: &Case, store: &Store) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for (name, expected) in &case.expected {
        let differences = match case.tables.get(name) {
            Some(table) => of_rows(case, table, expected, store.cells(name).await?)?,
            None if expected.is_empty() => {
                store.cells(name).await?.iter().map(|row| format!("extra {row:?}")).collect()
            }
            None => {
                let documents: Vec<_> = expected.iter().filter_map(Value::as_object).map(document).collect();
                let comparison = compare_documents(&documents, store.url(), name).await?;
                Vec::from_iter((!comparison.is_equal()).then(|| comparison.to_string()))
            }
        };
        found.extend(differences.iter().map(|difference| format!("{}, {name}: {difference:.600}", case.name)));
    }
    Ok(found)
}

fn document(fields: &Map<String, Value>) -> Document {
    fields.iter().map(|(name, field)| (name.clone(), value(field))).collect()
}

/// Reads canonical Extended JSON. Two values count as what Debezium makes them look like: a plain field
/// `{"$date": 753}` as a date, and the deprecated DBPointer as an ordinary document of `$ref` and `$id`.
fn value(json: &Value) -> Bson {
    let json = json.get("$dbPointer").unwrap_or(json);
    match (json, json["$date"]["$numberInt"].as_str().and_then(|millis| millis.parse().ok())) {
        (_, Some(millis)) => DateTime::from_millis(millis).into(),
        (Value::Array(items), _) => items.iter().map(value).collect(),
        (Value::Object(fields), _) if !fields.keys().any(|name| name.starts_with('$')) => document(fields).into(),
        (Value::Object(fields), _) => serde_json::from_value(json.clone()).unwrap_or_else(|_| document(fields).into()),
        _ => serde_json::from_value(json.clone()).expect("every scalar is BSON"),
    }
}

fn of_rows(case: &Case, table: &SourceTable, expected: &[Value], stored: Vec<Cells>) -> Result<Vec<String>> {
    let intervals =
        if case.has("interval.handling.mode", "string") { Intervals::Exact } else { Intervals::Approximate };
    let expected: Vec<Cells> = serde_json::from_value(expected.into())?;
    let facts = |rows: &[Cells]| {
        let mut facts = BTreeSet::from([format!("{} rows", rows.len())]);
        for row in rows {
            let key: Vec<_> = table.key.split(", ").map(|name| row.get(name).cloned().flatten()).collect();
            for (name, text) in row.iter().filter(|(name, _)| !table.dropped.contains(name)) {
                let kind = table.columns().find(|column| column.0 == *name).map_or("", |column| &column.1);
                let value = text.as_ref().map(|text| respell(text, kind, intervals).ok_or(text));
                facts.insert(format!("{key:?} {name} = {value:?}"));
            }
        }
        facts
    };
    let (expected, stored) = (facts(&expected), facts(&stored));
    let missing = expected.difference(&stored).map(|fact| format!("the source has {fact}"));
    Ok(missing.chain(stored.difference(&expected).map(|fact| format!("the sink has {fact}"))).collect())
}
