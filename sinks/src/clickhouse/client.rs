//! Requests to the server, each with its settings and a deadline.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use deltaline_apply::sink::SinkError;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::sync::Mutex;

use super::binary::{Block, Reader};
use super::failure::{Request, classify};
use super::options::{Address, Options};

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Below the three seconds after which older servers close an idle connection.
const IDLE_TIME: Duration = Duration::from_secs(2);

/// What must hold whatever the user's profile says.
const SETTINGS: [(&str, &str); 10] = [
    // An error then comes as a status, and never in the middle of rows.
    ("wait_end_of_query", "1"),
    // A batch's keys are part of the query that reads its bases.
    ("max_query_size", "268435456"),
    ("use_query_cache", "0"),
    // Otherwise a read that runs out of time could end early, and a base would seem not to exist.
    ("timeout_overflow_mode", "throw"),
    ("async_insert", "0"),
    // Versions make a repeated insert harmless. The server's own check could drop one that is meant.
    ("insert_deduplicate", "0"),
    ("input_format_with_types_use_header", "1"),
    ("input_format_defaults_for_omitted_fields", "1"),
    // A batch has whatever keys the source changed, and would be refused again at every retry.
    ("max_partitions_per_insert_block", "0"),
    ("lightweight_deletes_sync", "2"),
];

#[derive(Clone)]
pub(super) struct Client {
    inner: clickhouse::Client,
    origin: String,
    timeout: Duration,
    /// A replicated table takes one quorum insert at a time, and refuses the others.
    turn: Option<Arc<Mutex<()>>>,
}

impl Client {
    pub(super) fn new(address: Address, options: &Options) -> Result<Self, SinkError> {
        let mut tcp = HttpConnector::new();
        tcp.set_connect_timeout(Some(CONNECT_TIME));
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        tcp.set_nodelay(true);
        let mut http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        http.pool_idle_timeout(IDLE_TIME);
        let inner = if address.origin.starts_with("https:") {
            tcp.enforce_http(false);
            let tls = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls(address.ca_file.as_deref())?);
            clickhouse::Client::with_http_client(http.build(tls.https_only().enable_http1().wrap_connector(tcp)))
        } else {
            clickhouse::Client::with_http_client(http.build(tcp))
        };
        let inner = inner
            .with_url(&address.origin)
            .with_database(&options.database)
            .with_user(address.user)
            .with_password(address.password)
            .with_compression(clickhouse::Compression::None);
        let replication = [
            ("insert_quorum", options.quorum.as_str()),
            ("insert_quorum_parallel", "0"),
            ("select_sequential_consistency", "1"),
        ];
        let settings = SETTINGS.into_iter().chain(replication.into_iter().filter(|_| options.replicated));
        let inner = settings.fold(inner, |client, (name, value)| client.with_setting(name, value));
        let turn = options.replicated.then(Arc::default);
        Ok(Self { inner, origin: address.origin, timeout: options.timeout, turn }.within(options.timeout))
    }

    /// The same, with another deadline. The server has it too, so that it drops what nobody waits for.
    pub(super) fn within(&self, timeout: Duration) -> Self {
        let mut client = Self { timeout, ..self.clone() };
        client.inner.set_setting("max_execution_time", timeout.as_secs().to_string());
        client
    }

    pub(super) async fn select<T>(
        &self,
        sql: &str,
        mut read_row: impl FnMut(&mut Reader<'_>) -> Result<T, SinkError>,
    ) -> Result<Vec<T>, SinkError> {
        let fetch = async { self.inner.query_raw(sql).fetch_bytes("RowBinary")?.collect().await };
        let answer = self.send(Request::Read, fetch).await?;
        let (mut reader, mut rows) = (Reader(&answer), Vec::new());
        while !reader.0.is_empty() {
            rows.push(read_row(&mut reader)?);
        }
        Ok(rows)
    }

    /// Whether the query gives a row.
    pub(super) async fn finds(&self, from: &str) -> Result<bool, SinkError> {
        Ok(!self.select(&format!("SELECT 1 FROM {from} LIMIT 1"), |row| row.byte()).await?.is_empty())
    }

    /// Runs a statement that holds names and types, and nothing of any row.
    pub(super) async fn define(&self, sql: &str) -> Result<(), SinkError> {
        self.send(Request::Define, self.inner.query_raw(sql).execute()).await
    }

    /// Runs a statement that changes rows.
    pub(super) async fn change(&self, sql: &str) -> Result<(), SinkError> {
        self.send(Request::Change, self.inner.query_raw(sql).execute()).await
    }

    pub(super) async fn insert(&self, table: &str, block: Block) -> Result<(), SinkError> {
        if block.rows == 0 {
            return Ok(());
        }
        let _turn = match &self.turn {
            Some(turn) => Some(turn.lock().await),
            None => None,
        };
        let sql = format!("INSERT INTO {table} ({}) FORMAT RowBinaryWithNamesAndTypes", block.names);
        let insert = async {
            let mut insert = self.inner.insert_formatted_with(sql);
            insert.send(block.cells.0.into()).await?;
            insert.end().await
        };
        self.send(Request::Insert, insert).await
    }

    async fn send<T>(
        &self,
        request: Request,
        call: impl Future<Output = clickhouse::error::Result<T>>,
    ) -> Result<T, SinkError> {
        match tokio::time::timeout(self.timeout, call).await {
            Ok(outcome) => outcome.map_err(|error| classify(&error, request, &self.origin)),
            Err(_) => Err(SinkError::Unavailable(format!(
                "ClickHouse at {} gave no answer in {:?}",
                self.origin, self.timeout
            ))),
        }
    }
}

/// Trusts the authorities in the file, or else those of the system.
fn tls(ca_file: Option<&Path>) -> Result<ClientConfig, SinkError> {
    let failed =
        |error| SinkError::Fatal(format!("cannot set up TLS: {error}; name the server's authority in ca_file"));
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(failed)?;
    let Some(file) = ca_file else {
        return Ok(builder.with_platform_verifier().map_err(failed)?.with_no_client_auth());
    };
    let unusable = |cause: String| SinkError::Fatal(format!("cannot use the ca_file {}: {cause}", file.display()));
    let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.map_err(|error| unusable(error.to_string()))?);
    if roots.is_empty() {
        return Err(unusable("it holds no certificate in PEM".into()));
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
