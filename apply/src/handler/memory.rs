//! An inbox that lives in memory.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use deltaline_envelope::{Id, Key, Lane, Position};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::{DedupeKey, Effects, HandlerError, Inbox, Receipt};
use crate::Sink;
use crate::sink::{Commit, DeadLetter, Entry, Opened, Row, SinkError, Table};

const KEYS: u64 = 1_000_000;
const BASE_BYTES: u64 = 128 << 20;

/// An inbox that **forgets everything when the process ends**, so a change may be handled again after a restart.
///
/// Use it for effects that tolerate such a repeat, as a cache invalidation does, and with one worker. It remembers the
/// last million changes and 128 MB of bases; an image whose base is gone is [`Unknown`](super::Image::Unknown). Its
/// transaction is `()`.
pub struct VolatileInbox {
    keys: Cache<DedupeKey, ()>,
    bases: Arc<Bases>,
}

struct Bases {
    /// With the key of each, for as long as it is incomplete.
    rows: Cache<(String, Id), (Row, Key)>,
    entries: Mutex<BTreeMap<(String, String), Entry>>,
    dead_letters: PathBuf,
}

impl VolatileInbox {
    /// Dead letters must outlive the process even so. They are appended to this file, which a worker can read again.
    pub fn new(dead_letters: impl Into<PathBuf>) -> Self {
        let rows = Cache::builder().max_capacity(BASE_BYTES).eviction_policy(EvictionPolicy::lru());
        let rows = rows.weigher(|_, (row, _): &(Row, Key)| row.weight() as u32).build();
        let keys = Cache::builder().max_capacity(KEYS).eviction_policy(EvictionPolicy::lru()).build();
        Self { keys, bases: Arc::new(Bases { rows, entries: Mutex::default(), dead_letters: dead_letters.into() }) }
    }
}

#[async_trait]
impl Inbox for VolatileInbox {
    type Transaction = ();

    fn consumer(&self) -> &str {
        "volatile"
    }

    fn bases(&self) -> Arc<dyn Sink> {
        self.bases.clone()
    }

    fn is_durable(&self) -> bool {
        false
    }

    async fn seen(&self, _: &Table, receipts: &[Receipt]) -> Result<Vec<DedupeKey>, SinkError> {
        Ok(receipts.iter().map(|receipt| receipt.key).filter(|key| self.keys.contains_key(key)).collect())
    }

    async fn commit(
        &self,
        table: &Table,
        commit: &Commit,
        receipts: &[Receipt],
        effects: &mut dyn Effects<()>,
    ) -> Result<(), SinkError> {
        if effects.run(&mut ()).await {
            self.bases.commit(table, commit).await?;
            receipts.iter().for_each(|receipt| self.keys.insert(receipt.key, ()));
        }
        Ok(())
    }

    async fn below(&self, table: &Table, below: &[Position; Lane::COUNT], limit: usize) -> Result<Vec<Id>, SinkError> {
        Ok(self.bases.below(table, below).filter(|row| row.doc.is_some()).map(|row| row.id).take(limit).collect())
    }

    async fn purge(&self, _: &Table) -> Result<(), SinkError> {
        // The cache's bound is its retention.
        Ok(())
    }

    fn excuse(&self, _: &HandlerError) -> Option<SinkError> {
        None
    }
}

impl Bases {
    fn entries(&self) -> MutexGuard<'_, BTreeMap<(String, String), Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn of(&self, table: &Table) -> impl Iterator<Item = (Row, Key)> {
        self.rows.iter().filter(|(key, _)| key.0 == table.name).map(|(_, stored)| stored)
    }

    fn below(&self, table: &Table, below: &[Position; Lane::COUNT]) -> impl Iterator<Item = Row> {
        self.of(table).map(|(row, _)| row).filter(|row| row.bookkeeping.reach() < below[row.bookkeeping.lane.index()])
    }
}

/// Only the one writer of a lane touches its rows, so only entries can conflict.
#[async_trait]
impl Sink for Bases {
    async fn tables(&self) -> Result<Vec<Table>, SinkError> {
        let names: std::collections::BTreeSet<_> = self.entries().keys().map(|(table, _)| table.clone()).collect();
        Ok(names.into_iter().map(Table::named).collect())
    }

    async fn open(&self, _: &Table) -> Result<Opened, SinkError> {
        Ok(Opened::default())
    }

    async fn entries(&self, table: &Table, names: &[String]) -> Result<Vec<Entry>, SinkError> {
        let entries = self.entries();
        Ok(names.iter().filter_map(|name| entries.get(&(table.name.clone(), name.clone())).cloned()).collect())
    }

    async fn rows(&self, table: &Table, ids: &[Id], _: usize) -> Result<Vec<Row>, SinkError> {
        Ok(ids.iter().filter_map(|id| self.rows.get(&(table.name.clone(), id.clone()))).map(|(row, _)| row).collect())
    }

    async fn commit(&self, table: &Table, commit: &Commit) -> Result<(), SinkError> {
        let (mut entries, key) = (self.entries(), |name: &String| (table.name.clone(), name.clone()));
        let revision =
            |name| entries.get(&key(name)).filter(|_| !commit.removed.contains(name)).map(|entry| entry.revision);
        if commit.entries.iter().any(|write| revision(&write.entry.name) != write.replaces) {
            return Err(SinkError::Conflict);
        }
        commit.removed.iter().for_each(|name| _ = entries.remove(&key(name)));
        entries.extend(commit.entries.iter().map(|write| (key(&write.entry.name), write.entry.clone())));
        for write in &commit.rows {
            self.rows.insert((table.name.clone(), write.row.id.clone()), (write.row.clone(), write.key.clone()));
        }
        Ok(())
    }

    async fn sweep(&self, table: &Table, below: &[Position; Lane::COUNT]) -> Result<u64, SinkError> {
        Ok(self.below(table, below).map(|row| self.rows.invalidate(&(table.name.clone(), row.id))).count() as u64)
    }

    async fn incomplete(&self, table: &Table, after: Option<&Id>, limit: usize) -> Result<Vec<(Id, Key)>, SinkError> {
        let incomplete = self.of(table).filter(|(row, _)| row.bookkeeping.missed.is_some() && Some(&row.id) > after);
        Ok(incomplete.map(|(row, key)| (row.id, key)).collect::<BTreeMap<_, _>>().into_iter().take(limit).collect())
    }

    async fn bury(&self, letters: &[DeadLetter]) -> Result<(), SinkError> {
        let line = |letter: &DeadLetter| {
            format!("{{\"reason\":{},{}\n", serde_json::Value::from(&*letter.reason), &letter.record.to_line()[1..])
        };
        let (lines, path): (String, _) = (letters.iter().map(line).collect(), self.dead_letters.clone());
        let append = move || {
            let mut file = std::fs::File::options().append(true).create(true).open(path)?;
            file.write_all(lines.as_bytes()).and_then(|()| file.sync_all())
        };
        let failed = |cause: std::io::Error| {
            SinkError::Fatal(format!("cannot keep dead letters in {}: {cause}", self.dead_letters.display()))
        };
        tokio::task::spawn_blocking(append).await.map_err(|error| failed(error.into()))?.map_err(failed)
    }
}
