//! One test's sink, as its user sees it.

use anyhow::ensure;
use bson::Document;
use deltaline_apply::{Config, Status, Worker};
use deltaline_envelope::{Lane, Record};
use deltaline_testkit::services::{ClickHouse, ClickHouseDatabase};
use deltaline_testkit::{Postgres, PostgresDatabase, Scratch, compare, converged, count_rows, read_rows};
use mongodb::Collection;
use serde_json::{Map, Value};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, SqliteConnection};

use super::{Feed, PATIENCE, Result, until};

pub enum Store {
    ClickHouse(ClickHouseDatabase),
    Postgres(PostgresDatabase),
    Sqlite { url: String, _folder: Scratch },
    Elasticsearch(super::Searchable),
}

/// Runs a query on a new connection of either kind.
macro_rules! connected {
    ($store:expr, |$connection:ident| $query:expr) => {
        match $store {
            Store::ClickHouse(_) => unreachable!("it is queried over HTTP"),
            Store::Postgres(database) => connected!(@ database.connect().await?, $connection, $query),
            Store::Sqlite { url, .. } => connected!(@ open(url).await?, $connection, $query),
            Store::Elasticsearch(_) => anyhow::bail!("Elasticsearch takes no SQL"),
        }
    };
    (@ $open:expr, $connection:ident, $query:expr) => {{
        let mut $connection = $open;
        let outcome = $query;
        $connection.close().await?;
        Ok(outcome?)
    }};
}

impl Store {
    pub async fn clickhouse() -> Result<Self> {
        Ok(Self::ClickHouse(ClickHouse::shared().await?.database().await?))
    }

    pub async fn postgres() -> Result<Self> {
        Ok(Self::Postgres(Postgres::shared().await?.database().await?))
    }

    pub fn sqlite() -> Result<Self> {
        let folder = Scratch::new()?;
        Ok(Self::Sqlite { url: format!("sqlite:{}", folder.join("sink.db").display()), _folder: folder })
    }

    pub async fn elasticsearch() -> Result<Self> {
        Ok(Self::Elasticsearch(super::Searchable::new().await?))
    }

    /// One of each kind.
    pub async fn each() -> Result<[Self; 4]> {
        Ok([Self::postgres().await?, Self::sqlite()?, Self::clickhouse().await?, Self::elasticsearch().await?])
    }

    /// One of each kind in which a user can create and alter tables and constraints.
    pub async fn relational() -> Result<[Self; 2]> {
        Ok([Self::postgres().await?, Self::sqlite()?])
    }

    pub fn url(&self) -> &str {
        match self {
            Self::ClickHouse(database) => database.url(),
            Self::Postgres(database) => database.url(),
            Self::Sqlite { url, .. } => url,
            Self::Elasticsearch(it) => it.indices.url(),
        }
    }

    /// Starts a worker in this process.
    pub async fn feed(&self, config: Config) -> Result<Feed> {
        Ok(Feed::start(Worker::new(deltaline_sinks::connect(self.url()).await?, config)))
    }

    /// Runs a new worker over these messages.
    pub async fn apply(&self, records: impl IntoIterator<Item = impl Into<Record>>) -> Result<Status> {
        let mut feed = self.feed(Config::default()).await?;
        feed.send(records);
        feed.finish().await
    }

    pub async fn execute(&self, sql: &str) -> Result<()> {
        if let Self::ClickHouse(database) = self {
            return Ok(database.client().execute(sql).await?);
        }
        if let Self::Elasticsearch(it) = self {
            return it.execute(sql).await;
        }
        connected!(self, |it| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut it).await.map(drop))
    }

    /// The first column of a query, which must be text.
    pub async fn texts(&self, sql: &str) -> Result<Vec<String>> {
        if let Self::ClickHouse(database) = self {
            return Ok(database.client().texts(sql).await?);
        }
        if let Self::Elasticsearch(it) = self {
            return it.texts(sql).await;
        }
        connected!(self, |it| sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&mut it).await)
    }

    /// A table's rows, as an object from `id` to `doc`.
    pub async fn rows(&self, table: &str) -> Result<Value> {
        let rows = read_rows(self.url(), table).await?.into_iter();
        Ok(rows.map(|row| Ok((row.id, serde_json::from_str(&row.doc)?))).collect::<Result<Map<_, _>>>()?.into())
    }

    pub async fn count(&self, table: &str) -> Result<u64> {
        if let (Self::Elasticsearch(it), true) = (self, table.starts_with("_deltaline_")) {
            return Ok(it.texts(&format!("SELECT CAST(count(*) AS text) FROM {table}")).await?[0].parse()?);
        }
        Ok(count_rows(self.url(), table).await?)
    }

    /// The ids of the incomplete rows.
    pub async fn incomplete(&self) -> Result<Vec<String>> {
        self.texts("SELECT id FROM _deltaline_incomplete ORDER BY id").await
    }

    pub async fn dead_letters(&self) -> Result<u64> {
        self.count("_deltaline_dead_letters").await
    }

    /// Fails unless the sink equals the collection now, with no incomplete row and no dead letter.
    pub async fn equals(&self, collection: &Collection<Document>) -> Result<()> {
        let comparison = compare(collection, self.url()).await?;
        let (incomplete, letters) = (self.incomplete().await?, self.dead_letters().await?);
        let is_equal = comparison.is_equal() && incomplete.is_empty() && letters == 0;
        ensure!(is_equal, "{letters} dead letters, incomplete rows {incomplete:?}, {comparison}");
        Ok(())
    }

    /// Waits until the sink [`equals`](Self::equals) the collection, and every lane has had its snapshot and no break.
    pub async fn converges(&self, collection: &Collection<Document>) -> Result<()> {
        converged(collection, self.url(), PATIENCE).await?;
        let name = collection.name().replace('\'', "''");
        let whole = format!("SELECT name FROM _deltaline_entries WHERE target = '{name}' AND value LIKE '%\"whole\"%'");
        until("every lane to be whole, and every row complete", async || {
            let has_started = self.count("_deltaline_entries").await? > 0;
            Ok(has_started && self.texts(&whole).await?.len() == Lane::COUNT && self.incomplete().await?.is_empty())
        })
        .await?;
        self.equals(collection).await
    }
}

async fn open(url: &str) -> Result<SqliteConnection> {
    let options = SqliteConnectOptions::new().filename(&url["sqlite:".len()..]).create_if_missing(true);
    Ok(options.busy_timeout(PATIENCE).connect().await?)
}
