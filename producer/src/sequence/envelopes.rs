//! Envelopes that have been written and not yet numbered. They share one buffer.

use std::ops::Range;

use bytes::Bytes;
use deltaline_envelope::bson::Malformed;
use deltaline_envelope::{Encoder, Event, FieldEdit, Lane, Operation, Position};

use super::CollectionIndex;

/// The size of envelopes that are queued together. With the one that crosses it they nearly always fit a [`BLOCK`].
pub(super) const FULL_BYTES: usize = BLOCK / 8 * 7;

/// A buffer that has outgrown [`SMALL`] goes straight to this size, which spares copies and leaves blocks of one size free.
const BLOCK: usize = 1 << 20;
const SMALL: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct Envelopes {
    buffer: Vec<u8>,
    entries: Vec<Envelope<Range<usize>>>,
    /// How many strings held invalid UTF-8.
    pub(super) replaced: u64,
    /// The first rename that met a field of its new name.
    pub(super) clash: Option<Box<(CollectionIndex, Position, FieldEdit)>>,
}

pub(super) struct Envelope<Text> {
    pub(super) collection: CollectionIndex,
    pub(super) lane: Lane,
    pub(super) position: Position,
    pub(super) key: Text,
    pub(super) value: Text,
    pub(super) is_delete: bool,
    /// Its `source.ts_ms`.
    pub(super) millis: i64,
    /// Its `source.lsid` and `source.txnNumber`.
    pub(super) transaction: Option<(Text, i64)>,
}

impl Envelopes {
    pub(super) fn push(
        &mut self,
        collection: CollectionIndex,
        encoder: &mut Encoder,
        event: &Event<'_>,
        now: i64,
    ) -> Result<(), Malformed> {
        if encoder.skips(event) {
            return Ok(());
        }
        if self.buffer.len() > SMALL {
            self.buffer.reserve_exact(BLOCK.saturating_sub(self.buffer.len()));
        }
        let encoded = encoder.encode(event, now, &mut self.buffer)?;
        self.replaced += encoded.replaced;
        if let Some(edit) = encoded.clash {
            self.clash.get_or_insert(Box::new((collection, event.position, *edit)));
        }
        self.entries.push(Envelope {
            collection,
            lane: encoded.lane,
            position: event.position,
            key: encoded.key,
            value: encoded.value,
            is_delete: matches!(event.operation, Operation::Delete),
            millis: encoded.millis,
            transaction: encoded.transaction.map(|it| (it.session, it.number)),
        });
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn into_iter(mut self) -> impl Iterator<Item = Envelope<Bytes>> {
        // The queue is bounded by what the messages hold, so they must not keep spare room alive.
        self.buffer.shrink_to_fit();
        let buffer = Bytes::from(self.buffer);
        self.entries.into_iter().map(move |entry| Envelope {
            collection: entry.collection,
            lane: entry.lane,
            position: entry.position,
            key: buffer.slice(entry.key),
            value: buffer.slice(entry.value),
            is_delete: entry.is_delete,
            millis: entry.millis,
            transaction: entry.transaction.map(|(session, number)| (buffer.slice(session), number)),
        })
    }
}
