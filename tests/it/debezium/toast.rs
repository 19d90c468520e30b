//! Large values that Postgres leaves out of an update keep what is stored.

use deltaline_envelope::Record;
use serde_json::{Map, Value, json};

use super::column;
use super::connector::Connector;
use crate::rig::{Result, Store};

const UNSENT: &str = "__debezium_unavailable_value";

#[tokio::test]
async fn a_value_survives_an_update_together_apart_and_reversed() -> Result<()> {
    let (mut postgres, body) = (Connector::postgres(), "0123456789".repeat(10_000));
    let insert = postgres.insert(json!({ "id": 1, "title": "old", "body": body }));
    let update = postgres.update(json!({ "id": 1, "title": "new", "body": UNSENT }));
    let (ordered, reversed) = ([insert.clone(), update.clone()], [update, insert]);
    for (records, together) in [(&ordered, 2), (&ordered, 1), (&reversed, 2), (&reversed, 1)] {
        for store in Store::each().await? {
            for batch in records.chunks(together) {
                store.apply(batch.to_vec()).await?;
            }
            assert!(column(&store, "title || body").await? == [format!("1=new{body}")], "{together} at a time");
            assert!(store.incomplete().await?.is_empty());
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_value_that_was_never_sent_is_null_and_the_row_incomplete() -> Result<()> {
    let (store, mut postgres) = (Store::sqlite()?, Connector::postgres());
    store.apply([postgres.update(json!({ "id": 1, "body": UNSENT }))]).await?;
    assert_eq!((column(&store, "body").await?, store.incomplete().await?), (vec!["1=null".into()], vec!["1".into()]));
    Ok(())
}

#[tokio::test]
async fn every_type_of_column_keeps_its_value() -> Result<()> {
    let base64 = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
    let columns = [
        ("bytes", json!("AP/+"), json!(base64)),
        ("bytes as base64", json!("AP_-"), json!(base64)),
        ("bytes as hex", json!("00fffe"), json!("5f5f646562657a69756d5f756e617661696c61626c655f76616c7565")),
        ("bytes[]", json!(["AP/+"]), json!([base64])),
        ("text[]", json!(["a,\"b\\", null, "NULL"]), json!([UNSENT])),
        ("integer[]", json!([1, 2]), json!(UNSENT.as_bytes())),
        ("uuid[]", json!(["6f333149-4287-127f-3204-8d8ffbba84bb"]), json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"])),
        ("json", json!(r#"{"a": "b"}"#), json!(UNSENT)),
        // hstore, as JSON and as a map.
        ("json", json!(r#"{"a":"b"}"#), json!(json!({ UNSENT: UNSENT }).to_string())),
        ("json", json!({ "a": "b" }), json!({ UNSENT: UNSENT })),
    ];
    let (mut config, mut postgres) = (deltaline_apply::Config::default(), Connector::postgres());
    let (mut whole, mut partial) = (Map::new(), Map::new());
    for (index, (kind, value, placeholder)) in columns.into_iter().enumerate() {
        let name = format!("c{index}");
        config.tables.entry("public.items".parse()?).or_default().types.insert(name.clone(), kind.parse()?);
        whole.insert(name.clone(), value);
        partial.insert(name, placeholder);
    }
    let [mut whole, mut partial] = [whole, partial].map(Value::Object);
    (whole["id"], whole["n"], partial["id"], partial["n"]) = (1.into(), 1.into(), 1.into(), 2.into());
    let records = [postgres.insert(whole), postgres.update(partial)];
    for store in Store::each().await? {
        let mut states = Vec::new();
        for record in records.clone() {
            let mut feed = store.feed(config.clone()).await?;
            feed.send([record]);
            feed.finish().await?;
            states.extend(store.cells("items").await?);
        }
        assert!(states[0].values().all(Option::is_some), "{states:?}");
        assert!(["c0", "c1", "c2"].iter().all(|name| states[0][*name].as_deref() == Some(r"\x00fffe")), "{states:?}");
        states[0].insert("n".into(), Some("2".into()));
        assert_eq!(states[0], states[1]);
    }
    Ok(())
}

/// Inserts rows 1 and 2 and changes their keys. Delivers that in order, with each key wholly before or after the
/// others, and again as a restarted Debezium would.
async fn check_moves(moves: &[(i64, i64)], expected: [&str; 2]) -> Result<()> {
    for in_first_transaction in [false, true] {
        let mut postgres = Connector::postgres();
        let mut records =
            vec![postgres.read(json!({ "id": 1, "body": "one" })), postgres.read(json!({ "id": 2, "body": "two" }))];
        postgres.in_first_transaction = in_first_transaction;
        for &(old, new) in moves {
            records.extend(postgres.rekey(old, json!({ "id": new, "body": UNSENT })));
            records.push(postgres.update(json!({ "id": new, "body": UNSENT })));
        }
        postgres.run = 2;
        let replay: Vec<Record> = records[2..].iter().map(|record| postgres.resend(record)).collect();
        let (mut ascending, mut descending) = (records.clone(), records.clone());
        ascending.sort_by(|one, other| one.key.cmp(&other.key));
        descending.sort_by(|one, other| other.key.cmp(&one.key));
        for (order, store) in
            [(records, Store::postgres().await?), (ascending, Store::sqlite()?), (descending, Store::sqlite()?)]
        {
            for run in order.chunks(4) {
                store.apply(run.to_vec()).await?;
            }
            assert_eq!(column(&store, "body").await?, expected);
            store.apply(replay.clone()).await?;
            assert_eq!(column(&store, "body").await?, expected, "replayed; first transaction: {in_first_transaction}");
            assert!(store.incomplete().await?.is_empty());
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_value_follows_a_chain_of_key_changes() -> Result<()> {
    check_moves(&[(1, 3), (3, 4), (4, 5)], ["2=two", "5=one"]).await
}

#[tokio::test]
async fn a_value_follows_its_key_when_a_long_run_of_new_rows_ends_in_an_old_one() -> Result<()> {
    let (store, mut postgres) = (Store::elasticsearch().await?, Connector::postgres());
    store.apply([-1, -2].map(|id| postgres.insert(json!({ "id": id, "body": "old" })))).await?;
    let mut config = deltaline_apply::Config::default();
    config.writers = 1.try_into()?;
    let mut feed = store.feed(config).await?;
    feed.apply(Vec::from_iter((0..2100).map(|id| postgres.insert(json!({ "id": id, "body": "new" }))))).await?;
    let mut last = Vec::from_iter(postgres.rekey(-1, json!({ "id": -3, "body": UNSENT })));
    last.push(postgres.insert(json!({ "id": -2, "body": "again" })));
    feed.apply(last).await?;
    feed.finish().await?;
    let rows = store.rows("items").await?;
    assert_eq!([&rows["-3"]["body"], &rows["-2"]["body"]], ["old", "again"]);
    assert!(store.incomplete().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn values_follow_a_swap_of_keys() -> Result<()> {
    check_moves(&[(1, 3), (2, 1), (3, 2)], ["1=two", "2=one"]).await
}
