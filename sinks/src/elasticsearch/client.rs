//! Sends requests, and sorts their failures by what the worker does next.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use deltaline_apply::sink::SinkError;
use elasticsearch::http::headers::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use elasticsearch::http::response::Response;
use elasticsearch::http::transport::{SingleNodeConnectionPool, Transport, TransportBuilder};
use elasticsearch::http::{Method, Url};
use reqwest_of_elasticsearch as reqwest;
use serde::Deserialize;
use serde_json::Value;

use super::address::Address;

pub(super) struct Client {
    route: Route,
    headers: HeaderMap,
    timeout: Duration,
}

enum Route {
    Transport(Transport),
    /// The `elasticsearch` crate takes a certificate only with a feature that links ring or OpenSSL. So under a private
    /// CA, requests go straight to the HTTP client that it is built on.
    PrivateCa(reqwest::Client, Url),
}

pub(super) struct Request<'a> {
    client: &'a Client,
    method: Method,
    path: String,
    query: Vec<(&'static str, &'static str)>,
    body: Option<(&'static str, Bytes)>,
    timeout: Duration,
}

pub(super) struct Reply {
    pub(super) status: u16,
    body: Bytes,
}

/// The server's account of a failure. Its reason may quote a document.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Cause {
    #[serde(rename = "type")]
    pub(super) kind: String,
    reason: Option<String>,
    caused_by: Option<Box<Cause>>,
    header: Value,
}

impl Client {
    pub(super) fn new(address: &Address) -> Result<Self, SinkError> {
        // This version of reqwest takes the process's provider. One that the application has installed stays.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let route = match &address.ca_file {
            Some(file) => Route::PrivateCa(trusting(file)?, address.url.clone()),
            None => {
                let transport = TransportBuilder::new(SingleNodeConnectionPool::new(address.url.clone())).build();
                let failed = |error| {
                    SinkError::Fatal(format!("cannot set up HTTP: {}", crate::with_protocol_hint(with_sources(&error))))
                };
                Route::Transport(transport.map_err(failed)?)
            }
        };
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        // Compressing each base would cost the server more than reading it.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.extend(address.authorization.clone().map(|value| (AUTHORIZATION, value)));
        Ok(Self { route, headers, timeout: address.timeout })
    }

    /// `path` comes from one of the crate's `Parts`, which encode the names in it.
    pub(super) fn request(&self, method: Method, path: impl Into<String>) -> Request<'_> {
        Request { client: self, method, path: path.into(), query: Vec::new(), body: None, timeout: self.timeout }
    }
}

fn trusting(file: &Path) -> Result<reqwest::Client, SinkError> {
    let unusable = |cause: String| {
        SinkError::Fatal(format!(
            "cannot use {} as `ca_file`: {cause}; give a PEM file of certificates",
            file.display()
        ))
    };
    let pem = std::fs::read(file).map_err(|error| unusable(error.to_string()))?;
    let roots = reqwest::Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
    let roots = roots.ok_or_else(|| unusable("it holds no certificate".into()))?;
    let builder = reqwest::Client::builder().tls_built_in_root_certs(false);
    let builder = roots.into_iter().fold(builder, reqwest::ClientBuilder::add_root_certificate);
    builder.build().map_err(|error| unusable(with_sources(&error)))
}

impl Request<'_> {
    pub(super) fn with(mut self, name: &'static str, value: &'static str) -> Self {
        self.query.push((name, value));
        self
    }

    pub(super) fn json(self, body: &Value) -> Self {
        Self { body: Some(("application/json", body.to_string().into())), ..self }
    }

    pub(super) fn lines(self, body: Vec<u8>) -> Self {
        Self { body: Some(("application/x-ndjson", body.into())), ..self }
    }

    pub(super) fn allow(self, at_least: Duration) -> Self {
        Self { timeout: self.timeout.max(at_least), ..self }
    }

    /// Fails only if no reply comes.
    pub(super) async fn send(self) -> Result<Reply, SinkError> {
        let Self { client, method, path, query, body, timeout } = self;
        let (mut headers, (kind, body)) = (client.headers.clone(), body.unzip());
        headers.extend(kind.map(|kind| (CONTENT_TYPE, HeaderValue::from_static(kind))));
        let exchange = async {
            let response = match &client.route {
                Route::Transport(transport) => {
                    transport.send(method, &path, headers, Some(&query), body, Some(timeout)).await?
                }
                Route::PrivateCa(http, base) => {
                    let url = base.join(path.trim_start_matches('/'))?;
                    let request = match method {
                        Method::Get => http.get(url),
                        Method::Put => http.put(url),
                        Method::Post => http.post(url),
                        Method::Delete => http.delete(url),
                        Method::Head => http.head(url),
                    };
                    let request = request.headers(headers).query(&query).timeout(timeout);
                    Response::new(request.body(body.unwrap_or_default()).send().await?, method)
                }
            };
            Ok(Reply { status: response.status_code().as_u16(), body: response.bytes().await? })
        };
        exchange.await.map_err(|error: elasticsearch::Error| {
            SinkError::Unavailable(format!(
                "no answer from Elasticsearch: {}",
                crate::with_protocol_hint(with_sources(&error))
            ))
        })
    }
}

impl Reply {
    pub(super) fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Empty for a success, and for what a proxy answers.
    pub(super) fn cause(&self) -> Cause {
        #[derive(Deserialize)]
        struct Failure {
            error: Cause,
        }
        serde_json::from_slice(&self.body).map(|Failure { error }| error).unwrap_or_default()
    }

    /// The answer to a request about documents. `action` completes "could not".
    pub(super) fn read<'a, T: Deserialize<'a>>(&'a self, action: &str) -> Result<T, SinkError> {
        if !self.is_success() {
            return Err(self.cause().error(self.status, action));
        }
        // The parser's own message would quote the reply.
        serde_json::from_slice(&self.body).map_err(|_| unexpected(action))
    }

    /// The answer to a request that involves no document, so that the server's reason can be shown.
    pub(super) fn read_openly(&self, action: &str) -> Result<Value, SinkError> {
        self.read(action).map_err(|error| match error {
            SinkError::Fatal(text) if self.status == 400 => {
                SinkError::Fatal(format!("{text}: {}", self.cause().reasons()))
            }
            error => error,
        })
    }
}

pub(super) fn unexpected(action: &str) -> SinkError {
    SinkError::Fatal(format!("could not {action}: the reply is not one of Elasticsearch's; check the sink's URL"))
}

impl Cause {
    /// Whether an ingest pipeline failed on the document. That can have any status, 500 included.
    pub(super) fn is_of_pipeline(&self) -> bool {
        self.header.get("processor_type").is_some() || self.kind == "fail_processor_exception"
    }

    /// Whether the same request may succeed later. A block is how a full disk or a migration shows.
    pub(super) fn passes(&self, status: u16) -> bool {
        matches!(status, 408 | 429 | 500..)
            || matches!(&*self.kind, "cluster_block_exception" | "index_closed_exception")
    }

    /// For the user's own database, and never for a log.
    pub(super) fn reasons(&self) -> String {
        let chain = std::iter::successors(Some(self), |cause| cause.caused_by.as_deref());
        chain.filter_map(|cause| cause.reason.as_deref()).collect::<Vec<_>>().join(": ")
    }

    /// An error that quotes no document.
    pub(super) fn error(&self, status: u16, action: &str) -> SinkError {
        let text = format!("could not {action}: Elasticsearch answered {}", format!("{status} {}", self.kind).trim());
        SinkError::Fatal(match status {
            _ if self.passes(status) => return SinkError::Unavailable(text),
            401 => format!("{text}; check USER:PASSWORD or api_key in the sink's URL"),
            403 => format!("{text}: {}; grant the privileges in docs/elasticsearch.md", self.reasons()),
            _ if self.kind == "index_not_found_exception" => {
                format!("{text}; an index or alias was deleted while in use, so start again and take a new snapshot")
            }
            400 if self.kind.is_empty() => format!("{text}; a path in the sink's URL is for a proxy, and is no index"),
            _ => text,
        })
    }
}

fn with_sources(error: &(dyn Error + 'static)) -> String {
    let mut texts: Vec<_> =
        std::iter::successors(Some(error), |&error| error.source()).map(|it| it.to_string()).collect();
    texts.dedup();
    texts.join(": ")
}
