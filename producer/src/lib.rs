//! Reads MongoDB's change stream, with a snapshot beside it, and sends Debezium-shaped envelopes to an [`Output`].
//!
//! The data's way is `source` → `sequence` → [`output`] → `confirm` → `checkpoint`.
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
mod error;
pub mod output;
mod producer;
mod sequence;
mod source;
mod status;

pub use config::Config;
pub use error::Error;
pub use producer::Producer;
pub use source::Source;
pub use status::{SnapshotProgress, Status};

/// The pauses between attempts at a server that is away. They never run out.
fn pauses() -> impl Iterator<Item = std::time::Duration> + Send + Sync + Unpin {
    use backon::BackoffBuilder;
    use std::time::Duration;
    let builder = backon::ExponentialBuilder::new().with_jitter().without_max_times();
    builder.with_min_delay(Duration::from_millis(50)).with_max_delay(Duration::from_secs(3)).build()
}

/// The result of a task that nothing aborts. Its panic becomes the caller's, so that no stage dies unnoticed.
fn joined<T>(task: Result<T, tokio::task::JoinError>) -> T {
    task.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
