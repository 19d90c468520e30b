//! Handlers that fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use bson::doc;
use deltaline_apply::Error;
use deltaline_apply::handler::Decision;
use deltaline_envelope::{Message, Op};
use serde_json::json;

use super::journal::{Act, Journal, Scribe, lane_of, run, writers};
use crate::rig::{Result, Script, until};

/// Inserts the documents 1 to 3, and then updates each.
fn three_documents() -> Vec<Message> {
    let mut script = Script::new();
    let mut messages: Vec<_> = (1..=3).map(|id| script.insert(doc! { "_id": id, "n": 0 })).collect();
    messages.extend((1..=3).map(|id| script.set(id, doc! { "n": 1 })));
    messages
}

fn on_the_insert_of_2(act: impl Fn(u32) -> Act + Send + Sync + 'static) -> Scribe {
    Scribe::acting(move |it| if (it.id.as_str(), it.op) == ("2", Op::Create) { act(it.attempt) } else { Act::Succeed })
}

async fn assert_only_that_insert_is_dead(journal: &Journal, reason: &str) -> Result<()> {
    let others = json!([["1", "Create"], ["1", "Update"], ["2", "Update"], ["3", "Create"], ["3", "Update"]]);
    assert_eq!(journal.pick(&["id", "op"]).await?, others);
    assert_eq!(journal.calls().await?[2]["before"], json!({ "_id": 2, "n": 0 }), "the base goes on");
    let reasons = journal.reasons().await?;
    assert!(reasons.len() == 1 && reasons[0].contains(reason), "{reasons:?}");
    Ok(())
}

#[tokio::test]
async fn an_error_or_a_panic_that_passes_loses_nothing() -> Result<()> {
    let journal = Journal::new().await?;
    let scribe = on_the_insert_of_2(|attempt| match attempt {
        1 => Act::Fail,
        2 => Act::Panic,
        _ => Act::Succeed,
    });
    assert_eq!(run(journal.handlers(scribe).await?, three_documents()).await?.dead_letters, 0);
    let (create, update) = ("Create", "Update");
    let expected = json!([[create, 1], [update, 1], [create, 3], [update, 1], [create, 1], [update, 1]]);
    assert_eq!(journal.pick(&["op", "attempt"]).await?, expected);
    Ok(())
}

#[tokio::test]
async fn one_that_stays_becomes_a_dead_letter() -> Result<()> {
    let acts: [(fn() -> Act, _); 3] = [
        (|| Act::Fail, "failed: out of stock"),
        (|| Act::Panic, "panicked: a bug in the handler"),
        (|| Act::Run(vec!["SELECT 1 / 0"]), "division by zero"),
    ];
    for (act, reason) in acts {
        let (journal, attempts) = (Journal::new().await?, Arc::new(AtomicU32::new(0)));
        let count = attempts.clone();
        let scribe = on_the_insert_of_2(move |_| {
            count.fetch_add(1, SeqCst);
            act()
        });
        assert_eq!(run(journal.handlers(scribe).await?, three_documents()).await?.dead_letters, 1);
        assert_eq!(attempts.load(SeqCst), 3);
        assert_only_that_insert_is_dead(&journal, reason).await?;
    }
    Ok(())
}

#[tokio::test]
async fn so_does_a_call_that_is_stuck_in_a_statement() -> Result<()> {
    let scribe = on_the_insert_of_2(|_| Act::Run(vec!["SELECT pg_sleep(600)"])).deciding(Decision::DeadLetter);
    let journal = Journal::new().await?;
    run(journal.handlers(scribe).await?.timeout(Duration::from_secs(5)), three_documents()).await?;
    assert_only_that_insert_is_dead(&journal, "did not return within 5s").await
}

#[tokio::test]
async fn a_swallowed_sql_error_is_not_blamed_on_the_next_change() -> Result<()> {
    let journal = Journal::new().await?;
    let scribe = on_the_insert_of_2(|_| Act::Swallow("SELECT 1 / 0")).deciding(Decision::DeadLetter);
    run(journal.handlers(scribe).await?, three_documents()).await?;
    assert_only_that_insert_is_dead(&journal, "went on after a statement had failed").await
}

#[tokio::test]
async fn other_keys_go_on_for_as_long_as_one_is_retried() -> Result<()> {
    let (journal, is_cured) = (Journal::new().await?, Arc::new(AtomicBool::new(false)));
    let cure = is_cured.clone();
    let scribe = on_the_insert_of_2(move |_| if cure.load(SeqCst) { Act::Succeed } else { Act::Fail });
    // The messages behind the retried one must not be taken for those after a gap.
    let mut config = writers(1);
    config.gap_wait = Duration::ZERO;
    let mut feed = journal.feed(scribe.deciding(Decision::RetryAfter(Duration::from_millis(50))), config).await?;
    assert!(lane_of(2) != lane_of(1) && lane_of(2) != lane_of(3));
    for (messages, acked) in three_documents().chunks(3).zip([2, 4]) {
        feed.send(messages.to_vec());
        until("the other keys", async || Ok(feed.acked() == acked)).await?;
    }
    assert_eq!(journal.pick(&["id"]).await?, json!([["1"], ["1"], ["3"], ["3"]]));

    is_cured.store(true, SeqCst);
    assert_eq!(feed.finish().await?.broken_lanes, 0);
    let calls = journal.calls().await?;
    assert_eq!((calls.len(), &calls[3]["before"]), (6, &calls[2]["after"]));
    Ok(())
}

#[tokio::test]
async fn a_shutdown_does_not_wait_for_a_retry() -> Result<()> {
    let journal = Journal::new().await?;
    let scribe = on_the_insert_of_2(|_| Act::Fail).deciding(Decision::RetryAfter(Duration::MAX));
    let mut feed = journal.feed(scribe, writers(1)).await?;
    feed.send(three_documents());
    until("the other keys", async || Ok(feed.acked() == 4)).await?;
    assert_eq!(feed.worker.stop().await?.applied, 4);
    assert_eq!(journal.apply(three_documents()).await?.applied, 2);
    Ok(())
}

#[tokio::test]
async fn a_stop_keeps_the_change_for_the_next_worker() -> Result<()> {
    let (journal, scribe) = (Journal::new().await?, on_the_insert_of_2(|_| Act::Fail).deciding(Decision::Stop));
    let error = run(journal.handlers(scribe).await?, three_documents()).await.unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(Error::Stopped { reason, .. }) if reason.contains("out of stock")));
    journal.apply(three_documents()).await?;
    assert_eq!((journal.calls().await?.len(), journal.0.dead_letters().await?), (6, 0));
    Ok(())
}

#[tokio::test]
async fn a_deadlock_between_writers_is_no_failure_and_does_not_recur() -> Result<()> {
    let journal = Journal::new().await?;
    let tables = "CREATE TABLE a AS SELECT 0 AS n; CREATE TABLE b AS SELECT 0 AS n; CREATE SEQUENCE arrivals";
    journal.0.execute(tables).await?;
    // Each writer takes one row, waits until the other has begun too, and then wants the other's.
    const MEET: &str = "DO $$ BEGIN PERFORM nextval('arrivals');
        WHILE (SELECT last_value FROM arrivals) < 2 LOOP PERFORM pg_sleep(0.01); END LOOP; END $$";
    const BUMP: [&str; 2] = ["UPDATE a SET n = n + 1", "UPDATE b SET n = n + 1"];
    let scribe = Scribe::acting(|change| {
        let writer = deltaline_envelope::Lane::of(change.id).index() % 2;
        Act::Run(vec![BUMP[writer], MEET, BUMP[1 - writer]])
    });
    let mut feed = journal.feed(scribe.deciding(Decision::Stop), writers(2)).await?;
    let (mut script, ids) = (Script::new(), [0, 1].map(|writer| (1..).find(|&id| lane_of(id).index() % 2 == writer)));
    feed.apply(ids.map(|id| script.insert(doc! { "_id": id }))).await?;
    let arrivals = async || journal.0.texts("SELECT last_value::text FROM arrivals").await;
    assert_eq!(arrivals().await?, ["3"], "one of the two was the victim, and ran again");

    for n in 0..20 {
        feed.apply(ids.map(|id| script.set(id.unwrap(), doc! { "n": n }))).await?;
    }
    assert_eq!(arrivals().await?, ["43"]);
    assert_eq!(journal.0.texts("SELECT n::text FROM a UNION ALL SELECT n::text FROM b").await?, ["42", "42"]);
    Ok(())
}

#[tokio::test]
async fn a_change_that_fails_when_its_batch_runs_again_displaces_no_later_one() -> Result<()> {
    let (journal, mut script, is_down) = (Journal::new().await?, Script::new(), Arc::new(AtomicBool::new(false)));
    let scribe = Scribe::acting(move |it| match (it.op, it.attempt) {
        (Op::Update, 1) if !is_down.swap(true, SeqCst) => Act::Fail,
        (Op::Create, 1) if is_down.load(SeqCst) => Act::Fail,
        _ => Act::Succeed,
    });
    run(journal.handlers(scribe).await?, [script.insert(doc! { "_id": 1 }), script.set(1, doc! { "n": 1 })]).await?;
    assert_eq!(journal.pick(&["op", "attempt"]).await?, json!([["Create", 2], ["Update", 2]]));
    Ok(())
}
