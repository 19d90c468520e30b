//! Finds, counts and deletes documents by a query. A query sees only what has been refreshed, so each refreshes first.

use std::time::Duration;

use deltaline_apply::sink::{Page, SinkError};
use deltaline_envelope::Id;
use elasticsearch::http::Method;
use elasticsearch::indices::IndicesRefreshParts;
use elasticsearch::{CountParts, DeleteByQueryParts, SearchParts};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::ElasticsearchSink;
use super::index::Index;
use super::names::{Name, document_id};
use super::source::{DELETED, ID, LISTED, Listed};

/// Well within `index.max_result_window`.
const PAGE: usize = 1000;
/// A page in the order of writes has room for more hits than an index has shards, and fits that window too.
const WRITTEN_PAGE: (usize, usize) = (2000, 5000);
const DELETION_TIME: Duration = Duration::from_hours(24);

pub(super) fn has(field: &str) -> Value {
    json!({ "exists": { "field": field } })
}

/// Everything but tombstones.
pub(super) fn live() -> Value {
    json!({ "bool": { "must_not": has(DELETED) } })
}

#[derive(Deserialize)]
struct Shards {
    failed: u64,
}

#[derive(Deserialize)]
struct Refreshed {
    _shards: Shards,
}

#[derive(Deserialize)]
struct Counted {
    _shards: Shards,
    count: u64,
}

#[derive(Deserialize)]
struct Searched<H> {
    _shards: Shards,
    timed_out: bool,
    hits: Hits<H>,
}

#[derive(Deserialize)]
struct Hits<H> {
    hits: Vec<H>,
}

/// A document in the order of writes.
#[derive(Deserialize)]
pub(super) struct Written {
    pub(super) _id: String,
    pub(super) _source: Option<Box<RawValue>>,
    sort: (u64,),
}

#[derive(Deserialize)]
struct Hit {
    _id: String,
    _source: Box<RawValue>,
}

#[derive(Deserialize)]
struct Deleted {
    timed_out: bool,
    deleted: u64,
    version_conflicts: u64,
    failures: Vec<IgnoredAny>,
}

/// A reply from only some shards has the status 200 too.
fn ensure_whole(is_whole: bool, action: &str) -> Result<(), SinkError> {
    is_whole.ok_or_else(|| SinkError::Unavailable(format!("could not {action}: some shards failed")))
}

impl ElasticsearchSink {
    async fn refresh(&self, name: &Name) -> Result<(), SinkError> {
        let (action, path) = (format!("refresh {:?}", name.index), IndicesRefreshParts::Index(&[&name.index]).url());
        let Refreshed { _shards } = self.client.request(Method::Post, path).send().await?.read(&action)?;
        ensure_whole(_shards.failed == 0, &action)
    }

    pub(super) async fn count(&self, name: &Name, query: Value) -> Result<u64, SinkError> {
        self.refresh(name).await?;
        let (action, path) = (format!("count in {:?}", name.index), CountParts::Index(&[&name.index]).url());
        let request = self.client.request(Method::Post, path).json(&json!({ "query": query }));
        let Counted { _shards, count } = request.send().await?.read(&action)?;
        ensure_whole(_shards.failed == 0, &action).map(|()| count)
    }

    /// Up to `limit` of the sink's own documents that match, in the order of their `_id`.
    pub(super) async fn list(
        &self,
        Index { name, .. }: &Index,
        query: Value,
        after: Option<&Id>,
        limit: usize,
    ) -> Result<Vec<Listed>, SinkError> {
        self.refresh(name).await?;
        let (action, mut found) = (format!("search {:?}", name.index), Vec::<Listed>::new());
        let query = json!({ "bool": { "filter": [query, has(ID)] } });
        while found.len() < limit {
            let size = PAGE.min(limit - found.len());
            let mut body = json!({ "query": query, "sort": [ID], "size": size, "track_total_hits": false });
            if let Some(id) = found.last().map(|last| &last.id).or(after) {
                body["search_after"] = json!([document_id(id)]);
            }
            let request = self.client.request(Method::Post, SearchParts::Index(&[&name.index]).url()).json(&body);
            let request = request.with("_source_includes", LISTED).with("allow_partial_search_results", "false");
            let Searched { _shards, timed_out, hits: Hits { hits } } =
                request.send().await?.read::<Searched<Hit>>(&action)?;
            ensure_whole(_shards.failed == 0 && !timed_out, &action)?;
            for hit in &hits {
                found.push(Listed::decode(&hit._id, hit._source.get())?);
            }
            if hits.len() < size {
                break;
            }
        }
        Ok(found)
    }

    /// A page of the documents that match, whoever wrote them, with these `fields` of their `_source`.
    ///
    /// Only the sequence number can be sorted on in all of them. It rises with each write, so a document that is written
    /// meanwhile may come twice, and is never passed over.
    pub(super) async fn page(
        &self,
        name: &Name,
        query: Value,
        fields: Option<&[&str]>,
        from: Option<&str>,
        limit: usize,
    ) -> Result<Page<Written>, SinkError> {
        if from.is_none() {
            self.refresh(name).await?;
        }
        let (action, size) = (format!("search {:?}", name.index), limit.clamp(WRITTEN_PAGE.0, WRITTEN_PAGE.1));
        let rest =
            json!({ "range": { "_seq_no": { "gte": from.and_then(|from| from.parse::<u64>().ok()).unwrap_or(0) } } });
        let body = json!({
            "query": { "bool": { "filter": [query, rest] } }, "sort": ["_seq_no"], "size": size,
            "track_total_hits": false, "_source": fields.map_or(json!(false), |fields| json!(fields)),
        });
        let request = self.client.request(Method::Post, SearchParts::Index(&[&name.index]).url()).json(&body);
        let reply = request.with("allow_partial_search_results", "false").send().await?;
        let Searched { _shards, timed_out, hits: Hits { mut hits } } = reply.read::<Searched<Written>>(&action)?;
        ensure_whole(_shards.failed == 0 && !timed_out, &action)?;
        // Each shard has its own numbers, so the page may have cut through those that share the last.
        let last = hits.last().filter(|_| hits.len() == size).map(|last| last.sort.0);
        hits.retain(|hit| Some(hit.sort.0) != last);
        Ok(Page { items: hits, next: last.map(|last| last.to_string()) })
    }

    /// A document that is written meanwhile is spared, and judged again as it then is.
    pub(super) async fn delete_matching(&self, name: &Name, query: Value) -> Result<u64, SinkError> {
        let (action, body, mut total) = (format!("delete from {:?}", name.index), json!({ "query": query }), 0);
        loop {
            self.refresh(name).await?;
            let request = self.client.request(Method::Post, DeleteByQueryParts::Index(&[&name.index]).url());
            let request = request.with("conflicts", "proceed").with("refresh", "true").allow(DELETION_TIME);
            let outcome: Deleted = request.json(&body).send().await?.read(&action)?;
            ensure_whole(outcome.failures.is_empty() && !outcome.timed_out, &action)?;
            total += outcome.deleted;
            if outcome.version_conflicts == 0 {
                return Ok(total);
            }
        }
    }
}
