//! A worker on each sink, beside the bare bulk calls: a read of the batch's rows, and then their write.
//!
//! The bare calls get whole documents in ready requests, look at no reply, and run as many at a time as the worker has
//! writers.

mod clickhouse;
mod elasticsearch;
mod postgres;
mod sqlite;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bson::{Document, doc};
use deltaline_apply::Config;
use deltaline_testkit::Deliveries;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::contenders::running::Running;
use crate::contenders::upserts::to_json;
use crate::measurement::cpu_of_other_processes;
use crate::page::{Results, figure};
use crate::workloads::script::Script;
pub use clickhouse::ClickHouse;
pub use elasticsearch::Elasticsearch;
pub use postgres::Postgres;
pub use sqlite::Sqlite;

const WORK: [&str; 3] = ["Inserts", "Deltas, warm cache", "Deltas, cold cache"];

/// A server, with one empty place for the worker's table `orders` and another for the bare calls.
pub trait Server: Sized {
    const NAME: &str;
    const IS_IN_PROCESS: bool = false;
    /// The rows in one bare call.
    const BATCH: usize;
    /// One batch, ready to be sent.
    type Requests;

    async fn start() -> Result<Self>;
    /// Moves on to new, empty places, and gives the URL of the worker's.
    async fn renew(&mut self) -> Result<String>;
    fn prepare(&self, rows: Vec<(i32, Value)>, stage: i32) -> Self::Requests;
    async fn send(&self, requests: Self::Requests, reads: bool) -> Result<()>;
    /// Does the work that the last writes have left, so that it is not done in the other contender's time.
    async fn settle(&self) -> Result<()>;
    /// How many rows are at this stage: the worker's, and the bare calls'.
    async fn count(&self, stage: i32) -> Result<[u64; 2]>;
}

/// What one contender took for one kind of [`WORK`], in seconds.
#[derive(Clone, Copy)]
struct Cost {
    time: f64,
    server_cpu: f64,
}

impl Cost {
    async fn of(work: impl Future<Output = Result<Duration>>) -> Result<Self> {
        let before = cpu_of_other_processes()?;
        let time = work.await?.as_secs_f64();
        Ok(Self { time, server_cpu: cpu_of_other_processes()?.saturating_sub(before).as_secs_f64() })
    }

    fn least(self, other: Self) -> Self {
        Self { time: self.time.min(other.time), server_cpu: self.server_cpu.min(other.server_cpu) }
    }
}

pub async fn run<S: Server>(documents: u32) -> Result<Results> {
    // The better of two rounds counts, since the first also warms the server up.
    let (mut server, tenth) = (S::start().await?, documents.div_ceil(10));
    let (first, second) = (round(&mut server, documents).await?, round(&mut server, documents).await?);
    let [ours, bare] = [0, 1].map(|who| [0, 1, 2].map(|stage| first[stage][who].least(second[stage][who])));
    let small = round(&mut server, tenth).await?;

    let ratios = ["Of a bare read and write", "The same by the server's CPU", "Of a bare write alone"];
    let mut results =
        Results::new(1, &[&[S::NAME, "Events/s"][..], &ratios, &["Events/s at a tenth of the size"]].concat());
    let both = [bare[0], bare[2], bare[2]];
    for (stage, (ours, both)) in ours.into_iter().zip(both).enumerate() {
        let by_cpu = if S::IS_IN_PROCESS { String::new() } else { figure(both.server_cpu / ours.server_cpu) };
        let of_write = if stage == 1 { figure(bare[1].time / ours.time) } else { String::new() };
        let [rate, small] = [f64::from(documents) / ours.time, f64::from(tenth) / small[stage][0].time].map(figure);
        results.row([WORK[stage].into(), rate, figure(both.time / ours.time), by_cpu, of_write, small]);
    }
    let worst = ours.iter().zip(both).map(|(ours, both)| both.time / ours.time).fold(f64::MAX, f64::min);
    results.at_least(&format!("{}, of the bare calls, in its worst work", S::NAME), worst, 0.85);
    Ok(results)
}

/// For each kind of [`WORK`], the cost to the worker and to the bare calls. For a warm cache those only write.
async fn round<S: Server>(server: &mut S, count: u32) -> Result<Vec<[Cost; 2]>> {
    let (url, mut script) = (server.renew().await?, Script::new());
    let images = Vec::from_iter(Deliveries::new(count).orders());
    let image = |id: i32, stage: i32| {
        let mut image: Document = images[id.max(0) as usize].clone();
        image.extend(doc! { "_id": id, "stage": stage });
        image
    };
    let bare = async |ids: &[i32], stage, reads| {
        let rows =
            |ids: &[i32]| ids.iter().map(|&id| Ok((id, to_json(image(id, stage).into())?))).collect::<Result<_>>();
        let requests =
            ids.chunks(S::BATCH).map(|ids| Ok(server.prepare(rows(ids)?, stage))).collect::<Result<Vec<_>>>()?;
        let (started, writers) = (Instant::now(), Config::default().writers.get().into());
        let calls = stream::iter(requests).map(|requests| server.send(requests, reads));
        Cost::of(async { calls.buffer_unordered(writers).try_collect::<()>().await.map(|()| started.elapsed()) }).await
    };

    // Both tables exist before a clock starts.
    let mut worker = Running::start(&url).await?;
    worker.apply(vec![script.insert(image(-1, 0))]).await?;
    bare(&[-1], 0, false).await?;

    // A prime stride spreads the keys of a batch of deltas over the table.
    let in_order = Vec::from_iter(0..count as i32);
    let scattered = Vec::from_iter(in_order.iter().map(|&id| (i64::from(id) * 1_000_003 % i64::from(count)) as i32));
    let mut costs = Vec::new();
    for (stage, ids) in (0..).zip([&in_order, &scattered, &scattered]) {
        let change =
            |&id| if stage == 0 { script.insert(image(id, 0)) } else { script.set(id, doc! { "stage": stage }) };
        let messages: Vec<_> = ids.iter().map(change).collect();
        if stage == 2 {
            worker.finish().await?;
            worker = Running::start(&url).await?;
        }
        server.settle().await?;
        let peer = bare(ids, stage, stage != 1).await?;
        server.settle().await?;
        costs.push([Cost::of(async { Ok(worker.apply(messages).await?.elapsed) }).await?, peer]);
    }
    worker.finish().await?;
    server.settle().await?;
    let right = server.count(2).await?;
    ensure!(right == [u64::from(count); 2], "of {count} rows, {right:?} have their last state");

    Ok(costs)
}
