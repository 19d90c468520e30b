//! The delivery workload, from MongoDB to JSON beside Debezium, and on to Postgres beside row-wise upserts.

use std::time::Instant;

use anyhow::{Context, Result};
use bson::doc;
use deltaline_apply::Config;
use deltaline_testkit::{Deliveries, MongoDb, Postgres};

use crate::contenders::debezium::Debezium;
use crate::contenders::deltaline::{self, Producer};
use crate::contenders::{bare, upserts};
use crate::measurement::Measurement;
use crate::page::{Race, Results};
use crate::workloads::source::Source;

const PEER: &str = "Debezium";
const OURS: &str = "**Deltaline**";

pub async fn run(workload: Deliveries) -> Result<Results> {
    let (mongodb, postgres, mut race) = (MongoDb::start().await?, Postgres::start().await?, Race::new());
    let (source, synced, events) = (Source::on(&mongodb).await?, postgres.database().await?, workload.events());
    let recording = source.folder.join("stream.jsonl");
    // With an empty table it would start over, and take a snapshot in place of the deltas.
    let mut sync = Producer::sync(&source, "sync", synced.url());
    source.collection.insert_one(doc! {}).await?;
    sync.run(0, 1).await?;
    source.collection.delete_one(doc! {}).await?;
    let mut streamer = Producer::new(&source, "streamer", "-").parked().await?;
    let starter = Producer::new(&source, "starter", "-").parked().await?;
    let mut recorder = Producer::new(&source, "recorder", &recording).parked().await?;
    let start = source.load(workload.load(&source.collection)).await?;
    let debezium = Debezium::prepare(&source.database).await?;

    // Once unmeasured, so that the server has finished with the writes and every contender finds its cache warm.
    bare::stream(&source.collection, start, events).await?;
    let (peer, ours) = (debezium.stream(start, events).await?, streamer.run(events, 0).await?);
    let limit = bare::stream(&source.collection, start, events).await?;
    race.first("Stream", PEER, peer);
    race.next(OURS, ours);
    race.next("Bare cursor", limit);
    race.results.at_least("Stream, times Debezium", ours.times(peer), 3.0);
    race.results.at_least("Stream, of a bare cursor", ours.times(limit), 0.85);
    let cpu = |run: Measurement| run.cpu_microseconds_per_event().context("it had a process");
    race.results.at_most("Producer's CPU per event, of Debezium's", cpu(ours)? / cpu(peer)?, 0.1);

    let limit = bare::scan(&source.collection, workload.documents()).await?;
    let peer = debezium.snapshot(workload.documents()).await?;
    let snapshot = Producer::new(&source, "snapshot", "-").run(0, workload.documents()).await?;
    race.first("Snapshot", PEER, peer);
    race.next(OURS, snapshot);
    race.next("Bare scan", limit);
    race.results.at_least("Snapshot, times Debezium", snapshot.times(peer), 7.0);
    race.results.at_most("Producer's peak memory, MB", ours.memory().max(snapshot.memory()), 128.0);

    let launched = Instant::now();
    let peer = debezium.stream(start, 1).await.map(|_| launched.elapsed())?;
    let ours = tokio::task::block_in_place(|| starter.first_line())?;
    race.results.at_most("Start to first event, of Debezium's", ours.div_duration_f64(peer), 0.1);

    recorder.run(events, 0).await?;
    let sink = postgres.database().await?;
    let peer = upserts::run(sink.url(), workload).await?;
    source.ensure_equal(sink.url()).await.context("after the upserts")?;
    // Otherwise it would be vacuumed during Deltaline's turn.
    upserts::drop_table(sink.url()).await?;
    let ours = deltaline::apply(&recording, sink.url(), events).await?;
    source.ensure_equal(sink.url()).await.context("after apply")?;
    upserts::drop_table(sink.url()).await?;
    race.first("Into Postgres", "Row-wise upserts", peer);
    race.next("**`apply`**, from a file", ours);
    race.results.at_least("Deltas into Postgres, times row-wise upserts", ours.times(peer), 2.0);
    let cache = Config::default().cache_bytes as f64 / 1e6;
    race.results.at_most("Worker's memory beyond its cache bound, MB", ours.memory() - cache, 128.0);

    race.next("**`sync`**, from MongoDB", sync.run(events + 1, 0).await?);
    source.ensure_equal(synced.url()).await.context("after sync").map(|()| race.results)
}
