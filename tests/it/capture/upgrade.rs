//! One producer lives through two rolling upgrades.

use std::time::Duration;

use bson::doc;
use deltaline_producer::{Problem, Status};
use deltaline_testkit::services::MongoVersion;
use deltaline_testkit::{MongoCluster, RandomWriter};

use super::{admin, envelopes, record_images, settled, start};
use crate::rig::{PATIENCE, Pipeline, Result, Store, Tap};

async fn roll(cluster: &mut MongoCluster, version: MongoVersion) -> Result<()> {
    let primary = cluster.primary().await?;
    for member in (0..3).filter(|&member| member != primary) {
        cluster.restart(member, version).await?;
    }
    cluster.step_down().await?;
    Ok(cluster.restart(primary, version).await?)
}

#[tokio::test]
#[ignore = "installs three versions of MongoDB, and takes minutes"]
async fn a_rolling_upgrade_from_5_to_7_loses_nothing_and_reports_the_loss_of_pre_images() -> Result<()> {
    let options = MongoCluster::options().version(MongoVersion::V5_0).members(3);
    let options = options.election_timeout(Duration::from_secs(10));
    let mut cluster = options.parameter("shutdownTimeoutMillisForSignaledShutdown", 100).start().await?;
    let (pipeline, store, tap) = (Pipeline::on(&cluster).await?, Store::sqlite()?, Tap::default());
    let old_option = async |on: bool| {
        pipeline.source.handle().run_command(doc! { "collMod": "orders", "recordPreImages": on }).await
    };
    old_option(true).await?;
    let mut config = pipeline.config(&["orders"]);
    config.images.before = true;
    let (mut producer, _) = start(&pipeline, &config, &tap).await?;
    // Before 6.1 a delta does not say which names hold dots, so this writer's names hold none.
    let orders = pipeline.orders.clone();
    let counter = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        for step in 0..i64::MAX {
            let id = (step % 50).to_string();
            let _ = match step % 7 {
                0 => orders.delete_one(doc! { "_id": id }).await.map(drop),
                _ => {
                    orders.update_one(doc! { "_id": id }, doc! { "$push": { "at": step } }).upsert(true).await.map(drop)
                }
            };
        }
    }));

    roll(&mut cluster, MongoVersion::V6_0).await?;
    admin(&pipeline, doc! { "setFeatureCompatibilityVersion": "6.0" }).await?;
    assert_eq!(
        settled(&pipeline, &mut producer).await?.collections.values().map(|it| it.missing_images).sum::<u64>(),
        0
    );
    // 7.0 has no such option, and whoever removes it for the upgrade may well not know of the new one.
    old_option(false).await?;
    roll(&mut cluster, MongoVersion::V7_0).await?;
    admin(&pipeline, doc! { "setFeatureCompatibilityVersion": "7.0", "confirm": true }).await?;
    let names_the_new_option =
        |problem: &Problem| problem.to_string().contains("changeStreamPreAndPostImages: {enabled");
    producer.until("the report", |status| status.problems().iter().any(names_the_new_option)).await?;
    record_images(&pipeline, true).await?;
    let mut writer = RandomWriter::new(&pipeline.orders, 4).spawn();
    writer.wait_for_writes(200, PATIENCE).await?;
    writer.stop().await?;
    counter.abort();
    let _ = counter.await;
    settled(&pipeline, &mut producer).await?;
    let status = producer.until("health", Status::is_healthy).await?;

    let sent = tap.stored();
    println!("{} changes, {} retries", status.changes, status.retries);
    assert!(status.retries >= 2 && status.reads == 0);
    assert!(envelopes(&sent).iter().rfind(|it| it["op"] == "u").is_some_and(|it| it["before"].is_string()));
    assert!(store.apply(sent).await?.is_healthy());
    store.converges(&pipeline.orders).await
}
