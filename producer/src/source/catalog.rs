//! Which collections exist, and how they are set up. The primary answers, whatever the read preference.

use std::collections::{BTreeMap, BTreeSet};

use bson::{RawDocumentBuf, doc, rawdoc};
use deltaline_envelope::bson::{Doc, Malformed, Value};
use deltaline_envelope::{Namespace, Origin};

use super::reply::Reply;
use super::{DEADLINE, Failure, Source, Version, admin, next_batch};
use crate::{After, Config, Error, Images};

/// A collection that can be captured.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) origin: Origin,
    /// Whether it has a default collation, which snapshots follow and change streams do not.
    pub(crate) collated: bool,
    /// `changeStreamPreAndPostImages`
    records_images: bool,
    /// `recordPreImages`, of the releases before 6.2.
    records_in_oplog: bool,
}

const CAPPED: &str = "a capped collection";

/// An entry, or what the collection is instead.
type Listed = Result<Entry, &'static str>;

/// What a config selects at one moment.
#[derive(Default)]
pub(crate) struct Selected {
    /// The selected collections that exist.
    pub(crate) found: BTreeMap<Namespace, Entry>,
    /// Databases and collections in the patterns' scope whose names are not selected.
    pub(crate) other_databases: BTreeSet<String>,
    pub(crate) other_collections: BTreeSet<Namespace>,
}

impl Source {
    /// Where a collection lives. It must exist, and be one that can be captured.
    pub async fn origin(&self, namespace: &Namespace) -> Result<Origin, Error> {
        Ok(self.existing(namespace).await?.origin)
    }

    /// The collections that a config names, and those that its patterns select at present.
    pub async fn resolve(&self, config: &Config) -> Result<BTreeSet<Namespace>, Error> {
        Ok(self.select(config).await?.found.into_keys().chain(config.collections.iter().cloned()).collect())
    }

    pub(crate) fn can_give(&self, images: Images) -> Result<(), Error> {
        match images.after {
            After::PostImage if !self.version.has_post_images() => Err(Error::NoPostImages(self.version)),
            _ => Ok(()),
        }
    }

    /// The origin of the collection with this UUID, if it were on this cluster.
    pub(crate) fn origin_of(&self, uuid: &[u8]) -> Origin {
        Origin::new(uuid, self.cluster_id.as_ref().map(|id| id.as_slice()))
    }

    async fn existing(&self, namespace: &Namespace) -> Result<Entry, Error> {
        self.entry(namespace).await?.ok_or_else(|| Error::MissingCollection(namespace.clone()))
    }

    /// `None` if it does not exist, and an error if it cannot be captured.
    pub(crate) async fn entry(&self, namespace: &Namespace) -> Result<Option<Entry>, Error> {
        let listed = self.list(namespace.db(), rawdoc! { "name": namespace.collection() }).await?;
        let entry = listed.into_values().next().transpose();
        entry.map_err(|kind| Error::Unsupported { namespace: namespace.clone(), kind })
    }

    /// Those of these collections that exist and can be captured, in one call for each database.
    pub(crate) async fn entries(&self, wanted: &BTreeSet<Namespace>) -> Result<BTreeMap<Namespace, Entry>, Error> {
        let mut entries = BTreeMap::new();
        for db in wanted.iter().map(Namespace::db).collect::<BTreeSet<_>>() {
            let names: bson::RawArrayBuf =
                wanted.iter().filter(|it| it.db() == db).map(Namespace::collection).collect();
            let listed = self.list(db, rawdoc! { "name": { "$in": names } }).await?;
            entries.extend(listed.into_iter().filter_map(|(namespace, entry)| Some((namespace, entry.ok()?))));
        }
        Ok(entries)
    }

    pub(crate) async fn select(&self, config: &Config) -> Result<Selected, Error> {
        let mut selected = Selected::default();
        for namespace in &config.collections {
            selected.found.extend(self.entry(namespace).await?.map(|entry| (namespace.clone(), entry)));
        }
        let databases = match config.patterns.scope() {
            Some(names) => names.into_iter().map(String::from).collect(),
            None => self.databases().await?,
        };
        for db in databases {
            if !config.patterns.may_select_in(&db) {
                selected.other_databases.insert(db);
                continue;
            }
            for (namespace, listed) in self.list(&db, RawDocumentBuf::new()).await? {
                match listed {
                    _ if !config.patterns.select(&namespace) => _ = selected.other_collections.insert(namespace),
                    Ok(entry) => _ = selected.found.insert(namespace, entry),
                    // Debezium captures it, so its topic must not fall silent unnoticed.
                    Err(CAPPED) if config.format.ordering == crate::format::Ordering::Document => {
                        let kind = "a capped collection (--exclude or collection.exclude.list leaves it out)";
                        return Err(Error::Unsupported { namespace, kind });
                    }
                    Err(kind) => tracing::warn!(collection = %namespace, "not captured, since it is {kind}"),
                }
            }
        }
        Ok(selected)
    }

    async fn databases(&self) -> Result<Vec<String>, Error> {
        let reply = admin(&self.client, doc! { "listDatabases": 1, "nameOnly": true }).await;
        let reply = reply.map_err(|failure| failure.stop("list databases"))?;
        let databases = reply.get_array("databases").map_err(|_| Malformed)?;
        Ok(databases.iter().filter_map(|it| Some(it.as_document()?.get_str("name").ok()?.into())).collect())
    }

    async fn list(&self, db: &str, filter: RawDocumentBuf) -> Result<BTreeMap<Namespace, Listed>, Error> {
        let list = async {
            let mut cursor =
                self.on_primary().cursor_in(db, rawdoc! { "listCollections": 1, "filter": filter }).await?;
            let mut listed = BTreeMap::new();
            while let Some(batch) = next_batch(&mut cursor, DEADLINE).await? {
                for entry in Reply::read(&batch)?.documents() {
                    let name = String::from_utf8_lossy(entry?.get("name")?.ok_or(Malformed)?.text()?);
                    let namespace = Namespace::new(db, &name).ok_or(Malformed)?;
                    let entry = self.read_entry(&namespace, entry?)?;
                    listed.insert(namespace, entry);
                }
            }
            Ok(listed)
        };
        list.await.map_err(|failure: Failure| failure.stop("list collections"))
    }

    fn read_entry(&self, namespace: &Namespace, entry: Doc<'_>) -> Result<Listed, Malformed> {
        let at = |path: &[&str]| {
            path.iter().try_fold(Value::Document(entry), |value, name| value.doc().ok()?.get(name).ok()?)
        };
        let is_set = |path| matches!(at(path), Some(Value::Bool(true)));
        let is_system =
            matches!(namespace.db(), "admin" | "config" | "local") || namespace.collection().starts_with("system.");
        Ok(match (at(&["type"]).ok_or(Malformed)?.text()?, at(&["info", "uuid"])) {
            _ if is_system => Err("a system collection"),
            (b"timeseries", _) => Err("a time series"),
            _ if is_set(&["options", "capped"]) => Err(CAPPED),
            (b"collection", Some(Value::Binary { bytes, .. })) => Ok(Entry {
                origin: self.origin_of(bytes),
                collated: at(&["options", "collation"]).is_some(),
                records_images: is_set(&["options", "changeStreamPreAndPostImages", "enabled"]),
                records_in_oplog: is_set(&["options", "recordPreImages"]),
            }),
            _ => Err("a view"),
        })
    }
}

impl Entry {
    /// The `mongosh` command after which it would record these images on this version, unless it does already.
    pub(crate) fn remedy(self, namespace: &Namespace, images: Images, version: Version) -> Option<String> {
        let wants_post = images.after == After::PostImage;
        let old_option_serves = self.records_in_oplog && !wants_post && version < Version(6, 2, 0);
        let option = if !(images.before || wants_post) || self.records_images || old_option_serves {
            return None;
        } else if !version.has_post_images() {
            "recordPreImages: true"
        } else if self.records_in_oplog && version < Version(6, 2, 0) {
            // MongoDB refuses to have both.
            "recordPreImages: false, changeStreamPreAndPostImages: {enabled: true}"
        } else {
            "changeStreamPreAndPostImages: {enabled: true}"
        };
        Some(modification(namespace, option))
    }

    /// The command after which it would record no images, unless it records none already.
    pub(crate) fn undoing(self, namespace: &Namespace) -> Option<String> {
        let option = match (self.records_images, self.records_in_oplog) {
            (true, _) => "changeStreamPreAndPostImages: {enabled: false}",
            (_, true) => "recordPreImages: false",
            _ => return None,
        };
        Some(modification(namespace, option))
    }
}

fn modification(namespace: &Namespace, option: &str) -> String {
    let [db, collection] = [namespace.db(), namespace.collection()].map(serde_json::Value::from);
    format!("db.getSiblingDB({db}).runCommand({{collMod: {collection}, {option}}})")
}
