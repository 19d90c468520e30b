//! Reads columns' types from Kafka Connect's schema.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;

use super::{ColumnSpec, ColumnType, Encoding};
use crate::{DecodeError, Types};

/// How many schemas are remembered. There is one for each shape of each table.
const REMEMBERED: usize = 1024;

/// A schema that has not been read.
#[derive(Clone, Copy)]
pub(crate) struct SchemaText<'a> {
    pub(crate) json: &'a [u8],
    pub(crate) hash: u128,
}

impl<'a> SchemaText<'a> {
    pub(crate) fn of(json: &'a str) -> Self {
        Self { json: json.as_bytes(), hash: xxhash_rust::xxh3::xxh3_128(json.as_bytes()) }
    }
}

/// Every message repeats its schema, so each is read once.
#[derive(Default)]
pub(crate) struct Schemas(HashMap<u128, Arc<Types>>);

#[derive(Deserialize)]
struct Node {
    #[serde(rename = "type")]
    kind: String,
    field: Option<String>,
    name: Option<String>,
    #[serde(default)]
    parameters: BTreeMap<String, String>,
    #[serde(default)]
    fields: Vec<Node>,
    items: Option<Box<Node>>,
}

impl Schemas {
    /// The columns of the struct in `field`, or of the schema itself.
    pub(crate) fn columns(&mut self, schema: SchemaText<'_>, field: Option<&str>) -> Result<Arc<Types>, DecodeError> {
        let hash = schema.hash ^ u128::from(field.is_some());
        if let Some(known) = self.0.get(&hash) {
            return Ok(known.clone());
        }
        let root: Node = serde_json::from_slice(schema.json).map_err(|error| DecodeError::serde("schema", &error))?;
        let row =
            if field.is_some() { root.fields.iter().find(|node| node.field.as_deref() == field) } else { Some(&root) };
        let columns =
            row.into_iter().flat_map(|row| &row.fields).filter_map(|node| Some((node.field.clone()?, node.spec())));
        let columns = Arc::new(columns.collect::<Types>());
        if self.0.len() == REMEMBERED {
            self.0.clear();
        }
        self.0.insert(hash, columns.clone());
        Ok(columns)
    }
}

impl Node {
    fn spec(&self) -> ColumnSpec {
        if let Some(items) = self.items.as_ref().filter(|items| items.items.is_none()) {
            let element = items.spec();
            return ColumnSpec { kind: ColumnType::Array(Box::new(element.kind)), encoding: element.encoding };
        }
        let name = self.name.as_deref().unwrap_or_default();
        let logical =
            name.strip_prefix("io.debezium.").or(name.strip_prefix("org.apache.kafka.connect.")).unwrap_or_default();
        let kind = match (logical, self.kind.as_str()) {
            ("data.Decimal", _) => {
                let number = |name| self.parameters.get(name)?.parse().ok();
                let precision = number("connect.decimal.precision").map_or(0, |precision: i16| precision as u16);
                ColumnType::Decimal(number("scale").map(|scale| (precision, scale)))
            }
            ("data.VariableScaleDecimal", _) => ColumnType::Decimal(None),
            ("time.Date" | "time.IsoDate" | "data.Date", _) => ColumnType::Date,
            ("time.Time" | "data.Time", _) => ColumnType::Time(Some(3)),
            ("time.MicroTime" | "time.IsoTime", _) => ColumnType::Time(Some(6)),
            ("time.NanoTime", _) => ColumnType::Time(Some(9)),
            ("time.ZonedTime", _) => ColumnType::TimeWithZone,
            ("time.Timestamp" | "data.Timestamp", _) => ColumnType::Timestamp(Some(3)),
            ("time.MicroTimestamp" | "time.IsoTimestamp", _) => ColumnType::Timestamp(Some(6)),
            ("time.NanoTimestamp", _) => ColumnType::Timestamp(Some(9)),
            ("time.ZonedTimestamp", _) => ColumnType::TimestampWithZone,
            ("time.MicroDuration" | "time.Interval", _) => ColumnType::Interval,
            ("data.Uuid", _) => ColumnType::Uuid,
            ("data.Json", _) => ColumnType::Json,
            (_, "boolean") => ColumnType::Boolean,
            (_, "int8" | "int16" | "int32" | "int64") => ColumnType::Integer,
            (_, "float" | "float32" | "double" | "float64") => ColumnType::Double,
            (_, "string") => ColumnType::Text,
            (_, "bytes") => ColumnType::Bytes,
            _ => ColumnType::Json,
        };
        ColumnSpec { kind, encoding: (self.kind == "bytes").then_some(Encoding::Base64) }
    }
}
