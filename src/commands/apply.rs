//! `deltaline apply`

use anyhow::bail;
use async_trait::async_trait;
use bytes::Bytes;
use deltaline_apply::input::pubsub::PubSubInput;
use deltaline_apply::input::{FileInput, Input};
use deltaline_apply::{Config, Sink, SourceError, Worker};
use deltaline_envelope::{Endpoint, Key, Namespace, Origin};
use deltaline_producer::Source;
use tokio_util::sync::CancellationToken;

use super::Place;
use crate::arguments::{Apply, Ending, Landing};
use crate::config::TableNames;
use crate::report::{Report, worker_line};

const DEFAULT_SINK: &str = "sqlite:deltaline.db";

pub async fn apply(
    arguments: Apply,
    tables: TableNames,
    report: &Report,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let (mut subscriptions, mut files) = (Vec::new(), Vec::new());
    for input in &arguments.input {
        match Place::parse("--from", input)? {
            Place::PubSub(subscription) => subscriptions.push(subscription),
            Place::File(path) => files.push(path),
        }
    }
    if !subscriptions.is_empty() && !files.is_empty() {
        bail!("--from takes subscriptions or files, not both, since their changes have no common order");
    } else if !subscriptions.is_empty() && arguments.landing.sink.is_none() {
        bail!("a subscription needs an explicit --to SINK, since its messages are gone once they are applied");
    }
    let files = if files.is_empty() { None } else { Some(FileInput::open(files)?) };

    let mut config = config(&arguments.landing, &arguments.ending, tables);
    config.gap_wait = arguments.gap_wait.unwrap_or(config.gap_wait);
    config.exit_when_idle = arguments.ending.exit_when_idle;
    let mut worker = Worker::new(sink(&arguments.landing).await?, config);
    if let Some(url) = &arguments.source {
        worker = worker.with_source(Refetch(Source::connect(url).await?));
    }
    match files {
        Some(files) => run(worker, files, report, shutdown).await,
        None => run(worker, PubSubInput::connect(&Endpoint::from_env(), &subscriptions).await?, report, shutdown).await,
    }
}

pub(super) async fn run(
    worker: Worker,
    input: impl Input,
    report: &Report,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    tracing::info!("worker started");
    worker_line(&report.worker(worker.status(), worker.run(input, shutdown)).await?, "worker stopped");
    Ok(())
}

pub(super) async fn sink(landing: &Landing) -> anyhow::Result<Box<dyn Sink>> {
    if landing.sink.is_none() {
        tracing::info!(sink = DEFAULT_SINK, "writing to the default sink");
    }
    Ok(deltaline_sinks::connect(&landing.sink.clone().unwrap_or(DEFAULT_SINK.into())).await?)
}

pub(super) fn config(landing: &Landing, ending: &Ending, tables: TableNames) -> Config {
    let mut config = Config::default();
    config.table_names = tables;
    config.adopt.clone_from(&landing.adopt);
    config.writers = landing.writers.unwrap_or(config.writers);
    config.cache_bytes = landing.cache_mb.map_or(config.cache_bytes, |megabytes| u64::from(megabytes) << 20);
    config.drain = ending.drain.unwrap_or(config.drain);
    config
}

/// The producer's reader, as the worker's way back to the source.
pub(super) struct Refetch(pub(super) Source);

#[async_trait]
impl deltaline_apply::Source for Refetch {
    async fn origin(&self, namespace: &Namespace) -> Result<Origin, SourceError> {
        Ok(self.0.origin(namespace).await?)
    }

    async fn fetch(&self, namespace: &Namespace, keys: &[Key]) -> Result<Vec<Bytes>, SourceError> {
        Ok(self.0.fetch(namespace, keys).await?)
    }
}
