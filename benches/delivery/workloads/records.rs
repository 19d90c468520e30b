//! The delivery workload as records, in each form that a worker reads.

use anyhow::{Context, Result};
use bson::{Document, doc};
use deltaline_envelope::bson::Doc;
use deltaline_envelope::{
    ClusterTime, Encoder, Event, Header, Kind, Lane, MessageId, Namespace, Operation, Origin, Position, Predecessor,
    Record, RunId,
};
use deltaline_testkit::Deliveries;
use serde_json::{Map, Value, json};

use crate::contenders::upserts::to_json;

pub const NAMESPACE: &str = "shop.deliveries";
const START_MS: i64 = 1_777_800_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Ours,
    MongoDb { schema: bool },
    Postgres { schema: bool },
    Flattened,
}

impl Form {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Ours, "Deltaline's deltas"),
        (Self::MongoDb { schema: false }, "Stock MongoDB deltas"),
        (Self::MongoDb { schema: true }, "Stock MongoDB deltas, with schemas"),
        (Self::Postgres { schema: false }, "Stock Postgres envelopes"),
        (Self::Postgres { schema: true }, "Stock Postgres envelopes, with schemas"),
        (Self::Flattened, "Flattened Postgres rows"),
    ];

    /// What a sink should hold once this is a document's last state.
    pub fn stored(self, image: &Document) -> Result<Value> {
        if matches!(self, Self::Ours | Self::MongoDb { .. }) { to_json(image.clone().into()) } else { row(image) }
    }

    pub fn records(self, workload: Deliveries) -> Result<Vec<Record>> {
        let (mut ours, mut last) = (Ours::new()?, std::collections::HashMap::new());
        let (mongodb, postgres) = (Template::of_mongodb()?, Template::of_postgres()?);
        let record = |(number, image): (u32, Document)| {
            let before = last.insert(image.get_object_id("_id")?, image.clone());
            let op = if before.is_some() { "u" } else { "c" };
            let id = image.get_object_id("_id")?.to_hex();
            Ok(match self {
                Self::Ours => ours.record(number, before.as_ref(), &image)?,
                Self::MongoDb { schema } => {
                    let ours: Value = serde_json::from_slice(&ours.record(number, before.as_ref(), &image)?.value)?;
                    let mut envelope = mongodb.envelope(number, op, "collection");
                    envelope["source"]["ord"] = time(number).increment.into();
                    ["after", "updateDescription"].iter().for_each(|&part| envelope[part] = ours[part].clone());
                    mongodb.record(json!({ "id": format!(r#"{{"$oid": "{id}"}}"#) }), envelope, schema)
                }
                Self::Postgres { schema } => {
                    postgres.record(json!({ "id": id }), postgres.of_row(number, op, row(&image)?), schema)
                }
                Self::Flattened => {
                    let mut row = row(&image)?;
                    (row["__deleted"], row["__op"]) = ("false".into(), op.into());
                    (row["__source_ts_ms"], row["__source_lsn"]) = (millis(number).into(), lsn(number).into());
                    postgres.record(json!({ "id": id }), row, false)
                }
            })
        };
        (0..).zip(workload.images()).map(record).collect()
    }
}

/// Stock Postgres envelopes of rows that have 200 columns. Each is inserted, and then updated once.
pub fn wide_rows(rows: u32) -> Result<Vec<Record>> {
    let template = Template::of_postgres()?;
    let record = |number: u32| {
        let (id, op) = (number % rows, if number < rows { "c" } else { "u" });
        let cell = |column| if column % 2 == 0 { json!(number ^ column) } else { json!(format!("text {id} {column}")) };
        let cells = (1..200).map(|column| (format!("column_{column}"), cell(column)));
        let row = Value::from_iter([("id".into(), id.into())].into_iter().chain(cells));
        template.record(json!({ "id": id }), template.of_row(number, op, row), false)
    };
    Ok((0..2 * rows).map(record).collect())
}

fn lsn(number: u32) -> u64 {
    1_000_000 + 400 * u64::from(number)
}

/// A thousand changes a second.
fn millis(number: u32) -> i64 {
    START_MS + i64::from(number)
}

fn time(number: u32) -> ClusterTime {
    ClusterTime { seconds: (millis(number) / 1000) as u32, increment: number % 1000 + 1 }
}

/// The columns of a delivery in a SQL table: name, Kafka Connect's type, and place in the document.
const COLUMNS: [(&str, &str, &str); 20] = [
    ("id", "string", "/_id"),
    ("reference", "string", "/reference"),
    ("status", "string", "/status"),
    ("customer_id", "int64", "/customer/id"),
    ("customer_name", "string", "/customer/name"),
    ("customer_phone", "string", "/customer/phone"),
    ("pickup_address", "string", "/pickup/address"),
    ("pickup_lat", "double", "/pickup/lat"),
    ("pickup_lng", "double", "/pickup/lng"),
    ("dropoff_address", "string", "/dropoff/address"),
    ("dropoff_lat", "double", "/dropoff/lat"),
    ("dropoff_lng", "double", "/dropoff/lng"),
    ("items", "string", "/items"),
    ("total_cents", "int32", "/total_cents"),
    ("note", "string", "/note"),
    ("created_at", "string", "/created_at"),
    ("updated_at", "string", "/updated_at"),
    ("courier_id", "int64", "/courier/id"),
    ("courier_by", "string", "/courier/by"),
    ("eta_minutes", "int32", "/eta_minutes"),
];

fn row(image: &Document) -> Result<Value> {
    let document = to_json(image.clone().into())?;
    let cell = |path| match document.pointer(path) {
        Some(items @ Value::Array(_)) => items.to_string().into(),
        value => value.cloned().unwrap_or_default(),
    };
    Ok(COLUMNS.iter().map(|&(name, _, path)| (name.into(), cell(path))).collect::<Map<_, _>>().into())
}

/// Numbers and encodes changes as the producer does.
struct Ours {
    namespace: Namespace,
    encoder: Encoder,
    sent: [u64; Lane::COUNT],
}

impl Ours {
    fn new() -> Result<Self> {
        let namespace = NAMESPACE.parse()?;
        Ok(Self { encoder: Encoder::new("cdc", &namespace, true), namespace, sent: [0; Lane::COUNT] })
    }

    fn record(&mut self, number: u32, before: Option<&Document>, image: &Document) -> Result<Record> {
        let changed = image.iter().filter(|(name, value)| before.and_then(|before| before.get(name)) != Some(value));
        let changed: Document = changed.map(|(name, value)| (name.clone(), value.clone())).collect();
        let (whole, description) = (image.to_vec()?, doc! { "updatedFields": changed }.to_vec()?);
        let (whole, position) = (Doc::new(&whole)?, Position::of_change(time(number), 0));
        let operation =
            if before.is_some() { Operation::Update(Doc::new(&description)?) } else { Operation::Insert(whole) };
        let id = whole.element("_id")?.context("a delivery has no _id")?;
        let event = Event { wall_time: Some(millis(number)), ..Event::new(operation, id, position) };
        let mut out = Vec::new();
        let encoded = self.encoder.encode(&event, millis(number), &mut out)?;
        let sent = &mut self.sent[encoded.lane.index()];
        *sent += 1;
        let header = Header {
            namespace: self.namespace.clone(),
            origin: Origin::new(b"deliveries", None),
            lane: encoded.lane,
            since: None,
            id: MessageId { run: RunId(1), number: *sent },
            predecessor: (*sent == 1).then_some(Predecessor::Start(Position::of_read(time(0).previous()))),
            position,
            kind: Kind::Change,
        };
        Ok(Record {
            value: out[encoded.value].to_vec().into(),
            headers: header.to_attributes().into(),
            ..Record::default()
        })
    }
}

/// An insert that Debezium really sent, whose headers, `source` and schemas every stock record takes.
struct Template {
    headers: Vec<(String, String)>,
    envelope: Value,
    key_schema: String,
    schema: String,
}

impl Template {
    fn of_mongodb() -> Result<Self> {
        Self::read(include_str!("../../../tests/recordings/mongo-schemas-on-delta/events.jsonl"), |_| ())
    }

    fn of_postgres() -> Result<Self> {
        let columns = COLUMNS.map(|(name, kind, _)| json!({ "type": kind, "optional": name != "id", "field": name }));
        Self::read(include_str!("../../../tests/recordings/pg-schemas-on/events.jsonl"), |schema| {
            (0..2).for_each(|image| schema["fields"][image]["fields"] = json!(columns));
        })
    }

    fn read(lines: &str, adapt: impl FnOnce(&mut Value)) -> Result<Self> {
        let records = lines.lines().filter_map(|line| Record::from_line(line.as_bytes()));
        let mut parsed = records.filter_map(|it| Some((serde_json::from_slice::<Value>(&it.value).ok()?, it)));
        let (mut value, record) = parsed.find(|(it, _)| it["payload"]["op"] == "c").context("no insert is recorded")?;
        adapt(&mut value["schema"]);
        let mut key: Value = serde_json::from_str(&record.key.context("the insert has no key")?)?;
        key["schema"]["fields"][0]["type"] = "string".into();
        let (key_schema, schema) = (key["schema"].to_string(), value["schema"].to_string());
        Ok(Self { headers: record.headers, envelope: value["payload"].take(), key_schema, schema })
    }

    fn envelope(&self, number: u32, op: &str, table_field: &str) -> Value {
        let mut envelope = self.envelope.clone();
        for (unit, scale) in [("ts_ms", 1), ("ts_us", 1000), ("ts_ns", 1_000_000)] {
            envelope[unit] = (millis(number) * scale).into();
            envelope["source"][unit] = envelope[unit].clone();
        }
        (envelope["source"]["db"], envelope["source"][table_field]) = ("shop".into(), "deliveries".into());
        envelope["op"] = op.into();
        envelope
    }

    fn of_row(&self, number: u32, op: &str, row: Value) -> Value {
        let (mut envelope, lsn) = (self.envelope(number, op, "table"), lsn(number));
        envelope["source"]["schema"] = "shop".into();
        envelope["source"]["sequence"] = format!(r#"["{}","{lsn}"]"#, lsn - 48).into();
        (envelope["source"]["lsn"], envelope["after"]) = (lsn.into(), row);
        envelope
    }

    fn record(&self, key: Value, value: Value, with_schema: bool) -> Record {
        let wrap = |schema: &str, payload: Value| match with_schema {
            true => format!(r#"{{"schema":{schema},"payload":{payload}}}"#),
            false => payload.to_string(),
        };
        Record {
            destination: Some(format!("cdc.{NAMESPACE}").into()),
            key: Some(wrap(&self.key_schema, key)),
            value: wrap(&self.schema, value).into_bytes().into_boxed_slice().into(),
            headers: self.headers.clone(),
        }
    }
}
