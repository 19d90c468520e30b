//! Handlers on what stock Debezium really sent.

use std::collections::BTreeSet;

use deltaline_apply::input::pubsub::PubSubInput;
use deltaline_apply::{Config, Worker};
use deltaline_envelope::{Endpoint, Place, Record};
use deltaline_testkit::PubSub;
use deltaline_testkit::services::Message;
use serde_json::{Value, json};

use super::journal::{Journal, Scribe, UNKNOWN, edited, recording, recording_file, run, writers};
use crate::rig::{Result, Running};

async fn calls_of(records: Vec<Record>) -> Result<Vec<Value>> {
    let journal = Journal::new().await?;
    assert_eq!(journal.apply(records).await?.dead_letters, 0);
    journal.calls().await
}

fn envelope(record: &Record) -> Value {
    serde_json::from_slice(&record.value).unwrap_or_default()
}

fn count(calls: &[Value], op: &str) -> usize {
    calls.iter().filter(|call| call["op"] == op).count()
}

/// Each call starts where the last of its key ended, and the last ones leave as many rows as the source has.
fn assert_bases_chain(case: &str, calls: &[Value]) {
    let mut live = 0;
    for calls in calls.chunk_by(|one, other| one["id"] == other["id"]) {
        let last = calls.iter().fold(&Value::Null, |base, call| {
            assert_eq!(&call["bases"][0], base, "{case}");
            &call["bases"][1]
        });
        live += usize::from(!last.is_null());
    }
    let expected = std::fs::read_to_string(recording_file(case, "expected.jsonl")).unwrap();
    let is_routed = |line: &&str| [r#".orders","key""#, r#".items","key""#].iter().any(|table| line.contains(table));
    assert_eq!(live, expected.lines().filter(is_routed).count(), "{case}");
}

#[tokio::test]
async fn duplicates_after_a_restart_are_handled_once_by_two_workers() -> Result<()> {
    // The recordings repeat this many changes.
    for (case, repeated) in [("mongo-restart-duplicates", 16), ("pg-restart-duplicates", 13)] {
        let (journal, records) = (Journal::new().await?, recording(case));
        let mut one = journal.feed(Scribe::faithful(), writers(2)).await?;
        let mut other = journal.feed(Scribe::faithful(), writers(1)).await?;
        for chunk in records.chunks(7) {
            tokio::try_join!(one.apply(chunk.to_vec()), other.apply(chunk.to_vec()))?;
        }
        let calls = journal.calls().await?;
        assert_eq!(calls.len(), records.iter().filter(|it| envelope(it)["op"].is_string()).count() - repeated);
        assert_eq!(calls.iter().map(|call| call["key"].as_str()).collect::<BTreeSet<_>>().len(), calls.len());
        assert!(calls.iter().all(|call| call["position"].is_null() == case.starts_with("mongo")));
        for call in calls.iter().filter(|call| call["op"] != "Read") {
            assert_eq!(json!([call["before"], call["after"]]), call["bases"], "{case}");
        }
        assert_bases_chain(case, &calls);
    }
    Ok(())
}

#[tokio::test]
async fn a_whole_replay_calls_no_handler() -> Result<()> {
    for case in [
        "mongo-transaction-delta",
        "mongo-heartbeat-txmeta",
        "mongo-ops-change-streams-update-full",
        "mongo-incremental-snapshot",
        "mongo-schemas-on-delta",
        "mysql-restart-duplicates",
        "mysql-ddl-truncate-txmeta",
        "pg-heartbeat-txmeta",
        "pg-copy",
        "pg-flattened",
        "pg-toast-key-change",
        "pg-truncate",
    ] {
        let journal = Journal::new().await?;
        journal.apply(recording(case)).await?;
        let calls = journal.calls().await?;
        assert!(!calls.is_empty(), "{case}");
        assert_bases_chain(case, &calls);
        journal.apply(recording(case)).await?;
        assert_eq!(journal.calls().await?, calls, "{case}");
    }
    Ok(())
}

#[tokio::test]
async fn images_made_from_deltas_equal_the_servers_own() -> Result<()> {
    let records = recording("mongo-transaction-images");
    let strip = |envelope: &mut Value| {
        envelope["before"] = Value::Null;
        if envelope["updateDescription"].is_object() {
            envelope["after"] = Value::Null;
        }
    };
    let from_deltas = calls_of(records.iter().map(|record| edited(record, strip)).collect()).await?;
    let from_images = calls_of(records).await?;
    let images = |calls: &[Value]| calls.iter().map(|it| json!([it["before"], it["after"]])).collect::<Vec<_>>();
    assert_eq!(images(&from_deltas), images(&from_images));
    assert_eq!(count(&from_deltas, "Update"), 15);
    Ok(())
}

#[tokio::test]
async fn a_pre_image_needs_no_base() -> Result<()> {
    let updates = recording("mongo-ops-change-streams-with-pre-image").into_iter();
    let update = updates.filter(|it| envelope(it)["updateDescription"].is_object()).take(1).collect();
    let [call] = &calls_of(update).await?[..] else { panic!("one call is due") };
    assert!(call["before"].is_object() && call["after"].is_object() && call["before"] != call["after"], "{call}");
    Ok(())
}

#[tokio::test]
async fn a_lookup_from_the_future_is_never_shown_as_the_state_after() -> Result<()> {
    let records = recording("mongo-lookup-lag");
    let quantities = |calls: &[Value]| {
        let updates = calls.iter().filter(|call| call["op"] == "Update");
        updates.map(|call| call["after"]["qty"].as_i64()).collect::<Vec<_>>()
    };
    assert_eq!(quantities(&calls_of(records.clone()).await?), [703, 704, 334, 337, 72, 76].map(Some));
    let without_bases = calls_of(records.into_iter().filter(|it| envelope(it)["op"] != "r").collect()).await?;
    assert_eq!(quantities(&without_bases), [None; 6]);
    Ok(())
}

#[tokio::test]
async fn identical_writes_in_one_transaction_differ_only_by_its_metadata() -> Result<()> {
    let records = recording("mongo-transaction-delta");
    let write = records.iter().find(|it| envelope(it)["op"] == "u" && envelope(it)["source"]["txnNumber"].is_i64());
    let write = write.unwrap();
    let calls = calls_of(vec![write.clone(), write.clone()]).await?;
    assert!(calls.len() == 1 && calls[0]["transaction"].is_string() && calls[0]["order"].is_null(), "{calls:?}");

    let nth = |order| edited(write, |envelope| envelope["transaction"] = json!({ "id": "t", "total_order": order }));
    // Debezium counts anew when it restarts inside a transaction.
    let mut restarted = nth(7);
    restarted.headers.iter_mut().filter(|(name, _)| name.ends_with("runId")).for_each(|(_, run)| run.push('2'));
    let calls = calls_of(vec![nth(1), nth(2), nth(1), nth(2), restarted]).await?;
    assert_eq!(calls.iter().map(|call| call["order"].clone()).collect::<Value>(), json!([1, 2]));
    assert_ne!(calls[0]["key"], calls[1]["key"]);
    Ok(())
}

#[tokio::test]
async fn transaction_metadata_reaches_the_handler() -> Result<()> {
    for case in ["mongo-heartbeat-txmeta", "pg-heartbeat-txmeta"] {
        let records = recording(case);
        let sent = records.iter().filter_map(|record| envelope(record)["transaction"]["total_order"].as_u64());
        let calls = calls_of(records.clone()).await?;
        let told = calls.iter().filter(|call| call["transaction"].is_string()).filter_map(|it| it["order"].as_u64());
        let (sent, told): (BTreeSet<_>, BTreeSet<_>) = (sent.collect(), told.collect());
        assert!(sent.len() > 1 && sent == told, "{case}: {sent:?} and {told:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_toast_placeholder_is_filled_from_the_base_or_unknown() -> Result<()> {
    let records = recording("pg-toast-default");
    let calls = calls_of(records.clone()).await?;
    assert_eq!(count(&calls, "Update"), 4);
    for call in calls.iter().filter(|call| call["op"] == "Update") {
        assert!(call["after"]["body"].as_str().is_some_and(|body| body.len() > 1000), "{call}");
    }
    let calls = calls_of(records.into_iter().filter(|it| envelope(it)["op"] == "u").collect()).await?;
    assert!(calls.iter().any(|call| call["after"] == UNKNOWN));
    assert!(calls.iter().all(|call| !call.to_string().contains("unavailable_value")));
    Ok(())
}

#[tokio::test]
async fn a_truncate_deletes_each_row_before_its_key_is_used_again() -> Result<()> {
    let journal = Journal::new().await?;
    run(journal.handlers(Scribe::faithful()).await?.require_before(), recording("pg-truncate")).await?;
    let calls = journal.calls().await?;
    let first: Value = calls.iter().filter(|call| call["id"] == "1").map(|call| call["op"].clone()).collect();
    assert_eq!(first, json!(["Read", "Update", "Delete", "Create", "Delete"]));
    assert_eq!((count(&calls, "Delete"), journal.0.dead_letters().await?), (6, 0));
    Ok(())
}

#[tokio::test]
async fn a_repeated_tombstone_of_a_flattened_table_deletes_once() -> Result<()> {
    let row = edited(&recording("pg-flattened")[0], |row| drop(row.as_object_mut().unwrap().remove("__deleted")));
    let tombstone = Record { value: Default::default(), ..row.clone() };
    let calls = calls_of(vec![row, tombstone.clone(), tombstone]).await?;
    assert_eq!((calls.len(), count(&calls, "Delete")), (2, 1));
    Ok(())
}

#[tokio::test]
async fn a_second_snapshot_may_find_what_the_first_one_did() -> Result<()> {
    let records = recording("mongo-lookup-lag");
    let (read, key) = (&records[0], &records[0].key);
    let update = records.iter().find(|it| it.key == *key && envelope(it)["op"] == "u").unwrap();
    let later = edited(read, |it| it["ts_ms"] = json!(envelope(update)["ts_ms"].as_i64().unwrap() + 1000));
    let calls = calls_of(vec![read.clone(), update.clone(), later]).await?;
    assert_eq!((calls.len(), &calls[0]["after"]), (3, &calls[calls.len() - 1]["after"]));
    Ok(())
}

#[tokio::test]
async fn outbox_messages_come_once_and_in_order_for_each_aggregate() -> Result<()> {
    for case in ["pg-outbox", "pg-outbox-expanded"] {
        let (journal, mut records) = (Journal::new().await?, recording(case));
        journal.apply(records[..5].iter().chain(&records[2..5]).cloned()).await?;
        journal.apply(records.clone()).await?;
        // Only the `id` header tells a message from one with the same payload.
        let mut twin = records[0].clone();
        twin.headers.iter_mut().filter(|(name, _)| name == "id").for_each(|(_, id)| *id = "twin".into());
        records.push(twin);
        journal.apply(records.clone()).await?;

        let calls = journal.calls().await?;
        assert_eq!(calls.len(), records.len());
        let place = |it: &Record| calls.iter().position(|call| call["header"] == *it.header_text("id").unwrap());
        records.sort_by_key(|record| (record.destination.clone(), record.key.clone()));
        for aggregate in records.chunk_by(|one, other| (&one.destination, &one.key) == (&other.destination, &other.key))
        {
            assert!(aggregate.iter().map(|record| place(record).unwrap()).is_sorted());
        }
        assert!(calls.iter().all(|call| call["after"].is_null() || call["after"]["total"].is_i64()), "{calls:?}");
    }
    Ok(())
}

#[tokio::test]
async fn outbox_messages_on_a_subscription_are_routed_by_its_topic() -> Result<()> {
    let (journal, pubsub) = (Journal::new().await?, PubSub::shared().await?);
    let (topic, records) = (pubsub.topic().await?, recording("pg-outbox"));
    for record in records[..3].iter().chain(&records[..3]) {
        let message = Message::new(record.key.clone().unwrap(), record.value.clone());
        topic.publish(&Message { attributes: record.headers.iter().cloned().collect(), ..message }).await?;
    }
    let Place::PubSub(name) = Place::parse(&topic.subscription().url().into())? else { panic!("it is no file") };
    let input = PubSubInput::connect(&Endpoint::Emulator(pubsub.address().into()), &[name]).await?;
    let (_, topic_name) = topic.url().rsplit_once('/').unwrap();
    let handlers = journal.handlers(Scribe::faithful()).await?.on_outbox(topic_name, Scribe::faithful());
    let worker = Worker::for_handlers(handlers, Config::default());
    let mut running = Running::start(worker.status(), |shutdown| worker.run(input, shutdown));
    let status = running.until("the duplicates", |status| status.skipped >= 3 && status.applied >= 3).await?;
    running.stop().await?;

    let totals: Value = journal.calls().await?.iter().map(|it| json!([it["id"], it["after"]["total"]])).collect();
    assert_eq!((totals, status.dead_letters), (json!([["2", 530], ["3", 849], ["3", 100]]), 0));
    Ok(())
}
