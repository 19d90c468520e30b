//! Works out what a batch of messages does to its lanes and rows. No I/O.

use std::collections::BTreeMap;

use deltaline_envelope::{Id, Lane};
use foldhash::HashMap;

use super::fold::{Step, fold};
use super::parts;
use crate::lane::{LaneState, Place};
use crate::route::{Content, Item};
use crate::sink::{Commit, DeadLetter, Row, RowWrite};
use crate::status::Tally;
use crate::store::Versioned;

/// The lanes of one table, as they were last read or written.
pub(super) type Lanes = BTreeMap<Lane, Versioned<LaneState>>;

/// A batch whose lanes have been advanced, and whose rows await their bases.
pub(super) struct Plan<'a> {
    lanes: BTreeMap<Lane, LaneState>,
    /// The changes, sorted by key and in order within each.
    steps: Vec<(Lane, Step<'a>)>,
    pub(super) letters: Vec<DeadLetter>,
    commit: Commit,
    tally: Tally,
}

/// A batch that is ready for the sink.
pub(super) struct Folded {
    pub(super) commit: Commit,
    /// What the lanes are once it is committed.
    pub(super) lanes: Lanes,
    pub(super) tally: Tally,
}

impl<'a> Plan<'a> {
    /// `stored` has every item's lane. A message that is still missing before an item is given up.
    pub(super) fn new(items: &'a [Item], stored: &Lanes) -> Self {
        let mut plan = Self {
            lanes: BTreeMap::new(),
            steps: Vec::with_capacity(items.len()),
            letters: Vec::new(),
            commit: Commit::default(),
            tally: Tally::default(),
        };
        items.iter().for_each(|item| plan.add(item, &stored[&item.lane].value));
        plan.steps.sort_by(|(_, one), (_, other)| one.change.id.cmp(&other.change.id));
        plan
    }

    fn add(&mut self, item: &'a Item, stored: &LaneState) {
        if let Some(header) = &item.header
            && self.lanes.get(&item.lane).unwrap_or(stored).place(header) == Place::Duplicate
        {
            self.tally.skipped += 1;
            return;
        }
        let lane = self.lanes.entry(item.lane).or_insert_with(|| stored.clone());
        if let Some(header) = &item.header {
            self.commit.removed.extend(lane.advance(header).into_iter().map(|id| parts::entry_name(item.lane, id)));
            match item.content {
                Content::Dead { lost: None, .. } => lane.lose_last(header),
                Content::Part => {
                    let write = parts::keep(item, header);
                    // A sink without transactions may have stored it in an attempt that failed.
                    self.commit.removed.push(write.entry.name.clone());
                    self.commit.entries.push(write);
                }
                _ => {}
            }
        }
        if let Content::Dead { reason, .. } = &item.content {
            self.letters.push(DeadLetter::new(Some(&item.target.table), reason, &item.record));
        }
        self.steps.extend(item.change().map(|change| (item.lane, Step { change, floor: lane.floor })));
    }

    fn by_key(&self) -> impl Iterator<Item = &[(Lane, Step<'a>)]> {
        self.steps.chunk_by(|(_, one), (_, other)| one.change.id == other.change.id)
    }

    /// The keys whose bases are needed.
    pub(super) fn ids(&self) -> impl Iterator<Item = &'a Id> {
        self.by_key().map(|steps| &steps[0].1.change.id)
    }

    pub(super) fn fold(mut self, mut bases: HashMap<Id, Row>, stored: &Lanes) -> Folded {
        let (mut commit, mut tally, mut steps) = (std::mem::take(&mut self.commit), self.tally, Vec::new());
        for of_key in self.by_key() {
            let (lane, Step { change, .. }) = of_key[0];
            steps.clear();
            steps.extend(of_key.iter().map(|(_, step)| *step));
            let replaces = bases.remove(&change.id);
            if let Some(row) = fold(lane, replaces.as_ref(), &steps, &mut tally) {
                commit.rows.push(RowWrite { row, replaces, key: change.key.clone() });
            }
        }
        let mut lanes = Lanes::new();
        for (lane, state) in self.lanes {
            let (write, after) = stored[&lane].replace(LaneState::entry_name(lane), state);
            commit.entries.push(write);
            lanes.insert(lane, after);
        }
        commit.entries.sort_by(|one, other| one.entry.name.cmp(&other.entry.name));
        Folded { commit, lanes, tally }
    }
}
