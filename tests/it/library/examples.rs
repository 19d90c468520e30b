//! Runs the examples, which are compiled in here so that no stale build of one can be tested.

#[expect(dead_code, reason = "its main")]
#[path = "../../../examples/audit.rs"]
mod audit;
#[expect(dead_code, reason = "its main")]
#[path = "../../../examples/custom_sink/main.rs"]
mod custom_sink;
#[expect(dead_code, reason = "its main")]
#[path = "../../../examples/outbox.rs"]
mod outbox;
#[expect(dead_code, reason = "its main")]
#[path = "../../../examples/revenue.rs"]
mod revenue;

use std::future::pending;

use bson::doc;
use deltaline_apply::input::FileInput;
use deltaline_apply::input::pubsub::PubSubInput;
use deltaline_envelope::{Endpoint, Place};
use deltaline_testkit::{PubSub, RandomWriter};
use futures::TryStreamExt;
use serde_json::{Value, json};

use super::journal::recording_file;
use crate::rig::{Pipeline, Result, Store, until};

const FILE: &str = "changes.jsonl";

/// Lets the producer catch up, and gives all that it has ever sent, twice.
async fn everything_twice(pipeline: &Pipeline) -> Result<FileInput> {
    pipeline.produce(FILE).catch_up().await?;
    Ok(FileInput::open([FILE, FILE].map(|name| pipeline.folder.join(name)))?)
}

async fn revenue_is_exact(pipeline: &Pipeline, store: &Store) -> Result<bool> {
    let sums = [doc! { "$group": { "_id": "$region", "cents": { "$sum": "$cents" } } }, doc! { "$sort": { "_id": 1 } }];
    let sums: Vec<_> = pipeline.orders.aggregate(sums).await?.try_collect().await?;
    let sums = sums.iter().map(|sum| Ok(format!("{} {}", sum.get_str("_id")?, sum.get_i32("cents")?)));
    let counted = store.texts("SELECT region || ' ' || cents FROM revenue WHERE cents <> 0 ORDER BY region").await?;
    Ok(counted == sums.collect::<Result<Vec<_>>>()?)
}

async fn sell(pipeline: &Pipeline, ids: std::ops::Range<i32>) -> Result<()> {
    let (orders, first) = (&pipeline.orders, ids.start);
    let order = |id: i32| doc! { "_id": id, "region": if id % 2 == 0 { "north" } else { "south" }, "cents": 100 + id };
    orders.insert_many(ids.map(order)).await?;
    orders.update_many(doc! { "_id": { "$mod": [3, 0] } }, doc! { "$inc": { "cents": 7 } }).await?;
    orders.update_one(doc! { "_id": first - 1 }, doc! { "$set": { "region": "west" } }).await?;
    orders.delete_many(doc! { "_id": { "$in": [first - 2, first - 3, first + 1] } }).await?;
    Ok(())
}

#[tokio::test]
async fn revenue_stays_exact_through_duplicates_and_new_snapshots() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::postgres().await?);
    let collection = pipeline.source.namespace("orders");
    // A snapshot; the stream; a new snapshot of the same data; one that hides updates and deletes; the stream again.
    let rounds = [(0..20, false), (20..40, false), (40..40, true), (40..60, true), (60..80, false)];
    for (round, (ids, loses_checkpoint)) in rounds.into_iter().enumerate() {
        if !ids.is_empty() {
            sell(&pipeline, ids).await?;
        }
        if loses_checkpoint {
            pipeline.lose_checkpoint()?;
        }
        let status =
            revenue::run(everything_twice(&pipeline).await?, store.url(), &collection, pending::<()>()).await?;
        assert!(status.is_healthy() && status.skipped > 0, "{status:?}");
        assert!(revenue_is_exact(&pipeline, &store).await?, "in round {round}");
    }
    Ok(())
}

#[tokio::test]
async fn revenue_is_counted_from_a_subscription() -> Result<()> {
    let (pipeline, store, pubsub) = (Pipeline::new().await?, Store::postgres().await?, PubSub::shared().await?);
    let (topic, collection) = (pubsub.topic().await?, pipeline.source.namespace("orders"));
    for ids in [0..20, 20..40] {
        sell(&pipeline, ids).await?;
        pipeline.produce(topic.url()).emulator(pubsub.address()).catch_up().await?;
    }
    let Place::PubSub(name) = Place::parse(&topic.subscription().url().into())? else { panic!("it is no file") };
    let input = PubSubInput::connect(&Endpoint::Emulator(pubsub.address().into()), &[name]).await?;
    // Until the example has made its table, the query fails.
    let exact = until("the exact sums", async || Ok(revenue_is_exact(&pipeline, &store).await.unwrap_or(false)));
    revenue::run(input, store.url(), &collection, exact).await?;
    assert!(revenue_is_exact(&pipeline, &store).await?);
    Ok(())
}

#[tokio::test]
async fn the_audit_trail_has_whole_documents_and_transactions() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::postgres().await?);
    pipeline.produce(FILE).catch_up().await?;
    pipeline.insert([1]).await?;
    let mut session = pipeline.orders.client().start_session().await?;
    session.start_transaction().await?;
    for update in [doc! { "$inc": { "n": 1 } }, doc! { "$set": { "note": "a\0b" } }] {
        pipeline.orders.update_one(doc! { "_id": 1 }, update).session(&mut session).await?;
    }
    session.commit_transaction().await?;
    pipeline.delete(1).await?;
    let input = everything_twice(&pipeline).await?;
    audit::run(input, store.url(), &pipeline.source.namespace("orders"), pending::<()>()).await?;

    let select = "SELECT json_build_array(op, before, after, source_transaction IS NOT NULL)::text FROM audit
                  WHERE is_complete AND changed_at > now() - interval '1 hour' ORDER BY entry";
    let trail: Value = serde_json::from_str(&format!("[{}]", store.texts(select).await?.join(",")))?;
    let (new, counted) = (json!({ "_id": 1, "n": 0 }), json!({ "_id": 1, "n": 1 }));
    let noted = json!({ "_id": 1, "n": 1, "note": "a\0b" });
    let expected = json!([
        ["Create", null, new, false],
        ["Update", new, counted, true],
        ["Update", counted, noted, true],
        ["Delete", noted, null, false],
    ]);
    assert_eq!(trail, expected);
    Ok(())
}

#[tokio::test]
async fn the_outbox_consumer_adds_each_purchase_once() -> Result<()> {
    let (store, file) = (Store::postgres().await?, recording_file("pg-outbox", "events.jsonl"));
    for _ in 0..2 {
        let status = outbox::run(FileInput::open([&file, &file])?, store.url(), pending::<()>()).await?;
        let accounts =
            store.texts("SELECT concat_ws(' ', customer, spent, last_note) FROM accounts ORDER BY 1").await?;
        assert_eq!(accounts, ["1 760 inlet-75", "2 860 amber-88", "3 949 cedar-7"]);
        assert_eq!(status.dead_letters, 0);
    }
    Ok(())
}

#[tokio::test]
async fn the_custom_sink_ends_equal_to_the_source() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::postgres().await?);
    let mut writer = RandomWriter::new(&pipeline.orders, 3).keys(40);
    writer.populate().await?;
    for round in 0..3 {
        writer.write(100).await?;
        if round == 2 {
            pipeline.lose_checkpoint()?;
        }
        let status = custom_sink::run(everything_twice(&pipeline).await?, store.url(), pending::<()>()).await?;
        assert!(status.is_healthy() && status.incomplete_rows == 0, "{status:?}");
        // The comparison expects a Postgres table to follow the built-in sink's rule for NUL, which this one can hold.
        let doc = r"replace(replace(doc::text, '\\', '\u005c'), U&'\FDD0', U&'\FDD0\FDD0')";
        let doc = format!(r"replace({doc}, '\u0000', U&'\FDD0' || '0')");
        store.execute(&format!("CREATE OR REPLACE VIEW orders AS SELECT id, {doc} AS doc FROM documents")).await?;
        let comparison = deltaline_testkit::compare(&pipeline.orders, store.url()).await?;
        assert!(comparison.is_equal(), "in round {round}: {comparison}");
    }

    let mut script = crate::rig::Script::new();
    let (store, mut lines) = (Store::postgres().await?, b"no record\n".to_vec());
    script.set(1, doc! { "n": 1 }).write_line("test", &mut lines);
    let input = FileInput::open([pipeline.folder.write("bad.jsonl", lines)?])?;
    assert_eq!(custom_sink::run(input, store.url(), pending::<()>()).await?.incomplete_rows, 1);
    assert_eq!((store.count("dead_letters").await?, store.count("documents").await?), (1, 0));
    Ok(())
}
