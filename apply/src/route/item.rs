//! A message on its way from the router to its acknowledgement.

use deltaline_envelope::{Body, Change, Decoded, Decoder, Header, Kind, Lane, Predecessor, Reading, Record};

use super::Ticket;
use crate::lane::Horizon;
use crate::tables::Target;

/// Always boxed: it is large, and moves from queue to queue.
pub(crate) struct Item {
    pub(crate) lane: Lane,
    /// `None` for a message that has no number.
    pub(crate) header: Option<Header>,
    epoch: u16,
    pub(crate) content: Content,
    /// The original, in case it becomes a dead letter.
    pub(crate) record: Record,
    /// `None` for what the upkeep makes, which no input waits for.
    pub(crate) ticket: Option<Ticket>,
    /// How often a handler has failed on it.
    pub(crate) failures: u32,
}

pub(crate) enum Content {
    Change(Change),
    /// A marker or a heartbeat.
    Signal,
    /// A piece of an envelope.
    Part,
    /// Tombstones of the lane up to here are about to be purged.
    Horizon(Horizon),
    /// To be kept as a dead letter. If its key could be read, `lost` is what its row gets in its place.
    Dead {
        reason: String,
        lost: Option<Change>,
    },
}

impl Item {
    /// Moves every position of the message into its table's epoch.
    #[inline]
    pub(crate) fn new(
        target: &Target,
        lane: Lane,
        mut header: Option<Header>,
        epoch: u16,
        content: Content,
    ) -> Box<Self> {
        if let Some(Header { position, predecessor, kind, since, .. }) = &mut header {
            *position = position.in_epoch(epoch);
            *since = since.map(|since| since.in_epoch(epoch));
            if let Some(Predecessor::Start(start) | Predecessor::Join(start)) = predecessor {
                *start = start.in_epoch(epoch);
            }
            if let Kind::Marker { began } = kind {
                *began = began.in_epoch(epoch);
            }
        }
        let mut item =
            Box::new(Self { lane, header, epoch, content, record: Record::default(), ticket: None, failures: 0 });
        item.adapt(target);
        item
    }

    /// A change that the worker makes by itself.
    pub(crate) fn of_upkeep(target: &Target, epoch: u16, change: Change) -> Box<Self> {
        Self::new(target, Lane::of(&change.id), None, epoch, Content::Change(change))
    }

    pub(crate) fn set_content(&mut self, target: &Target, content: Content) {
        self.content = content;
        self.adapt(target);
    }

    /// Moves the change into its table's epoch, and takes the hidden fields out.
    fn adapt(&mut self, target: &Target) {
        if let Content::Change(change) | Content::Dead { lost: Some(change), .. } = &mut self.content {
            change.stamp.position = change.stamp.position.in_epoch(self.epoch);
            target.shaping.redaction.change(change);
        }
    }

    /// About how much memory a record takes, decoded and in the original.
    pub(crate) fn weight(record: &Record) -> usize {
        record.value.len() * 3 / 2 + 1536
    }

    /// What it does to a row, if it has one.
    pub(crate) fn change(&self) -> Option<&Change> {
        match &self.content {
            Content::Change(change) => Some(change),
            Content::Dead { lost, .. } => lost.as_ref(),
            Content::Signal | Content::Part | Content::Horizon(_) => None,
        }
    }

    /// Gives up a step more of a message that was refused: its handler if it has one, then its body, then its key. Says
    /// whether there was anything left to give up.
    pub(crate) fn reject(&mut self, reason: String, has_handler: bool) -> bool {
        let lost = match &self.content {
            Content::Change(change) if has_handler => Some(change.clone()),
            Content::Part | Content::Dead { lost: Some(Change { body: Body::Lost, .. }), .. } => None,
            Content::Change(change) | Content::Dead { lost: Some(change), .. } => {
                Some(Change { body: Body::Lost, ..change.clone() })
            }
            Content::Signal | Content::Horizon(_) | Content::Dead { lost: None, .. } => return false,
        };
        // What the upkeep makes has no message, so only this tells its dead letter from the others.
        if let Some(change) = self.change().filter(|_| self.ticket.is_none()) {
            self.record.key = Some(change.id.as_str().into());
        }
        self.content = Content::Dead { reason, lost };
        true
    }
}

impl Content {
    /// Reads an envelope that our producer sent on this lane.
    pub(crate) fn decode(decoder: &mut Decoder, record: &Record, lane: Lane) -> Self {
        let reason = match decoder.decode(record) {
            Ok(Decoded::Change(_, reading))
                if reading.change.stamp.stock.is_none() && Lane::of(&reading.change.id) == lane =>
            {
                return reading.into();
            }
            Ok(_) => "it is no change of a key of its lane".into(),
            Err(error) => error.to_string(),
        };
        Self::Dead { reason, lost: None }
    }
}

impl From<Reading> for Content {
    fn from(Reading { change, damage, .. }: Reading) -> Self {
        match damage {
            None => Self::Change(change),
            Some(error) => Self::Dead { reason: error.to_string(), lost: Some(change) },
        }
    }
}
