//! Finds, counts and deletes documents by a query. A query sees only what has been refreshed, so each refreshes first.

use std::time::Duration;

use deltaline_apply::sink::SinkError;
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
const DELETION_TIME: Duration = Duration::from_secs(24 * 3600);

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
struct Searched {
    _shards: Shards,
    timed_out: bool,
    hits: Hits,
}

#[derive(Deserialize)]
struct Hits {
    hits: Vec<Hit>,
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
    is_whole.then_some(()).ok_or_else(|| SinkError::Unavailable(format!("could not {action}: some shards failed")))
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
            let Searched { _shards, timed_out, hits: Hits { hits } } = request.send().await?.read(&action)?;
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
