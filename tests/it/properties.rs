//! Any repetition of events, and any split into batches, gives the rows of a model that knows nothing of deltas.
//!
//! After each batch the rows must be exactly those after the latest write delivered, so none ever goes back.

use bson::{Document, doc};
use deltaline_apply::Config;
use deltaline_envelope::{Message, Record};
use rand::prelude::*;
use serde_json::{Value, json};

use crate::rig::{Result, Script, Store, unnumbered};

const SEEDS: u64 = 12;
const WRITES: usize = 60;
const KEYS: i32 = 5;

/// A message, and the index of its write.
type Sent = (usize, Message);

/// Makes one write to `rows`, and gives its message.
fn write(rng: &mut StdRng, script: &mut Script, rows: &mut Value, n: i32) -> Message {
    let id = rng.random_range(0..KEYS);
    let (rows, key, field) = (rows.as_object_mut().unwrap(), id.to_string(), format!("f{}", rng.random_range(0..3)));
    let fresh = json!({ "_id": id, "born": n, "list": [n, n], "inner": {} });
    let image = |row: &Value| -> Document { serde_json::from_str(&row.to_string()).unwrap() };
    let Some(row) = rows.get_mut(&key) else {
        return script.insert(image(rows.entry(key).or_insert(fresh)));
    };
    let length = row["list"].as_array().unwrap().len();
    match rng.random_range(0..10) {
        0 => {
            rows.remove(&key);
            script.delete(id)
        }
        1 => {
            *row = fresh;
            script.replace(image(row))
        }
        2 if !script.in_transaction => script.read(image(row)),
        3 | 4 => {
            row["list"].as_array_mut().unwrap().extend([Value::Null, n.into()]);
            script.set(id, doc! { format!("list.{}", length + 1): n })
        }
        5 if length > 1 => {
            row["list"] = json!([n]);
            let truncated = [doc! { "field": "list", "newSize": 1 }];
            script.update(id, doc! { "updatedFields": { "list.0": n }, "truncatedArrays": truncated })
        }
        6 | 7 if row["inner"].get(&field).is_some() => {
            row[&field] = row["inner"].as_object_mut().unwrap().remove(&field).unwrap();
            let moved = doc! { &field: row[&field].as_i64() };
            script.update(id, doc! { "updatedFields": moved, "removedFields": [format!("inner.{field}")] })
        }
        _ => {
            row["inner"][&field] = n.into();
            script.set(id, doc! { format!("inner.{field}"): n })
        }
    }
}

/// What a subscriber receives, and the rows after each write.
fn history(rng: &mut StdRng) -> (Vec<Sent>, Vec<Value>) {
    let (mut script, mut rows, mut states) = (Script::new(), json!({}), Vec::new());
    // `current` has the latest run's copy of each write, and a checkpoint covers its first `covered`.
    let (mut delivered, mut current, mut covered) = (Vec::<Sent>::new(), Vec::<Message>::new(), 0);
    for index in 0..WRITES {
        let after_a_change = current.last().is_some_and(|it| it.header.position < it.header.position.end_of_time());
        script.in_transaction = after_a_change && rng.random_bool(0.3);
        current.push(write(rng, &mut script, &mut rows, index as i32));
        states.push(rows.clone());
        delivered.push((index, current[index].clone()));
        let earlier = rng.random_range(0..delivered.len());
        match rng.random_range(0..12) {
            0 => delivered.extend_from_within(earlier.max(delivered.len().saturating_sub(25))..),
            1..4 => delivered.push(delivered[earlier].clone()),
            4 | 5 => {
                covered = rng.random_range(covered..=current.len());
                script.restart(&current[..covered]);
                for (index, message) in current.iter_mut().enumerate().skip(covered) {
                    *message = script.resend(message);
                    delivered.push((index, message.clone()));
                }
            }
            _ => {}
        }
    }
    (delivered, states)
}

/// Deals the batches to two workers, whose caches therefore go stale.
async fn check(seed: u64, store: Store, record: fn(&Message) -> Record) -> Result<()> {
    let mut rng = StdRng::seed_from_u64(seed);
    let (delivered, states) = history(&mut rng);
    assert!(delivered.len() > WRITES);
    let mut config = Config::default();
    config.gap_wait = std::time::Duration::ZERO;
    let mut workers = [store.feed(config.clone()).await?, store.feed(config).await?];
    let (mut rest, mut latest, largest) = (&delivered[..], 0, [6, 20, 200][seed as usize % 3]);
    while let Some(batch) = rest.split_off(..rng.random_range(1..=largest).min(rest.len().max(1))) {
        workers.choose_mut(&mut rng).unwrap().apply(batch.iter().map(|(_, message)| record(message))).await?;
        latest = batch.iter().map(|(index, _)| *index).fold(latest, usize::max);
        assert_eq!(store.rows("orders").await?, states[latest], "seed {seed}, after write {latest}");
    }
    for worker in workers {
        let status = worker.finish().await?;
        let faults = (status.incomplete_rows, status.dead_letters, status.broken_lanes);
        assert_eq!(faults, (0, 0, 0), "seed {seed}: {status:?}");
    }
    Ok(())
}

async fn check_seeds(record: fn(&Message) -> Record) -> Result<()> {
    for seed in 0..SEEDS {
        check(seed, if seed % 4 == 0 { Store::postgres().await? } else { Store::sqlite()? }, record).await?;
    }
    Ok(())
}

#[tokio::test]
async fn numbered_messages_give_the_same_rows_however_repeated_and_batched() -> Result<()> {
    check_seeds(|message| message.clone().into()).await
}

#[tokio::test]
async fn unnumbered_messages_give_the_same_rows_however_repeated_and_batched() -> Result<()> {
    check_seeds(unnumbered).await
}
