//! Deltaline's sinks, each behind a cargo feature of its name: `postgres`, `clickhouse`, `elasticsearch` and `sqlite`.

#[cfg(feature = "clickhouse")]
mod clickhouse;
#[cfg(feature = "elasticsearch")]
mod elasticsearch;
#[cfg(any(feature = "clickhouse", feature = "elasticsearch", feature = "postgres", feature = "sqlite"))]
mod inspection;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;

use deltaline_apply::Sink;
use deltaline_apply::sink::{SinkError, Table};
use deltaline_envelope::{Advice, Secret};

/// What connecting does about a sink's bookkeeping that does not exist yet.
#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Create,
    Leave,
}

/// Connects to the sink that a URL names: `postgres://…`, `clickhouse+http[s]://…`, `elasticsearch+http[s]://…` or
/// `sqlite:FILE`.
pub async fn connect(url: impl Into<Secret>) -> Result<Box<dyn Sink>, SinkError> {
    start(&url.into(), Missing::Create).await
}

/// As [`connect`], but it creates nothing. A sink that no worker has written to then has no tables, and takes no writes.
pub async fn attach(url: impl Into<Secret>) -> Result<Box<dyn Sink>, SinkError> {
    start(&url.into(), Missing::Leave).await
}

/// What would keep a worker from writing these tables of documents to the sink. It changes nothing.
pub async fn diagnose(url: impl Into<Secret>, tables: &[Table]) -> Vec<Advice> {
    let url = url.into();
    #[cfg(feature = "sqlite")]
    if let Some(advice) = sqlite_path(&url).and_then(sqlite::check_file) {
        return vec![advice];
    }
    let checked = async { attach(url).await?.diagnose(tables).await };
    checked.await.unwrap_or_else(|error| vec![Advice::of_error(error)])
}

#[cfg_attr(
    not(any(feature = "clickhouse", feature = "elasticsearch", feature = "postgres", feature = "sqlite")),
    expect(unused_variables)
)]
async fn start(url: &Secret, missing: Missing) -> Result<Box<dyn Sink>, SinkError> {
    #[cfg(feature = "sqlite")]
    if let Some(path) = sqlite_path(url) {
        return Ok(sqlite::start(path, missing).await?.into());
    }
    match url.scheme().as_deref() {
        #[cfg(feature = "clickhouse")]
        Some("clickhouse" | "clickhouse+http" | "clickhouse+https") => {
            Ok(clickhouse::start(url, missing).await?.into())
        }
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql") => Ok(postgres::start(url, missing).await?.into()),
        #[cfg(feature = "elasticsearch")]
        Some("elasticsearch+http" | "elasticsearch+https") => Ok(elasticsearch::start(url, missing).await?.into()),
        _ => Err(SinkError::Fatal(
            "the sink is of no known kind; write postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
             clickhouse+http[s]://USER:PASSWORD@HOST:PORT/DATABASE, elasticsearch+http[s]://HOST:PORT or sqlite:FILE"
                .into(),
        )),
    }
}

/// The cause of a failed connection, with the remedy if that is how TLS fails on a port that has none.
#[cfg(any(feature = "clickhouse", feature = "elasticsearch"))]
fn with_protocol_hint(cause: String) -> String {
    if cause.contains("InvalidContentType") {
        format!("{cause}; if the port has no TLS, write +http for +https")
    } else {
        cause
    }
}

#[cfg(feature = "sqlite")]
fn sqlite_path(url: &Secret) -> Option<&std::path::Path> {
    let path = (url.scheme()? == "sqlite").then(|| &url.expose()["sqlite:".len()..])?;
    Some(path.strip_prefix("//").unwrap_or(path).as_ref())
}
