//! Which changes of a batch are new.

use deltaline_envelope::{Body, Change, Namespace, Op};
use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{DedupeKey, Receipt};

pub(crate) struct Novelty {
    namespace: Namespace,
    seen: HashSet<DedupeKey>,
    receipts: Vec<Receipt>,
}

/// A change's keys.
///
/// Two identical writes in one stock transaction differ only in `total_order`, but Debezium counts that anew when it
/// restarts inside a transaction. So it can tell two writes apart only within the run that first sent them.
struct Keys {
    content: DedupeKey,
    /// With the run, and with the run and `total_order`.
    in_run: Option<(DedupeKey, DedupeKey)>,
}

fn mix(DedupeKey(key): DedupeKey, part: &[u8]) -> DedupeKey {
    DedupeKey(xxh3_128_with_seed(part, key as u64) ^ key.rotate_left(1))
}

impl Keys {
    fn of(namespace: &Namespace, change: &Change) -> Self {
        let details = change.details.as_deref();
        let content = match (details.and_then(|details| details.fingerprint), &change.body) {
            // An outbox message is its `id`, whichever aggregate it claims.
            (Some(fingerprint), Body::Message(_)) => DedupeKey(fingerprint),
            (Some(fingerprint), _) => mix(DedupeKey(fingerprint), change.id.as_str().as_bytes()),
            (None, _) => {
                mix(mix(DedupeKey(change.op as u128), &change.stamp.position.to_bytes()), change.id.as_str().as_bytes())
            }
        };
        let content = mix(content, namespace.as_str().as_bytes());
        let order = details.and_then(|details| details.transaction.as_ref()?.total_order);
        let in_run = change.stamp.stock.zip(order).map(|(stock, order)| {
            let run = mix(content, &stock.run.to_le_bytes());
            (run, mix(run, &order.to_le_bytes()))
        });
        Self { content, in_run }
    }

    fn receipts(&self, change: &Change) -> impl Iterator<Item = Receipt> + use<> {
        let source_ms = change.known_source_ms();
        let keys = [Some(self.content), self.in_run.map(|(run, _)| run), self.in_run.map(|(_, order)| order)];
        keys.into_iter().flatten().map(move |key| Receipt { key, source_ms })
    }
}

/// What the worker makes up by itself is decided by the base alone, and so is a tombstone, which has no identity.
///
/// So is a read, unless it is flattened and the gate cannot place it. Its time says nothing of its age, and a later
/// snapshot may rightly find the same document again.
pub(crate) fn has_identity(change: &Change) -> bool {
    let stock = change.stamp.stock;
    (change.op != Op::Read || stock.is_some_and(|stock| stock.flattened))
        && change.details.as_ref().is_some_and(|details| details.fingerprint.is_some() || stock.is_none())
}

impl Novelty {
    /// What to ask the inbox about these changes.
    pub(crate) fn questions<'a>(namespace: &Namespace, changes: impl Iterator<Item = &'a Change>) -> Vec<Receipt> {
        changes
            .filter(|change| has_identity(change))
            .flat_map(|change| Keys::of(namespace, change).receipts(change))
            .collect()
    }

    pub(crate) fn new(namespace: &Namespace, seen: Vec<DedupeKey>) -> Self {
        Self { namespace: namespace.clone(), seen: seen.into_iter().collect(), receipts: Vec::new() }
    }

    /// Gives the key of a change that is new, and from then on takes it for seen.
    pub(crate) fn admit(&mut self, change: &Change) -> Option<DedupeKey> {
        let keys = Keys::of(&self.namespace, change);
        if !has_identity(change) {
            return Some(keys.content);
        }
        let key = match keys.in_run {
            _ if !self.seen.contains(&keys.content) => keys.content,
            Some((run, order)) if self.seen.contains(&run) && !self.seen.contains(&order) => order,
            _ => return None,
        };
        self.receipts.extend(keys.receipts(change).filter(|receipt| self.seen.insert(receipt.key)));
        Some(key)
    }

    pub(crate) fn into_receipts(mut self) -> Vec<Receipt> {
        self.receipts.sort_by_key(|receipt| receipt.key);
        self.receipts
    }
}
