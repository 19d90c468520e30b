//! What happens when a collection appears, is dropped or is replaced, and when history is lost.

use std::collections::BTreeSet;

use deltaline_envelope::{Namespace, Origin, Position};

use super::{CollectionIndex, Sequencer};
use crate::checkpoint::{Collection, Extent, Snapshot};
use crate::confirm::{Advance, Edit};
use crate::source::token::Resume;
use crate::start::{check_collation, move_past, readable_time};
use crate::{DropPolicy, Error, SnapshotMode};

/// The span in which [`Config::max_recoveries`](crate::Config::max_recoveries) counts.
const RECOVERY_SPAN_SECONDS: u32 = 24 * 60 * 60;

/// What has a name now, which may be later than the event that is being handled.
enum Found {
    Collection(Origin),
    Nothing,
    /// Something that a pattern selects, and that cannot be captured.
    Other,
}

impl Found {
    fn origin(&self) -> Option<Origin> {
        if let Self::Collection(origin) = *self { Some(origin) } else { None }
    }
}

impl Sequencer {
    /// An event shows that a collection exists. Gives its index if the event is one to send.
    pub(super) async fn appeared(
        &mut self,
        namespace: &Namespace,
        position: Position,
    ) -> Result<Option<CollectionIndex>, Error> {
        if let Some(index) = self.index_of(namespace) {
            if position <= self.collections[index].start {
                return Ok(None);
            } else if self.collections[index].absent {
                let found = self.look_up(namespace).await?;
                // A view can take the name without a change ever coming.
                if matches!(found, Found::Other) {
                    return Ok(None);
                }
                self.present(index, found.origin()).await;
            }
            return Ok(Some(index));
        }
        let found = if self.config.selects(namespace) { self.look_up(namespace).await? } else { Found::Other };
        if matches!(found, Found::Other) {
            if self.config.signal_collection.as_ref() != Some(namespace) {
                self.by_name.insert(namespace.as_str().into(), None);
            }
            return Ok(None);
        }
        tracing::info!(collection = %namespace, "capturing a new collection");
        // It was empty before this event, so its snapshot has nothing to read.
        let snapshot = self.config.snapshots_at_start(namespace).then(Snapshot::default);
        let start = Position::of_read(position.time().previous());
        let index = self.start_over(namespace, found.origin(), start, snapshot, false).await;
        self.end_snapshots().await;
        Ok(Some(index))
    }

    pub(super) async fn dropped(&mut self, namespace: &Namespace, position: Position) -> Result<(), Error> {
        let Some(index) = self.affected(namespace, position) else { return Ok(()) };
        if self.config.on_drop == DropPolicy::Stop {
            return Err(Error::Dropped(namespace.clone()));
        }
        // `movePrimary` can show as a drop, though every document is still there.
        let found = if self.source.is_sharded() { self.look_up(namespace).await?.origin() } else { None };
        match found {
            None => self.gone(index, position).await,
            // With no snapshot to tell which it was, the rows stay, and the workers report a break.
            Some(_)
                if self.config.snapshot_mode == SnapshotMode::NoData && self.config.on_drop == DropPolicy::Follow =>
            {
                tracing::warn!(collection = %namespace, "moved or created anew, which only a snapshot can tell; the sinks keep its rows");
                self.start_over(namespace, found, position, None, false).await;
            }
            Some(_) => self.replaced(namespace, position).await?,
        }
        Ok(())
    }

    pub(super) async fn renamed(&mut self, from: &Namespace, to: &Namespace, position: Position) -> Result<(), Error> {
        let (source, target) = (self.affected(from, position), self.affected(to, position));
        if self.config.on_drop == DropPolicy::Stop && source.or(target).is_some() {
            return Err(Error::Renamed { from: from.to_string(), to: to.to_string() });
        }
        if let Some(index) = source {
            self.gone(index, position).await;
        }
        let is_new = self.index_of(to).is_none_or(|index| position > self.collections[index].start);
        if self.config.selects(to) && is_new { self.replaced(to, position).await } else { Ok(()) }
    }

    /// Heals lost history with new snapshots, and gives the point from which the stream goes on. Any other error, and
    /// one that the config does not allow to heal, is handed back.
    pub(super) async fn recover(&mut self, error: Error) -> Result<Resume, Error> {
        use Error::{EventTooLarge, HistoryLost, ImageLost, UnknownCheckpoint};
        if !matches!(error, HistoryLost(_) | UnknownCheckpoint(_) | EventTooLarge(_) | ImageLost(_))
            || !self.config.snapshot_mode.recovers()
        {
            return Err(error);
        }
        let (source, config) = (&self.source, &self.config);
        let mut listed_after = config.retry.run(|| source.last_commit()).await?;
        self.recoveries.retain(|&then| then.saturating_add(RECOVERY_SPAN_SECONDS) > listed_after.seconds);
        if self.recoveries.len() >= config.max_recoveries as usize {
            return Err(Error::Recoveries { limit: config.max_recoveries, cause: Box::new(error) });
        }
        tracing::warn!(cause = %error.summary(), "changes are lost; taking new snapshots, which make the sinks equal again");
        // A stream begins with the entry at its time, which may be the very one that is too large.
        if matches!(error, EventTooLarge(_)) {
            listed_after = move_past(source, config, listed_after).await?;
        }
        let found = config.retry.run(|| source.select(config)).await?.found;
        let now = config.retry.run(|| readable_time(source, found.keys())).await?;
        if now < self.latest {
            return Err(Error::CheckpointAhead(self.latest));
        }

        self.recoveries.push(now.seconds);
        self.dispatch.advance(Advance::Recovered(self.recoveries.clone())).await;
        let unswept = |(index, it): &(_, &super::Captured)| !it.absent || self.snapshots.extent(*index).is_some();
        let known = self.collections.iter().enumerate().filter(unswept).map(|(_, it)| it.namespace.clone());
        for namespace in known.chain(found.keys().cloned()).collect::<BTreeSet<_>>() {
            let (entry, snapshot) = (found.get(&namespace), self.plan(&namespace, Extent::First).await?);
            entry.map(|entry| check_collation(&self.config, &namespace, entry)).transpose()?;
            let origin = entry.map(|entry| entry.origin);
            self.start_over(&namespace, origin, Position::of_read(now), Some(snapshot), entry.is_none()).await;
        }
        self.by_name.retain(|_, index| index.is_some());
        (self.started, self.latest, self.whole) = (now, listed_after, None);
        self.dispatch.advance(Advance::Stream(Resume::at(listed_after))).await;
        Ok(Resume::at(listed_after))
    }

    pub(super) async fn plan(&mut self, namespace: &Namespace, extent: Extent) -> Result<Snapshot, Error> {
        self.config.retry.run(|| Snapshot::plan(&self.source, namespace, extent.clone())).await
    }

    /// The captured collection that ceases to exist at this event, if there is one.
    fn affected(&mut self, namespace: &Namespace, position: Position) -> Option<CollectionIndex> {
        let Some(index) = self.index_of(namespace) else {
            self.by_name.remove(namespace.as_str().as_bytes());
            return None;
        };
        (position > self.collections[index].start && !self.collections[index].absent).then_some(index)
    }

    async fn gone(&mut self, index: CollectionIndex, position: Position) {
        self.snapshots.remove(index);
        let (captured, absent) = (&mut self.collections[index], Advance::Edit(index, Edit::Absent));
        captured.absent = true;
        if self.config.on_drop == DropPolicy::Follow {
            tracing::warn!(collection = %captured.namespace, "dropped or renamed away; its rows leave the sinks");
            self.dispatch.markers(index, position, absent).await;
        } else {
            tracing::warn!(collection = %captured.namespace, "dropped or renamed away; the sinks keep its rows");
            self.dispatch.advance(absent).await;
        }
    }

    /// Documents have come under a name without an event for each.
    async fn replaced(&mut self, namespace: &Namespace, position: Position) -> Result<(), Error> {
        let found = self.look_up(namespace).await?;
        if matches!(found, Found::Other) {
            return Ok(());
        }
        tracing::warn!(collection = %namespace, "another collection has taken this name");
        let reads = self.config.snapshot_mode != SnapshotMode::NoData;
        match self.index_of(namespace).filter(|_| self.config.on_drop == DropPolicy::Keep) {
            Some(index) => {
                self.present(index, found.origin()).await;
                if reads {
                    let snapshot = self.plan(namespace, Extent::Unswept(None)).await?;
                    self.begin_snapshot(index, snapshot).await;
                }
            }
            // A new start, so that no delta meets a row of the collection that had the name before.
            None => {
                let snapshot = if reads { self.plan(namespace, Extent::First).await? } else { Snapshot::default() };
                self.start_over(namespace, found.origin(), position, Some(snapshot), false).await;
            }
        }
        Ok(())
    }

    /// Notices that a collection exists again. Before 6.1 no event says so until it has a document.
    pub(super) async fn look_again(&mut self, index: CollectionIndex) -> Result<(), Error> {
        if self.collections[index].absent
            && let Found::Collection(origin) = self.look_up(&self.collections[index].namespace.clone()).await?
        {
            self.present(index, Some(origin)).await;
        }
        Ok(())
    }

    async fn present(&mut self, index: CollectionIndex, origin: Option<Origin>) {
        self.collections[index].absent = false;
        self.snapshots.wake(index);
        self.edit(index, Edit::Present(origin)).await;
    }

    /// Begins a collection's numbering anew, which tells workers to trust nothing below `start`.
    async fn start_over(
        &mut self,
        namespace: &Namespace,
        current: Option<Origin>,
        start: Position,
        snapshot: Option<Snapshot>,
        absent: bool,
    ) -> CollectionIndex {
        let earlier = self.index_of(namespace).map(|index| self.collections[index].origin);
        let origin = earlier.or(current).unwrap_or_else(|| self.source.origin_of(&[]));
        let state = Collection { absent, ..Collection::new(&self.config, origin, current, start, snapshot) };
        let index = self.admit(namespace, &state);
        self.dispatch.begin(index, namespace, &state, &self.config);
        self.edit(index, Edit::Begin(namespace.clone(), Box::new(state))).await;
        index
    }

    async fn look_up(&mut self, namespace: &Namespace) -> Result<Found, Error> {
        let is_relied_on = self.config.collections.contains(namespace)
            || self.index_of(namespace).is_some_and(|index| !self.collections[index].absent);
        match self.config.retry.run(|| self.source.entry(namespace)).await {
            Ok(Some(entry)) => {
                check_collation(&self.config, namespace, &entry).map(|()| Found::Collection(entry.origin))
            }
            Ok(None) => Ok(Found::Nothing),
            Err(Error::Unsupported { kind, .. }) if !is_relied_on => {
                tracing::warn!(collection = %namespace, "not captured, since it is {kind}");
                Ok(Found::Other)
            }
            Err(error) => Err(error),
        }
    }
}
