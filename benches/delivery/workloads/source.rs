//! A collection with a backlog of changes, which producers have to catch up on.

use anyhow::{Result, ensure};
use bson::{Document, Timestamp};
use deltaline_testkit::{MongoDatabase, MongoDb, Scratch, compare};
use mongodb::Collection;

use crate::COLLECTION;

pub struct Source {
    pub database: MongoDatabase,
    pub collection: Collection<Document>,
    pub folder: Scratch,
}

impl Source {
    /// An empty collection.
    pub async fn on(server: &MongoDb) -> Result<Self> {
        let database = server.database().await?;
        Ok(Self { collection: database.create_collection(COLLECTION).await?, database, folder: Scratch::new()? })
    }

    /// Runs the writes, and gives the time before them.
    pub async fn load(&self, writes: impl Future<Output = Result<(), impl Into<anyhow::Error>>>) -> Result<Timestamp> {
        let start = self.database.cluster_time().await?;
        writes.await.map_err(Into::into).map(|()| start)
    }

    pub async fn ensure_equal(&self, sink: &str) -> Result<()> {
        let comparison = compare(&self.collection, sink).await?;
        ensure!(comparison.is_equal(), "the sink is wrong: {comparison}");
        Ok(())
    }
}
