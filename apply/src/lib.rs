//! Applies a change stream to a [`Sink`] so that duplicates, replays and snapshots are harmless.
//!
//! The data's way is [`input`] → `route` (decode, and pick a writer by lane) → `write` (order, gate, fold, commit,
//! ack). Beside it, `upkeep` sweeps after snapshots and refetches incomplete rows.

mod config;
mod error;
pub mod input;
mod lane;
mod route;
pub mod sink;
mod source;
mod status;
mod store;
mod tables;
mod upkeep;
mod worker;
mod write;

pub use config::Config;
pub use deltaline_envelope as envelope;
pub use error::Error;
pub use sink::Sink;
pub use source::{Source, SourceError};
pub use status::Status;
pub use worker::Worker;

/// The pauses between attempts at a server that is away. They never run out.
fn pauses() -> impl Iterator<Item = std::time::Duration> + Send + Sync + Unpin {
    use backon::BackoffBuilder;
    use std::time::Duration;
    let builder = backon::ExponentialBuilder::new().with_jitter().without_max_times();
    builder.with_min_delay(Duration::from_millis(10)).with_max_delay(Duration::from_secs(2)).build()
}
