//! One writer's loop: take what is queued, put each lane in order, commit, acknowledge.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use deltaline_envelope::{Decoded, Reading, Record};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::cache::Cache;
use super::table::TableWriter;
use super::{Job, Refetch};
use crate::context::Context;
use crate::route::Item;
use crate::tables::Target;
use crate::{Error, SourceError};

/// How often the sink is asked whether another worker has committed a missing message.
const GAP_POLL: Duration = Duration::from_millis(250);

/// The writer's lanes wait while it fetches.
const FETCH_DEADLINE: Duration = Duration::from_secs(15);

pub(super) struct Writer {
    context: Arc<Context>,
    cache: Cache,
    tables: BTreeMap<usize, TableWriter>,
    /// Those not yet answered, and whether each is the last.
    flushes: Vec<(bool, oneshot::Sender<()>)>,
}

impl Writer {
    pub(super) fn new(context: Arc<Context>, cache: Cache) -> Self {
        Self { context, cache, tables: BTreeMap::new(), flushes: Vec::new() }
    }

    pub(super) async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Job>) -> Result<(), Error> {
        let mut poll = tokio::time::interval(GAP_POLL);
        poll.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let (mut jobs, retry) = (Vec::new(), self.next_retry());
            tokio::select! {
                count = queue.recv_many(&mut jobs, usize::MAX) => match count {
                    0 => return Ok(()),
                    _ => self.work(jobs).await?,
                },
                _ = poll.tick(), if self.tables.values().any(TableWriter::is_holding) => {
                    for table in self.tables.values_mut() {
                        table.poll(GAP_POLL).await?;
                    }
                }
                () = tokio::time::sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {
                    for table in self.tables.values_mut() {
                        table.retry().await?;
                    }
                }
            }
            self.answer_flushes().await?;
        }
    }

    fn next_retry(&self) -> Option<Instant> {
        self.tables.values().filter_map(TableWriter::next_retry).min()
    }

    /// A flush waits for the handlers' retries too.
    async fn answer_flushes(&mut self) -> Result<(), Error> {
        if self.flushes.iter().any(|&(last, _)| last) {
            for table in self.tables.values_mut() {
                table.stop_waiting().await?;
            }
        }
        if self.next_retry().is_none() {
            self.flushes.drain(..).for_each(|(_, done)| _ = done.send(()));
        }
        Ok(())
    }

    async fn work(&mut self, jobs: Vec<Job>) -> Result<(), Error> {
        let (mut by_table, mut refetches) = (BTreeMap::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Write(target, items) => {
                    by_table.entry(target.number).or_insert_with(|| (target, Vec::new())).1.extend(items);
                }
                Job::Refetch(refetch) => refetches.push(refetch),
                Job::Flush { last, done } => self.flushes.push((last, done)),
            }
        }
        for (target, items) in by_table.into_values() {
            self.table(&target).write(items).await?;
        }
        for refetch in refetches {
            self.refetch(refetch).await?;
        }
        Ok(())
    }

    fn table(&mut self, target: &Arc<Target>) -> &mut TableWriter {
        let new = || TableWriter::new(self.context.clone(), self.cache.clone(), target.clone());
        self.tables.entry(target.number).or_insert_with(new)
    }

    async fn refetch(&mut self, Refetch { target, epoch, mut rows, done }: Refetch) -> Result<(), Error> {
        let context = self.context.clone();
        while let Some(source) = context.source.as_ref().filter(|_| !rows.is_empty()) {
            let keys: Vec<_> = rows.iter().map(|(_, key)| key.clone()).collect();
            let fetch = tokio::time::timeout(FETCH_DEADLINE, source.fetch(&target.namespace, &keys));
            let items = fetch.await.unwrap_or_else(|late| Err(late.into())).and_then(|envelopes| {
                envelopes
                    .into_iter()
                    .map(|value| fetched(&context, &target, epoch, value))
                    .collect::<Result<Vec<_>, _>>()
            });
            let items = match items {
                Ok(items) => items,
                Err(error) => return Ok(_ = done.send(Err(error))),
            };
            let answered: foldhash::HashSet<_> = items.iter().filter_map(|item| Some(&item.change()?.id)).collect();
            rows.retain(|(id, _)| !answered.contains(id));
            context.store.status.send_modify(|status| status.refetched += items.len() as u64);
            self.table(&target).write(items).await?;
            if rows.len() == keys.len() {
                break;
            }
        }
        Ok(_ = done.send(Ok(())))
    }
}

fn fetched(context: &Context, target: &Target, epoch: u16, value: bytes::Bytes) -> Result<Box<Item>, SourceError> {
    match context.decoder().decode(&Record { value, ..Record::default() })? {
        Decoded::Change(_, Reading { mut change, damage: None, .. }) => {
            // Its time is the worker's own, which must never be compared with a producer's.
            (change.stamp.emitted, change.details) = (0, None);
            Ok(Item::of_upkeep(target, epoch, change))
        }
        _ => Err("the source gave an envelope that cannot be read".into()),
    }
}
