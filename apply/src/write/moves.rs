//! Carries a SQL row's large values over a change of its primary key.
//!
//! The create under the new key has only placeholders for them, and travels on another lane than the delete under the
//! old one. So the delete leaves the row's remains in an entry, and the upkeep hands them on once both have come.

use deltaline_envelope::{Document, Draft, Move};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::sink::{Entry, EntryWrite, Flaws, Table};
use crate::store::Store;

/// How many changes of key in a row are followed.
const LONGEST_CHAIN: usize = 64;

/// A row as it was under its old key.
#[derive(Serialize, Deserialize)]
pub(super) struct Remains {
    pub(super) doc: Document,
    pub(super) flaws: Flaws,
}

pub(super) fn entry_name(Move(number): Move) -> String {
    format!("moved/{number:016x}")
}

pub(super) fn keep(moved: Move, remains: &Remains) -> EntryWrite {
    let value = serde_json::to_string(remains).expect("remains have only text and numbers");
    EntryWrite { entry: Entry { name: entry_name(moved), revision: 1, value }, replaces: None }
}

/// The values that the row had before this move, or `None` if its delete has not been applied yet.
pub(crate) async fn values_before(store: &Store, table: &Table, moved: Move) -> Result<Option<Document>, Error> {
    let (mut chain, mut next) = (Vec::new(), Some(moved));
    while let Some(moved) = next.filter(|_| chain.len() < LONGEST_CHAIN) {
        let Some(remains) = store.load_one::<Option<Remains>>(table, &entry_name(moved)).await?.value else {
            return Ok(None);
        };
        next = remains.flaws.moved;
        chain.push(remains);
    }
    let empty = Document::from_stored("{}");
    let oldest_first = chain.iter().rev().fold(Draft::new(&empty), |mut older, remains| {
        let (mut stored, mut known) = (Draft::new(&remains.doc), Draft::new(&empty));
        for name in
            remains.doc.parse::<std::collections::BTreeMap<String, serde::de::IgnoredAny>>().unwrap_or_default().keys()
        {
            if !remains.flaws.unsent.contains(name) {
                known.take_column(name, &mut stored);
            }
        }
        remains.flaws.unsent.iter().for_each(|name| _ = known.take_column(name, &mut older));
        known
    });
    Ok(Some(oldest_first.to_document()))
}
