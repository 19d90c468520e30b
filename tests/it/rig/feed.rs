//! A worker in this process, whose input the test writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use deltaline_apply::input::{Delivery, Input, InputError};
use deltaline_apply::{Status, Worker};
use deltaline_envelope::Record;
use tokio::sync::mpsc;

use super::{Result, Running};

pub struct Feed {
    pub worker: Running<Status>,
    batches: mpsc::UnboundedSender<Vec<Delivery>>,
    sent: usize,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    taken: AtomicUsize,
    acked: AtomicUsize,
}

struct Channel(mpsc::UnboundedReceiver<Vec<Delivery>>, Arc<Counts>);

impl Feed {
    pub fn start(worker: Worker) -> Self {
        let ((batches, receiver), counts) = (mpsc::unbounded_channel(), Arc::<Counts>::default());
        let input = Channel(receiver, counts.clone());
        let worker = Running::start(worker.status(), |shutdown| worker.run(input, shutdown));
        Self { worker, batches, sent: 0, counts }
    }

    /// Offers one batch.
    pub fn send(&mut self, records: impl IntoIterator<Item = impl Into<Record>>) {
        let delivery = |record| {
            let counts = self.counts.clone();
            Delivery { record, ack: Some(Box::new(move || _ = counts.acked.fetch_add(1, Ordering::SeqCst))) }
        };
        let batch: Vec<_> = records.into_iter().map(Into::into).map(delivery).collect();
        self.sent += batch.len();
        // If the worker has ended, the next wait says why.
        let _ = self.batches.send(batch);
    }

    /// Offers one batch, and waits until it and all before it are acknowledged.
    pub async fn apply(&mut self, records: impl IntoIterator<Item = impl Into<Record>>) -> Result<()> {
        self.send(records);
        self.drained().await
    }

    /// The deadline is for the next ack, since a batch may have scores of indices to create.
    pub async fn drained(&mut self) -> Result<()> {
        while let before = self.acked()
            && before != self.sent
        {
            self.worker.until("every ack", |_| self.counts.acked.load(Ordering::SeqCst) != before).await?;
        }
        Ok(())
    }

    /// How many messages the worker has asked for.
    pub fn taken(&self) -> usize {
        self.counts.taken.load(Ordering::SeqCst)
    }

    pub fn acked(&self) -> usize {
        self.counts.acked.load(Ordering::SeqCst)
    }

    /// Ends the input. The worker then gives up on missing messages, sweeps, and ends.
    pub async fn finish(self) -> Result<Status> {
        drop(self.batches);
        self.worker.end().await
    }
}

#[async_trait]
impl Input for Channel {
    async fn next(&mut self) -> Result<Option<Vec<Delivery>>, InputError> {
        Ok(self.0.recv().await.inspect(|batch| _ = self.1.taken.fetch_add(batch.len(), Ordering::SeqCst)))
    }
}
