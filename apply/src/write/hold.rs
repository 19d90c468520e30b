//! Messages that wait, unapplied and unacknowledged, for an earlier one of their lane.
//!
//! A break is costly, and the missing message may only be leased to a worker that has died.

use std::collections::BTreeMap;
use std::time::Duration;

use deltaline_envelope::{Header, Lane, MessageId};

use crate::lane::{LaneState, Standing};
use crate::route::{Item, Ticket};

/// What one writer holds for one table at most.
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Hold {
    lanes: BTreeMap<Lane, BTreeMap<(MessageId, u64), Held>>,
    /// Tells the copies of a message apart.
    arrivals: u64,
    bytes: usize,
    /// Runs only while the sink answers, since until then another worker cannot commit the missing message either.
    clock: Duration,
}

struct Held {
    item: Box<Item>,
    header: Header,
    since: Duration,
}

impl Hold {
    pub(super) fn lanes(&self) -> Vec<Lane> {
        self.lanes.keys().copied().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    pub(super) fn pass_time(&mut self, time: Duration) {
        self.clock += time;
    }

    pub(super) fn insert(&mut self, item: Box<Item>, header: Header) {
        self.arrivals += 1;
        self.bytes += Item::weight(&item.record);
        let lane = self.lanes.entry(item.lane).or_default();
        lane.insert((header.id, self.arrivals), Held { item, header, since: self.clock });
    }

    /// Gives the latest messages up until the rest fit. Each lane keeps one, and with it its clock.
    pub(super) fn shed(&mut self) -> Vec<Ticket> {
        let mut shed = Vec::new();
        while self.is_overfull()
            && let Some(longest) = self.lanes.values_mut().filter(|held| held.len() > 1).max_by_key(|held| held.len())
            && let Some((_, held)) = longest.pop_last()
        {
            self.bytes -= Item::weight(&held.item.record);
            shed.extend(held.item.ticket);
        }
        shed
    }

    /// Appends to `ready`, in order, the lane's messages that need wait no longer, and advances `state` over them.
    pub(super) fn release(
        &mut self,
        lane: Lane,
        state: &mut LaneState,
        patience: Duration,
        ready: &mut Vec<Box<Item>>,
    ) {
        let Some(waiting) = self.lanes.get_mut(&lane) else { return };
        while let Some(held) =
            next(waiting, state, self.clock.checked_sub(patience)).and_then(|key| waiting.remove(&key))
        {
            if state.standing(&held.header) != Standing::Duplicate {
                state.advance(&held.header);
            }
            self.bytes -= Item::weight(&held.item.record);
            ready.push(held.item);
        }
        if waiting.is_empty() {
            self.lanes.remove(&lane);
        }
    }
}

/// A message with no gap before it, or else the oldest of those that have waited since `overdue` or longer.
fn next(
    waiting: &BTreeMap<(MessageId, u64), Held>,
    state: &LaneState,
    overdue: Option<Duration>,
) -> Option<(MessageId, u64)> {
    let first_of_each_run = std::iter::successors(waiting.first_key_value(), |((id, _), _)| {
        waiting.range((MessageId { number: u64::MAX, ..*id }, 0)..).next()
    });
    let mut fitting = first_of_each_run.clone().filter(|(_, held)| state.standing(&held.header) != Standing::AfterGap);
    let late = first_of_each_run.filter(|(_, held)| Some(held.since) <= overdue);
    fitting.next().or_else(|| late.min_by_key(|(_, held)| held.header.position)).map(|(key, _)| *key)
}
