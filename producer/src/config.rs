//! What a producer captures, and its bounds.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use deltaline_envelope::Namespace;

use crate::format::Format;
use crate::state::Location;
use crate::{Error, Filter, Pattern, Patterns, Pipeline, Split};

/// A producer's settings. [`Config::new`] gives the defaults.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Collections to capture, which must exist at the first start.
    pub collections: BTreeSet<Namespace>,
    /// Selects more collections, now and whenever they appear.
    pub patterns: Patterns,
    /// The lanes that this producer sends, where several split the collections.
    pub split: Split,
    /// The whole documents that come with a change.
    pub images: Images,
    /// Captures only the documents that match. One that ceases to match is deleted.
    pub filter: Option<Filter>,
    /// Stages that MongoDB applies to the change events.
    pub pipeline: Pipeline,
    /// When the producer takes snapshots unasked.
    pub snapshot_mode: SnapshotMode,
    /// Unless this is empty, the first snapshot and that of [`SnapshotMode::Always`] are only of collections that match.
    pub snapshot_include: Vec<Pattern>,
    /// The most documents a second that a snapshot reads from one collection.
    pub snapshot_rate: Option<NonZeroU32>,
    /// How often within 24 hours lost history may heal itself.
    pub max_recoveries: u32,
    /// A collection whose inserts are Debezium's signals.
    pub signal_collection: Option<Namespace>,
    /// What a drop or a rename does to the sinks.
    pub on_drop: DropPolicy,
    /// How a broken stream is reopened.
    pub retry: Retry,
    /// The most events in one reply from MongoDB.
    pub batch_events: NonZeroU32,
    /// How long MongoDB holds a request when there is no change.
    pub max_await: Duration,
    /// How many messages may await confirmation. The markers that end a snapshot go together.
    pub queue_events: Option<NonZeroU32>,
    /// The envelopes' `source.name`, which Debezium calls `topic.prefix`.
    pub name: String,
    /// The form of what is sent.
    pub format: Format,
    /// Where the checkpoint is kept.
    pub state: Location,
    /// Wait while another process has the state folder, instead of failing. For a bucket, a producer always waits.
    pub standby: bool,
    /// Debezium's offset file, from which a producer with no checkpoint takes over.
    pub debezium_offsets: Option<PathBuf>,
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
            patterns: Patterns::default(),
            split: Split::WHOLE,
            images: Images::default(),
            filter: None,
            pipeline: Pipeline::default(),
            snapshot_mode: SnapshotMode::default(),
            snapshot_include: Vec::new(),
            snapshot_rate: None,
            max_recoveries: 3,
            signal_collection: None,
            on_drop: DropPolicy::default(),
            retry: Retry::default(),
            batch_events: const { NonZeroU32::new(4096).unwrap() },
            max_await: Duration::from_millis(200),
            queue_events: None,
            name: Self::NAME.into(),
            format: Format::default(),
            state: Location::default(),
            standby: false,
            debezium_offsets: None,
            exit_when_idle: None,
            queue_bytes: const { NonZeroU32::new(24 << 20).unwrap() },
            chunk_documents: const { NonZeroU32::new(4096).unwrap() },
            heartbeat: Duration::from_secs(600),
            drain: Duration::from_secs(10),
        }
    }

    /// Whether it names this collection, or its patterns select it.
    pub(crate) fn selects(&self, namespace: &Namespace) -> bool {
        self.collections.contains(namespace) || self.patterns.select(namespace)
    }

    /// The images that MongoDB is asked for: those that are sent, and those that the filter needs.
    pub(crate) fn images_read(&self) -> Images {
        match &self.filter {
            Some(filter) if filter.needs_images() => Images { before: true, after: After::PostImage },
            _ => self.images,
        }
    }

    pub(crate) fn snapshots_at_start(&self, namespace: &Namespace) -> bool {
        let included = self.snapshot_include.iter().any(|pattern| pattern.matches(namespace.as_str()));
        self.snapshot_mode != SnapshotMode::NoData && (included || self.snapshot_include.is_empty())
    }

    /// A fingerprint of which documents of a collection are sent. `None` stands for all.
    pub(crate) fn selection(&self) -> Option<String> {
        let filter = self.filter.as_ref().map(|filter| filter.query().to_vec().unwrap_or_default());
        let hash = xxhash_rust::xxh3::xxh3_64(filter.as_deref().unwrap_or_default());
        (filter.is_some() || self.split != Split::WHOLE).then(|| format!("{} {hash:016x}", self.split))
    }
}

/// Text that is not a value of its setting. The message says what is expected.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(pub(crate) String);

/// The whole documents that come with a change. The default is none: an update is a delta.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Images {
    /// Whether an update, a replacement and a delete carry the document as it was before.
    pub before: bool,
    /// What an update carries besides its delta.
    pub after: After,
}

/// What an update says of the document after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum After {
    /// Only the delta.
    #[default]
    Delta,
    /// The document exactly as the update left it. From MongoDB 6.0.
    PostImage,
    /// The document as it is when the change is read, which may be later.
    Lookup,
}

/// When a producer takes snapshots unasked. The names are Debezium's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SnapshotMode {
    /// When it first captures a collection.
    #[default]
    Initial,
    /// As `Initial`, and it ends with the snapshots.
    InitialOnly,
    /// Never: it sends changes only.
    NoData,
    /// At every start, and after lost history.
    Always,
    /// As `Initial`, and after lost history.
    WhenNeeded,
}

impl SnapshotMode {
    /// Whether lost history is healed by new snapshots.
    pub(crate) fn recovers(self) -> bool {
        matches!(self, Self::WhenNeeded | Self::Always)
    }
}

/// What happens when a captured collection is dropped, renamed away, or replaced by a rename.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DropPolicy {
    /// Its rows leave the sinks.
    #[default]
    Follow,
    /// The sinks keep its rows.
    Keep,
    /// The producer stops before the event.
    Stop,
}

/// How a broken stream is reopened. The pause doubles from `delay` up to `max_delay`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// How many attempts in a row may follow a failure.
    pub attempts: Attempts,
    /// The first pause.
    pub delay: Duration,
    /// The longest pause.
    pub max_delay: Duration,
}

/// A limit on retries, written `forever`, `never` or as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempts {
    /// No limit.
    Forever,
    /// At most so many.
    Times(u32),
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: Attempts::Forever, delay: Duration::from_millis(50), max_delay: Duration::from_secs(3) }
    }
}

impl Retry {
    /// Makes a call again for as long as MongoDB is away and attempts are left.
    pub(crate) async fn run<T, F>(self, call: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let retrying = backon::Retryable::retry(call, self.pauses());
        retrying.when(|error| matches!(error, Error::Unreachable(_))).await
    }

    /// The pauses before each attempt. They end where the attempts do.
    pub(crate) fn pauses(self) -> impl Iterator<Item = Duration> + Send + Sync + Unpin {
        let builder = backon::ExponentialBuilder::new().with_jitter();
        let builder = builder.with_min_delay(self.delay).with_max_delay(self.max_delay.max(self.delay));
        backon::BackoffBuilder::build(match self.attempts {
            Attempts::Forever => builder.without_max_times(),
            Attempts::Times(times) => builder.with_max_times(times as usize),
        })
    }
}

impl FromStr for Attempts {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let named = one_of(text, &[("forever", Self::Forever), ("never", Self::Times(0))]);
        named.or(text.parse().map(Self::Times)).map_err(|_| SettingError("expected forever, never or a number".into()))
    }
}

impl FromStr for After {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        one_of(text, &[("delta", Self::Delta), ("post_image", Self::PostImage), ("lookup", Self::Lookup)])
    }
}

impl FromStr for SnapshotMode {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let modes = [
            ("initial", Self::Initial),
            ("initial_only", Self::InitialOnly),
            ("no_data", Self::NoData),
            ("always", Self::Always),
            ("when_needed", Self::WhenNeeded),
        ];
        one_of(text, &modes)
    }
}

impl FromStr for DropPolicy {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        one_of(text, &[("follow", Self::Follow), ("keep", Self::Keep), ("stop", Self::Stop)])
    }
}

/// Letter case does not matter, and a hyphen counts as an underscore.
pub(crate) fn one_of<T: Copy>(text: &str, values: &[(&str, T)]) -> Result<T, SettingError> {
    let text = text.to_lowercase().replace('-', "_");
    values.iter().find(|(name, _)| *name == text).map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = values.iter().map(|&(name, _)| name).collect();
        SettingError(format!("expected one of {}", names.join(", ")))
    })
}
