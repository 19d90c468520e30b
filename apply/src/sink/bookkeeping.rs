//! What is stored with each row, and its encoding.

use std::ops::Range;

use deltaline_envelope::{Lane, Position, Stamp};

use super::SinkError;

const FORMAT: u8 = 1;
const INCOMPLETE: u8 = 1;

/// What the gate needs to know of a key. It outlives the row's deletion, in a tombstone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookkeeping {
    /// The key's lane.
    pub lane: Lane,
    /// The stamp of the last change applied.
    pub stamp: Stamp,
    /// Counts the row's writes, from 1. Stamps can tie, and revisions cannot.
    pub revision: u64,
    /// Set while the row is incomplete: the highest position of a change that could not be applied.
    pub missed: Option<Position>,
}

impl Bookkeeping {
    /// Where [`Bookkeeping::to_bytes`] puts the lane, for a sweep that runs inside the database.
    pub const LANE_BYTE: usize = 1;
    /// Where it puts [`Bookkeeping::reach`], as [`Position::to_bytes`].
    pub const REACH_BYTES: Range<usize> = 2..2 + Position::BYTES;

    /// The highest position at which the key was seen, whether or not that change could be applied.
    pub fn reach(&self) -> Position {
        self.missed.unwrap_or(self.stamp.position)
    }

    /// Format, lane, reach, revision, emission time and flags; then, for an incomplete row, its stamp's position.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64);
        bytes.extend([FORMAT, self.lane.0]);
        bytes.extend(self.reach().to_bytes());
        bytes.extend(self.revision.to_be_bytes());
        bytes.extend(self.stamp.emitted.to_be_bytes());
        bytes.push(if self.missed.is_some() { INCOMPLETE } else { 0 });
        if self.missed.is_some() {
            bytes.extend(self.stamp.position.to_bytes());
        }
        bytes
    }

    /// The inverse of [`Bookkeeping::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, SinkError> {
        Self::read(bytes).ok_or_else(|| {
            SinkError::Fatal(
                "a row's bookkeeping was changed by hand or written by a later release; upgrade Deltaline, or drop \
                 the table and take a new snapshot"
                    .into(),
            )
        })
    }

    fn read(mut bytes: &[u8]) -> Option<Self> {
        let [FORMAT, lane] = take(&mut bytes)? else { return None };
        let reach = Position::from_bytes(take(&mut bytes)?);
        let revision = u64::from_be_bytes(take(&mut bytes)?);
        let emitted = i64::from_be_bytes(take(&mut bytes)?);
        let (position, missed) = match take(&mut bytes)? {
            [0] => (reach, None),
            [INCOMPLETE] => (Position::from_bytes(take(&mut bytes)?), Some(reach)),
            _ => return None,
        };
        bytes.is_empty().then_some(Self { lane: Lane(lane), stamp: Stamp { position, emitted }, revision, missed })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
