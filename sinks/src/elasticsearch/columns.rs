//! Typed columns: a field's mapping for each, and a record of their types, which say more than a mapping can.

use deltaline_apply::sink::{Column, SinkError, Table};
use deltaline_envelope::ColumnType;
use serde_json::{Map, Value, json};

use super::ElasticsearchSink;
use super::index::Index;
use super::source::is_reserved;

const ENTRY: &str = "@columns";
const UNKNOWN: &str = "unknown";

impl ElasticsearchSink {
    /// Maps and records the table's new columns, and lists them all. A field that has a mapping keeps it.
    pub(super) async fn extend_columns(
        &self,
        table: &Table,
        index: &Index,
        mappings: &Value,
    ) -> Result<Vec<Column>, SinkError> {
        let is_mapped =
            |name: &str| !name.split('.').fold(mappings, |object, part| &object["properties"][part]).is_null();
        let new = table.columns.iter().filter(|column| !is_reserved(&column.name) && !is_mapped(&column.name));
        let new: Map<_, _> = new.filter_map(|column| Some((column.name.clone(), mapping(&column.kind)?))).collect();
        if !new.is_empty() && !self.try_mapping(index, json!(new)).await? {
            for (column, mapping) in new {
                if !self.try_mapping(index, json!({ &column: mapping })).await? {
                    tracing::warn!(index = index.name.index, column, "the index cannot map a column under its name");
                }
            }
        }

        let add = |stored: &mut Vec<(String, String)>| {
            for Column { name, kind, .. } in &table.columns {
                match stored.iter_mut().find(|(known, _)| known == name) {
                    None => stored.push((name.clone(), spell(kind))),
                    Some((_, known)) if known == UNKNOWN => *known = spell(kind),
                    Some(_) => {}
                }
            }
        };
        let shelf = self.shelf_of(index);
        let column =
            |(name, kind): (String, String)| Ok(Column::new(name, parse(&kind).ok_or_else(|| shelf.damaged())?));
        shelf.update(ENTRY, add).await?.into_iter().map(column).collect()
    }

    /// Says whether the fields could be added.
    async fn try_mapping(&self, index: &Index, properties: Value) -> Result<bool, SinkError> {
        let reply = self.put_mapping(&index.name, json!({ "properties": properties })).await?;
        if reply.status == 400 && !reply.cause().passes(reply.status) {
            return Ok(false);
        }
        reply.read_openly(&format!("add columns to {:?}", index.name.index)).map(|_| true)
    }
}

/// A value outside the field's range, such as `"NaN"` or `"infinity"`, stays in `_source`, and `_ignored` names it.
fn mapping(kind: &ColumnType) -> Option<Value> {
    let lenient = |name: &str| json!({ "type": name, "ignore_malformed": true });
    let exact = json!({ "keyword": { "type": "keyword", "ignore_above": 256 } });
    Some(match kind {
        ColumnType::Unknown => return None,
        ColumnType::Array(element) => return mapping(element),
        ColumnType::Boolean => json!({ "type": "boolean" }),
        ColumnType::Integer => lenient("long"),
        ColumnType::Double => lenient("double"),
        ColumnType::Decimal(_) => json!({ "type": "double", "ignore_malformed": true, "fields": exact }),
        ColumnType::Text | ColumnType::Json => json!({ "type": "text", "fields": exact }),
        ColumnType::Bytes => json!({ "type": "binary" }),
        ColumnType::Date | ColumnType::Timestamp(_) | ColumnType::TimestampWithZone => lenient("date"),
        ColumnType::Time(_) | ColumnType::TimeWithZone | ColumnType::Interval | ColumnType::Uuid => {
            json!({ "type": "keyword", "ignore_above": 256 })
        }
    })
}

fn spell(kind: &ColumnType) -> String {
    match kind {
        ColumnType::Array(element) => return format!("{}[]", spell(element)),
        ColumnType::Decimal(Some((precision, scale))) => return format!("decimal({precision},{scale})"),
        ColumnType::Time(Some(digits)) => return format!("time({digits})"),
        ColumnType::Timestamp(Some(digits)) => return format!("timestamp({digits})"),
        ColumnType::Unknown => UNKNOWN,
        ColumnType::Boolean => "boolean",
        ColumnType::Integer => "integer",
        ColumnType::Double => "double",
        ColumnType::Decimal(None) => "decimal",
        ColumnType::Text => "text",
        ColumnType::Bytes => "bytes",
        ColumnType::Date => "date",
        ColumnType::Time(None) => "time",
        ColumnType::TimeWithZone => "timetz",
        ColumnType::Timestamp(None) => "timestamp",
        ColumnType::TimestampWithZone => "timestamptz",
        ColumnType::Interval => "interval",
        ColumnType::Uuid => "uuid",
        ColumnType::Json => "json",
    }
    .into()
}

fn parse(text: &str) -> Option<ColumnType> {
    match text.strip_suffix("[]") {
        Some(element) => Some(ColumnType::Array(Box::new(parse(element)?))),
        None if text == UNKNOWN => Some(ColumnType::Unknown),
        None => text.parse().ok(),
    }
}
