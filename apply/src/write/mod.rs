//! Writers. Each has lanes of its own, so batches are committed side by side while every key keeps its order.

mod allotment;
mod bases;
mod batch;
mod cache;
mod fold;
mod gate;
mod hold;
mod moves;
mod parts;
mod pause;
mod table;
mod writer;

use std::sync::Arc;

use deltaline_envelope::{Id, Key, Lane};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::context::Context;
use crate::route::Item;
use crate::tables::Target;
use crate::{Error, SourceError};
pub(crate) use allotment::Allotment;
use cache::Cache;
pub(crate) use gate::NO_REPLAY_MS;
pub(crate) use moves::values_before;
use writer::Writer;

enum Job {
    Write(Arc<Target>, Vec<Box<Item>>),
    Refetch(Refetch),
    /// Answer when all before this is committed. After the `last` no message will come, so give up on missing ones.
    Flush {
        last: bool,
        done: oneshot::Sender<()>,
    },
}

struct Refetch {
    target: Arc<Target>,
    epoch: u16,
    rows: Vec<(Id, Key)>,
    done: oneshot::Sender<Result<(), SourceError>>,
}

/// The way to the writers. They end when every clone is dropped and their queues are committed.
///
/// A send fails only after a writer has failed, and its error then ends the worker.
#[derive(Clone)]
pub(crate) struct Writers(Vec<mpsc::UnboundedSender<Job>>);

impl Writers {
    pub(crate) fn start(context: &Arc<Context>, tasks: &mut JoinSet<Result<(), Error>>) -> Self {
        let allotment = context.allotment;
        let start = |_| {
            let (sender, jobs) = mpsc::unbounded_channel();
            tasks.spawn(Writer::new(context.clone(), Cache::new(allotment.cache_bytes)).run(jobs));
            sender
        };
        Self((0..allotment.writers).map(start).collect())
    }

    fn index(&self, lane: Lane) -> usize {
        lane.index() % self.0.len()
    }

    /// Wakes each writer once, however many of the items are its own.
    pub(crate) fn write(&self, target: &Arc<Target>, items: impl IntoIterator<Item = Box<Item>>) {
        let items = items.into_iter();
        let share = items.size_hint().0 * 5 / 4 / self.0.len();
        let mut shares: Vec<_> = self.0.iter().map(|_| Vec::with_capacity(share)).collect();
        items.for_each(|item| shares[self.index(item.lane)].push(item));
        for (writer, items) in self.0.iter().zip(shares).filter(|(_, items)| !items.is_empty()) {
            let _ = writer.send(Job::Write(target.clone(), items));
        }
    }

    /// Has each row fetched by its own writer. No delta can then slip in between the read and its commit, which
    /// would keep a busy row incomplete for ever.
    pub(crate) async fn refetch(
        &self,
        target: &Arc<Target>,
        epoch: u16,
        rows: &[(Id, Key)],
    ) -> Result<(), SourceError> {
        let ask = |(index, writer): (usize, &mpsc::UnboundedSender<Job>)| {
            let rows = rows.iter().filter(|(id, _)| self.index(Lane::of(id)) == index).cloned().collect();
            let (done, answer) = oneshot::channel();
            let _ = writer.send(Job::Refetch(Refetch { target: target.clone(), epoch, rows, done }));
            answer
        };
        let answers = futures::future::join_all(self.0.iter().enumerate().map(ask)).await;
        answers.into_iter().flatten().collect()
    }

    /// Waits until all that has been written so far is committed, but for what follows a gap.
    pub(crate) async fn flush(&self) {
        self.wait(false).await;
    }

    pub(crate) async fn finish(&self) {
        self.wait(true).await;
    }

    async fn wait(&self, last: bool) {
        let ask = |writer: &mpsc::UnboundedSender<Job>| {
            let (done, answer) = oneshot::channel();
            let _ = writer.send(Job::Flush { last, done });
            answer
        };
        futures::future::join_all(self.0.iter().map(ask)).await;
    }
}
