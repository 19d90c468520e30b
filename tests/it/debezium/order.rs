//! Which stock change wins.

use bson::doc;
use deltaline_envelope::Record;
use serde_json::json;

use super::column;
use super::connector::{Connector, flattened};
use crate::rig::{Result, Script, Store};

#[tokio::test]
async fn mysql_is_ordered_by_position_and_a_new_server_is_not_stale() -> Result<()> {
    for store in Store::each().await? {
        let mut mysql = Connector::new("mysql");
        (mysql.lsn, mysql.source_ms) = (800, 4000);
        let first = mysql.insert(json!({ "id": 1, "name": "first" }));
        (mysql.lsn, mysql.source_ms) = (1300, 3000);
        let late_commit = mysql.update(json!({ "id": 1, "name": "late commit" }));
        store.apply([first.clone(), late_commit.clone(), mysql.resend(&first)]).await?;
        assert_eq!(column(&store, "name").await?, ["1=late commit"]);

        (mysql.binlog, mysql.lsn, mysql.run) = ((2, 1), 4, 2);
        store.apply([mysql.update(json!({ "id": 1, "name": "new server" })), late_commit]).await?;
        assert_eq!(column(&store, "name").await?, ["1=new server"]);
        assert!(store.incomplete().await?.is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn positions_are_compared_only_within_a_key() -> Result<()> {
    for store in Store::each().await? {
        let mut postgres = Connector::postgres();
        let rows = [(1, 500), (2, 300), (3, 700), (4, 700), (5, 700)].map(|(id, lsn)| {
            postgres.lsn = lsn;
            postgres.insert(json!({ "id": id }))
        });
        store.apply(rows).await?;
        assert_eq!(store.count("items").await?, 5);
    }
    Ok(())
}

#[tokio::test]
async fn other_connectors_are_ordered_by_emission() -> Result<()> {
    let (store, mut other) = (Store::sqlite()?, Connector::new("sqlserver"));
    let inserts = [1, 2].map(|id| other.insert(json!({ "id": id, "name": "old" })));
    other.source_ms -= 60_000;
    let changes = [other.update(json!({ "id": 1, "name": "new" })), other.delete(2)];
    store.apply([inserts.clone(), changes, inserts].concat()).await?;
    assert_eq!(column(&store, "name").await?, ["1=new"]);
    assert!(store.incomplete().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_clock_that_went_back_puts_the_row_in_doubt_until_a_later_image() -> Result<()> {
    let (store, mut mongodb) = (Store::sqlite()?, Connector::new("mongodb"));
    store.apply([mongodb.insert(json!({ "_id": 1, "n": 1 }))]).await?;
    (mongodb.run, mongodb.emitted_ms) = (2, mongodb.emitted_ms - 30_000);
    store.apply([mongodb.set(1, json!({ "n": 2 }))]).await?;
    assert_eq!(store.incomplete().await?, ["1"]);

    mongodb.emitted_ms += 60_000;
    store.apply([mongodb.set(1, json!({ "m": 1 }))]).await?;
    assert_eq!(store.incomplete().await?, ["1"]);
    store.apply([mongodb.read(json!({ "_id": 1, "n": 2, "m": 1 }))]).await?;
    assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1, "n": 2, "m": 1 } }));
    assert!(store.incomplete().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_truncate_removes_what_came_before_it_whenever_it_arrives() -> Result<()> {
    for name in ["postgresql", "mysql"] {
        let mut source = Connector::new(name);
        let before = [1, 2].map(|id| source.insert(json!({ "id": id, "name": "before" })));
        let truncate = source.truncate();
        let after = [2, 3].map(|id| source.insert(json!({ "id": id, "name": "after" })));
        for place in [0, 1, 4] {
            for store in Store::each().await? {
                let mut records = [before.clone(), after.clone()].concat();
                records.insert(place, truncate.clone());
                store.apply(records.drain(..=place)).await?;
                store.apply(records.into_iter().chain(before.clone())).await?;
                assert_eq!(column(&store, "name").await?, ["2=after", "3=after"], "{name}, in place {place}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_old_truncate_does_not_sweep_a_table_that_is_refilled_from_a_new_server() -> Result<()> {
    let (store, mut mysql) = (Store::sqlite()?, Connector::new("mysql"));
    store.apply([mysql.insert(json!({ "id": 1, "name": "old" })), mysql.truncate()]).await?;
    store.execute("DROP TABLE items").await?;
    (mysql.binlog, mysql.source_ms) = ((2, 1), mysql.source_ms + 3_600_000);
    store.apply([mysql.read(json!({ "id": 2, "name": "new" }))]).await?;
    assert_eq!(column(&store, "name").await?, ["2=new"]);
    Ok(())
}

#[tokio::test]
async fn a_pipeline_switches_to_our_producer_and_back() -> Result<()> {
    for store in Store::each().await? {
        let (mut mongodb, mut script) = (Connector::new("mongodb"), Script::new());
        // The script emits everything at 1,000.
        mongodb.emitted_ms = -10_000;
        let stock = [1, 2].map(|id| mongodb.insert(json!({ "_id": id, "by": "debezium" })));
        store.apply(stock.clone()).await?;

        let mut ours = vec![script.read(doc! { "_id": 1, "by": "deltaline" }), script.set(1, doc! { "n": 1 })];
        ours.extend(script.markers());
        let ours: Vec<Record> = ours.into_iter().map(Into::into).collect();
        (mongodb.run, mongodb.emitted_ms, mongodb.source_ms) = (2, 10_000, mongodb.source_ms + 60_000);
        let back = [mongodb.set(1, json!({ "m": 2 })), mongodb.insert(json!({ "_id": 3 }))];
        // As a backlog, so that the snapshot's sweep comes after the switch back.
        store.apply([&ours[..], &stock[..1], &back].concat()).await?;
        let rows = json!({ "1": { "_id": 1, "by": "deltaline", "n": 1, "m": 2 }, "3": { "_id": 3 } });
        assert_eq!(store.rows("orders").await?, rows);

        store.apply([&ours[..], &stock[..1]].concat()).await?;
        assert_eq!(store.rows("orders").await?, rows);
        assert!(store.incomplete().await?.is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn flattened_records_with_only_an_lsn_are_ordered_by_it() -> Result<()> {
    let store = Store::sqlite()?;
    let record = |id, name, deleted, lsn| {
        flattened(id, json!({ "id": id, "name": name, "__deleted": deleted, "__source_lsn": lsn }))
    };
    let old = [record(1, "old", "false", 100), record(2, "old", "false", 200)];
    let new = [record(1, "new", "false", 300), record(2, "", "true", 400)];
    store.apply([old.clone(), new].concat()).await?;
    store.apply(old).await?;
    assert_eq!(column(&store, "name").await?, ["1=new"]);
    assert_eq!(store.columns("items").await?, ["id", "name", "_deltaline"]);
    Ok(())
}

#[tokio::test]
async fn flattened_records_with_no_added_field_are_deleted_by_tombstones() -> Result<()> {
    let store = Store::sqlite()?;
    let row = |id, name| flattened(id, json!({ "id": id, "name": name }));
    store.apply([row(1, "old"), row(2, "old"), row(3, "old"), row(1, "new")]).await?;
    store.apply([flattened(2, json!(null)), flattened(3, json!(null)), row(3, "again")]).await?;
    assert_eq!(column(&store, "name").await?, ["1=new", "3=again"]);
    Ok(())
}
