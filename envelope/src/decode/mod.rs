//! Tells what a record is, and reads it: our envelopes, and whatever stock Debezium sends.

mod envelope;
mod error;
pub(crate) mod fields;
mod flattened;
mod mongodb;
mod outbox;
mod row;
mod signal;
#[cfg(test)]
mod tests;
mod wrapper;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use error::DecodeError;
pub use fields::MAX_COLUMNS;
pub use outbox::OUTBOX;
pub use row::{RowEvent, Types};

use crate::column::schema::{SchemaText, Schemas};
use crate::{Change, Namespace, Omission, Record, Stamp};
use envelope::Envelope;
use fields::Fields;

/// The largest envelope that is read. Escaping can swell a 16 MB document to about half of this.
pub const MAX_ENVELOPE_BYTES: usize = 256 << 20;

/// What a decoder cannot tell from the records themselves.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The fields that make the key of a change that comes without one.
    pub key: Vec<String>,
    /// The same, for single collections.
    pub keys: BTreeMap<Namespace, Vec<String>>,
    /// Whether a MongoDB update whose `after` has no `_id` holds the changed fields, and is applied as a delta.
    pub partial_after: bool,
    /// Whether to read each change's [`Details`](crate::Details).
    pub details: bool,
}

impl Options {
    fn key_of(&self, namespace: &Namespace) -> &[String] {
        self.keys.get(namespace).unwrap_or(&self.key)
    }
}

/// What a record turned out to be.
pub enum Decoded<'a> {
    /// A change to a MongoDB document, or an outbox message.
    Change(Namespace, Reading),
    /// A change to a row of a SQL table, which cannot be read further without its columns' types.
    Row(Box<RowEvent<'a>>),
    /// Every row of the table that is older than this stamp is gone.
    Truncate(Namespace, Stamp),
    /// No change at all.
    Notice(Notice),
}

/// A change whose key could be read, though perhaps not its body.
pub struct Reading {
    /// With a body of [`Body::Lost`](crate::Body) if there is damage.
    pub change: Change,
    /// Why the body could not be read.
    pub damage: Option<DecodeError>,
    /// What its producer leaves out. Only ours says, where it sends no header.
    pub omission: Option<Omission>,
}

/// The records that are counted and never land as rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Notice {
    /// An empty record after a delete, for Kafka's compaction.
    Tombstone,
    /// A heartbeat, or a row of a heartbeat table.
    Heartbeat,
    /// The BEGIN or END of a transaction.
    Transaction,
    /// DDL.
    SchemaChange,
    /// A row of a signal table.
    Signal,
    /// A Postgres logical decoding message.
    LogMessage,
    /// A change of a collection that the worker was told to leave out, or has no handler for.
    Unwanted,
}

/// Reads records. What it remembers of earlier ones only saves time.
pub struct Decoder {
    options: Arc<Options>,
    schemas: Schemas,
    wrappers: wrapper::Wrappers,
    key_wrappers: wrapper::Wrappers,
    namespace: LastNamespace,
    /// Whether the last record was.
    is_flattened: bool,
}

/// Records come in long runs from one collection, which can share its name.
#[derive(Default)]
struct LastNamespace(Option<Namespace>);

impl LastNamespace {
    fn named(&mut self, db: &str, collection: &str) -> Option<Namespace> {
        if self.0.as_ref().is_none_or(|last| (last.db(), last.collection()) != (db, collection)) {
            self.0 = Namespace::new(db, collection);
        }
        self.0.clone()
    }
}

impl Decoder {
    /// A decoder with these options.
    pub fn new(options: Arc<Options>) -> Self {
        let (schemas, wrappers, key_wrappers, namespace) = Default::default();
        Self { options, schemas, wrappers, key_wrappers, namespace, is_flattened: false }
    }

    /// Recognises each record by itself, with or without the schema wrapper.
    pub fn decode<'a>(&mut self, record: &'a Record) -> Result<Decoded<'a>, DecodeError> {
        if record.value.len() > MAX_ENVELOPE_BYTES {
            return Err(DecodeError::TooLarge);
        }
        let wrapped = self.wrappers.split(&record.value);
        let (schema, payload) = wrapped.unwrap_or((None, &record.value));
        let text = simdutf8::basic::from_utf8(payload)
            .map_err(|_| DecodeError::Json { part: "message", problem: "it is not UTF-8".into() })?;
        self.payload(record, text, schema, wrapped.is_some())
    }

    fn payload<'a>(
        &mut self,
        record: &'a Record,
        text: &'a str,
        schema: Option<SchemaText<'_>>,
        unwrapped: bool,
    ) -> Result<Decoded<'a>, DecodeError> {
        // A flattened record would be read to its end for nothing, so where the last was one, that is tried first.
        if self.is_flattened
            && let Ok(fields) = Fields::parse(text)
            && (fields.has("__op") || fields.has("__deleted"))
            && !fields.has("op")
            && record.header("id").is_none()
        {
            return self.flattened(record, fields, schema);
        }
        self.is_flattened = false;
        let mut envelope = Envelope::default();
        let not_an_envelope = match envelope.read(text) {
            Ok(()) => return self.envelope(record, &envelope, schema),
            Err(error) => DecodeError::json("envelope", &error),
        };
        let fields = Fields::parse(text).ok();
        if let Some((schema, payload)) = fields.as_ref().and_then(Fields::as_wrapper).filter(|_| !unwrapped) {
            return self.payload(record, payload, schema.map(SchemaText::of), true);
        }
        if let Some(message) = outbox::read(record, text)? {
            return Ok(message);
        }
        let Some(fields) = fields else {
            return if matches!(text.trim(), "" | "null") {
                Ok(Decoded::Notice(Notice::Tombstone))
            } else {
                Err(not_an_envelope)
            };
        };
        let has = |names: &[&str]| names.iter().all(|name| fields.has(name));
        if fields.0.len() == 1 && has(&["ts_ms"]) {
            Ok(Decoded::Notice(Notice::Heartbeat))
        } else if has(&["status", "id", "event_count", "data_collections"]) {
            Ok(Decoded::Notice(Notice::Transaction))
        } else if has(&["source", "databaseName", "ddl"]) {
            Ok(Decoded::Notice(Notice::SchemaChange))
        } else if has(&["op"]) && (has(&["after"]) || has(&["before"])) && !has(&["__op"]) {
            Err(not_an_envelope)
        } else {
            self.flattened(record, fields, schema)
        }
    }

    fn flattened<'a>(
        &mut self,
        record: &'a Record,
        fields: Fields<'a>,
        schema: Option<SchemaText<'_>>,
    ) -> Result<Decoded<'a>, DecodeError> {
        self.is_flattened = true;
        let schema = schema.map(|schema| self.schemas.columns(schema, None)).transpose()?;
        flattened::read(record, fields, schema, &self.options).map(signal::filter_row)
    }

    fn envelope<'a>(
        &mut self,
        record: &'a Record,
        envelope: &Envelope<'a>,
        schema: Option<SchemaText<'_>>,
    ) -> Result<Decoded<'a>, DecodeError> {
        if envelope.op == "m" {
            return Ok(Decoded::Notice(Notice::LogMessage));
        }
        let namespace = envelope.namespace(record, &mut self.namespace)?;
        let key = self.key_wrappers.key(record.key.as_deref().filter(|_| envelope.source.document_key.is_none()));
        match &*envelope.op {
            "t" => Ok(Decoded::Truncate(namespace, envelope.stamp(record))),
            _ if envelope.is_mongodb() => mongodb::read(record, key, envelope, namespace, &self.options),
            _ => {
                let schema = schema.map(|schema| self.schemas.columns(schema, Some("after"))).transpose()?;
                row::read(record, key, envelope, namespace, schema, &self.options).map(signal::filter_row)
            }
        }
    }
}

/// A hash of several texts, which keeps them apart.
pub(crate) fn fingerprint<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u128 {
    parts
        .into_iter()
        .fold(0, |so_far, part| xxhash_rust::xxh3::xxh3_128_with_seed(part, so_far as u64) ^ so_far.rotate_left(1))
}

fn short_hash(text: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as u32
}
