//! Where it cannot tell, `verify` says why, exits 2, and leaves nothing behind.

use deltaline_testkit::MongoCluster;
use serde_json::json;

use super::{NOTHING, command, findings};
use crate::rig::{Deltaline, Pipeline, Result, Store, closed_port, unnumbered};

async fn cannot_tell(mut command: Deltaline, phrases: &[&str]) -> Result<()> {
    assert_eq!(command.fails_with(phrases).await?.status.code(), Some(2));
    Ok(())
}

#[tokio::test]
async fn a_wrong_sink_collection_or_cluster_is_no_verdict() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    cannot_tell(command(&pipeline, "sqlite:typo.db"), &["cannot open typo.db"]).await?;
    assert!(!pipeline.folder.join("typo.db").exists());
    cannot_tell(command(&pipeline, &format!("postgres://{}/db", closed_port())), &["cannot reach Postgres"]).await?;

    pipeline.insert([1]).await?;
    findings(&pipeline, &store, &["--repair"], 0).await?;
    let absent = pipeline.source.namespace("absent");
    cannot_tell(command(&pipeline, store.url()).with(["--repair", "--collection", &absent]), &["does not exist"])
        .await?;

    let other = MongoCluster::options().start().await?;
    other.database().await?.client().database(pipeline.source.name()).create_collection("orders").await?;
    let collection = pipeline.source.namespace("orders");
    let flags = ["verify", "--repair", "--source", other.url(), "--collection", &collection, "--to", store.url()];
    cannot_tell(Deltaline::new(&pipeline.folder, flags), &["another cluster"]).await?;
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn without_repair_nothing_is_created_and_a_filter_keeps_documents_out_of_one() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::postgres().await?);
    pipeline.insert(1..=3).await?;
    assert_eq!(findings(&pipeline, &store, &[], 1).await?, ["missing 1", "missing 2", "missing 3"]);
    assert_eq!(
        store.texts("SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()").await?,
        [""; 0]
    );

    let filter = |most| format!(r#"--filter={{"_id": {{"$lte": {most}}}}}"#);
    assert_eq!(findings(&pipeline, &store, &["--repair", &filter(2)], 0).await?, ["missing 1", "missing 2"]);
    assert_eq!(findings(&pipeline, &store, &[&filter(2)], 0).await?, NOTHING);
    cannot_tell(command(&pipeline, store.url()).with([&filter(1)]), &["--filter"]).await
}

#[tokio::test]
async fn neither_a_refetch_nor_a_repair_brings_in_what_the_producer_has_begun_to_leave_out() -> Result<()> {
    let (pipeline, store, filter) = (Pipeline::new().await?, Store::sqlite()?, r#"--filter={"_id": 1}"#);
    let apply = || pipeline.apply("orders.jsonl", &store).with(["--source", pipeline.source.url()]);
    pipeline.insert([1, 2]).await?;
    pipeline.produce("orders.jsonl").catch_up().await?;
    pipeline.produce("orders.jsonl").with([filter]).catch_up().await?;
    apply().succeeds().await?;
    cannot_tell(command(&pipeline, store.url()).with(["--repair"]), &["the same --filter"]).await?;
    assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1, "n": 0 } }));

    store.execute("DELETE FROM orders").await?;
    pipeline.increment(1).await?;
    pipeline.produce("orders.jsonl").with([filter]).catch_up().await?;
    let output = apply().succeeds().await?;
    assert!(output.stderr.contains("the same --filter"), "{output}");
    assert_eq!(store.incomplete().await?, ["1"]);
    apply().with([filter]).succeeds().await?;
    assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1, "n": 1 } }));
    Ok(())
}

#[tokio::test]
async fn once_stock_debezium_feeds_a_table_it_may_leave_out_more_than_the_table_remembers() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let hidden = format!("--exclude-field={}.secret", pipeline.orders.namespace());
    pipeline.insert([1]).await?;
    findings(&pipeline, &store, &["--repair"], 0).await?;
    cannot_tell(command(&pipeline, store.url()).with([&hidden]), &["the same --filter"]).await?;

    let config = pipeline.config(&["orders"]);
    pipeline.record(&config).await?;
    pipeline.increment(1).await?;
    store.apply(pipeline.record(&config).await?.iter().map(unnumbered)).await?;
    assert_eq!(findings(&pipeline, &store, &[&hidden], 0).await?, NOTHING);
    Ok(())
}

#[tokio::test]
async fn a_repair_reads_the_source_only_as_the_producer_does() -> Result<()> {
    let (pipeline, refusal) = (Pipeline::new().await?, ["the same --filter"]);
    let hidden = format!("--exclude-field={}.n", pipeline.orders.namespace());
    pipeline.insert([1, 2]).await?;
    let cases = [
        (vec![], r#"--filter={"_id": 1}"#, vec![]),
        (vec!["--ordering=document", &hidden], "--settle=0", vec![&*hidden]),
    ];
    for (number, (produced, wrong, right)) in cases.into_iter().enumerate() {
        let (store, file) = (Store::sqlite()?, format!("{number}.jsonl"));
        pipeline.produce(&file).with(produced).with([format!("--state=state-{number}")]).catch_up().await?;
        pipeline.apply(&file, &store).succeeds().await?;
        let rows = store.rows("orders").await?;
        cannot_tell(command(&pipeline, store.url()).with(["--repair", wrong]), &refusal).await?;
        assert_eq!(store.rows("orders").await?, rows);
        assert_eq!(findings(&pipeline, &store, &right, 0).await?, NOTHING);
    }
    Ok(())
}
