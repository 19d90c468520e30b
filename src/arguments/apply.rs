//! What a worker reads, and where it writes.

use std::num::NonZeroU8;
use std::time::Duration;

use clap::Args;
use deltaline_envelope::{Origin, Secret};

use super::{Ending, seconds};

#[derive(Args)]
pub struct Apply {
    /// pubsub://PROJECT/SUBSCRIPTION, a file, or - for standard input
    #[arg(long = "from", value_name = "INPUT", required = true, num_args = 1..)]
    pub input: Vec<Secret>,
    /// The MongoDB connection string, with which incomplete rows are fetched
    #[arg(long, value_name = "MONGODB_URI")]
    pub source: Option<Secret>,
    /// The producer's --filter, so that no document that it leaves out is fetched
    #[arg(long, value_name = "JSON")]
    pub filter: Option<deltaline_producer::Filter>,
    #[command(flatten)]
    pub fields: super::Fields,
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
pub struct Landing {
    /// postgres://…, clickhouse+http[s]://…, elasticsearch+http[s]://… or sqlite:FILE [default, but not for a subscription: sqlite:deltaline.db]
    #[arg(long = "to", alias = "sink", value_name = "SINK")]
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
    #[command(flatten)]
    pub verifying: super::BackgroundVerify,
}
