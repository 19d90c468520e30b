//! The sections. Each starts servers of its own.

mod delivery;
mod fifty;
mod forms;
mod inbox;
mod latency;
mod matrix;
mod modes;
mod outputs;
mod shapes;
mod sinks;
mod testkit;
mod verify;
mod workers;

use anyhow::Result;
use deltaline_testkit::Deliveries;

use crate::page::Results;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Section {
    /// The delivery workload: the stream, a snapshot, the start, `apply` and `sync`
    Delivery,
    /// Each output of the producer, and publishing with a delay
    Outputs,
    /// Each capture mode with images
    Modes,
    /// Other shapes of stream, each at two sizes
    Shapes,
    /// Fifty collections in one process
    Fifty,
    /// From a commit in MongoDB to a row in Postgres
    Latency,
    /// One to eight workers on one subscription
    Workers,
    /// Decoding, gating and folding each input form
    Forms,
    /// Each input form into each sink
    Matrix,
    /// A counting handler with the Postgres inbox
    Inbox,
    /// A worker on Postgres, beside the bare calls
    Postgres,
    /// The same on SQLite
    Sqlite,
    /// The same on ClickHouse
    Clickhouse,
    /// The same on Elasticsearch
    Elasticsearch,
    /// Finding one changed value in Postgres, beside a bare scan of each side
    Verify,
    /// The testkit's check of Postgres
    Testkit,
}

impl Section {
    pub async fn run(self, documents: u32) -> Result<Results> {
        let part = |parts| Deliveries::new(documents.div_ceil(parts));
        match self {
            Self::Delivery => delivery::run(part(1)).await,
            Self::Outputs => outputs::run(documents).await,
            Self::Modes => modes::run(part(10)).await,
            Self::Shapes => shapes::run(documents).await,
            Self::Fifty => fifty::run(documents).await,
            Self::Latency => latency::run().await,
            Self::Workers => workers::run(documents.div_ceil(10)).await,
            Self::Forms => forms::run(part(10)).await,
            Self::Matrix => matrix::run(part(25)).await,
            Self::Inbox => inbox::run(part(10)).await,
            Self::Postgres => sinks::run::<sinks::Postgres>(documents).await,
            Self::Sqlite => sinks::run::<sinks::Sqlite>(documents).await,
            Self::Clickhouse => sinks::run::<sinks::ClickHouse>(documents).await,
            Self::Elasticsearch => sinks::run::<sinks::Elasticsearch>(documents.div_ceil(5)).await,
            Self::Verify => verify::run(Deliveries::new(documents.saturating_mul(4))).await,
            Self::Testkit => testkit::run().await,
        }
    }
}
