//! The ClickHouse sink.
//!
//! Each write of a row is inserted as a new version into a `ReplacingMergeTree`, and the user's table is a view that
//! shows the highest version of each live row. There are no transactions and no conditional writes, so a late or
//! repeated write is made harmless instead of being refused: `version` says how for rows, `entries` for entries, and
//! `sweep` for rows that fall below a floor.

mod binary;
mod client;
mod commit;
mod diagnose;
mod entries;
mod failure;
mod inspect;
mod keys;
mod layout;
mod letters;
mod open;
mod options;
mod quote;
mod rows;
mod schema;
mod sweep;
mod types;
mod value;
mod version;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use deltaline_apply::Sink;
use deltaline_apply::sink::{
    Bookkeeping, Commit, DeadLetter, Entry, Examined, LetterHead, Opened, Page, Row, SinkError, Table, Values,
};
use deltaline_envelope::{Advice, Id, Key, Lane, Position, Secret};

use self::binary::Block;
use self::client::Client;
use self::layout::Layout;
use self::options::Options;
use self::value::Years;
use crate::Missing;

/// A sink on ClickHouse.
pub(crate) struct ClickHouseSink {
    client: Client,
    options: Options,
    years: Years,
    known: Mutex<Known>,
    /// Whether the bookkeeping tables exist.
    is_prepared: bool,
    /// Whether it was connected to look, and so leaves a dead worker's business to the next.
    is_attached: bool,
}

/// What this process has found out about tables, by [`Options::place`].
#[derive(Default)]
struct Known {
    layouts: HashMap<String, Arc<Layout>>,
    /// Those in which it has met a version that does not follow from its row's bookkeeping.
    lifted: HashSet<String>,
}

/// Connects to `clickhouse+http[s]://USER:PASSWORD@HOST:PORT/DATABASE`, and creates or checks the bookkeeping tables.
pub(crate) async fn start(url: &Secret, missing: Missing) -> Result<ClickHouseSink, SinkError> {
    let (address, options) = options::parse(url)?;
    let client = Client::new(address, &options)?;
    let years = schema::greet(&client, &options).await?;
    let is_prepared = schema::prepare(&client, &options, missing).await?;
    Ok(ClickHouseSink {
        client,
        options,
        years,
        known: Mutex::default(),
        is_prepared,
        is_attached: missing == Missing::Leave,
    })
}

impl ClickHouseSink {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Sink for ClickHouseSink {
    async fn tables(&self) -> Result<Vec<Table>, SinkError> {
        self.list_tables().await
    }

    async fn open(&self, table: &Table) -> Result<Opened, SinkError> {
        self.open_table(table).await
    }

    async fn entries(&self, table: &Table, names: &[String]) -> Result<Vec<Entry>, SinkError> {
        self.read_entries(table, names).await
    }

    async fn rows(&self, table: &Table, ids: &[Id], max_bytes: usize) -> Result<Vec<Row>, SinkError> {
        self.read_rows(table, ids, max_bytes).await
    }

    async fn commit(&self, table: &Table, commit: &Commit) -> Result<(), SinkError> {
        self.write(table, commit).await
    }

    async fn sweep(&self, table: &Table, below: &[Position; Lane::COUNT]) -> Result<u64, SinkError> {
        self.store_floors(table, below).await?;
        self.remove_below_floors(table, sweep::Among::All).await
    }

    async fn incomplete(&self, table: &Table, after: Option<&Id>, limit: usize) -> Result<Vec<(Id, Key)>, SinkError> {
        self.list_incomplete(table, after, limit).await
    }

    async fn bury(&self, letters: &[DeadLetter]) -> Result<(), SinkError> {
        let mut block = Block::new([
            ("id", "String"),
            ("target", "Nullable(String)"),
            ("reason", "String"),
            ("message_key", "Nullable(String)"),
            ("headers", "String"),
            ("value", "String"),
        ]);
        for DeadLetter { id, table, reason, record } in letters {
            let headers = record.headers.iter().map(|(name, value)| (name.clone(), value.clone().into()));
            let headers = serde_json::Value::Object(headers.collect()).to_string();
            block.row().string(id).optional(table.as_deref()).string(reason).optional(record.key.as_deref());
            block.cells.string(headers).string(&record.value);
        }
        self.client.insert(&self.options.own(schema::DEAD_LETTER_COPIES), block).await
    }

    async fn scan(&self, table: &Table, after: Option<&Id>, limit: usize) -> Result<Vec<(Id, Bookkeeping)>, SinkError> {
        self.list_live(table, after, limit).await
    }

    /// Also gives the marks that sweeps have left, since they are purged in the same way.
    async fn old_tombstones(&self, table: &Table, age: Duration, limit: usize) -> Result<Vec<Row>, SinkError> {
        self.list_old_tombstones(table, age, limit).await
    }

    async fn purge(&self, table: &Table, tombstones: &[Row]) -> Result<(), SinkError> {
        self.delete_tombstones(table, tombstones).await
    }

    async fn ids(&self, table: &Table, from: Option<&str>, limit: usize) -> Result<Page<Id>, SinkError> {
        self.list_ids(table, from, limit).await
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
        self.tidy_rows(table, ids).await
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

    fn is_conditional(&self) -> bool {
        false
    }
}
