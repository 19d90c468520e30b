//! The seeded sequence of write commands. It does no I/O, so it depends on nothing but the seed.

use bson::{Bson, Document, doc};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::updates::update;
use super::values::{GROUPS, document, key};

pub(super) enum Write {
    Single(Document),
    Transaction { commands: Vec<Document>, commit: bool },
}

#[derive(Debug)]
pub(super) struct Writes {
    collection: String,
    rng: StdRng,
    pub(super) keys: u32,
    /// Whether updates may change fields whose names hold dots.
    pub(super) has_dots: bool,
}

impl Writes {
    pub(super) fn new(collection: &str, seed: u64, keys: u32) -> Self {
        Self { collection: collection.into(), rng: StdRng::seed_from_u64(seed), keys, has_dots: true }
    }

    pub(super) fn next(&mut self) -> Write {
        let id = self.any_key();
        let group = doc! { "group": self.rng.random_range(0..GROUPS) };
        Write::Single(match self.rng.random_range(0..100) {
            0..8 => self.insert(vec![id]),
            8..12 => {
                let ids = (0..8).map(|_| self.any_key()).collect();
                self.insert(ids)
            }
            12..20 => self.replace(id),
            20..26 => self.delete(doc! { "_id": id }),
            26 => self.delete(group),
            27..32 => self.update(group),
            32..42 => return self.transaction(id),
            _ => self.update(doc! { "_id": id }),
        })
    }

    /// Inserts a document for each of these keys.
    pub(super) fn insert(&mut self, ids: Vec<Bson>) -> Document {
        let documents: Vec<_> = ids.into_iter().map(|id| document(&mut self.rng, id)).collect();
        doc! { "insert": &self.collection, "documents": documents, "ordered": false }
    }

    /// Several writes to one key, and one to another.
    fn transaction(&mut self, id: Bson) -> Write {
        let filter = doc! { "_id": &id };
        let mut commands = match self.rng.random_range(0..4) {
            0 => vec![self.replace(id)],
            1 => vec![self.update(filter.clone()), self.delete(filter.clone()), self.insert(vec![id])],
            _ => vec![self.update(filter.clone())],
        };
        let other = self.any_key();
        commands.push(self.update(doc! { "_id": other }));
        for _ in 0..self.rng.random_range(1..4) {
            commands.push(self.update(filter.clone()));
        }
        if self.rng.random_ratio(1, 8) {
            commands.push(self.delete(filter));
        }
        Write::Transaction { commands, commit: self.rng.random_ratio(9, 10) }
    }

    fn replace(&mut self, id: Bson) -> Document {
        let replacement = document(&mut self.rng, id.clone());
        doc! { "update": &self.collection, "updates": [{ "q": { "_id": id }, "u": replacement, "upsert": true }] }
    }

    fn update(&mut self, filter: Document) -> Document {
        let multi = !filter.contains_key("_id");
        doc! { "update": &self.collection, "updates": [{ "q": filter, "u": update(&mut self.rng, self.has_dots), "multi": multi }] }
    }

    fn delete(&self, filter: Document) -> Document {
        doc! { "delete": &self.collection, "deletes": [{ "q": filter, "limit": 0 }] }
    }

    fn any_key(&mut self) -> Bson {
        key(self.rng.random_range(0..self.keys))
    }
}
