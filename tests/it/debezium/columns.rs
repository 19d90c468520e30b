//! A table's columns follow the source's, or the worker stops.

use deltaline_apply::{Config, Status};
use deltaline_envelope::Record;
use serde_json::json;

use super::column;
use super::connector::Connector;
use crate::rig::{Result, Store};

async fn apply_with(store: &Store, records: &[Record], set: fn(&mut Config)) -> Result<Status> {
    let mut config = Config::default();
    set(&mut config);
    let mut feed = store.feed(config).await?;
    feed.send(records.to_vec());
    feed.finish().await
}

#[track_caller]
fn stops_with(outcome: Result<Status>, phrases: &[&str]) {
    let message = format!("{:#}", outcome.expect_err("the worker went on"));
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
}

#[tokio::test]
async fn a_new_column_is_refused_or_added() -> Result<()> {
    for store in Store::each().await? {
        let (mut postgres, refuse) = (Connector::postgres(), |config: &mut Config| config.refuse_new_columns = true);
        apply_with(&store, &[postgres.delete(9), postgres.insert(json!({ "id": 1, "name": "a" }))], refuse).await?;
        assert_eq!(store.columns("items").await?, ["id", "name", "_deltaline"]);

        let wider = [postgres.insert(json!({ "id": 2, "name": "b", "colour": "red" }))];
        stops_with(apply_with(&store, &wider, refuse).await, &["\"colour\"", "--refuse-new-columns"]);
        assert_eq!(store.columns("items").await?, ["id", "name", "_deltaline"]);
        store.apply(wider).await?;
        assert_eq!(column(&store, "colour").await?, ["1=null", "2=red"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_vanished_column_stops_the_worker_until_it_is_dropped_in_the_sink() -> Result<()> {
    for store in Store::relational().await? {
        let mut postgres = Connector::postgres();
        let old = [1, 2].map(|id| postgres.insert(json!({ "id": id, "name": "old", "colour": "red" })));
        let narrower = postgres.update(json!({ "id": 1, "name": "new" }));
        store.apply([old[0].clone()]).await?;
        for _ in 0..2 {
            stops_with(store.apply([narrower.clone()]).await, &["\"colour\"", "--keep-dropped-columns"]);
        }
        let table = if let Store::ClickHouse(_) = store { "_deltaline_rows_items" } else { "items" };
        store.execute(&format!("ALTER TABLE {table} DROP COLUMN colour")).await?;
        store.apply([narrower, old[1].clone()]).await?;
        assert_eq!(column(&store, "name").await?, ["1=new", "2=old"]);
        assert_eq!(store.columns("items").await?, ["id", "name", "_deltaline"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_vanished_column_stops_the_worker_on_elasticsearch_too() -> Result<()> {
    let (store, mut postgres) = (Store::elasticsearch().await?, Connector::postgres());
    store.apply([postgres.insert(json!({ "id": 1, "colour": "red" }))]).await?;
    stops_with(store.apply([postgres.update(json!({ "id": 1 }))]).await, &["\"colour\"", "--keep-dropped-columns"]);
    Ok(())
}

#[tokio::test]
async fn a_vanished_column_can_be_kept() -> Result<()> {
    for store in Store::each().await? {
        let mut postgres = Connector::postgres();
        let mut records = [1, 2].map(|id| postgres.insert(json!({ "id": id, "colour": "red" }))).to_vec();
        records.push(postgres.update(json!({ "id": 1 })));
        apply_with(&store, &records, |config| config.keep_dropped_columns = true).await?;
        assert_eq!(column(&store, "colour").await?, ["1=null", "2=red"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_row_from_before_a_column_was_added_does_not_make_it_vanish() -> Result<()> {
    let (store, mut postgres) = (Store::sqlite()?, Connector::postgres());
    let (old, new) = (postgres.insert(json!({ "id": 1 })), postgres.insert(json!({ "id": 2, "colour": "red" })));
    store.apply([new, old]).await?;
    assert_eq!(column(&store, "colour").await?, ["1=null", "2=red"]);
    Ok(())
}

#[tokio::test]
async fn a_column_that_is_null_at_first_gets_the_type_of_its_first_value() -> Result<()> {
    for store in Store::each().await? {
        let mut postgres = Connector::postgres();
        store.apply([postgres.insert(json!({ "id": 1, "qty": null }))]).await?;
        store.apply([(2, 9), (3, 10)].map(|(id, qty)| postgres.insert(json!({ "id": id, "qty": qty })))).await?;
        assert_eq!(column(&store, "qty").await?, ["1=null", "2=9", "3=10"]);
        assert_eq!(store.texts("SELECT CAST(max(qty) AS text) FROM items").await?, ["10"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_users_table_keeps_its_other_rows_and_columns() -> Result<()> {
    for store in Store::relational().await? {
        let price = store.column_type("numeric(12,2)");
        store
            .execute(&format!(
                "CREATE TABLE items (id int PRIMARY KEY, price {price}, body text, note text DEFAULT 'new')"
            ))
            .await?;
        store
            .execute(
                "INSERT INTO items VALUES (1, '1.00', 'a', 'mine'), (2, '2.00', 'b', 'mine'), (3, '3.00', 'c', 'mine')",
            )
            .await?;
        let mut postgres = Connector::postgres();
        let update = postgres.update(json!({ "id": 1, "price": "AeI6", "body": "__debezium_unavailable_value" }));
        store
            .apply([update, postgres.delete(2), postgres.insert(json!({ "id": 4, "price": "/w==", "body": "d" }))])
            .await?;
        let shown = column(&store, "price || ' ' || body || ' ' || note").await?;
        assert_eq!(shown, ["1=1234.50 a mine", "3=3.00 c mine", "4=-0.01 d new"]);

        let wider = [postgres.insert(json!({ "id": 5, "price": null, "body": null, "colour": "red" }))];
        stops_with(apply_with(&store, &wider, |config| config.refuse_new_columns = true).await, &["\"colour\""]);
        store.apply([postgres.truncate()]).await?;
        assert_eq!(store.count("items").await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_second_unique_constraint_is_refused_before_it_can_reject_good_rows() -> Result<()> {
    for store in Store::relational().await? {
        store.execute("CREATE TABLE items (id int PRIMARY KEY, handle text)").await?;
        store
            .execute("INSERT INTO items VALUES (1, 'z'), (2, 'y'); CREATE UNIQUE INDEX handles ON items (handle)")
            .await?;
        let mut postgres = Connector::postgres();
        let mut records =
            [(1, "x"), (2, "z")].map(|(id, handle)| postgres.update(json!({ "id": id, "handle": handle })));
        records.reverse();
        stops_with(store.apply(records.clone()).await, &["\"handles\"", "plain index"]);
        assert_eq!(store.dead_letters().await?, 0);

        store.execute("DROP INDEX handles").await?;
        store.apply(records).await?;
        assert_eq!(column(&store, "handle").await?, ["1=x", "2=z"]);
    }
    Ok(())
}
