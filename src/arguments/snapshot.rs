//! What `snapshot` asks of a running producer.

use std::num::NonZeroU32;

use clap::Args;
use deltaline_envelope::{Namespace, Secret};
use deltaline_producer::Query;

use super::Admin;

#[derive(Args)]
pub struct Snapshot {
    /// A collection that the producer captures
    #[arg(value_name = "DB.COLL")]
    pub request_collection: Namespace,
    /// Send only the documents that match this query. Such a snapshot removes nothing from the sinks
    #[arg(long = "filter", value_name = "JSON", conflicts_with = "other_action")]
    pub request_filter: Option<Query>,
    /// Read at most this many documents a second [default: the producer's --snapshot-rate]
    #[arg(long = "rate", value_name = "COUNT", conflicts_with = "other_action")]
    pub request_rate: Option<NonZeroU32>,
    /// Count a collection that does not exist as empty, which empties its tables
    #[arg(long, conflicts_with = "other_action")]
    pub allow_missing: bool,
    /// Return once the snapshot has begun, instead of watching it to its end
    #[arg(long, conflicts_with = "other_action")]
    pub detach: bool,
    /// Only watch the snapshot that is under way
    #[arg(long, group = "other_action")]
    pub watch: bool,
    /// Only change the rate of the snapshot that is under way. 0 returns to the producer's setting
    #[arg(long, value_name = "COUNT", group = "other_action")]
    pub throttle: Option<u32>,
    /// End the snapshot that is under way. What it has sent stays
    #[arg(long, group = "other_action")]
    pub cancel: bool,
    /// The producer's state folder, which says where it listens [default: ./deltaline-state]
    #[arg(long, value_name = "PLACE")]
    pub state: Option<Secret>,
    #[command(flatten)]
    pub admin: Admin,
}
