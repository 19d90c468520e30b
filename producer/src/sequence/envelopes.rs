//! Envelopes that have been written and not yet numbered. They share one buffer.

use std::ops::Range;

use bytes::Bytes;
use deltaline_envelope::bson::Malformed;
use deltaline_envelope::{Encoder, Event, Lane, Position};

use super::CollectionIndex;

#[derive(Default)]
pub(crate) struct Envelopes {
    buffer: Vec<u8>,
    entries: Vec<Envelope<Range<usize>>>,
    /// How many strings held invalid UTF-8.
    pub(super) replaced: u64,
}

pub(super) struct Envelope<Text> {
    pub(super) collection: CollectionIndex,
    pub(super) lane: Lane,
    pub(super) position: Position,
    pub(super) key: Text,
    pub(super) value: Text,
}

impl Envelopes {
    pub(super) fn push(
        &mut self,
        collection: CollectionIndex,
        encoder: &mut Encoder,
        event: &Event<'_>,
        now: i64,
    ) -> Result<(), Malformed> {
        let encoded = encoder.encode(event, now, &mut self.buffer)?;
        self.replaced += encoded.replaced;
        let (lane, position) = (encoded.lane, event.position);
        self.entries.push(Envelope { collection, lane, position, key: encoded.key, value: encoded.value });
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
        self.entries.into_iter().map(move |Envelope { collection, lane, position, key, value }| Envelope {
            collection,
            lane,
            position,
            key: buffer.slice(key),
            value: buffer.slice(value),
        })
    }
}
