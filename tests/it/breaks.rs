//! A worker can tell that a message is missing, and only a whole snapshot makes up for it.

use std::time::Duration;

use bson::doc;
use deltaline_apply::Config;
use deltaline_envelope::{Kind, Lane};
use serde_json::json;

use crate::rig::{Pipeline, Result, Script, Store, Tap, unnumbered};

fn waiting(gap_wait: Duration) -> Config {
    let mut config = Config::default();
    (config.gap_wait, config.writers) = (gap_wait, std::num::NonZeroU8::MIN);
    config
}

#[tokio::test]
async fn messages_after_a_gap_wait_unacknowledged_until_it_closes() -> Result<()> {
    let (mut script, store) = (Script::new(), Store::sqlite()?);
    let (first, late) = (script.insert(doc! { "_id": 1 }), script.set(1, doc! { "a": 1 }));
    let mut feed = store.feed(waiting(Duration::from_hours(1))).await?;
    feed.send([first, script.set(1, doc! { "b": 2 }), script.insert(doc! { "_id": 2 })]);
    feed.worker.until("the other lane", |status| status.applied == 2).await?;
    assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1 }, "2": { "_id": 2 } }));
    assert_eq!(feed.acked(), 2);

    // It reaches another worker, as after an expired lease.
    store.apply([late]).await?;
    feed.drained().await?;
    assert_eq!(store.rows("orders").await?["1"], json!({ "_id": 1, "a": 1, "b": 2 }));
    assert!(feed.finish().await?.is_healthy());
    Ok(())
}

#[tokio::test]
async fn a_gap_that_stays_open_is_a_break_until_a_new_snapshot() -> Result<()> {
    for store in Store::each().await? {
        let (mut script, mut feed) = (Script::new(), store.feed(waiting(Duration::from_millis(300))).await?);
        feed.apply([vec![script.read(doc! { "_id": 1 })], script.markers()].concat()).await?;
        let _lost = script.set(1, doc! { "a": 1 });
        feed.apply([script.set(1, doc! { "b": 2 })]).await?;
        let status = feed.worker.until("the break", |status| !status.is_healthy()).await?;
        assert_eq!(status.broken_lanes, 1);
        assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1 } }));
        assert_eq!(store.incomplete().await?, ["1"]);
        feed.finish().await?;

        script.start_over();
        let read = script.read(doc! { "_id": 1, "a": 1, "b": 2 });
        assert!(!store.apply([read]).await?.is_healthy(), "the snapshot has not ended");
        let status = store.apply(script.markers()).await?;
        assert!(status.is_healthy() && status.incomplete_rows == 0, "{status:?}");
        assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1, "a": 1, "b": 2 } }));
    }
    Ok(())
}

#[tokio::test]
async fn a_heartbeat_shows_that_a_lanes_last_message_was_lost() -> Result<()> {
    let (pipeline, tap) = (Pipeline::new().await?, Tap::default());
    pipeline.insert([1]).await?;
    let mut config = pipeline.config(&["orders"]);
    let snapshot = pipeline.record(&config).await?;
    config.heartbeat = Duration::from_millis(100);
    let mut producer = pipeline.start(&config, tap.clone()).await?;
    pipeline.increment(1).await?;
    let heartbeats_since_the_change = || tap.stored().iter().skip_while(|it| it.header.kind != Kind::Change).count();
    producer.until("two rounds of heartbeats", |_| heartbeats_since_the_change() > 2 * Lane::COUNT).await?;
    producer.cut_off().await?;

    let all = [snapshot.clone(), tap.stored()].concat();
    assert!(Store::sqlite()?.apply(all).await?.is_healthy());
    let heartbeats = tap.stored().into_iter().filter(|message| message.header.kind == Kind::Heartbeat);
    assert_eq!(Store::sqlite()?.apply(snapshot.into_iter().chain(heartbeats)).await?.broken_lanes, 1);
    Ok(())
}

#[tokio::test]
async fn the_sweep_removes_what_a_snapshot_did_not_show_but_spares_a_lane_that_lost_a_read() -> Result<()> {
    for store in Store::each().await? {
        let mut script = Script::new();
        let old = [1, 2, 3].map(|id| script.read(doc! { "_id": id }));
        store.apply([old.to_vec(), script.markers()].concat()).await?;

        script.start_over();
        let (shown, _lost) = (script.read(doc! { "_id": 1 }), script.read(doc! { "_id": 3 }));
        store.apply([shown]).await?;
        assert_eq!(store.count("orders").await?, 3, "nothing goes before the markers");
        let status = store.apply(script.markers()).await?;
        assert_eq!((status.swept, status.broken_lanes), (1, 1));

        store.apply(old.iter().map(unnumbered)).await?;
        assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1 }, "3": { "_id": 3 } }));
    }
    Ok(())
}
