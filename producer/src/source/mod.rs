//! Everything that talks to MongoDB.

pub(crate) mod catalog;
pub(crate) mod chunk;
mod clock;
pub(crate) mod event;
mod failure;
mod fetch;
mod large;
mod remedies;
mod reply;
mod scan;
pub(crate) mod scope;
pub(crate) mod signal;
pub(crate) mod stream;
pub(crate) mod token;
mod version;

use std::sync::Arc;
use std::time::Duration;

use bson::{Document, RawDocumentBuf, doc};
use deltaline_envelope::bson::Malformed;
use deltaline_envelope::{ClusterTime, Namespace, Secret};
use futures::StreamExt;
use mongodb::error::ErrorKind;
use mongodb::options::{ClientOptions, ReadPreference, SelectionCriteria};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};

pub(crate) use failure::Failure;
pub use scan::Scan;
pub use version::Version;

use crate::format::FieldRule;
use crate::{Error, Filter};

const SELECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a short command may take. A server that lost power never closes its sockets.
const DEADLINE: Duration = Duration::from_secs(30);

const PRIMARY: SelectionCriteria = SelectionCriteria::ReadPreference(ReadPreference::Primary);

/// A connection to a MongoDB replica set or sharded cluster. Clones share it.
#[derive(Clone)]
pub struct Source {
    client: mongodb::Client,
    /// The connection string's read preference, which the driver does not apply to commands by itself.
    reads: SelectionCriteria,
    cluster_id: Option<[u8; 12]>,
    version: Version,
    sharded: bool,
    /// What a document must match for snapshots and fetches to see it.
    filter: Option<Arc<Document>>,
    /// What fetches leave out and rename.
    fields: Arc<[FieldRule]>,
}

impl Source {
    /// Connects, and checks that the server is a replica set from 5.0 or a sharded cluster from 6.0.
    pub async fn connect(url: &Secret) -> Result<Self, Error> {
        // The driver's own parse errors quote pieces of the URL.
        let mut options = ClientOptions::parse(url.expose_url()?).await.map_err(|error| match *error.kind {
            ErrorKind::DnsResolve { .. } => Error::Unreachable("its SRV record was not found".into()),
            _ => Error::SourceUrl,
        })?;
        options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
        options.app_name.get_or_insert_with(|| "deltaline".into());
        let reads = options.selection_criteria.take().unwrap_or(PRIMARY);
        let client = mongodb::Client::with_options(options).map_err(|error| Failure::from(error).stop("connect"))?;

        let hello = admin(&client, doc! { "hello": 1 }).await.map_err(|failure| failure.stop("connect"))?;
        let sharded = hello.get_str("msg").is_ok_and(|msg| msg == "isdbgrid");
        if !sharded && !hello.contains_key("setName") {
            return Err(Error::Standalone);
        }
        let mut source = Self {
            client,
            reads,
            cluster_id: None,
            version: Version::default(),
            sharded,
            filter: None,
            fields: Arc::default(),
        };
        source.version = source.present_version().await.map_err(|failure| failure.stop("read its version"))?;
        if source.version < Version(5, 0, 0) {
            return Err(Error::TooOld);
        } else if sharded && source.version < Version(6, 0, 0) {
            return Err(Error::ShardedTooOld(source.version));
        }
        source.cluster_id = match source.read_cluster_id().await {
            Err(Failure::Unauthorized | Failure::Refused(_)) => None,
            id => id.map_err(|failure| failure.stop("read the cluster's id"))?,
        };
        Ok(source)
    }

    /// Whether it is a sharded cluster.
    pub fn is_sharded(&self) -> bool {
        self.sharded
    }

    /// The same connection, to which documents that do not match the filter seem not to exist.
    #[must_use]
    pub fn filtered(&self, filter: Option<&Filter>) -> Self {
        Self { filter: filter.map(|filter| Arc::new(filter.query())), ..self.clone() }
    }

    /// The same connection, whose fetches and scans leave out and rename fields as a producer with these rules does.
    #[must_use]
    pub fn with_field_rules(&self, fields: Vec<FieldRule>) -> Self {
        Self { fields: fields.into(), ..self.clone() }
    }

    /// As [`Source::filtered`], on top of the filter that it has.
    pub(crate) fn narrowed(&self, query: &Document) -> Self {
        let all: Vec<_> = self.filter.as_deref().into_iter().chain([query]).collect();
        Self { filter: Some(Arc::new(doc! { "$and": all })), ..self.clone() }
    }

    /// Whether it can tell its cluster from another.
    pub(crate) fn knows_cluster(&self) -> bool {
        self.cluster_id.is_some()
    }

    /// For answers that must not be stale.
    fn on_primary(&self) -> Self {
        Self { reads: PRIMARY, ..self.clone() }
    }

    /// Only a user with the `clusterMonitor` role may read it.
    async fn read_cluster_id(&self) -> Result<Option<[u8; 12]>, Failure> {
        let id = if self.sharded {
            let versions = self.client.database("config").collection::<Document>("version");
            let version = within(DEADLINE, versions.find_one(doc! {}).into_future()).await?;
            version.and_then(|version| version.get_object_id("clusterId").ok())
        } else {
            let reply = admin(&self.client, doc! { "replSetGetConfig": 1 }).await?;
            let settings = reply.get_document("config").and_then(|config| config.get_document("settings"));
            settings.and_then(|settings| settings.get_object_id("replicaSetId")).ok()
        };
        Ok(id.map(|id| id.bytes()))
    }

    /// Commands are built as raw BSON, because an `_id` in one may hold invalid UTF-8.
    async fn cursor(&self, namespace: &Namespace, command: RawDocumentBuf) -> Result<RawBatchCursor, Failure> {
        self.cursor_in(namespace.db(), command).await
    }

    async fn cursor_in(&self, db: &str, command: RawDocumentBuf) -> Result<RawBatchCursor, Failure> {
        let database = self.client.database(db);
        within(DEADLINE, database.run_raw_cursor_command(command).selection_criteria(self.reads.clone()).batch()).await
    }

    async fn first_batch(&self, namespace: &Namespace, command: RawDocumentBuf) -> Result<RawBatch, Failure> {
        let mut cursor = self.cursor(namespace, command).await?;
        Ok(next_batch(&mut cursor, DEADLINE).await?.ok_or(Malformed)?)
    }
}

async fn admin(client: &mongodb::Client, command: Document) -> Result<Document, Failure> {
    within(DEADLINE, client.database("admin").run_command(command).into_future()).await
}

async fn next_batch(cursor: &mut RawBatchCursor, deadline: Duration) -> Result<Option<RawBatch>, Failure> {
    within(deadline, async { cursor.next().await.transpose() }).await
}

/// The driver's futures are large, and unboxed they would make each caller's so, up to an overflow of the stack.
fn within<T>(
    deadline: Duration,
    call: impl Future<Output = mongodb::error::Result<T>>,
) -> impl Future<Output = Result<T, Failure>> {
    let call = Box::pin(call);
    async move { Ok(tokio::time::timeout(deadline, call).await.map_err(|_| Failure::Silent)??) }
}

fn timestamp(time: ClusterTime) -> bson::Timestamp {
    bson::Timestamp { time: time.seconds, increment: time.increment }
}

/// Milliseconds since 1970, for the envelopes' `ts_ms`.
pub(crate) fn wall_clock() -> i64 {
    bson::DateTime::now().timestamp_millis()
}
