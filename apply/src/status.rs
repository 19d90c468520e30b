//! What a running worker reports.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use deltaline_envelope::{Change, Namespace, Notice, Op};
use tokio::sync::watch;

use crate::verify::{Progress, Verification};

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
    /// The dead letters that the sink held when it was last asked, if it can count them.
    pub stored_dead_letters: Option<u64>,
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
    /// Why the last of those calls failed, for as long as any waits.
    pub sink_failure: Option<String>,
    /// Why the input cannot be reached, for as long as it cannot.
    pub input_failure: Option<String>,
    /// The tables that have had a message.
    pub tables: BTreeMap<Namespace, TableStatus>,
}

/// One table's share of a [`Status`], whose fields of the same names say more.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableStatus {
    /// Changes that were committed to a row.
    pub applied: u64,
    /// Messages that were duplicates, or older than their row.
    pub skipped: u64,
    /// Changes that marked their row incomplete.
    pub missed: u64,
    /// Bases that were found in the cache.
    pub cache_hits: u64,
    /// Bases that the sink was asked for.
    pub cache_misses: u64,
    /// Rows that are incomplete now, counted up to 1,000.
    pub incomplete_rows: u64,
    /// Rows that the sink stores and cannot index now.
    pub unindexed_rows: u64,
    /// Lanes that have lost messages.
    pub broken_lanes: u64,
    /// How long changes took from the source to the sink.
    pub lag: Lag,
    /// The comparison with the source that is under way.
    pub verifying: Option<Progress>,
    /// The last comparison that any worker has finished.
    pub verified: Option<Verification>,
    /// Why this worker's last comparison could not be finished.
    pub verify_failure: Option<String>,
}

/// The time from the source's commit to the sink's, taken for the oldest change of each commit. It compares the clocks
/// of two machines. Snapshot reads do not count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lag {
    /// The commits within each of [`Lag::BOUNDS`] and not the one before, and then those beyond all.
    pub commits: [u64; Self::BOUNDS.len() + 1],
    /// The lags of all commits, added up.
    pub sum: Duration,
    /// The lag of the latest commit, and when that was made.
    pub latest: Option<(Duration, Instant)>,
}

impl Lag {
    /// The upper bounds of the histogram, in seconds.
    pub const BOUNDS: [f64; 13] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0, 21600.0];

    fn observe(&mut self, source_ms: u64) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let lag = now.saturating_sub(Duration::from_millis(source_ms));
        self.commits[Self::BOUNDS.partition_point(|&bound| bound < lag.as_secs_f64())] += 1;
        self.sum = self.sum.saturating_add(lag);
        self.latest = Some((lag, Instant::now()));
    }
}

impl Status {
    /// Whether the input and the sink answer, and no message is known to be missing.
    pub fn is_healthy(&self) -> bool {
        self.input_failure.is_none() && self.waiting_for_sink == 0 && self.waiting_lanes == 0 && self.broken_lanes == 0
    }

    pub(crate) fn table(&mut self, namespace: &Namespace) -> &mut TableStatus {
        self.tables.entry(namespace.clone()).or_default()
    }

    pub(crate) fn add_breaks(&mut self, namespace: &Namespace, lanes: i64) {
        let table = self.table(namespace);
        table.broken_lanes = table.broken_lanes.saturating_add_signed(lanes);
        self.broken_lanes = self.tables.values().map(|table| table.broken_lanes).sum();
    }

    /// Counts a commit that has just been made.
    pub(crate) fn add(&mut self, namespace: &Namespace, tally: &Tally) {
        self.applied += tally.applied;
        self.skipped += tally.skipped;
        self.missed += tally.missed;
        self.misfits += tally.misfits;
        let table = self.table(namespace);
        table.applied += tally.applied;
        table.skipped += tally.skipped;
        table.missed += tally.missed;
        table.cache_hits += tally.cache_hits;
        table.cache_misses += tally.cache_misses;
        if let Some(source_ms) = tally.oldest_source_ms {
            table.lag.observe(source_ms);
        }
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

    /// Whether it is live, the input and the sink answer, and no message is known to be missing.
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
    pub(crate) cache_hits: u64,
    pub(crate) cache_misses: u64,
    oldest_source_ms: Option<u64>,
}

impl Tally {
    /// Takes note of when the source made a change that came from the input.
    pub(crate) fn time(&mut self, change: &Change) {
        if let (Ok(source_ms @ 1..), false) = (u64::try_from(change.source_ms), change.op == Op::Read) {
            self.oldest_source_ms = Some(self.oldest_source_ms.map_or(source_ms, |oldest| oldest.min(source_ms)));
        }
    }
}
