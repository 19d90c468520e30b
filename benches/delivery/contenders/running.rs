//! A worker in the benchmark's own process, timed from its first message to its last acknowledgement.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use deltaline_apply::input::{Delivery, Input, InputError};
use deltaline_apply::{Config, Status, Worker};
use deltaline_envelope::Record;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;

use crate::TIME_LIMIT;
use crate::measurement::Measurement;

/// The messages that a worker is handed at a time.
const PULL: usize = 1000;

/// A worker in this process.
pub struct Running {
    batches: mpsc::UnboundedSender<Vec<Delivery>>,
    task: JoinHandle<Result<Status, deltaline_apply::Error>>,
}

struct Channel(mpsc::UnboundedReceiver<Vec<Delivery>>);

#[async_trait]
impl Input for Channel {
    async fn next(&mut self) -> Result<Option<Vec<Delivery>>, InputError> {
        Ok(self.0.recv().await)
    }
}

impl Running {
    /// Starts a worker on the sink at `url`.
    pub async fn start(url: &str) -> Result<Self> {
        let (batches, receiver) = mpsc::unbounded_channel();
        let worker = Worker::new(deltaline_sinks::connect(url).await?, Config::default());
        Ok(Self { batches, task: tokio::spawn(worker.run(Channel(receiver), Default::default())) })
    }

    /// Times these messages until the last is acknowledged.
    pub async fn apply(&mut self, records: Vec<impl Into<Record>>) -> Result<Measurement> {
        let (events, acks) = (records.len() as u32, Arc::new(Semaphore::new(0)));
        let mut deliveries = records.into_iter().map(|record| {
            let acks = acks.clone();
            Delivery { record: record.into(), ack: Some(Box::new(move || acks.add_permits(1))) }
        });
        let batches: Vec<Vec<_>> =
            (0..deliveries.len().div_ceil(PULL)).map(|_| deliveries.by_ref().take(PULL).collect()).collect();
        let started = Instant::now();
        // If the worker has ended, the wait below says why.
        batches.into_iter().for_each(|batch| _ = self.batches.send(batch));
        tokio::select! {
            acked = tokio::time::timeout(TIME_LIMIT, acks.acquire_many(events)) => drop(acked??),
            ended = &mut self.task => anyhow::bail!("the worker ended early: {:?}", ended??),
        }
        Ok(Measurement { events: events.into(), elapsed: started.elapsed(), usage: None })
    }

    /// Ends the worker, and fails unless it applied everything.
    pub async fn finish(self) -> Result<Status> {
        drop(self.batches);
        let status = self.task.await??;
        ensure!(status.is_healthy() && status.missed + status.dead_letters == 0, "{status:?}");
        Ok(status)
    }
}
