//! The number by which ClickHouse chooses among the versions of a row.
//!
//! From the top: a generation, the reach, the emission time and the revision. The last three come from the row's
//! bookkeeping, so a worker that wakes with an old write loses to whatever was written meanwhile, even at the same
//! revision. But a write must also beat the row that it replaces, and a stock row's reach or emission time can fall.
//! Such a version is *lifted* above the stored one, which has to be read for that.

use std::ops::Range;

use deltaline_apply::sink::Bookkeeping;
use deltaline_envelope::Position;

const REACH: Range<usize> = 2..2 + Position::BYTES;

/// A `UInt256`, in big endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version([u8; 32]);

impl Version {
    /// The version of a row whose reach and emission time have never fallen.
    pub(super) fn natural(bookkeeping: &Bookkeeping) -> Self {
        let mut bytes = [0; 32];
        bytes[REACH].copy_from_slice(&bookkeeping.reach().to_bytes());
        bytes[20..28].copy_from_slice(&(bookkeeping.stamp.emitted ^ i64::MIN).to_be_bytes());
        bytes[28..].copy_from_slice(&(bookkeeping.revision as u32).to_be_bytes());
        Self(bytes)
    }

    /// The version of a row that replaces this one. A lower reach means that the source's log has started over, and
    /// begins a generation in which the higher reach wins again.
    pub(super) fn followed_by(self, bookkeeping: &Bookkeeping) -> Self {
        let mut next = Self::natural(bookkeeping);
        let starts_over = next.0[REACH] < self.0[REACH];
        let generation = u16::from_be_bytes([self.0[0], self.0[1]]).saturating_add(starts_over.into());
        next.0[..2].copy_from_slice(&generation.to_be_bytes());
        next.max(self.plus_one())
    }

    fn plus_one(mut self) -> Self {
        for byte in self.0.iter_mut().rev() {
            *byte = byte.wrapping_add(1);
            if *byte != 0 {
                break;
            }
        }
        self
    }

    pub(super) fn from_le_bytes(mut bytes: [u8; 32]) -> Self {
        bytes.reverse();
        Self(bytes)
    }

    pub(super) fn to_le_bytes(mut self) -> [u8; 32] {
        self.0.reverse();
        self.0
    }

    pub(super) fn to_sql(self) -> String {
        format!("toUInt256('{}')", num_bigint::BigUint::from_bytes_be(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64, emitted: i64, revision: u64) -> Bookkeeping {
        let mut bookkeeping = Bookkeeping::default();
        (bookkeeping.stamp.position, bookkeeping.stamp.emitted) = (Position::of_offset(offset), emitted);
        bookkeeping.revision = revision;
        bookkeeping
    }

    #[test]
    fn every_write_rises_whatever_falls() {
        let mut version = Version::natural(&at(9, 9, 1));
        for next in [at(9, 9, 2), at(9, -1, 3), at(9, 0, 4), at(2, 0, 5), at(3, 0, u32::MAX.into()), at(3, 0, 1 << 32)]
        {
            assert!(version.followed_by(&next) > version, "{next:?}");
            version = version.followed_by(&next);
        }
    }

    #[test]
    fn of_two_writes_from_one_base_the_later_change_wins() {
        let base = Version::natural(&at(9, 9, 1));
        for (stalled, later) in [((10, 99), (11, 0)), ((9, 10), (9, 11)), ((9, 1), (9, 10)), ((1, 9), (2, 1))] {
            assert!(base.followed_by(&at(stalled.0, stalled.1, 2)) < base.followed_by(&at(later.0, later.1, 2)));
        }
    }
}
