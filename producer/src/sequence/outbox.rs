//! Turns envelopes into numbered messages, and hands them to the output within a bound on memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use deltaline_envelope::{Kind, Lane, Message, RunId};
use tokio::sync::{Semaphore, mpsc};

use super::CollectionIndex;
use super::envelopes::{Envelope, Envelopes};
use super::numbering::Numbering;
use crate::Config;
use crate::checkpoint::Checkpoint;
use crate::confirm::{Advance, Progress, Unconfirmed};
use crate::output::Output;
use crate::source::wall_clock;

/// What a message costs beyond its text, here and in the output.
const MESSAGE_OVERHEAD: usize = 400;

pub(crate) struct Outbox {
    output: Box<dyn Output>,
    unconfirmed: mpsc::UnboundedSender<Unconfirmed>,
    room: Arc<Semaphore>,
    capacity: u32,
    collections: Vec<Numbering>,
    changes: u64,
    heartbeat: Duration,
    last_heartbeats: Instant,
}

/// Messages on their way into one call of the output.
#[derive(Default)]
struct Parcel {
    messages: Vec<Message>,
    collections: Vec<CollectionIndex>,
}

impl Outbox {
    pub(crate) fn new(
        output: Box<dyn Output>,
        unconfirmed: mpsc::UnboundedSender<Unconfirmed>,
        config: &Config,
        checkpoint: &Checkpoint,
    ) -> Self {
        let (run, capacity) = (RunId(rand::random()), config.queue_bytes.get());
        Self {
            output,
            unconfirmed,
            room: Arc::new(Semaphore::new(capacity as usize)),
            capacity,
            collections: checkpoint.collections.iter().map(|(name, state)| Numbering::new(name, state, run)).collect(),
            changes: 0,
            heartbeat: config.heartbeat,
            last_heartbeats: Instant::now(),
        }
    }

    /// How many changes of the stream have been queued.
    pub(super) fn changes(&self) -> u64 {
        self.changes
    }

    pub(super) async fn envelopes(&mut self, envelopes: Envelopes, advance: Advance) {
        let (count, replaced, mut parcel) = (envelopes.len() as u64, envelopes.replaced, Parcel::default());
        if matches!(advance, Advance::Stream(_)) {
            self.changes += count;
        }
        let largest = self.output.largest_message();
        for Envelope { collection, lane, position, key, value } in envelopes.into_iter() {
            let mut add = |kind, key, value| {
                parcel.collections.push(collection);
                parcel.messages.push(Message {
                    header: self.collections[collection].next(lane, position, kind),
                    key,
                    value,
                });
            };
            if value.len() <= largest {
                add(Kind::Change, key, value);
                continue;
            }
            let parts = split(value, largest);
            let of = parts.len() as u32;
            (1..).zip(parts).for_each(|(index, part)| add(Kind::Part { index, of }, key.clone(), part));
        }
        self.send(parcel, advance, count, replaced).await;
    }

    /// Ends a collection's snapshot.
    pub(super) async fn markers(&mut self, collection: CollectionIndex) {
        let began = self.collections[collection].start;
        let parcel = self.signals(collection, Lane::all(), Kind::Marker { began });
        self.send(parcel, Advance::SnapshotEnd(collection), 0, 0).await;
    }

    /// Sends the heartbeats that are due. Without them, the loss of a lane's last messages would never show.
    pub(super) async fn heartbeats(&mut self) {
        if self.last_heartbeats.elapsed() < self.heartbeat {
            return;
        }
        self.last_heartbeats = Instant::now();
        for collection in 0..self.collections.len() {
            let quiet = self.collections[collection].quiet_lanes();
            let parcel = self.signals(collection, quiet, Kind::Heartbeat);
            self.send(parcel, Advance::Nothing, 0, 0).await;
        }
    }

    /// Messages whose header says it all. Their body is that of Debezium's heartbeat, which its consumers skip.
    fn signals(&mut self, collection: CollectionIndex, lanes: impl IntoIterator<Item = Lane>, kind: Kind) -> Parcel {
        let numbering = &mut self.collections[collection];
        let (value, position) = (Bytes::from(format!(r#"{{"ts_ms":{}}}"#, wall_clock())), numbering.position);
        let message =
            |lane| Message { header: numbering.next(lane, position, kind), key: Bytes::new(), value: value.clone() };
        let messages: Vec<_> = lanes.into_iter().map(message).collect();
        Parcel { collections: vec![collection; messages.len()], messages }
    }

    async fn send(
        &mut self,
        Parcel { messages, collections }: Parcel,
        advance: Advance,
        envelopes: u64,
        replaced: u64,
    ) {
        let bytes = messages.iter().map(|message| message.key.len() + message.value.len() + MESSAGE_OVERHEAD);
        // An empty batch takes room too, so that the queue is bounded while the output is silent.
        let weight = (bytes.sum::<usize>() + MESSAGE_OVERHEAD).min(self.capacity as usize) as u32;
        let room = self.room.clone().acquire_many_owned(weight).await.expect("the semaphore is never closed");

        let sent = collections.into_iter().zip(&messages);
        let sent =
            sent.map(|(collection, Message { header, .. })| (collection, header.lane, header.id, header.position));
        let progress = Progress { sent: sent.collect(), advance, envelopes, replaced };
        let confirmation = (!messages.is_empty()).then(|| self.output.send(messages));
        // The receiver is gone only when the producer is stopping.
        let _ = self.unconfirmed.send(Unconfirmed { confirmation, progress, _room: room });
    }
}

/// Cuts text into pieces of at most `largest` bytes, between characters.
fn split(mut text: Bytes, largest: usize) -> Vec<Bytes> {
    let mut parts = Vec::new();
    while text.len() > largest {
        let is_boundary = |&at: &usize| text[at] & 0xC0 != 0x80;
        parts.push(text.split_to((1..=largest).rev().find(is_boundary).unwrap_or(largest)));
    }
    parts.push(text);
    parts
}
