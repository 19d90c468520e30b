//! A snapshot finds every document, and finishes, however it is interrupted.

use std::collections::BTreeSet;

use bson::oid::ObjectId;
use bson::{Bson, DateTime, Timestamp, Uuid, bson, doc};
use deltaline_envelope::{ClusterTime, Kind, Message};
use deltaline_testkit::{MongoCluster, RandomWriter};

use crate::rig::{Pipeline, Result, Store, Tap, until};

fn envelopes(messages: &[Message]) -> impl Iterator<Item = &Message> {
    messages.iter().filter(|message| message.header.kind == Kind::Change)
}

/// Takes a snapshot in chunks of two, and stops the producer after each.
async fn check_stopping_after_each_chunk(pipeline: &Pipeline, ids: Vec<Bson>) -> Result<()> {
    pipeline.orders.insert_many(ids.iter().map(|id| doc! { "_id": id })).await?;
    let (mut config, mut sent, store) = (pipeline.config(&["orders"]), Vec::new(), Store::sqlite()?);
    config.chunk_documents = 2.try_into()?;
    for _ in 0..ids.len() / 2 {
        let tap = Tap::accepting(2);
        let mut producer = pipeline.start(&config, tap.clone()).await?;
        producer.until("one chunk", |status| status.reads == 2 && tap.is_holding()).await?;
        producer.cut_off().await?;
        sent.extend(tap.stored());
    }
    sent.extend(pipeline.record(&config).await?);
    assert_eq!(envelopes(&sent).count(), ids.len());
    assert!(store.apply(sent).await?.is_healthy());
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn a_snapshot_resumes_across_ids_of_mixed_types() -> Result<()> {
    let ids = bson!([3, "a", "b", { "x": 1 }, Uuid::new(), ObjectId::new(), true, DateTime::from_millis(5), null]);
    check_stopping_after_each_chunk(&Pipeline::new().await?, ids.as_array().unwrap().clone()).await
}

#[tokio::test]
async fn a_snapshot_resumes_under_a_case_insensitive_collation() -> Result<()> {
    let pipeline = Pipeline::new().await?;
    pipeline.orders.drop().await?;
    let create = doc! { "create": "orders", "collation": { "locale": "en", "strength": 2 } };
    pipeline.source.handle().run_command(create).await?;
    check_stopping_after_each_chunk(&pipeline, ["a", "B", "c", "D", "e"].map(Bson::from).into()).await
}

#[tokio::test]
async fn a_restart_finishes_the_same_snapshot_wherever_it_stopped() -> Result<()> {
    let (before_the_first_chunk, inside_a_chunk, before_the_markers, among_the_markers) = (0, 6, 10, 100);
    for accepted in [before_the_first_chunk, inside_a_chunk, before_the_markers, among_the_markers] {
        let (pipeline, store, tap) = (Pipeline::new().await?, Store::sqlite()?, Tap::accepting(accepted));
        pipeline.insert(0..10).await?;
        let mut config = pipeline.config(&["orders"]);
        config.chunk_documents = 4.try_into()?;
        let mut producer = pipeline.start(&config, tap.clone()).await?;
        producer.until("the output to stall", |_| tap.is_holding()).await?;
        producer.cut_off().await?;

        let stopped = pipeline.now().await?;
        pipeline.increment(9).await?;
        pipeline.delete(0).await?;
        let sent = [tap.stored(), pipeline.record(&config).await?].concat();
        let is_old_marker = |it: &Message| matches!(it.header.kind, Kind::Marker { began } if began.time() <= stopped);
        assert!(sent.iter().any(is_old_marker), "stopped after {accepted} messages");
        assert!(store.apply(sent).await?.is_healthy());
        store.converges(&pipeline.orders).await?;
    }
    Ok(())
}

#[tokio::test]
async fn parallel_ranges_read_each_document_once() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::postgres().await?);
    let ids = (0..4_000).flat_map(|n| [bson!(n), bson!(format!("k{n}")), bson!({ "n": n })]);
    pipeline.orders.insert_many(ids.map(|id| doc! { "_id": id })).await?;
    let tap = Tap::accepting(0);
    let mut producer = pipeline.start(&pipeline.config(&["orders"]), tap.clone()).await?;
    producer.until("the first chunk", |_| tap.is_holding()).await?;
    producer.cut_off().await?;
    let stored: serde_json::Value = serde_json::from_slice(&std::fs::read(pipeline.checkpoint())?)?;
    let snapshot = &stored["checkpoint"]["collections"][pipeline.source.namespace("orders")]["snapshot"];
    assert!(snapshot["ranges"].as_array().unwrap().len() > 1, "{snapshot}");

    let output = pipeline.sync(&store).catch_up().await?;
    assert!(output.stderr.contains(" reads=12000 "), "{output}");
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn writes_during_a_snapshot_leave_in_position_order_for_each_document() -> Result<()> {
    let (pipeline, store, tap) = (Pipeline::new().await?, Store::sqlite()?, Tap::accepting(20));
    let (mut writer, mut config) = (RandomWriter::new(&pipeline.orders, 8).keys(200), pipeline.config(&["orders"]));
    writer.populate().await?;
    (config.chunk_documents, config.queue_bytes) = (2.try_into()?, 1.try_into()?);
    let mut producer = pipeline.start(&config, tap.clone()).await?;
    producer.until("a tenth of the snapshot", |_| tap.is_holding()).await?;
    writer.write(200).await?;
    tap.release();
    writer.write(400).await?;
    pipeline.confirmed_by(&mut producer).await?;
    producer.until("the snapshot's end", |status| status.snapshot.is_none()).await?;
    producer.cut_off().await?;

    let (sent, mut last) = ([tap.stored(), pipeline.record(&config).await?].concat(), std::collections::HashMap::new());
    for Message { header, key, .. } in envelopes(&tap.stored()) {
        assert!(last.insert(key.clone(), header.position) < Some(header.position), "{key:?}");
    }
    store.apply(sent).await?;
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn a_chunk_whose_time_is_too_old_is_read_again_at_a_new_one() -> Result<()> {
    let cluster = MongoCluster::options().parameter("minSnapshotHistoryWindowInSeconds", 2).start().await?;
    let (pipeline, store, tap) = (Pipeline::on(&cluster).await?, Store::sqlite()?, Tap::accepting(10));
    pipeline.insert(0..100).await?;
    let mut config = pipeline.config(&["orders"]);
    (config.chunk_documents, config.queue_bytes) = (10.try_into()?, 1.try_into()?);
    let mut producer = pipeline.start(&config, tap.clone()).await?;
    producer.until("the second chunk", |_| tap.is_holding()).await?;

    let ClusterTime { seconds, increment } = pipeline.now().await?;
    let concern = doc! { "level": "snapshot", "atClusterTime": Timestamp { time: seconds, increment } };
    until("the server to forget that time", async || {
        pipeline.increment(99).await?;
        Ok(pipeline.source.handle().run_command(doc! { "find": "orders", "readConcern": &concern }).await.is_err())
    })
    .await?;
    let failed_reads = async || -> Result<i64> {
        let status = cluster.admin_command(doc! { "serverStatus": 1 }).await?;
        Ok(status.get_document("metrics")?.get_document("commands")?.get_document("find")?.get_i64("failed")?)
    };
    let before = failed_reads().await?;
    tap.release();
    let status = producer.until("the snapshot's end", |status| status.snapshot.is_none()).await?;
    assert!(failed_reads().await? > before);
    assert_eq!(status.reads, 100, "no chunk is sent twice");
    pipeline.confirmed_by(&mut producer).await?;

    let sent = tap.stored();
    assert_eq!(envelopes(&sent).map(|message| &message.key).collect::<BTreeSet<_>>().len(), 100);
    store.apply(sent).await?;
    store.equals(&pipeline.orders).await
}
