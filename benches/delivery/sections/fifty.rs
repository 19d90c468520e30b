//! One process for fifty collections: its memory, and how a snapshot of one delays the others.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bson::{Document, doc};
use deltaline_testkit::double::{DoubleOptions, PubSubDouble};
use deltaline_testkit::{Deliveries, MongoDatabase, MongoDb, Process, Scratch};
use mongodb::Collection;

use crate::contenders::deltaline;
use crate::measurement::{Measurement, peak_rss_kib_of};
use crate::page::{Results, figure};
use crate::{COLLECTION, TIME_LIMIT};

const PROBE: &str = "a probe";
const QUIET_PROBES: usize = 100;
const BETWEEN_PROBES: Duration = Duration::from_millis(20);

/// One collection has the workload's documents, and each of the others a fiftieth as many.
pub async fn run(documents: u32) -> Result<Results> {
    let (folder, mongodb) = (Scratch::new()?, MongoDb::start().await?);
    let source = mongodb.database().await?;
    let fill = async |name: &str, documents: u32| {
        let collection = source.create_collection(name).await?;
        Deliveries::new(documents).insert(&collection).await?;
        anyhow::Ok(collection)
    };
    fill(COLLECTION, documents).await?;
    let mut others = Vec::new();
    for number in 1..50 {
        others.push(fill(&format!("other_{number}"), documents.div_ceil(50)).await?);
    }
    let total = u64::from(documents + 49 * documents.div_ceil(50));

    let pubsub = PubSubDouble::start(DoubleOptions { discard: true, ..DoubleOptions::default() })?;
    let topic = pubsub.topic().await?;
    let mut publish = produce(&source, &folder, "published", topic.url());
    publish.env("PUBSUB_EMULATOR_HOST", pubsub.address()).args(["--exit-when-idle", "0"]);
    let published = Measurement::of_process(&mut publish, total).await?.0.memory();
    anyhow::ensure!(pubsub.counters().messages >= total, "{:?}", pubsub.counters());
    drop((topic, pubsub));

    let (quiet, beside, piped) = delays(&source, &folder, &others).await?;
    let columns = ["Documents", "MB, to the double", "MB, to a pipe", "Longest delay at rest, ms", "During a snapshot"];
    let (mut results, [quiet, beside]) = (Results::new(0, &columns), [quiet, beside].map(|it| it.as_secs_f64() * 1e3));
    results.row([total as f64, published, piped, quiet, beside].map(f64::round).map(figure));
    results.at_most("Fifty collections, peak memory, MB", published.max(piped), 128.0);
    results.at_most("Their longest delay beside a snapshot, ms", beside, 1000.0);
    Ok(results)
}

fn produce(source: &MongoDatabase, folder: &Scratch, state: &str, to: &str) -> Command {
    let mut command = deltaline::command("produce");
    command.args(["--source", source.url(), "--database", source.name(), "--to", to, "--admin", "off"]);
    command.arg("--state").arg(folder.join(state));
    command
}

/// The longest delay at rest, the longest beside a snapshot, and the peak memory in MB.
async fn delays(
    source: &MongoDatabase,
    folder: &Scratch,
    others: &[Collection<Document>],
) -> Result<(Duration, Duration, f64)> {
    let (reader, writer) = std::io::pipe()?;
    let mut command = produce(source, folder, "piped", "-");
    command.args(["--signal-collection", &source.namespace("signals"), "--exclude", r".*\.signals"]);
    let mut producer = Process::spawn_with_stdout(&mut command, writer)?;
    let (arrived, arrivals) = mpsc::channel();
    std::thread::spawn(move || {
        let probes = BufReader::new(reader).lines().map_while(Result::ok).filter(|line| line.contains(PROBE));
        probes.for_each(|_| _ = arrived.send(Instant::now()));
    });
    let finished = |producer: &Process| producer.stderr().matches("snapshot finished").count();
    while finished(&producer) <= others.len() {
        producer.ensure_running()?;
        tokio::time::sleep(BETWEEN_PROBES).await;
    }

    let mut targets = others.iter().cycle();
    let mut probe = async || {
        tokio::time::sleep(BETWEEN_PROBES).await;
        let sent = Instant::now();
        targets.next().context("no collection")?.insert_one(doc! { "text": PROBE }).await?;
        anyhow::Ok(tokio::task::block_in_place(|| arrivals.recv_timeout(TIME_LIMIT))? - sent)
    };
    let (mut quiet, mut beside) = (Duration::ZERO, Duration::ZERO);
    for _ in 0..QUIET_PROBES {
        quiet = quiet.max(probe().await?);
    }
    let signal = doc! { "type": "execute-snapshot", "data": { "data-collections": [source.namespace(COLLECTION)] } };
    source.handle().collection("signals").insert_one(signal).await?;
    while finished(&producer) <= others.len() + 1 {
        beside = beside.max(probe().await?);
    }
    let peak = peak_rss_kib_of(producer.id()).context("the producer has ended")?;
    Ok((quiet, beside, peak as f64 * 1024.0 / 1e6))
}
