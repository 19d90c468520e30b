//! The sink for Elasticsearch 8 and 9, and OpenSearch. It uses only what both document.
//!
//! A table is an index behind an alias that hides its tombstones. Each document carries its own bookkeeping, so one
//! conditional write changes both. Entries and dead letters have an index each, which all tables share.

mod address;
mod bulk;
mod client;
mod columns;
mod commit;
mod diagnose;
mod entries;
mod fetch;
mod hazards;
mod index;
mod inspect;
mod letters;
mod names;
mod removal;
mod search;
mod source;
mod versions;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use deltaline_apply::Sink;
use deltaline_apply::sink::{
    Bookkeeping, Commit, DeadLetter, Entry, Examined, LetterHead, Opened, Page, Row, SinkError, Table, Values,
};
use deltaline_envelope::{Advice, Id, Key, Lane, Position, Secret};
use foldhash::HashMap;
use serde_json::json;

use address::Address;
use client::Client;
use index::Index;
use names::Names;
use removal::Floors;
use search::has;
use versions::{Fingerprint, Versions};

use crate::Missing;

/// A sink on Elasticsearch or OpenSearch.
pub(crate) struct ElasticsearchSink {
    client: Client,
    names: Names,
    /// The indices that have been found, by their alias.
    indices: Mutex<HashMap<String, Arc<Index>>>,
    versions: Mutex<Versions>,
    /// The commits that may have created rows and have not ended, with the floors that their first attempt saw.
    unsettled: Mutex<HashMap<Fingerprint, Floors>>,
    /// Whether the indices of entries and dead letters exist.
    is_prepared: bool,
}

/// Connects to `elasticsearch+http[s]://[USER:PASSWORD@]HOST:PORT[/PATH][?OPTION=VALUE&…]`, and creates or checks the
/// indices of entries and dead letters.
pub(crate) async fn start(url: &Secret, missing: Missing) -> Result<ElasticsearchSink, SinkError> {
    let address = Address::parse(url)?;
    let mut sink = ElasticsearchSink {
        client: Client::new(&address)?,
        names: Names::new(address.prefix)?,
        indices: Mutex::default(),
        versions: Mutex::default(),
        unsettled: Mutex::default(),
        is_prepared: false,
    };
    sink.is_prepared = sink.prepare_shared(&sink.names.entries(), entries::properties(), missing).await?
        && sink.prepare_shared(&sink.names.dead_letters(), letters::properties(), missing).await?;
    Ok(sink)
}

#[async_trait]
impl Sink for ElasticsearchSink {
    async fn tables(&self) -> Result<Vec<Table>, SinkError> {
        self.list_tables().await
    }

    async fn open(&self, table: &Table) -> Result<Opened, SinkError> {
        let Some((index, mappings)) = self.open_index(table).await? else { return Ok(Opened::default()) };
        let columns = self.extend_columns(table, &index, &mappings).await?;
        Ok(Opened { has_rows: self.count(&index.name, search::live()).await? > 0, columns })
    }

    async fn entries(&self, table: &Table, names: &[String]) -> Result<Vec<Entry>, SinkError> {
        let found = self.shelf(table).await?.read(names.iter().map(String::as_str)).await?;
        Ok(found.into_iter().flatten().map(|(entry, _)| entry).collect())
    }

    async fn rows(&self, table: &Table, ids: &[Id], max_bytes: usize) -> Result<Vec<Row>, SinkError> {
        self.read_rows(&*self.index(table).await?, ids, max_bytes).await
    }

    async fn commit(&self, table: &Table, commit: &Commit) -> Result<(), SinkError> {
        self.write_commit(table, commit).await
    }

    async fn sweep(&self, table: &Table, below: &[Position; Lane::COUNT]) -> Result<u64, SinkError> {
        self.remove_below(&*self.index(table).await?, below).await
    }

    async fn incomplete(&self, table: &Table, after: Option<&Id>, limit: usize) -> Result<Vec<(Id, Key)>, SinkError> {
        let found = self.list(&*self.index(table).await?, has(source::INCOMPLETE), after, limit).await?;
        Ok(found.into_iter().map(|listed| (listed.id, listed.key)).collect())
    }

    async fn bury(&self, letters: &[DeadLetter]) -> Result<(), SinkError> {
        self.keep_letters(letters).await
    }

    async fn scan(&self, table: &Table, after: Option<&Id>, limit: usize) -> Result<Vec<(Id, Bookkeeping)>, SinkError> {
        let found = self.list(&*self.index(table).await?, search::live(), after, limit).await?;
        Ok(found.into_iter().map(|listed| (listed.id, listed.bookkeeping)).collect())
    }

    async fn old_tombstones(&self, table: &Table, age: Duration, limit: usize) -> Result<Vec<Row>, SinkError> {
        let Some(latest) = u64::try_from(age.as_millis()).ok().and_then(|age| now_ms().checked_sub(age)) else {
            return Ok(Vec::new());
        };
        let is_old = json!({ "range": { source::DELETED: { "lte": latest, "format": "epoch_millis" } } });
        let query = json!({ "bool": { "filter": is_old, "must_not": has(source::INCOMPLETE) } });
        let found = self.list(&*self.index(table).await?, query, None, limit).await?;
        Ok(found.into_iter().map(|listed| Row { id: listed.id, bookkeeping: listed.bookkeeping, doc: None }).collect())
    }

    async fn purge(&self, table: &Table, tombstones: &[Row]) -> Result<(), SinkError> {
        self.remove_tombstones(&*self.index(table).await?, tombstones).await
    }

    async fn unindexed(&self, table: &Table) -> Result<u64, SinkError> {
        self.count(&self.index(table).await?.name, has(source::UNINDEXED)).await
    }

    async fn ids(&self, table: &Table, from: Option<&str>, limit: usize) -> Result<Page<Id>, SinkError> {
        self.list_ids(&*self.index(table).await?, from, limit).await
    }

    async fn examine(
        &self,
        table: &Table,
        ids: &[Id],
        max_bytes: usize,
        values: &Values<'_>,
    ) -> Result<Vec<Examined>, SinkError> {
        self.examine_rows(table, ids, max_bytes, values).await
    }

    async fn tidy(&self, table: &Table, ids: &[Id]) -> Result<(), SinkError> {
        self.tidy_rows(&*self.index(table).await?, ids).await
    }

    async fn dead_letters(&self, from: Option<&str>, limit: usize) -> Result<Page<LetterHead>, SinkError> {
        self.list_letters(from, limit).await
    }

    async fn dead_letter(&self, id: &str) -> Result<Option<DeadLetter>, SinkError> {
        self.read_letter(id).await
    }

    async fn drop_dead_letters(&self, ids: &[String]) -> Result<(), SinkError> {
        self.delete_letters(ids).await
    }

    async fn count_dead_letters(&self) -> Result<Option<u64>, SinkError> {
        self.count_letters().await
    }

    async fn diagnose(&self, tables: &[Table]) -> Result<Vec<Advice>, SinkError> {
        self.check_tables(tables).await
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
