//! The REST API as a user calls it, by the documented names.

use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use reqwest::{Client, Method};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use url::Url;

use crate::services::Service;
use crate::{Error, Result};

const REQUEST_TIME: Duration = Duration::from_secs(120);
const PAGE: usize = 5000;

/// A client for the server and the prefix that a sink's URL names.
#[derive(Clone)]
pub struct ElasticsearchApi {
    client: Client,
    /// With any user and password, which the client moves into a header.
    base: Url,
    api_key: Option<String>,
    prefix: String,
}

fn invalid() -> Error {
    Error::Setting {
        setting: Service::Elasticsearch.url_variable().into(),
        remedy: "write it as elasticsearch+http[s]://[USER:PASSWORD@]HOST:PORT[?api_key=ENCODED]",
    }
}

pub(super) fn parse(sink: &str) -> Result<Url> {
    Url::parse(sink).ok().filter(|url| url.has_host() && url.scheme().starts_with("elasticsearch+")).ok_or_else(invalid)
}

fn failed(error: reqwest::Error) -> Error {
    Error::Unexpected(format!("Elasticsearch: {:?}", error.without_url()))
}

impl ElasticsearchApi {
    /// Makes no request yet.
    pub fn new(sink: &str) -> Result<Self> {
        let url = parse(sink)?;
        let option =
            |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.replace(' ', "+"));
        let mut base = Url::parse(&url.as_str()["elasticsearch+".len()..]).map_err(|_| invalid())?;
        base.set_query(None);
        base.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        let client = Client::builder().timeout(REQUEST_TIME).build().map_err(failed)?;
        Ok(Self { client, base, api_key: option("api_key"), prefix: option("prefix").unwrap_or_default() })
    }

    /// A name behind the prefix, as it is.
    pub fn prefixed(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// The name under which a table is searched.
    pub fn alias(&self, table: &str) -> String {
        let spell = |(at, character): (usize, char)| match character {
            'A'..='Z' => format!("~{}", character.to_ascii_lowercase()),
            '_' | '-' | '.' if at > 0 => character.into(),
            _ if character.is_alphanumeric() && !character.is_uppercase() => character.into(),
            _ => character.to_string().bytes().map(|byte| format!("={byte:02x}")).collect(),
        };
        self.prefixed(&table.chars().enumerate().map(spell).collect::<String>())
    }

    /// The index behind a table's alias, which also holds its tombstones.
    pub fn index(&self, table: &str) -> String {
        format!("{}@rows", self.alias(table))
    }

    /// The status and the body of the reply, whatever they are. An empty `body` is not sent.
    pub async fn exchange(&self, method: &str, path: &str, body: impl Into<Vec<u8>>) -> Result<(u16, String)> {
        let bad = || Error::Unexpected(format!("{method} {path} is not a request"));
        let url = self.base.join(&format!("./{}", path.trim_start_matches('/'))).map_err(|_| bad())?;
        let mut request = self.client.request(Method::from_bytes(method.as_bytes()).map_err(|_| bad())?, url);
        if let Some(key) = &self.api_key {
            request = request.header(AUTHORIZATION, format!("ApiKey {key}"));
        }
        let body = body.into();
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, "application/json").body(body);
        }
        let response = request.send().await.map_err(failed)?;
        Ok((response.status().as_u16(), response.text().await.map_err(failed)?))
    }

    /// Makes a request that must succeed. A null `body` is not sent.
    pub async fn call(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        read(&self.text(method, path, body).await?)
    }

    async fn text(&self, method: &str, path: &str, body: Value) -> Result<String> {
        match self.exchange(method, path, if body.is_null() { String::new() } else { body.to_string() }).await? {
            (200..300, text) => Ok(text),
            (status, text) => Err(Error::Unexpected(format!("Elasticsearch: {method} {path} gave {status}: {text}"))),
        }
    }

    /// Makes every write searchable, and says whether the index exists.
    pub async fn refresh(&self, index: &str) -> Result<bool> {
        let path = format!("{index}/_refresh?ignore_unavailable=true");
        let shards = &self.call("POST", &path, Value::Null).await?["_shards"];
        Ok(shards["successful"].as_u64() > Some(0))
    }

    /// How many documents match. An index that does not exist has none.
    pub async fn count(&self, index: &str, query: Value) -> Result<u64> {
        if !self.refresh(index).await? {
            return Ok(0);
        }
        let reply = self.call("POST", &format!("{index}/_count"), json!({ "query": query })).await?;
        reply["count"].as_u64().ok_or_else(|| Error::Unexpected(format!("Elasticsearch counted {reply}")))
    }

    /// The `_id` and the text of the `_source` of every document that matches. An index that does not exist has none.
    pub async fn search(&self, index: &str, query: Value) -> Result<Vec<(String, String)>> {
        #[derive(Deserialize)]
        struct Page {
            _scroll_id: Option<String>,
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
        let mut found = Vec::new();
        if !self.refresh(index).await? {
            return Ok(found);
        }
        let mut next =
            (format!("{index}/_search?scroll=2m"), json!({ "query": query, "size": PAGE, "sort": ["_doc"] }));
        loop {
            let Page { _scroll_id, hits: Hits { hits } } = read(&self.text("POST", &next.0, next.1).await?)?;
            let is_last = hits.len() < PAGE;
            found.extend(hits.into_iter().map(|hit| (hit._id, hit._source.get().to_owned())));
            if is_last {
                self.exchange("DELETE", "_search/scroll", json!({ "scroll_id": _scroll_id }).to_string()).await?;
                return Ok(found);
            }
            next = ("_search/scroll".into(), json!({ "scroll": "2m", "scroll_id": _scroll_id }));
        }
    }

    /// Removes the indices that have the prefix, and the template and the pipeline that are named `PREFIXown`.
    pub(super) async fn remove_all(&self) -> Result<()> {
        // Elasticsearch refuses to delete by a wildcard.
        let indices = self.call("GET", &format!("{}*/_alias", self.prefix), Value::Null).await?;
        let names: Vec<_> = indices.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
        for names in names.chunks(8) {
            self.call("DELETE", &names.join(","), Value::Null).await?;
        }
        for kind in ["_index_template", "_ingest/pipeline"] {
            let path = format!("{kind}/{}", self.prefixed("own"));
            if self.exchange("GET", &path, "").await?.0 == 200 {
                self.call("DELETE", &path, Value::Null).await?;
            }
        }
        Ok(())
    }
}

fn read<T: for<'a> Deserialize<'a>>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::Unexpected(format!("Elasticsearch's reply is malformed: {error}")))
}
