//! Every value that MongoDB allows gets through, by the documented mapping.

use bson::oid::ObjectId;
use bson::{Bson, DateTime, RawDocumentBuf, bson, doc, rawdoc};
use serde_json::{Value, json};

use crate::rig::{Pipeline, Result, Store};

#[tokio::test]
async fn extreme_dates_and_numbers_land_exactly_among_plain_documents() -> Result<()> {
    let date = |millis| Bson::DateTime(DateTime::from_millis(millis));
    let odd = [
        (date(316_516_204_800_000), json!("+012000-01-01T00:00:00.000Z"), "316516204800000"),
        (date(-62_324_985_600_000), json!("-000005-01-01T00:00:00.000Z"), "-62324985600000"),
        (date(i64::MAX), json!("+292278994-08-17T07:12:55.807Z"), "9223372036854775807"),
        (date(i64::MIN), json!("-292275055-05-16T16:47:04.192Z"), "-9223372036854775808"),
        (bson!(f64::NAN), json!("NaN"), "NaN"),
        (bson!(f64::NEG_INFINITY), json!("-Infinity"), "-Infinity"),
        (bson!(i64::MIN + 1), json!(i64::MIN + 1), "-9223372036854775807"),
    ];
    let pipeline = Pipeline::new().await?;
    pipeline.insert(0..100).await?;
    let config = pipeline.config(&["orders"]);
    let mut sent = pipeline.record(&config).await?;
    for (id, (value, ..)) in (0..).zip(&odd) {
        pipeline.orders.update_one(doc! { "_id": id }, doc! { "$set": { "n": value } }).await?;
        pipeline.orders.insert_one(doc! { "_id": 100 + id, "n": value }).await?;
    }
    let changes = pipeline.record(&config).await?;
    for (pair, (_, _, exact)) in changes.chunks(2).zip(&odd) {
        assert!(pair.iter().all(|message| String::from_utf8_lossy(&message.value).contains(exact)), "{pair:?}");
    }
    sent.extend(changes);
    for store in Store::each().await? {
        store.apply(sent.clone()).await?;
        store.equals(&pipeline.orders).await?;
        let rows = store.rows("orders").await?;
        for (id, (_, plain, _)) in odd.iter().enumerate() {
            assert_eq!([id, 100 + id].map(|id| &rows[id.to_string()]["n"]), [plain; 2]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn invalid_utf8_is_replaced_and_counted_and_keeps_ids_apart() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::postgres().await?);
    pipeline.sync(&store).catch_up().await?;
    let documents =
        rawdoc! { "0": { "_id": 1, "text": "a~b" }, "1": { "_id": "k~", "n": 1 }, "2": { "_id": "k^", "n": 2 } };
    let orders = pipeline.orders.clone_with_type::<RawDocumentBuf>();
    for element in &documents {
        let spoil = |&byte| match byte {
            b'~' => 0xFF,
            b'^' => 0xFE,
            other => other,
        };
        let bytes = element?.1.as_document().unwrap().as_bytes().iter().map(spoil).collect();
        let mut list = bson::RawArrayBuf::new();
        list.push(RawDocumentBuf::from_bytes(bytes)?);
        let insert = rawdoc! { "insert": orders.name(), "documents": list };
        assert_eq!(pipeline.source.handle().run_raw_command(insert).await?.get_i32("n")?, 1);
    }
    let streamed = pipeline.sync(&store).catch_up().await?;
    let fresh = Store::sqlite()?;
    let read = pipeline.sync(&fresh).with(["--chunk-documents", "1"]).catch_up().await?;
    for (output, store) in [(streamed, store), (read, fresh)] {
        assert!(output.stderr.contains(" replaced=3"), "{output}");
        let rows = store.rows("orders").await?;
        assert_eq!(rows["1"]["text"], "a\u{fffd}b");
        assert_eq!(rows.as_object().unwrap().values().filter_map(|row| row["n"].as_i64()).sum::<i64>(), 3);
    }
    Ok(())
}

#[tokio::test]
async fn ids_that_look_alike_stay_apart_and_equal_numbers_are_one() -> Result<()> {
    let (pipeline, oid) = (Pipeline::new().await?, ObjectId::new());
    let ids = [bson!(1), bson!("1"), bson!(oid), bson!(oid.to_hex()), bson!("a\0"), bson!("")];
    pipeline.orders.insert_many(ids.iter().map(|id| doc! { "_id": id })).await?;
    pipeline.produce("orders.jsonl").catch_up().await?;
    pipeline.delete(1).await?;
    pipeline.orders.insert_one(doc! { "_id": 1.0 }).await?;
    pipeline.orders.update_many(doc! {}, doc! { "$set": { "text": "nul \0" } }).await?;
    pipeline.produce("orders.jsonl").catch_up().await?;
    for store in Store::each().await? {
        pipeline.apply("orders.jsonl", &store).succeeds().await?;
        store.equals(&pipeline.orders).await?;
        assert_eq!(store.count("_deltaline_tombstones").await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn fields_that_look_like_extended_json_stay_as_they_are() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let lookalikes = rawdoc! { "_id": 1, "a": { "$numberLong": "7" }, "b": { "$date": 5 }, "c": { "$oid": "no" } };
    let insert = rawdoc! { "insert": "orders", "documents": [lookalikes] };
    assert_eq!(pipeline.source.handle().run_raw_command(insert).await?.get_i32("n")?, 1);
    pipeline.sync(&store).catch_up().await?;
    let expected: Value = json!({ "_id": 1, "a": { "$numberLong": "7" }, "b": { "$date": 5 }, "c": { "$oid": "no" } });
    assert_eq!(store.rows("orders").await?["1"], expected);
    Ok(())
}
