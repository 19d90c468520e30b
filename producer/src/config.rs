//! What a producer captures, and its bounds.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use deltaline_envelope::Namespace;

/// A producer's settings. [`Config::new`] gives the defaults.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The collections to capture.
    pub collections: BTreeSet<Namespace>,
    /// The envelopes' `source.name`, which Debezium calls `topic.prefix`.
    pub name: String,
    /// The folder that holds the checkpoint.
    pub state: PathBuf,
    /// End once everything is confirmed and no change has come for this long.
    pub exit_when_idle: Option<Duration>,
    /// How many bytes of messages may await confirmation. One larger message goes alone.
    pub queue_bytes: NonZeroU32,
    /// The most documents in one snapshot read. Large documents get smaller chunks.
    pub chunk_documents: NonZeroU32,
    /// How long a lane may be silent before it gets a heartbeat.
    pub heartbeat: Duration,
    /// How long a shutdown waits for confirmations.
    pub drain: Duration,
}

impl Config {
    /// The default of [`Config::name`].
    pub const NAME: &str = "deltaline";

    /// The defaults, for these collections.
    pub fn new(collections: impl IntoIterator<Item = Namespace>) -> Self {
        Self {
            collections: collections.into_iter().collect(),
            name: Self::NAME.into(),
            state: "deltaline-state".into(),
            exit_when_idle: None,
            queue_bytes: const { NonZeroU32::new(24 << 20).unwrap() },
            chunk_documents: const { NonZeroU32::new(4096).unwrap() },
            heartbeat: Duration::from_secs(600),
            drain: Duration::from_secs(10),
        }
    }
}
