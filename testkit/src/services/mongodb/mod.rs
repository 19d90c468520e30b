//! MongoDB: one replica set that tests share, and clusters that a test may abuse alone.

mod cluster;
mod database;
mod image;
mod oplog;
mod options;
mod sharded;

use tokio::sync::OnceCell;

pub use self::cluster::MongoCluster;
pub use self::database::MongoDatabase;
pub(crate) use self::database::release;
pub use self::options::{MongoClusterOptions, MongoVersion};
use super::Service;
use super::origin::{LocalProgram, Origin};
use crate::Result;

/// A replica set for tests that only read and write. For faults and special settings, see [`MongoCluster`].
#[derive(Debug)]
pub struct MongoDb {
    origin: Origin<MongoCluster>,
}

impl MongoDb {
    /// The instance that this whole process shares.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<MongoDb> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::start).await
    }

    /// An instance that ends when it is dropped.
    pub async fn start() -> Result<Self> {
        Ok(Self { origin: Origin::choose().await? })
    }

    /// The connection string.
    pub fn url(&self) -> &str {
        self.origin.url()
    }

    /// A new, empty database. Keep the value for as long as the database is needed.
    pub async fn database(&self) -> Result<MongoDatabase> {
        let database = MongoDatabase::new(self.url()).await?;
        Ok(if self.origin.outlives_us() { database.removed_on_drop() } else { database })
    }
}

impl LocalProgram for MongoCluster {
    const SERVICE: Service = Service::MongoDb;

    type Image = image::Official;

    fn is_preferred() -> bool {
        let settings = ["DELTALINE_TEST_MONGODB_VERSION", "DELTALINE_TEST_MONGODB_SHARDS"];
        settings.into_iter().filter_map(std::env::var_os).any(|value| !value.is_empty())
    }

    async fn start() -> Result<Self> {
        // Room for the dirty pages of a benchmark's load. Only what is used is allocated.
        Self::options().cache_megabytes(2048).with_variables()?.start().await
    }

    fn url(&self) -> &str {
        self.url()
    }
}
