//! `deltaline sync`: `produce` and `apply`, joined by a channel.

use std::sync::Arc;

use async_trait::async_trait;
use deltaline_apply::Worker;
use deltaline_apply::input::{Delivery, Input, InputError};
use deltaline_envelope::Message;
use deltaline_producer::Source;
use deltaline_producer::output::{Confirmation, Output, OutputError};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::apply;
use super::produce;
use crate::arguments::Sync;
use crate::config::Tables;
use crate::refetch::Refetch;
use crate::report::Report;

pub async fn sync(arguments: Sync, tables: Tables, report: &Report, shutdown: CancellationToken) -> anyhow::Result<()> {
    let Sync { capture, landing, fields, ending } = &arguments;
    anyhow::ensure!(
        fields.rules().is_empty(),
        "--exclude-field and --rename-field shape Debezium's records, which `sync` does not send; to keep a field out of \
         the sink, write exclude = [\"PATH\"] under [tables.\"DB.COLL\"]"
    );
    let config = produce::config(capture, ending)?;
    let source = Source::connect(&capture.source).await?;
    let Some((mut producer, _notice)) = produce::open(source.clone(), &config, report, &shutdown).await? else {
        return Ok(());
    };
    let mut settings = apply::config(landing, ending, tables);
    if let Some(schedule) = &mut settings.verify {
        anyhow::ensure!(capture.selection.pipeline.is_none(), super::verify::NO_PIPELINE);
        schedule.collections = producer.collections().into_iter().collect();
    }
    let worker = Worker::new(apply::sink(landing).await?, settings).with_source(Refetch::new(
        &source,
        config.filter.as_ref(),
        fields,
    ));
    for namespace in &producer.collections() {
        let confirmed = producer.confirmed(namespace);
        if !worker.can_continue(namespace, &confirmed).await? && !confirmed.is_empty() && producer.start_over(namespace)
        {
            tracing::info!(collection = %namespace, "the sink is empty, or lacks what the checkpoint covers; starting over");
        }
    }

    // The worker commits what the producer has sent, and ends with the channel. Its failure stops the producer.
    let (sender, receiver) = mpsc::unbounded_channel();
    let (stop_producer, stop_worker) = (shutdown.child_token(), CancellationToken::new());
    let produce = async {
        let outcome = produce::run(producer, ToWorker(sender), report, stop_producer.clone()).await;
        if outcome.is_ok() {
            shutdown.cancelled().await;
        }
        stop_worker.cancel();
        outcome
    };
    let apply = async {
        let _guards = (stop_producer.drop_guard_ref(), shutdown.drop_guard_ref());
        apply::run(worker, FromProducer(receiver), report, stop_worker.clone()).await
    };
    let (produced, applied) = tokio::join!(produce, apply);
    applied.and(produced)
}

/// Confirms messages once the worker has committed each of them. The producer bounds what is in the channel.
struct ToWorker(mpsc::UnboundedSender<Vec<Delivery>>);

impl Output for ToWorker {
    fn send(&mut self, messages: Vec<Message>) -> Confirmation {
        let (count, commits) = (messages.len() as u32, Arc::new(Semaphore::new(0)));
        let delivery =
            |message: Message| Delivery { record: message.into(), ack: Some(Box::new(Receipt(Some(commits.clone())))) };
        let _ = self.0.send(messages.into_iter().map(delivery).collect());
        Box::pin(async move {
            commits.acquire_many(count).await.map(drop).map_err(|_| OutputError("the worker stopped".into()))
        })
    }
}

/// Adds a permit when it is acknowledged, and closes the semaphore when it is dropped instead.
struct Receipt(Option<Arc<Semaphore>>);

impl deltaline_apply::input::Ack for Receipt {
    fn ack(mut self: Box<Self>) {
        self.0.take().inspect(|commits| commits.add_permits(1));
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.0.take().inspect(|commits| commits.close());
    }
}

struct FromProducer(mpsc::UnboundedReceiver<Vec<Delivery>>);

#[async_trait]
impl Input for FromProducer {
    async fn next(&mut self) -> Result<Option<Vec<Delivery>>, InputError> {
        Ok(self.0.recv().await)
    }
}
