//! Completes the rows that are incomplete: documents from the source, and SQL rows from their old keys.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use deltaline_envelope::{Body, Id, Key, Op, Stamp};

use super::{PAGE, Upkeep, write_own};
use crate::tables::{Owner, Target};
use crate::write::values_before;
use crate::{Error, SourceError};

impl Upkeep {
    /// The outer error stops the worker. The inner one is the source's, and passes.
    pub(super) async fn mend(&self, target: &Arc<Target>) -> Result<Result<(), SourceError>, Error> {
        let (store, table) = (&self.context.store, target.table());
        let mut rows = store.call(|sink| sink.incomplete(&table, None, PAGE)).await?;
        let Some(owner) = Owner::load(store, &table).await?.filter(|_| !rows.is_empty()) else { return Ok(Ok(())) };
        if owner.key.is_empty() {
            let Some(source) = &self.context.source else { return Ok(Ok(())) };
            match (source.origin(&target.namespace).await, owner.origin()) {
                (Err(error), _) => return Ok(Err(error)),
                // Without the clusters' ids, a collection that was dropped and created anew looks just the same.
                (Ok(origin), Some(owners))
                    if !(origin.same_cluster(owners) || origin.names_cluster() && owners.names_cluster()) =>
                {
                    let doubt = "--source is another cluster, or the collection was created anew; the role \
                                 clusterMonitor would tell, and a new snapshot mends the rows";
                    return Ok(Err(doubt.into()));
                }
                (Ok(origin), Some(owners)) if !origin.same_cluster(owners) => {
                    let is_fed = target.is_fed.load(Ordering::Relaxed);
                    return if is_fed { Err(Error::WrongSource(target.namespace.clone())) } else { Ok(Ok(())) };
                }
                (Ok(origin), _) => {
                    if let Err(error) = owner.check_omission(origin) {
                        return Ok(Err(error.into()));
                    }
                }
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
                    write_own(
                        &self.writers,
                        target,
                        Stamp::default(),
                        row.id,
                        Op::Update,
                        Body::Inherit(moved, values),
                    );
                }
            }
            self.writers.flush().await;
        }
        Ok(())
    }
}
