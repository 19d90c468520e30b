//! Commits one writer's messages for one table, whatever other workers do meanwhile.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use deltaline_envelope::{Id, Lane};
use foldhash::HashMap;
use tokio::time::Instant;
use tracing::Instrument;

use super::batch::{Folded, Lanes, Plan};
use super::cache::Cache;
use super::hold::Hold;
use super::parts::Parts;
use super::writer::BATCH_MESSAGES;
use crate::Error;
use crate::context::Context;
use crate::handler::{Decision, Novelty, Setback};
use crate::lane::{Condition, LaneState, Place};
use crate::route::{Content, Item};
use crate::sink::{Row, SinkError};
use crate::tables::Target;

/// The most bytes of bases in one commit. A small delta can stand for a document of 16 MB.
const BASE_BYTES: usize = 8 << 20;

/// Handlers run one after another while their transaction holds its locks, so their batches are shorter.
const HANDLER_BATCH: usize = 512;
const HANDLER_DEADLINE: Duration = Duration::from_secs(3600);

/// After this many conflicts in a row a batch is halved, and after the larger number it is given up.
const CONFLICTS_TO_SPLIT: u32 = 3;
const CONFLICTS_TO_STOP: u32 = 60;

pub(super) struct TableWriter {
    context: Arc<Context>,
    cache: Cache,
    target: Arc<Target>,
    lanes: Lanes,
    hold: Hold,
    /// How many lanes the status counts for it.
    waiting_lanes: u64,
    parts: Parts,
    /// How many messages have lately fitted [`BASE_BYTES`].
    batch_limit: usize,
}

impl TableWriter {
    pub(super) fn new(context: Arc<Context>, cache: Cache, target: Arc<Target>) -> Self {
        Self {
            context,
            cache,
            target,
            lanes: Lanes::new(),
            hold: Hold::default(),
            waiting_lanes: 0,
            parts: Parts::default(),
            batch_limit: BATCH_MESSAGES,
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.hold.is_empty()
    }

    /// Commits the messages that are in order, and holds those that follow a gap.
    pub(super) async fn write(&mut self, items: Vec<Item>) -> Result<(), Error> {
        self.load_lanes(&items).await?;
        let (mut ahead, mut ready) = (BTreeMap::new(), Vec::with_capacity(items.len()));
        for item in items {
            if let Some(header) = &item.header {
                let lane = ahead.entry(item.lane).or_insert_with(|| self.lanes[&item.lane].value.clone());
                match lane.place(header) {
                    Place::Duplicate => {}
                    Place::Next => drop(lane.advance(header)),
                    Place::AfterGap => {
                        let header = header.clone();
                        self.hold.insert(item, header);
                        continue;
                    }
                }
            }
            ready.push(item);
        }
        self.commit(ready).await?;
        // Most gaps are only messages that another worker has committed.
        self.poll(Duration::ZERO).await?;
        if self.context.redelivers {
            self.hold.shed();
        } else if self.hold.is_overfull() {
            self.stop_waiting().await?;
        }
        Ok(())
    }

    /// Commits the held messages whose gap has closed, or has been open for too long.
    pub(super) async fn poll(&mut self, waited: Duration) -> Result<(), Error> {
        self.hold.pass_time(waited);
        self.release(self.context.config.gap_wait).await
    }

    pub(super) async fn stop_waiting(&mut self) -> Result<(), Error> {
        self.release(Duration::ZERO).await
    }

    async fn release(&mut self, patience: Duration) -> Result<(), Error> {
        let (held, mut ready) = (self.hold.lanes(), Vec::new());
        self.reload_lanes(&held).await?;
        for lane in held {
            self.hold.release(lane, &mut self.lanes[&lane].value.clone(), patience, &mut ready);
        }
        let (before, now) = (self.waiting_lanes, self.hold.lanes().len() as u64);
        if now != before {
            self.waiting_lanes = now;
            self.context.store.status.send_modify(|status| status.waiting_lanes = status.waiting_lanes + now - before);
        }
        self.commit(ready).await
    }

    async fn load_lanes(&mut self, items: &[Item]) -> Result<(), Error> {
        let missing: BTreeSet<_> =
            items.iter().map(|item| item.lane).filter(|lane| !self.lanes.contains_key(lane)).collect();
        self.reload_lanes(&Vec::from_iter(missing)).await
    }

    async fn reload_lanes(&mut self, lanes: &[Lane]) -> Result<(), Error> {
        if !lanes.is_empty() {
            let names: Vec<_> = lanes.iter().copied().map(LaneState::entry_name).collect();
            self.lanes.extend(lanes.iter().copied().zip(self.context.store.load(&self.target.table(), &names).await?));
        }
        Ok(())
    }

    /// Commits and acknowledges messages in order. A batch that fails is halved until the culprit stands alone.
    async fn commit(&mut self, items: Vec<Item>) -> Result<(), Error> {
        let (mut items, has_handler) = (VecDeque::from(items), self.context.reactor.is_some());
        let (mut limit, mut conflicts, mut pauses) = (usize::MAX, 0, crate::pauses());
        while !items.is_empty() {
            let free = if has_handler { free_lanes_first(&mut items).await.min(HANDLER_BATCH) } else { items.len() };
            // A part goes alone, since the next one may need it from the sink.
            let candidates = items.iter().take(limit.min(self.batch_limit).min(free));
            let count = candidates.take_while(|item| !matches!(item.content, Content::Part)).count().max(1);
            let batch = &mut items.make_contiguous()[..count];
            let span = tracing::debug_span!("commit", table = self.target.name, messages = count);
            match self.attempt(batch).instrument(span).await {
                Ok(None) => {
                    items.drain(..count).filter_map(|item| item.ticket).for_each(|ticket| ticket.ack());
                    (limit, conflicts, pauses) = (limit.saturating_mul(2), 0, crate::pauses());
                }
                Ok(Some(setback)) => {
                    // Those before it have just succeeded, and should not be rolled back again and again.
                    limit = setback.index.max(1);
                    self.set_back(&mut batch[setback.index], setback)?;
                }
                Err(Error::Sink(SinkError::Conflict)) => {
                    self.forget(batch);
                    conflicts += 1;
                    if conflicts == CONFLICTS_TO_STOP {
                        return Err(Error::EndlessConflict(self.target.name.clone()));
                    } else if conflicts >= CONFLICTS_TO_SPLIT {
                        limit = count.div_ceil(2);
                        tokio::time::sleep(pauses.next().unwrap_or_default()).await;
                    }
                }
                Err(Error::Sink(SinkError::TooLarge)) if count > 1 => self.batch_limit = count.div_ceil(4),
                Err(Error::Sink(SinkError::Rejected(_))) if count > 1 => limit = count.div_ceil(2),
                // A refetched document that the sink refuses has its dead letter already, and its row stays incomplete.
                Err(Error::Sink(SinkError::Rejected(_))) if batch[0].ticket.is_none() && !has_handler => {
                    drop(items.pop_front())
                }
                Err(Error::Sink(SinkError::Rejected(reason))) if batch[0].reject(reason.clone(), has_handler) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn set_back(&self, item: &mut Item, Setback { reason, decision, .. }: Setback) -> Result<(), Error> {
        item.failures += 1;
        tracing::warn!(collection = %self.target.namespace, attempt = item.failures, ?decision, "a handler failed");
        match decision {
            Decision::RetryAfter(pause) => item.not_before = Some(Instant::now() + pause),
            Decision::DeadLetter => _ = item.reject(reason, true),
            Decision::Stop => return Err(Error::Stopped { namespace: self.target.namespace.clone(), reason }),
        }
        Ok(())
    }

    /// Gives a handler's failure, if one rolled the batch back.
    async fn attempt(&mut self, items: &mut [Item]) -> Result<Option<Setback>, Error> {
        self.load_lanes(items).await?;
        let (context, table) = (self.context.clone(), self.target.table());
        let (store, namespace) = (&context.store, &self.target.namespace);
        self.parts.assemble(&context, &mut items[0]).await?;
        let mut novelty = None;
        if let Some(reactor) = &context.reactor {
            let questions = Novelty::questions(namespace, items.iter().filter_map(Item::change));
            novelty = Some(Novelty::new(namespace, store.call(|_| reactor.seen(&table, &questions)).await?));
        }
        let mut plan = Plan::new(items, &self.lanes, novelty);
        let bases = self.bases(plan.ids().cloned().collect(), items.len()).await?;
        let letters = std::mem::take(&mut plan.letters);
        let folded = plan.fold(bases, &self.lanes, &table, &context);
        store.bury(&letters).await?;
        let Folded { commit, receipts, reactions, .. } = &folded;
        let setback = match &context.reactor {
            _ if commit.entries.is_empty() => None,
            Some(reactor) => {
                store.call_within(HANDLER_DEADLINE, |_| reactor.commit(&table, commit, receipts, reactions)).await?
            }
            None => store.call(|sink| sink.commit(&table, commit)).await.map(|()| None)?,
        };
        if setback.is_none() {
            self.committed(folded);
        }
        Ok(setback)
    }

    /// The stored rows of these keys: from the cache, and the rest in one read.
    async fn bases(&mut self, ids: Vec<Id>, messages: usize) -> Result<HashMap<Id, Row>, SinkError> {
        let max_bytes = if ids.len() > 1 { BASE_BYTES } else { usize::MAX };
        let (mut bases, mut unknown) = (Vec::with_capacity(ids.len()), Vec::new());
        for id in ids {
            match self.cache.get(&self.target, &id) {
                Some(row) => bases.push(row),
                None => unknown.push(id),
            }
        }
        if !unknown.is_empty() {
            let table = self.target.table();
            bases.extend(self.context.store.call(|sink| sink.rows(&table, &unknown, max_bytes)).await?);
        }
        let bytes: usize = bases.iter().filter_map(Row::whole).map(|doc| doc.as_str().len()).sum();
        if bytes > max_bytes {
            return Err(SinkError::TooLarge);
        } else if bytes < BASE_BYTES / 3 && messages == self.batch_limit {
            self.batch_limit = (2 * messages).min(BATCH_MESSAGES);
        }
        Ok(bases.into_iter().map(|row| (row.id.clone(), row)).collect())
    }

    fn committed(&mut self, Folded { commit, lanes, tally, .. }: Folded<'_>) {
        let mut needs_upkeep = commit.entries.len() > lanes.len();
        for (lane, after) in lanes {
            let (floor, condition) = (after.value.floor, after.value.condition);
            let before = self.lanes.insert(lane, after).unwrap_or_default().value;
            needs_upkeep |= (before.floor, before.condition) != (floor, condition);
            if condition == Condition::Broken && before.condition != condition {
                tracing::debug!(table = self.target.name, lane = lane.0, %floor, "a lane has lost messages");
            }
        }
        for write in commit.rows {
            needs_upkeep |= write.replaces.iter().chain([&write.row]).any(|row| row.bookkeeping.missed.is_some());
            self.cache.put(&self.target, write.row);
        }
        self.context.store.status.send_modify(|status| {
            status.applied += tally.applied;
            status.skipped += tally.skipped;
            status.missed += tally.missed;
            status.misfits += tally.misfits;
        });
        if needs_upkeep {
            self.target.wake_upkeep(&self.context);
        }
    }

    /// Drops what this writer believed of a batch's lanes and rows.
    fn forget(&mut self, items: &[Item]) {
        self.context.store.status.send_modify(|status| status.conflicts += 1);
        for item in items {
            self.lanes.remove(&item.lane);
            if let Some(change) = item.change() {
                self.cache.forget(&self.target, &change.id);
            }
        }
    }
}

/// Moves the lanes that wait for a handler's retry to the back, and counts the messages before them. If every lane
/// waits, so does this.
async fn free_lanes_first(items: &mut VecDeque<Item>) -> usize {
    loop {
        let now = Instant::now();
        let waiting: BTreeMap<_, _> =
            items.iter().filter_map(|item| Some((item.lane, item.not_before.filter(|&at| at > now)?))).collect();
        let Some(&earliest) = waiting.values().min() else { return items.len() };
        items.make_contiguous().sort_by_key(|item| waiting.contains_key(&item.lane));
        match items.partition_point(|item| !waiting.contains_key(&item.lane)) {
            0 => tokio::time::sleep_until(earliest).await,
            free => return free,
        }
    }
}
