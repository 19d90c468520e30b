//! What a search sees, and what the worker gets back.

use std::time::Duration;

use bson::doc;
use deltaline_apply::sink::Row;
use deltaline_envelope::{Lane, Position};
use serde_json::{Value, json};

use super::{commit, create, found, has, opened, read, row, store, write};
use crate::rig::{Result, Script, unnumbered};

#[tokio::test]
async fn a_delete_holds_after_gc_deletes_and_no_query_sees_its_tombstone() -> Result<()> {
    let ((store, api), mut script) = (store().await?, Script::new());
    let (gone, kept) = (script.insert(doc! { "_id": 1, "n": 5 }), script.insert(doc! { "_id": 2, "n": 7, "old": 1 }));
    store.apply([gone.clone(), kept]).await?;
    api.call("PUT", &format!("{}/_settings", api.index("orders")), json!({ "index.gc_deletes": "0ms" })).await?;
    store.apply([script.delete(1), script.update(2, doc! { "updatedFields": {}, "removedFields": ["old"] })]).await?;
    api.refresh(&api.index("orders")).await?;
    assert_eq!(store.apply([unnumbered(&gone)]).await?.skipped, 1);

    assert_eq!(store.rows("orders").await?, json!({ "2": { "_id": 2, "n": 7 } }));
    assert_eq!((store.count("orders").await?, found(&api, has("old")).await?.len()), (1, 0));
    let by_n = json!({ "aggs": { "by_n": { "terms": { "field": "n", "missing": 0 } } } });
    let reply = api.call("POST", &format!("{}/_search", api.alias("orders")), by_n).await?;
    assert_eq!(reply["aggregations"]["by_n"]["buckets"], json!([{ "key": 7, "doc_count": 1 }]));
    Ok(())
}

#[tokio::test]
async fn every_document_and_id_reads_back_byte_for_byte() -> Result<()> {
    let (store, api) = store().await?;
    let (sink, table) = opened(store.url()).await?;
    let deep = format!(r#"{{"_id":1,"deep":{}1{}}}"#, r#"{"a":"#.repeat(150), "}".repeat(150));
    let searchable = [
        r#"{"_id":1.0,"n":1,"big":9223372036854775807,"zero":-0.0,"d":1e300,"one":1.0,"e":{},"l":[],"no":null}"#,
        r#"{"_id":{"b":1,"a":[2.50]},"n":1,"text":"\u0000\n\"é\u00e9","z":1,"y":2}"#,
        r#"{"_id":"x","n":1,"_source":1,"_index":"i","_routing":"r","_deltaline":{"deleted":1},"_seq_no.x":1}"#,
        r#"{"n":1,"_id":"last"}"#,
        "{ \"_id\": 1,\n\"n\": 1, \"spaced\": [1,\n2] }",
    ];
    let others = [r#"{"_id":1}"#, "{}", r#"{"_id":1,"twice":1,"twice":2}"#, r#"{"_id":1,"":1,".":2}"#, &deep];
    let long = "я".repeat(256);
    let ids = [&long, &format!("{long}1"), &format!("{long}2"), "", "a/b?c#d", "\0", "007", "\"\\\"\"", "_all", "AAAA"];
    let rows: Vec<_> =
        ids.iter().zip(searchable.iter().chain(&others)).map(|(id, doc)| row(id, 1, Some(doc))).collect();
    create(&*sink, &table, &rows).await?;
    assert_eq!(read(&*sink, &table, &rows).await?, rows);
    assert_eq!(found(&api, json!({ "term": { "n": 1 } })).await?.len(), searchable.len());
    assert_eq!(store.count("orders").await?, rows.len() as u64);
    assert_eq!(read(&*opened(store.url()).await?.0, &table, &rows).await?, rows);

    let mut listed = Vec::new();
    while let page @ [_, ..] = &sink.scan(&table, listed.last(), 3).await?[..] {
        listed.extend(page.iter().map(|(id, _)| id.clone()));
    }
    let mut expected: Vec<_> = rows.into_iter().map(|row| row.id).collect();
    listed.sort();
    expected.sort();
    assert_eq!(listed, expected);
    Ok(())
}

#[tokio::test]
async fn a_document_that_was_edited_by_hand_is_no_base() -> Result<()> {
    let ((store, api), mut script) = (store().await?, Script::new());
    store.apply([script.insert(doc! { "_id": 1, "n": 1 })]).await?;
    api.call("POST", &format!("{}/_update/1", api.alias("orders")), json!({ "doc": { "n": 2 } })).await?;
    store.apply([script.set(1, doc! { "m": 1 })]).await?;
    assert_eq!(store.incomplete().await?, ["1"]);
    store.apply([script.replace(doc! { "_id": 1, "n": 1, "m": 1 })]).await?;
    assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1, "n": 1, "m": 1 } }));
    assert!(store.incomplete().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn only_old_complete_and_unchanged_tombstones_are_purged() -> Result<()> {
    let (store, _) = store().await?;
    let (sink, table) = opened(store.url()).await?;
    let [purged, revived, mut incomplete] = ["a", "b", "c"].map(|id| row(id, 1, None));
    incomplete.bookkeeping.missed = Some(Position::of_offset(9));
    let all = [purged.clone(), revived.clone(), incomplete.clone(), row("d", 1, Some("{}"))];
    create(&*sink, &table, &all).await?;
    assert_eq!(sink.scan(&table, None, 10).await?, [(all[3].id.clone(), all[3].bookkeeping.clone())]);
    assert_eq!(sink.incomplete(&table, None, 10).await?, [(incomplete.id.clone(), write(&incomplete, None).key)]);
    assert_eq!(sink.old_tombstones(&table, Duration::from_hours(1), 10).await?, []);
    assert_eq!(sink.old_tombstones(&table, Duration::ZERO, 1).await?, [purged]);
    let old = sink.old_tombstones(&table, Duration::ZERO, 10).await?;
    assert_eq!(old, all[..2]);

    let live = row("b", 2, Some("{}"));
    opened(store.url()).await?.0.commit(&table, &commit([write(&live, Some(&revived))], [])).await?;
    sink.purge(&table, &old).await?;
    assert_eq!(read(&*sink, &table, &all).await?, [live, incomplete, all[3].clone()]);
    Ok(())
}

#[tokio::test]
async fn a_sweep_keeps_to_each_lanes_floor_and_lists_go_past_one_page() -> Result<()> {
    let (store, api) = store().await?;
    let (sink, table) = opened(store.url()).await?;
    let in_lane = |number: u64| {
        let mut row = row(&format!("{number:04}"), 1 + number / 3, Some("{}"));
        row.bookkeeping.lane = [Lane(0), Lane(16), Lane(255)][number as usize % 3];
        row
    };
    let rows: Vec<Row> = (0..1500).map(in_lane).collect();
    create(&*sink, &table, &rows).await?;
    assert_eq!(sink.scan(&table, Some(&rows[99].id), 1300).await?.last().map(|last| &last.0), Some(&rows[1399].id));

    let mut below = [Position::default(); Lane::COUNT];
    (below[0], below[255]) = (Position::of_offset(11), Position::of_offset(301));
    assert_eq!(sink.sweep(&table, &below).await?, 310);
    let count = api.call("GET", &format!("{}/_count", api.alias("orders")), Value::Null).await?;
    assert_eq!(count["count"], 1190);
    Ok(())
}
