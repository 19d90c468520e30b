//! Lanes that wait, unapplied and unacknowledged, for a handler's next attempt, while the writer's others go on.

use std::collections::{BTreeMap, VecDeque};

use deltaline_envelope::Lane;
use tokio::time::Instant;

use crate::route::Item;

#[derive(Default)]
pub(super) struct Pauses(BTreeMap<Lane, Pause>);

pub(super) struct Pause {
    until: Instant,
    /// The message that failed, and those that had been put in order behind it.
    pub(super) ready: Vec<Box<Item>>,
    /// Those that have come since. Placed against the stored lane now, they would seem to follow a gap.
    pub(super) later: Vec<Box<Item>>,
}

impl Pauses {
    /// Takes the message at `index`, and the later ones of its lane.
    pub(super) fn begin(&mut self, items: &mut VecDeque<Box<Item>>, index: usize, until: Instant) {
        let lane = items[index].lane;
        let (ready, others): (Vec<_>, Vec<_>) = items.drain(index..).partition(|item| item.lane == lane);
        items.extend(others);
        // An earlier message of a paused lane can fail too, when the batch that was rolled back runs again.
        let pause = self.0.entry(lane).or_insert(Pause { until, ready: Vec::new(), later: Vec::new() });
        pause.until = pause.until.max(until);
        pause.ready.splice(..0, ready);
    }

    pub(super) fn contains(&self, lane: Lane) -> bool {
        self.0.contains_key(&lane)
    }

    /// Keeps the message if its lane is paused, and otherwise gives it back.
    pub(super) fn pass(&mut self, item: Box<Item>) -> Option<Box<Item>> {
        let Some(pause) = self.0.get_mut(&item.lane) else { return Some(item) };
        pause.later.push(item);
        None
    }

    pub(super) fn next_end(&self) -> Option<Instant> {
        self.0.values().map(|pause| pause.until).min()
    }

    pub(super) fn take_ended(&mut self) -> Vec<Pause> {
        let now = Instant::now();
        self.0.extract_if(.., |_, pause| pause.until <= now).map(|(_, pause)| pause).collect()
    }
}
