//! Lanes: the unit of order, numbering and floors.

use serde::{Deserialize, Serialize};

use crate::Id;

/// One of the 256 ordered streams that a collection's documents are spread over.
///
/// Pub/Sub takes one ordering key per request, so a key per document would cost a request per change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Lane(pub u8);

impl Lane {
    /// How many lanes there are. Like the hash in [`Lane::of`], this is part of every stored format.
    pub const COUNT: usize = 256;

    /// The lane of every change to the document with this id.
    pub fn of(id: &Id) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(id.as_str().as_bytes()) as u8)
    }

    /// Every lane, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).map(Self)
    }

    /// The lane as an index below [`Lane::COUNT`].
    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_part_of_the_format() {
        assert_eq!(["", "1", "fcdcf7654f3f151174e5ae42"].map(|id| Lane::of(&Id::from_stored(id)).0), [194, 88, 74]);
    }
}
