//! Runs random writes against a collection.

use std::time::Duration;

use bson::{Bson, Document};
use mongodb::error::{
    ErrorKind, RETRYABLE_WRITE_ERROR, TRANSIENT_TRANSACTION_ERROR, UNKNOWN_TRANSACTION_COMMIT_RESULT,
};
use mongodb::{Collection, Database};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::values::key;
use super::writes::{Write, Writes};
use crate::services::mongodb::release;
use crate::{Error, Result};

/// BadValue, TypeMismatch, PathNotViable and DuplicateKey: the write does not fit what earlier ones left.
const MISFITS: [i32; 4] = [2, 14, 28, 11000];

/// The codes with which a server gives up an operation because it is no longer the primary, or is shutting down.
const ELECTIONS: [i32; 7] = [91, 189, 10107, 11600, 11602, 13435, 13436];

/// Seeded random writes over a bounded set of keys.
///
/// It inserts, replaces, deletes and re-inserts, alone, in bulk and in transactions, with `_id`s of mixed types and
/// values of every BSON type. Its updates yield every shape of delta. It rides out elections.
///
/// It updates fields whose names hold dots only from MongoDB 6.1, since older servers describe that ambiguously.
#[derive(Debug)]
pub struct RandomWriter {
    database: Database,
    writes: Writes,
    pause: Duration,
    knows_server: bool,
    counts: WriteCounts,
}

/// What became of a writer's writes. A transaction counts as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteCounts {
    /// Writes that the server accepted, whether or not they matched a document.
    pub accepted: u64,
    /// Writes that were rolled back, or did not fit in whole or in part, such as an insert of a key that exists.
    pub refused: u64,
    /// Writes that met an election or a conflict, and may or may not have happened.
    pub interrupted: u64,
}

impl RandomWriter {
    /// A writer over 100 keys. The same seed sends the same commands.
    pub fn new(collection: &Collection<Document>, seed: u64) -> Self {
        Self {
            database: collection.client().database(&collection.namespace().db),
            writes: Writes::new(collection.name(), seed, 100),
            pause: Duration::ZERO,
            knows_server: false,
            counts: WriteCounts::default(),
        }
    }

    /// Uses this many keys, and at least one.
    #[must_use]
    pub fn keys(mut self, keys: u32) -> Self {
        self.writes.keys = keys.max(1);
        self
    }

    /// Pauses this long after each write.
    #[must_use]
    pub fn pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Inserts a document for every key that has none, which gives a snapshot something to read.
    pub async fn populate(&mut self) -> Result<()> {
        const BATCH: u32 = 500;
        for first in (0..self.writes.keys).step_by(BATCH as usize) {
            let ids = (first..self.writes.keys.min(first + BATCH)).map(key).collect();
            fitted(&self.database.run_command(self.writes.insert(ids)).await?)?;
        }
        Ok(())
    }

    /// Makes the next `count` writes, and returns the totals so far.
    pub async fn write(&mut self, count: u64) -> Result<WriteCounts> {
        if !self.knows_server {
            self.writes.has_dots = release(&self.database).await? >= (6, 1);
            self.knows_server = true;
        }
        for _ in 0..count {
            let write = self.writes.next();
            match self.send(write).await {
                Ok(true) => self.counts.accepted += 1,
                Ok(false) => self.counts.refused += 1,
                Err(Error::MongoDb(error)) if is_transient(&error) => self.counts.interrupted += 1,
                Err(error) => return Err(error),
            }
            if !self.pause.is_zero() {
                tokio::time::sleep(self.pause).await;
            }
        }
        Ok(self.counts)
    }

    /// Keeps writing in a task until stopped or dropped.
    pub fn spawn(mut self) -> BackgroundWriter {
        let (report, counts) = watch::channel(self.counts);
        let task = tokio::spawn(async move {
            while report.send(self.write(1).await?).is_ok() {}
            Ok(self.counts)
        });
        BackgroundWriter { counts, task }
    }

    async fn send(&self, write: Write) -> Result<bool> {
        let (commands, commit) = match write {
            Write::Single(command) => return fitted(&self.database.run_command(command).await?),
            Write::Transaction { commands, commit } => (commands, commit),
        };
        let mut session = self.database.client().start_session().await?;
        session.start_transaction().await?;
        for command in commands {
            if !fitted(&self.database.run_command(command).session(&mut session).await?)? {
                session.abort_transaction().await?;
                return Ok(false);
            }
        }
        if commit {
            session.commit_transaction().await?
        } else {
            session.abort_transaction().await?
        }
        Ok(commit)
    }
}

/// A [`RandomWriter`] at work.
#[derive(Debug)]
pub struct BackgroundWriter {
    /// The task ends when this is dropped.
    counts: watch::Receiver<WriteCounts>,
    task: JoinHandle<Result<WriteCounts>>,
}

impl BackgroundWriter {
    /// The totals so far.
    pub fn counts(&self) -> WriteCounts {
        *self.counts.borrow()
    }

    /// Waits until the server has accepted `count` more writes.
    pub async fn wait_for_writes(&mut self, count: u64, within: Duration) -> Result<()> {
        let goal = self.counts().accepted + count;
        match tokio::time::timeout(within, self.counts.wait_for(|counts| counts.accepted >= goal)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(_)) => Err(Error::Unexpected("the background writer has failed; `stop` returns the cause".into())),
            Err(_) => Err(Error::Timeout { what: format!("{count} more writes"), waited: within }),
        }
    }

    /// Finishes the write in progress. After this the collection no longer changes.
    pub async fn stop(self) -> Result<WriteCounts> {
        drop(self.counts);
        self.task.await.map_err(Error::io("join the background writer"))?
    }
}

/// Whether the whole write was made. Any error but a misfit or an election is a mistake in the workload.
fn fitted(reply: &Document) -> Result<bool> {
    let Ok(errors) = reply.get_array("writeErrors") else { return Ok(true) };
    let is_expected = |error: &&Bson| {
        let code = error.as_document().and_then(|error| error.get_i32("code").ok());
        code.is_some_and(|code| MISFITS.contains(&code) || ELECTIONS.contains(&code))
    };
    match errors.iter().find(|error| !is_expected(error)) {
        Some(error) => Err(Error::Unexpected(format!("MongoDB refused a random write: {error}"))),
        None => Ok(false),
    }
}

fn is_transient(error: &mongodb::error::Error) -> bool {
    let labels = [RETRYABLE_WRITE_ERROR, TRANSIENT_TRANSACTION_ERROR, UNKNOWN_TRANSACTION_COMMIT_RESULT];
    match &*error.kind {
        ErrorKind::ServerSelection { .. } => false,
        ErrorKind::Io(_) | ErrorKind::ConnectionPoolCleared { .. } => true,
        ErrorKind::Command(error) if ELECTIONS.contains(&error.code) => true,
        _ => labels.iter().any(|label| error.contains_label(label)),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use bson::{RawDocument, doc};
    use futures::TryStreamExt;

    use super::*;
    use crate::MongoDb;

    fn shapes(event: &RawDocument) -> Vec<&str> {
        let mut shapes = vec![event.get_str("operationType").unwrap()];
        shapes.extend(event.get_i64("txnNumber").ok().map(|_| "transaction"));
        let Ok(delta) = event.get_document("updateDescription") else { return shapes };
        let names = |field| delta.get_document(field).unwrap().iter().map(|field| field.unwrap().0.as_str()).collect();
        let (updated, disambiguated): (Vec<_>, Vec<_>) = (names("updatedFields"), names("disambiguatedPaths"));
        let truncates = !delta.get_array("truncatedArrays").unwrap().is_empty();
        let found = [
            ("removal", !delta.get_array("removedFields").unwrap().is_empty()),
            ("truncation", truncates),
            ("truncation with a changed element", truncates && updated.iter().any(|path| path.starts_with("list.0"))),
            ("dotted name", disambiguated.contains(&"a.b")),
            ("truncation below a dotted name", disambiguated.contains(&"x.y.list")),
            ("digit-only name", disambiguated.contains(&"digits.0")),
            ("one path twice", updated.iter().filter(|path| **path == "a.b").count() == 2),
        ];
        shapes.extend(found.into_iter().filter(|(_, found)| *found).map(|(shape, _)| shape));
        shapes
    }

    #[tokio::test]
    async fn the_change_stream_shows_every_shape() -> Result<()> {
        let source = MongoDb::shared().await?.database().await?;
        let orders = source.create_collection("orders").await?;
        let start = source.cluster_time().await?;
        let mut writer = RandomWriter::new(&orders, 1).keys(40);
        writer.populate().await?;
        let mut writer = writer.spawn();
        writer.wait_for_writes(600, Duration::from_secs(120)).await?;
        let counts = writer.stop().await?;
        assert!(counts.refused < counts.accepted / 3, "{counts:?}");
        // The drop ends the stream.
        orders.drop().await?;

        let stream = doc! { "$changeStream": { "startAtOperationTime": start, "showExpandedEvents": true } };
        let mut batches = orders.aggregate([stream]).batch().await?;
        let mut seen = BTreeSet::new();
        while let Some(batch) = batches.try_next().await? {
            for event in batch.doc_slices()? {
                seen.extend(shapes(event.unwrap().as_document().unwrap()).into_iter().map(String::from));
            }
        }
        let wanted = "insert, replace, update, delete, transaction, removal, truncation, dotted name, digit-only name, \
                      truncation with a changed element, truncation below a dotted name, one path twice";
        let unseen: Vec<_> = wanted.split(", ").filter(|shape| !seen.contains(*shape)).collect();
        assert!(unseen.is_empty(), "never seen: {unseen:?}");
        Ok(())
    }
}
