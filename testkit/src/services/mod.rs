//! The servers that tests run against. Each has a cargo feature of its name.
//!
//! A service comes from the first of these that can supply it: its `DELTALINE_TEST_<SERVICE>_URL` variable; a container
//! of an image that is on the machine; a local program; a container of an image that must be pulled.
//!
//! `shared()` starts it once for a whole test binary. Services hold no connections, so tests on different runtimes can
//! share them; each test then takes a database or a topic of its own.

#[cfg(feature = "clickhouse")]
mod clickhouse;
#[cfg(feature = "servers")]
mod container;
#[cfg(feature = "elasticsearch")]
mod elasticsearch;
#[cfg(feature = "mongodb")]
pub(crate) mod mongodb;
#[cfg(feature = "servers")]
mod origin;
mod port;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "pubsub")]
mod pubsub;
mod tenancy;

use std::fmt;
use std::io::Write;
use std::time::Duration;

#[cfg(feature = "clickhouse")]
pub use self::clickhouse::{ClickHouse, ClickHouseClient, ClickHouseDatabase};
#[cfg(feature = "elasticsearch")]
pub use self::elasticsearch::{Elasticsearch, ElasticsearchApi, ElasticsearchIndices};
#[cfg(feature = "mongodb")]
pub use self::mongodb::{MongoCluster, MongoClusterOptions, MongoDatabase, MongoDb, MongoVersion};
#[cfg(feature = "postgres")]
pub use self::postgres::{Pooler, Postgres, PostgresDatabase, PostgresServer};
#[cfg(feature = "pubsub")]
pub use self::pubsub::{Message, PubSub, Subscription, Topic};

/// Generous, since many servers may be starting at once on a small machine.
const START_TIME: Duration = Duration::from_secs(120);

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
#[non_exhaustive]
pub enum Service {
    /// ClickHouse, over HTTP.
    ClickHouse,
    /// A MongoDB replica set.
    MongoDb,
    /// A Postgres server.
    Postgres,
    /// Google's Pub/Sub emulator.
    PubSub,
    /// The testkit's strict Pub/Sub double.
    #[value(name = "pubsub-double")]
    PubSubDouble,
    /// An Elasticsearch server, for which OpenSearch stands in as a local program.
    Elasticsearch,
}

impl Service {
    /// The variable that points tests at a server which is already running.
    pub fn url_variable(self) -> &'static str {
        match self {
            Self::ClickHouse => "DELTALINE_TEST_CLICKHOUSE_URL",
            Self::MongoDb => "DELTALINE_TEST_MONGODB_URL",
            Self::Postgres => "DELTALINE_TEST_POSTGRES_URL",
            Self::PubSub | Self::PubSubDouble => "DELTALINE_TEST_PUBSUB_URL",
            Self::Elasticsearch => "DELTALINE_TEST_ELASTICSEARCH_URL",
        }
    }

    /// The variable that names another image than the pinned one.
    pub fn image_variable(self) -> String {
        self.url_variable().replace("_URL", "_IMAGE")
    }

    fn given_url(self) -> Option<String> {
        std::env::var(self.url_variable()).ok().filter(|url| !url.is_empty())
    }

    /// The URL of this process's shared instance, which is started if need be.
    pub async fn shared_url(self) -> crate::Result<&'static str> {
        match self {
            #[cfg(feature = "clickhouse")]
            Self::ClickHouse => Ok(ClickHouse::shared().await?.url()),
            #[cfg(feature = "mongodb")]
            Self::MongoDb => Ok(MongoDb::shared().await?.url()),
            #[cfg(feature = "postgres")]
            Self::Postgres => Ok(Postgres::shared().await?.url()),
            #[cfg(feature = "pubsub")]
            Self::PubSub => Ok(PubSub::shared_emulator().await?.url()),
            #[cfg(feature = "pubsub")]
            Self::PubSubDouble => Ok(PubSub::shared_double().await?.url()),
            #[cfg(feature = "elasticsearch")]
            Self::Elasticsearch => Ok(Elasticsearch::shared().await?.url()),
            #[allow(unreachable_patterns, reason = "only a build without some feature gets here")]
            _ => Err(crate::Error::left_out(self)),
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ClickHouse => "ClickHouse",
            Self::MongoDb => "MongoDB",
            Self::Postgres => "Postgres",
            Self::PubSub | Self::PubSubDouble => "Pub/Sub",
            Self::Elasticsearch => "Elasticsearch",
        })
    }
}

/// Tells the user of a choice. It bypasses `eprintln!`, which the test harness would hide.
pub(crate) fn announce(news: fmt::Arguments<'_>) {
    let _ = std::io::stderr().write_all(format!("testkit: {news}\n").as_bytes());
}
