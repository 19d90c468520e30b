//! What a running producer reports.

use std::time::{Duration, Instant};

use deltaline_envelope::ClusterTime;

/// How long the confirmed position may be unable to move before the producer counts as unhealthy.
pub(crate) const STALL: Duration = Duration::from_secs(10);

/// A producer's progress. The counts cover only what the output has confirmed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// Changes from the stream, in this run.
    pub changes: u64,
    /// Documents from snapshots, in this run.
    pub reads: u64,
    /// Strings in which invalid UTF-8 became U+FFFD, in this run.
    pub replaced: u64,
    /// The time in the oplog up to which everything is confirmed.
    pub confirmed: ClusterTime,
    /// The snapshots that have not ended, added up.
    pub snapshot: Option<SnapshotProgress>,
    /// When the output last confirmed something. An idle stream's empty batches count.
    pub advanced: Option<Instant>,
}

/// How far snapshots have come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SnapshotProgress {
    /// Documents confirmed, over all runs.
    pub read: u64,
    /// MongoDB's estimate of how many there are.
    pub estimated: u64,
}

impl Status {
    /// Whether both the source and the output have answered lately. A quiet source is healthy.
    pub fn is_healthy(&self) -> bool {
        self.advanced.is_some_and(|advanced| advanced.elapsed() < STALL)
    }
}
