//! Deltas from real servers reproduce the source, or mark their row. They never guess.

use bson::{Bson, Document, bson, doc};
use deltaline_testkit::MongoCluster;
use deltaline_testkit::services::MongoVersion;
use serde_json::Value;

use crate::rig::{Pipeline, Result, Store};

fn set_dotted(name: &str, value: impl Into<Bson>) -> Document {
    doc! { "$replaceWith": { "$setField": { "input": "$$ROOT", "field": name, "value": { "$literal": value.into() } } } }
}

/// Updates document 1, and applies the delta with no source. Gives its `updateDescription`, and whether that was
/// enough; if it was not, the row must be unchanged and marked, and a refetch must mend it.
async fn step(pipeline: &Pipeline, store: &Store, update: Bson) -> Result<(Value, bool)> {
    let before = store.rows("orders").await?;
    let command = doc! { "update": "orders", "updates": [{ "q": { "_id": 1 }, "u": &update }] };
    assert_eq!(pipeline.source.handle().run_command(command).await?.get_i32("nModified")?, 1, "{update}");
    let sent = pipeline.record(&pipeline.config(&["orders"])).await?;
    let description = serde_json::from_slice::<Value>(&sent[0].value)?["updateDescription"].take();
    assert!(description.is_object(), "the server sent {update} as a replacement");

    let applied = store.apply(sent).await?.incomplete_rows == 0;
    if !applied {
        assert_eq!(store.rows("orders").await?, before);
        pipeline.apply("-", store).with(["--source", pipeline.source.url()]).succeeds().await?;
    }
    store.equals(&pipeline.orders).await.map_err(|error| error.context(description.to_string()))?;
    Ok((description, applied))
}

/// Inserts document 1, padded so that the server prefers deltas to replacements.
async fn begin(pipeline: &Pipeline, mut document: Document) -> Result<Store> {
    document.extend(doc! { "_id": 1, "padding": "x".repeat(1_000) });
    pipeline.orders.insert_one(document).await?;
    let store = Store::postgres().await?;
    store.apply(pipeline.record(&pipeline.config(&["orders"])).await?).await?;
    Ok(store)
}

async fn check_digits_and_dots(pipeline: Pipeline, reports_dots: bool) -> Result<()> {
    let long = "y".repeat(100);
    let store =
        begin(&pipeline, doc! { "a": [{ "10": 1 }, &long, 2, 3], "p.q": 1, "p": { "q": 1, "r": &long } }).await?;
    assert!(step(&pipeline, &store, bson!({ "$set": { "a.0.10": 2 } })).await?.1);

    let shorten = bson!([{ "$set": { "a": [{ "10": 2 }, &long, 9] } }]);
    let (description, applied) = step(&pipeline, &store, shorten).await?;
    assert!(applied && description["truncatedArrays"][0]["size"] == 3, "{description}");

    assert_eq!(step(&pipeline, &store, bson!([set_dotted("p.q", 2)])).await?.1, reports_dots);
    assert_eq!(step(&pipeline, &store, bson!({ "$set": { "p.q": 3 } })).await?.1, reports_dots);

    let (description, applied) =
        step(&pipeline, &store, bson!([set_dotted("p.q", 4), { "$set": { "p.q": 5 } }])).await?;
    assert_eq!(description["updatedFields"].as_str().unwrap().matches(r#""p.q""#).count(), 2, "{description}");
    assert_eq!(applied, reports_dots);
    Ok(())
}

#[tokio::test]
async fn names_with_digits_or_dots_are_applied_exactly() -> Result<()> {
    check_digits_and_dots(Pipeline::from_release((6, 1)).await?, true).await
}

#[tokio::test]
async fn on_mongodb_5_an_ambiguous_name_is_fetched_and_not_guessed() -> Result<()> {
    let cluster = MongoCluster::options().version(MongoVersion::V5_0).start().await?;
    check_digits_and_dots(Pipeline::on(&cluster).await?, false).await
}

#[tokio::test]
async fn a_dotted_name_and_its_nested_twin_can_change_in_one_update() -> Result<()> {
    let (pipeline, long) = (Pipeline::from_release((6, 1)).await?, "y".repeat(100));
    let inner = |n: i32| doc! { "c": n, "long": &long };
    let store = begin(&pipeline, doc! { "a": { "b": inner(0), "long": &long }, "a.b": inner(0) }).await?;
    let unset = doc! { "$replaceWith": { "$unsetField": { "input": "$$ROOT", "field": "a.b" } } };
    let updates = [
        bson!([set_dotted("a.b", inner(1)), { "$set": { "a.b.c": 2 } }]),
        bson!([set_dotted("a.b", 3), { "$unset": "a.b" }]),
        bson!([&unset, { "$set": { "a.b": 4 } }]),
        bson!([set_dotted("a.b", 5), { "$set": { "a.b": 6 } }]),
        bson!([&unset, { "$unset": "a.b" }]),
    ];
    let mut applied = Vec::new();
    for update in updates {
        applied.push(step(&pipeline, &store, update).await?.1);
    }
    // The server names the dotted reading once, and does not say which of the two equal paths it belongs to.
    assert_eq!(applied, [false, false, false, true, false]);
    Ok(())
}

#[tokio::test]
async fn updates_of_a_document_that_was_deleted_before_the_restart_need_no_lookup() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    pipeline.insert(1..=2).await?;
    let config = pipeline.config(&["orders"]);
    store.apply(pipeline.record(&config).await?).await?;
    pipeline.increment(1).await?;
    pipeline.increment(1).await?;
    pipeline.delete(1).await?;
    let mut seen = Vec::new();
    for message in pipeline.record(&config).await? {
        store.apply([message]).await?;
        seen.push(store.rows("orders").await?.get("1").map(|row| row["n"].clone()));
    }
    assert_eq!(seen, [Some(1.into()), Some(2.into()), None]);
    store.equals(&pipeline.orders).await
}
