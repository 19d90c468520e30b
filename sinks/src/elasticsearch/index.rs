//! Creates a table's index and alias, or checks those that are there.
//!
//! An index is created bare, so that the user's templates apply in full, and is then marked in its `_meta`. Every step
//! can be repeated, by this worker or by another at the same time.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use deltaline_apply::sink::{Row, SinkError, Table};
use elasticsearch::http::Method;
use elasticsearch::indices::{
    IndicesCreateParts, IndicesGetMappingParts, IndicesGetParts, IndicesPutMappingParts, IndicesUpdateAliasesParts,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::client::{Reply, unexpected};
use super::names::{Name, rename};
use super::search::{has, live};
use super::source::{ID, OWN, UNINDEXED, own_mapping};
use super::versions::Fingerprint;
use super::{ElasticsearchSink, lock};
use crate::Missing;

pub(super) const FORMAT: u32 = 1;

/// The size assumed of a document until some have been seen.
const FIRST_GUESS_BYTES: usize = 1 << 20;
const WARN_EVERY: Duration = Duration::from_secs(10);

/// A table's index, as it was when it was opened.
pub(super) struct Index {
    pub(super) name: Name,
    /// Differs between two indices of one name.
    pub(super) generation: String,
    pub(super) has_key: bool,
    pub(super) has_pipeline: bool,
    /// Whether a `_source` may come back other than it was written.
    pub(super) alters_sources: bool,
    /// Among those read or written lately.
    pub(super) largest_source: AtomicUsize,
    seed: u64,
    /// When it was last said that documents are unindexed, and how many have been since.
    warned: Mutex<(Option<Instant>, u64)>,
}

impl Index {
    pub(super) fn fingerprint(&self, row: &Row) -> Fingerprint {
        Fingerprint::of(self.seed, &row.id, &row.bookkeeping)
    }

    pub(super) fn warn_of_unindexed(&self, count: u64, kind: &str) {
        let (last, unreported) = &mut *lock(&self.warned);
        *unreported += count;
        if last.is_none_or(|last| last.elapsed() >= WARN_EVERY) {
            *last = Some(Instant::now());
            tracing::warn!(
                index = self.name.alias,
                count = std::mem::take(unreported),
                kind,
                "documents were refused and are stored unindexed; search for those that have {UNINDEXED}"
            );
        }
    }
}

/// What the server says of an index.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Description {
    aliases: Value,
    pub(super) mappings: Value,
    /// By their whole names.
    pub(super) settings: Value,
}

/// `_meta.deltaline` in the mapping of a table's index.
#[derive(Serialize, Deserialize)]
struct Mark {
    format: u32,
    prefix: String,
    schema: Option<String>,
    name: String,
    key: Vec<String>,
    /// The index's first UUID. A restore from a snapshot changes the UUID and keeps this.
    generation: String,
}

impl Description {
    fn mark(&self, index: &str) -> Result<Option<Mark>, SinkError> {
        let mark = &self.mappings["_meta"]["deltaline"];
        match Option::<Mark>::deserialize(mark) {
            Ok(mark) if mark.as_ref().is_none_or(|mark| mark.format == FORMAT) => Ok(mark),
            _ => Err(SinkError::Fatal(format!(
                "the index {index:?} has format {} and this release reads format {FORMAT}; upgrade Deltaline",
                mark["format"]
            ))),
        }
    }
}

impl ElasticsearchSink {
    /// Creates the index of entries or of dead letters, or checks it. Says whether it now exists.
    pub(super) async fn prepare_shared(
        &self,
        name: &Name,
        properties: Value,
        missing: Missing,
    ) -> Result<bool, SinkError> {
        let mut found = self.describe(&name.alias).await?;
        if found.is_empty() && missing == Missing::Leave {
            return Ok(false);
        } else if found.is_empty() {
            let settings = json!({ "number_of_shards": 1, "auto_expand_replicas": "0-1", "final_pipeline": "_none" });
            let mappings = json!({ "dynamic": false, "properties": properties });
            self.create(name, json!({ "settings": settings, "mappings": mappings, "aliases": { &name.alias: {} } }))
                .await?;
            found = self.describe(&name.alias).await?;
        }
        match found.get(&name.index).filter(|_| found.len() == 1) {
            Some(description) => description.check(&name.index).map(|()| true),
            None => Err(SinkError::Fatal(format!(
                "{:?} should be an alias of {:?} alone, and stands for {:?}; upgrade Deltaline if a later release has \
                 written here, or else restore the alias",
                name.alias,
                name.index,
                Vec::from_iter(found.keys())
            ))),
        }
    }

    pub(super) async fn list_tables(&self) -> Result<Vec<Table>, SinkError> {
        let path = IndicesGetMappingParts::Index(&[&self.names.all_tables()]).url();
        let reply = self.client.request(Method::Get, path).send().await?;
        let mut tables = Vec::new();
        for (index, description) in reply.read::<BTreeMap<String, Description>>("list the indices")? {
            let Some(mark) = description.mark(&index)?.filter(|mark| mark.prefix == self.names.prefix) else {
                continue;
            };
            let mut table = Table::named(mark.name);
            table.schema = mark.schema;
            // A clone has its original's mark.
            if self.names.table(&table)?.index == index {
                tables.push(table);
            }
        }
        Ok(tables)
    }

    /// The index of a table that has been opened, by any worker.
    pub(super) async fn find_index(&self, table: &Table) -> Result<Option<Arc<Index>>, SinkError> {
        let name = self.names.table(table)?;
        if let Some(index) = lock(&self.indices).get(&name.alias) {
            return Ok(Some(index.clone()));
        }
        let Some(description) = self.describe(&name.index).await?.remove(&name.index) else { return Ok(None) };
        let Some(mark) = description.mark(&name.index)? else { return Ok(None) };
        self.accept(table, name, &description, mark).await.map(Some)
    }

    pub(super) async fn index(&self, table: &Table) -> Result<Arc<Index>, SinkError> {
        self.find_index(table).await?.ok_or_else(|| {
            SinkError::Fatal(format!(
                "the index of {:?} was deleted while in use; start again and take a new snapshot",
                table.full_name()
            ))
        })
    }

    /// The index and its mappings, or `None` if it does not exist and the types of its key are not known yet.
    pub(super) async fn open_index(&self, table: &Table) -> Result<Option<(Arc<Index>, Value)>, SinkError> {
        let name = self.names.table(table)?;
        let mut found = self.behind_alias(table, &name).await?;
        if found.is_none() {
            lock(&self.indices).remove(&name.alias);
            if table.columns.len() >= table.key.len() {
                let mappings = json!({ "properties": { OWN: own_mapping() } });
                self.create(&name, json!({ "mappings": mappings, "aliases": { &name.alias: { "filter": live() } } }))
                    .await?;
            }
            found = self.describe(&name.index).await?.remove(&name.index);
        }
        let Some(description) = found else { return Ok(None) };
        let mark = match description.mark(&name.index)? {
            Some(mark) if !description.maps_own_fields() => {
                let reply = self.put_mapping(&name, json!({ "properties": { OWN: own_mapping() } })).await?;
                reply.read_openly(&format!("map the bookkeeping in {:?}", name.index)).map(|_| mark)?
            }
            Some(mark) => mark,
            None => self.adopt(table, &name, &description).await?,
        };
        if !table.key.is_empty() && table.key != mark.key {
            let problem =
                format!("belongs to an index whose key is {:?}, where the source's is {:?}", mark.key, table.key);
            return Err(rename(table, &problem));
        }
        let index = self.accept(table, name, &description, mark).await?;
        self.ensure_alias(&index.name, &description).await?;
        Ok(Some((index, description.mappings)))
    }

    /// Makes the checks of [`Self::open_index`] and none of its changes. If the index exists, says whether it syncs late.
    pub(super) async fn check_index(&self, table: &Table) -> Result<Option<bool>, SinkError> {
        let name = self.names.table(table)?;
        self.behind_alias(table, &name).await?;
        let Some(description) = self.describe(&name.index).await?.remove(&name.index) else { return Ok(None) };
        match description.mark(&name.index)? {
            Some(mark) => _ = self.accept(table, name, &description, mark).await?,
            None => self.check_unmarked(table, &name, &description).await?,
        }
        Ok(Some(description.syncs_late()))
    }

    /// The table's index, if its alias stands for that. It must stand for no other.
    async fn behind_alias(&self, table: &Table, name: &Name) -> Result<Option<Description>, SinkError> {
        let mut all = self.describe(&name.alias).await?;
        let own = all.remove(&name.index);
        if all.is_empty() {
            Ok(own)
        } else {
            Err(rename(table, "belongs to an index or alias that Deltaline did not create"))
        }
    }

    async fn check_unmarked(&self, table: &Table, name: &Name, description: &Description) -> Result<(), SinkError> {
        description.check(&name.index)?;
        let strangers = json!({ "bool": { "must_not": has(ID) } });
        if table.key.is_empty() && !table.may_exist && self.count(name, strangers).await? > 0 {
            return Err(rename(table, "belongs to an index with documents that Deltaline did not create"));
        }
        Ok(())
    }

    /// Marks an index that is new, or that the user has made.
    async fn adopt(&self, table: &Table, name: &Name, description: &Description) -> Result<Mark, SinkError> {
        self.check_unmarked(table, name, description).await?;
        let action = format!("mark the index {:?}", name.index);
        let mark = Mark {
            format: FORMAT,
            prefix: self.names.prefix.clone(),
            schema: table.schema.clone(),
            name: table.name.clone(),
            key: table.key.clone(),
            generation: description.settings["index.uuid"].as_str().ok_or_else(|| unexpected(&action))?.into(),
        };
        self.shelf_at(name, &mark.generation).forget_earlier().await?;

        // Both `_meta` and `dynamic_templates` are replaced whole.
        let mut meta = description.mappings["_meta"].as_object().cloned().unwrap_or_default();
        meta.insert("deltaline".into(), json!(mark));
        let mut mapping = json!({ "_meta": meta, "properties": { OWN: own_mapping() } });
        let mut templates = description.mappings["dynamic_templates"].as_array().cloned().unwrap_or_default();
        // By default a fraction gets 32 bits, and a long array of them becomes a vector. The user's own come first, and win.
        templates.retain(|template| template.get("deltaline_doubles").is_none());
        templates
            .push(json!({ "deltaline_doubles": { "match_mapping_type": "double", "mapping": { "type": "double" } } }));
        mapping["dynamic_templates"] = templates.into();
        self.put_mapping(name, mapping).await?.read_openly(&action).map(|_| mark)
    }

    /// Checks a marked index, and remembers it.
    async fn accept(
        &self,
        table: &Table,
        name: Name,
        description: &Description,
        mark: Mark,
    ) -> Result<Arc<Index>, SinkError> {
        if mark.prefix != self.names.prefix {
            return Err(rename(table, &format!("gives an index that belongs to the prefix {:?}", mark.prefix)));
        }
        description.check(&name.index)?;
        let pipeline = description.pipeline("index.default_pipeline");
        if let Some(pipeline) = pipeline {
            self.check_pipeline(&name.index, pipeline).await?;
        }
        if description.syncs_late() && !lock(&self.indices).contains_key(&name.alias) {
            tracing::warn!(
                index = name.index,
                "index.translog.durability is async, so a crash can lose acknowledged changes"
            );
        }
        let index = Arc::new(Index {
            name,
            seed: xxh3_64(mark.generation.as_bytes()),
            generation: mark.generation,
            has_key: !mark.key.is_empty(),
            has_pipeline: pipeline.is_some(),
            alters_sources: pipeline.is_some() || description.rebuilds_fields(),
            largest_source: FIRST_GUESS_BYTES.into(),
            warned: Mutex::default(),
        });
        lock(&self.indices).insert(index.name.alias.clone(), index.clone());
        Ok(index)
    }

    async fn ensure_alias(&self, name: &Name, description: &Description) -> Result<(), SinkError> {
        if description.aliases[&name.alias] == json!({ "filter": live() }) {
            return Ok(());
        }
        let body = json!({ "actions": [{ "add": { "index": name.index, "alias": name.alias, "filter": live() } }] });
        let reply = self.client.request(Method::Post, IndicesUpdateAliasesParts::None.url()).json(&body).send().await?;
        reply.read_openly(&format!("create the alias {:?}", name.alias)).map(drop)
    }

    /// The indices that a name stands for.
    async fn describe(&self, name: &str) -> Result<BTreeMap<String, Description>, SinkError> {
        let request = self.client.request(Method::Get, IndicesGetParts::Index(&[name]).url());
        let reply = request.with("flat_settings", "true").send().await?;
        if reply.status == 404 && reply.cause().kind == "index_not_found_exception" {
            return Ok(BTreeMap::new());
        }
        reply.read(&format!("look at the index {name:?}"))
    }

    async fn create(&self, name: &Name, body: Value) -> Result<(), SinkError> {
        let reply =
            self.client.request(Method::Put, IndicesCreateParts::Index(&name.index).url()).json(&body).send().await?;
        if reply.cause().kind == "resource_already_exists_exception" {
            return Ok(());
        }
        reply.read_openly(&format!("create the index {:?}", name.index)).map(drop)
    }

    pub(super) async fn put_mapping(&self, name: &Name, mapping: Value) -> Result<Reply, SinkError> {
        self.client
            .request(Method::Put, IndicesPutMappingParts::Index(&[&name.index]).url())
            .json(&mapping)
            .send()
            .await
    }
}
