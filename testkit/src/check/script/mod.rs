//! Scripts: what the source, the producer and the broker do, in order.
//!
//! **Every subsequence of a script is a stream that can happen.** An action whose subject is gone does nothing, or
//! the nearest legal thing. So a failure can be shrunk by leaving actions out, and a right consumer passes what is left.

mod generated;
mod recorded;

use rand::RngExt;
use rand::rngs::StdRng;

pub(super) use self::generated::generate;
pub(super) use self::recorded::replay;
use super::{Fault, Scenario};

pub(super) type Key = u32;

/// Numbers the writes of a script, or the records of a recording, in their order.
pub(super) type Serial = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Action {
    /// A row that the source has before the producer starts.
    Existing(Key),
    Write(Write),
    /// The producer sends this record of the recording.
    Record(Serial),
    BeginSnapshot,
    /// The snapshot reaches this row.
    Read(Key),
    /// The snapshot reads the rest.
    EndSnapshot,
    /// The producer sends up to this many of its last changes again.
    Restart(usize),
    /// The broker sends a message again, and with `tail` also the later ones of its ordering key.
    Duplicate {
        of: Serial,
        tail: bool,
    },
    Poison,
    /// What has been published goes to a worker, as one batch.
    Deliver(Handover),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Write {
    pub(super) serial: Serial,
    pub(super) key: Key,
    pub(super) edit: Edit,
    /// Whether it is in the transaction of the action before it.
    pub(super) joins: bool,
    /// Whether its message never arrives.
    pub(super) lost: bool,
}

/// For a key that has no row, a replacement or an update is an insert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Edit {
    Replace,
    Update { field: usize },
    Delete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Handover {
    /// 0 or 1.
    pub(super) worker: usize,
    /// Whether the later ordering keys go first.
    pub(super) shuffled: bool,
    /// How many messages go now. The rest wait.
    pub(super) limit: Option<usize>,
    pub(super) crash: Option<Crash>,
}

/// When a worker dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Crash {
    /// As late as the check can tell that it has not committed. Nothing is acknowledged.
    BeforeCommit,
    /// As its first acknowledgement arrives, which counts.
    AtAck,
    /// Once it has acknowledged everything, none of which counts.
    AfterCommit,
}

impl Crash {
    pub(super) fn fault(self) -> Fault {
        match self {
            Self::BeforeCommit | Self::AtAck => Fault::CrashBeforeCommit,
            Self::AfterCommit => Fault::CrashAfterCommit,
        }
    }
}

impl Action {
    /// The actions that differ from this one by one fault less.
    pub(super) fn milder(self) -> Vec<Self> {
        let mut milder = match self {
            Self::Write(write) => {
                [Write { joins: false, ..write }, Write { lost: false, ..write }].map(Self::Write).into()
            }
            Self::Duplicate { of, .. } => vec![Self::Duplicate { of, tail: false }],
            Self::Restart(count) => (1..count.min(8)).map(Self::Restart).collect(),
            Self::Deliver(it) => vec![
                Self::Deliver(Handover { crash: None, ..it }),
                Self::Deliver(Handover { worker: 0, ..it }),
                Self::Deliver(Handover { shuffled: false, ..it }),
                Self::Deliver(Handover { limit: None, ..it }),
                self.less_one(),
            ],
            _ => Vec::new(),
        };
        milder.retain(|action| *action != self);
        milder
    }

    /// The same, for one message less.
    pub(super) fn less_one(self) -> Self {
        match self {
            Self::Restart(count @ 2..) => Self::Restart(count - 1),
            Self::Deliver(it @ Handover { limit: Some(limit @ 2..), .. }) => {
                Self::Deliver(Handover { limit: Some(limit - 1), ..it })
            }
            other => other,
        }
    }

    pub(super) fn key(self) -> Option<Key> {
        match self {
            Self::Existing(key) | Self::Read(key) | Self::Write(Write { key, .. }) => Some(key),
            _ => None,
        }
    }
}

/// Ends a batch, and lets each of the scenario's faults of delivery strike it by chance. `serials` have been sent.
fn disturb(mut handover: Handover, scenario: Scenario, serials: usize, random: &mut StdRng) -> Vec<Action> {
    let mut actions = Vec::new();
    // Workers can take seconds to start, so crashes are rarer.
    let odds = |fault| if matches!(fault, Fault::CrashBeforeCommit | Fault::CrashAfterCommit) { 16 } else { 4 };
    for fault in scenario.faults() {
        if !random.random_ratio(1, odds(fault)) {
            continue;
        }
        match fault {
            Fault::Duplicates if serials > 0 => {
                actions.push(Action::Duplicate { of: random.random_range(0..serials), tail: random.random() });
            }
            Fault::Restart => actions.push(Action::Restart(random.random_range(1..5))),
            Fault::Shuffle => handover.shuffled = true,
            Fault::TwoWorkers => handover.worker = 1 - handover.worker,
            Fault::CrashBeforeCommit => {
                handover.crash.get_or_insert(if random.random() { Crash::BeforeCommit } else { Crash::AtAck });
            }
            Fault::CrashAfterCommit => _ = handover.crash.get_or_insert(Crash::AfterCommit),
            _ => {}
        }
    }
    actions.push(Action::Deliver(handover));
    actions
}
