//! The schemas that Kafka Connect's JSON converter puts around each part of a record.
//!
//! Members stand in the converter's order, since a key's whole text is its ordering key.

use std::fmt::Write;

use bytes::Bytes;

/// What goes before a payload: nothing, or `{"schema":…,"payload":`.
#[derive(Clone, Default)]
pub(super) struct Wrapper(String);

pub(super) struct Schema {
    kind: &'static str,
    /// The member that holds a struct's fields or an array's items.
    inner: String,
    optional: bool,
    /// The members after `optional`.
    rest: String,
}

impl Wrapper {
    pub(super) fn wrap(&self, payload: Bytes) -> Bytes {
        if self.0.is_empty() { payload } else { [self.0.as_bytes(), &payload, b"}"].concat().into() }
    }
}

impl Schema {
    pub(super) fn wrapper(self, wanted: bool) -> Wrapper {
        Wrapper(if wanted { format!(r#"{{"schema":{{{}}},"payload":"#, self.members()) } else { String::new() })
    }

    fn members(&self) -> String {
        format!(r#""type":"{}"{},"optional":{}{}"#, self.kind, self.inner, self.optional, self.rest)
    }

    fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Names hold only what a topic's may, so they need no escaping.
    fn named(mut self, name: &str) -> Self {
        _ = write!(self.rest, r#","name":"{name}""#);
        self
    }

    fn versioned(self, name: &str) -> Self {
        self.named(name).with(r#","version":1"#)
    }

    fn with(mut self, members: &str) -> Self {
        self.rest += members;
        self
    }
}

fn of(kind: &'static str) -> Schema {
    Schema { kind, inner: String::new(), optional: false, rest: String::new() }
}

fn array(items: Schema) -> Schema {
    Schema { inner: format!(r#","items":{{{}}}"#, items.members()), ..of("array") }
}

fn structure<const N: usize>(fields: [(&str, Schema); N]) -> Schema {
    let fields = fields.map(|(name, schema)| format!(r#"{{{},"field":"{name}"}}"#, schema.members()));
    Schema { inner: format!(r#","fields":[{}]"#, fields.join(",")), ..of("struct") }
}

pub(super) fn string() -> Schema {
    of("string")
}

fn long() -> Schema {
    of("int64")
}

fn json() -> Schema {
    string().optional().versioned("io.debezium.data.Json")
}

pub(super) fn key(topic: &str) -> Schema {
    structure([("id", string())]).named(&format!("{topic}.Key"))
}

pub(super) fn envelope(topic: &str) -> Schema {
    let truncated = structure([("field", string()), ("size", of("int32"))]);
    let truncated = truncated.versioned("io.debezium.connector.mongodb.changestream.truncatedarray");
    let description = structure([
        ("removedFields", array(string()).optional()),
        ("updatedFields", json()),
        ("truncatedArrays", array(truncated).optional()),
    ]);
    let transaction = structure([("id", string()), ("total_order", long()), ("data_collection_order", long())]);
    structure([
        ("before", json()),
        ("after", json()),
        (
            "updateDescription",
            description.optional().versioned("io.debezium.connector.mongodb.changestream.updatedescription"),
        ),
        ("source", source()),
        ("op", string().optional()),
        ("ts_ms", long().optional()),
        ("transaction", transaction.optional().versioned("event.block")),
    ])
    .named(&format!("{topic}.Envelope"))
}

fn source() -> Schema {
    const KINDS: &str = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
    let snapshot = string().optional().versioned("io.debezium.data.Enum");
    structure([
        ("version", string()),
        ("connector", string()),
        ("name", string()),
        ("ts_ms", long()),
        ("snapshot", snapshot.with(&format!(r#","parameters":{{"allowed":"{KINDS}"}},"default":"false""#))),
        ("db", string()),
        ("sequence", string().optional()),
        ("ts_us", long().optional()),
        ("ts_ns", long().optional()),
        ("collection", string()),
        ("ord", of("int32")),
        ("lsid", string().optional()),
        ("txnNumber", long().optional()),
        ("wallTime", long().optional()),
        // Deltaline's own.
        ("documentKey", string().optional()),
        ("position", string().optional()),
        ("disambiguatedPaths", string().optional()),
        ("lookup", of("boolean").optional()),
        ("shardKey", string().optional()),
        ("omission", string().optional()),
    ])
    .versioned("io.debezium.connector.mongo.Source")
}

pub(super) fn heartbeat_key() -> Schema {
    structure([("serverName", string())]).versioned("io.debezium.connector.common.ServerNameKey")
}

pub(super) fn heartbeat() -> Schema {
    structure([("ts_ms", long())]).versioned("io.debezium.connector.common.Heartbeat")
}

pub(super) fn transaction_key() -> Schema {
    structure([("id", string())]).versioned("io.debezium.connector.common.TransactionMetadataKey")
}

pub(super) fn transaction() -> Schema {
    let count = structure([("data_collection", string()), ("event_count", long())]).versioned("event.collection");
    structure([
        ("status", string()),
        ("id", string()),
        ("event_count", long().optional()),
        ("data_collections", array(count.optional()).optional()),
        ("ts_ms", long()),
    ])
    .versioned("io.debezium.connector.common.TransactionMetadataValue")
}
