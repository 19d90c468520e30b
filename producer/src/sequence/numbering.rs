//! Numbers the messages of one collection, lane by lane.

use std::collections::BTreeMap;

use deltaline_envelope::{Header, Kind, Lane, MessageId, Namespace, Origin, Position, Predecessor, RunId};

use crate::Config;
use crate::checkpoint::Collection;

pub(super) struct Numbering {
    pub(super) namespace: Namespace,
    origin: Origin,
    run: RunId,
    /// The last message of each lane that the checkpoint covered when this run began.
    inherited: BTreeMap<Lane, MessageId>,
    sent: [u64; Lane::COUNT],
    /// `sent`, as it was at the last call of [`Numbering::quiet_lanes`].
    seen: [u64; Lane::COUNT],
    /// A bound on the positions that each lane has had.
    highest: [Position; Lane::COUNT],
    /// What comes before a lane that has had no message.
    start: Predecessor,
    /// The highest position sent.
    pub(super) position: Position,
}

impl Numbering {
    /// Begins a run.
    pub(super) fn new(namespace: &Namespace, state: &Collection, config: &Config) -> Self {
        let is_filling = state.snapshot.as_ref().is_some_and(|snapshot| snapshot.extent.is_first());
        Self {
            namespace: namespace.clone(),
            origin: state.origin.omitting(config.omission(namespace)),
            run: RunId(rand::random()),
            inherited: state.lanes.clone(),
            sent: [0; Lane::COUNT],
            seen: [0; Lane::COUNT],
            highest: [state.position; Lane::COUNT],
            start: if is_filling { Predecessor::Start(state.start) } else { Predecessor::Join(state.start) },
            position: state.position,
        }
    }

    /// The header of the lane's next message.
    pub(super) fn next(&mut self, lane: Lane, position: Position, kind: Kind) -> Header {
        self.position = self.position.max(position);
        self.sent[lane.index()] += 1;
        let number = self.sent[lane.index()];
        let predecessor =
            (number == 1).then(|| self.inherited.get(&lane).map_or(self.start, |&id| Predecessor::Message(id)));
        let highest = &mut self.highest[lane.index()];
        let since = (predecessor != Some(self.start)).then_some(*highest);
        *highest = position.max(*highest);
        let id = MessageId { run: self.run, number };
        Header { namespace: self.namespace.clone(), origin: self.origin, lane, id, predecessor, position, since, kind }
    }

    /// Those of `lanes` that have had no message since the last call. The caller sends one on each.
    pub(super) fn quiet_lanes(&mut self, lanes: impl Iterator<Item = Lane>) -> Vec<Lane> {
        let quiet: Vec<_> = lanes.filter(|lane| self.sent[lane.index()] == self.seen[lane.index()]).collect();
        self.seen = self.sent;
        quiet.iter().for_each(|lane| self.seen[lane.index()] += 1);
        quiet
    }
}
