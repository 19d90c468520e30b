//! The name of a collection.

use std::fmt;
use std::str::FromStr;

use compact_str::CompactString;

use crate::text::cut;

/// A database and a collection, written `DB.COLL`, or a schema and a table. The second name may hold further dots.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace {
    text: CompactString,
    dot: usize,
}

/// Text that is not of the form `DB.COLL`.
#[derive(Debug, thiserror::Error)]
#[error("a collection is written DB.COLL, such as shop.orders")]
pub struct NamespaceError;

impl Namespace {
    /// The namespace with these two names. A dot in the first, which only SQL allows, becomes an underscore.
    pub fn new(db: &str, collection: &str) -> Option<Self> {
        let db = if db.contains(['.', '/']) { &db.replace(['.', '/'], "_") } else { db };
        [db, collection].join(".").parse().ok()
    }

    /// The database's name.
    pub fn db(&self) -> &str {
        &self.text[..self.dot]
    }

    /// The collection's name within its database.
    pub fn collection(&self) -> &str {
        &self.text[self.dot + 1..]
    }

    /// Both names, joined by a dot.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for Namespace {
    type Err = NamespaceError;

    fn from_str(text: &str) -> Result<Self, NamespaceError> {
        // No database has a slash in its name, so a connection string in the wrong place ends here, unprinted.
        match cut(text, b'.') {
            Some((db, name)) if !db.is_empty() && !name.is_empty() && !db.contains('/') && !text.contains('\0') => {
                Ok(Self { text: text.into(), dot: db.len() })
            }
            _ => Err(NamespaceError),
        }
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

crate::serde_as_text!(Namespace);
