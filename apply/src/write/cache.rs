//! Recently written rows. Only a hint: every write is conditional on what it replaces.
//!
//! A key belongs to one writer, so each writer has a cache of its own and never waits for its lock.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deltaline_envelope::Id;
use hashlink::LinkedHashMap;

use crate::sink::Row;
use crate::tables::Target;

/// Shared by one writer's tables.
#[derive(Clone)]
pub(super) struct Cache(Arc<Mutex<Rows>>);

pub(super) struct Rows {
    /// The row that was written longest ago comes first, and goes first.
    rows: LinkedHashMap<(usize, Id), Row, foldhash::fast::RandomState>,
    bytes: usize,
    capacity: usize,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(Rows { rows: LinkedHashMap::default(), bytes: 0, capacity })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Rows> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Rows {
    pub(super) fn get(&self, target: &Target, id: &Id) -> Option<Row> {
        self.rows.get(&(target.number, id.clone())).cloned()
    }

    pub(super) fn put(&mut self, target: &Target, row: Row) {
        self.bytes += row.weight();
        self.bytes -= self.rows.insert((target.number, row.id.clone()), row).map_or(0, |old| old.weight());
        while self.bytes > self.capacity
            && let Some((_, oldest)) = self.rows.pop_front()
        {
            self.bytes -= oldest.weight();
        }
    }

    pub(super) fn forget(&mut self, target: &Target, id: &Id) {
        self.bytes -= self.rows.remove(&(target.number, id.clone())).map_or(0, |old| old.weight());
    }
}
