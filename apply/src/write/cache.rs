//! Recently written rows. Only a hint: every write is conditional on what it replaces.

use deltaline_envelope::Id;
use moka::policy::EvictionPolicy;

use crate::sink::Row;
use crate::tables::Target;

#[derive(Clone)]
pub(super) struct Cache(moka::sync::Cache<(usize, Id), Row, foldhash::fast::RandomState>);

impl Cache {
    pub(super) fn new(bytes: u64) -> Self {
        let builder = moka::sync::Cache::builder()
            .max_capacity(bytes)
            // The default policy turns new keys away when full, and a new document is the likeliest to change next.
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, row: &Row| row.weight() as u32);
        Self(builder.build_with_hasher(Default::default()))
    }

    pub(super) fn get(&self, target: &Target, id: &Id) -> Option<Row> {
        self.0.get(&(target.number, id.clone()))
    }

    pub(super) fn put(&self, target: &Target, row: Row) {
        self.0.insert((target.number, row.id.clone()), row);
    }

    pub(super) fn forget(&self, target: &Target, id: &Id) {
        self.0.invalidate(&(target.number, id.clone()));
    }
}
