//! How the work of one subscription divides over several workers, which all write to one table.

use anyhow::{Result, ensure};
use bson::doc;
use deltaline_apply::input::pubsub::PubSubInput;
use deltaline_apply::{Config, Status, Worker};
use deltaline_envelope::Endpoint;
use deltaline_testkit::double::{DoubleOptions, PubSubDouble};
use deltaline_testkit::services::Message;
use deltaline_testkit::{Postgres, compare_documents, eventually};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::TIME_LIMIT;
use crate::page::{Results, figure};
use crate::workloads::script::Script;

/// Each document is inserted, and then gets a delta in each round. The steady state begins after the first.
const ROUNDS: i32 = 4;
const PUBLISHED_AT_ONCE: usize = 500;
const PUBLISH_EVERY: std::time::Duration = std::time::Duration::from_millis(50);
const STREAMS_PER_WORKER: usize = 4;

pub async fn run(documents: u32) -> Result<Results> {
    let postgres = Postgres::start().await?;
    let columns = ["Keys", "Workers", "Least share", "Greatest share", "Bases read, per delta", "Conflicts"];
    let (mut results, mut steady_waste) = (Results::new(1, &columns), 0);
    for (keys, key_moves, count) in [("Stay", 0.0, 1), ("", 0.0, 2), ("", 0.0, 4), ("", 0.0, 8), ("Move", 0.1, 4)] {
        let steady = divide(&postgres, documents as i32, count, key_moves).await?;
        let total = |of: fn(&Tally) -> u64| steady.iter().map(of).sum::<u64>();
        let shares = steady.iter().map(|it| (it.applied * count as u64) as f64 / total(|it| it.applied) as f64);
        let (least, greatest) = (shares.clone().fold(f64::MAX, f64::min), shares.fold(0.0, f64::max));
        let (reads, conflicts) = (total(|it| it.reads), total(|it| it.conflicts));
        let figures = [count as f64, least, greatest, reads as f64 / total(|it| it.applied) as f64, conflicts as f64];
        results.row([keys.into()].into_iter().chain(figures.map(figure)));
        steady_waste += if key_moves == 0.0 { reads + conflicts } else { 0 };
    }
    ensure!(steady_waste == 0, "workers whose keys stay read a base again, or conflicted:\n{results}");
    Ok(results)
}

struct Tally {
    applied: u64,
    reads: u64,
    conflicts: u64,
}

/// What each worker did in the steady state.
async fn divide(postgres: &Postgres, documents: i32, count: usize, key_moves: f64) -> Result<Vec<Tally>> {
    let (sink, double) =
        (postgres.database().await?, PubSubDouble::start(DoubleOptions { key_moves, ..Default::default() })?);
    let (topic, stop) = (double.topic().await?, CancellationToken::new());
    let (url, mut tasks, mut monitors) = (topic.subscription().url(), JoinSet::new(), Vec::new());
    for _ in 0..count {
        let input = PubSubInput::connect(&Endpoint::emulator(double.address()), &[url.parse()?]).await?;
        let worker = Worker::new(deltaline_sinks::connect(sink.url()).await?, Config::default());
        monitors.push(worker.monitor());
        tasks.spawn(worker.run(input, stop.clone()));
    }
    let subscription = double.subscription(url)?;
    let all_open = async || (subscription.progress().ok()?.streams == count * STREAMS_PER_WORKER).then_some(());
    eventually("every worker's streams", TIME_LIMIT, all_open).await?;

    let (mut script, mut warm) = (Script::new(), Vec::new());
    for round in 0..=ROUNDS {
        let change =
            |id| if round == 0 { script.insert(doc! { "_id": id }) } else { script.set(id, doc! { "n": round }) };
        let sent = (0..documents).map(change).map(|it| {
            let message = Message::new(format!("lane-{}", it.header.lane.0), it.value);
            it.header.to_attributes().into_iter().fold(message, |message, (name, value)| message.attribute(name, value))
        });
        // In a burst a key's stream runs out of room, and the key then goes to another.
        for some in Vec::from_iter(sent).chunks(PUBLISHED_AT_ONCE) {
            double.publish(topic.url(), some.to_vec())?;
            tokio::time::sleep(PUBLISH_EVERY).await;
        }
        eventually("every ack", TIME_LIMIT, async || (subscription.progress().ok()?.backlog == 0).then_some(()))
            .await?;
        if round == 0 {
            warm = monitors.iter().map(|monitor| monitor.status()).collect();
        }
    }
    stop.cancel();
    tasks.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;
    let expected = Vec::from_iter((0..documents).map(|id| doc! { "_id": id, "n": ROUNDS }));
    let comparison = compare_documents(&expected, sink.url(), "orders").await?;
    ensure!(comparison.is_equal(), "{comparison}");

    let reads = |status: &Status| status.tables.values().map(|table| table.cache_misses).sum::<u64>();
    let since = |(before, now): (&Status, Status)| Tally {
        applied: now.applied - before.applied,
        reads: reads(&now) - reads(before),
        conflicts: now.conflicts - before.conflicts,
    };
    Ok(warm.iter().zip(monitors.iter().map(|monitor| monitor.status())).map(since).collect())
}
