//! Making a replica set forget its history.

use std::time::Duration;

use bson::{Document, Timestamp, doc};
use mongodb::Client;

use crate::Result;
use crate::wait::Patience;

const ROLL_TIME: Duration = Duration::from_secs(120);

pub(super) async fn roll_past(client: &Client, time: Timestamp) -> Result<()> {
    let mut patience = Patience::new(ROLL_TIME);
    while !nudge_past(client, time).await? {
        if !patience.pause().await {
            return Err(patience.exhausted("the oplog to roll over; start the cluster with `tiny_oplog()`"));
        }
    }
    Ok(())
}

/// The server trims its oplog in whole blocks, and only when a write completes one, so writes must keep coming.
pub(super) async fn nudge_past(client: &Client, time: Timestamp) -> Result<bool> {
    if oldest_entry(client).await?.is_some_and(|oldest| oldest > time) {
        return Ok(true);
    }
    let noise = client.database("testkit_noise").collection::<Document>("noise");
    noise.insert_one(doc! { "filler": "x".repeat(256 * 1024) }).await?;
    Ok(false)
}

async fn oldest_entry(client: &Client) -> Result<Option<Timestamp>> {
    let oplog = client.database("local").collection::<Document>("oplog.rs");
    let entry = oplog.find_one(doc! {}).sort(doc! { "$natural": 1 }).projection(doc! { "ts": 1 }).await?;
    Ok(entry.and_then(|entry| entry.get_timestamp("ts").ok()))
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use mongodb::error::ErrorKind;

    use crate::{MongoCluster, Result};

    #[tokio::test]
    async fn a_stream_cannot_start_at_a_time_that_has_rolled_off() -> Result<()> {
        const HISTORY_LOST: i32 = 286;
        let cluster = MongoCluster::options().tiny_oplog().start().await?;
        let source = cluster.database().await?;
        let orders = source.create_collection("orders").await?;
        let time = source.cluster_time().await?;

        cluster.roll_oplog_past(time).await?;

        orders.insert_one(bson::doc! {}).await?;
        let first_event = async { orders.watch().start_at_operation_time(time).await?.try_next().await };
        let error = first_event.await.expect_err("the history is gone");
        assert!(matches!(&*error.kind, ErrorKind::Command(error) if error.code == HISTORY_LOST), "{error}");
        Ok(())
    }
}
