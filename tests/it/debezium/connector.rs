//! Writes the records that a Debezium connector would send, with no server.

use deltaline_envelope::Record;
use serde_json::{Value, json};

/// Each change is a transaction of its own, a second after the last.
pub struct Connector {
    name: &'static str,
    pub table: &'static str,
    pub run: u32,
    /// The clocks of the source and of Debezium.
    pub source_ms: i64,
    pub emitted_ms: i64,
    /// The last LSN, or binlog position.
    pub lsn: u64,
    /// MySQL's server and binlog file.
    pub binlog: (u32, u32),
    /// Whether all changes belong to Postgres's first streamed transaction, which names no commit before it.
    pub in_first_transaction: bool,
}

impl Connector {
    pub fn new(name: &'static str) -> Self {
        let (table, now) = (if name == "mongodb" { "orders" } else { "items" }, 1_700_000_000_000);
        Self {
            name,
            table,
            run: 1,
            source_ms: now,
            emitted_ms: now,
            lsn: 100,
            binlog: (1, 7),
            in_first_transaction: false,
        }
    }

    pub fn postgres() -> Self {
        Self::new("postgresql")
    }

    pub fn read(&mut self, row: Value) -> Record {
        self.change("r", row)
    }

    pub fn insert(&mut self, row: Value) -> Record {
        self.change("c", row)
    }

    pub fn update(&mut self, row: Value) -> Record {
        self.change("u", row)
    }

    pub fn delete(&mut self, id: i64) -> Record {
        self.tick();
        self.record("d", &json!(id), json!({ "before": (self.name != "mongodb").then(|| json!({ "id": id })) }))
    }

    pub fn truncate(&mut self) -> Record {
        self.tick();
        Record { key: None, ..self.record("t", &Value::Null, json!({})) }
    }

    /// An update that changes the primary key.
    pub fn rekey(&mut self, old: i64, row: Value) -> [Record; 2] {
        let (mut delete, mut create) = (self.delete(old), self.record("c", &row["id"], json!({ "after": row })));
        delete.headers.extend(create.key.clone().map(|key| ("__debezium.newkey".into(), key)));
        create.headers.extend(delete.key.clone().map(|key| ("__debezium.oldkey".into(), key)));
        [delete, create]
    }

    /// A MongoDB update with these fields of the envelope.
    pub fn update_with(&mut self, id: i64, fields: Value) -> Record {
        self.tick();
        self.record("u", &json!(id), fields)
    }

    pub fn set(&mut self, id: i64, fields: Value) -> Record {
        self.update_with(id, json!({ "updateDescription": { "updatedFields": fields.to_string() } }))
    }

    /// An earlier record, as this run sends it now.
    pub fn resend(&mut self, record: &Record) -> Record {
        self.emitted_ms += 1000;
        let mut record = edit(record, |envelope| envelope["ts_ms"] = self.emitted_ms.into());
        record.headers[0] = self.run_header();
        record
    }

    fn change(&mut self, op: &str, row: Value) -> Record {
        self.tick();
        match self.name {
            "mongodb" => self.record(op, &row["_id"], json!({ "after": row.to_string() })),
            _ => self.record(op, &row["id"], json!({ "after": row })),
        }
    }

    fn tick(&mut self) {
        self.source_ms += if self.in_first_transaction { 0 } else { 1000 };
        self.emitted_ms += 1000;
        self.lsn += 100;
    }

    fn record(&self, op: &str, id: &Value, mut envelope: Value) -> Record {
        let Self { table, lsn, binlog: (server, file), .. } = *self;
        let previous = (op != "r" && !self.in_first_transaction).then(|| (lsn - 1).to_string());
        let mut source = match self.name {
            "postgresql" => {
                let sequence = json!([previous, lsn.to_string()]).to_string();
                json!({ "schema": "public", "table": table, "lsn": lsn, "sequence": sequence })
            }
            "mysql" => {
                json!({ "table": table, "server_id": server, "file": format!("binlog.{file:06}"), "pos": lsn, "row": 0 })
            }
            "mongodb" => json!({ "collection": table, "ord": if op == "r" { -1 } else { 1 } }),
            _ => json!({ "schema": "dbo", "table": table, "commit_lsn": "00000027:00000758:0005" }),
        };
        (source["connector"], source["db"], source["ts_ms"]) = (self.name.into(), "shop".into(), self.source_ms.into());
        let destination = format!("cdc.{}.{table}", source["schema"].as_str().unwrap_or("shop"));
        (envelope["source"], envelope["op"], envelope["ts_ms"]) = (source, op.into(), self.emitted_ms.into());
        let key = if self.name == "mongodb" { json!({ "id": id.to_string() }) } else { json!({ "id": id }) };
        let (key, value) = (Some(key.to_string()), envelope.to_string().into());
        Record { destination: Some(destination.into()), key, value, headers: vec![self.run_header()] }
    }

    fn run_header(&self) -> (String, String) {
        ("__debezium.context.runId".into(), format!("\"run-{}\"", self.run))
    }
}

pub fn edit(record: &Record, change: impl FnOnce(&mut Value)) -> Record {
    let mut value = serde_json::from_slice(&record.value).unwrap();
    change(&mut value);
    Record { value: value.to_string().into(), ..record.clone() }
}

/// A record of `ExtractNewRecordState`. A null row makes a tombstone.
pub fn flattened(id: i64, row: Value) -> Record {
    let value = if row.is_null() { String::new() } else { row.to_string() };
    let (destination, key) = (Some("cdc.public.items".into()), Some(json!({ "id": id }).to_string()));
    Record { destination, key, value: value.into(), headers: Vec::new() }
}
