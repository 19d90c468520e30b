//! Compares a worker's tables now and then, beside its other work.
//!
//! The last result and a lease stand in the sink, so workers take turns, and each reports what any has found.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use deltaline_envelope::Namespace;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Comparison, Options, Report, Verification};
use crate::Error;
use crate::context::Context;
use crate::tables::Target;
use crate::write::Writers;

const ENTRY: &str = "verify";

/// How often the entry is read at least.
const ROUND: Duration = Duration::from_secs(30);

/// For how long at most a comparison that failed, or whose worker died, keeps the next from starting.
const LEASE: Duration = Duration::from_secs(300);

/// When and how a worker compares its tables with its source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Schedule {
    /// The time from the end of one comparison of a table to the start of the next.
    pub every: Duration,
    /// How each is made.
    pub options: Options,
    /// Collections whose tables are compared even before the worker has had a message for them.
    pub collections: Vec<Namespace>,
}

impl Schedule {
    /// Slow comparisons, of 1,000 documents a second, that repair nothing.
    pub fn every(every: Duration) -> Self {
        Self { every, options: Options { rate: NonZeroU32::new(1000), ..Options::default() }, collections: Vec::new() }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Turn {
    leased_until: Option<SystemTime>,
    last: Option<Verification>,
}

/// A failure is reported and stops nothing.
pub(crate) async fn run(context: Arc<Context>, writers: Writers, targets: watch::Receiver<Vec<Arc<Target>>>) -> ! {
    let Some(schedule) = &context.config.verify else { std::future::pending().await };
    loop {
        tokio::time::sleep(schedule.every.min(ROUND)).await;
        let mut targets = targets.borrow().clone();
        targets.retain(|it| it.is_fed.load(Ordering::Relaxed) || schedule.collections.contains(&it.namespace));
        for target in targets.into_iter().filter(|target| target.table().key.is_empty()).collect::<Vec<_>>() {
            if let Err(error) = take_turn(&context, &writers, &target, schedule).await {
                tracing::warn!(table = target.name, %error, "cannot compare the table with its source; trying again later");
                let failure = Some(error.to_string());
                context.store.status.send_modify(|status| status.table(&target.namespace).verify_failure = failure);
            }
        }
    }
}

async fn take_turn(
    context: &Arc<Context>,
    writers: &Writers,
    target: &Arc<Target>,
    schedule: &Schedule,
) -> Result<(), Error> {
    let (store, table, lease) = (&context.store, target.table(), schedule.every.clamp(Duration::from_secs(3), LEASE));
    let stored = store.load_one::<Turn>(&table, ENTRY).await?;
    publish(context, target, stored.value.last.as_ref());
    let is_recent = |last: &Verification| last.finished.elapsed().map_or(true, |age| age < schedule.every);
    if stored.value.last.as_ref().is_some_and(is_recent) || stored.value.leased_until > Some(SystemTime::now()) {
        return Ok(());
    }
    let lanes = store.lanes(&table).await?;
    let leased = Turn { leased_until: Some(SystemTime::now() + lease), ..stored.value.clone() };
    if lanes.iter().any(|lane| lane.value.condition.awaits_snapshot())
        || !store.save(&table, vec![stored.replace(ENTRY.into(), leased).0]).await?
    {
        return Ok(());
    }
    let writers = schedule.options.repair.then(|| (writers.clone(), target.clone()));
    let report = tokio::select! {
        report = Comparison::run(context.clone(), &target.namespace, writers, &schedule.options) => report?,
        failed = keep_lease(context, target, lease) => failed?,
    };
    // The last verdict stands. The next attempt comes early, but must not keep the source busy while a worker lags.
    if !report.counts.is_wrong() && report.counts.unsettled > 0 {
        let leased_until = SystemTime::now().checked_add(lease.max(schedule.every / 4));
        update(context, target, |turn| Turn { leased_until, ..turn }).await?;
        return Err(Error::Source(format!(
            "{} row(s) differed while changes were still on their way",
            report.counts.unsettled
        )));
    }
    update(context, target, |_| Turn { leased_until: None, last: Some(report.counts.clone()) }).await?;
    publish(context, target, Some(&report.counts));
    target.wake_upkeep(context);
    log(&report);
    Ok(())
}

/// Lets the workers report the outcome of a repair in place of their own last comparison, if they have made one.
pub(super) async fn supersede(context: &Context, target: &Target, report: &Report) -> Result<(), Error> {
    let stored = context.store.load_one::<Turn>(&target.table(), ENTRY).await?;
    if stored.value.last.is_none() || report.sampled || report.counts.unsettled > 0 {
        return Ok(());
    }
    update(context, target, |turn| Turn { last: Some(report.counts.clone()), ..turn }).await
}

async fn keep_lease(context: &Context, target: &Target, lease: Duration) -> Result<!, Error> {
    loop {
        tokio::time::sleep(lease / 3).await;
        update(context, target, |turn| Turn { leased_until: Some(SystemTime::now() + lease), ..turn }).await?;
    }
}

async fn update(context: &Context, target: &Target, change: impl Fn(Turn) -> Turn) -> Result<(), Error> {
    let (store, table) = (&context.store, target.table());
    loop {
        let stored = store.load_one::<Turn>(&table, ENTRY).await?;
        if store.save(&table, vec![stored.replace(ENTRY.into(), change(stored.value.clone())).0]).await? {
            return Ok(());
        }
    }
}

fn publish(context: &Context, target: &Target, last: Option<&Verification>) {
    context.store.status.send_if_modified(|status| {
        let table = status.table(&target.namespace);
        let is_news = table.verified.as_ref() != last;
        if is_news {
            (table.verified, table.verify_failure) = (last.cloned(), None);
        }
        is_news
    });
}

/// Ids stay out of the log.
fn log(Report { table, counts, .. }: &Report) {
    let Verification { checked, missing, extra, different, incomplete, repaired, broken_lanes, .. } = *counts;
    if counts.is_wrong() {
        let message = "the table differs from its source; `deltaline verify` lists the rows, and --repair mends them";
        tracing::error!(table, checked, missing, extra, different, incomplete, repaired, broken_lanes, "{message}");
    } else if repaired > 0 {
        tracing::warn!(
            table,
            checked,
            missing,
            extra,
            different,
            incomplete,
            "repaired rows that differed from the source"
        );
    } else {
        tracing::info!(table, checked, "compared the table with its source, and found no difference");
    }
}
