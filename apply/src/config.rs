//! A worker's settings.

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroU32};
use std::time::Duration;

use deltaline_envelope::{Namespace, Origin};

/// A worker's settings. The defaults are safe.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The table of each collection that is not to be named after the collection.
    pub table_names: BTreeMap<Namespace, String>,
    /// Other clusters whose snapshots may replace a table's rows. [`Error::OtherCluster`](crate::Error) names one.
    pub adopt: Vec<Origin>,
    /// How many batches are written at once. Each writer has lanes of its own.
    pub writers: NonZeroU8,
    /// The bound on cached bases.
    pub cache_bytes: u64,
    /// The bound on messages that are received and not yet committed. One larger message goes alone.
    pub queue_bytes: NonZeroU32,
    /// How long a lane's later messages wait for a missing one before that is a break. It must outlast a lease.
    pub gap_wait: Duration,
    /// End once everything is committed and no change has come for this long.
    pub exit_when_idle: Option<Duration>,
    /// How long a shutdown waits for the sink.
    pub drain: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            table_names: BTreeMap::new(),
            adopt: Vec::new(),
            writers: const { NonZeroU8::new(4).unwrap() },
            cache_bytes: 256 << 20,
            queue_bytes: const { NonZeroU32::new(48 << 20).unwrap() },
            gap_wait: Duration::from_secs(60),
            exit_when_idle: None,
            drain: Duration::from_secs(10),
        }
    }
}
