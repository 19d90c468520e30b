//! Writes a scenario's script over a recording. Only the delivery can be disturbed, since the changes are given.

use rand::RngExt;
use rand::rngs::StdRng;

use super::{Action, Crash, Handover, disturb};
use crate::check::recording::Recording;
use crate::check::{Fault, Scenario};

/// The state is read after each batch, so their number does not grow with the recording.
const BATCHES: usize = 8;

pub(in crate::check) fn replay(recording: &Recording, scenario: Scenario, random: &mut StdRng) -> Vec<Action> {
    let count = recording.events.len();
    let mut ends: Vec<_> = (1..BATCHES).map(|_| random.random_range(1..=count)).chain([count]).collect();
    ends.sort_unstable();
    ends.dedup();
    // Each fault strikes after one batch for certain, and after the others by chance.
    let certain: Vec<_> = scenario.faults().map(|fault| (fault, random.random_range(0..ends.len()))).collect();

    let (mut script, mut start) = (Vec::new(), 0);
    for (batch, end) in ends.into_iter().enumerate() {
        let strikes = |fault| certain.contains(&(fault, batch));
        let mut handover = Handover {
            worker: if scenario.has(Fault::TwoWorkers) { batch % 2 } else { 0 },
            shuffled: scenario.has(Fault::Shuffle),
            ..Handover::default()
        };
        if strikes(Fault::CrashBeforeCommit) {
            handover.crash = Some(Crash::AtAck);
        } else if strikes(Fault::CrashAfterCommit) {
            handover.crash = Some(Crash::AfterCommit);
        }
        script.extend((start..end).map(Action::Record));
        script.extend(strikes(Fault::Poison).then_some(Action::Poison));
        script.extend(disturb(handover, scenario, end, random));

        let before = script.len();
        if scenario.has(Fault::Duplicates) {
            let duplicate = |_| Action::Duplicate { of: random.random_range(0..end), tail: false };
            script.extend((0..(end - start).div_ceil(2)).map(duplicate));
        }
        if scenario.has(Fault::LateDuplicate) {
            let late = (start..end).filter_map(|serial| recording.before_delete.get(&serial));
            script.extend(late.map(|&of| Action::Duplicate { of, tail: false }));
        }
        script.extend(strikes(Fault::Restart).then(|| Action::Restart(random.random_range(1..=end))));
        script.extend((script.len() > before).then(|| Action::Deliver(Handover::default())));
        start = end;
    }
    script
}
