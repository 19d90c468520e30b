//! What is done with the dead letters of a sink.

use clap::{Args, Subcommand};
use deltaline_envelope::Secret;
use deltaline_producer::Filter;

use super::{Fields, ONLY_FLAGS};

#[derive(Args)]
pub struct DeadLetters {
    #[command(subcommand)]
    pub action: LetterAction,
    /// postgres://…, clickhouse+http[s]://…, elasticsearch+http[s]://… or sqlite:FILE [default: sqlite:deltaline.db]
    #[arg(long = "to", alias = "sink", value_name = "SINK", global = true)]
    pub sink: Option<Secret>,
    /// Print a line of JSON for each
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum LetterAction {
    /// List the dead letters with their reasons
    #[command(after_help = "Example:\n  deltaline dead-letters list --to postgres://localhost/shop")]
    List {
        /// Only those that were meant for this table
        #[arg(long, value_name = "NAME", help_heading = ONLY_FLAGS)]
        table: Option<String>,
    },
    /// Print one dead letter with its message
    #[command(
        after_help = "Example:\n  deltaline dead-letters show 5f0c27d1a3b84e6f9d12c07b6e4a8f31 --to postgres://localhost/shop"
    )]
    Show {
        /// Its id, as `list` gives it
        #[arg(help_heading = ONLY_FLAGS)]
        id: String,
    },
    /// Try dead letters again, and drop those that are resolved. Exits 1 if any is not
    #[command(
        after_help = "Example:\n  deltaline dead-letters retry --all --source mongodb://localhost --to postgres://localhost/shop"
    )]
    Retry(Box<Retry>),
    /// Remove dead letters for good
    #[command(after_help = "Example:\n  deltaline dead-letters drop --table orders --to postgres://localhost/shop")]
    Drop(LetterChoice),
    /// List the rows that have missed a change
    #[command(after_help = "Example:\n  deltaline dead-letters incomplete --to postgres://localhost/shop")]
    Incomplete,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct LetterChoice {
    /// Their ids, as `list` gives them
    #[arg(value_name = "ID", help_heading = ONLY_FLAGS)]
    pub ids: Vec<String>,
    /// All that were meant for this table
    #[arg(long, value_name = "NAME", help_heading = ONLY_FLAGS)]
    pub table: Option<String>,
    /// All that the sink has
    #[arg(long, help_heading = ONLY_FLAGS)]
    pub all: bool,
}

#[derive(Args)]
pub struct Retry {
    #[command(flatten)]
    pub choice: LetterChoice,
    /// The MongoDB connection string, with which documents are fetched as they are now
    #[arg(long, value_name = "MONGODB_URI")]
    pub source: Option<Secret>,
    /// The producer's --filter, so that no document that it leaves out is fetched
    #[arg(long, value_name = "JSON")]
    pub filter: Option<Filter>,
    #[command(flatten)]
    pub fields: Fields,
    /// The fields that make the key of a Debezium change that comes without one
    #[arg(long, value_name = "FIELD", num_args = 1.., value_delimiter = ',')]
    pub key: Vec<String>,
    /// Apply a MongoDB update whose `after` has no _id as a delta, instead of refusing it
    #[arg(long)]
    pub partial_after: bool,
}
