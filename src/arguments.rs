//! The command line. A field's name is its key in the config file and, in capitals after `DELTALINE_`, its variable.

use std::num::{NonZeroU8, NonZeroU32};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use deltaline_envelope::{Namespace, Origin, PubSubName, Secret};
use tracing::Level;

/// Change data capture from MongoDB, through Google Pub/Sub, into tables that stay equal to the source.
#[derive(Parser)]
#[command(name = "deltaline", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// A TOML file of settings. A flag overrides a variable, and a variable overrides the file
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    pub log_level: Level,
}

#[derive(Subcommand)]
pub enum Command {
    /// Send a snapshot and then every change of MongoDB collections to Pub/Sub or a file
    #[command(
        after_help = "Example:\n  deltaline produce --source mongodb://localhost --collection shop.orders --to pubsub://my-project/orders"
    )]
    Produce(Produce),
    /// Apply Deltaline's or stock Debezium's changes, from Pub/Sub or files, to a sink
    #[command(
        after_help = "Example:\n  deltaline apply --from pubsub://my-project/orders-to-postgres --to postgres://localhost/shop"
    )]
    Apply(Apply),
    /// Keep a sink equal to MongoDB collections, with no broker in between
    #[command(
        after_help = "Example:\n  deltaline sync --source mongodb://localhost --collection shop.orders --to sqlite:shop.db"
    )]
    Sync(Sync),
    /// Create a topic and an ordered subscription, unless they exist
    #[command(
        after_help = "Example:\n  deltaline setup --topic pubsub://my-project/orders --subscription pubsub://my-project/orders-to-postgres"
    )]
    Setup(Setup),
}

#[derive(Args)]
pub struct Produce {
    #[command(flatten)]
    pub capture: Capture,
    /// pubsub://PROJECT/TOPIC (TOPIC may hold {db} and {collection}), a file, or - for standard output
    #[arg(long = "to", value_name = "OUTPUT")]
    pub output: Secret,
    #[command(flatten)]
    pub ending: Ending,
}

#[derive(Args)]
pub struct Apply {
    /// pubsub://PROJECT/SUBSCRIPTION, a file, or - for standard input
    #[arg(long = "from", value_name = "INPUT", required = true, num_args = 1..)]
    pub input: Vec<Secret>,
    /// The MongoDB connection string, with which incomplete rows are fetched
    #[arg(long, value_name = "MONGODB_URI")]
    pub source: Option<Secret>,
    #[command(flatten)]
    pub landing: Landing,
    /// The fields that make the key of a Debezium change that comes without one
    #[arg(long, value_name = "FIELD", num_args = 1.., value_delimiter = ',')]
    pub key: Vec<String>,
    /// Apply a MongoDB update whose `after` has no _id as a delta, instead of refusing it
    #[arg(long)]
    pub partial_after: bool,
    /// Stop at a column that is new upstream, instead of adding it
    #[arg(long)]
    pub refuse_new_columns: bool,
    /// Write null into a column that has vanished upstream, instead of stopping
    #[arg(long)]
    pub keep_dropped_columns: bool,
    /// How long a lane waits for a missing message before that is a break [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub gap_wait: Option<Duration>,
    #[command(flatten)]
    pub ending: Ending,
}

#[derive(Args)]
pub struct Sync {
    #[command(flatten)]
    pub capture: Capture,
    #[command(flatten)]
    pub landing: Landing,
    #[command(flatten)]
    pub ending: Ending,
}

#[derive(Args)]
pub struct Setup {
    /// pubsub://PROJECT/TOPIC, which may hold {db} and {collection}
    #[arg(long = "topic", visible_alias = "to", value_name = "TOPIC")]
    pub output: PubSubName,
    /// pubsub://PROJECT/SUBSCRIPTION, one for each sink. It may hold {db} and {collection}
    #[arg(long = "subscription", visible_alias = "from", value_name = "SUBSCRIPTION", required = true, num_args = 1..)]
    pub input: Vec<PubSubName>,
    /// The collections that fill in {db} and {collection}
    #[arg(long, value_name = "DB.COLL", num_args = 1..)]
    pub collection: Vec<Namespace>,
}

#[derive(Args)]
pub struct Capture {
    /// The MongoDB connection string of a replica set
    #[arg(long, value_name = "MONGODB_URI")]
    pub source: Secret,
    /// The collections to capture
    #[arg(long, value_name = "DB.COLL", required = true, num_args = 1..)]
    pub collection: Vec<Namespace>,
    /// The folder that holds the checkpoint [default: ./deltaline-state]
    #[arg(long, value_name = "DIR")]
    pub state: Option<Secret>,
    /// The envelopes' source.name, which Debezium calls topic.prefix [default: deltaline]
    #[arg(long)]
    pub name: Option<String>,
    /// The most documents in one snapshot read [default: 4096]
    #[arg(long, value_name = "COUNT")]
    pub chunk_documents: Option<NonZeroU32>,
    /// How long a lane may be silent before it gets a heartbeat [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub heartbeat: Option<Duration>,
}

#[derive(Args)]
pub struct Landing {
    /// postgres://…, clickhouse+http[s]://…, elasticsearch+http[s]://… or sqlite:FILE [default, but not for a subscription: sqlite:deltaline.db]
    #[arg(long = "to", value_name = "SINK")]
    pub sink: Option<Secret>,
    /// Let a snapshot from this other cluster replace a table's rows. The error that asks for it gives the value
    #[arg(long, value_name = "ORIGIN", num_args = 1..)]
    pub adopt: Vec<Origin>,
    /// How many batches are written at once [default: 4]
    #[arg(long, value_name = "COUNT")]
    pub writers: Option<NonZeroU8>,
    /// How long a deleted row's tombstone is kept. It must outlast Pub/Sub's retention [default: 35]
    #[arg(long, value_name = "DAYS")]
    pub tombstone_days: Option<u16>,
    /// The bound on cached documents [default: 256]
    #[arg(long, value_name = "MEGABYTES")]
    pub cache_mb: Option<u32>,
}

#[derive(Args)]
pub struct Ending {
    /// End with status 0 once all is confirmed and no change has come for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub exit_when_idle: Option<Duration>,
    /// How long a shutdown waits for what is under way [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub drain: Option<Duration>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, such as 5 or 0.5")
}
