//! The position in the source's log decides which change wins, and neither clocks nor arrival do.

use bson::doc;
use deltaline_envelope::Record;
use deltaline_testkit::PubSub;
use serde_json::{Value, json};

use crate::rig::{PATIENCE, Pipeline, Result, Script, Store, unnumbered};

fn edited(record: Record, field: &str, value: Value) -> Result<Record> {
    let mut envelope: Value = serde_json::from_slice(&record.value)?;
    envelope[field] = value;
    Ok(Record { value: envelope.to_string().into(), ..record })
}

#[tokio::test]
async fn a_redelivered_delete_with_a_later_clock_does_not_beat_the_reinsert() -> Result<()> {
    let mut script = Script::new();
    let sent = [script.insert(doc! { "_id": 4 }), script.delete(4), script.insert(doc! { "_id": 4, "again": true })];
    for store in Store::each().await? {
        store.apply(sent.iter().map(unnumbered)).await?;
        let status = store.apply([edited(unnumbered(&sent[1]), "ts_ms", json!(4_000_000_000_000_i64))?]).await?;
        assert_eq!(status.skipped, 1);
        assert_eq!(store.rows("orders").await?, json!({ "4": { "_id": 4, "again": true } }));
    }
    Ok(())
}

#[tokio::test]
async fn a_transaction_ends_on_its_last_write_in_every_order_of_delivery() -> Result<()> {
    let mut script = Script::new();
    let (insert, first) = (script.insert(doc! { "_id": 1, "n": 0 }), script.set(1, doc! { "n": 1 }));
    script.in_transaction = true;
    let writes = [first, script.set(1, doc! { "n": 2 }), script.set(1, doc! { "n": 3 })];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let sent = [&insert, &writes[order[0]], &writes[order[1]], &writes[order[2]]];
        for records in [sent.map(|message| message.clone().into()), sent.map(unnumbered)] {
            let store = Store::sqlite()?;
            assert!(store.apply(records).await?.is_healthy(), "{order:?}");
            assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1, "n": 3 } }), "{order:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn updates_land_after_a_move_to_a_new_topic_and_subscription() -> Result<()> {
    let (pipeline, store, pubsub) = (Pipeline::new().await?, Store::sqlite()?, PubSub::shared().await?);
    pipeline.insert(1..=3).await?;
    for _ in 0..2 {
        let topic = pubsub.topic().await?;
        pipeline.increment(1).await?;
        pipeline.produce(topic.url()).emulator(pubsub.address()).catch_up().await?;
        let mut worker = pipeline.apply(topic.subscription().url(), &store).emulator(pubsub.address()).spawn()?;
        store.converges(&pipeline.orders).await?;
        assert!(worker.terminate(PATIENCE).await?.status.success());
    }
    Ok(())
}

#[tokio::test]
async fn a_late_snapshot_chunk_undoes_neither_a_delete_nor_an_update() -> Result<()> {
    let mut script = Script::new();
    let chunk = [1, 2, 3].map(|id| script.read(doc! { "_id": id, "n": 0 }));
    let later = [script.delete(1), script.replace(doc! { "_id": 2, "n": 1 }), script.set(3, doc! { "n": 1 })];

    let store = Store::sqlite()?;
    store.apply(later.iter().chain(&chunk).cloned()).await?;
    assert_eq!(store.rows("orders").await?, json!({ "2": { "_id": 2, "n": 1 }, "3": { "_id": 3, "n": 1 } }));

    // Without numbers the delta cannot wait for its base, so its row is incomplete and says so.
    let store = Store::sqlite()?;
    store.apply(later.iter().map(unnumbered)).await?;
    store.apply(chunk.iter().map(unnumbered)).await?;
    let rows = store.rows("orders").await?;
    assert_eq!((rows.get("1"), &rows["2"]["n"]), (None, &json!(1)));
    assert_eq!(store.incomplete().await?, ["3"]);
    Ok(())
}

#[tokio::test]
async fn an_update_of_an_unknown_key_invents_no_row() -> Result<()> {
    let mut script = Script::new();
    let delta = unnumbered(&script.set(1, doc! { "n": 1 }));
    let empty = edited(unnumbered(&script.set(2, doc! { "n": 1 })), "updateDescription", Value::Null)?;
    for store in Store::each().await? {
        store.apply([delta.clone(), empty.clone()]).await?;
        assert_eq!(store.rows("orders").await?, json!({}));
        assert_eq!(store.incomplete().await?, ["1", "2"]);
    }
    Ok(())
}

#[tokio::test]
async fn after_a_long_run_of_new_documents_an_old_one_still_meets_its_row() -> Result<()> {
    for store in Store::each().await? {
        let (mut script, mut config) = (Script::new(), deltaline_apply::Config::default());
        let old = [-1, -2].map(|id| script.insert(doc! { "_id": id, "n": 0 }));
        store.apply([script.replace(doc! { "_id": -1, "n": 1 }), script.delete(-2)].iter().map(unnumbered)).await?;

        config.writers = 1.try_into()?;
        let mut feed = store.feed(config).await?;
        feed.apply((0..2100).map(|id| unnumbered(&script.insert(doc! { "_id": id })))).await?;
        feed.apply(old.iter().map(unnumbered)).await?;
        let status = feed.finish().await?;
        assert_eq!((status.skipped, status.conflicts), (2, u64::from(!matches!(store, Store::ClickHouse(_)))));
        let rows = store.rows("orders").await?;
        assert_eq!((&rows["-1"]["n"], rows.get("-2")), (&json!(1), None));
    }
    Ok(())
}

#[tokio::test]
async fn a_backlog_of_deltas_to_large_documents_is_folded_by_key() -> Result<()> {
    let (store, mut script, mut config) = (Store::sqlite()?, Script::new(), deltaline_apply::Config::default());
    store.apply((0..200).map(|id| script.insert(doc! { "_id": id, "text": "x".repeat(100_000) }))).await?;

    config.writers = 1.try_into()?;
    let mut feed = store.feed(config).await?;
    feed.apply((0..2000).map(|at| script.set(at % 200, doc! { "round": at / 200 }))).await?;
    let status = feed.finish().await?;
    assert_eq!(store.texts("SELECT DISTINCT CAST(doc->>'round' AS text) FROM orders").await?, ["9"]);
    // In the order of arrival, no batch has room for a key's second delta.
    let bases: u64 = status.tables.values().map(|table| table.cache_hits + table.cache_misses).sum();
    assert!(status.is_healthy() && (200..1000).contains(&bases), "{status:?}");
    Ok(())
}
