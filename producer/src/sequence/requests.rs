//! Snapshots that are asked for while the producer runs, through its [`Control`](crate::Control) or by a signal.

use std::num::NonZeroU32;

use deltaline_envelope::{ClusterTime, Event, Namespace, Operation, Position};

use super::{CollectionIndex, Sequencer};
use crate::checkpoint::{Extent, Snapshot};
use crate::confirm::{Advance, Edit};
use crate::control::{Answer, Command};
use crate::source::signal::Signal;
use crate::{Error, Query, Refusal, SnapshotEnd, SnapshotRequest, Source};

impl Sequencer {
    pub(super) async fn obey(&mut self, command: Command, answer: Answer) {
        let outcome = match command {
            Command::Snapshot(request) => self.request(request).await,
            Command::Throttle(namespace, rate) => self.throttle(&namespace, rate).await,
            Command::Cancel(namespace) => self.cancel(&namespace).await,
        };
        match outcome {
            Ok(()) => self.dispatch.advance(Advance::Answer(answer)).await,
            Err(refusal) => _ = answer.send(Err(refusal)),
        }
    }

    /// A signal that cannot be carried out is logged, and stops nothing.
    pub(super) async fn signal(&mut self, change: &Event<'_>) -> Result<(), Error> {
        let Operation::Insert(document) = change.operation else { return Ok(()) };
        let signal = Signal::read(document).inspect_err(|why| tracing::warn!("ignoring a signal: {why}"));
        let Ok(Some(signal)) = signal else { return Ok(()) };
        let (Signal::Execute(targets) | Signal::Stop(targets)) = &signal;
        let named = self.collections.iter().map(|it| it.namespace.clone()).filter(|it| targets.include(it));
        let named: Vec<_> = named.collect();
        if named.is_empty() {
            tracing::warn!("ignoring a signal: it names no collection that this producer captures");
        }
        for namespace in named {
            let outcome = match signal {
                Signal::Execute(_) => self.execute(&namespace, targets.filter(&namespace)).await?,
                Signal::Stop(_) => self.cancel(&namespace).await,
            };
            match outcome {
                Ok(()) | Err(Refusal::NoSnapshot(_)) => {}
                Err(refusal) => tracing::warn!(collection = %namespace, "ignoring a signal: {refusal}"),
            }
        }
        Ok(())
    }

    /// Reads a collection again, or the part of it that matches.
    pub(super) async fn snapshot_again(
        &mut self,
        index: CollectionIndex,
        filter: Option<Query>,
        rate: Option<NonZeroU32>,
    ) -> Result<(), Error> {
        let extent = filter.map_or_else(|| self.again(index), |filter| Extent::Unswept(Some(filter)));
        let snapshot = self.plan(&self.collections[index].namespace.clone(), extent).await?;
        self.begin_snapshot(index, Snapshot { rate, ..snapshot }).await;
        Ok(())
    }

    /// Starts a snapshot in place of any that is under way.
    pub(super) async fn begin_snapshot(&mut self, index: CollectionIndex, mut snapshot: Snapshot) {
        // The sinks wait for the markers of a first snapshot, so whatever replaces one must send them.
        if self.snapshots.extent(index).is_some_and(Extent::is_first) {
            snapshot.extent = Extent::First;
        }
        self.snapshots.begin(index, &self.collections[index], &snapshot);
        let sweeps = matches!(snapshot.extent, Extent::Again(_));
        let begun = Advance::Edit(index, Edit::Snapshot(snapshot));
        if sweeps { self.dispatch.roll_call(index, begun).await } else { self.dispatch.advance(begun).await }
    }

    /// A worker honours a marker only if its lane has lost nothing since the snapshot began, and dates a loss by the
    /// next message that it gets. So each lane gets a heartbeat first, and the snapshot begins at a later time.
    fn again(&self, index: CollectionIndex) -> Extent {
        let sent = self.dispatch.position(index).time();
        let later = ClusterTime { increment: sent.increment.saturating_add(1), ..sent };
        let reached = self.whole.unwrap_or(self.latest).max(self.started);
        Extent::Again(Position::of_read(reached).max(Position::of_change(later, 0)))
    }

    async fn request(&mut self, request: SnapshotRequest) -> Result<(), Refusal> {
        let SnapshotRequest { collection, filter, rate, allow_missing } = request;
        let index = self.captured(&collection)?;
        let refusal = |error: Error| Refusal::Source(error.to_string());
        if !exists(&self.source, &collection, filter.as_ref()).await.map_err(refusal)? {
            if !allow_missing || filter.is_some() {
                return Err(Refusal::Missing(collection));
            }
            self.begin_snapshot(index, Snapshot { extent: self.again(index), ..Snapshot::default() }).await;
            return Ok(());
        }
        let was_absent = self.collections[index].absent;
        self.look_again(index).await.map_err(refusal)?;
        match self.snapshots.extent(index) {
            None => self.snapshot_again(index, filter, rate).await.map_err(refusal),
            Some(_) if was_absent => Ok(()),
            Some(_) => Err(Refusal::Running(collection)),
        }
    }

    /// Nobody hears a signal's refusal, so a snapshot that is under way begins again, wide enough for both.
    async fn execute(&mut self, namespace: &Namespace, filter: Option<Query>) -> Result<Result<(), Refusal>, Error> {
        let Some(index) = self.index_of(namespace) else { return Ok(Ok(())) };
        match self.config.retry.run(|| exists(&self.source, namespace, filter.as_ref())).await {
            Ok(true) => self.look_again(index).await?,
            Ok(false) => return Ok(Err(Refusal::Missing(namespace.clone()))),
            Err(error @ (Error::Server { .. } | Error::Unsupported { .. })) => {
                return Ok(Err(Refusal::Source(error.to_string())));
            }
            Err(error) => return Err(error),
        }
        let filter = match self.snapshots.extent(index) {
            None => filter,
            Some(Extent::Unswept(Some(running))) => filter.map(|filter| running.or(&filter)),
            Some(_) => None,
        };
        self.snapshot_again(index, filter, None).await.map(Ok)
    }

    async fn throttle(&mut self, namespace: &Namespace, rate: Option<NonZeroU32>) -> Result<(), Refusal> {
        let (index, _) = self.running(namespace)?;
        self.snapshots.throttle(index, rate);
        self.edit(index, Edit::Rate(rate)).await;
        Ok(())
    }

    async fn cancel(&mut self, namespace: &Namespace) -> Result<(), Refusal> {
        let (index, extent) = self.running(namespace)?;
        if extent.is_first() {
            return Err(Refusal::Needed(namespace.clone()));
        }
        tracing::info!(collection = %namespace, "snapshot cancelled");
        self.snapshots.remove(index);
        self.edit(index, Edit::Abandoned(SnapshotEnd::Cancelled)).await;
        Ok(())
    }

    fn captured(&self, namespace: &Namespace) -> Result<CollectionIndex, Refusal> {
        self.index_of(namespace).ok_or_else(|| Refusal::NotCaptured(namespace.clone()))
    }

    fn running(&self, namespace: &Namespace) -> Result<(CollectionIndex, &Extent), Refusal> {
        let index = self.captured(namespace)?;
        Ok((index, self.snapshots.extent(index).ok_or_else(|| Refusal::NoSnapshot(namespace.clone()))?))
    }
}

/// Also fails if MongoDB cannot parse the filter.
async fn exists(source: &Source, namespace: &Namespace, filter: Option<&Query>) -> Result<bool, Error> {
    if let Some(filter) = filter {
        source.narrowed(filter.document()).check_filter(namespace).await?;
    }
    Ok(source.entry(namespace).await?.is_some())
}
