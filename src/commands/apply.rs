//! `deltaline apply`

use std::time::Duration;

use anyhow::{Context, bail};
use deltaline_apply::input::{self, Input};
use deltaline_apply::{Config, Sink, Worker};
use deltaline_envelope::Place;
use deltaline_producer::Source;
use tokio_util::sync::CancellationToken;

use crate::arguments::{Apply, Ending, Landing};
use crate::config::Tables;
use crate::refetch::Refetch;
use crate::report::{Report, worker_line};

pub(super) const DEFAULT_SINK: &str = "sqlite:deltaline.db";

pub async fn apply(
    arguments: Apply,
    tables: Tables,
    report: &Report,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let places: Vec<_> =
        arguments.input.iter().map(Place::parse).collect::<Result<_, _>>().context("--from is wrong")?;
    if arguments.landing.sink.is_none() && places.iter().any(|place| matches!(place, Place::PubSub(_))) {
        bail!("a subscription needs an explicit --to SINK, since its messages are gone once they are applied");
    }
    let mut config = config(&arguments.landing, &arguments.ending, tables);
    config.key = arguments.key;
    config.partial_after = arguments.partial_after;
    config.refuse_new_columns = arguments.refuse_new_columns;
    config.keep_dropped_columns = arguments.keep_dropped_columns;
    config.gap_wait = arguments.gap_wait.unwrap_or(config.gap_wait);
    config.exit_when_idle = arguments.ending.exit_when_idle;

    // Files are opened first, so that a wrong name creates no sink. Subscriptions come last, since they take leases.
    let is_files = places.iter().all(|place| matches!(place, Place::File(_)));
    let files = if is_files { Some(input::open(arguments.input.clone()).await?) } else { None };
    let mut worker = Worker::new(sink(&arguments.landing).await?, config);
    if let Some(url) = &arguments.source {
        let source = Source::connect(url).await?;
        worker = worker.with_source(Refetch::new(&source, arguments.filter.as_ref(), &arguments.fields));
    }
    let input = match files {
        Some(files) => files,
        None => input::open(arguments.input).await?,
    };
    run(worker, input, report, shutdown).await
}

pub(super) async fn run(
    worker: Worker,
    input: impl Input,
    report: &Report,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    tracing::info!("worker started");
    worker_line(&report.worker(worker.status(), Box::pin(worker.run(input, shutdown))).await?, "worker stopped");
    Ok(())
}

pub(super) async fn sink(landing: &Landing) -> anyhow::Result<Box<dyn Sink>> {
    if landing.sink.is_none() {
        tracing::info!(sink = DEFAULT_SINK, "writing to the default sink");
    }
    Ok(deltaline_sinks::connect(landing.sink.clone().unwrap_or(DEFAULT_SINK.into())).await?)
}

pub(super) fn config(landing: &Landing, ending: &Ending, tables: Tables) -> Config {
    let mut config = Config::default();
    config.tables = tables;
    config.adopt.clone_from(&landing.adopt);
    config.writers = landing.writers.unwrap_or(config.writers);
    config.cache_bytes = landing.cache_mb.map_or(config.cache_bytes, |megabytes| u64::from(megabytes) << 20);
    config.verify = landing.verifying.schedule();
    config.tombstone_retention = landing.tombstone_days.map_or(config.tombstone_retention, days);
    config.drain = ending.drain.unwrap_or(config.drain);
    config
}

pub(super) fn days(days: u16) -> Duration {
    Duration::from_secs(u64::from(days) * 24 * 3600)
}
