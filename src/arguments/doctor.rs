//! What `doctor` checks.

use clap::Args;
use deltaline_envelope::{Namespace, Origin, Region, Secret};
use deltaline_producer::SnapshotMode;
use deltaline_producer::format::Ordering;

use super::Selection;

/// The keys are those of the other commands, so that their config file has all that is needed.
#[derive(Args)]
pub struct Doctor {
    /// The MongoDB connection string
    #[arg(long, value_name = "MONGODB_URI")]
    pub source: Option<Secret>,
    /// The collections to capture
    #[arg(long, value_name = "DB.COLL", num_args = 1..)]
    pub collection: Vec<Namespace>,
    /// Where the checkpoint is kept: a folder, or gs://BUCKET/PATH [default: ./deltaline-state]
    #[arg(long, value_name = "PLACE")]
    pub state: Option<Secret>,
    /// The producer's ordering: lane or document [default: lane]
    #[arg(long, value_name = "KIND")]
    pub ordering: Option<Ordering>,
    /// The producer's snapshot mode [default: initial]
    #[arg(long, value_name = "MODE")]
    pub snapshot_mode: Option<SnapshotMode>,
    /// pubsub://PROJECT/TOPIC, which may hold {db} and {collection}
    #[arg(long = "topic", value_name = "TOPIC")]
    pub output: Option<Secret>,
    /// pubsub://PROJECT/SUBSCRIPTION, which may hold {db} and {collection}
    #[arg(long = "subscription", visible_alias = "from", value_name = "SUBSCRIPTION", num_args = 1..)]
    pub input: Vec<Secret>,
    /// The region whose endpoint of Pub/Sub is used
    #[arg(long, value_name = "REGION")]
    pub pubsub_region: Option<Region>,
    /// An emulator of Pub/Sub [default: $PUBSUB_EMULATOR_HOST]
    #[arg(long, value_name = "HOST:PORT")]
    pub pubsub_emulator: Option<String>,
    /// A worker's sink, or the producer's topic
    #[arg(long = "to", alias = "sink", value_name = "SINK")]
    pub sink: Option<Secret>,
    /// The other clusters that the workers let replace a table's rows
    #[arg(long, value_name = "ORIGIN", num_args = 1..)]
    pub adopt: Vec<Origin>,
    /// How long the workers keep a tombstone [default: 35]
    #[arg(long, value_name = "DAYS")]
    pub tombstone_days: Option<u16>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub selection: Selection,
}
