//! Merges the stream and the snapshots into one sequence, in which each document's messages are in position order.
//!
//! A chunk is read at a time up to which the stream has been wholly sent, and that collection's later changes wait
//! until the chunk has been queued. So a read never overtakes a change, and the stream is read all through a long
//! snapshot.

mod changes;
mod dispatch;
mod envelopes;
mod lifecycle;
mod numbering;
mod requests;
mod snapshots;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use deltaline_envelope::bson::Doc;
use deltaline_envelope::{ClusterTime, Encoder, Namespace, Origin, Position};
use tokio::sync::{mpsc, watch};

pub(crate) use dispatch::Dispatch;

use crate::checkpoint::{Checkpoint, Collection, Extent};
use crate::confirm::{Advance, Edit};
use crate::control::Order;
use crate::source::event::{Names, StreamEvent, What};
use crate::source::stream::{Batch, Stream};
use crate::source::token::Resume;
use crate::source::wall_clock;
use crate::{Config, Error, SnapshotEnd, SnapshotMode, Source, Status};
use envelopes::{Envelopes, FULL_BYTES};
use snapshots::{Outcome, Snapshots};

/// How often lanes are checked for heartbeats, and a paused snapshot for its turn.
const TICK: Duration = Duration::from_millis(250);

/// A collection's place among those of the checkpoint at the start. One that appears later takes the next.
pub(crate) type CollectionIndex = usize;

struct Captured {
    namespace: Namespace,
    origin: Origin,
    start: Position,
    encoder: Encoder,
    absent: bool,
    /// Whether its inserts are signals.
    has_signals: bool,
    /// Whether its last change lacked an image.
    image_missed: bool,
}

pub(crate) struct Sequencer {
    source: Source,
    config: Config,
    status: watch::Sender<Status>,
    collections: Vec<Captured>,
    /// `None` for a name that is known not to be captured.
    by_name: HashMap<Vec<u8>, Option<CollectionIndex>>,
    /// Room for the name that is being looked up.
    name: Vec<u8>,
    /// What the encoders were told.
    exact_paths: bool,
    snapshots: Snapshots,
    dispatch: Dispatch,
    pending: Envelopes,
    /// The time of the latest event.
    latest: ClusterTime,
    /// A time up to which every change is queued, and after which none is. `None` inside a transaction.
    whole: Option<ClusterTime>,
    /// The cluster's time when this run began.
    started: ClusterTime,
    last_change: Instant,
    recoveries: Vec<u32>,
}

impl Sequencer {
    pub(crate) fn new(
        source: &Source,
        config: &Config,
        status: &watch::Sender<Status>,
        checkpoint: &Checkpoint,
        started: ClusterTime,
        dispatch: Dispatch,
    ) -> Self {
        let mut sequencer = Self {
            source: source.clone(),
            config: config.clone(),
            status: status.clone(),
            collections: Vec::new(),
            by_name: HashMap::new(),
            name: Vec::new(),
            exact_paths: source.version().has_exact_paths(),
            snapshots: Snapshots::new(source, config),
            dispatch,
            pending: Envelopes::default(),
            latest: checkpoint.resume.time,
            whole: None,
            started,
            last_change: Instant::now(),
            recoveries: checkpoint.recoveries.clone(),
        };
        for (namespace, state) in &checkpoint.collections {
            sequencer.admit(namespace, state);
        }
        sequencer
    }

    /// Takes a collection on, in place of any that had its name.
    fn admit(&mut self, namespace: &Namespace, state: &Collection) -> CollectionIndex {
        let captured = Captured {
            namespace: namespace.clone(),
            origin: state.origin,
            start: state.start,
            encoder: self.config.encoder(namespace, self.exact_paths),
            absent: state.absent,
            has_signals: self.config.signal_collection.as_ref() == Some(namespace),
            image_missed: false,
        };
        let index = self.index_of(namespace).unwrap_or(self.collections.len());
        match &state.snapshot {
            Some(snapshot) => self.snapshots.begin(index, &captured, snapshot),
            None => _ = self.snapshots.remove(index),
        }
        self.by_name.insert(namespace.as_str().into(), Some(index));
        match self.collections.get_mut(index) {
            Some(earlier) => *earlier = captured,
            None => self.collections.push(captured),
        }
        index
    }

    /// Runs until the stream fails, or the config says that the work is done. `again` are the collections to read
    /// once more.
    pub(crate) async fn run(
        mut self,
        stream: Stream,
        resume: Resume,
        again: Vec<Namespace>,
        mut orders: mpsc::Receiver<Order>,
    ) -> Result<(), Error> {
        for namespace in &again {
            if let Some(index) = self.index_of(namespace).filter(|&index| self.snapshots.extent(index).is_none()) {
                self.snapshot_again(index, None, None).await?;
            }
        }
        let mut resume = resume;
        loop {
            match self.follow(&stream, resume, &mut orders).await {
                Ok(()) => return Ok(()),
                Err(error) => resume = Box::pin(self.recover(error)).await?,
            }
        }
    }

    async fn follow(
        &mut self,
        stream: &Stream,
        resume: Resume,
        orders: &mut mpsc::Receiver<Order>,
    ) -> Result<(), Error> {
        let mut reader = stream.open(resume);
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            self.end_snapshots().await;
            if self.config.snapshot_mode == SnapshotMode::InitialOnly && self.snapshots.is_empty() {
                return Ok(());
            }
            if let Some(whole) = self.whole {
                self.start_chunks(whole);
            }
            tokio::select! {
                batch = reader.next() => {
                    let batch = batch?;
                    // Let the reader ask for the next batch before this one takes the thread.
                    tokio::task::yield_now().await;
                    let sent = self.dispatch.changes();
                    let events = self.batch(&batch).await?;
                    if self.dispatch.changes() > sent {
                        self.last_change = Instant::now();
                    } else if events == 0 && self.is_idle() {
                        return Ok(());
                    }
                }
                Some(outcome) = self.snapshots.next() => self.chunk(outcome).await?,
                Some((command, answer)) = orders.recv() => Box::pin(self.obey(command, answer)).await,
                _ = tick.tick() => self.dispatch.heartbeats().await,
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.config.exit_when_idle.is_some_and(|idle| self.last_change.elapsed() >= idle)
            && self.whole >= Some(self.started)
            && self.snapshots.is_empty()
    }

    /// An earlier run may have sent changes up to the time at which this one began. A read from before one of those
    /// could not complete the row that it had left without a base.
    fn start_chunks(&mut self, time: ClusterTime) {
        if time >= self.started {
            self.snapshots.start(time);
        }
    }

    /// Ends the snapshots whose last chunk has been queued.
    async fn end_snapshots(&mut self) {
        while let Some((index, extent)) = self.snapshots.take_finished() {
            let finished = Advance::Edit(index, Edit::Finished);
            match extent {
                Extent::First => self.dispatch.markers(index, self.collections[index].start, finished).await,
                Extent::Again(began) => self.dispatch.markers(index, began, finished).await,
                Extent::Unswept(_) => self.dispatch.advance(finished).await,
            }
        }
        if self.snapshots.is_empty() {
            self.dispatch.snapshots_ended().await;
        }
    }

    /// Queues a batch's changes, and gives the number of its events.
    async fn batch(&mut self, batch: &Batch) -> Result<usize, Error> {
        if std::mem::replace(&mut self.exact_paths, batch.exact_paths) != batch.exact_paths {
            for captured in &mut self.collections {
                captured.encoder = self.config.encoder(&captured.namespace, batch.exact_paths);
            }
        }
        let (now, mut count, mut snapshots_had_turn) = (wall_clock(), 0, self.snapshots.is_empty());
        let most_pending = self.config.queue_events.map_or(usize::MAX, |most| most.get() as usize);
        let mut previous = None;
        for raw in batch.events()? {
            count += 1;
            let event = StreamEvent::read(raw?)?;
            let time = event.position.time();
            if !snapshots_had_turn && (self.whole.is_some() || time > self.latest) {
                self.start_chunks(self.whole.unwrap_or(time.previous()));
                snapshots_had_turn = true;
            }
            (self.latest, self.whole) = (time, None);
            let target = match self.plain_target(&event) {
                Some(target) => target,
                None => {
                    self.queue(previous.take()).await?;
                    Box::pin(self.prepare(&event)).await?
                }
            };
            if let (Some(index), What::Change(_, change, marks)) = (target, &event.what)
                && let Err(stop) = self.change(index, change, *marks, now)
            {
                self.queue(previous).await?;
                return Err(stop);
            }
            previous = Some(event.token);
            if self.pending.bytes() >= FULL_BYTES || self.pending.len() >= most_pending {
                self.queue(previous).await?;
            }
        }
        // A batch with events may have ended inside a transaction, unless the server has looked past their time.
        let is_past = batch.end.time > self.latest;
        if self.source.is_sharded() {
            // A router's token can have a time at which one of the shards has yet to send an event.
            self.whole = is_past.then(|| batch.end.time.previous());
        } else if count == 0 || is_past {
            self.whole = Some(batch.end.time);
        }
        self.dispatch.envelopes(std::mem::take(&mut self.pending), Advance::Stream(batch.end.clone())).await;
        Ok(count)
    }

    /// The collection that an event changes, if any, where nothing else has to be done first.
    fn plain_target(&mut self, event: &StreamEvent<'_>) -> Option<Option<CollectionIndex>> {
        match event.what {
            What::Change(names, ..) => match self.find(names)? {
                Some(index) => {
                    let Captured { absent, has_signals, start, .. } = self.collections[index];
                    let is_plain = !absent && !has_signals && !self.snapshots.is_reading(index);
                    is_plain.then_some((event.position > start).then_some(index))
                }
                None => Some(None),
            },
            What::Other => Some(None),
            What::Create(_) | What::Drop(_) | What::Rename { .. } => None,
        }
    }

    /// Does what must come before an event, all earlier ones being queued. Gives the collection that it changes.
    async fn prepare(&mut self, event: &StreamEvent<'_>) -> Result<Option<CollectionIndex>, Error> {
        let position = event.position;
        match event.what {
            What::Change(names, ref change, _) => {
                let namespace = namespace(names)?;
                if self.config.signal_collection.as_ref() == Some(&namespace) {
                    self.signal(change).await?;
                }
                let Some(index) = self.appeared(&namespace, position).await? else { return Ok(None) };
                while self.snapshots.is_reading(index) {
                    if let Some(outcome) = self.snapshots.next_unless_overdue(index).await {
                        self.chunk(outcome).await?;
                    }
                }
                return Ok(Some(index));
            }
            What::Create(names) => _ = self.appeared(&namespace(names)?, position).await?,
            What::Drop(names) => self.dropped(&namespace(names)?, position).await?,
            What::Rename { from, to } => self.renamed(&namespace(from)?, &namespace(to)?, position).await?,
            What::Other => {}
        }
        Ok(None)
    }

    fn find(&mut self, (db, collection): Names<'_>) -> Option<Option<CollectionIndex>> {
        self.name.clear();
        [db, b".", collection].iter().for_each(|part| self.name.extend_from_slice(part));
        self.by_name.get(&self.name).copied()
    }

    fn index_of(&self, namespace: &Namespace) -> Option<CollectionIndex> {
        *self.by_name.get(namespace.as_str().as_bytes())?
    }

    /// Queues the envelopes written so far, which end with the event that has this token.
    async fn queue(&mut self, token: Option<Doc<'_>>) -> Result<(), Error> {
        if let Some(token) = token {
            self.dispatch.envelopes(std::mem::take(&mut self.pending), Advance::Stream(Resume::after(token)?)).await;
        }
        Ok(())
    }

    async fn chunk(&mut self, outcome: Outcome) -> Result<(), Error> {
        match outcome {
            Outcome::Chunk(envelopes, advance) => self.dispatch.envelopes(envelopes, advance).await,
            Outcome::Again => {}
            Outcome::BadFilter(index) => self.edit(index, Edit::Abandoned(SnapshotEnd::Failed)).await,
            Outcome::Stop(error) => return Err(error),
        }
        Ok(())
    }

    async fn edit(&mut self, index: CollectionIndex, edit: Edit) {
        self.dispatch.advance(Advance::Edit(index, edit)).await;
    }
}

fn namespace((db, collection): Names<'_>) -> Result<Namespace, Error> {
    let namespace = Namespace::new(&String::from_utf8_lossy(db), &String::from_utf8_lossy(collection));
    Ok(namespace.ok_or(deltaline_envelope::bson::Malformed)?)
}
