//! What `tail` prints.

use std::time::Duration;

use clap::Args;
use deltaline_envelope::{Namespace, Secret};

use super::{Fields, Selection, seconds};

#[derive(Args)]
pub struct Tail {
    /// The MongoDB connection string
    #[arg(long, value_name = "MONGODB_URI")]
    pub source: Secret,
    /// The collections to watch
    #[arg(long, value_name = "DB.COLL", num_args = 1..)]
    pub collection: Vec<Namespace>,
    /// Print the documents that exist, too
    #[arg(long)]
    pub existing: bool,
    /// End with status 0 once no change has come for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub exit_when_idle: Option<Duration>,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub fields: Fields,
}
