//! Finds the stored rows that a batch is folded onto, with as few reads as it can.

use deltaline_envelope::Id;
use foldhash::HashMap;

use super::cache::Cache;
use crate::context::Context;
use crate::sink::{Row, SinkError};
use crate::status::Tally;
use crate::tables::Target;

/// Once this many whole documents in a row have turned out to be new, the next are taken for new without a read. Like
/// the cache, that is only a hint: the write is on condition that there is no row, and a conflict starts the count again.
const NEW_IN_A_ROW: usize = 2048;

/// A key whose row a batch needs.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub(super) id: &'a Id,
    /// Whether the batch would write a whole document if there were no row.
    pub(super) creates: bool,
    /// Whether the batch gives its row another key.
    pub(super) moves_away: bool,
}

/// Those of one writer in one table.
pub(super) struct Bases {
    cache: Cache,
    new_in_a_row: usize,
}

impl Bases {
    pub(super) fn new(cache: Cache) -> Self {
        Self { cache, new_in_a_row: 0 }
    }

    /// The rows that exist: from the cache, and the rest in one read of up to `max_bytes`.
    pub(super) async fn load(
        &mut self,
        context: &Context,
        target: &Target,
        wanted: Vec<Wanted<'_>>,
        max_bytes: usize,
        tally: &mut Tally,
    ) -> Result<HashMap<Id, Row>, SinkError> {
        // A handler would act on a wrong guess before the write could show it. And a sink without transactions
        // could store a moved row's tombstone, and fail before its remains.
        let may_be_wrong = context.reactor.is_none() && !wanted.iter().any(|wanted| wanted.moves_away);
        let guesses = self.new_in_a_row >= NEW_IN_A_ROW && context.store.is_conditional() && may_be_wrong;
        let (mut bases, mut unknown) =
            (HashMap::with_capacity_and_hasher(wanted.len(), Default::default()), Vec::new());
        {
            let cache = self.cache.lock();
            for wanted in wanted {
                match cache.get(target, wanted.id) {
                    Some(row) => _ = bases.insert(wanted.id.clone(), row),
                    None if guesses && wanted.creates => {}
                    None => unknown.push(wanted),
                }
            }
        }
        (tally.cache_hits, tally.cache_misses) = (bases.len() as u64, unknown.len() as u64);
        if !unknown.is_empty() {
            let (table, ids) = (target.table(), Vec::from_iter(unknown.iter().map(|wanted| wanted.id.clone())));
            let read = context.store.call(|sink| sink.rows(&table, &ids, max_bytes)).await?;
            bases.extend(read.into_iter().map(|row| (row.id.clone(), row)));
        }
        for Wanted { id, .. } in unknown.into_iter().filter(|wanted| wanted.creates) {
            self.new_in_a_row = if bases.contains_key(id) { 0 } else { self.new_in_a_row + 1 };
        }
        Ok(bases)
    }

    pub(super) fn remember(&mut self, target: &Target, rows: impl Iterator<Item = Row>) {
        let mut cache = self.cache.lock();
        rows.for_each(|row| cache.put(target, row));
    }

    /// Drops what was believed of these rows, after a conflict.
    pub(super) fn forget<'a>(&mut self, target: &Target, ids: impl Iterator<Item = &'a Id>) {
        let mut cache = self.cache.lock();
        ids.for_each(|id| cache.forget(target, id));
        self.new_in_a_row = 0;
    }
}
