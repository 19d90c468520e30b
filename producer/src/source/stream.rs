//! Keeps one change stream open through elections and dropped connections.
//!
//! The driver's own `watch` decodes every event and resumes only once, so this reads raw batches and resumes itself.

use std::num::NonZeroU32;
use std::time::Duration;

use deltaline_envelope::bson::{Doc, Malformed};
use deltaline_envelope::{ClusterTime, Namespace};
use mongodb::raw_batch_cursor::RawBatch;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::event::{StreamEvent, What};
use super::large::Joiner;
use super::reply::Reply;
use super::scope::Scope;
use super::token::Resume;
use super::{Failure, Source, next_batch, within};
use crate::{Config, Error, Retry, Status};

/// The first deadline for a batch. It doubles after each miss, because a server that skips a long run of other
/// collections' writes is silent too.
const DEADLINE: Duration = Duration::from_secs(10);

/// Events in oplog order, and the point after them.
pub(crate) struct Batch {
    events: Events,
    pub(crate) end: Resume,
    /// Whether the server that sent them reports `disambiguatedPaths`.
    pub(crate) exact_paths: bool,
}

enum Events {
    Reply(RawBatch),
    /// The BSON of an array.
    Joined(Vec<u8>),
}

impl Batch {
    pub(crate) fn events(&self) -> Result<impl Iterator<Item = Result<Doc<'_>, Malformed>>, Malformed> {
        let array = match &self.events {
            Events::Reply(raw) => Reply::read(raw)?.batch,
            Events::Joined(array) => Doc::new(array)?,
        };
        Ok(array.elements().map(|element| element?.value.doc()))
    }
}

/// A change stream that has not been opened.
#[derive(Clone)]
pub(crate) struct Stream {
    source: Source,
    scope: Scope,
    retry: Retry,
    batch_events: NonZeroU32,
    max_await: Duration,
    status: watch::Sender<Status>,
    /// Whether it has met an event of over 16 MB.
    large: bool,
}

/// An open stream, which fetches one batch ahead.
pub(crate) struct Reader {
    batches: mpsc::Receiver<Batch>,
    task: AbortOnDropHandle<Error>,
}

impl Reader {
    /// The next batch, or the error that ended the stream. Cancelling the call loses nothing.
    pub(crate) async fn next(&mut self) -> Result<Batch, Error> {
        match self.batches.recv().await {
            Some(batch) => Ok(batch),
            None => Err(crate::joined((&mut self.task).await)),
        }
    }
}

/// Why one cursor ended.
enum End {
    Invalidated,
    Failed(Failure),
    Stop(Error),
}

impl From<Failure> for End {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Malformed> for End {
    fn from(malformed: Malformed) -> Self {
        Self::Stop(malformed.into())
    }
}

impl Stream {
    pub(crate) fn new(source: &Source, scope: Scope, config: &Config, status: watch::Sender<Status>) -> Self {
        let &Config { retry, batch_events, max_await, .. } = config;
        // To MongoDB a limit of zero is no limit.
        let max_await = max_await.max(Duration::from_millis(1));
        Self { source: source.clone(), scope, retry, batch_events, max_await, status, large: false }
    }

    pub(crate) fn fingerprint(&self) -> String {
        self.scope.fingerprint(self.source.version)
    }

    pub(crate) fn open(&self, resume: Resume) -> Reader {
        let (sender, batches) = mpsc::channel(1);
        Reader { batches, task: AbortOnDropHandle::new(tokio::spawn(self.clone().read(resume, sender))) }
    }

    /// Whether the oplog shows that a collection was dropped, renamed or replaced at or after `since`.
    pub(crate) async fn shows_replaced(&self, namespace: &Namespace, since: ClusterTime) -> Result<bool, Error> {
        let now = self.source.now(namespace).await?;
        let mut reader = Self { scope: Scope::replacements_of(namespace), ..self.clone() }.open(Resume::at(since));
        loop {
            let batch = match reader.next().await {
                Err(Error::HistoryLost(_)) => return Ok(false),
                batch => batch?,
            };
            for event in batch.events()? {
                if matches!(StreamEvent::read(event?)?.what, What::Drop(_) | What::Rename { .. }) {
                    return Ok(true);
                }
            }
            if batch.end.time >= now {
                return Ok(false);
            }
        }
    }

    async fn read(mut self, mut resume: Resume, batches: mpsc::Sender<Batch>) -> Error {
        let (mut pauses, mut deadline) = (self.retry.pauses(), DEADLINE);
        loop {
            let (before, mut replies) = (resume.time, 0);
            let Err(end) = self.follow(&mut resume, deadline + self.max_await, &batches, &mut replies).await;
            if resume.time > before {
                deadline = DEADLINE;
            }
            // The first reply is that of the command which opens the cursor.
            if resume.time > before || replies > 1 {
                pauses = self.retry.pauses();
            }
            let failure = match end {
                End::Invalidated => {
                    tokio::time::sleep(self.retry.delay).await;
                    continue;
                }
                // A token of a fragment is known only to a stream that splits events.
                End::Failed(Failure::TooLarge | Failure::TokenNotFound) if !self.large => {
                    self.large = true;
                    continue;
                }
                End::Failed(failure) => failure,
                End::Stop(error) => return error,
            };
            let Some(pause) = pauses.next().filter(|_| failure.is_passing()) else { return stop(failure, resume.time) };
            tracing::warn!(cause = %failure, "the change stream broke; reopening it");
            self.status.send_modify(|status| {
                (status.retries, status.source_failure) = (status.retries + 1, Some(failure.to_string()));
            });
            if matches!(failure, Failure::Silent) {
                deadline = deadline.saturating_mul(2);
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Reads one cursor to its end, moving `resume` along.
    async fn follow(
        &self,
        resume: &mut Resume,
        deadline: Duration,
        batches: &mpsc::Sender<Batch>,
        replies: &mut u64,
    ) -> Result<!, End> {
        let version = tokio::time::timeout(deadline, self.source.present_version()).await;
        let version = version.map_err(|_| Failure::Silent)??;
        let database = self.source.client.database(&self.scope.database);
        let open = database.run_raw_cursor_command(self.scope.command(resume, version, self.large)?);
        let open = open.batch_size(self.batch_events.get()).max_time(self.max_await);
        let mut cursor = within(deadline, open.selection_criteria(self.source.reads.clone()).batch()).await?;
        let lookups = (self.scope.looks_up() && !version.splits_events()).then_some(&self.source);
        let mut joiner = Joiner::default();
        loop {
            // Without its reader, this task is about to be aborted.
            let Ok(slot) = batches.reserve().await else { return std::future::pending().await };
            let raw = next_batch(&mut cursor, deadline).await?.ok_or(End::Invalidated)?;
            *replies += 1;
            if *replies == 2 {
                self.status.send_if_modified(|status| status.source_failure.take().is_some());
            }
            let reply = Reply::read(&raw)?;
            let joined = if self.large { Some(joiner.join(&reply, lookups).await?) } else { None };
            let token = match joined.as_ref().filter(|_| joiner.is_inside()) {
                Some(events) => match Doc::new(events)?.elements().last() {
                    Some(last) => last?.value.doc()?.get("_id")?.ok_or(Malformed)?.doc()?,
                    None => continue,
                },
                None => reply.token.ok_or(Malformed)?,
            };
            *resume = Resume::after(token).map_err(End::Stop)?;
            let events = joined.map_or(Events::Reply(raw), Events::Joined);
            slot.send(Batch { events, end: resume.clone(), exact_paths: version.has_exact_paths() });
        }
    }
}

fn stop(failure: Failure, at: ClusterTime) -> Error {
    match failure {
        Failure::HistoryLost => Error::HistoryLost(at),
        Failure::TokenNotFound => Error::UnknownCheckpoint(at),
        Failure::TooLarge => Error::EventTooLarge(at),
        Failure::Unauthorized => {
            Error::Privilege("open a change stream (over several databases, that takes `readAnyDatabase`)")
        }
        _ => failure.stop("read the change stream"),
    }
}
