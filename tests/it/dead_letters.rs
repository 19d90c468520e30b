//! A message that cannot be decoded or stored is kept, and stops nothing else.

use bson::doc;
use deltaline_apply::Config;
use deltaline_envelope::Message;
use deltaline_testkit::{PubSub, converged};
use serde_json::json;

use crate::rig::{PATIENCE, Pipeline, Result, Script, Store, until};

#[tokio::test]
async fn a_key_continues_from_a_full_image_after_its_dead_letter() -> Result<()> {
    for store in Store::each().await? {
        let (mut script, mut feed) = (Script::new(), store.feed(Config::default()).await?);
        let (first, bad) = (script.insert(doc! { "_id": 1 }), script.set(1, doc! { "a": "BAD" }));
        let value = String::from_utf8(bad.value.to_vec())?.replace(r#"\"BAD\""#, "}{").into();
        let bad = Message { value, ..bad };
        feed.apply([first, bad, script.set(1, doc! { "b": 2 }), script.insert(doc! { "_id": 2 })]).await?;
        assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1 }, "2": { "_id": 2 } }));
        assert_eq!((store.dead_letters().await?, store.incomplete().await?), (1, vec!["1".into()]));

        feed.apply([script.replace(doc! { "_id": 1, "c": 3 }), script.set(1, doc! { "d": 4 })]).await?;
        assert_eq!(store.rows("orders").await?["1"], json!({ "_id": 1, "c": 3, "d": 4 }));
        let status = feed.finish().await?;
        assert!(status.is_healthy() && status.incomplete_rows == 0, "{status:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_with_no_readable_key_breaks_its_lane_and_keeps_its_bytes() -> Result<()> {
    for store in Store::each().await? {
        let mut script = Script::new();
        let first = script.insert(doc! { "_id": 1 });
        let bad = Message { value: vec![0xFF, 0, b'{'].into(), ..script.set(1, doc! { "a": 1 }) };
        let status =
            store.apply([first, bad, script.set(1, doc! { "b": 2 }), script.insert(doc! { "_id": 2 })]).await?;
        assert_eq!((status.dead_letters, status.broken_lanes), (1, 1));
        assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1 }, "2": { "_id": 2 } }));
        let hex = if let Store::Postgres(_) = store { "upper(encode(value, 'hex'))" } else { "hex(value)" };
        assert_eq!(store.texts(&format!("SELECT {hex} FROM _deltaline_dead_letters")).await?, ["FF007B"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_row_that_the_sink_refuses_is_a_dead_letter_and_its_neighbours_land() -> Result<()> {
    for store in Store::each().await? {
        let mut script = Script::new();
        store.apply([script.insert(doc! { "_id": 0 })]).await?;
        let rule = match store {
            Store::ClickHouse(_) => {
                "ALTER TABLE _deltaline_rows_orders ADD CONSTRAINT no_debt CHECK JSONExtractInt(_deltaline_doc, 'n') >= 0"
            }
            Store::Postgres(_) => "ALTER TABLE orders ADD CONSTRAINT no_debt CHECK ((doc ->> 'n')::int >= 0)",
            Store::Sqlite { .. } => {
                "CREATE TRIGGER no_debt BEFORE INSERT ON orders WHEN new.doc ->> 'n' < 0 \
                 BEGIN SELECT RAISE(ABORT, 'no_debt'); END"
            }
            // The copy that is kept of a rejected document is made to fail too.
            Store::Elasticsearch(_) => {
                r#"{"properties": {"n": {"type": "unsigned_long"}, "no_debt": {"type": "long"},
                    "_deltaline": {"properties": {"doc": {"type": "keyword", "copy_to": "no_debt"}}}}}"#
            }
        };
        match &store {
            Store::Elasticsearch(it) => it.map("orders", rule).await?,
            _ => store.execute(rule).await?,
        }
        let mut feed = store.feed(Config::default()).await?;
        feed.apply((1..=100).map(|id| script.insert(doc! { "_id": id, "n": if id == 37 { -1 } else { id } }))).await?;
        assert_eq!((store.count("orders").await?, store.incomplete().await?), (100, vec!["37".into()]));
        let reasons = store.texts("SELECT reason FROM _deltaline_dead_letters").await?;
        assert!(matches!(&reasons[..], [reason] if reason.contains("no_debt")), "{reasons:?}");

        feed.apply([script.replace(doc! { "_id": 37, "n": 1 })]).await?;
        assert_eq!((store.count("orders").await?, store.incomplete().await?), (101, vec![]));
    }
    Ok(())
}

#[tokio::test]
async fn a_strangers_message_on_a_lane_does_not_jam_it() -> Result<()> {
    let (pipeline, store, pubsub) = (Pipeline::new().await?, Store::postgres().await?, PubSub::shared().await?);
    let topic = pubsub.topic().await?;
    let lane = format!("lane-{}", Script::new().delete(1).header.lane.0);
    let stranger = |data| deltaline_testkit::services::Message::new(&lane, data);
    topic.publish(&stranger("not JSON")).await?;
    topic.publish(&stranger("{}").attribute("deltaline", "damaged")).await?;
    pipeline.insert(1..=3).await?;
    pipeline.produce(topic.url()).emulator(pubsub.address()).catch_up().await?;
    let _worker = pipeline.apply(topic.subscription().url(), &store).emulator(pubsub.address()).spawn()?;
    converged(&pipeline.orders, store.url(), PATIENCE).await?;
    until("both dead letters", async || Ok(store.dead_letters().await? == 2)).await
}

#[tokio::test]
async fn a_damaged_line_of_a_file_is_kept_once_and_the_rest_land() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    pipeline.insert(1..=3).await?;
    let lines = pipeline.produce("-").catch_up().await?.stdout.replacen('\n', "\n{\"destination\":\n\n", 1);
    pipeline.folder.write("edited.jsonl", format!("\u{feff}{}", lines.replace('\n', "\r\n")))?;
    for _ in 0..2 {
        pipeline.apply("edited.jsonl", &store).succeeds().await?;
        assert_eq!((store.count("orders").await?, store.dead_letters().await?), (3, 1));
    }
    Ok(())
}
