//! Whole documents beside a change, and what happens when they are missing or too large.

use bson::doc;
use deltaline_producer::{After, Images, Problem};
use deltaline_testkit::MongoCluster;
use deltaline_testkit::services::MongoVersion;
use serde_json::{Value, json};

use super::{envelopes, name, operations, record_images, settled, start};
use crate::rig::{Pipeline, Result, Store, Tap};

fn image(envelope: &Value, field: &str) -> Value {
    envelope[field].as_str().map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
}

#[tokio::test]
async fn each_capture_mode_sends_its_images() -> Result<()> {
    let cases = [
        (true, After::Delta, json!([[0, null], [1, null], [null, 0], [0, null]])),
        (false, After::PostImage, json!([[null, 1], [null, 2], [null, 0], [null, null]])),
        (true, After::Lookup, json!([[0, 2], [1, 2], [null, 0], [0, null]])),
    ];
    for (before, after, expected) in cases {
        let (pipeline, store) = (Pipeline::from_release((6, 0)).await?, Store::sqlite()?);
        record_images(&pipeline, true).await?;
        pipeline.insert([1]).await?;
        let mut config = pipeline.config(&["orders"]);
        store.apply(pipeline.record(&config).await?).await?;
        pipeline.increment(1).await?;
        pipeline.increment(1).await?;
        pipeline.insert([2]).await?;
        pipeline.delete(2).await?;
        // The checkpoint's token came from a stream with other options.
        config.images = Images { before, after };
        let sent = pipeline.record(&config).await?;
        let numbers =
            envelopes(&sent).into_iter().map(|it| json!([image(&it, "before")["n"], image(&it, "after")["n"]]));
        assert_eq!(numbers.collect::<Value>(), expected, "{:?}", config.images);
        assert!(store.apply(sent).await?.is_healthy());
        store.equals(&pipeline.orders).await?;
    }
    Ok(())
}

#[tokio::test]
async fn missing_pre_images_fail_health_with_the_command_until_it_has_been_run() -> Result<()> {
    let (pipeline, tap) = (Pipeline::from_release((6, 0)).await?, Tap::default());
    let (mut config, orders) = (pipeline.config(&["orders"]), name(&pipeline, "orders"));
    config.images.before = true;
    let (mut producer, _) = start(&pipeline, &config, &tap).await?;
    let command = format!(
        r#"db.getSiblingDB("{}").runCommand({{collMod: "orders", changeStreamPreAndPostImages: {{enabled: true}}}})"#,
        orders.db()
    );
    let off = [Problem::ImagesOff { collection: orders.clone(), command }];
    assert_eq!(producer.status().problems(), off);
    record_images(&pipeline, true).await?;
    producer.until("health", |status| status.is_healthy()).await?;

    record_images(&pipeline, false).await?;
    pipeline.insert([1]).await?;
    pipeline.increment(1).await?;
    let status = settled(&pipeline, &mut producer).await?;
    assert!(!status.is_healthy() && status.collections[&orders].missing_images == 1);
    producer.until("the remedy", |status| status.problems() == off).await?;
    assert_eq!(operations(&tap.stored()), "cu");
    Ok(())
}

#[tokio::test]
async fn an_event_that_its_images_make_too_large_is_joined_and_no_checkpoint_rests_inside_it() -> Result<()> {
    let (pipeline, store, tap) = (Pipeline::from_release((6, 0)).await?, Store::sqlite()?, Tap::accepting(0));
    record_images(&pipeline, true).await?;
    pipeline.orders.insert_one(doc! { "_id": 1, "text": "a".repeat(9_000_000) }).await?;
    let mut config = pipeline.config(&["orders"]);
    // Each fragment then comes in a reply of its own.
    (config.images, config.batch_events) = (Images { before: true, after: After::PostImage }, 1.try_into()?);
    let first = pipeline.record(&config).await?;
    pipeline.orders.update_one(doc! { "_id": 1 }, doc! { "$set": { "text": "b".repeat(9_000_000) } }).await?;
    let mut producer = pipeline.start(&config, tap.clone()).await?;
    producer.until("the large event", |_| tap.is_holding()).await?;
    producer.cut_off().await?;

    let large = pipeline.record(&config).await?;
    let [envelope] = &envelopes(&large)[..] else { panic!("{} messages", large.len()) };
    let text = |field| image(envelope, field)["text"].as_str().map(|text| (text[..1].to_owned(), text.len()));
    assert_eq!([text("before"), text("after")], ["a", "b"].map(|letter| Some((letter.into(), 9_000_000))));
    pipeline.insert([2]).await?;
    let small = pipeline.record(&config).await?;
    assert_eq!(operations(&small), "c");
    assert!(store.apply([first, large, small].concat()).await?.is_healthy());
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn mongodb_5_names_its_own_option_and_a_large_lookup_is_fetched() -> Result<()> {
    let cluster = MongoCluster::options().version(MongoVersion::V5_0).cache_megabytes(1024).start().await?;
    let (pipeline, tap) = (Pipeline::on(&cluster).await?, Tap::default());
    pipeline.produce("-").with(["--after", "post_image"]).fails_with(&["no post-images", "6.0"]).await?;
    pipeline.orders.insert_one(doc! { "_id": 1, "text": "a".repeat(9_000_000) }).await?;
    let mut config = pipeline.config(&["orders"]);
    config.images = Images { before: true, after: After::Lookup };
    let (mut producer, _) = start(&pipeline, &config, &tap).await?;
    let problems = settled(&pipeline, &mut producer).await?.problems();
    assert!(problems[0].to_string().ends_with(r#"{collMod: "orders", recordPreImages: true})"#), "{problems:?}");

    pipeline.orders.update_one(doc! { "_id": 1 }, doc! { "$set": { "text": "b".repeat(9_000_000) } }).await?;
    pipeline.source.handle().run_command(doc! { "collMod": "orders", "recordPreImages": true }).await?;
    pipeline.insert([2]).await?;
    pipeline.increment(2).await?;
    producer.until("health", |status| status.changes == 3 && status.is_healthy()).await?;
    let sent = envelopes(&tap.stored());
    assert_eq!(image(&sent[1], "after")["text"].as_str().map(str::len), Some(9_000_000));
    assert_eq!(image(&sent[3], "before"), json!({ "_id": 2, "n": 0 }));
    Ok(())
}
