//! Everything that talks to MongoDB.

pub(crate) mod chunk;
pub(crate) mod event;
mod failure;
mod fetch;
mod reply;
pub(crate) mod stream;
pub(crate) mod token;

use std::time::Duration;

use bson::{Document, RawDocumentBuf, doc, rawdoc};
use deltaline_envelope::bson::{Malformed, Value};
use deltaline_envelope::{ClusterTime, Namespace, Origin, Secret};
use futures::StreamExt;
use mongodb::error::ErrorKind;
use mongodb::options::ClientOptions;
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};

pub(crate) use failure::Failure;
use reply::Reply;

use crate::Error;

const SELECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a short command may take. A server that lost power never closes its sockets.
const DEADLINE: Duration = Duration::from_secs(30);

/// A connection to a MongoDB replica set. Clones share it.
#[derive(Clone)]
pub struct Source {
    client: mongodb::Client,
    cluster_id: Option<[u8; 12]>,
    /// Whether the server reports `disambiguatedPaths`: from 6.1.
    pub(crate) exact_paths: bool,
}

impl Source {
    /// Connects, and checks that the server is a replica set of version 5.0 or later.
    pub async fn connect(url: &Secret) -> Result<Self, Error> {
        // The driver's own parse errors quote pieces of the URL.
        let mut options = ClientOptions::parse(url.expose_url()?).await.map_err(|error| match *error.kind {
            ErrorKind::DnsResolve { .. } => Error::Unreachable("its SRV record was not found".into()),
            _ => Error::SourceUrl,
        })?;
        options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
        options.app_name.get_or_insert_with(|| "deltaline".into());
        let client = mongodb::Client::with_options(options).map_err(|error| Failure::from(error).stop("connect"))?;

        let hello = admin(&client, doc! { "hello": 1 }).await.map_err(|failure| failure.stop("connect"))?;
        if hello.get_str("msg").is_ok_and(|msg| msg == "isdbgrid") {
            return Err(Error::Sharded);
        }
        if !hello.contains_key("setName") {
            return Err(Error::Standalone);
        }
        let build =
            admin(&client, doc! { "buildInfo": 1 }).await.map_err(|failure| failure.stop("read its version"))?;
        let version: Vec<i32> =
            build.get_array("versionArray").into_iter().flatten().filter_map(|n| n.as_i32()).collect();
        if version < vec![5] {
            return Err(Error::TooOld);
        }
        Ok(Self { cluster_id: cluster_id(&client).await?, exact_paths: version >= vec![6, 1], client })
    }

    /// Where a collection lives. It must exist, and be one that can be captured.
    pub async fn origin(&self, namespace: &Namespace) -> Result<Origin, Error> {
        let command = rawdoc! { "listCollections": 1, "filter": { "name": namespace.collection() } };
        let batch = self.first_batch(namespace, command).await.map_err(|failure| failure.stop("list collections"))?;
        let entry =
            Reply::read(&batch)?.documents().next().ok_or_else(|| Error::MissingCollection(namespace.clone()))??;
        let unsupported = |kind| Err(Error::Unsupported { namespace: namespace.clone(), kind });
        if matches!(namespace.db(), "admin" | "config" | "local") || namespace.collection().starts_with("system.") {
            return unsupported("a system collection");
        }
        let part = |name, inner| entry.get(name)?.ok_or(Malformed)?.doc()?.get(inner);
        match (entry.get("type")?.ok_or(Malformed)?.text()?, part("info", "uuid")?) {
            (b"timeseries", _) => unsupported("a time series"),
            _ if matches!(part("options", "capped")?, Some(Value::Bool(true))) => unsupported("a capped collection"),
            (b"collection", Some(Value::Binary { bytes, .. })) => Ok(self.origin_of(bytes)),
            _ => unsupported("a view"),
        }
    }

    /// The origin of the collection with this UUID, if it were on this cluster.
    pub(crate) fn origin_of(&self, uuid: &[u8]) -> Origin {
        Origin::new(uuid, self.cluster_id.as_ref().map(|id| id.as_slice()))
    }

    /// The latest time that a majority has committed. No change stream can have sent anything later.
    pub(crate) async fn now(&self, namespace: &Namespace) -> Result<ClusterTime, Error> {
        let command = rawdoc! {
            "find": namespace.collection(), "filter": { "_id": { "$in": [] } }, "readConcern": { "level": "snapshot" },
        };
        let mut pauses = crate::pauses().take(6);
        loop {
            match (self.first_batch(namespace, command.clone()).await, pauses.next()) {
                (Ok(batch), _) => match Reply::read(&batch)?.read_at {
                    Some(time) => return Ok(time),
                    // The read of a collection that is gone has no time.
                    None => return self.last_commit().await,
                },
                // A collection that was just created or indexed has no committed snapshot yet.
                (Err(Failure::NoSnapshot), Some(pause)) => tokio::time::sleep(pause).await,
                (Err(failure), _) => return Err(failure.stop("read the collection")),
            }
        }
    }

    async fn last_commit(&self) -> Result<ClusterTime, Error> {
        let hello = admin(&self.client, doc! { "hello": 1 }).await.map_err(|failure| failure.stop("read its time"))?;
        let time =
            hello.get_document("lastWrite").and_then(|it| it.get_document("majorityOpTime")?.get_timestamp("ts"));
        let bson::Timestamp { time, increment } = time.map_err(|_| Malformed)?;
        Ok(ClusterTime { seconds: time, increment })
    }

    /// Commands are built as raw BSON, because an `_id` in one may hold invalid UTF-8.
    async fn cursor(&self, namespace: &Namespace, command: RawDocumentBuf) -> Result<RawBatchCursor, Failure> {
        within(DEADLINE, self.client.database(namespace.db()).run_raw_cursor_command(command).batch()).await
    }

    async fn first_batch(&self, namespace: &Namespace, command: RawDocumentBuf) -> Result<RawBatch, Failure> {
        let mut cursor = self.cursor(namespace, command).await?;
        Ok(next_batch(&mut cursor, DEADLINE).await?.ok_or(Malformed)?)
    }
}

/// The replica set's id, which only a user with the `clusterMonitor` role may read.
async fn cluster_id(client: &mongodb::Client) -> Result<Option<[u8; 12]>, Error> {
    match admin(client, doc! { "replSetGetConfig": 1 }).await {
        Ok(reply) => {
            let settings = reply.get_document("config").and_then(|config| config.get_document("settings"));
            Ok(settings.and_then(|settings| settings.get_object_id("replicaSetId")).ok().map(|id| id.bytes()))
        }
        Err(Failure::Unauthorized | Failure::Refused(_)) => Ok(None),
        Err(failure) => Err(failure.stop("read the replica set's id")),
    }
}

async fn admin(client: &mongodb::Client, command: Document) -> Result<Document, Failure> {
    within(DEADLINE, client.database("admin").run_command(command).into_future()).await
}

async fn next_batch(cursor: &mut RawBatchCursor, deadline: Duration) -> Result<Option<RawBatch>, Failure> {
    within(deadline, async { cursor.next().await.transpose() }).await
}

async fn within<T>(deadline: Duration, call: impl Future<Output = mongodb::error::Result<T>>) -> Result<T, Failure> {
    Ok(tokio::time::timeout(deadline, call).await.map_err(|_| Failure::Silent)??)
}

fn timestamp(time: ClusterTime) -> bson::Timestamp {
    bson::Timestamp { time: time.seconds, increment: time.increment }
}

/// Milliseconds since 1970, for the envelopes' `ts_ms`.
pub(crate) fn wall_clock() -> i64 {
    bson::DateTime::now().timestamp_millis()
}
