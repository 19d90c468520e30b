//! The work that commits leave behind: sweeping after a snapshot or a truncate, and mending incomplete rows.
//!
//! What is due stands in the sink, so any worker finishes what a dead one left.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use deltaline_envelope::{Body, Change, Id, Key, Lane, Namespace, Op, Position, Stamp};
use foldhash::HashMap;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::context::Context;
use crate::lane::LaneState;
use crate::route::Item;
use crate::tables::{Owner, Target};
use crate::write::{Writers, values_before};
use crate::{Error, SourceError};

/// How often every table is looked at. It also bounds the wait for a snapshot that is about to bring a document.
const ROUND: Duration = Duration::from_secs(30);

/// The least time between two passes, so that many markers share one sweep and many rows one fetch.
const PAUSE: Duration = Duration::from_millis(200);

const PAGE: usize = 1000;
const SWEEP_DEADLINE: Duration = Duration::from_secs(3600);

/// The entry that holds, for each lane, the position below which it has been swept.
const SWEPT: &str = "swept";

pub(crate) struct Upkeep {
    context: Arc<Context>,
    writers: Writers,
    targets: watch::Receiver<Vec<Arc<Target>>>,
    findings: HashMap<usize, Findings>,
}

#[derive(Clone, Copy, Default)]
struct Findings {
    broken_lanes: u64,
    incomplete_rows: u64,
}

impl Upkeep {
    pub(crate) fn new(context: Arc<Context>, writers: Writers, targets: watch::Receiver<Vec<Arc<Target>>>) -> Self {
        Self { context, writers, targets, findings: HashMap::default() }
    }

    /// Ends only with an error.
    pub(crate) async fn run(&mut self) -> Result<(), Error> {
        let _ = self.targets.changed().await;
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
        Ok(())
    }

    /// Tells handlers of the rows that a truncate took, before they hear of any that takes the place of one.
    pub(crate) async fn sweep_now(&self, namespace: &Namespace) -> Result<(), Error> {
        let Some(target) = self.targets().into_iter().find(|it| it.namespace == *namespace) else { return Ok(()) };
        let names: Vec<_> = Lane::all().map(LaneState::entry_name).collect();
        let lanes = self.context.store.load::<LaneState>(&target.table(), &names).await?;
        self.sweep(&target, &Vec::from_iter(lanes.into_iter().map(|it| it.value))).await
    }

    fn targets(&self) -> Vec<Arc<Target>> {
        self.targets.borrow().clone()
    }

    async fn pass(&mut self, target: &Arc<Target>, thorough: bool) -> Result<(), Error> {
        let (context, table) = (self.context.clone(), target.table());
        let store = &context.store;
        let names: Vec<_> = Lane::all().map(LaneState::entry_name).collect();
        let lanes: Vec<LaneState> = store.load(&table, &names).await?.into_iter().map(|it| it.value).collect();
        if thorough || !lanes.iter().any(|lane| lane.condition.awaits_snapshot()) {
            self.sweep(target, &lanes).await?;
            if let Err(error) = self.mend(target).await? {
                tracing::warn!(collection = %target.namespace, %error, "cannot fetch incomplete rows; trying again later");
            }
        }
        if let Some(reactor) = context.reactor.as_ref().filter(|_| thorough) {
            store.call_within(SWEEP_DEADLINE, |_| reactor.purge(&table)).await?;
        }
        let incomplete_rows = store.call(|sink| sink.incomplete(&table, None, PAGE)).await?.len() as u64;
        let broken_lanes = lanes.iter().filter(|lane| lane.condition.is_broken()).count() as u64;
        let now = Findings { broken_lanes, incomplete_rows };
        let before = self.findings.insert(target.number, now).unwrap_or_default();
        self.warn(target, &lanes, if thorough { Findings::default() } else { before }, now);
        store.status.send_modify(|status| {
            status.broken_lanes = self.findings.values().map(|findings| findings.broken_lanes).sum();
            status.incomplete_rows = self.findings.values().map(|findings| findings.incomplete_rows).sum();
        });
        Ok(())
    }

    fn warn(&self, target: &Target, lanes: &[LaneState], before: Findings, now: Findings) {
        let table = &target.name;
        if lanes.iter().any(|lane| lane.condition.awaits_snapshot()) {
            return;
        }
        if before.broken_lanes == 0 && now.broken_lanes > 0 {
            tracing::error!(
                table,
                lanes = now.broken_lanes,
                "a break: messages are missing, so rows may be out of date; take a new snapshot by restarting the \
                 producer without its state folder"
            );
        }
        if before.incomplete_rows == 0 && now.incomplete_rows > 0 && self.context.source.is_none() {
            tracing::warn!(
                table,
                rows = now.incomplete_rows,
                "rows are incomplete; a new snapshot mends them, and for MongoDB so does --source"
            );
        }
    }

    async fn sweep(&self, target: &Arc<Target>, lanes: &[LaneState]) -> Result<(), Error> {
        let (store, table) = (&self.context.store, target.table());
        let below: [Position; Lane::COUNT] = std::array::from_fn(|lane| lanes[lane].sweep_below);
        let swept = store.load_one::<Vec<Position>>(&table, SWEPT).await?;
        if below.iter().enumerate().all(|(lane, &due)| due == swept.value.get(lane).copied().unwrap_or_default()) {
            return Ok(());
        }
        // Handlers hear of each document that goes, which then leaves a tombstone at the floor.
        while let Some(reactor) = &self.context.reactor
            && let gone = store.call_within(SWEEP_DEADLINE, |_| reactor.below(&table, &below, PAGE)).await?
            && !gone.is_empty()
        {
            for id in gone {
                let stamp = Stamp { position: below[Lane::of(&id).index()], ..Stamp::default() };
                self.write(target, stamp, id, Op::Delete, Body::Sweep);
            }
            self.writers.flush().await;
        }
        let removed = store.call_within(SWEEP_DEADLINE, |sink| sink.sweep(&table, &below)).await?;
        store.status.send_modify(|status| status.swept += removed);
        if removed > 0 {
            tracing::info!(table = target.name, removed, "swept what a snapshot or a truncate showed to be gone");
        }
        // After a lost race the sweep is only repeated.
        store.save(&table, vec![swept.replace(SWEPT.into(), below.into()).0]).await.map(drop)
    }

    fn write(&self, target: &Arc<Target>, stamp: Stamp, id: Id, op: Op, body: Body) {
        let change = Change { id, key: Key::from_stored("{}"), stamp, op, body, details: None };
        self.writers.write(Item::of_upkeep(target, stamp.position.epoch(), change));
    }

    /// The outer error stops the worker. The inner one is the source's, and passes.
    async fn mend(&self, target: &Arc<Target>) -> Result<Result<(), SourceError>, Error> {
        let (store, table) = (&self.context.store, target.table());
        let mut rows = store.call(|sink| sink.incomplete(&table, None, PAGE)).await?;
        let Some(owner) = Owner::load(store, &table).await?.filter(|_| !rows.is_empty()) else { return Ok(Ok(())) };
        if owner.key.is_empty() {
            let Some(source) = &self.context.source else { return Ok(Ok(())) };
            match (source.origin(&target.namespace).await, owner.origin()) {
                (Err(error), _) => return Ok(Err(error)),
                (Ok(origin), Some(owners)) if !origin.same_cluster(owners) => {
                    let is_fed = target.is_fed.load(Ordering::Relaxed);
                    return if is_fed { Err(Error::WrongSource(target.namespace.clone())) } else { Ok(Ok(())) };
                }
                (Ok(_), _) => {}
            }
        }
        while let Some((last, _)) = rows.last().cloned() {
            if !owner.key.is_empty() {
                self.inherit(target, &rows).await?;
            } else if let Err(error) = self.writers.refetch(target, owner.epoch(), &rows).await {
                return Ok(Err(error));
            }
            rows = store.call(|sink| sink.incomplete(&table, Some(&last), PAGE)).await?;
        }
        Ok(Ok(()))
    }

    /// Gives SQL rows whose key has changed the values that they had under the old one.
    async fn inherit(&self, target: &Arc<Target>, rows: &[(Id, Key)]) -> Result<(), Error> {
        let (store, table) = (&self.context.store, target.table());
        for page in rows.chunks(64) {
            let ids: Vec<_> = page.iter().map(|(id, _)| id.clone()).collect();
            for row in store.call(|sink| sink.rows(&table, &ids, usize::MAX)).await? {
                if let Some(moved) = row.bookkeeping.notes.and_then(|notes| notes.flaws.moved)
                    && let Some(values) = values_before(store, &table, moved).await?
                {
                    self.write(target, Stamp::default(), row.id, Op::Update, Body::Inherit(moved, values));
                }
            }
            self.writers.flush().await;
        }
        Ok(())
    }
}
