//! A loopback server in front of the real one. It records each request, and misbehaves as a test tells it to.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use deltaline_testkit::services::ElasticsearchApi;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::rig::{Result, until};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
    pub body: String,
}

impl Request {
    pub fn writes_rows(&self) -> bool {
        self.path.contains("orders/_bulk")
    }

    pub fn writes(&self, id: &str) -> bool {
        self.writes_rows() && self.body.contains(&format!(r#"{{"_id":"{id}""#))
    }
}

pub enum Conduct {
    Pass,
    /// Answers with this status and type of error.
    Fail(u16, &'static str),
    /// Passes a bulk request on without the row of this id, whose item gets this status and type of error.
    FailItem(&'static str, u16, &'static str),
    /// Passes it on once the token is cancelled.
    Hold(CancellationToken),
}

type Rule = Box<dyn FnMut(&Request) -> Conduct + Send>;

struct Shared {
    api: ElasticsearchApi,
    rule: Mutex<Rule>,
    seen: Mutex<Vec<Request>>,
}

pub struct Front {
    /// For the sink.
    pub url: String,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

pub fn certificate(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/certificates", name].iter().collect()
}

impl Front {
    pub async fn start(api: &ElasticsearchApi) -> Result<Self> {
        Self::listen(api, None).await
    }

    pub async fn with_tls(api: &ElasticsearchApi) -> Result<Self> {
        let (chain, key) = (
            vec![CertificateDer::from_pem_file(certificate("server.pem"))?],
            PrivateKeyDer::from_pem_file(certificate("server.key"))?,
        );
        let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config =
            builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
        Self::listen(api, Some(Arc::new(config).into())).await
    }

    async fn listen(api: &ElasticsearchApi, tls: Option<TlsAcceptor>) -> Result<Self> {
        let (listener, scheme) =
            (TcpListener::bind("127.0.0.1:0").await?, if tls.is_some() { "https" } else { "http" });
        let url = format!("elasticsearch+{scheme}://{}?prefix={}", listener.local_addr()?, api.prefixed(""));
        let rule: Rule = Box::new(|_| Conduct::Pass);
        let shared = Arc::new(Shared { api: api.clone(), rule: rule.into(), seen: Mutex::default() });
        let serving = shared.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (shared, tls) = (serving.clone(), tls.clone());
                connections.spawn(async move {
                    match tls {
                        Some(tls) => shared.serve(tls.accept(stream).await?).await,
                        None => shared.serve(stream).await,
                    }
                });
            }
        });
        Ok(Self { url, shared, _task: AbortOnDropHandle::new(task) })
    }

    /// Also forgets the requests so far.
    pub fn behave(&self, rule: impl FnMut(&Request) -> Conduct + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
        self.shared.seen.lock().unwrap().clear();
    }

    pub fn seen(&self, filter: impl Fn(&Request) -> bool) -> Vec<Request> {
        self.shared.seen.lock().unwrap().iter().filter(|request| filter(request)).cloned().collect()
    }

    pub async fn wait_for(&self, count: usize, filter: impl Fn(&Request) -> bool) -> Result<()> {
        until("requests to reach the front", async || Ok(self.seen(&filter).len() >= count)).await
    }
}

impl Shared {
    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = receive(&mut stream).await?;
            let conduct = (self.rule.lock().unwrap())(&request);
            self.seen.lock().unwrap().push(request.clone());
            let (status, body) = self.answer(request, conduct).await?;
            let head =
                format!("HTTP/1.1 {status} -\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
            stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
            stream.flush().await?;
        }
    }

    async fn answer(&self, Request { method, path, body, .. }: Request, conduct: Conduct) -> Result<(u16, String)> {
        // As a real server may, it quotes what it was sent.
        let failure = |status, kind| json!({ "status": status, "error": { "type": kind, "reason": body } });
        match conduct {
            Conduct::Pass => {}
            Conduct::Hold(token) => token.cancelled().await,
            Conduct::Fail(status, kind) => return Ok((status, failure(status, kind).to_string())),
            Conduct::FailItem(id, status, kind) => {
                let lines: Vec<_> = body.split_inclusive('\n').collect();
                let mut pairs: Vec<_> = lines.chunks(2).map(<[_]>::concat).collect();
                let at = pairs
                    .iter()
                    .position(|pair| pair.contains(&format!(r#"{{"_id":"{id}""#)))
                    .context("no such row")?;
                pairs.remove(at);
                let mut items = Vec::new();
                if !pairs.is_empty() {
                    let reply: Value =
                        serde_json::from_str(&self.api.exchange(&method, &path, pairs.concat()).await?.1)?;
                    items.extend(reply["items"].as_array().context("no items")?.clone());
                }
                items.insert(at, json!({ "index": failure(status, kind) }));
                return Ok((200, json!({ "errors": true, "items": items }).to_string()));
            }
        }
        Ok(self.api.exchange(&method, &path, body).await?)
    }
}

async fn receive(stream: &mut BufReader<impl AsyncRead + Unpin>) -> Result<Request> {
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    let [method, path, _] = line.split(' ').collect::<Vec<_>>()[..] else { anyhow::bail!("the client has gone") };
    let (mut request, mut length) = (Request { method: method.into(), path: path.into(), ..Request::default() }, 0);
    loop {
        line.clear();
        stream.read_line(&mut line).await?;
        match line.trim_end().split_once(": ") {
            Some(("authorization", value)) => request.authorization = Some(value.into()),
            Some(("content-length", value)) => length = value.parse()?,
            Some(_) => {}
            None => break,
        }
    }
    stream.take(length).read_to_string(&mut request.body).await?;
    Ok(request)
}
