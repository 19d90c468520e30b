//! The entries of all tables, in one index.
//!
//! An entry's id holds its table's generation. So a table that is created anew has none from its first moment, and a
//! slow worker that clears away the old ones cannot touch the new. The sink's own entries begin with `@`.

use std::borrow::Cow;

use deltaline_apply::sink::{Entry, SinkError, Table};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ElasticsearchSink;
use super::bulk::{Expect, Write};
use super::index::Index;
use super::names::Name;
use super::versions::Version;

/// The generation of a table that does not exist.
const UNBORN: &str = "none";

pub(super) fn properties() -> Value {
    json!({ "table": { "type": "keyword" }, "generation": { "type": "keyword" } })
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    table: Cow<'a, str>,
    generation: Cow<'a, str>,
    name: Cow<'a, str>,
    revision: u64,
    value: Cow<'a, str>,
}

/// The entries of one table.
pub(super) struct Shelf<'a> {
    sink: &'a ElasticsearchSink,
    index: Name,
    table: String,
    generation: String,
}

impl ElasticsearchSink {
    pub(super) async fn shelf(&self, table: &Table) -> Result<Shelf<'_>, SinkError> {
        Ok(match self.find_index(table).await? {
            Some(index) => self.shelf_of(&index),
            None => self.shelf_at(&self.names.table(table)?, UNBORN),
        })
    }

    pub(super) fn shelf_of(&self, index: &Index) -> Shelf<'_> {
        self.shelf_at(&index.name, &index.generation)
    }

    pub(super) fn shelf_at(&self, name: &Name, generation: &str) -> Shelf<'_> {
        Shelf { sink: self, index: self.names.entries(), table: name.alias.clone(), generation: generation.into() }
    }
}

impl Shelf<'_> {
    fn id(&self, name: &str) -> String {
        format!("{}/{}/{name}", self.table, self.generation)
    }

    /// In the order of the names.
    pub(super) async fn read(
        &self,
        names: impl IntoIterator<Item = &str>,
    ) -> Result<Vec<Option<(Entry, Version)>>, SinkError> {
        let ids: Vec<_> = names.into_iter().map(|name| self.id(name)).collect();
        let read = |_, source: &str| {
            let Stored { name, revision, value, .. } = serde_json::from_str(source).map_err(|_| self.damaged())?;
            Ok(Entry { name: name.into(), revision, value: value.into() })
        };
        self.sink.client.get(&self.index.index, &ids, None, read).await
    }

    /// Says whether all were as expected. Those that were have been written in any case.
    pub(super) async fn write(&self, entries: &[(&Entry, Expect)]) -> Result<bool, SinkError> {
        let write = |&(Entry { name, revision, value }, expect): &(&Entry, Expect)| {
            let (table, generation) = (self.table.as_str().into(), self.generation.as_str().into());
            let stored = Stored { table, generation, name: name.into(), revision: *revision, value: value.into() };
            Write::new(self.id(name), expect, Some(serde_json::to_vec(&stored).expect("only text and numbers")))
        };
        self.sink.client.bulk_own(&self.index, &Vec::from_iter(entries.iter().map(write))).await
    }

    pub(super) async fn remove(&self, names: &[&String]) -> Result<(), SinkError> {
        let writes: Vec<_> = names.iter().map(|name| Write::new(self.id(name), Expect::Anything, None)).collect();
        self.sink.client.bulk_own(&self.index, &writes).await.map(drop)
    }

    /// Removes the entries of the table's other generations.
    pub(super) async fn forget_earlier(&self) -> Result<(), SinkError> {
        let (table, own) =
            (json!({ "term": { "table": self.table } }), json!({ "term": { "generation": self.generation } }));
        self.sink.delete_matching(&self.index, json!({ "bool": { "filter": table, "must_not": own } })).await.map(drop)
    }

    /// The value of one of the sink's own entries.
    pub(super) fn parse<T: DeserializeOwned + Default>(&self, entry: Option<&Entry>) -> Result<T, SinkError> {
        entry.map_or_else(|| Ok(T::default()), |entry| serde_json::from_str(&entry.value).map_err(|_| self.damaged()))
    }

    /// Changes one of the sink's own entries, whatever other workers do meanwhile, and gives its value.
    pub(super) async fn update<T>(&self, name: &str, change: impl Fn(&mut T)) -> Result<T, SinkError>
    where
        T: Serialize + DeserializeOwned + Default + Clone + PartialEq,
    {
        loop {
            let (stored, version) = self.read([name]).await?.pop().flatten().unzip();
            let before: T = self.parse(stored.as_ref())?;
            let mut after = before.clone();
            change(&mut after);
            let value = serde_json::to_string(&after).expect("only text and numbers");
            let entry = Entry { name: name.into(), revision: stored.map_or(0, |it| it.revision) + 1, value };
            if after == before || self.write(&[(&entry, version.map_or(Expect::Nothing, Expect::Exactly))]).await? {
                return Ok(after);
            }
        }
    }

    pub(super) fn damaged(&self) -> SinkError {
        SinkError::Fatal(format!(
            "an entry of {:?} in {:?} was changed by hand; delete the table's index and take a new snapshot",
            self.table, self.index.index
        ))
    }
}
