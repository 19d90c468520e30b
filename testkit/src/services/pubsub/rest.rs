//! Pub/Sub's REST API, which the emulator serves on its gRPC port. No credentials are ever sent or looked for.

use std::time::Duration;

use reqwest::Method;
use serde_json::Value;

use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(super) struct Rest {
    url: String,
    client: reqwest::Client,
}

impl Rest {
    pub(super) fn new(address: &str) -> Result<Self> {
        // With no pooled connections, the client is tied to no runtime.
        let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(Duration::from_secs(60));
        let client = builder.build().map_err(|error| Error::Unexpected(format!("no HTTP client: {error}")))?;
        Ok(Self { url: format!("http://{address}/v1"), client })
    }

    pub(super) async fn create(&self, resource: &str, settings: Value) -> Result<()> {
        self.request(Method::PUT, resource, Some(settings)).await.map(drop)
    }

    pub(super) async fn call(&self, resource: &str, verb: &str, arguments: Value) -> Result<Value> {
        self.request(Method::POST, &format!("{resource}:{verb}"), Some(arguments)).await
    }

    pub(super) async fn delete(&self, resource: &str) -> Result<()> {
        self.request(Method::DELETE, resource, None).await.map(drop)
    }

    async fn request(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let failed = |reason| Error::PubSub { request: format!("{method} {path}"), reason };
        let unanswered = |error| failed(format!("{error}; check that the emulator is running"));
        let mut request = self.client.request(method.clone(), format!("{}/{path}", self.url));
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.send().await.map_err(unanswered)?;
        let status = response.status();
        let text = response.text().await.map_err(unanswered)?;
        serde_json::from_str(&text)
            .ok()
            .filter(|_| status.is_success())
            .ok_or_else(|| failed(format!("{status} {text}")))
    }
}
