//! Incomplete rows are mended through `--source`.

use deltaline_testkit::{MongoCluster, PubSub, RandomWriter, converged};

use crate::rig::{PATIENCE, Pipeline, Result, Store, until};

#[tokio::test]
async fn rows_with_no_base_are_fetched_from_their_own_cluster_whatever_the_type_of_their_id() -> Result<()> {
    let (pipeline, other) = (Pipeline::new().await?, MongoCluster::options().start().await?);
    other.database().await?.client().database(pipeline.source.name()).create_collection("orders").await?;
    RandomWriter::new(&pipeline.orders, 1).populate().await?;
    pipeline.insert([-1]).await?;
    pipeline.produce("lost.jsonl").catch_up().await?;
    pipeline.orders.update_many(bson::doc! {}, bson::doc! { "$set": { "touched": true } }).await?;
    pipeline.produce("deltas.jsonl").catch_up().await?;
    pipeline.delete(-1).await?;

    for store in Store::each().await? {
        let apply = || pipeline.apply("deltas.jsonl", &store);
        let output = apply().succeeds().await?;
        assert!(output.stderr.contains("for MongoDB so does --source"), "{output}");
        assert_eq!((store.count("orders").await?, store.incomplete().await?.len()), (0, 101));

        apply().with(["--source", other.url()]).fails_with(&["another cluster", "the producer's source"]).await?;
        assert_eq!(store.incomplete().await?.len(), 101);

        apply().with(["--source", pipeline.source.url()]).succeeds().await?;
        store.equals(&pipeline.orders).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_hot_key_is_mended_after_a_break_while_it_keeps_changing() -> Result<()> {
    let (pipeline, store, pubsub) = (Pipeline::new().await?, Store::postgres().await?, PubSub::shared().await?);
    let topic = pubsub.topic().await?;
    pipeline.insert([1]).await?;
    pipeline.produce(topic.url()).emulator(pubsub.address()).catch_up().await?;
    let too_late = topic.ordered_subscription().await?;

    let _producer = pipeline.produce(topic.url()).emulator(pubsub.address()).spawn()?;
    let worker = pipeline.apply(too_late.url(), &store).with(["--source", pipeline.source.url(), "--gap-wait", "0.5"]);
    let mut worker = worker.emulator(pubsub.address()).spawn()?;
    let mut first_seen = None;
    let mended = until("the row to be complete and to follow its deltas", async || {
        let Some(n) = store.rows("orders").await?["1"]["n"].as_i64() else { return Ok(false) };
        Ok(n > *first_seen.get_or_insert(n) && store.incomplete().await?.is_empty())
    });
    let writes = async {
        loop {
            pipeline.increment(1).await?;
        }
    };
    tokio::select! {
        outcome = mended => outcome,
        outcome = writes => outcome,
    }?;
    converged(&pipeline.orders, store.url(), PATIENCE).await?;
    worker.wait_for_line("a break: messages are missing", PATIENCE).await?;
    Ok(())
}
