//! The cluster's time, and how far back its oplog reaches.

use bson::{doc, rawdoc};
use deltaline_envelope::bson::{Malformed, Value};
use deltaline_envelope::{ClusterTime, Namespace};

use super::reply::Reply;
use super::{DEADLINE, Failure, Source, admin, next_batch};
use crate::Error;

impl Source {
    /// The time of the oplog's first entry. `None` on a sharded cluster, or if the user may not read `local`.
    pub(crate) async fn oplog_start(&self) -> Result<Option<ClusterTime>, Error> {
        if self.sharded {
            return Ok(None);
        }
        let first = async {
            let command = rawdoc! { "find": "oplog.rs", "projection": { "ts": 1 }, "limit": 1, "singleBatch": true };
            let batch = next_batch(&mut self.cursor_in("local", command).await?, DEADLINE).await?.ok_or(Malformed)?;
            let entry = Reply::read(&batch)?.documents().next().ok_or(Malformed)??;
            Ok(if let Some(Value::Timestamp(time)) = entry.get("ts")? { Some(time) } else { None })
        };
        match first.await {
            Err(Failure::Unauthorized | Failure::Refused(_)) => Ok(None),
            first => first.map_err(|failure| failure.stop("read the oplog")),
        }
    }

    /// The latest time that a majority has committed. No change stream can have sent anything later.
    pub(crate) async fn now(&self, namespace: &Namespace) -> Result<ClusterTime, Error> {
        let command = rawdoc! {
            "find": namespace.collection(), "filter": { "_id": { "$in": [] } }, "readConcern": { "level": "snapshot" },
        };
        let (primary, mut pauses) = (self.on_primary(), crate::pauses().take(6));
        loop {
            match (primary.first_batch(namespace, command.clone()).await, pauses.next()) {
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

    /// As [`Source::now`], with no collection to read. A router knows only the latest time that it has heard of.
    pub(crate) async fn last_commit(&self) -> Result<ClusterTime, Error> {
        let hello = admin(&self.client, doc! { "hello": 1 }).await.map_err(|failure| failure.stop("read its time"))?;
        let time = match hello.get_document("lastWrite") {
            Ok(last) => last.get_document("majorityOpTime").and_then(|it| it.get_timestamp("ts")),
            Err(_) => hello.get_timestamp("operationTime"),
        };
        let bson::Timestamp { time, increment } = time.map_err(|_| Malformed)?;
        Ok(ClusterTime { seconds: time, increment })
    }
}
