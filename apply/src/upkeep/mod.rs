//! The work that commits leave behind: sweeping after a snapshot or a truncate, mending incomplete rows, rewriting
//! rows under new settings, and purging old tombstones.
//!
//! What is due stands in the sink, so any worker finishes what a dead one left.

mod mend;
mod purge;
mod refresh;
mod sweep;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use deltaline_envelope::{Body, Change, Id, Key, Namespace, Op, Stamp};
use foldhash::HashMap;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::Error;
use crate::context::Context;
use crate::lane::LaneState;
use crate::route::Item;
use crate::sink::Bookkeeping;
use crate::tables::Target;
use crate::write::Writers;
pub(crate) use refresh::SHAPE;

/// How often every table is looked at. It also bounds the wait for a snapshot that is about to bring a document.
const ROUND: Duration = Duration::from_secs(30);

/// The least time between two passes, so that many markers share one sweep and many rows one fetch.
const PAUSE: Duration = Duration::from_millis(200);

const PURGE_EVERY: Duration = Duration::from_hours(1);

const PAGE: usize = 1000;
const SWEEP_DEADLINE: Duration = Duration::from_hours(1);

pub(crate) struct Upkeep {
    context: Arc<Context>,
    writers: Writers,
    targets: watch::Receiver<Vec<Arc<Target>>>,
    findings: HashMap<usize, Findings>,
    purged: HashMap<(usize, bool), Instant>,
}

#[derive(Clone, Copy, Default)]
struct Findings {
    broken_lanes: u64,
    incomplete_rows: u64,
    unindexed_rows: u64,
}

impl Upkeep {
    pub(crate) fn new(context: Arc<Context>, writers: Writers, targets: watch::Receiver<Vec<Arc<Target>>>) -> Self {
        Self { context, writers, targets, findings: HashMap::default(), purged: HashMap::default() }
    }

    /// Ends only with an error.
    pub(crate) async fn run(&mut self) -> Result<(), Error> {
        let _ = self.targets.changed().await;
        // The first round may take long, and health must not wait for it.
        for target in self.targets() {
            self.count_breaks(&target).await?;
        }
        loop {
            self.round().await?;
            let next_round = Instant::now() + ROUND;
            while Instant::now() < next_round
                && tokio::time::timeout_at(next_round, self.context.upkeep.notified()).await.is_ok()
            {
                tokio::time::sleep(PAUSE).await;
                for target in self.targets() {
                    if target.needs_upkeep.swap(false, Ordering::Relaxed) {
                        self.pass(&target, false).await?;
                    }
                }
            }
        }
    }

    /// Does all that is due in every table, without waiting for snapshots.
    pub(crate) async fn round(&mut self) -> Result<(), Error> {
        for target in self.targets() {
            self.pass(&target, true).await?;
        }
        let store = &self.context.store;
        let letters = store.call(|sink| sink.count_dead_letters()).await?;
        store.status.send_if_modified(|status| std::mem::replace(&mut status.stored_dead_letters, letters) != letters);
        Ok(())
    }

    /// Tells handlers of the rows that a truncate took, before they hear of any that takes the place of one.
    pub(crate) async fn sweep_now(&self, namespace: &Namespace) -> Result<(), Error> {
        let Some(target) = self.targets().into_iter().find(|it| it.namespace == *namespace) else { return Ok(()) };
        let lanes = self.context.store.lanes(&target.table()).await?;
        self.sweep(&target, &Vec::from_iter(lanes.into_iter().map(|it| it.value))).await
    }

    fn targets(&self) -> Vec<Arc<Target>> {
        self.targets.borrow().clone()
    }

    /// Reads the lanes, and tells the status how many are broken. The writers add those that break meanwhile.
    async fn count_breaks(&self, target: &Target) -> Result<(Vec<LaneState>, u64), Error> {
        let (store, namespace) = (&self.context.store, &target.namespace);
        let known = store.status.borrow().tables.get(namespace).map_or(0, |table| table.broken_lanes);
        let lanes = store.lanes(&target.table()).await?;
        let broken = lanes.iter().filter(|lane| lane.value.condition.is_broken()).count() as i64;
        store.status.send_modify(|status| status.add_breaks(namespace, broken - known as i64));
        Ok((lanes.into_iter().map(|lane| lane.value).collect(), broken as u64))
    }

    async fn pass(&mut self, target: &Arc<Target>, thorough: bool) -> Result<(), Error> {
        let (context, table) = (self.context.clone(), target.table());
        let store = &context.store;
        let (lanes, broken_lanes) = self.count_breaks(target).await?;
        if self.refresh(target).await? && (thorough || !lanes.iter().any(|lane| lane.condition.awaits_snapshot())) {
            self.sweep(target, &lanes).await?;
            if let Err(error) = self.mend(target).await? {
                tracing::warn!(collection = %target.namespace, %error, "cannot fetch incomplete rows; trying again later");
            }
        }
        // A purge can do more once the table is known to be this worker's.
        let purge = (target.number, target.is_fed.load(Ordering::Relaxed));
        if self.purged.get(&purge).is_none_or(|at| at.elapsed() >= PURGE_EVERY) {
            self.purge(target).await?;
            self.purged.insert(purge, Instant::now());
        }
        let unindexed_rows = store.call(|sink| sink.unindexed(&table)).await?;
        let incomplete_rows = store.call(|sink| sink.incomplete(&table, None, PAGE)).await?.len() as u64;
        let now = Findings { broken_lanes, incomplete_rows, unindexed_rows };
        let before = self.findings.insert(target.number, now).unwrap_or_default();
        self.warn(target, &lanes, if thorough { Findings::default() } else { before }, now);
        store.status.send_modify(|status| {
            let table = status.table(&target.namespace);
            (table.incomplete_rows, table.unindexed_rows) = (incomplete_rows, unindexed_rows);
            status.incomplete_rows = self.findings.values().map(|findings| findings.incomplete_rows).sum();
            status.unindexed_rows = self.findings.values().map(|findings| findings.unindexed_rows).sum();
        });
        Ok(())
    }

    fn warn(&self, target: &Target, lanes: &[LaneState], before: Findings, now: Findings) {
        let table = &target.name;
        if lanes.iter().any(|lane| lane.condition.awaits_snapshot()) {
            return;
        }
        if before.unindexed_rows == 0 && now.unindexed_rows > 0 {
            tracing::warn!(
                table,
                rows = now.unindexed_rows,
                "the sink stores rows that it cannot index; correct its mapping or the documents"
            );
        }
        if before.broken_lanes == 0 && now.broken_lanes > 0 {
            tracing::error!(
                table,
                lanes = now.broken_lanes,
                "a break: messages are missing, so rows may be out of date; `deltaline verify --repair` mends them, \
                 and so does a new snapshot"
            );
        }
        if before.incomplete_rows == 0 && now.incomplete_rows > 0 && self.context.source.is_none() {
            tracing::warn!(
                table,
                rows = now.incomplete_rows,
                "rows are incomplete; a new snapshot mends them, and for MongoDB so does --source or `deltaline verify --repair`"
            );
        }
    }

    /// Hands each live document for which `change` gives one to its writer, a page at a time.
    async fn rewrite(
        &self,
        target: &Arc<Target>,
        change: impl Fn(&Bookkeeping) -> Option<(Stamp, Body)>,
    ) -> Result<(), Error> {
        let (store, table, mut after) = (&self.context.store, target.table(), None);
        loop {
            let page = store.call(|sink| sink.scan(&table, after.as_ref(), PAGE)).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            // A row that stays incomplete must keep the key by which it will be fetched.
            let mut keys = HashMap::default();
            if page.iter().any(|(_, bookkeeping)| bookkeeping.missed.is_some()) {
                keys.extend(store.call(|sink| sink.incomplete(&table, after.as_ref(), PAGE)).await?);
            }
            after = Some(last.clone());
            // A row that the user's table had from the start has never had a document.
            for (id, bookkeeping) in page.into_iter().filter(|(_, bookkeeping)| bookkeeping.revision > 0) {
                if let Some((stamp, body)) = change(&bookkeeping) {
                    let key = bookkeeping.missed.and_then(|_| keys.remove(&id).or_else(|| id.key()));
                    let change = Change { key: key.unwrap_or(Key::NONE), ..own_change(stamp, id, Op::Update, body) };
                    self.writers.write(target, [Item::of_upkeep(target, stamp.position.epoch(), change)]);
                }
            }
            self.writers.flush().await;
        }
    }
}

/// Hands the row's writer a change that no source has sent.
pub(crate) fn write_own(writers: &Writers, target: &Arc<Target>, stamp: Stamp, id: Id, op: Op, body: Body) {
    writers.write(target, [Item::of_upkeep(target, stamp.position.epoch(), own_change(stamp, id, op, body))]);
}

fn own_change(stamp: Stamp, id: Id, op: Op, body: Body) -> Change {
    Change { id, key: Key::NONE, stamp, op, source_ms: 0, body, details: None }
}
