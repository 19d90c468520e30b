//! Remembers under which sequence number each version of a row was seen, so that a conditional write needs no read.
//!
//! Only a hint: what is forgotten is read again, and what is out of date makes the write conflict.

use deltaline_apply::sink::Bookkeeping;
use deltaline_envelope::Id;
use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// How many rows each half holds. Both together take 35 MB at most.
const HALF: usize = 450_000;

/// What Elasticsearch compares in a conditional write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Version {
    pub(super) seq_no: u64,
    pub(super) primary_term: u64,
}

impl Version {
    pub(super) fn of(seq_no: Option<u64>, primary_term: Option<u64>) -> Option<Self> {
        Some(Self { seq_no: seq_no?, primary_term: primary_term? })
    }
}

/// Stands for one version of one row of one index.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint(u128);

impl Fingerprint {
    pub(super) fn of(index_seed: u64, id: &Id, bookkeeping: &Bookkeeping) -> Self {
        let mut bytes = bookkeeping.to_bytes();
        bytes.resize(Bookkeeping::VERSION_BYTES, 0);
        bytes.extend(id.as_str().bytes());
        Self(xxh3_128_with_seed(&bytes, index_seed))
    }
}

/// When the recent half is full, the older one is dropped whole.
#[derive(Default)]
pub(super) struct Versions {
    recent: HashMap<Fingerprint, Version>,
    older: HashMap<Fingerprint, Version>,
}

impl Versions {
    pub(super) fn remember(&mut self, row: Fingerprint, version: Version) {
        if self.recent.len() == HALF {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(row, version);
    }

    /// Forgets it too, since it is about to be replaced.
    pub(super) fn take(&mut self, row: Fingerprint) -> Option<Version> {
        let older = self.older.remove(&row);
        self.recent.remove(&row).or(older)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_are_forgotten_first() {
        let (mut versions, version) = (Versions::default(), Version { seq_no: 1, primary_term: 1 });
        (0..=2 * HALF).for_each(|row| versions.remember(Fingerprint(row as u128), version));
        let known = [HALF - 1, HALF, 2 * HALF].map(|row| versions.take(Fingerprint(row as u128)).is_some());
        assert_eq!(known, [false, true, true]);
    }
}
