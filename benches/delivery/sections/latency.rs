//! From a write in MongoDB, through the producer, the double and a worker, to a row that Postgres shows.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bson::doc;
use deltaline_testkit::double::{DoubleOptions, PubSubDouble};
use deltaline_testkit::{Deliveries, MongoDb, Postgres, PostgresDatabase, Process, converged};
use futures::{StreamExt, TryStreamExt, stream};

use crate::contenders::deltaline::{self, Producer};
use crate::page::{Results, figure};
use crate::workloads::source::Source;
use crate::{COLLECTION, TIME_LIMIT};

const EVENTS_A_SECOND: usize = 2000;
const EVENTS: usize = 20 * EVENTS_A_SECOND;
const WRITE_EVERY: Duration = Duration::from_millis(5);
const PER_WRITE: usize = EVENTS_A_SECOND * WRITE_EVERY.as_millis() as usize / 1000;
const LOOK_EVERY: Duration = Duration::from_millis(5);

pub async fn run() -> Result<Results> {
    let (mongodb, postgres) = (MongoDb::start().await?, Postgres::start().await?);
    let mut results = Results::new(1, &["Way", "Median, ms", "p90", "p99", "Longest"]);
    let mut row =
        |way: &str, delays: [f64; 4]| results.row([way.into()].into_iter().chain(delays.map(f64::round).map(figure)));

    let (source, sink) = (Source::on(&mongodb).await?, postgres.database().await?);
    let sync = Producer::sync(&source, "state", sink.url()).spawn()?;
    row("`sync`", delays(&source, &sink).await?);
    drop(sync);

    let (source, sink) = (Source::on(&mongodb).await?, postgres.database().await?);
    let double = PubSubDouble::start(DoubleOptions::default())?;
    let topic = double.topic().await?;
    let _producer = Producer::new(&source, "state", topic.url()).publishing_to(double.address()).spawn()?;
    let mut apply = deltaline::command("apply");
    apply.args(["--from", topic.subscription().url(), "--to", sink.url()]);
    let _worker = Process::spawn(apply.env("PUBSUB_EMULATOR_HOST", double.address()))?;
    let through = delays(&source, &sink).await?;
    row("`produce`, the double and `apply`", through);
    results.at_most("Commit to visible in Postgres, p99, ms", through[2], 100.0);
    Ok(results)
}

/// The median, p90, p99 and the longest, in milliseconds.
async fn delays(source: &Source, sink: &PostgresDatabase) -> Result<[f64; 4]> {
    source.collection.insert_one(doc! { "_id": "first" }).await?;
    converged(&source.collection, sink.url(), TIME_LIMIT).await?;

    let documents = Vec::from_iter(Deliveries::new(EVENTS as u32).orders());
    let (unseen, started) = (RefCell::new(HashMap::new()), Instant::now());
    // A write's clock starts when it is due, so it includes the commit, and any time by which the writer is late.
    let write = async |(number, documents): (usize, &[bson::Document])| {
        let due = started + WRITE_EVERY * number as u32;
        tokio::time::sleep_until(due.into()).await;
        for document in documents {
            unseen.borrow_mut().insert(document.get_object_id("_id")?.to_hex(), due);
        }
        anyhow::Ok(source.collection.insert_many(documents).await.map(drop)?)
    };
    let writes = stream::iter(documents.chunks(PER_WRITE).enumerate()).map(write).buffer_unordered(8);
    let looks = async {
        let (mut connection, mut delays) = (sink.connect().await?, Vec::new());
        sqlx::raw_sql("SET enable_seqscan = off").execute(&mut connection).await?;
        while delays.len() < EVENTS {
            ensure!(started.elapsed() < TIME_LIMIT, "only {} rows have come", delays.len());
            tokio::time::sleep(LOOK_EVERY).await;
            let ids = Vec::from_iter(unseen.borrow().keys().cloned());
            let look = sqlx::AssertSqlSafe(format!("SELECT id FROM {COLLECTION} WHERE id = ANY($1)"));
            let seen: Vec<String> =
                sqlx::query_scalar(look).persistent(false).bind(ids).fetch_all(&mut connection).await?;
            delays.extend(seen.iter().filter_map(|id| unseen.borrow_mut().remove(id)).map(|due| due.elapsed()));
        }
        Ok(delays)
    };
    let ((), mut delays) = tokio::try_join!(writes.try_collect::<()>(), looks)?;
    source.ensure_equal(sink.url()).await?;

    delays.sort();
    Ok([0.5, 0.9, 0.99, 1.0].map(|share| delays[((EVENTS - 1) as f64 * share) as usize].as_secs_f64() * 1e3))
}
