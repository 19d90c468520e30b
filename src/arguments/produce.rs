//! What a producer captures, and where it sends it.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::{Arg, Args};
use deltaline_envelope::{Namespace, Secret};
use deltaline_producer::{
    After, Attempts, Config, DropPolicy, Filter, Images, Pattern, Patterns, Pipeline, SnapshotMode, Split,
};

use super::{Ending, Sending, seconds};

#[derive(Args)]
pub struct Produce {
    #[command(flatten)]
    pub capture: Capture,
    /// pubsub://PROJECT/TOPIC (TOPIC may hold {db} and {collection}), a file, or - for standard output
    #[arg(long = "to", value_name = "OUTPUT")]
    pub output: Secret,
    #[command(flatten)]
    pub sending: Box<Sending>,
    #[command(flatten)]
    pub ending: Ending,
}

#[derive(Args)]
pub struct Capture {
    /// The MongoDB connection string of a replica set or a sharded cluster
    #[arg(long, value_name = "MONGODB_URI")]
    pub source: Secret,
    /// The collections to capture
    #[arg(long, value_name = "DB.COLL", num_args = 1..)]
    pub collection: Vec<Namespace>,
    /// Where the checkpoint is kept: a folder, or gs://BUCKET/PATH [default: ./deltaline-state]
    #[arg(long, value_name = "PLACE")]
    pub state: Option<Secret>,
    /// Wait while another producer has the state folder, and then take over. With gs://, a producer always does
    #[arg(long)]
    pub standby: bool,
    /// The envelopes' source.name, which Debezium calls topic.prefix [default: deltaline]
    #[arg(long)]
    pub name: Option<String>,
    /// The most documents in one snapshot read [default: 4096]
    #[arg(long, value_name = "COUNT")]
    pub chunk_documents: Option<NonZeroU32>,
    /// How long a lane may be silent before it gets a heartbeat [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub heartbeat: Option<Duration>,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub snapshots: Snapshots,
    #[command(flatten)]
    pub stream: Stream,
}

#[derive(Args)]
pub struct Selection {
    /// Capture the databases whose whole name matches, with collections that appear later
    #[arg(long, value_name = "REGEX", num_args = 1.., help_heading = "What to capture")]
    pub database: Vec<Pattern>,
    /// Leave out the databases that match
    #[arg(long, value_name = "REGEX", num_args = 1.., help_heading = "What to capture")]
    pub exclude_database: Vec<Pattern>,
    /// Capture the collections whose whole DB.COLL matches, with those that appear later
    #[arg(long, value_name = "REGEX", num_args = 1.., help_heading = "What to capture")]
    pub include: Vec<Pattern>,
    /// Leave out the collections whose DB.COLL matches
    #[arg(long, value_name = "REGEX", num_args = 1.., help_heading = "What to capture")]
    pub exclude: Vec<Pattern>,
    /// Capture only the documents that match this query. One that ceases to match is deleted
    #[arg(long, value_name = "JSON", help_heading = "What to capture")]
    pub filter: Option<Filter>,
    /// Aggregation stages that MongoDB applies to the change events
    #[arg(long, value_name = "JSON", help_heading = "What to capture")]
    pub pipeline: Option<Pipeline>,
    /// Send only part I of N, by hash of _id, where N producers split the collections
    #[arg(long, value_name = "I/N", help_heading = "What to capture")]
    pub split: Option<Split>,
    /// Send each document as it was before the change, too
    #[arg(long, help_heading = "What to capture")]
    pub pre_images: bool,
    /// What an update carries: delta, post_image or lookup [default: delta]
    #[arg(long, value_name = "KIND", help_heading = "What to capture")]
    pub after: Option<After>,
}

#[derive(Args)]
pub struct Snapshots {
    /// initial, initial_only, no_data, always or when_needed [default: initial]
    #[arg(long, value_name = "MODE", help_heading = "Snapshots")]
    pub snapshot_mode: Option<SnapshotMode>,
    /// Take snapshots at the start only of the collections whose DB.COLL matches
    #[arg(long, value_name = "REGEX", num_args = 1.., help_heading = "Snapshots")]
    pub snapshot_include: Vec<Pattern>,
    /// The most documents a second that a snapshot reads from one collection
    #[arg(long, value_name = "COUNT", help_heading = "Snapshots")]
    pub snapshot_rate: Option<NonZeroU32>,
    /// How often in 24 hours lost history may heal itself [default: 3]
    #[arg(long, value_name = "COUNT", help_heading = "Snapshots")]
    pub max_recoveries: Option<u32>,
    /// A collection whose inserts are Debezium's execute-snapshot and stop-snapshot signals
    #[arg(long, value_name = "DB.COLL", help_heading = "Snapshots")]
    pub signal_collection: Option<Namespace>,
    /// After a drop or a rename the sinks follow, keep their rows, or the producer stops: follow, keep or stop [default: follow]
    #[arg(long, value_name = "POLICY", help_heading = "Snapshots")]
    pub on_drop: Option<DropPolicy>,
}

#[derive(Args)]
pub struct Stream {
    /// How often in a row a broken stream is reopened: forever, never or a number [default: forever]
    #[arg(long, value_name = "COUNT", help_heading = "The stream")]
    pub retries: Option<Attempts>,
    /// The pause before the first retry, which then doubles [default: 0.05]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "The stream")]
    pub retry_delay: Option<Duration>,
    /// The longest pause between retries [default: 3]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "The stream")]
    pub retry_max_delay: Option<Duration>,
    /// The most events in one reply from MongoDB [default: 4096]
    #[arg(long, value_name = "COUNT", help_heading = "The stream")]
    pub batch_events: Option<NonZeroU32>,
    /// How long MongoDB holds a request when there is no change [default: 0.2]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "The stream")]
    pub max_await: Option<Duration>,
    /// How many messages may await confirmation [default: as many as --queue-bytes allows]
    #[arg(long, value_name = "COUNT", help_heading = "The stream")]
    pub queue_events: Option<NonZeroU32>,
    /// How many bytes of messages may await confirmation [default: 25165824]
    #[arg(long, value_name = "BYTES", help_heading = "The stream")]
    pub queue_bytes: Option<NonZeroU32>,
}

impl Selection {
    pub fn configure(&self, config: &mut Config) {
        config.patterns = Patterns {
            databases: self.database.clone(),
            exclude_databases: self.exclude_database.clone(),
            include: self.include.clone(),
            exclude: self.exclude.clone(),
        };
        config.filter.clone_from(&self.filter);
        config.pipeline = self.pipeline.clone().unwrap_or_default();
        config.split = self.split.unwrap_or_default();
        config.images = Images { before: self.pre_images, after: self.after.unwrap_or_default() };
    }

    /// Hides the flags that do not choose documents, for a command that reads no stream.
    pub fn only_of_documents(argument: Arg) -> Arg {
        let is_of_stream = ["pipeline", "split", "pre_images", "after"].contains(&argument.get_id().as_str());
        argument.hide(is_of_stream)
    }
}

impl Capture {
    /// Sets what the three groups of flags say.
    pub fn configure(&self, config: &mut Config) {
        let Self { selection, snapshots, stream, .. } = self;
        selection.configure(config);
        config.snapshot_mode = snapshots.snapshot_mode.unwrap_or_default();
        config.snapshot_include.clone_from(&snapshots.snapshot_include);
        config.snapshot_rate = snapshots.snapshot_rate;
        config.max_recoveries = snapshots.max_recoveries.unwrap_or(config.max_recoveries);
        config.signal_collection.clone_from(&snapshots.signal_collection);
        config.on_drop = snapshots.on_drop.unwrap_or_default();

        config.retry.attempts = stream.retries.unwrap_or(config.retry.attempts);
        config.retry.delay = stream.retry_delay.unwrap_or(config.retry.delay);
        config.retry.max_delay = stream.retry_max_delay.unwrap_or(config.retry.max_delay);
        config.batch_events = stream.batch_events.unwrap_or(config.batch_events);
        config.max_await = stream.max_await.unwrap_or(config.max_await);
        config.queue_events = stream.queue_events;
        config.queue_bytes = stream.queue_bytes.unwrap_or(config.queue_bytes);
    }
}
