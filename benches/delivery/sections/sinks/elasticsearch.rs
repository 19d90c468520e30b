//! `_mget` and `_bulk`, on an index with the server's defaults.

use anyhow::{Result, ensure};
use deltaline_testkit::services::{self, ElasticsearchApi, ElasticsearchIndices};
use serde_json::{Value, json};

use super::Server;

pub struct Elasticsearch {
    api: ElasticsearchApi,
    indices: ElasticsearchIndices,
    server: services::Elasticsearch,
}

impl Elasticsearch {
    fn both(&self) -> [String; 2] {
        [self.api.alias("orders"), self.api.prefixed("bare")]
    }
}

impl Server for Elasticsearch {
    const NAME: &str = "Elasticsearch";
    const BATCH: usize = 2000;
    type Requests = [(&'static str, String); 2];

    async fn start() -> Result<Self> {
        let server = services::Elasticsearch::start().await?;
        let indices = server.indices()?;
        Ok(Self { api: indices.api()?, indices, server })
    }

    async fn renew(&mut self) -> Result<String> {
        self.indices = self.server.indices()?;
        self.api = self.indices.api()?;
        Ok(self.indices.url().into())
    }

    fn prepare(&self, rows: Vec<(i32, Value)>, _: i32) -> Self::Requests {
        let (mut ids, mut lines) = (Vec::new(), String::new());
        for (id, mut doc) in rows {
            doc.as_object_mut().map(|fields| fields.remove("_id"));
            lines += &format!("{}\n{doc}\n", json!({ "index": { "_id": id.to_string() } }));
            ids.push(id.to_string());
        }
        [("_mget", json!({ "ids": ids }).to_string()), ("_bulk", lines)]
    }

    async fn send(&self, requests: Self::Requests, reads: bool) -> Result<()> {
        for (call, body) in requests.into_iter().skip(usize::from(!reads)) {
            let (status, _) = self.api.exchange("POST", &format!("{}/{call}", self.api.prefixed("bare")), body).await?;
            ensure!(status == 200, "{call} gave {status}");
        }
        Ok(())
    }

    async fn settle(&self) -> Result<()> {
        for index in self.both() {
            self.api.refresh(&index).await?;
            self.api.exchange("POST", &format!("{index}/_forcemerge"), "").await?;
        }
        Ok(())
    }

    async fn count(&self, stage: i32) -> Result<[u64; 2]> {
        let ([ours, bare], query) = (self.both(), json!({ "term": { "stage": stage } }));
        Ok([self.api.count(&ours, query.clone()).await?, self.api.count(&bare, query).await?])
    }
}
