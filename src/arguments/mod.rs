//! The command line. A field's name is its key in the config file and, in capitals after `DELTALINE_`, its variable.

mod admin;
mod apply;
mod checkpoint;
mod doctor;
mod letters;
mod produce;
mod send;
mod snapshot;
mod tail;
mod verify;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};
use deltaline_envelope::{Namespace, PubSubName};
use tracing::Level;

use crate::commands::Command;

pub use admin::{Admin, Listen, Service};
pub use apply::{Apply, Landing};
pub use checkpoint::{Checkpoint, CheckpointAction, StateChange};
pub use doctor::Doctor;
pub use letters::{DeadLetters, LetterAction, LetterChoice, Retry};
pub use produce::{Capture, Produce, Selection};
pub use send::{DebeziumFile, DropIn, Fields, Sending};
pub use snapshot::Snapshot;
pub use tail::Tail;
pub use verify::{BackgroundVerify, Verify};

/// The heading of the flags that say what to destroy, which therefore have no variable and no key.
pub const ONLY_FLAGS: &str = "Only on the command line";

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
    /// text, or json as Cloud Logging reads it
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Sync {
    #[command(flatten)]
    pub capture: Capture,
    #[command(flatten)]
    pub landing: Landing,
    #[command(flatten)]
    pub fields: Fields,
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
pub struct Ending {
    /// End with status 0 once all is confirmed and no change has come for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub exit_when_idle: Option<Duration>,
    /// How long a shutdown waits for what is under way [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub drain: Option<Duration>,
}

/// Parses a flag that takes a number of seconds.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, such as 5 or 0.5")
}
