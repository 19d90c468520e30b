//! Reads MongoDB's change stream, with a snapshot beside it, and sends Debezium-shaped envelopes to an [`Output`].
//!
//! The data's way is `source` → `sequence` → [`output`] → `confirm` → `checkpoint` → [`state`].
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use deltaline_producer::{Config, Producer, Source, output::FileOutput};
//!
//! let source = Source::connect(&"mongodb://localhost".into()).await?;
//! let producer = Producer::open(source, Config::new(["shop.orders".parse()?])).await?;
//! producer.run(FileOutput::append("orders.jsonl".as_ref(), "shop")?, Default::default()).await?;
//! # Ok(()) }
//! ```

mod checkpoint;
mod config;
mod confirm;
mod control;
pub mod debezium;
pub mod doctor;
mod error;
mod filter;
pub mod format;
mod monitor;
mod omission;
pub mod output;
mod producer;
mod query;
mod selection;
mod sequence;
mod source;
mod split;
mod start;
pub mod state;
mod status;
mod tail;

pub use config::{After, Attempts, Config, DropPolicy, Images, Retry, SettingError, SnapshotMode};
pub use control::{Control, Refusal, SnapshotRequest};
pub use error::Error;
pub use filter::Filter;
pub use producer::Producer;
pub use query::{Pipeline, Query};
pub use selection::{Pattern, Patterns};
pub use source::{Scan, Source, Version};
pub use split::Split;
pub use status::{CollectionStatus, Problem, SnapshotEnd, SnapshotProgress, Status};
pub use tail::tail;

/// The pauses between attempts at a server that is away. They never run out.
fn pauses() -> impl Iterator<Item = std::time::Duration> + Send + Sync + Unpin {
    Retry::default().pauses()
}

/// The result of a task that nothing aborts. Its panic becomes the caller's, so that no stage dies unnoticed.
fn joined<T>(task: Result<T, tokio::task::JoinError>) -> T {
    task.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
