//! A bulk request answers 200 whatever became of its items.

use bson::doc;
use deltaline_apply::sink::SinkError;
use deltaline_apply::{Config, Worker};
use serde_json::json;

use super::front::{Conduct, Front, Request};
use super::{commit, create, fatal, lane, opened, read, row, store, write};
use crate::rig::{Feed, Result, Script};

#[tokio::test]
async fn an_item_that_found_no_room_is_sent_again_alone() -> Result<()> {
    let (_store, api) = store().await?;
    let front = Front::start(&api).await?;
    let ((sink, table), rows) = (opened(&front.url).await?, ["a", "b", "c"].map(|id| row(id, 1, Some("{}"))));
    let mut faults = vec![(503, "unavailable_shards_exception"), (429, "es_rejected_execution_exception")];
    front.behave(move |request| match faults.pop_if(|_| request.writes("b")) {
        Some((status, kind)) => Conduct::FailItem("b", status, kind),
        None => Conduct::Pass,
    });
    create(&*sink, &table, &rows).await?;
    let sizes: Vec<_> = front.seen(Request::writes_rows).iter().map(|it| it.body.lines().count() / 2).collect();
    assert_eq!(sizes, [3, 1, 1]);
    assert_eq!(read(&*sink, &table, &rows).await?, rows);
    Ok(())
}

#[tokio::test]
async fn no_entry_is_written_while_a_row_is_missing_and_no_error_quotes_the_row() -> Result<()> {
    let (_store, api) = store().await?;
    let front = Front::start(&api).await?;
    let (sink, table) = opened(&front.url).await?;
    let commit = commit([write(&row("b", 1, Some(r#"{"card":"hunter2"}"#)), None)], [lane(1)]);
    let on_b =
        |conduct: fn() -> Conduct| front.behave(move |it| if it.writes("b") { conduct() } else { Conduct::Pass });

    on_b(|| Conduct::FailItem("b", 403, "cluster_block_exception"));
    let outcome = sink.commit(&table, &commit).await;
    assert!(matches!(&outcome, Err(SinkError::Unavailable(text)) if !text.contains("hunter2")), "{outcome:?}");
    on_b(|| Conduct::Fail(400, "illegal_argument_exception"));
    assert!(!fatal(sink.commit(&table, &commit).await, "illegal_argument_exception").contains("hunter2"));
    assert_eq!(sink.entries(&table, &["lane".into()]).await?, []);

    on_b(|| Conduct::Pass);
    sink.commit(&table, &commit).await?;
    assert_eq!(sink.entries(&table, &["lane".into()]).await?, [lane(1).entry]);
    Ok(())
}

#[tokio::test]
async fn a_worker_killed_during_429_and_then_503_has_acknowledged_nothing_that_is_missing() -> Result<()> {
    let ((store, api), mut script) = (store().await?, Script::new());
    let front = Front::start(&api).await?;
    let sent: Vec<_> = (0..50).map(|id| script.insert(doc! { "_id": id })).collect();
    let mut feed = Feed::start(Worker::new(deltaline_sinks::connect(&front.url).await?, Config::default()));
    feed.apply([sent[0].clone()]).await?;

    front.behave(|request| match request.writes("7") {
        true => Conduct::FailItem("7", 429, "es_rejected_execution_exception"),
        false => Conduct::Pass,
    });
    feed.send([sent[7].clone()]);
    feed.worker.until("ill health", |status| !status.is_healthy()).await?;
    front.behave(|_| Conduct::Fail(503, "cluster_block_exception"));
    feed.send(sent[1..].to_vec());
    front.wait_for(5, |_| true).await?;
    assert_eq!((feed.acked(), feed.worker.status().is_healthy()), (1, false));
    drop(feed);
    assert_eq!(store.rows("orders").await?, json!({ "0": { "_id": 0 } }));

    let status = store.apply(sent[1..].to_vec()).await?;
    assert_eq!((store.count("orders").await?, status.dead_letters, status.broken_lanes), (50, 0, 0));
    Ok(())
}

#[tokio::test]
async fn requests_are_bounded_in_bytes_and_shrink_to_what_the_server_takes() -> Result<()> {
    let (_store, api) = store().await?;
    let front = Front::start(&api).await?;
    let (sink, table) = opened(&front.url).await?;
    let sized = |id: &str, bytes| row(id, 1, Some(&format!(r#"{{"text":"{}"}}"#, " ".repeat(bytes))));
    let rows: Vec<_> = (0..12).map(|id| sized(&id.to_string(), 500_000)).collect();
    let too_large = |request: &Request| request.body.len() > 2_000_000;
    front.behave(move |request| if too_large(request) { Conduct::Fail(413, "") } else { Conduct::Pass });
    create(&*sink, &table, &rows).await?;
    let sizes: Vec<_> = front.seen(too_large).iter().map(|request| request.body.len()).collect();
    assert!(!sizes.is_empty() && sizes.iter().all(|&bytes| bytes <= 5 << 20), "{sizes:?}");
    assert!(read(&*sink, &table, &rows).await? == rows);

    let ids: Vec<_> = rows.iter().map(|row| row.id.clone()).collect();
    assert!(matches!(sink.rows(&table, &ids, 1_000_000).await, Err(SinkError::TooLarge)));
    assert!(matches!(create(&*sink, &table, &[sized("huge", 2_100_000)]).await, Err(SinkError::Rejected(_))));
    Ok(())
}
