//! Decides which chunks to read, when, and how large they are.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use deltaline_envelope::{ClusterTime, Encoder, Event, Namespace, Operation, Position};
use tokio::task::{AbortHandle, JoinSet};

use super::envelopes::{Envelopes, FULL_BYTES};
use super::{Captured, CollectionIndex};
use crate::checkpoint::{Extent, Snapshot};
use crate::confirm::Advance;
use crate::source::chunk::{PARALLEL, Range};
use crate::source::{Failure, wall_clock};
use crate::{Config, Error, Source, Split};

/// How long a read should take at most, since changes may wait for it.
const CHUNK_TIME: Duration = Duration::from_millis(200);

/// A range starts with this many documents, since their size is not known yet.
const FIRST_CHUNK: u32 = 16;
const SLOW_CHUNK: u32 = 256;

/// How long changes wait for a chunk. It doubles while chunks are given up, so that a slow server still gets
/// through its snapshot.
const PATIENCE: Duration = Duration::from_millis(500);
const MAX_PATIENCE: Duration = Duration::from_secs(32);

const RETRY_AFTER: Duration = Duration::from_millis(250);

/// A snapshot with a rate reads in this many chunks a second, and may make up for this much lost time.
const CHUNKS_A_SECOND: u32 = 4;
const CATCH_UP: Duration = Duration::from_millis(500);

pub(super) struct Snapshots {
    source: Source,
    jobs: BTreeMap<CollectionIndex, Job>,
    reads: JoinSet<Read>,
    /// The collection that started a read last. They take turns, so that a large one holds up no other.
    last: CollectionIndex,
    max_documents: u32,
    rate: Option<NonZeroU32>,
    split: Split,
    last_warning: Option<Instant>,
}

/// The snapshot of one collection.
struct Job {
    source: Source,
    namespace: Namespace,
    encoder: Encoder,
    extent: Extent,
    /// Nothing is read at an earlier time.
    from: ClusterTime,
    scans: Vec<Scan>,
    rate: Option<NonZeroU32>,
    next_read: Instant,
    patience: Duration,
    /// Whether it waits for its collection to exist.
    asleep: bool,
}

/// The walk through one range.
struct Scan {
    /// `None` once it is finished.
    range: Option<Range>,
    documents: u32,
    reading: Option<AbortHandle>,
}

struct Read {
    collection: CollectionIndex,
    scan: usize,
    took: Duration,
    outcome: Result<(Envelopes, Option<Range>), Failure>,
}

/// What came of a read.
pub(super) enum Outcome {
    /// It must be queued before any later change of its collection.
    Chunk(Envelopes, Advance),
    /// It will be made again, at a later time.
    Again,
    /// MongoDB failed on a requested filter, which ends that snapshot and nothing else.
    BadFilter(CollectionIndex),
    Stop(Error),
}

impl Snapshots {
    pub(super) fn new(source: &Source, config: &Config) -> Self {
        Self {
            source: source.clone(),
            jobs: BTreeMap::new(),
            reads: JoinSet::new(),
            last: 0,
            max_documents: config.chunk_documents.min(config.queue_events.unwrap_or(NonZeroU32::MAX)).get(),
            rate: config.snapshot_rate,
            split: config.split,
            last_warning: None,
        }
    }

    /// Takes a snapshot on, in place of any that the collection has.
    pub(super) fn begin(&mut self, collection: CollectionIndex, captured: &Captured, snapshot: &Snapshot) {
        self.remove(collection);
        let documents = FIRST_CHUNK.min(self.max_documents);
        let job = Job {
            source: match &snapshot.extent {
                Extent::Unswept(Some(filter)) => self.source.narrowed(filter.document()),
                _ => self.source.clone(),
            },
            namespace: captured.namespace.clone(),
            encoder: captured.encoder.clone(),
            extent: snapshot.extent.clone(),
            from: if let Extent::Again(began) = snapshot.extent { began.time() } else { captured.start.time() },
            scans: snapshot
                .ranges
                .iter()
                .map(|range| Scan { range: range.clone(), documents, reading: None })
                .collect(),
            rate: snapshot.rate,
            next_read: Instant::now(),
            patience: PATIENCE,
            asleep: captured.absent,
        };
        self.jobs.insert(collection, job);
    }

    pub(super) fn remove(&mut self, collection: CollectionIndex) -> Option<Extent> {
        let job = self.jobs.remove(&collection)?;
        job.scans.iter().filter_map(|scan| scan.reading.as_ref()).for_each(AbortHandle::abort);
        Some(job.extent)
    }

    pub(super) fn wake(&mut self, collection: CollectionIndex) {
        self.jobs.entry(collection).and_modify(|job| job.asleep = false);
    }

    pub(super) fn throttle(&mut self, collection: CollectionIndex, rate: Option<NonZeroU32>) {
        self.jobs.entry(collection).and_modify(|job| (job.rate, job.next_read) = (rate, Instant::now()));
    }

    pub(super) fn extent(&self, collection: CollectionIndex) -> Option<&Extent> {
        self.jobs.get(&collection).map(|job| &job.extent)
    }

    /// Whether no snapshot can make progress.
    pub(super) fn is_empty(&self) -> bool {
        self.jobs.values().all(|job| job.asleep && !job.is_read())
    }

    pub(super) fn is_reading(&self, collection: CollectionIndex) -> bool {
        self.jobs.get(&collection).is_some_and(|job| job.scans.iter().any(|scan| scan.reading.is_some()))
    }

    /// A snapshot whose last chunk has been handed out, and whose end is therefore due.
    pub(super) fn take_finished(&mut self) -> Option<(CollectionIndex, Extent)> {
        let (&collection, _) = self.jobs.iter().find(|(_, job)| job.is_read())?;
        Some((collection, self.remove(collection)?))
    }

    /// Starts reads at `time` until [`PARALLEL`] are under way.
    pub(super) fn start(&mut self, time: ClusterTime) {
        let now = Instant::now();
        while self.reads.len() < PARALLEL {
            let in_turn = self.jobs.range(self.last + 1..).chain(self.jobs.range(..=self.last));
            let mut due = in_turn.filter(|(_, job)| !job.asleep && job.from <= time && job.next_read <= now);
            let is_free = |scan: &Scan| scan.range.is_some() && scan.reading.is_none();
            let next = due.find_map(|(&collection, job)| Some((collection, job.scans.iter().position(is_free)?)));
            let Some((collection, scan)) = next else { return };
            let Some(job) = self.jobs.get_mut(&collection) else { return };
            if let Some(rate) = job.rate.or(self.rate) {
                let documents = &mut job.scans[scan].documents;
                *documents = rate.get().div_ceil(CHUNKS_A_SECOND).min(*documents);
                let earliest = now.checked_sub(CATCH_UP).unwrap_or(now);
                job.next_read = job.next_read.max(earliest) + Duration::from_secs((*documents).into()) / rate.get();
            }
            job.scans[scan].reading = Some(self.reads.spawn(job.read(collection, scan, time, self.split)));
            self.last = collection;
        }
    }

    /// What came of the next read to end, or `None` if none is under way. Cancelling the call loses nothing.
    pub(super) async fn next(&mut self) -> Option<Outcome> {
        let (task, Read { collection, scan: index, took, outcome }) = match self.reads.join_next_with_id().await? {
            Err(error) if error.is_cancelled() => return Some(Outcome::Again),
            read => crate::joined(read),
        };
        // A read may have ended before it was given up.
        let is_awaited =
            |job: &&mut Job| job.scans.get(index).and_then(|it| it.reading.as_ref()).map(AbortHandle::id) == Some(task);
        let Some(job) = self.jobs.get_mut(&collection).filter(is_awaited) else { return Some(Outcome::Again) };
        let scan = &mut job.scans[index];
        scan.reading = None;
        Some(match outcome {
            Ok((envelopes, rest)) => {
                let fitting = FULL_BYTES * envelopes.len().max(1) / envelopes.bytes().max(1);
                // Over a slow link even the smallest chunk is late, so time alone never makes it tiny.
                let timely = (f64::from(scan.documents) * CHUNK_TIME.div_duration_f64(took)) as u32;
                let most = timely.max(SLOW_CHUNK).min(scan.documents.saturating_mul(8));
                scan.documents = (fitting as u32).min(most).clamp(1, self.max_documents);
                if took < PATIENCE {
                    job.patience = PATIENCE;
                }
                scan.range.clone_from(&rest);
                Outcome::Chunk(envelopes, Advance::Chunk { collection, range: index, rest })
            }
            // By the next try the stream has moved on, and with it the time of the read.
            Err(failure) if failure.is_passing() => {
                job.next_read = job.next_read.max(Instant::now() + RETRY_AFTER);
                if self.last_warning.is_none_or(|last| last.elapsed() > Duration::from_secs(10)) {
                    self.last_warning = Some(Instant::now());
                    tracing::warn!(collection = %job.namespace, cause = %failure, "a snapshot chunk failed; reading it again");
                }
                Outcome::Again
            }
            Err(Failure::Refused(cause)) if matches!(job.extent, Extent::Unswept(Some(_))) => {
                tracing::error!(collection = %job.namespace, cause, "MongoDB failed on a snapshot's filter, which ends it");
                self.remove(collection);
                Outcome::BadFilter(collection)
            }
            Err(failure) => Outcome::Stop(failure.stop("read a snapshot")),
        })
    }

    /// As [`Snapshots::next`], while this collection's changes are waiting. If that takes too long, its reads are
    /// discarded.
    pub(super) async fn next_unless_overdue(&mut self, collection: CollectionIndex) -> Option<Outcome> {
        let patience = self.jobs.get(&collection)?.patience;
        if let Ok(outcome) = tokio::time::timeout(patience, self.next()).await {
            return outcome;
        }
        tracing::debug!(waited = ?patience, "discarding overdue snapshot chunks");
        let job = self.jobs.get_mut(&collection)?;
        job.patience = (patience * 2).min(MAX_PATIENCE);
        for scan in &mut job.scans {
            if let Some(reading) = scan.reading.take() {
                reading.abort();
                scan.documents = scan.documents.div_ceil(4);
            }
        }
        None
    }
}

impl Job {
    fn is_read(&self) -> bool {
        self.scans.iter().all(|scan| scan.range.is_none())
    }

    fn read(
        &self,
        collection: CollectionIndex,
        scan: usize,
        time: ClusterTime,
        split: Split,
    ) -> impl Future<Output = Read> + use<> {
        let (source, namespace, mut encoder) = (self.source.clone(), self.namespace.clone(), self.encoder.clone());
        let (range, limit) = (self.scans[scan].range.clone().unwrap_or_default(), self.scans[scan].documents);
        async move {
            let (mut envelopes, position, now) = (Envelopes::default(), Position::of_read(time), wall_clock());
            let began = Instant::now();
            let read = source.read_chunk(&namespace, &range, time, limit, |id, document| {
                if split != Split::WHOLE && !split.owns(encoder.lane(id)?) {
                    return Ok(());
                }
                envelopes.push(collection, &mut encoder, &Event::new(Operation::Read(document), id, position), now)
            });
            let outcome = read.await.map(|rest| (envelopes, rest));
            Read { collection, scan, took: began.elapsed(), outcome }
        }
    }
}
