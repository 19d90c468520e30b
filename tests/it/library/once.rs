//! Each change takes effect once, and in order for its key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bson::doc;
use deltaline_apply::Config;
use deltaline_envelope::{Message, Record};
use serde_json::{Value, json};

use super::journal::{Act, Journal, Scribe, run, writers};
use crate::rig::{Result, Script, unnumbered, until};

const IDS: std::ops::Range<i32> = 10..40;

/// Counts each document from 0 to 4.
fn counting(script: &mut Script) -> Vec<Message> {
    let mut messages: Vec<_> = IDS.map(|id| script.insert(doc! { "_id": id, "n": 0 })).collect();
    messages.extend((1..5).flat_map(|n| IDS.map(move |id| (id, n))).map(|(id, n)| script.set(id, doc! { "n": n })));
    messages
}

async fn assert_counted_once(journal: &Journal) -> Result<()> {
    let state = |id, n| if n < 0 { Value::Null } else { json!({ "_id": id, "n": n }) };
    let steps = IDS.flat_map(|id| (0..5).map(move |n| json!([state(id, n - 1), state(id, n)])));
    assert_eq!(journal.pick(&["before", "after"]).await?, steps.collect::<Value>());
    assert_eq!(journal.0.dead_letters().await?, 0);
    Ok(())
}

#[tokio::test]
async fn two_workers_that_both_get_every_message() -> Result<()> {
    let messages = counting(&mut Script::new());
    let numbered: Vec<Record> = messages.iter().cloned().map(Into::into).collect();
    for records in [numbered, messages.iter().map(unnumbered).collect()] {
        let journal = Journal::new().await?;
        let mut one = journal.feed(Scribe::faithful(), writers(2)).await?;
        let mut other = journal.feed(Scribe::faithful(), writers(3)).await?;
        for chunk in records.chunks(20) {
            tokio::try_join!(one.apply(chunk.to_vec()), other.apply(chunk.to_vec()))?;
        }
        tokio::try_join!(one.finish(), other.finish())?;
        assert_counted_once(&journal).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_producer_that_sends_its_changes_again_under_new_numbers() -> Result<()> {
    let (journal, mut script) = (Journal::new().await?, Script::new());
    let messages = counting(&mut script);
    journal.apply(messages[..100].to_vec()).await?;
    script.restart(&messages[..50]);
    let status = journal.apply(messages[50..].iter().map(|message| script.resend(message))).await?;
    assert_eq!((status.skipped, status.applied), (50, 50));
    assert_counted_once(&journal).await
}

#[tokio::test]
async fn a_worker_that_is_aborted_in_the_middle_of_a_batch() -> Result<()> {
    let (journal, messages) = (Journal::new().await?, counting(&mut Script::new()));
    let hangs = Arc::new(AtomicBool::new(false));
    let (flag, fatal) = (hangs.clone(), messages[100].header.position);
    let scribe = Scribe::acting(move |change| match change.position == Some(fatal) {
        true => {
            flag.store(true, Ordering::SeqCst);
            Act::Hang
        }
        false => Act::Succeed,
    });
    let mut feed = journal.feed(scribe, writers(1)).await?;
    feed.apply(messages[..40].to_vec()).await?;
    feed.send(messages[40..].to_vec());
    until("the handler to hang", async || Ok(hangs.load(Ordering::SeqCst))).await?;
    let acked = feed.acked();
    drop(feed);
    assert!(acked <= 100 && journal.calls().await?.len() == acked, "{acked} are acknowledged");

    journal.apply(messages).await?;
    assert_counted_once(&journal).await
}

#[tokio::test]
async fn consumers_that_share_a_database_each_get_every_change() -> Result<()> {
    let (journal, message) = (Journal::new().await?, Script::new().insert(doc! { "_id": 1 }));
    for consumer in ["billing", "search", "billing"] {
        let inbox = deltaline_sinks::postgres::PostgresInbox::connect(journal.0.url(), consumer).await?;
        run(Journal::route(inbox, &Scribe::faithful()), [message.clone()]).await?;
    }
    let calls = journal.calls().await?;
    assert!(calls.len() == 2 && calls[0] == calls[1], "{calls:?}");
    Ok(())
}

#[tokio::test]
async fn a_duplicate_older_than_the_retention_meets_the_horizon() -> Result<()> {
    let (journal, mut script) = (Journal::new().await?, Script::new());
    let old = [script.insert(doc! { "_id": 1, "n": 0 }), script.set(1, doc! { "n": 1 })].map(|it| unnumbered(&it));
    journal.apply(old.clone()).await?;
    assert_eq!(journal.0.count("_deltaline_inbox").await?, 2, "keys go only once they were stored long ago");

    let brief = journal.inbox().await?.with_retention(Duration::ZERO);
    run(Journal::route(brief, &Scribe::faithful()), old.clone()).await?;
    assert_eq!(journal.0.count("_deltaline_inbox").await?, 0);

    let new = unnumbered(&script.set(1, doc! { "n": 2 }));
    let mut feed = journal.feed(Scribe::faithful(), Config::default()).await?;
    feed.send(old.into_iter().chain([new]));
    assert_eq!(feed.finish().await?.skipped, 2);
    assert_eq!(journal.pick(&["op"]).await?, json!([["Create"], ["Update"], ["Update"]]));
    Ok(())
}
