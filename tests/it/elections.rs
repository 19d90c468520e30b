//! The producer rides out elections and dropped connections.

use bson::{Document, doc};
use deltaline_testkit::{MongoCluster, Proxy, RandomWriter};

use crate::rig::{Deltaline, PATIENCE, Pipeline, Result, Store, Tap, until};

#[tokio::test]
async fn a_step_down_neither_rewinds_the_stream_nor_lowers_the_checkpoint() -> Result<()> {
    let cluster = MongoCluster::options().members(3).start().await?;
    let (pipeline, store, tap) = (Pipeline::on(&cluster).await?, Store::sqlite()?, Tap::default());
    let config = pipeline.config(&["orders"]);
    store.apply(pipeline.record(&config).await?).await?;
    let mut producer = pipeline.start(&config, tap.clone()).await?;
    let mut writer = RandomWriter::new(&pipeline.orders, 1).spawn();
    producer.until("some changes", |status| status.changes > 30).await?;

    let mut checkpoints = Vec::new();
    let election = async {
        assert_ne!(cluster.primary().await?, cluster.step_down().await?);
        writer.wait_for_writes(50, PATIENCE).await?;
        anyhow::Ok(writer.stop().await?)
    };
    let watch = producer.until("the election's end", |status| {
        checkpoints.push(status.confirmed);
        false
    });
    tokio::select! {
        outcome = election => outcome.map(drop),
        outcome = watch => outcome.map(drop),
    }?;
    pipeline.confirmed_by(&mut producer).await?;
    assert!(checkpoints.is_sorted());
    assert!(tap.stored().is_sorted_by(|one, next| one.header.position < next.header.position));
    store.apply(tap.stored()).await?;
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn a_write_to_the_new_primary_arrives_after_the_old_one_froze() -> Result<()> {
    let mut cluster = MongoCluster::options().members(3).start().await?;
    let (pipeline, tap) = (Pipeline::on(&cluster).await?, Tap::default());
    let config = pipeline.config(&["orders"]);
    pipeline.record(&config).await?;
    let mut producer = pipeline.start(&config, tap.clone()).await?;
    producer.until("health", |status| status.is_healthy()).await?;

    let frozen = cluster.primary().await?;
    cluster.pause(frozen)?;
    assert_ne!(cluster.primary().await?, frozen);
    // The test's own client may hang on the frozen member too.
    let database = cluster.database().await?.client().database(pipeline.source.name());
    database.collection::<Document>("orders").insert_one(doc! { "_id": 1 }).await?;
    producer.until("the write", |status| status.changes == 1 && status.is_healthy()).await?;
    assert_eq!(tap.stored().len(), 1);
    Ok(())
}

#[tokio::test]
async fn reopening_the_stream_is_retried_for_as_long_as_mongodb_is_away() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let proxy = Proxy::start(pipeline.source.address()).await?;
    let source = pipeline.source.url_through(&proxy) + "&serverSelectionTimeoutMS=3000";
    pipeline.insert([1]).await?;
    let arguments = ["sync", "--source", &source, "--to", store.url(), "--collection"];
    let mut sync = Deltaline::new(&pipeline.folder, arguments).with([pipeline.source.namespace("orders")]).spawn()?;
    store.converges(&pipeline.orders).await?;

    proxy.refuse();
    pipeline.increment(1).await?;
    until("a failed reopening", async || {
        sync.ensure_running()?;
        Ok(sync.stderr().matches("the change stream broke").count() >= 2)
    })
    .await?;
    assert!(proxy.faults_fired() > 0);
    proxy.pass();
    store.converges(&pipeline.orders).await
}
