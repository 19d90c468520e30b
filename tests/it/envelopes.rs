//! For the same raw change, our envelope equals the one that Debezium wrote.

use std::path::Path;

use bson::Document;
use deltaline_envelope::bson::{Doc, Value as Bson};
use deltaline_envelope::{Encoder, Event, Operation, Position, Record, Transaction};
use serde_json::Value;

use crate::rig::Result;

/// The key and the envelope of a change event, unless it changes no document.
fn encode(line: &str) -> Result<Option<(String, Value)>> {
    let event: Document = serde_json::from_str(line)?;
    let bytes = event.to_vec()?;
    let raw = Doc::new(&bytes)?;
    let part = |name| raw.get(name).unwrap().map(|value| value.doc().unwrap());
    let operation = match event.get_str("operationType")? {
        "insert" => Operation::Insert(part("fullDocument").unwrap()),
        "replace" => Operation::Replace(part("fullDocument").unwrap()),
        "update" => Operation::Update(part("updateDescription").unwrap()),
        "delete" => Operation::Delete,
        _ => return Ok(None),
    };
    let Some(Bson::Timestamp(time)) = raw.get("clusterTime")? else { panic!("no cluster time in {line}") };
    let change = Event {
        operation,
        id: part("documentKey").unwrap().element("_id")?.unwrap(),
        position: Position::of_change(time, 0),
        wall_time: Some(event.get_datetime("wallTime")?.timestamp_millis()),
        transaction: part("lsid").map(|session| Transaction { session, number: event.get_i64("txnNumber").unwrap() }),
    };
    let (names, mut out) = (event.get_document("ns")?, Vec::new());
    let namespace = format!("{}.{}", names.get_str("db")?, names.get_str("coll")?).parse()?;
    let encoded = Encoder::new("cdc", &namespace, true).encode(&change, 0, &mut out)?;
    Ok(Some((String::from_utf8(out[encoded.key].into())?, serde_json::from_slice(&out[encoded.value])?)))
}

/// Leaves out the producer's clock, its version, and the fields that only we send.
fn comparable(mut envelope: Value) -> Value {
    envelope["ts_ms"] = 0.into();
    envelope["source"]["version"] = "".into();
    let source = envelope["source"].as_object_mut().unwrap();
    source.retain(|name, _| !["documentKey", "position", "disambiguatedPaths"].contains(&name.as_str()));
    envelope
}

fn check(recording: &str) -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings").join(recording);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for line in std::fs::read_to_string(folder.join("raw_changes.jsonl"))?.lines() {
        ours.extend(encode(line)?);
    }
    for line in std::fs::read_to_string(folder.join("events.jsonl"))?.lines() {
        let Record { key, value, .. } = Record::from_line(line.as_bytes())?;
        if !value.is_empty() {
            theirs.push((key.unwrap(), serde_json::from_slice::<Value>(&value)?));
        }
    }
    theirs.retain(|(_, envelope)| envelope["op"] != "r");
    assert!(!ours.is_empty() && ours.len() == theirs.len(), "{} against {}", ours.len(), theirs.len());
    for ((our_key, ours), (their_key, theirs)) in ours.into_iter().zip(theirs) {
        assert_eq!((our_key, comparable(ours)), (their_key, comparable(theirs)));
    }
    Ok(())
}

#[test]
fn every_operation_is_written_as_debezium_does() -> Result<()> {
    check("mongo-ops-change-streams")
}

#[test]
fn every_type_is_written_as_debezium_does() -> Result<()> {
    check("mongo-types-delta")
}

#[test]
fn every_kind_of_id_is_written_as_debezium_does() -> Result<()> {
    check("mongo-ids-delta")
}

#[test]
fn transactions_are_written_as_debezium_does() -> Result<()> {
    check("mongo-transaction-delta")
}

#[test]
fn names_with_dots_or_digits_are_written_as_debezium_does() -> Result<()> {
    check("mongo-dotted-field-names-delta")?;
    check("mongo-numeric-field-names")
}
