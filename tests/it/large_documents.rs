//! Documents up to MongoDB's limit get through every smaller limit on the way.

use bson::{Document, doc};
use deltaline_envelope::Kind;
use deltaline_testkit::PubSub;

use crate::rig::{PATIENCE, Pipeline, Result, Store, Tap};

const LARGEST_DOCUMENT: usize = 16 << 20;

fn filled(mut document: Document) -> Document {
    document.insert("text", "");
    let room = LARGEST_DOCUMENT - document.to_vec().unwrap().len();
    document.insert("text", "x".repeat(room));
    document
}

/// A document whose event repeats its long `_id` so often that the server must send it in fragments.
pub fn split_by_the_server() -> Document {
    filled(doc! { "_id": "k".repeat(20_000) })
}

#[tokio::test]
async fn the_largest_documents_get_through_pubsub_in_messages_that_the_service_allows() -> Result<()> {
    let (pipeline, store, pubsub) = (Pipeline::new().await?, Store::postgres().await?, PubSub::shared().await?);
    let topic = pubsub.topic().await?;
    let witness = topic.ordered_subscription().await?;
    let produce = || pipeline.produce(topic.url()).emulator(pubsub.address());
    pipeline.orders.insert_one(filled(doc! { "_id": 1, "n": 0 })).await?;
    produce().catch_up().await?;
    pipeline.increment(1).await?;
    let others = [
        doc! { "_id": 2, "text": "\"".repeat(6_000_000) },
        doc! { "_id": 3, "text": "é".repeat(4_999_700) },
        doc! { "_id": "k".repeat(2_000) },
    ];
    pipeline.orders.insert_many(others).await?;
    produce().catch_up().await?;

    let mut worker = pipeline.apply(topic.subscription().url(), &store).emulator(pubsub.address()).spawn()?;
    crate::rig::until("every row", async || Ok(worker.ensure_running().is_ok() && store.count("orders").await? == 4))
        .await?;
    store.converges(&pipeline.orders).await?;
    assert!(store.texts("SELECT name FROM _deltaline_entries WHERE name LIKE 'part/%'").await?.is_empty());

    // The emulator accepts what the service refuses. Besides the markers there are 2, 1, 3, 2 and 1 messages.
    for message in witness.pull(256 + 9, PATIENCE).await? {
        let attributes: usize = message.attributes.iter().map(|(name, value)| name.len() + value.len()).sum();
        assert!(message.ordering_key.len() <= 1_024 && message.attributes.values().all(|value| value.len() <= 1_024));
        assert!(message.data.len() + message.ordering_key.len() + attributes < 10_000_000);
    }
    Ok(())
}

#[tokio::test]
async fn an_event_in_fragments_arrives_whole_after_a_stop_in_its_middle() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let config = pipeline.config(&["orders"]);
    store.apply(pipeline.record(&config).await?).await?;
    let since = pipeline.source.cluster_time().await?;
    pipeline.orders.insert_one(split_by_the_server()).await?;
    pipeline.insert([1]).await?;

    let stream = pipeline.orders.watch().start_at_operation_time(since);
    let mut stream = stream.pipeline([doc! { "$changeStreamSplitLargeEvent": {} }]).await?.with_type::<Document>();
    let first = tokio::time::timeout(PATIENCE, futures::TryStreamExt::try_next(&mut stream)).await??;
    assert!(first.is_some_and(|event| event.contains_key("splitEvent")));

    let tap = Tap::holding(|message| message.header.kind == Kind::Change);
    let mut producer = pipeline.start(&config, tap.clone()).await?;
    producer.until("the large event", |_| tap.is_holding()).await?;
    producer.cut_off().await?;
    let sent = pipeline.record(&config).await?;
    assert_eq!(sent.len(), 2);
    store.apply(sent).await?;
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn a_rewritten_field_of_nine_megabytes_does_not_stop_the_stream() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    pipeline.orders.insert_one(doc! { "_id": 1, "text": "a".repeat(9_000_000) }).await?;
    pipeline.sync(&store).catch_up().await?;
    pipeline.orders.update_one(doc! { "_id": 1 }, doc! { "$set": { "text": "b".repeat(9_000_000) } }).await?;
    pipeline.insert([2]).await?;
    pipeline.sync(&store).catch_up().await?;
    store.equals(&pipeline.orders).await
}
