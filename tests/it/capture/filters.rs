//! Only the documents that match a filter are in the sink.

use bson::{Bson, DateTime, Document, bson, doc};
use deltaline_producer::{Filter, SnapshotMode};
use deltaline_testkit::MongoCluster;
use futures::TryStreamExt;
use serde_json::json;

use super::{envelopes, operations, record_images};
use crate::rig::{Pipeline, Result, Store};

#[tokio::test]
async fn a_filter_selects_what_mongodbs_own_query_does() -> Result<()> {
    let pipeline = Pipeline::new().await?;
    let values = bson!([
        1, 5, 5.0, 7_i64, f64::NAN, "5", "Ab", "$a", null, true, [], [1, 7], [[5]], [null], ["ab", 5], { "b": 5 }, { "b": null },
        { "b": [1, 7] }, [{ "b": 1 }, { "b": 7 }], [{ "b": 5 }, {}], [{ "b": [5] }, 3], {}, DateTime::from_millis(9),
    ]);
    let documents = values.as_array().unwrap().iter().map(|value| doc! { "a": value });
    pipeline.orders.insert_many(documents.chain([doc! {}])).await?;
    let ids = async |filter: Document| {
        let found: Vec<_> = pipeline.orders.find(filter).sort(doc! { "_id": 1 }).await?.try_collect().await?;
        anyhow::Ok(Bson::from(found).to_string())
    };
    let conditions = json!([
        5, "$a", null, [1, 7], [5], { "b": 5 }, { "$ne": 5 }, { "$ne": null }, { "$in": [1, null] }, { "$nin": [7, "5"] },
        { "$gt": 1, "$lt": 7 }, { "$lte": 5 }, { "$gte": "5" }, { "$gt": { "$date": "1970-01-01T00:00:00Z" } },
        { "$exists": true }, { "$exists": false }, { "$regex": "^a", "$options": "i" }, { "$not": { "$gt": 1 } },
    ]);
    let simple = conditions.as_array().unwrap().iter().flat_map(|it| [json!({ "a": it }), json!({ "a.b": it })]);
    let joined = ["$and", "$or", "$nor"].map(|it| json!({ it: [{ "a": 1 }, { "a": 7 }] }));
    for query in simple.chain(joined).map(|query| query.to_string()) {
        assert_eq!(ids(query.parse::<Filter>()?.query()).await?, ids(serde_json::from_str(&query)?).await?, "{query}");
    }
    for wrong in [r#"{"$where": "1"}"#, r#"{"a.0": 1}"#, r#"{"a": {"$size": 1}}"#, r#"{"$or": []}"#, "{a: 1}", "[]"] {
        assert!(wrong.parse::<Filter>().is_err(), "{wrong}");
    }
    Ok(())
}

#[tokio::test]
async fn a_filter_on_the_id_needs_no_images_and_a_new_filter_takes_a_new_snapshot() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let sync = |filter| pipeline.sync(&store).with(["--filter", filter, "--chunk-documents", "2"]);
    pipeline.insert([1, 2, 3, 11, 12]).await?;
    sync(r#"{"_id": {"$gt": 10}}"#).catch_up().await?;
    pipeline.insert([4, 13]).await?;
    pipeline.orders.update_many(doc! {}, doc! { "$inc": { "n": 1 } }).await?;
    pipeline.delete(12).await?;
    sync(r#"{"_id": {"$gt": 10}}"#).catch_up().await?;
    assert_eq!(store.rows("orders").await?, json!({ "11": { "_id": 11, "n": 1 }, "13": { "_id": 13, "n": 1 } }));
    sync(r#"{"_id": 2}"#).catch_up().await?;
    assert_eq!(store.rows("orders").await?, json!({ "2": { "_id": 2, "n": 1 } }));
    Ok(())
}

#[tokio::test]
async fn a_new_filter_removes_rows_even_if_nothing_has_been_written_since_the_last_snapshot() -> Result<()> {
    let cluster = MongoCluster::options().parameter("periodicNoopIntervalSecs", 3).start().await?;
    let (pipeline, store) = (Pipeline::on(&cluster).await?, Store::sqlite()?);
    let mut config = pipeline.config(&["orders"]);
    pipeline.insert(1..=3).await?;
    let first = pipeline.record(&config).await?;
    config.filter = Some(r#"{"_id": 2}"#.parse()?);
    store.apply([first, pipeline.record(&config).await?].concat()).await?;
    assert_eq!(store.count("orders").await?, 1);
    Ok(())
}

#[tokio::test]
async fn with_images_a_document_that_enters_the_filter_is_inserted_and_one_that_leaves_is_deleted() -> Result<()> {
    let (pipeline, store) = (Pipeline::from_release((6, 0)).await?, Store::sqlite()?);
    let (mut config, filter) = (pipeline.config(&["orders"]), r#"{"n": {"$in": [1, 2]}}"#);
    config.filter = Some(filter.parse()?);
    pipeline.produce("-").with(["--filter", filter]).fails_with(&["needs images", r#"collMod: "orders""#]).await?;
    record_images(&pipeline, true).await?;
    pipeline.insert(1..=3).await?;
    pipeline.increment(1).await?;
    let first = pipeline.record(&config).await?;
    for id in [1, 1, 1, 2] {
        pipeline.increment(id).await?;
    }
    pipeline.orders.replace_one(doc! { "_id": 3 }, doc! { "n": 2 }).await?;
    pipeline.insert([4]).await?;
    pipeline.delete(4).await?;
    pipeline.delete(3).await?;
    let sent = [first, pipeline.record(&config).await?].concat();
    assert_eq!(operations(&sent), "rudccd");
    assert!(envelopes(&sent)[1]["after"].is_null() && envelopes(&sent).iter().all(|it| it["before"].is_null()));
    assert!(store.apply(sent).await?.is_healthy());
    assert_eq!(store.rows("orders").await?, json!({ "2": { "_id": 2, "n": 1 } }));

    record_images(&pipeline, false).await?;
    pipeline.orders.update_many(doc! {}, doc! { "$set": { "n": 9 } }).await?;
    record_images(&pipeline, true).await?;
    assert!(pipeline.record(&config).await.unwrap_err().to_string().contains("has no image"));
    config.snapshot_mode = SnapshotMode::WhenNeeded;
    assert!(store.apply(pipeline.record(&config).await?).await?.is_healthy());
    assert_eq!(store.count("orders").await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_pipeline_leaves_events_out() -> Result<()> {
    let pipeline = Pipeline::new().await?;
    let mut config = pipeline.config(&["orders"]);
    config.pipeline = r#"[{"$match": {"operationType": {"$ne": "update"}}}]"#.parse()?;
    pipeline.record(&config).await?;
    pipeline.insert([1]).await?;
    pipeline.increment(1).await?;
    pipeline.delete(1).await?;
    assert_eq!(operations(&pipeline.record(&config).await?), "cd");
    pipeline.produce("-").with(["--pipeline", r#"[{"$out": "x"}]"#]).fails_with(&["stage 1", "$match"]).await.map(drop)
}
