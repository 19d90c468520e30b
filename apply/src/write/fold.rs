//! The gate and the fold: what a key's changes make of its row. No I/O.

use deltaline_envelope::{Body, Change, Document, Draft, Lane, Position, Stamp};

use crate::sink::{Bookkeeping, Row};
use crate::status::Tally;

/// A change, and its lane's floor when it came.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) change: &'a Change,
    pub(super) floor: Position,
}

struct State<'a> {
    /// `None` until some change of the key has been applied.
    stamp: Option<Stamp>,
    doc: Option<Draft<'a>>,
    missed: Option<Position>,
}

/// The row after one key's changes, or `None` if they leave it as it is.
pub(super) fn fold(lane: Lane, base: Option<&Row>, steps: &[Step<'_>], tally: &mut Tally) -> Option<Row> {
    let mut state = State {
        stamp: base.map(|row| row.bookkeeping.stamp),
        doc: base.and_then(|row| row.doc.as_ref()).map(Draft::new),
        missed: base.and_then(|row| row.bookkeeping.missed),
    };
    let mut changed = false;
    for step in steps {
        let position = step.change.stamp.position;
        if !state.admits(step) {
            tally.skipped += 1;
        } else if state.apply(step) {
            state.stamp = Some(step.change.stamp);
            state.missed = state.missed.filter(|&missed| missed > position);
            tally.applied += 1;
            changed = true;
        } else {
            changed |= state.missed < Some(position);
            state.missed = state.missed.max(Some(position));
            tally.missed += 1;
        }
    }
    let id = steps.first().filter(|_| changed)?.change.id.clone();
    let revision = base.map_or(0, |row| row.bookkeeping.revision) + 1;
    let bookkeeping = Bookkeeping { lane, stamp: state.stamp.unwrap_or_default(), revision, missed: state.missed };
    Some(Row { id, bookkeeping, doc: state.doc.as_ref().map(Draft::to_document) })
}

impl<'a> State<'a> {
    /// The gate. A read wins a tie, so that reading a document again can mend its row.
    fn admits(&self, &Step { change, floor }: &Step<'_>) -> bool {
        let position = change.stamp.position;
        let wins_tie = change.read && !matches!(change.body, Body::Lost);
        position >= floor
            && self.stamp.is_none_or(|stamp| position > stamp.position || position == stamp.position && wins_tie)
    }

    /// Says whether the state is now the one after the change.
    fn apply(&mut self, step: &Step<'a>) -> bool {
        let mut replace = |doc: Option<&'a Document>| {
            self.doc = doc.map(Draft::new);
            true
        };
        match &step.change.body {
            Body::Image(doc) => replace(Some(doc)),
            Body::Delete => replace(None),
            Body::Lost => false,
            Body::Delta(delta) => {
                let is_state_before =
                    self.missed.is_none() && self.stamp.is_some_and(|stamp| stamp.position >= step.floor);
                is_state_before && self.doc.as_mut().is_some_and(|draft| draft.apply(delta).is_ok())
            }
        }
    }
}
