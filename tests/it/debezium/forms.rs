//! The shapes in which stock records come.

use deltaline_envelope::{Notice, Record};
use deltaline_testkit::Scratch;
use serde_json::{Value, json};

use super::connector::{Connector, edit};
use super::{column, reasons};
use crate::rig::{Deltaline, Result, Store};

async fn apply_file(store: &Store, text: &str, flags: &[&str]) -> Result<()> {
    let folder = Scratch::new()?;
    folder.write("events", text)?;
    Deltaline::new(&folder, ["apply", "--from", "events", "--to", store.url()]).with(flags).succeeds().await.map(drop)
}

fn lines(records: &[Record]) -> String {
    records.iter().map(|record| record.to_line() + "\n").collect()
}

#[tokio::test]
async fn the_wrapper_is_recognised_in_each_message() -> Result<()> {
    let (store, mut postgres) = (Store::sqlite()?, Connector::postgres());
    let price = json!({ "field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": "2" } });
    let row = json!({ "field": "after", "type": "struct", "fields": [{ "field": "id", "type": "int32" }, price] });
    let wrap = |record: Record| Record {
        key: record.key.as_ref().map(|key| format!(r#"{{"schema":{{"type":"struct"}},"payload":{key}}}"#)),
        ..edit(&record, |it| *it = json!({ "schema": { "type": "struct", "fields": [row] }, "payload": it }))
    };
    let mut change = |id, price| postgres.update(json!({ "id": id, "price": price }));
    let records = [wrap(change(1, "AQ==")), change(1, "AeI6"), change(2, "AQ=="), wrap(change(2, "/w=="))];
    store.apply(records).await?;
    assert_eq!(column(&store, "price").await?, ["1=1234.50", "2=-0.01"]);
    Ok(())
}

#[tokio::test]
async fn what_is_no_change_is_counted_and_makes_no_table() -> Result<()> {
    let (store, mut postgres) = (Store::sqlite()?, Connector::postgres());
    let bare = |value: Value| Record { value: value.to_string().into(), ..Record::default() };
    let mut records = vec![
        Record { value: "".into(), ..postgres.delete(1) },
        bare(json!({ "ts_ms": 1 })),
        bare(json!({ "status": "BEGIN", "id": "7:1", "event_count": null, "data_collections": null, "ts_ms": 1 })),
        bare(json!({ "source": { "db": "shop" }, "databaseName": "shop", "ddl": "drop table a", "tableChanges": [] })),
        bare(
            json!({ "op": "m", "source": { "connector": "postgresql" }, "message": { "prefix": "a", "content": "" } }),
        ),
    ];
    for (table, row) in [
        ("debezium_heartbeat", json!({ "id": 1, "ts": 5 })),
        ("debezium_signal", json!({ "id": "a", "type": "log", "data": "{}" })),
        ("signals", json!({ "id": "b", "type": "execute-snapshot", "data": "{}" })),
    ] {
        postgres.table = table;
        records.push(postgres.insert(row));
    }
    let status = store.apply(records).await?;
    let once = [Notice::Tombstone, Notice::Transaction, Notice::SchemaChange, Notice::LogMessage].map(|it| (it, 1));
    assert_eq!(status.notices, once.into_iter().chain([(Notice::Heartbeat, 2), (Notice::Signal, 2)]).collect());
    let tables =
        store.texts(r"SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB '_deltaline*'").await?;
    assert_eq!((tables.len(), status.dead_letters), (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_table_that_is_only_called_signals_lands() -> Result<()> {
    let (store, mut postgres) = (Store::sqlite()?, Connector::postgres());
    postgres.table = "signals";
    store.apply(["a", "door-open"].map(|id| postgres.insert(json!({ "id": id, "type": "buy", "data": "x" })))).await?;
    assert_eq!(store.count("signals").await?, 2);
    Ok(())
}

#[tokio::test]
async fn an_after_of_only_the_changed_fields_is_refused_or_applied_as_a_delta() -> Result<()> {
    let mut mongodb = Connector::new("mongodb");
    let insert = mongodb.insert(json!({ "_id": 1, "name": "a", "ship": { "city": "x", "zip": 1 } }));
    let file = lines(&[insert, mongodb.update_with(1, json!({ "after": r#"{"ship.city": "y"}"# }))]);
    let rows = |city| json!({ "1": { "_id": 1, "name": "a", "ship": { "city": city, "zip": 1 } } });

    let store = Store::sqlite()?;
    apply_file(&store, &file, &[]).await?;
    assert!(reasons(&store).await?.contains("--partial-after"));
    assert_eq!((store.rows("orders").await?, store.incomplete().await?), (rows("x"), vec!["1".into()]));

    let store = Store::sqlite()?;
    apply_file(&store, &file, &["--partial-after"]).await?;
    assert_eq!((store.rows("orders").await?, store.dead_letters().await?), (rows("y"), 0));
    Ok(())
}

#[tokio::test]
async fn a_change_with_no_key_names_the_settings_and_lands_with_one() -> Result<()> {
    let (store, mut postgres) = (Store::sqlite()?, Connector::postgres());
    let [one, two] = [1, 2].map(|id| postgres.insert(json!({ "id": id, "name": "a" })));
    // Debezium Server's ordering key for a null key.
    let file = lines(&[one, two, postgres.delete(2)].map(|it| Record { key: Some("default".into()), ..it }));
    apply_file(&store, &file, &[]).await?;
    let reasons = reasons(&store).await?;
    assert!(["ordering.enabled", "message.key.columns", "--key"].iter().all(|it| reasons.contains(it)), "{reasons}");
    assert_eq!((store.count("items").await?, store.dead_letters().await?), (0, 3));

    apply_file(&store, &file, &["--key", "id"]).await?;
    assert_eq!(column(&store, "name").await?, ["1=a"]);
    Ok(())
}

#[tokio::test]
async fn bare_envelopes_are_read_on_lines_pretty_printed_and_in_a_list() -> Result<()> {
    let (mut postgres, mut mongodb) = (Connector::postgres(), Connector::new("mongodb"));
    let records = [
        postgres.insert(json!({ "id": 1, "name": "old", "tags": [{ "a": "}" }] })),
        postgres.update(json!({ "id": 1, "name": "new", "tags": [{ "a": 1 }] })),
        mongodb.insert(json!({ "_id": 7, "n": 1 })),
    ];
    let values = records.map(|record| serde_json::from_slice::<Value>(&record.value).unwrap());
    let on_lines: String = values.iter().map(|it| format!("{it}\n")).collect();
    let pretty: String = values.iter().map(|it| format!("{it:#}\n\n")).collect();
    let unindented = pretty.lines().map(str::trim).collect::<Vec<_>>().join("\r\n");
    for file in [
        on_lines.replace('\n', "\r"),
        on_lines,
        pretty,
        unindented,
        format!("{:#}", json!(values)),
        json!(values).to_string(),
    ] {
        let store = Store::sqlite()?;
        apply_file(&store, &file, &["--key", "id"]).await?;
        assert_eq!(reasons(&store).await?, "", "{file}");
        assert_eq!(column(&store, "name").await?, ["1=new"]);
        assert_eq!(store.rows("orders").await?, json!({ "7": { "_id": 7, "n": 1 } }));
    }
    Ok(())
}

#[tokio::test]
async fn the_config_file_holds_keys_types_and_switches() -> Result<()> {
    let (store, folder, mut postgres) = (Store::sqlite()?, Scratch::new()?, Connector::postgres());
    let rows = [json!({ "id": 1, "price": "AQ==", "colour": "red" }), json!({ "id": 1, "price": "AeI6" })];
    let file = lines(&rows.map(|row| Record { key: None, ..postgres.update(row) }));
    let config = "keep_dropped_columns = true\nrefuse_new_columns = false\n\
                  [tables.'public.items']\nkey = ['id']\ntypes = { price = 'decimal(12,2)' }";
    apply_file(&store, &file, &["--config", &folder.write("config.toml", config)?.to_string_lossy()]).await?;
    assert_eq!(column(&store, "price").await?, ["1=1234.50"]);
    assert_eq!(column(&store, "colour").await?, ["1=null"]);
    Ok(())
}

#[tokio::test]
async fn bytes_that_a_schema_calls_a_string_are_not_taken_for_base64() -> Result<()> {
    let (store, mut postgres) = (Store::sqlite()?, Connector::postgres());
    store.execute("CREATE TABLE items (id int PRIMARY KEY, scan blob)").await?;
    let row = json!({ "field": "after", "type": "struct", "fields": [{ "field": "scan", "type": "string" }] });
    let wrap = |it: &mut Value| *it = json!({ "schema": { "type": "struct", "fields": [row] }, "payload": it });
    store.apply([edit(&postgres.insert(json!({ "id": 1, "scan": "00ff" })), wrap)]).await?;
    assert!(reasons(&store).await?.contains("hex or base64"));
    assert_eq!(store.count("items").await?, 0);
    Ok(())
}
