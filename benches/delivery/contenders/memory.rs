//! An input and a sink that cost next to nothing, so that what is timed is the worker.

use std::sync::{Arc, Mutex, MutexGuard};

use deltaline_apply::input::{Delivery, Input, InputError};
use deltaline_apply::sink::{Commit, DeadLetter, Entry, Opened, Row, SinkError, Table};
use deltaline_apply::{Sink, async_trait};
use deltaline_envelope::{Id, Key, Lane, Position, Record};
use foldhash::HashMap;

const DELIVERIES_AT_ONCE: usize = 1000;

pub struct MemoryInput(pub std::vec::IntoIter<Record>);

#[async_trait]
impl Input for MemoryInput {
    async fn next(&mut self) -> Result<Option<Vec<Delivery>>, InputError> {
        let batch = self.0.by_ref().take(DELIVERIES_AT_ONCE).map(|record| Delivery { record, ack: None });
        Ok(Some(batch.collect::<Vec<_>>()).filter(|batch| !batch.is_empty()))
    }
}

/// Holds one table for one worker, whose writers never share a row, so it checks no write.
#[derive(Clone, Default)]
pub struct MemorySink(Arc<Mutex<Contents>>);

#[derive(Default)]
pub struct Contents {
    table: Option<Table>,
    entries: HashMap<String, Entry>,
    pub rows: HashMap<Id, Row>,
}

impl MemorySink {
    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }
}

#[async_trait]
impl Sink for MemorySink {
    async fn tables(&self) -> Result<Vec<Table>, SinkError> {
        Ok(self.contents().table.iter().map(|table| Table::named(&table.name)).collect())
    }

    async fn open(&self, table: &Table) -> Result<Opened, SinkError> {
        let mut contents = self.contents();
        contents.table = Some(table.clone());
        Ok(Opened { has_rows: !contents.rows.is_empty(), columns: table.columns.clone() })
    }

    async fn entries(&self, _: &Table, names: &[String]) -> Result<Vec<Entry>, SinkError> {
        let contents = self.contents();
        Ok(names.iter().filter_map(|name| contents.entries.get(name).cloned()).collect())
    }

    async fn rows(&self, _: &Table, ids: &[Id], _: usize) -> Result<Vec<Row>, SinkError> {
        let contents = self.contents();
        Ok(ids.iter().filter_map(|id| contents.rows.get(id).cloned()).collect())
    }

    async fn commit(&self, _: &Table, commit: &Commit) -> Result<(), SinkError> {
        let mut contents = self.contents();
        commit.removed.iter().for_each(|name| drop(contents.entries.remove(name)));
        contents.entries.extend(commit.entries.iter().map(|write| (write.entry.name.clone(), write.entry.clone())));
        contents.rows.extend(commit.rows.iter().map(|write| (write.row.id.clone(), write.row.clone())));
        Ok(())
    }

    async fn sweep(&self, _: &Table, below: &[Position; Lane::COUNT]) -> Result<u64, SinkError> {
        let is_below = |_: &Id, row: &mut Row| row.bookkeeping.reach() < below[row.bookkeeping.lane.index()];
        Ok(self.contents().rows.extract_if(is_below).count() as u64)
    }

    /// The workload leaves none, which the worker's count of missed changes confirms.
    async fn incomplete(&self, _: &Table, _: Option<&Id>, _: usize) -> Result<Vec<(Id, Key)>, SinkError> {
        Ok(Vec::new())
    }

    async fn bury(&self, letters: &[DeadLetter]) -> Result<(), SinkError> {
        letters.first().map_or(Ok(()), |letter| Err(SinkError::Fatal(format!("a dead letter: {}", letter.reason))))
    }
}
