//! Writes rows again from the source, and makes broken lanes whole.
//!
//! A row goes the way of any refetch, so the gate lets it replace only what is older. A lane is *renewed* as by a
//! snapshot: its floor is raised first, each of its rows is then written at or above that, and only then is it whole.

use std::collections::BTreeSet;

use deltaline_envelope::{Body, Id, Lane, Op, Position, Stamp};
use futures::{StreamExt, TryStreamExt};

use super::comparison::{CHUNK, Comparison, source_failed};
use super::settle::{Look, Suspect};
use crate::Error;
use crate::lane::LaneState;
use crate::store::Versioned;
use crate::upkeep::write_own;

/// A worker may move a busy row past the read that was to replace it.
const ATTEMPTS: usize = 8;

const LANES_AT_ONCE: usize = 8;

impl Comparison {
    /// Writes the rows until they are right, and records those that were proven wrong.
    pub(super) async fn repair(&self, suspects: Vec<Suspect>) -> Result<(), Error> {
        let mut suspects = suspects.into_iter();
        while suspects.len() > 0 {
            let (mut open, mut pauses) =
                (Vec::from_iter(suspects.by_ref().take(CHUNK.get() as usize)), crate::pauses());
            for attempt in 1..=ATTEMPTS {
                let written = self.rewrite(&open).await?;
                let Look { cleared, open: left, .. } = self.look(open).await?;
                for suspect in cleared.into_iter().filter(|suspect| suspect.is_proven) {
                    self.ledger().record(suspect.id, suspect.difference, true);
                }
                open = left;
                match written {
                    _ if open.is_empty() => break,
                    Err(error) if attempt == ATTEMPTS => return Err(error),
                    _ => tokio::time::sleep(pauses.next().unwrap_or_default()).await,
                }
            }
            open.into_iter().for_each(|suspect| self.ledger().record(suspect.id, suspect.difference, false));
        }
        Ok(())
    }

    /// The inner error is the source's, and may pass.
    async fn rewrite(&self, suspects: &[Suspect]) -> Result<Result<(), Error>, Error> {
        let Some((writers, target)) = &self.writers else { return Ok(Ok(())) };
        self.tidy(&Vec::from_iter(suspects.iter().map(|suspect| suspect.id.clone()))).await?;
        let mut keyed = Vec::new();
        for Suspect { id, key, .. } in suspects {
            match key {
                Some(key) => keyed.push((id.clone(), key.clone())),
                None => {
                    let stamp = Stamp { position: self.began, ..Stamp::default() };
                    write_own(writers, target, stamp, id.clone(), Op::Delete, Body::Delete);
                }
            }
        }
        let fetched = writers.refetch(target, self.epoch, &keyed).await;
        writers.flush().await;
        Ok(fetched.map_err(source_failed))
    }

    /// Does nothing unless this is a repair.
    pub(super) async fn tidy(&self, ids: &[Id]) -> Result<(), Error> {
        let Some(table) = self.table.as_ref().filter(|_| self.writers.is_some()) else { return Ok(()) };
        Ok(self.context.store.call(|sink| sink.tidy(table, ids)).await?)
    }

    pub(super) async fn lanes(&self) -> Result<Vec<Versioned<LaneState>>, Error> {
        let Some(table) = &self.table else { return Ok(Vec::new()) };
        self.context.store.lanes(table).await
    }

    /// Raises the floor of the lanes that are broken, and gives those. In a table that is empty or has a break, a lane
    /// that has had no numbered message counts too: its first one would show that it has missed the others.
    pub(super) async fn begin_renewal(&self, is_empty: bool) -> Result<BTreeSet<Lane>, Error> {
        let lanes = self.lanes().await?;
        let joins_late = is_empty || lanes.iter().any(|lane| lane.value.condition.is_broken());
        let is_due =
            |lane: &LaneState| lane.condition.is_broken() || joins_late && lane.reached() == Position::default();
        let renewed = Lane::all().filter(|lane| is_due(&lanes[lane.index()].value)).collect();
        self.change_lanes(&renewed, |lane| lane.begin_repair(self.began)).await.map(|()| renewed)
    }

    pub(super) async fn end_renewal(&self) -> Result<(), Error> {
        let right = &self.renewed - &self.ledger().spoiled;
        self.change_lanes(&right, |lane| lane.end_repair(self.began)).await
    }

    /// All at once if that works. Beside busy workers it does not, and each lane then runs its own race.
    async fn change_lanes(&self, lanes: &BTreeSet<Lane>, change: impl Fn(&mut LaneState) + Sync) -> Result<(), Error> {
        if lanes.is_empty() || self.try_lanes(Vec::from_iter(lanes.iter().copied()), &change).await? {
            return Ok(());
        }
        let change = &change;
        let insist = |lane: Lane| async move {
            while !self.try_lanes(vec![lane], change).await? {}
            Ok::<_, Error>(())
        };
        futures::stream::iter(lanes.clone()).map(insist).buffer_unordered(LANES_AT_ONCE).try_collect().await
    }

    async fn try_lanes(&self, lanes: Vec<Lane>, change: &(impl Fn(&mut LaneState) + Sync)) -> Result<bool, Error> {
        let Some(table) = &self.table else { return Ok(true) };
        let (store, names) = (&self.context.store, Vec::from_iter(lanes.into_iter().map(LaneState::entry_name)));
        let write = |(stored, name): (Versioned<LaneState>, &String)| {
            let mut lane = stored.value.clone();
            change(&mut lane);
            stored.replace(name.clone(), lane).0
        };
        let writes = store.load(table, &names).await?.into_iter().zip(&names).map(write).collect();
        store.save(table, writes).await
    }
}
