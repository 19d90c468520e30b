//! A snapshot into each of the producer's outputs, and publishing with a delay beside a request for each document.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use deltaline_envelope::Lane;
use deltaline_testkit::double::{DoubleOptions, PubSubDouble};
use deltaline_testkit::services::Message;
use deltaline_testkit::{Deliveries, MongoDb, Postgres, PubSub};
use futures::{StreamExt, TryStreamExt, stream};

use crate::contenders::deltaline::{self, Producer};
use crate::measurement::Measurement;
use crate::page::{Race, Results};
use crate::workloads::source::Source;

const DELAY: Duration = Duration::from_millis(20);
const DROP_IN: [&str; 2] = ["--ordering", "document"];

pub async fn run(documents: u32) -> Result<Results> {
    let (mongodb, mut race) = (MongoDb::start().await?, Race::new());
    let (all, tenth) = (filled(&mongodb, documents).await?, filled(&mongodb, documents.div_ceil(10)).await?);
    let [documents, few] = [documents, documents.div_ceil(10)].map(u64::from);

    race.first("Snapshot", "To standard output", Producer::new(&all, "stdout", "-").run(0, documents).await?);
    let mut drop_in = Producer::new(&all, "drop-in", "-").with(&DROP_IN);
    race.next("The same in the drop-in mode", drop_in.run(0, documents).await?);
    let file = all.folder.join("snapshot.jsonl");
    race.next("To a file", Producer::new(&all, "file", &file).run(0, documents).await?);
    race.next("To the double", publish(&all, documents, Duration::ZERO, &[]).await?.0);
    let emulator = PubSub::start().await?;
    let topic = emulator.topic().await?;
    let mut producer = Producer::new(&tenth, "emulator", topic.url()).publishing_to(emulator.address());
    race.next("To the emulator, a tenth as many", producer.run(0, few).await?);
    drop((topic, emulator));

    let (ours, bytes) = publish(&all, documents, DELAY, &[]).await?;
    let peer = one_by_one(few, bytes).await?;
    race.first("With 20 ms added to each request", "A bare request for each document, a tenth as many", peer);
    race.next("The drop-in mode, a tenth as many", publish(&tenth, few, DELAY, &DROP_IN).await?.0);
    race.next("**Lanes**", ours);
    race.results.at_least("Publishing with 20 ms added, times a key per document", ours.times(peer), 10.0);
    race.results.at_most("Producer's peak memory while publishing, MB", ours.memory(), 128.0);
    race.first("From the double into Postgres", "`apply`", receive(&all, documents).await?);
    Ok(race.results)
}

async fn receive(source: &Source, documents: u64) -> Result<Measurement> {
    let (double, postgres) = (PubSubDouble::start(DoubleOptions::default())?, Postgres::start().await?);
    let (topic, sink) = (double.topic().await?, postgres.database().await?);
    Producer::new(source, "stored", topic.url()).publishing_to(double.address()).run(0, documents).await?;
    let mut apply = deltaline::command("apply");
    apply.args(["--from", topic.subscription().url(), "--to", sink.url(), "--exit-when-idle", "0.5"]);
    let (run, _) = Measurement::of_process(apply.env("PUBSUB_EMULATOR_HOST", double.address()), documents).await?;
    source.ensure_equal(sink.url()).await.map(|()| run)
}

async fn filled(server: &MongoDb, documents: u32) -> Result<Source> {
    let source = Source::on(server).await?;
    Deliveries::new(documents).insert(&source.collection).await?;
    Ok(source)
}

fn double(latency: Duration) -> Result<PubSubDouble> {
    Ok(PubSubDouble::start(DoubleOptions { latency, discard: true, ..DoubleOptions::default() })?)
}

/// Also gives the mean size of a message.
async fn publish(source: &Source, documents: u64, latency: Duration, flags: &[&str]) -> Result<(Measurement, u64)> {
    let double = double(latency)?;
    let topic = double.topic().await?;
    let producer = Producer::new(source, &format!("double-{}", latency.as_millis()), topic.url());
    let run = producer.publishing_to(double.address()).with(flags).run(0, documents).await?;
    let published = double.counters();
    let markers = if flags.is_empty() { Lane::COUNT as u64 } else { 0 };
    ensure!(published.messages == documents + markers && published.refused == 0, "{published:?}");
    Ok((run, published.bytes / published.messages))
}

/// Ready messages, with as many requests under way as there are lanes.
async fn one_by_one(events: u64, bytes: u64) -> Result<Measurement> {
    let double = double(DELAY)?;
    let (topic, started) = (double.topic().await?, Instant::now());
    let publish =
        async |number: u64| topic.publish(&Message::new(number.to_string(), vec![b'x'; bytes as usize])).await;
    stream::iter(0..events).map(publish).buffer_unordered(Lane::COUNT).try_collect::<()>().await?;
    ensure!(double.counters().requests == events, "{:?}", double.counters());
    Ok(Measurement { events, elapsed: started.elapsed(), usage: None })
}
