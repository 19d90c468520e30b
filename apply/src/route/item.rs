//! A message on its way from the router to its acknowledgement.

use std::sync::Arc;

use deltaline_envelope::{Body, Change, Envelope, Header, Kind, Lane, Predecessor, Record};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::input::Ack;
use crate::tables::Target;

pub(crate) struct Item {
    pub(crate) target: Arc<Target>,
    pub(crate) lane: Lane,
    /// `None` for a message that has no number.
    pub(crate) header: Option<Header>,
    epoch: u16,
    pub(crate) content: Content,
    /// The original, in case it becomes a dead letter.
    pub(crate) record: Record,
    /// `None` for a refetched document, which no input waits for.
    pub(crate) ticket: Option<Ticket>,
}

pub(crate) enum Content {
    Change(Change),
    /// A marker or a heartbeat.
    Signal,
    /// A piece of an envelope.
    Part,
    /// To be kept as a dead letter. If its key could be read, `lost` marks that row incomplete.
    Dead {
        reason: String,
        lost: Option<Change>,
    },
}

/// Dropping it hands the message back to the input.
pub(crate) struct Ticket {
    ack: Option<Box<dyn Ack>>,
    /// The message's share of the bound on memory.
    pub(crate) room: Option<OwnedSemaphorePermit>,
    _pending: TaskTrackerToken,
}

impl Ticket {
    pub(super) fn new(ack: Option<Box<dyn Ack>>, pending: TaskTrackerToken) -> Self {
        Self { ack, room: None, _pending: pending }
    }

    pub(crate) fn ack(self) {
        if let Some(ack) = self.ack {
            ack.ack();
        }
    }
}

impl Item {
    /// Moves every position of the message into its table's epoch.
    pub(crate) fn new(
        target: Arc<Target>,
        lane: Lane,
        mut header: Option<Header>,
        epoch: u16,
        content: Content,
        record: Record,
        ticket: impl Into<Option<Ticket>>,
    ) -> Self {
        if let Some(Header { position, predecessor, kind, .. }) = &mut header {
            *position = position.in_epoch(epoch);
            if let Some(Predecessor::Start(start)) = predecessor {
                *start = start.in_epoch(epoch);
            }
            if let Kind::Marker { began } = kind {
                *began = began.in_epoch(epoch);
            }
        }
        let mut item = Self { target, lane, header, epoch, content: Content::Signal, record, ticket: ticket.into() };
        item.set_content(content);
        item
    }

    pub(crate) fn set_content(&mut self, mut content: Content) {
        if let Content::Change(change) | Content::Dead { lost: Some(change), .. } = &mut content {
            change.stamp.position = change.stamp.position.in_epoch(self.epoch);
        }
        self.content = content;
    }

    /// About how much memory a record takes, decoded and in the original.
    pub(crate) fn weight(record: &Record) -> usize {
        record.value.len() * 3 / 2 + 1024
    }

    /// What it does to a row, if it has one.
    pub(crate) fn change(&self) -> Option<&Change> {
        match &self.content {
            Content::Change(change) => Some(change),
            Content::Dead { lost, .. } => lost.as_ref(),
            Content::Signal | Content::Part => None,
        }
    }

    /// Gives up a step more of a message that the sink refused: first its body, then its key. Says whether there
    /// was anything left to give up.
    pub(crate) fn reject(&mut self, reason: String) -> bool {
        let lost = match &self.content {
            Content::Change(change) => Some(Change { body: Body::Lost, ..change.clone() }),
            Content::Part | Content::Dead { lost: Some(_), .. } => None,
            Content::Signal | Content::Dead { lost: None, .. } => return false,
        };
        self.content = Content::Dead { reason, lost };
        true
    }
}

impl Content {
    /// Reads an envelope that came on this lane.
    pub(crate) fn decode(value: &[u8], lane: Lane) -> Self {
        match Envelope::parse(value).and_then(|envelope| Ok((envelope.change()?, envelope))) {
            Ok((change, envelope)) if Lane::of(&change.id) == lane => Self::of(change, &envelope),
            Ok(_) => Self::Dead { reason: "its key does not belong to its lane".into(), lost: None },
            Err(error) => Self::Dead { reason: error.to_string(), lost: None },
        }
    }

    pub(super) fn of(change: Change, envelope: &Envelope<'_>) -> Self {
        match envelope.body() {
            Ok(body) => Self::Change(Change { body, ..change }),
            Err(error) => Self::Dead { reason: error.to_string(), lost: Some(change) },
        }
    }
}
