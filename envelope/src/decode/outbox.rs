//! Reads the messages of Debezium's outbox `EventRouter`. They have no position, only an `id` header.

use serde::de::IgnoredAny;

use super::fields::unwrap;
use super::{DecodeError, Decoded, Reading, fingerprint};
use crate::json::Text;
use crate::json::reader::Reader;
use crate::json::tree::Json;
use crate::{Body, Change, Details, Document, Id, Key, Namespace, Op, Record, Stamp, Stock};

/// The database part of an outbox message's namespace. The other part is its aggregate type.
pub const OUTBOX: &str = "outbox";

/// `None` if the record is no outbox message. Its id is the aggregate's, which keeps each aggregate in order.
pub(super) fn read<'a>(record: &Record, payload: &str) -> Result<Option<Decoded<'a>>, DecodeError> {
    let Some(event_id) = record.header_text("id") else { return Ok(None) };
    let destination = record.destination.as_deref().unwrap_or("event");
    let namespace = Namespace::new(OUTBOX, destination.strip_prefix("outbox.event.").unwrap_or(destination));
    let namespace = namespace.ok_or(DecodeError::Missing("aggregate type in its destination"))?;
    let key = unwrap(record.key.as_deref().ok_or(DecodeError::NoKey)?);
    let aggregate = serde_json::from_str(key).map_or(key.into(), |Text(text)| text);

    // Unless the router expands it, a JSON payload comes as a string.
    let inner = serde_json::from_str(payload)
        .ok()
        .map(|Text(text)| text)
        .filter(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    let payload = inner.as_deref().unwrap_or(if payload.is_empty() { "null" } else { payload });
    Reader::new(payload).whole(Json::read).map_err(|error| DecodeError::json("outbox payload", &error))?;
    let change = Change {
        id: Id::from_stored(&aggregate),
        key: Key::from_stored(key),
        stamp: Stamp { stock: Some(Stock::default()), ..Stamp::default() },
        op: Op::Create,
        source_ms: 0,
        body: Body::Message(Document::from_stored(payload)),
        details: Some(Box::new(Details {
            fingerprint: Some(fingerprint([event_id.as_bytes()])),
            ..Details::default()
        })),
    };
    Ok(Some(Decoded::Change(namespace, Reading { change, damage: None, omission: None })))
}
