//! Fingerprints of where changes come from, and of what was left out on the way.

use std::fmt;
use std::str::FromStr;

use crate::HeaderError;
use crate::header::push_hex;
use crate::text::cut;

/// A fingerprint of where a collection lives, which keeps two clusters from being mistaken for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    collection: u32,
    cluster: Option<u32>,
    omission: Omission,
}

/// A fingerprint of the rules by which a reader leaves documents or fields out. The default is that of no rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Omission(Option<u32>);

fn hash(bytes: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64(bytes) as u32
}

fn read_hash(text: &str) -> Option<u32> {
    u32::from_str_radix(text, 16).ok()
}

impl Omission {
    /// The fingerprint of these rules, which may be none.
    pub fn of(rules: &[u8]) -> Self {
        Self((!rules.is_empty()).then(|| hash(rules)))
    }

    /// Appends nothing if nothing is left out.
    pub(crate) fn write(self, out: &mut Vec<u8>) {
        self.0.into_iter().for_each(|hash| push_hex(out, &hash.to_be_bytes()));
    }

    pub(crate) fn read(text: &str) -> Option<Self> {
        if text.is_empty() { Some(Self(None)) } else { read_hash(text).map(|hash| Self(Some(hash))) }
    }
}

impl Origin {
    /// The fingerprint of a collection's UUID and, if the user may read it, of its replica set's id.
    pub fn new(collection_uuid: &[u8], cluster_id: Option<&[u8]>) -> Self {
        Self { collection: hash(collection_uuid), cluster: cluster_id.map(hash), omission: Omission::default() }
    }

    /// The same collection, read with something left out.
    #[must_use]
    pub fn omitting(self, omission: Omission) -> Self {
        Self { omission, ..self }
    }

    /// What its reader leaves out.
    pub fn omission(self) -> Omission {
        self.omission
    }

    /// Whether it holds the cluster's id.
    pub fn names_cluster(self) -> bool {
        self.cluster.is_some()
    }

    /// Whether both are known to be on one cluster, so that their positions can be compared.
    pub fn same_cluster(self, other: Self) -> bool {
        match (self.cluster, other.cluster) {
            (Some(one), Some(other)) => one == other,
            _ => self.collection == other.collection,
        }
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        push_hex(out, &self.collection.to_be_bytes());
        if let Some(cluster) = self.cluster {
            out.push(b'.');
            push_hex(out, &cluster.to_be_bytes());
        }
        out.extend(self.omission.0.map(|_| b'-'));
        self.omission.write(out);
    }

    fn read(text: &str) -> Option<Self> {
        let split = |text, separator| cut(text, separator).map_or((text, None), |(first, rest)| (first, Some(rest)));
        let (place, omission) = split(text, b'-');
        let (collection, cluster) = split(place, b'.');
        let cluster = if let Some(cluster) = cluster { Some(read_hash(cluster)?) } else { None };
        Some(Self {
            collection: read_hash(collection)?,
            cluster,
            omission: Omission::read(omission.unwrap_or_default())?,
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl FromStr for Origin {
    type Err = HeaderError;

    fn from_str(text: &str) -> Result<Self, HeaderError> {
        Self::read(text).ok_or(HeaderError::Malformed("origin"))
    }
}

crate::serde_as_text!(Origin);
