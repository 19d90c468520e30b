//! What a sink remembers of each lane: which messages it has, and below which position nothing can be trusted.

use deltaline_envelope::{Header, Kind, Lane, MessageId, Position, Predecessor, RunId, Stamp, Stock};
use serde::{Deserialize, Serialize};

use crate::write::NO_REPLAY_MS;

/// How many runs a lane remembers. A duplicate from an older one is told by its position.
const RUNS: usize = 8;
const STOCK_RUNS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LaneState {
    /// Nothing below it is written, or used as a base.
    pub(crate) floor: Position,
    /// Rows below it were not in the last whole snapshot, so they are gone from the source.
    pub(crate) sweep_below: Position,
    pub(crate) condition: Condition,
    /// The most recently used comes last.
    runs: Vec<Run>,
    /// The runs of stock Debezium, in the order in which they were first seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    stock_runs: Vec<u32>,
    /// The source time of the truncate that set the floor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    truncated_ms: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) horizon: Option<Horizon>,
    /// A repair has read every document of the lane at or after this position, so no message up to it is needed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    repaired: Option<Position>,
}

/// How far the tombstones that have been purged reached. A change from there or before is refused for a key that has
/// no row, since the tombstone that would have refused it is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Horizon {
    position: Position,
    emitted: i64,
    source_ms: i64,
}

impl Horizon {
    pub(crate) fn of(stamp: &Stamp) -> Self {
        let source_ms = stamp.stock.map_or(i64::from(stamp.position.time().seconds) * 1000, |stock| stock.source_ms);
        Self { position: stamp.position, emitted: stamp.emitted, source_ms }
    }

    pub(crate) fn max(self, other: Self) -> Self {
        let Self { position, emitted, source_ms } = other;
        Self {
            position: self.position.max(position),
            emitted: self.emitted.max(emitted),
            source_ms: self.source_ms.max(source_ms),
        }
    }

    /// A stock change is told by its source time, which a replay keeps, and only failing that by its position.
    fn hides(self, stamp: &Stamp) -> bool {
        match stamp.stock {
            Some(stock) if stock.source_ms > 0 => {
                stock.source_ms <= self.source_ms || (1..=self.emitted).contains(&stamp.emitted)
            }
            _ => stamp.position != Position::default() && stamp.position <= self.position,
        }
    }
}

/// A lane's floor, as the gate sees it.
#[derive(Clone, Copy)]
pub(crate) struct Floor {
    pub(crate) position: Position,
    truncated_ms: Option<i64>,
    horizon: Option<Horizon>,
}

impl Floor {
    /// Whether the change may be older than a tombstone that has been purged.
    pub(crate) fn refuses_without_row(self, stamp: &Stamp) -> bool {
        self.horizon.is_some_and(|horizon| horizon.hides(stamp))
    }

    /// A stock change's position says only on which side of a truncate it lies, and only within the same log.
    pub(crate) fn refuses(self, stamp: &Stamp) -> bool {
        let is_before_truncate =
            |stock: Stock| self.truncated_ms.is_some_and(|ms| stock.source_ms <= ms.saturating_add(NO_REPLAY_MS));
        stamp.position < self.position && stamp.stock.is_none_or(is_before_truncate)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Condition {
    #[default]
    Whole,
    /// Its first snapshot is under way.
    Filling,
    /// Messages are missing, and a snapshot that makes up for them is under way.
    Refilling,
    /// Messages are missing.
    Broken,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Run {
    /// Every message up to this one is applied, or has been given up.
    last: MessageId,
    position: Position,
    /// The highest position that a message given up, of this run or of one that it continues, may have had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lost_through: Option<Position>,
    /// How many of its last messages are parts that wait in the sink for the rest.
    #[serde(default, skip_serializing_if = "is_zero")]
    parts: u32,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// Where a message stands among those that a lane has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    Duplicate,
    Next,
    /// An earlier message has not come.
    AfterGap,
}

impl Condition {
    pub(crate) fn is_broken(self) -> bool {
        matches!(self, Self::Refilling | Self::Broken)
    }

    pub(crate) fn awaits_snapshot(self) -> bool {
        matches!(self, Self::Filling | Self::Refilling)
    }
}

impl LaneState {
    pub(crate) fn entry_name(lane: Lane) -> String {
        format!("lane/{:03}", lane.0)
    }

    /// Those of all lanes, in order.
    pub(crate) fn entry_names() -> Vec<String> {
        Lane::all().map(Self::entry_name).collect()
    }

    /// The highest position of any numbered message that it has taken.
    pub(crate) fn reached(&self) -> Position {
        self.runs.iter().map(|run| run.position).max().unwrap_or_default()
    }

    /// A repair is about to write every row at or above `began`. Until it has, the lane counts as broken.
    pub(crate) fn begin_repair(&mut self, began: Position) {
        (self.floor, self.repaired) = (self.floor.max(began), self.repaired.max(Some(began)));
        self.condition = Condition::Broken;
    }

    /// Has no effect if the lane has broken again since, or a snapshot has taken over.
    pub(crate) fn end_repair(&mut self, began: Position) {
        if self.floor == began && self.condition == Condition::Broken {
            self.condition = Condition::Whole;
        }
    }

    pub(crate) fn floor(&self) -> Floor {
        Floor { position: self.floor, truncated_ms: self.truncated_ms, horizon: self.horizon }
    }

    /// Records a run of stock Debezium, and says whether it is new to the lane.
    pub(crate) fn hear(&mut self, run: u32) -> bool {
        if self.stock_runs.contains(&run) {
            return false;
        } else if self.stock_runs.len() == STOCK_RUNS {
            self.stock_runs.remove(0);
        }
        self.stock_runs.push(run);
        true
    }

    pub(crate) fn began_later(&self, run: u32, other: u32) -> bool {
        let index = |run| self.stock_runs.iter().position(|&known| known == run);
        index(run) > index(other)
    }

    /// A lower position counts too if it is much later in time, since the log has then started over.
    pub(crate) fn truncate(&mut self, position: Position, source_ms: i64) {
        let is_later = |last: i64| {
            source_ms > last.saturating_add(NO_REPLAY_MS) || position > self.floor && source_ms >= last - NO_REPLAY_MS
        };
        if self.truncated_ms.is_none_or(is_later) {
            (self.floor, self.sweep_below, self.truncated_ms) = (position, position, Some(source_ms));
        }
    }

    pub(crate) fn covers(&self, id: MessageId) -> bool {
        self.run(id.run).is_some_and(|run| run.last.number >= id.number)
    }

    pub(crate) fn standing(&self, header: &Header) -> Standing {
        match (self.run(header.id.run), header.predecessor) {
            (Some(run), _) if header.id.number <= run.last.number => Standing::Duplicate,
            (Some(run), _) if header.id.number == run.last.number + 1 => Standing::Next,
            (None, Some(Predecessor::Start(_) | Predecessor::Join(_))) => Standing::Next,
            (None, Some(Predecessor::Message(before))) if self.covers(before) => Standing::Next,
            _ if self.repaired >= Some(header.since.unwrap_or(header.position)) => Standing::Next,
            _ => Standing::AfterGap,
        }
    }

    /// Records a message that is not a duplicate, and gives up those that are missing before it. Gives the stored
    /// parts that are no longer needed.
    pub(crate) fn advance(&mut self, header: &Header) -> Vec<MessageId> {
        let after_gap = self.standing(header) == Standing::AfterGap;
        let mut run = self.take_run(header);
        let mut done = Vec::new();
        if after_gap || !matches!(header.kind, Kind::Part { index, of } if index < of) {
            done.extend(run.stored_parts());
            run.parts = 0;
        }
        if after_gap {
            self.give_up(&mut run, header.position);
        }
        (run.last, run.position) = (header.id, run.position.max(header.position));
        match header.kind {
            Kind::Part { index, of } if index < of => run.parts += 1,
            Kind::Marker { began } => self.end_snapshot(&run, began),
            Kind::Part { .. } | Kind::Change | Kind::Heartbeat => {}
        }
        self.runs.push(run);
        if self.runs.len() > RUNS {
            done.extend(self.runs.remove(0).stored_parts());
        }
        done
    }

    /// Records that the message just advanced over changed some row, and nobody knows which.
    pub(crate) fn lose_last(&mut self, header: &Header) {
        let mut run = self.take_run(header);
        self.give_up(&mut run, header.position);
        self.runs.push(run);
    }

    fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.iter().rev().find(|run| run.last.run == id)
    }

    fn take(&mut self, id: RunId) -> Option<Run> {
        self.runs.iter().rposition(|run| run.last.run == id).map(|index| self.runs.remove(index))
    }

    /// Takes the message's run out of the list, or begins it.
    fn take_run(&mut self, header: &Header) -> Run {
        if let Some(run) = self.take(header.id.run) {
            return run;
        }
        let mut lost_through = None;
        match header.predecessor {
            // A producer that keeps crashing continues the same run each time, which must not be forgotten.
            Some(Predecessor::Message(before)) => {
                if let Some(before) = self.take(before.run) {
                    lost_through = before.lost_through;
                    self.runs.push(before);
                }
            }
            Some(first @ (Predecessor::Start(start) | Predecessor::Join(start)))
                if start >= self.floor && start > self.sweep_below =>
            {
                let lost_history =
                    start > self.floor && self.runs.len() + self.stock_runs.len() > 0 || self.condition.is_broken();
                self.condition = match (first, lost_history) {
                    (Predecessor::Start(_), true) => Condition::Refilling,
                    (Predecessor::Start(_), false) => Condition::Filling,
                    (_, true) => Condition::Broken,
                    // A repair filled it, and nothing brings what has changed since.
                    _ if start > self.floor && self.repaired.is_some() => Condition::Broken,
                    (_, false) => Condition::Whole,
                };
                self.floor = start;
            }
            Some(Predecessor::Start(_) | Predecessor::Join(_)) | None => {}
        }
        Run { last: header.id, position: header.position, lost_through, parts: 0 }
    }

    /// `run` has lost messages up to `position`. That is a break, unless another run has brought them.
    fn give_up(&mut self, run: &mut Run, position: Position) {
        let through = position.end_of_time();
        run.lost_through = run.lost_through.max(Some(through));
        if position >= self.floor && self.runs.iter().all(|other| other.position <= through) {
            (self.floor, self.condition) = (position, Condition::Broken);
        }
    }

    /// A marker counts only if the lane has every message since its snapshot began. Otherwise a live row could be
    /// among those that were not seen.
    fn end_snapshot(&mut self, run: &Run, began: Position) {
        if began < self.floor {
            return;
        }
        if run.lost_through < Some(began) {
            (self.floor, self.sweep_below, self.condition) = (began, began, Condition::Whole);
        } else if began > self.sweep_below {
            self.condition = Condition::Broken;
        }
    }
}

impl Run {
    fn stored_parts(&self) -> impl Iterator<Item = MessageId> + use<> {
        let MessageId { run, number } = self.last;
        (0..u64::from(self.parts)).map(move |back| MessageId { run, number: number - back })
    }
}

#[cfg(test)]
mod tests {
    use super::Condition::*;
    use super::*;

    fn header(fields: &str) -> Header {
        let fields = format!("format=1 origin=1 lane=0 {fields}");
        let attributes = [(Header::COLLECTION.into(), "a.b".into()), (Header::FIELDS.into(), fields)];
        Header::from_attributes(&attributes).unwrap().unwrap()
    }

    /// Advances a new lane over messages, each given by the fields of its header that matter.
    #[track_caller]
    fn check(messages: &[&str], condition: Condition, floor: &str, sweep_below: &str) {
        let mut lane = LaneState::default();
        for fields in messages {
            let header = header(fields);
            if lane.standing(&header) != Standing::Duplicate {
                lane.advance(&header);
            }
        }
        assert_eq!(
            (lane.condition, lane.floor, lane.sweep_below),
            (condition, floor.parse().unwrap(), sweep_below.parse().unwrap())
        );
    }

    const FIRST_READ: &str = "id=a.1 position=1.0.max start=1.0.max";
    const MARKER: &str = "id=a.2 position=1.0.max marker=1.0.max";

    #[test]
    fn a_snapshot_ends_with_its_marker_across_restarts() {
        check(&[FIRST_READ], Filling, "1.0.max", "0.0.0");
        check(&[FIRST_READ, MARKER, FIRST_READ], Whole, "1.0.max", "1.0.max");
        check(&[FIRST_READ, "id=b.1 position=2.0.max after=a.1 marker=1.0.max"], Whole, "1.0.max", "1.0.max");
    }

    #[test]
    fn a_missing_number_is_a_break() {
        check(&[FIRST_READ, MARKER, "id=a.4 position=5.0.0"], Broken, "5.0.0", "1.0.max");
        check(&[FIRST_READ, MARKER, "id=b.1 position=5.0.0 after=a.3"], Broken, "5.0.0", "1.0.max");
        check(&["id=a.7 position=5.0.0"], Broken, "5.0.0", "0.0.0");
    }

    #[test]
    fn a_marker_after_a_lost_read_sweeps_nothing() {
        check(&[FIRST_READ, "id=a.3 position=1.0.max marker=1.0.max"], Broken, "1.0.max", "0.0.0");
        let next_run = "id=b.1 position=1.0.max after=a.3 marker=1.0.max";
        check(&[FIRST_READ, "id=a.3 position=1.0.max", next_run], Broken, "1.0.max", "0.0.0");
    }

    #[test]
    fn a_new_snapshot_mends_lost_history() {
        let restart = "id=b.1 position=9.0.max start=9.0.max";
        check(&[FIRST_READ, MARKER, restart], Refilling, "9.0.max", "1.0.max");
        let marker = "id=b.2 position=9.0.max marker=9.0.max";
        check(&[FIRST_READ, MARKER, restart, marker, "id=a.9 position=3.0.0"], Whole, "9.0.max", "9.0.max");
    }

    #[test]
    fn a_gap_is_no_break_if_all_that_it_can_hold_is_older_than_a_repair() {
        for (fields, condition) in
            [("since=5.0.0", Whole), ("since=6.0.max", Whole), ("since=7.0.0", Broken), ("", Broken)]
        {
            let (mut lane, began) = (LaneState::default(), "6.0.max".parse().unwrap());
            lane.begin_repair(began);
            lane.advance(&header(&format!("id=a.57 position=9.0.0 {fields}")));
            lane.end_repair(began);
            assert_eq!(lane.condition, condition, "{fields}");
        }
    }

    #[test]
    fn a_gap_that_another_run_has_covered_is_no_break() {
        let successor = "id=b.1 position=8.0.0 after=a.2";
        check(&[FIRST_READ, MARKER, successor, "id=a.5 position=4.0.0"], Whole, "1.0.max", "1.0.max");
    }
}
