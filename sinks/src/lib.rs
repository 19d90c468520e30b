//! Deltaline's sinks, each behind a cargo feature of its name: `postgres`, `clickhouse`, `elasticsearch` and `sqlite`.

#[cfg(feature = "clickhouse")]
pub mod clickhouse;
#[cfg(feature = "elasticsearch")]
pub mod elasticsearch;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod sql;
#[cfg(feature = "sqlite")]
pub mod sqlite;

use deltaline_apply::Sink;
use deltaline_apply::sink::SinkError;
use deltaline_envelope::Secret;

#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use sql::SqlSink;

/// Connects to the sink that a URL names: `postgres://…`, `clickhouse+http[s]://…`, `elasticsearch+http[s]://…` or
/// `sqlite:FILE`.
pub async fn connect(url: impl Into<Secret>) -> Result<Box<dyn Sink>, SinkError> {
    let url = &url.into();
    match url.scheme().as_deref() {
        #[cfg(feature = "clickhouse")]
        Some("clickhouse" | "clickhouse+http" | "clickhouse+https") => Ok(clickhouse::connect(url).await?.into()),
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql") => Ok(postgres::connect(url).await?.into()),
        #[cfg(feature = "elasticsearch")]
        Some("elasticsearch+http" | "elasticsearch+https") => Ok(elasticsearch::connect(url).await?.into()),
        #[cfg(feature = "sqlite")]
        Some("sqlite") => {
            let path = &url.expose()["sqlite:".len()..];
            Ok(sqlite::open(path.strip_prefix("//").unwrap_or(path).as_ref()).await?.into())
        }
        _ => Err(SinkError::Fatal(
            "the sink is of no known kind; write postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
             clickhouse+http[s]://USER:PASSWORD@HOST:PORT/DATABASE, elasticsearch+http[s]://HOST:PORT or sqlite:FILE"
                .into(),
        )),
    }
}
