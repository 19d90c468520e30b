//! What a soak found.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::Disturbance;

/// Memory is flat if the later half of the rounds peaks no higher than this much above the earlier half.
const SLACK_PERCENT: u64 = 25;

/// Fewer rounds say nothing of memory, since caches and queues are still filling.
const ROUNDS_TO_JUDGE: usize = 6;

/// The totals at the end of a round, when the sink was equal to the source.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Round {
    /// The time since the start.
    pub elapsed: Duration,
    /// How long after the last write of the round the sink was found equal.
    pub settling: Duration,
    /// Change events of the ledgers, counted in the source.
    pub events: u64,
    /// Random writes, whose events come on top.
    pub random_writes: u64,
    /// Faults that fired.
    pub faults: usize,
    /// Deliveries of a message that had been delivered before.
    pub redelivered: u64,
    /// The resident bytes of the producer and of the worker that are never killed.
    pub memory: [u64; 2],
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { elapsed, settling, events, random_writes, faults, redelivered, memory: [producer, worker] } = self;
        write!(
            f,
            "{:>5} s  equal in {} s after {events} events, {random_writes} random writes, {faults} faults and {redelivered} \
             redeliveries; producer {} MiB, worker {} MiB",
            elapsed.as_secs(),
            settling.as_secs(),
            producer >> 20,
            worker >> 20
        )
    }
}

/// A soak that kept every promise.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Each round, in order.
    pub rounds: Vec<Round>,
    /// Each fault, in order.
    pub faults: Vec<Disturbance>,
    /// The time spent in each kind, from its start until it was healed.
    pub times: BTreeMap<Disturbance, Duration>,
}

impl Report {
    /// Says which process grew, if one did.
    pub fn growth(&self) -> Option<String> {
        let mut peaks = ["producer", "worker"].into_iter().zip(self.peaks()?);
        let (name, (earlier, later)) =
            peaks.find(|(_, (earlier, later))| later * 100 > earlier * (100 + SLACK_PERCENT))?;
        Some(format!("the {name}'s memory grew from {} to {} MiB", earlier >> 20, later >> 20))
    }

    /// For each process, its peak in the earlier and in the later half of the rounds.
    fn peaks(&self) -> Option<[(u64, u64); 2]> {
        let (earlier, later) = self.rounds.split_at(self.rounds.len() / 2);
        let peak = |rounds: &[Round], process: usize| rounds.iter().map(|round| round.memory[process]).max();
        let peaks = |process| peak(earlier, process).zip(peak(later, process));
        (self.rounds.len() >= ROUNDS_TO_JUDGE).then_some([peaks(0)?, peaks(1)?])
    }

    pub(super) fn last_faults(&self) -> String {
        let last = &self.faults[self.faults.len().saturating_sub(10)..];
        format!("There had been {} faults. The last were {last:?}", self.faults.len())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kind, time) in &self.times {
            let count = self.faults.iter().filter(|fault| *fault == kind).count();
            writeln!(f, "{count:>5} × {:>4.1} s  {kind:?}", time.as_secs_f64() / count as f64)?;
        }
        match (self.growth(), self.peaks()) {
            (Some(growth), _) => write!(f, "No difference, but {growth}."),
            (None, Some(_)) => write!(f, "No difference, and memory is flat."),
            (None, None) => write!(f, "No difference. Judging memory takes {ROUNDS_TO_JUDGE} rounds."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_climb_is_growth_and_an_early_one_is_not() {
        let growth = |worker: [u64; 6]| {
            let rounds = worker.map(|size| Round { memory: [20 << 20, size << 20], ..Round::default() });
            Report { rounds: rounds.into(), ..Report::default() }.growth()
        };
        assert_eq!(growth([30, 50, 60, 58, 66, 61]), None);
        assert_eq!(growth([30, 40, 50, 60, 70, 80]).unwrap(), "the worker's memory grew from 50 to 80 MiB");
    }
}
