//! Forgets old tombstones, without opening a way back for their rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use deltaline_envelope::{Body, Op, Stamp};

use super::{PAGE, SWEEP_DEADLINE, Upkeep, write_own};
use crate::Error;
use crate::lane::Horizon;
use crate::route::{Content, Item};
use crate::tables::Target;

impl Upkeep {
    pub(super) async fn purge(&self, target: &Arc<Target>) -> Result<(), Error> {
        let (store, table, age) = (&self.context.store, target.table(), self.context.config.tombstone_retention);
        if let Some(reactor) = &self.context.reactor {
            store.call_within(SWEEP_DEADLINE, |_| reactor.purge(&table)).await?;
        }
        let (began, mut last_kept) = (Instant::now(), Vec::new());
        loop {
            // What is written during the purge does not become old during it.
            let age = age.saturating_add(began.elapsed());
            let old = store.call_within(SWEEP_DEADLINE, |sink| sink.old_tombstones(&table, age, PAGE)).await?;
            let is_last_page = old.len() < PAGE;
            // A row that a hook has filtered out lies among the tombstones, and is still a base. Written again it is
            // young, and makes way for those behind it.
            let (kept, old): (Vec<_>, Vec<_>) = old.into_iter().partition(|row| row.whole().is_some());
            let kept = Vec::from_iter(kept.into_iter().map(|row| row.id));
            // Another pipeline's rows must not meet this one's hook.
            let is_own = self.context.reshape.is_some() && target.is_fed.load(Ordering::Relaxed);
            let can_make_way = is_own && !is_last_page && kept != last_kept;
            if can_make_way {
                for id in &kept {
                    write_own(&self.writers, target, Stamp::default(), id.clone(), Op::Update, Body::Refresh);
                }
            }
            last_kept = kept;
            let mut horizons = BTreeMap::<_, Horizon>::new();
            for row in &old {
                let horizon = horizons.entry(row.bookkeeping.lane).or_default();
                *horizon = horizon.max(Horizon::of(&row.bookkeeping.stamp));
            }
            // The horizon is stored first, and by the lane's own writer, which would otherwise win every race for it.
            let item = |(lane, horizon)| Item::new(target, lane, None, 0, Content::Horizon(horizon));
            self.writers.write(target, horizons.into_iter().map(item));
            if old.is_empty() && !can_make_way {
                return Ok(());
            }
            self.writers.flush().await;
            store.call(|sink| sink.purge(&table, &old)).await?;
            if is_last_page {
                return Ok(());
            }
        }
    }
}
