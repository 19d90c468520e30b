//! Keeps one change stream open through elections and dropped connections.
//!
//! The driver's own `watch` decodes every event and resumes only once, so this reads raw batches and resumes itself.

use std::collections::BTreeSet;
use std::time::Duration;

use bson::{Document, RawDocumentBuf, doc};
use deltaline_envelope::bson::{Doc, Malformed};
use deltaline_envelope::{ClusterTime, Namespace};
use mongodb::raw_batch_cursor::RawBatch;
use tokio::sync::mpsc;

use super::reply::Reply;
use super::token::Resume;
use super::{Failure, Source, next_batch, timestamp, within};
use crate::Error;

const BATCH_EVENTS: u32 = 4096;

/// How long the server holds a request when there is no change.
const AWAIT: Duration = Duration::from_millis(200);

/// The first deadline for a batch. It doubles after each miss, because a server that skips a long run of other
/// collections' writes is silent too.
const DEADLINE: Duration = Duration::from_secs(10);

/// Events in oplog order, and the point after them.
pub(crate) struct Batch {
    raw: RawBatch,
    pub(crate) end: Resume,
}

impl Batch {
    pub(crate) fn events(&self) -> Result<impl Iterator<Item = Result<Doc<'_>, Malformed>>, Malformed> {
        Ok(Reply::read(&self.raw)?.documents())
    }
}

/// A change stream's scope, options and filter.
pub(crate) struct Stream {
    source: Source,
    database: String,
    /// `None` for a whole database or cluster.
    collection: Option<String>,
    options: Document,
    stages: Vec<Document>,
}

impl Stream {
    /// Takes the narrowest scope that covers the collections, since a wider one needs more privileges.
    pub(crate) fn new(source: &Source, collections: &BTreeSet<Namespace>) -> Self {
        let (mut options, mut stages) = (Document::new(), Vec::new());
        let databases: BTreeSet<_> = collections.iter().map(Namespace::db).collect();
        let database = match databases.first() {
            Some(only) if databases.len() == 1 => only,
            _ => {
                options.insert("allChangesForCluster", true);
                "admin"
            }
        };
        let collection = collections.first().filter(|_| collections.len() == 1).map(|it| it.collection().to_owned());
        if collection.is_none() {
            let matching = |db: &str, field: &str| {
                let names: Vec<_> = collections.iter().filter(|it| it.db() == db).map(Namespace::collection).collect();
                doc! { format!("{field}.db"): db, format!("{field}.coll"): { "$in": names } }
            };
            let any: Vec<_> = databases.iter().flat_map(|db| [matching(db, "ns"), matching(db, "to")]).collect();
            stages.push(doc! { "$match": { "$or": any } });
        }
        if source.exact_paths {
            options.insert("showExpandedEvents", true);
        }
        Self { source: source.clone(), database: database.into(), collection, options, stages }
    }

    /// A token is valid only for a stream with the same fingerprint.
    pub(crate) fn fingerprint(&self) -> String {
        let all = doc! { "db": &self.database, "coll": &self.collection, "with": &self.options, "then": &self.stages };
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&all.to_vec().unwrap_or_default()))
    }

    /// Sends batches until the receiver is gone or an error ends the stream. It fetches one batch ahead.
    pub(crate) async fn read(self, mut resume: Resume, batches: mpsc::Sender<Batch>) -> Result<(), Error> {
        let (mut pauses, mut deadline) = (crate::pauses(), DEADLINE);
        while !batches.is_closed() {
            let before = resume.time;
            let outcome = self.follow(&mut resume, deadline, &batches).await?;
            if resume.time > before {
                (pauses, deadline) = (crate::pauses(), DEADLINE);
            }
            match outcome {
                Ok(()) => {}
                Err(failure) if failure.is_passing() => {
                    tracing::warn!(cause = %failure, "the change stream broke; reopening it");
                    if matches!(failure, Failure::Silent) {
                        deadline = deadline.saturating_mul(2);
                    }
                }
                Err(failure) => return Err(stop(failure, resume.time)),
            }
            tokio::time::sleep(pauses.next().unwrap_or(DEADLINE)).await;
        }
        Ok(())
    }

    /// Reads one cursor to its end, moving `resume` along.
    async fn follow(
        &self,
        resume: &mut Resume,
        deadline: Duration,
        batches: &mpsc::Sender<Batch>,
    ) -> Result<Result<(), Failure>, Error> {
        let database = self.source.client.database(&self.database);
        let open = database.run_raw_cursor_command(self.command(resume)?).batch_size(BATCH_EVENTS).max_time(AWAIT);
        let mut cursor = match within(deadline, open.batch()).await {
            Ok(cursor) => cursor,
            Err(failure) => return Ok(Err(failure)),
        };
        while let Ok(slot) = batches.reserve().await {
            let raw = match next_batch(&mut cursor, deadline).await {
                Ok(Some(raw)) => raw,
                end => return Ok(end.map(drop)),
            };
            *resume = Resume::after(Reply::read(&raw)?.token.ok_or(Malformed)?)?;
            slot.send(Batch { raw, end: resume.clone() });
        }
        Ok(Ok(()))
    }

    fn command(&self, resume: &Resume) -> Result<RawDocumentBuf, Malformed> {
        let mut options = self.options.clone();
        match &resume.token {
            // Unlike `resumeAfter`, this also accepts the token of an invalidation.
            Some(token) => options.insert("startAfter", Document::from_reader(&token.0[..]).map_err(|_| Malformed)?),
            None => options.insert("startAtOperationTime", timestamp(resume.time)),
        };
        let pipeline = [&[doc! { "$changeStream": options }], &self.stages[..]].concat();
        let scope = self.collection.as_deref().map_or(bson::Bson::Int32(1), Into::into);
        RawDocumentBuf::try_from(doc! { "aggregate": scope, "pipeline": pipeline, "cursor": {} }).map_err(|_| Malformed)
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
