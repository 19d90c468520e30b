//! Stock records as Debezium Server publishes them: the key as ordering key, and the headers as attributes.

use deltaline_envelope::Record;
use deltaline_testkit::services::Message;
use deltaline_testkit::{PubSub, Scratch};
use serde_json::json;

use super::connector::{Connector, flattened};
use super::{column, reasons};
use crate::rig::{Deltaline, PATIENCE, Result, Store, until};

/// Runs a worker over the records until `has_landed`.
async fn check(records: Vec<Record>, has_landed: impl AsyncFn(&Store) -> Result<bool>) -> Result<()> {
    let (pubsub, store, folder) = (PubSub::shared().await?, Store::postgres().await?, Scratch::new()?);
    let topic = pubsub.topic().await?;
    for Record { key, value, headers, .. } in records {
        let message = Message::new(key.unwrap_or("default".into()), value);
        topic.publish(&Message { attributes: headers.into_iter().collect(), ..message }).await?;
    }
    let arguments = ["apply", "--from", topic.subscription().url(), "--to", store.url()];
    let mut worker = Deltaline::new(&folder, arguments).emulator(pubsub.address()).spawn()?;
    until("the records to land", async || {
        worker.ensure_running()?;
        has_landed(&store).await
    })
    .await?;
    worker.terminate(PATIENCE).await?;
    assert_eq!(reasons(&store).await?, "");
    Ok(())
}

#[tokio::test]
async fn envelopes_land_with_their_keys_and_headers() -> Result<()> {
    let (mut postgres, mut mongodb) = (Connector::postgres(), Connector::new("mongodb"));
    let mut records = vec![postgres.insert(json!({ "id": 9, "body": "gone" })), postgres.truncate()];
    records.push(postgres.insert(json!({ "id": 1, "body": "large" })));
    records.extend(postgres.rekey(1, json!({ "id": 2, "body": "__debezium_unavailable_value" })));
    records.extend([1, 2].map(|id| mongodb.insert(json!({ "_id": id, "n": 1 }))));
    let delete = mongodb.delete(2);
    records.extend([delete.clone(), Record { value: "".into(), ..delete }, mongodb.set(1, json!({ "n": 2 }))]);
    check(records, async |store| {
        Ok(store.rows("orders").await? == json!({ "1": { "_id": 1, "n": 2 } })
            && store.count("items").await? == 1
            && column(store, "body").await? == ["2=large"])
    })
    .await
}

#[tokio::test]
async fn flattened_records_land() -> Result<()> {
    let record = |id, name, deleted, lsn| {
        let row = json!({
            "id": id, "name": name, "__deleted": deleted, "__source_lsn": lsn,
            "__source_schema": "public", "__source_table": "items",
        });
        flattened(id, row)
    };
    let records = vec![
        record(1, "a", "false", 1),
        record(2, "b", "false", 2),
        record(2, "", "true", 3),
        record(1, "c", "false", 4),
    ];
    check(records, async |store| Ok(store.count("items").await? == 1 && column(store, "name").await? == ["1=c"])).await
}

#[tokio::test]
async fn a_flattened_record_that_names_no_table_takes_the_name_of_its_topic() -> Result<()> {
    let records = vec![flattened(1, json!({ "id": 1, "name": "a", "__deleted": "false" }))];
    let filled = "SELECT relname::text FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid \
                  WHERE attname = 'name' AND relkind = 'r' \
                  AND relname IN (SELECT target FROM _deltaline_entries)";
    check(records, async |store| {
        let tables = if store.count("_deltaline_entries").await? > 0 { store.texts(filled).await? } else { Vec::new() };
        Ok(tables.len() == 1 && store.count(&tables[0]).await? == 1)
    })
    .await
}
