//! Names, typed columns, and indices that the user has made.

use deltaline_apply::sink::{Column, RowWrite, Table};
use deltaline_envelope::{ColumnType, Document, Lane, Position};
use deltaline_sinks::connect;
use serde_json::{Value, json};

use super::{commit, create, fatal, found, read, row, store, write};
use crate::rig::Result;

fn typed(key: &[&str], columns: &[(&str, &str)]) -> Result<Table> {
    let mut table = Table::named("orders");
    table.key = key.iter().map(|&name| name.into()).collect();
    for &(name, kind) in columns {
        table.columns.push(Column::new(name, if kind.is_empty() { ColumnType::Unknown } else { kind.parse()? }));
    }
    Ok(table)
}

#[tokio::test]
async fn names_that_look_alike_or_like_a_url_stay_distinct_names() -> Result<()> {
    let (store, api) = store().await?;
    let sink = connect(store.url()).await?;
    let mut tables = ["Orders", "~orders", "*", "../_all?x=1#,\"<%2F>", "Заказы 注文", "orders"].map(Table::named);
    tables[5].schema = Some("My Shop".into());
    for (number, table) in (1..).zip(&tables) {
        assert!(!sink.open(table).await?.has_rows, "{table:?}");
        create(&*sink, table, &[row(&number.to_string(), 1, Some("{}"))]).await?;
        let ids = api.search(&api.alias(&table.full_name()), json!({ "match_all": {} })).await?;
        assert!(matches!(&ids[..], [(id, _)] if *id == number.to_string()), "{table:?}: {ids:?}");
    }
    let listed = sink.tables().await?;
    assert!(listed.len() == tables.len() && tables.iter().all(|table| listed.contains(table)), "{listed:?}");
    fatal(sink.open(&Table::named("n".repeat(250))).await, "longer than 255 bytes");
    Ok(())
}

#[tokio::test]
async fn an_index_that_the_user_has_filled_is_written_only_with_leave() -> Result<()> {
    let (store, api) = store().await?;
    let (sink, mut table) = (connect(store.url()).await?, Table::named("orders"));
    api.call("PUT", &api.alias("mine"), Value::Null).await?;
    fatal(sink.open(&Table::named("mine")).await, "did not create");
    for id in ["a", "b"] {
        api.call("PUT", &format!("{}/_doc/{id}", api.index("orders")), json!({ "n": 1 })).await?;
    }
    fatal(sink.open(&table).await, "did not create");

    table.may_exist = true;
    assert!(sink.open(&table).await?.has_rows);
    let (old, new) = (row("a", 0, Some(r#"{"_id":"a","n":1}"#)), [row("a", 1, Some(r#"{"_id":"a","n":2}"#))]);
    assert_eq!(read(&*sink, &table, &new).await?, std::slice::from_ref(&old));
    connect(store.url()).await?.commit(&table, &commit([write(&new[0], Some(&old))], [])).await?;
    assert_eq!(sink.sweep(&table, &[Position::of_offset(1); Lane::COUNT]).await?, 1);
    assert_eq!(store.rows("orders").await?, json!({ "a": { "_id": "a", "n": 2 } }));
    Ok(())
}

#[tokio::test]
async fn typed_columns_stand_beside_a_document_and_stay_out_of_its_base() -> Result<()> {
    let (store, api) = store().await?;
    let (sink, table) =
        (connect(store.url()).await?, typed(&[], &[("total", "decimal(10,2)"), ("at", "timestamptz")])?);
    assert_eq!(sink.open(&table).await?.columns, table.columns);
    let cases = [
        (r#"{"_id":1,"amount":{"total":"9.50"}}"#, r#"{"total":"9.50","at":"2024-06-01T10:00:00.123456Z"}"#),
        (r#"{"_id":2,"total":{"net":10}}"#, r#"{"total":"10.00"}"#),
        (r#"{"_id":3,"total":"100.00"}"#, r#"{"total":"100.00","at":"infinity"}"#),
        (r#"{"_id":4,"total":{"misfit":true}}"#, "{}"),
    ];
    let rows: Vec<_> = (1..).zip(cases).map(|(id, (doc, _))| row(&id.to_string(), 1, Some(doc))).collect();
    let with_values = |(row, (_, values))| RowWrite { values: Some(Document::from_stored(values)), ..write(row, None) };
    sink.commit(&table, &commit(rows.iter().zip(cases).map(with_values), [])).await?;

    assert_eq!((read(&*sink, &table, &rows).await?, sink.unindexed(&table).await?), (rows, 0));
    assert_eq!(found(&api, json!({ "range": { "total": { "gt": 9.9 } } })).await?, ["2", "3"]);
    assert_eq!(found(&api, json!({ "term": { "total.keyword": "9.50" } })).await?, ["1"]);
    assert_eq!(found(&api, json!({ "range": { "at": { "gte": "2024-06-01" } } })).await?, ["1"]);
    assert_eq!(sink.open(&Table::named("orders")).await?.columns, table.columns);
    Ok(())
}

#[tokio::test]
async fn a_sql_row_is_searched_by_its_key_and_its_values() -> Result<()> {
    let (store, api) = store().await?;
    let sink = connect(store.url()).await?;
    let columns = |late| [("shop", "text"), ("n", "integer"), ("_id", "text"), ("tags", "time(3)[]"), ("late", late)];
    assert!(sink.open(&typed(&["shop", "n"], &[])?).await?.columns.is_empty() && sink.tables().await?.is_empty());
    sink.open(&typed(&["shop", "n"], &columns(""))?).await?;
    let table = typed(&["shop", "n"], &columns("double"))?;
    assert_eq!(sink.open(&table).await?.columns, table.columns);
    fatal(sink.open(&typed(&["n"], &columns(""))?).await, "whose key is");

    let rows = [
        row(r#"["a",1]"#, 1, Some(r#"{"_id":"x","tags":["10:00:00"],"late":1}"#)),
        row(r#"["a",2]"#, 1, Some(r#"{"shop":"a","n":2,"late":7}"#)),
    ];
    let computed = RowWrite { values: Some(Document::from_stored(r#"{"late":1.5}"#)), ..write(&rows[1], None) };
    sink.commit(&table, &commit([write(&rows[0], None), computed], [])).await?;
    assert_eq!(read(&*sink, &table, &rows).await?, rows);
    for (query, id) in [(json!({ "n": 1 }), 0), (json!({ "tags": "10:00:00" }), 0), (json!({ "late": 1.5 }), 1)] {
        assert_eq!(found(&api, json!({ "term": query })).await?, [rows[id].id.as_str()]);
    }
    assert_eq!(found(&api, json!({ "term": { "shop.keyword": "a" } })).await?.len(), 2);
    Ok(())
}
