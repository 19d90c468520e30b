//! The ways in which at-least-once delivery can hand over a recording.

use std::collections::{BTreeMap, VecDeque};

use deltaline_envelope::Record;
use rand::prelude::*;
use serde_json::Value;

/// Each stage is committed before the next is sent.
pub type Stages = [Vec<Record>; 3];

pub type Schedule = fn(&[Record], &mut StdRng) -> Stages;

pub fn clean(events: &[Record], _: &mut StdRng) -> Stages {
    [events.to_vec(), Vec::new(), Vec::new()]
}

pub fn split(events: &[Record], rng: &mut StdRng) -> Stages {
    let [first, second] = cuts(0, events, rng);
    [&events[..first], &events[first..second], &events[second..]].map(<[_]>::to_vec)
}

pub fn replayed_whole(events: &[Record], _: &mut StdRng) -> Stages {
    [events.to_vec(), events.to_vec(), Vec::new()]
}

pub fn replayed_by_a_later_run(events: &[Record], _: &mut StdRng) -> Stages {
    [events.to_vec(), events.iter().map(|record| sent_later(record.clone(), 1)).collect(), Vec::new()]
}

/// Pub/Sub goes back twice: on the way, and at the end.
pub fn repeated_tails(events: &[Record], rng: &mut StdRng) -> Stages {
    let [from, reached] = cuts(0, events, rng);
    [&events[..reached], &events[from..], &events[rng.random_range(0..events.len())..]].map(<[_]>::to_vec)
}

/// Debezium goes back to its last offset twice. It never sends an old read again, since it would read anew.
pub fn restarted_tails(events: &[Record], rng: &mut StdRng) -> Stages {
    let is_read = |record: &Record| ["op", "__op"].iter().any(|field| payload(record)[field] == "r");
    let is_initial = |record: &Record| is_read(record) && payload(record)["source"]["snapshot"] != "incremental";
    let stream = events.iter().rposition(is_initial).map_or(0, |last| last + 1);
    let ([from, reached], [last]) = (cuts(stream, events, rng), cuts(stream, events, rng));
    let again = |records: &[Record]| records.iter().filter(|record| !is_read(record)).cloned().collect::<Vec<_>>();
    let in_run = |run, records: Vec<Record>| records.into_iter().map(|record| sent_later(record, run)).collect();
    let second = [&again(&events[from..reached]), &events[reached..]].concat();
    [events[..reached].to_vec(), in_run(1, second), in_run(2, again(&events[last..]))]
}

/// Each key keeps its order, and any may overtake any other.
pub fn shuffled_keys(events: &[Record], rng: &mut StdRng) -> Stages {
    let mut by_key = BTreeMap::<_, VecDeque<_>>::new();
    events.iter().for_each(|it| by_key.entry((&it.destination, &it.key)).or_default().push_back(it.clone()));
    let (mut queues, mut shuffled) = (Vec::from_iter(by_key.into_values()), Vec::new());
    while let Some(queue) = queues.choose_mut(rng) {
        shuffled.extend(queue.drain(..rng.random_range(1..=queue.len())));
        queues.retain(|queue| !queue.is_empty());
    }
    split(&shuffled, rng)
}

/// Single records come again, at any later time.
pub fn lone_duplicates(events: &[Record], rng: &mut StdRng) -> Stages {
    let places: Vec<_> = events.iter().map(unordered_place).collect();
    let mut timed: Vec<_> = events.iter().enumerate().collect();
    for (index, place) in places.iter().enumerate() {
        if (place.is_none() || places.iter().filter(|other| *other == place).count() == 1) && rng.random() {
            timed.push((rng.random_range(index..events.len() * 3 / 2), &events[index]));
        }
    }
    timed.sort_by_key(|(time, _)| *time);
    split(&timed.into_iter().map(|(_, record)| record.clone()).collect::<Vec<_>>(), rng)
}

/// Nothing tells apart the writes to one document in a MongoDB transaction that has no transaction metadata, if they
/// were emitted in the same millisecond. Those share what this gives.
fn unordered_place(record: &Record) -> Option<String> {
    let envelope = payload(record);
    let transaction = envelope["source"]["txnNumber"].as_i64().filter(|_| envelope["transaction"].is_null())?;
    Some(format!("{:?} {} {transaction} {}", record.key, envelope["source"]["lsid"], envelope["ts_ms"]))
}

fn cuts<const N: usize>(first: usize, events: &[Record], rng: &mut StdRng) -> [usize; N] {
    let mut cuts = [(); N].map(|()| rng.random_range(first..=events.len()));
    cuts.sort_unstable();
    cuts
}

fn payload(record: &Record) -> Value {
    let mut value: Value = serde_json::from_slice(&record.value).unwrap_or_default();
    value.get_mut("payload").map(Value::take).unwrap_or(value)
}

/// As a later run sends it, an hour for each. The envelope's own times stand after those of its `source`.
fn sent_later(mut record: Record, run: i64) -> Record {
    let (envelope, mut text) = (payload(&record), String::from_utf8_lossy(&record.value).into_owned());
    for (field, second) in [("ts_ms", 1_000), ("ts_us", 1_000_000), ("ts_ns", 1_000_000_000)] {
        if let Some(time) = envelope[field].as_i64() {
            let old = format!(r#""{field}":{time}"#);
            let at = text.rfind(&old).expect("Debezium writes no spaces");
            text.replace_range(at..at + old.len(), &format!(r#""{field}":{}"#, time + run * 3600 * second));
        }
    }
    for (_, id) in record.headers.iter_mut().filter(|(name, _)| name.ends_with("runId")) {
        *id = format!(r#""restart-{run}""#);
    }
    Record { value: text.into(), ..record }
}
