//! Commits one writer's messages for one table, whatever other workers do meanwhile.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use deltaline_envelope::{Body, Id, Lane};
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;
use tracing::Instrument;

use super::allotment::BatchSize;
use super::bases::Bases;
use super::batch::{Folded, Lanes, Plan};
use super::cache::Cache;
use super::hold::Hold;
use super::parts::Parts;
use super::pause::{Pause, Pauses};
use crate::Error;
use crate::context::Context;
use crate::handler::{Decision, Novelty, Setback};
use crate::lane::{LaneState, Standing};
use crate::route::{Content, Item};
use crate::sink::{Row, SinkError};
use crate::tables::Target;

const HANDLER_DEADLINE: Duration = Duration::from_hours(1);
const LONGEST_PAUSE: Duration = Duration::from_hours(24);

/// After this many conflicts in a row a batch is halved, and after the larger number it is given up.
const CONFLICTS_TO_SPLIT: u32 = 3;
const CONFLICTS_TO_STOP: u32 = 60;

pub(super) struct TableWriter {
    context: Arc<Context>,
    bases: Bases,
    target: Arc<Target>,
    lanes: Lanes,
    hold: Hold,
    /// How many lanes the status counts for it.
    waiting_lanes: u64,
    parts: Parts,
    paused: Pauses,
    /// The dead letters of the messages being committed, which a repeated attempt must not keep or count again.
    buried: HashSet<String>,
    size: BatchSize,
}

impl TableWriter {
    pub(super) fn new(context: Arc<Context>, cache: Cache, target: Arc<Target>) -> Self {
        let (lanes, hold, parts, paused, buried) = Default::default();
        let (bases, size) = (Bases::new(cache), BatchSize::new(context.allotment, context.reactor.is_some()));
        Self { context, bases, target, lanes, hold, waiting_lanes: 0, parts, paused, buried, size }
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.hold.is_empty()
    }

    /// When a handler's next attempt is due.
    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.paused.next_end()
    }

    pub(super) async fn retry(&mut self) -> Result<(), Error> {
        for Pause { ready, later, .. } in self.paused.take_ended() {
            self.commit(ready).await?;
            self.write(later).await?;
        }
        Ok(())
    }

    /// Commits the messages that are in order, and holds those that follow a gap.
    pub(super) async fn write(&mut self, items: Vec<Box<Item>>) -> Result<(), Error> {
        self.load_lanes(&items).await?;
        let (mut ahead, mut ready) = (HashMap::default(), Vec::with_capacity(items.len()));
        for mut item in items.into_iter().filter_map(|item| self.paused.pass(item)) {
            if let Some(header) = &item.header {
                let lane = ahead.entry(item.lane).or_insert_with(|| self.lanes[&item.lane].value.clone());
                match lane.standing(header) {
                    Standing::Duplicate => {}
                    Standing::Next => drop(lane.advance(header)),
                    Standing::AfterGap => {
                        let header = header.clone();
                        // Held messages must leave room for the missing one to come in.
                        item.ticket.iter_mut().for_each(|ticket| self.context.backlog.set_aside(ticket));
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
            self.context.backlog.hand_back(self.hold.shed());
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
        let (mut held, mut ready) = (self.hold.lanes(), Vec::new());
        held.retain(|&lane| !self.paused.contains(lane));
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

    async fn load_lanes(&mut self, items: &[Box<Item>]) -> Result<(), Error> {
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
    async fn commit(&mut self, items: Vec<Box<Item>>) -> Result<(), Error> {
        let (mut items, has_handler) = (VecDeque::from(items), self.context.reactor.is_some());
        let (mut limit, mut conflicts, mut pauses) = (usize::MAX, 0, crate::pauses());
        let mut may_sort = !has_handler;
        while !items.is_empty() {
            // A backlog is cut between lanes and not in time, so that a key's changes fold into one write.
            if may_sort && items.len() > self.size.messages() {
                items.make_contiguous().sort_by_cached_key(|item| item.lane);
                may_sort = false;
            }
            // A part goes alone, since the next one may need it from the sink.
            let candidates = items.iter().take(limit.min(self.size.messages()));
            let count = candidates.take_while(|item| !matches!(item.content, Content::Part)).count().max(1);
            let batch = &mut items.make_contiguous()[..count];
            let span = tracing::debug_span!("commit", table = self.target.name, messages = count);
            let began = Instant::now();
            match self.attempt(batch).instrument(span).await {
                Ok(None) => {
                    self.size.took(count, began.elapsed());
                    self.context.backlog.ack(items.drain(..count).filter_map(|item| item.ticket));
                    (limit, conflicts, pauses) = (limit.saturating_mul(2), 0, crate::pauses());
                }
                Ok(Some(setback)) => {
                    // Those before it have just succeeded, and should not be rolled back again and again.
                    limit = setback.index.max(1);
                    self.set_back(&mut items, setback)?;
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
                Err(Error::Sink(SinkError::TooLarge)) if count > 1 => self.size.was_too_large(count),
                Err(Error::Sink(SinkError::Rejected(_))) if count > 1 => limit = count.div_ceil(2),
                // A refetched document that the sink refuses has its dead letter already, and its row stays incomplete.
                Err(Error::Sink(SinkError::Rejected(_))) if batch[0].ticket.is_none() && !has_handler => {
                    if let Some(Body::Refresh) =
                        items.pop_front().as_ref().and_then(|item| item.change()).map(|it| &it.body)
                    {
                        tracing::error!(
                            table = self.target.name,
                            "the sink refuses a row under the new settings, so it stays as it was; `deltaline verify` names it"
                        );
                    }
                }
                Err(Error::Sink(SinkError::Rejected(reason))) if batch[0].reject(reason.clone(), has_handler) => {}
                Err(error) => return Err(error),
            }
        }
        self.buried.clear();
        Ok(())
    }

    fn set_back(&mut self, items: &mut VecDeque<Box<Item>>, setback: Setback) -> Result<(), Error> {
        let Setback { index, reason, decision } = setback;
        let item = &mut items[index];
        item.failures += 1;
        tracing::warn!(collection = %self.target.namespace, attempt = item.failures, ?decision, "a handler failed");
        match decision {
            Decision::RetryAfter(pause) => self.paused.begin(items, index, Instant::now() + pause.min(LONGEST_PAUSE)),
            Decision::DeadLetter => _ = item.reject(reason, true),
            Decision::Stop => return Err(Error::Stopped { namespace: self.target.namespace.clone(), reason }),
        }
        Ok(())
    }

    /// Gives a handler's failure, if one rolled the batch back.
    async fn attempt(&mut self, items: &mut [Box<Item>]) -> Result<Option<Setback>, Error> {
        self.load_lanes(items).await?;
        let (context, target, table) = (self.context.clone(), self.target.clone(), self.target.table());
        let (store, namespace) = (&context.store, &target.namespace);
        self.parts.assemble(&context, &target, &mut items[0]).await?;
        let mut novelty = None;
        if let Some(reactor) = &context.reactor {
            let questions = Novelty::questions(namespace, items.iter().filter_map(|item| item.change()));
            novelty = Some(Novelty::new(namespace, store.call(|_| reactor.seen(&table, &questions)).await?));
        }
        let mut plan = Plan::new(&target, items, &self.lanes, novelty);
        let bases = self.bases(&mut plan, items.len()).await?;
        let mut letters = std::mem::take(&mut plan.letters);
        letters.retain(|letter| !self.buried.contains(&letter.id));
        let folded = plan.fold(bases, &self.lanes, &table, &context);
        store.bury(&letters).await?;
        self.buried.extend(letters.into_iter().map(|letter| letter.id));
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

    async fn bases(&mut self, plan: &mut Plan<'_>, messages: usize) -> Result<HashMap<Id, Row>, SinkError> {
        let wanted = plan.wanted();
        let max_bytes = if wanted.len() > 1 { self.context.allotment.base_bytes } else { usize::MAX };
        let bases = self.bases.load(&self.context, &self.target, wanted, max_bytes, plan.tally()).await?;
        let bytes: usize = bases.values().filter_map(Row::whole).map(|doc| doc.as_str().len()).sum();
        if bytes > max_bytes {
            return Err(SinkError::TooLarge);
        }
        self.size.had_bases(messages, bytes);
        Ok(bases)
    }

    fn committed(&mut self, Folded { commit, lanes, tally, .. }: Folded<'_>) {
        let mut needs_upkeep = commit.entries.len() > lanes.len();
        for (lane, after) in lanes {
            let (floor, condition) = (after.value.floor, after.value.condition);
            let before = self.lanes.insert(lane, after).unwrap_or_default().value;
            needs_upkeep |= (before.floor, before.condition) != (floor, condition);
            if condition.is_broken() && !before.condition.is_broken() {
                self.context.store.status.send_modify(|status| status.add_breaks(&self.target.namespace, 1));
                tracing::debug!(table = self.target.name, lane = lane.0, %floor, "a lane has lost messages");
            }
        }
        let is_incomplete = |row: &Row| row.bookkeeping.missed.is_some();
        needs_upkeep |= commit.rows.iter().any(|write| write.replaces.iter().chain([&write.row]).any(is_incomplete));
        self.bases.remember(&self.target, commit.rows.into_iter().map(|write| write.row));
        self.context.store.status.send_modify(|status| status.add(&self.target.namespace, &tally));
        if needs_upkeep {
            self.target.wake_upkeep(&self.context);
        }
    }

    /// Drops what this writer believed of a batch's lanes and rows.
    fn forget(&mut self, items: &[Box<Item>]) {
        self.context.store.status.send_modify(|status| status.conflicts += 1);
        items.iter().for_each(|item| drop(self.lanes.remove(&item.lane)));
        self.bases.forget(&self.target, items.iter().filter_map(|item| Some(&item.change()?.id)));
    }
}
