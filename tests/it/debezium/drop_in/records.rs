//! For the same writes and the same properties, the real engine and Deltaline send the same records.

use bson::{Binary, Bson, DateTime, Decimal128, Regex, Timestamp, doc, oid::ObjectId, spec::BinarySubtype};
use serde_json::Value;

use super::once;
use crate::debezium::engine::{self, Engines};
use crate::rig::{Deltaline, Pipeline, Result, until};

/// Each begins at the same time in the oplog, but for the last, which takes a snapshot.
const CONFIGURATIONS: [(&str, &str); 8] = [
    ("delta", "capture.mode=change_streams"),
    ("lookup", ""),
    ("before", "capture.mode=change_streams_with_pre_image\nskipped.operations=c"),
    ("both", "capture.mode=change_streams_update_full_with_pre_image\nextended.headers.enabled=false"),
    (
        "shaped",
        r"capture.mode=change_streams_update_full_with_pre_image
          capture.mode.full.update.type=post_image
          field.exclude.list=*.ord*.card,*.orders.lines.cost
          field.renames=*.ORDERS.ship.zip:postcode,*.*.tags:labels
          topic.delimiter=-
          transforms=short
          transforms.short.type=org.apache.kafka.connect.transforms.RegexRouter
          transforms.short.regex=shaped-.*-(orders)
          transforms.short.replacement=$1_v1",
    ),
    (
        "wrapped",
        "converter.schemas.enable=true
         tombstones.on.delete=true
         provide.transaction.metadata=true
         heartbeat.interval.ms=100",
    ),
    (
        "filtered",
        "collection.exclude.list=.*[.]stock.*
         skipped.operations=d
         cursor.pipeline=[{$match: {'fullDocument.note': {$ne: 'hidden'}}}]",
    ),
    ("snapshot", "collection.include.list=.*[.]orders\nkey.converter.schemas.enable=true"),
];

const LAST: &str = "the last write";

/// What Deltaline adds to `source`.
const ADDED: [&str; 6] = ["documentKey", "position", "disambiguatedPaths", "lookup", "shardKey", "omission"];

async fn write(pipeline: &Pipeline) -> Result<()> {
    let (orders, stock) = (&pipeline.orders, pipeline.source.handle().collection("stock levels"));
    let doubles = [0.5, -0.0, 1e7, 1234567.5, 1e-3, 2.5e-4, 1e300, f64::NAN, f64::NEG_INFINITY];
    let odd = doc! {
        "doubles": doubles.to_vec(), "long": 1_i64 << 60, "decimal": ("1.50".parse::<Decimal128>()?),
        "text": "é e\u{301} ー 😀 \u{7f}\u{1f}\0\n\t\"\\/ \u{a0}\u{2028}",
        "dates": [DateTime::from_millis(1_700_000_000_120), DateTime::from_millis(0), DateTime::from_millis(-1)],
        "binary": Binary { subtype: BinarySubtype::Uuid, bytes: vec![7; 16] },
        "regex": Regex { pattern: "^a".try_into()?, options: "i".try_into()? },
        "rest": [Bson::Null, Bson::MinKey, Timestamp { time: 1, increment: 2 }, [], {}],
    };
    let ids: [Bson; 6] = [
        ObjectId::from_bytes([9; 12]).into(),
        "key 😀".into(),
        1e21.into(),
        7_i64.into(),
        doc! { "a": 1, "b": [2, 3] }.into(),
        DateTime::from_millis(5).into(),
    ];
    orders.insert_many(ids.map(|id| doc! { "_id": id, "odd": &odd })).await?;
    let order = doc! {
        "_id": 1, "card": { "number": 4 }, "ship": { "zip": 1, "city": "A" }, "tags": ["a", "b", "c"], "note": "x".repeat(200),
        "lines": [{ "cost": 1, "n": 1 }, { "cost": 2, "n": 2 }],
    };
    orders.insert_one(&order).await?;
    orders.insert_one(doc! { "_id": 2, "note": "hidden" }).await?;
    let one = || doc! { "_id": 1 };
    for update in [
        doc! { "$set": { "odd": &odd, "card.number": 5, "lines.0.cost": 3, "ship.zip": 2, "x": 1 } },
        doc! { "$set": { "ship": { "zip": 3, "city": "B" } }, "$push": { "lines": { "cost": 4, "n": 3 }, "tags": "d" } },
        doc! { "$unset": { "card": 1, "ship.zip": 1, "ship.city": 1 } },
    ] {
        orders.update_one(one(), update).await?;
    }
    orders.update_one(one(), vec![doc! { "$set": { "tags": { "$slice": ["$tags", 3] } } }]).await?;
    orders.replace_one(one(), &order).await?;

    let mut session = pipeline.source.client().start_session().await?;
    for id in [3, 4] {
        session.start_transaction().await?;
        orders.insert_one(doc! { "_id": id }).session(&mut session).await?;
        stock.insert_one(doc! { "_id": id }).session(&mut session).await?;
        orders.update_one(doc! { "_id": id }, doc! { "$set": { "n": 1 } }).session(&mut session).await?;
        orders.delete_one(doc! { "_id": id }).session(&mut session).await?;
        session.commit_transaction().await?;
    }
    orders.update_one(one(), doc! { "$set": { "note": LAST } }).await?;
    Ok(())
}

/// A line without clocks, versions and what Deltaline adds. Keys and embedded documents stay text.
fn comparable(line: &str) -> Result<Value> {
    let mut record: Value = serde_json::from_str(line)?;
    if let Some(Value::String(run)) = record["headers"].get_mut("__debezium.context.runId") {
        *run = regex::Regex::new("[0-9a-f]{8}-[0-9a-f]{4}-7[-0-9a-f]{21}")?.replace(run, "").into();
    }
    let Some(text) = record["value"].as_str() else { return Ok(record) };
    let mut value: Value = serde_json::from_str(text)?;
    if let Some(Value::Array(fields)) = value.pointer_mut("/schema/fields/3/fields") {
        fields.retain(|field| !ADDED.iter().any(|name| field["field"] == *name));
    }
    let payload = if value.get("payload").is_some() { &mut value["payload"] } else { &mut value };
    let is_read = payload["op"] == "r";
    if payload["status"] != "BEGIN" {
        payload["ts_ms"].take();
    }
    // Debezium lists them in the order of a hash table.
    if let Some(Value::Array(counts)) = payload.get_mut("data_collections") {
        counts.sort_by_key(Value::to_string);
    }
    if let Some(Value::Object(source)) = payload.get_mut("source") {
        source.retain(|name, _| {
            !(ADDED.contains(&name.as_str()) || name == "version" || is_read && name.starts_with("ts_"))
        });
    }
    record["value"] = value;
    Ok(record)
}

/// The records in order, and the distinct heartbeats, whose number depends on time.
fn parted(events: &str) -> Result<(Vec<Value>, Vec<Value>)> {
    let whole = events.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let records = whole.map(comparable).collect::<Result<Vec<_>>>()?;
    let (mut heartbeats, others): (Vec<_>, _) =
        records.into_iter().partition(|record| record["destination"] == "__debezium-heartbeat.wrapped");
    heartbeats.dedup();
    Ok((others, heartbeats))
}

#[tokio::test]
async fn keys_topics_headers_and_envelopes_are_those_of_the_real_engine() -> Result<()> {
    let pipeline = Pipeline::from_release((6, 0)).await?;
    pipeline.source.create_collection("stock levels").await?;
    for collection in ["orders", "stock levels"] {
        let images = doc! { "collMod": collection, "changeStreamPreAndPostImages": { "enabled": true } };
        pipeline.source.handle().run_command(images).await?;
    }
    let start = pipeline.now().await?;
    let start = format!("{}.{}", start.seconds, start.increment + 1);
    write(&pipeline).await?;

    let checkpoint = |arguments: &[&str]| Deltaline::new(&pipeline.folder, ["checkpoint"]).with(arguments);
    checkpoint(&["rewind", "--yes", "--to", &start]).succeeds().await?;
    let configurations = CONFIGURATIONS.map(|(name, more)| (name, engine::properties(&pipeline, name, more)));
    for (name, _) in &configurations[..CONFIGURATIONS.len() - 1] {
        checkpoint(&["export", &format!("{name}.dat"), "--name", name]).succeeds().await?;
    }
    for (name, properties) in &configurations {
        once(&pipeline, properties)?.variable("DELTALINE_OUTPUT", format!("our-{name}.jsonl")).succeeds().await?;
    }

    let mut engines = Engines::prepare(&pipeline, &configurations).await?.spawn()?;
    let mut differences = Vec::new();
    for (name, _) in CONFIGURATIONS {
        let ours = parted(&engine::events(&pipeline, &format!("our-{name}"))?)?;
        assert!(ours.0.len() >= 8 && ours.1.len() == usize::from(name == "wrapped"), "{name}: {ours:?}");
        until(name, async || {
            engines.ensure_running()?;
            let theirs = engine::events(&pipeline, name)?;
            let is_last = |line: &str| {
                line.contains(r#"\"snapshot\":\"last\""#)
                    || line.split("updatedFields").skip(1).any(|rest| rest.contains(LAST) && !rest.contains("after"))
            };
            Ok(theirs.ends_with('\n')
                && theirs.lines().any(is_last)
                && (ours.1.is_empty() || theirs.contains("serverName")))
        })
        .await?;
        let mut theirs = parted(&engine::events(&pipeline, name)?)?;
        let mut ours = ours;
        if name == "snapshot" {
            // Debezium reads in the order of storage, and Deltaline in that of the index.
            for records in [&mut ours.0, &mut theirs.0] {
                let kinds: Vec<_> = records.iter_mut().map(|it| it["value"]["source"]["snapshot"].take()).collect();
                records.sort_by_key(|record| record["key"].to_string());
                records.push(kinds.into());
            }
        }
        let (ours, theirs) = ([ours.0, ours.1].concat(), [theirs.0, theirs.1].concat());
        let pairs = (0..ours.len().max(theirs.len())).map(|index| (ours.get(index), theirs.get(index)));
        let shown = |record: Option<&Value>| record.map(Value::to_string).unwrap_or_default();
        let different = pairs.filter(|(ours, theirs)| ours != theirs).take(2);
        differences
            .extend(different.map(|(ours, theirs)| format!("{name}\n ours {}\n them {}", shown(ours), shown(theirs))));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}
