//! Works out where a run starts: which collections go on from the checkpoint, and which begin anew.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use deltaline_envelope::{ClusterTime, Namespace, Position};

use crate::checkpoint::{Checkpoint, Collection, Extent, Snapshot};
use crate::source::catalog::Entry;
use crate::source::stream::Stream;
use crate::source::token::Resume;
use crate::state::State;
use crate::{After, Config, DropPolicy, Error, SnapshotMode, Source};

/// How far a checkpoint may lie ahead of the cluster, in seconds. A new primary's commit point lags for a moment.
const AHEAD_SECONDS: u32 = 60;

pub(crate) struct Start {
    /// The selected collections that exist.
    pub(crate) found: BTreeMap<Namespace, Entry>,
    /// The collections that go on from the checkpoint.
    pub(crate) continued: BTreeMap<Namespace, Collection>,
    /// A time from before the collections were listed, if patterns can select one that came into being after.
    pub(crate) listed_after: Option<ClusterTime>,
}

impl Start {
    /// Refuses a config that cannot work on this server.
    pub(crate) fn check_config(source: &Source, config: &Config) -> Result<(), Error> {
        if config.collections.is_empty() && config.patterns.is_empty() {
            return Err(Error::NoCollections);
        } else if config.images.after == After::Lookup && config.images_read().after != After::Lookup {
            return Err(Error::FilterWithLookup);
        }
        source.can_give(config.images_read())
    }

    /// Checks the collections against the config and the checkpoint, and fills in [`Start::continued`].
    pub(crate) async fn check(
        &mut self,
        source: &Source,
        config: &Config,
        stream: &Stream,
        stored: Option<&Checkpoint>,
    ) -> Result<(), Error> {
        for (namespace, entry) in &self.found {
            check_collation(config, namespace, entry)?;
            if config.filter.as_ref().is_some_and(|filter| filter.needs_images())
                && let Some(command) = entry.remedy(namespace, config.images_read(), source.version())
            {
                return Err(Error::FilterNeedsImages { collection: namespace.clone(), command });
            }
        }
        if let Some(namespace) = self.found.keys().next().filter(|_| config.filter.is_some()) {
            source.check_filter(namespace).await?;
        }
        let is_stored = |namespace| stored.is_some_and(|stored| stored.collections.contains_key(namespace));
        if let Some(missing) = config.collections.iter().find(|it| !self.found.contains_key(it) && !is_stored(it)) {
            return Err(Error::MissingCollection(missing.clone()));
        }
        let Some(stored) = stored else { return Ok(()) };
        for (namespace, state) in stored.collections.iter().filter(|(namespace, _)| config.selects(namespace)) {
            let entry = self.found.get(namespace);
            if entry.is_none()
                && !config.collections.contains(namespace)
                && can_forget(source, config, namespace, state).await?
            {
                continue;
            }
            let origin = entry.map_or_else(|| source.origin_of(&[]), |entry| entry.origin);
            // Without the cluster's id only the collection's UUID tells, and that changes when it is replaced.
            let is_same = state.current.unwrap_or(state.origin).same_cluster(origin)
                || !(source.knows_cluster() && state.origin.names_cluster())
                    && (state.absent || stream.shows_replaced(namespace, stored.resume.time).await?);
            if !is_same {
                return Err(Error::OtherSource(namespace.clone()));
            }
            if state.selection == config.selection() || config.snapshot_mode == SnapshotMode::NoData || entry.is_none()
            {
                self.continued.insert(namespace.clone(), state.clone());
            } else {
                tracing::info!(collection = %namespace, "the filter or the split has changed; starting over");
            }
        }
        Ok(())
    }

    pub(crate) fn collections(&self) -> BTreeSet<Namespace> {
        self.found.keys().chain(self.continued.keys()).cloned().collect()
    }

    /// The checkpoint that the run starts from, and the cluster's present time.
    pub(crate) async fn checkpoint(
        &self,
        source: &Source,
        config: &Config,
        stream: &Stream,
        state: &State,
    ) -> Result<(Checkpoint, ClusterTime), Error> {
        let (stream, stored) = (stream.fingerprint(), state.checkpoint());
        // A snapshot removes only the rows from before its own time, so one with a new filter must begin after them.
        let states = stored.iter().flat_map(|stored| &stored.collections);
        let refiltered =
            states.filter(|(name, it)| it.selection != config.selection() && self.found.contains_key(name));
        if let Some(sent) = refiltered.map(|(_, it)| it.position.time()).max() {
            move_past(source, config, sent).await?;
        }
        let now = readable_time(source, self.found.keys()).await?;
        let resume = match stored.filter(|stored| !self.continued.is_empty() || stored.collections.is_empty()) {
            Some(stored) if stored.stream == stream => stored.resume.clone(),
            // A stream with another filter may not contain the token's event. Duplicates are harmless.
            Some(stored) => Resume::at(stored.resume.time),
            None => Resume::at(state.handover().or(self.listed_after).unwrap_or(now)),
        };
        if resume.time.seconds > now.seconds.saturating_add(AHEAD_SECONDS) {
            return Err(Error::CheckpointAhead(resume.time));
        }
        let now = now.max(resume.time);
        let mut collections = self.continued.clone();
        for (namespace, entry) in self.found.iter().filter(|(namespace, _)| !self.continued.contains_key(namespace)) {
            let earlier = stored.and_then(|stored| stored.collections.get(namespace));
            let origin = earlier.map_or(entry.origin, |earlier| earlier.origin);
            let (start, snapshot) = match state.handover() {
                Some(time) => (time.previous(), None),
                None if !config.snapshots_at_start(namespace) => (resume.time, None),
                None => (now, Some(Snapshot::plan(source, namespace, Extent::First).await?)),
            };
            let state = Collection::new(config, origin, Some(entry.origin), Position::of_read(start), snapshot);
            // The stream would not report a drop since the listing, which lies before its start.
            let absent = state.snapshot.is_some() && source.entry(namespace).await?.is_none();
            collections.insert(namespace.clone(), Collection { absent, ..state });
        }
        let recoveries = stored.map(|stored| stored.recoveries.clone()).unwrap_or_default();
        Ok((Checkpoint { stream, resume, collections, recoveries }, now))
    }
}

/// The present time, taken after these collections are known to exist, so that each can be read at it.
pub(crate) async fn readable_time(
    source: &Source,
    collections: impl IntoIterator<Item = &Namespace>,
) -> Result<ClusterTime, Error> {
    let mut now = source.last_commit().await?;
    for namespace in collections {
        now = now.max(source.now(namespace).await?);
    }
    Ok(now)
}

/// Waits while the cluster's time is `time`, and gives the next. An idle cluster moves on every ten seconds.
pub(crate) async fn move_past(source: &Source, config: &Config, time: ClusterTime) -> Result<ClusterTime, Error> {
    loop {
        match config.retry.run(|| source.last_commit()).await? {
            now if now == time => tokio::time::sleep(Duration::from_millis(100)).await,
            now => return Ok(now),
        }
    }
}

pub(crate) fn check_collation(config: &Config, namespace: &Namespace, entry: &Entry) -> Result<(), Error> {
    if config.filter.is_some() && entry.collated { Err(Error::FilterWithCollation(namespace.clone())) } else { Ok(()) }
}

/// Whether a collection that a pattern selected, and that was not found, needs nothing more: either its rows have
/// left the sinks, which would recognise a successor by its cluster, or it has become a kind that is not captured.
async fn can_forget(
    source: &Source,
    config: &Config,
    namespace: &Namespace,
    state: &Collection,
) -> Result<bool, Error> {
    if state.absent && state.snapshot.is_none() {
        return Ok(config.on_drop == DropPolicy::Follow && state.origin.names_cluster());
    }
    match source.entry(namespace).await {
        Err(Error::Unsupported { .. }) => Ok(true),
        entry => entry.map(|_| false),
    }
}
