//! What a running worker reports.

use std::collections::BTreeMap;

use deltaline_envelope::Notice;
use tokio::sync::watch;

/// A worker's counts since it started, and the state of its tables when it last looked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Changes that were committed to a row.
    pub applied: u64,
    /// Messages that were duplicates, or older than their row.
    pub skipped: u64,
    /// Changes that could not be applied, and marked their row incomplete.
    pub missed: u64,
    /// Messages kept as dead letters.
    pub dead_letters: u64,
    /// Records that are no changes, by kind.
    pub notices: BTreeMap<Notice, u64>,
    /// Values that did not fit their typed column, which is null for them.
    pub misfits: u64,
    /// Documents fetched from the source.
    pub refetched: u64,
    /// Rows and tombstones removed because a snapshot did not show them.
    pub swept: u64,
    /// Commits that were repeated because another worker had written first.
    pub conflicts: u64,
    /// Rows that are incomplete now, counted up to 1,000 in each table.
    pub incomplete_rows: u64,
    /// Rows that the sink stores and cannot index now.
    pub unindexed_rows: u64,
    /// Lanes that have lost messages, and that no snapshot has made whole again.
    pub broken_lanes: u64,
    /// Lanes whose messages are held because an earlier one has not come.
    pub waiting_lanes: u64,
    /// Calls that the sink has failed, or has left unanswered for ten seconds.
    pub waiting_for_sink: u64,
}

impl Status {
    /// Whether the sink answers and no message is known to be missing.
    pub fn is_healthy(&self) -> bool {
        self.waiting_for_sink == 0 && self.waiting_lanes == 0 && self.broken_lanes == 0
    }
}

/// Answers health probes for a worker.
#[derive(Clone, Debug)]
pub struct Monitor(pub(crate) watch::Receiver<Status>);

impl Monitor {
    /// Whether the worker has not stopped. A quiet input or a sink that is away leave it live, since a restart cures
    /// neither.
    pub fn is_live(&self) -> bool {
        self.0.has_changed().is_ok()
    }

    /// Whether it is live, the sink answers, and no message is known to be missing.
    pub fn is_healthy(&self) -> bool {
        self.is_live() && self.0.borrow().is_healthy()
    }

    /// Its counts.
    pub fn status(&self) -> Status {
        self.0.borrow().clone()
    }
}

/// What one commit adds to a [`Status`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) applied: u64,
    pub(crate) skipped: u64,
    pub(crate) missed: u64,
    pub(crate) misfits: u64,
}
