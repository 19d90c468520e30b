//! The checkpoint covers what is confirmed and no more, and survives a change of the stream.

use bson::doc;
use deltaline_envelope::{Kind, Message};

use crate::rig::{PATIENCE, Pipeline, Result, Store, Tap};

fn is_streamed(message: &Message) -> bool {
    message.header.kind == Kind::Change && message.header.position < message.header.position.end_of_time()
}

#[tokio::test]
async fn dropping_a_collection_from_the_config_neither_loses_nor_reloads_the_others() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let other = pipeline.source.create_collection("other").await?;
    pipeline.insert(1..=3).await?;
    let both = pipeline.config(&["orders", "other"]);
    store.apply(pipeline.record(&both).await?).await?;
    other.insert_one(doc! { "_id": 1 }).await?;
    assert_eq!(pipeline.record(&both).await?.len(), 1);

    pipeline.increment(1).await?;
    let sent = pipeline.record(&pipeline.config(&["orders"])).await?;
    assert!(sent.iter().all(is_streamed));
    assert!(store.apply(sent).await?.is_healthy());
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn a_collection_added_to_the_config_gets_a_snapshot_of_its_own() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let other = pipeline.source.create_collection("other").await?;
    pipeline.insert(1..=3).await?;
    pipeline.sync(&store).catch_up().await?;
    other.insert_one(doc! { "_id": 1 }).await?;
    pipeline.increment(1).await?;
    let output = pipeline.sync(&store).with(["--collection", &pipeline.source.namespace("other")]).catch_up().await?;
    assert!(output.stderr.contains(" reads=1 "), "{output}");
    store.equals(&pipeline.orders).await?;
    store.equals(&other).await
}

#[tokio::test]
async fn a_fast_collection_does_not_carry_the_checkpoint_past_a_slow_one() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let slow = pipeline.source.create_collection("slow").await?;
    let config = pipeline.config(&["orders", "slow"]);
    store.apply(pipeline.record(&config).await?).await?;

    let tap = Tap::holding(|message| message.header.namespace.collection() == "slow");
    let mut producer = pipeline.start(&config, tap.clone()).await?;
    producer.until("health", |status| status.is_healthy()).await?;
    slow.insert_one(doc! { "_id": 1 }).await?;
    pipeline.insert(0..100).await?;
    producer.until("the fast collection's changes", |_| tap.is_holding() && tap.stored().len() == 100).await?;
    let status = producer.until("ill health", |status| !status.is_healthy()).await?;
    assert!(status.changes == 0 && status.confirmed < tap.stored()[0].header.position.time(), "{status:?}");
    producer.cut_off().await?;

    assert!(store.apply([tap.stored(), pipeline.record(&config).await?].concat()).await?.is_healthy());
    store.equals(&slow).await?;
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn a_stop_in_the_middle_of_a_transaction_loses_none_of_it() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let config = pipeline.config(&["orders"]);
    store.apply(pipeline.record(&config).await?).await?;
    let mut session = pipeline.source.client().start_session().await?;
    session.start_transaction().await?;
    // Large enough to be confirmed in pieces, so that the checkpoint rests inside the transaction.
    let documents = (0..500).map(|id| doc! { "_id": id, "text": "x".repeat(8_000) });
    pipeline.orders.insert_many(documents).session(&mut session).await?;
    session.commit_transaction().await?;

    let tap = Tap::accepting(250);
    let mut producer = pipeline.start(&config, tap.clone()).await?;
    producer.until("half of the transaction", |status| tap.is_holding() && status.changes > 0).await?;
    producer.cut_off().await?;
    let rest = pipeline.record(&config).await?;
    assert!((250..500).contains(&rest.len()), "{} messages", rest.len());
    assert!(store.apply([tap.stored(), rest].concat()).await?.is_healthy());
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn a_second_producer_on_one_state_folder_is_refused() -> Result<()> {
    let pipeline = Pipeline::new().await?;
    let mut first = pipeline.produce("first.jsonl").spawn()?;
    first.wait_for_line("streaming", PATIENCE).await?;
    pipeline.produce("second.jsonl").fails_with(&["in use by another process", "a folder of its own"]).await?;
    Ok(first.ensure_running()?)
}

#[tokio::test]
async fn sigterm_saves_the_checkpoint_so_that_nothing_is_sent_twice() -> Result<()> {
    let pipeline = Pipeline::new().await?;
    let mut producer = pipeline.produce("-").spawn()?;
    producer.wait_for_line("snapshot finished", PATIENCE).await?;
    pipeline.orders.insert_one(doc! { "_id": "last" }).await?;
    producer.wait_for_line("last", PATIENCE).await?;
    let output = producer.terminate(PATIENCE).await?;
    assert!(output.status.success(), "{output}");
    assert_eq!(pipeline.produce("-").catch_up().await?.stdout, "");
    Ok(())
}
