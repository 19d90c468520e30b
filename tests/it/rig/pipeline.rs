//! One test's source, and the producers that read it.

use std::path::PathBuf;
use std::time::Duration;

use bson::{Document, Timestamp, doc};
use deltaline_envelope::{ClusterTime, Message};
use deltaline_producer::output::Output;
use deltaline_producer::{Config, Producer, Source, Status};
use deltaline_testkit::{MongoCluster, MongoDatabase, MongoDb, Scratch};
use mongodb::Collection;
use tokio::sync::OnceCell;

use super::{Deltaline, Result, Running, Store, Tap};

/// A database with an empty collection `orders`, and a folder for the checkpoint and other files.
pub struct Pipeline {
    pub source: MongoDatabase,
    pub orders: Collection<Document>,
    pub folder: Scratch,
}

impl Pipeline {
    /// On the shared server.
    pub async fn new() -> Result<Self> {
        Self::over(MongoDb::shared().await?.database().await?).await
    }

    /// On the shared server if it has at least this release, and otherwise on a current one.
    pub async fn from_release(oldest: (i32, i32)) -> Result<Self> {
        static CURRENT: OnceCell<MongoCluster> = OnceCell::const_new();
        let shared = MongoDb::shared().await?.database().await?;
        if shared.release().await? >= oldest {
            return Self::over(shared).await;
        }
        Self::on(CURRENT.get_or_try_init(|| MongoCluster::options().start()).await?).await
    }

    pub async fn on(cluster: &MongoCluster) -> Result<Self> {
        Self::over(cluster.database().await?).await
    }

    async fn over(source: MongoDatabase) -> Result<Self> {
        Ok(Self { orders: source.create_collection("orders").await?, source, folder: Scratch::new()? })
    }

    /// Inserts `{_id, n: 0}` for each id.
    pub async fn insert(&self, ids: impl IntoIterator<Item = i32>) -> Result<()> {
        self.orders.insert_many(ids.into_iter().map(|id| doc! { "_id": id, "n": 0 })).await?;
        Ok(())
    }

    pub async fn increment(&self, id: i32) -> Result<()> {
        self.orders.update_one(doc! { "_id": id }, doc! { "$inc": { "n": 1 } }).await?;
        Ok(())
    }

    pub async fn delete(&self, id: i32) -> Result<()> {
        self.orders.delete_one(doc! { "_id": id }).await?;
        Ok(())
    }

    pub fn produce(&self, output: &str) -> Deltaline {
        self.capture("produce", output)
    }

    pub fn sync(&self, store: &Store) -> Deltaline {
        self.capture("sync", store.url())
    }

    pub fn apply(&self, input: &str, store: &Store) -> Deltaline {
        Deltaline::new(&self.folder, ["apply", "--from", input, "--to", store.url()])
    }

    fn capture(&self, command: &str, to: &str) -> Deltaline {
        let collection = self.source.namespace("orders");
        Deltaline::new(&self.folder, [command, "--source", self.source.url(), "--collection", &collection, "--to", to])
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.folder.join("deltaline-state/checkpoint.json")
    }

    pub fn lose_checkpoint(&self) -> Result<()> {
        Ok(std::fs::remove_dir_all(self.folder.join("deltaline-state"))?)
    }

    /// The settings of a producer in this process. Stopping it abandons whatever is unconfirmed, as a crash would.
    pub fn config(&self, collections: &[&str]) -> Config {
        let mut config = Config::new(collections.iter().map(|name| self.source.namespace(name).parse().unwrap()));
        config.state = self.folder.join("deltaline-state").into();
        config.drain = Duration::ZERO;
        config
    }

    /// Starts a producer in this process.
    pub async fn start(&self, config: &Config, output: impl Output) -> Result<Running<Status>> {
        let producer = Producer::open(Source::connect(&self.source.url().into()).await?, config.clone()).await?;
        Ok(Running::start(producer.status(), |shutdown| producer.run(output, shutdown)))
    }

    /// Runs a producer in this process until it has caught up, and gives what it sent.
    pub async fn record(&self, config: &Config) -> Result<Vec<Message>> {
        let (mut config, tap) = (config.clone(), Tap::default());
        (config.exit_when_idle, config.drain) = (Some(Duration::ZERO), super::PATIENCE);
        self.start(&config, tap.clone()).await?.end().await?;
        Ok(tap.stored())
    }

    /// The time of the server's latest write.
    pub async fn now(&self) -> Result<ClusterTime> {
        let Timestamp { time, increment } = self.source.cluster_time().await?;
        Ok(ClusterTime { seconds: time, increment })
    }

    /// Waits until the producer has confirmed every write so far.
    pub async fn confirmed_by(&self, producer: &mut Running<Status>) -> Result<Status> {
        let now = self.now().await?;
        producer.until("the latest write to be confirmed", |status| status.confirmed >= now).await
    }
}
