//! What is stored with each row, and its encoding.

use std::ops::Range;

use deltaline_envelope::{Commit, Document, Lane, Move, Position, Stamp, Stock};
use serde::{Deserialize, Serialize};

use super::SinkError;

const FORMAT: u8 = 1;
const INCOMPLETE: u8 = 1;
const HAS_NOTES: u8 = 2;

/// What the gate needs to know of a key. It outlives the row's deletion, in a tombstone.
///
/// The default value stands for a row that was in the user's table before Deltaline wrote to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bookkeeping {
    /// The key's lane.
    pub lane: Lane,
    /// The stamp of the last change applied, with the highest position of any.
    pub stamp: Stamp,
    /// Counts the row's writes, from 1. Stamps can tie, and revisions cannot.
    pub revision: u64,
    /// Set while the row is incomplete: the highest position of a change that could not be applied.
    pub missed: Option<Position>,
    /// Boxed, since a row that only our producer has written has none.
    pub(crate) notes: Option<Box<Notes>>,
}

/// What only stock changes and reshaped rows need.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Notes {
    pub(crate) history: History,
    pub(crate) flaws: Flaws,
    /// Whether the row is incomplete only for its flaws, which do not hold later changes back.
    pub(crate) goes_on: bool,
    /// The whole document, where the table shows something else.
    pub(crate) base: Option<Document>,
    /// Set for a row that is deleted, and that the table still shows.
    pub(crate) deleted_ms: Option<i64>,
}

/// What the gate remembers of a row's earlier stock changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    /// The highest place in commit order, which is kept after a change that has none.
    pub(crate) highest: Option<Commit>,
    /// The latest source time of any change.
    pub(crate) latest_ms: i64,
    /// The row was read or looked up at this time, and may hold changes up to it that are still to come.
    pub(crate) ahead_ms: i64,
    /// The first `ord` among the changes that share the last one's emission and source time.
    pub(crate) first_ord: u32,
    /// The run that wrote the row before the last one did.
    pub(crate) previous_run: u32,
}

/// Why a row that has every change may still differ from its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Flaws {
    /// A change may have been refused or applied wrongly.
    pub(crate) doubt: bool,
    /// Columns that have only ever come as placeholders.
    pub(crate) unsent: Vec<String>,
    /// The change of key before which those columns had their values.
    pub(crate) moved: Option<Move>,
}

impl Bookkeeping {
    /// Where [`Bookkeeping::to_bytes`] puts the lane, for a sweep that runs inside the database.
    pub const LANE_BYTE: usize = 1;
    /// Where it puts [`Bookkeeping::reach`], as [`Position::to_bytes`].
    pub const REACH_BYTES: Range<usize> = 2..2 + Position::BYTES;
    /// How many of its first bytes tell one version of a row from every other.
    pub const VERSION_BYTES: usize = Self::REACH_BYTES.end + 16;

    /// The highest position at which the key was seen, whether or not that change could be applied.
    pub fn reach(&self) -> Position {
        self.missed.unwrap_or(self.stamp.position)
    }

    /// Format, lane, reach, revision, emission time and flags; for an incomplete row, its stamp's position; and then
    /// any notes, in postcard. The default value is no bytes at all.
    pub fn to_bytes(&self) -> Vec<u8> {
        if self.revision == 0 {
            return Vec::new();
        }
        let has_notes = self.notes.is_some() || self.stamp.stock.is_some();
        let mut bytes = Vec::with_capacity(if has_notes { 128 } else { 64 });
        bytes.extend([FORMAT, self.lane.0]);
        bytes.extend(self.reach().to_bytes());
        bytes.extend(self.revision.to_be_bytes());
        bytes.extend(self.stamp.emitted.to_be_bytes());
        bytes.push(u8::from(self.missed.is_some()) * INCOMPLETE + u8::from(has_notes) * HAS_NOTES);
        if self.missed.is_some() {
            bytes.extend(self.stamp.position.to_bytes());
        }
        if has_notes {
            postcard::to_extend(&(&self.stamp.stock, &self.notes), &mut bytes).expect("a vector takes every write");
        }
        bytes
    }

    /// The inverse of [`Bookkeeping::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, SinkError> {
        let read = if bytes.is_empty() { Some(Self::default()) } else { Self::read(bytes) };
        read.ok_or_else(|| {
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
        let [flags @ 0..=3] = take(&mut bytes)? else { return None };
        let missed = (flags & INCOMPLETE != 0).then_some(reach);
        let position = if missed.is_some() { Position::from_bytes(take(&mut bytes)?) } else { reach };
        let ((stock, notes), rest): ((Option<Stock>, _), _) =
            if flags & HAS_NOTES != 0 { postcard::take_from_bytes(bytes).ok()? } else { ((None, None), bytes) };
        rest.is_empty().then_some(Self {
            lane: Lane(lane),
            stamp: Stamp { position, emitted, stock },
            revision,
            missed,
            notes,
        })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sinks hold these bytes, so neither a new field nor a new postcard may change them.
    #[test]
    fn notes_keep_their_stored_form() {
        let history = History { latest_ms: 300, ..History::default() };
        let flaws = Flaws { doubt: true, unsent: vec!["a".into()], moved: None };
        let notes = Notes { history, flaws, goes_on: true, base: None, deleted_ms: Some(-1) };
        let bookkeeping = Bookkeeping { revision: 1, notes: Some(notes.into()), ..Bookkeeping::default() };
        let bytes = bookkeeping.to_bytes();
        assert!(bytes.ends_with(&[HAS_NOTES, 0, 1, 0, 0xd8, 4, 0, 0, 0, 1, 1, 1, b'a', 0, 1, 0, 1, 1]), "{bytes:?}");
        assert_eq!(Bookkeeping::from_bytes(&bytes).unwrap(), bookkeeping);
    }
}
