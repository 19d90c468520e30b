//! Turns envelopes into numbered messages, and hands them to the output within a bound on memory.

mod documents;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use deltaline_envelope::{Kind, Lane, Message, Namespace, Position};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::CollectionIndex;
use super::envelopes::{Envelope, Envelopes};
use super::numbering::Numbering;
use crate::checkpoint::{Checkpoint, Collection};
use crate::confirm::{Advance, Progress, Tally, Unconfirmed};
use crate::output::Output;
use crate::source::wall_clock;
use crate::{Config, Split};
use documents::Documents;

pub(crate) struct Dispatch {
    output: Box<dyn Output>,
    unconfirmed: mpsc::UnboundedSender<Unconfirmed>,
    bytes: Room,
    messages: Option<Room>,
    split: Split,
    collections: Vec<Numbering>,
    changes: u64,
    heartbeat: Duration,
    last_heartbeats: Instant,
    /// Present if records go out in place of messages.
    documents: Option<Documents>,
}

/// A bound on what is unconfirmed.
struct Room {
    free: Arc<Semaphore>,
    capacity: u32,
}

impl Room {
    fn new(capacity: NonZeroU32) -> Self {
        Self { free: Arc::new(Semaphore::new(capacity.get() as usize)), capacity: capacity.get() }
    }

    /// What is larger than all the room goes alone.
    async fn take(&self, amount: usize) -> OwnedSemaphorePermit {
        let amount = amount.min(self.capacity as usize) as u32;
        self.free.clone().acquire_many_owned(amount).await.expect("the semaphore is never closed")
    }
}

/// Messages on their way into one call of the output.
#[derive(Default)]
struct Parcel {
    messages: Vec<Message>,
    collections: Vec<CollectionIndex>,
}

impl Dispatch {
    pub(crate) fn new(
        output: Box<dyn Output>,
        unconfirmed: mpsc::UnboundedSender<Unconfirmed>,
        config: &Config,
        checkpoint: &Checkpoint,
    ) -> Self {
        Self {
            output,
            unconfirmed,
            bytes: Room::new(config.queue_bytes),
            messages: config.queue_events.map(Room::new),
            split: config.split,
            collections: checkpoint
                .collections
                .iter()
                .map(|(name, state)| Numbering::new(name, state, config))
                .collect(),
            changes: 0,
            heartbeat: config.heartbeat,
            last_heartbeats: Instant::now(),
            documents: Documents::of(config),
        }
    }

    /// How many changes of the stream have been queued.
    pub(super) fn changes(&self) -> u64 {
        self.changes
    }

    /// Adds a collection, or begins a new run of one.
    pub(super) fn begin(
        &mut self,
        collection: CollectionIndex,
        namespace: &Namespace,
        state: &Collection,
        config: &Config,
    ) {
        let numbering = Numbering::new(namespace, state, config);
        match self.collections.get_mut(collection) {
            Some(earlier) => *earlier = numbering,
            None => self.collections.push(numbering),
        }
    }

    /// The highest position that a collection has sent.
    pub(super) fn position(&self, collection: CollectionIndex) -> Position {
        self.collections[collection].position
    }

    pub(super) async fn envelopes(&mut self, envelopes: Envelopes, advance: Advance) {
        if matches!(advance, Advance::Stream(_)) {
            self.changes += envelopes.len() as u64;
        }
        let mut parcel =
            Parcel { messages: Vec::with_capacity(envelopes.len()), collections: Vec::with_capacity(envelopes.len()) };
        let mut tally =
            Tally { envelopes: vec![Default::default(); self.collections.len()], replaced: envelopes.replaced };
        if self.documents.is_some() {
            return Box::pin(self.as_records(envelopes, advance, tally)).await;
        }
        let largest = self.output.largest_message();
        for Envelope { collection, lane, position, key, value, .. } in envelopes.into_iter() {
            tally.count(collection, position);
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
        self.send(parcel, advance, tally).await;
    }

    /// Changes the checkpoint once all that was sent before is confirmed.
    pub(super) async fn advance(&mut self, advance: Advance) {
        self.send(Parcel::default(), advance, Tally::default()).await;
    }

    /// Says on each lane that every live document has been sent at or above `began`.
    pub(super) async fn markers(&mut self, collection: CollectionIndex, began: Position, advance: Advance) {
        let highest = &mut self.collections[collection].position;
        *highest = began.max(*highest);
        let parcel = self.signals(collection, self.split.lanes(), Kind::Marker { began });
        self.send(parcel, advance, Tally::default()).await;
    }

    /// Sends a heartbeat on each lane, by which a worker learns of whatever it has missed so far.
    pub(super) async fn roll_call(&mut self, collection: CollectionIndex, advance: Advance) {
        let parcel = self.signals(collection, self.split.lanes(), Kind::Heartbeat);
        self.send(parcel, advance, Tally::default()).await;
    }

    /// Sends the heartbeats that are due. Without them, the loss of a lane's last messages would never show.
    pub(super) async fn heartbeats(&mut self) {
        if self.documents.is_some() {
            return self.release_if_overdue().await;
        }
        if self.last_heartbeats.elapsed() < self.heartbeat {
            return;
        }
        self.last_heartbeats = Instant::now();
        for collection in 0..self.collections.len() {
            let quiet = self.collections[collection].quiet_lanes(self.split.lanes());
            let parcel = self.signals(collection, quiet, Kind::Heartbeat);
            self.send(parcel, Advance::Nothing, Tally::default()).await;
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

    async fn send(&mut self, Parcel { messages, collections }: Parcel, advance: Advance, tally: Tally) {
        // Debezium's consumers know no markers and no heartbeats of lanes.
        if self.documents.is_some() {
            return self.send_records(Vec::new(), Progress { sent: Vec::new(), advance, tally }).await;
        }
        let bytes = messages.iter().map(|message| message.key.len() + message.value.len());
        let room = self.room(bytes.sum(), messages.len()).await;

        let sent = collections.into_iter().zip(&messages);
        let sent =
            sent.map(|(collection, Message { header, .. })| (collection, header.lane, header.id, header.position));
        let progress = Progress { sent: sent.collect(), advance, tally };
        let confirmation = (!messages.is_empty()).then(|| self.output.send(messages));
        // The receiver is gone only when the producer is stopping.
        let _ = self.unconfirmed.send(Unconfirmed { confirmation, progress, _room: room });
    }

    /// An empty batch takes room too, so that the queue is bounded while the output is silent.
    async fn room(&mut self, bytes: usize, messages: usize) -> (OwnedSemaphorePermit, Option<OwnedSemaphorePermit>) {
        let bytes = self.bytes.take(bytes + (messages + 1) * self.output.overhead()).await;
        match &self.messages {
            Some(room) => (bytes, Some(room.take(messages).await)),
            None => (bytes, None),
        }
    }
}

impl Tally {
    fn count(&mut self, collection: CollectionIndex, position: Position) {
        self.envelopes[collection] = (self.envelopes[collection].0 + 1, position.time());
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
