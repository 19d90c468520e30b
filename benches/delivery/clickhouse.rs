//! A worker on ClickHouse, beside the two calls that it cannot avoid: the read of its bases, and the insert.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bson::{Document, doc};
use deltaline_apply::input::{Delivery, Input, InputError};
use deltaline_apply::{Config, Status, Worker};
use deltaline_envelope::Record;
use deltaline_testkit::Deliveries;
use deltaline_testkit::services::{ClickHouse, ClickHouseClient};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;

use crate::TIME_LIMIT;
use crate::measurement::Measurement;
use crate::script::Script;
use crate::table::Table;

/// More would only make the section longer.
const MOST_DOCUMENTS: u32 = 100_000;
/// The most messages in one of a worker's commits.
const BATCH: usize = 8192;

/// Prints a table of its own, since it needs no MongoDB.
pub async fn run(documents: u32) -> Result<()> {
    eprintln!("measuring ClickHouse");
    let (count, mut script) = (documents.min(MOST_DOCUMENTS) as i32, Script::new());
    let server = ClickHouse::start().await?;
    let (ours, bare) = (server.database().await?, server.database().await?);
    let mut images = Deliveries::new(count as u32).images();
    let mut document = |id| {
        let mut image: Document = images.next().context("the workload is too short")?;
        image.insert("_id", id);
        anyhow::Ok(script.insert(image))
    };
    let inserts: Vec<Record> = (0..count).map(|id| document(id).map(Into::into)).collect::<Result<_>>()?;
    // A prime stride, so that a batch's keys are spread over the table.
    let scattered: Vec<_> = (0..i64::from(count)).map(|step| (step * 1_000_003 % i64::from(count)) as i32).collect();
    let mut deltas = |n: i32| scattered.iter().map(|&id| script.set(id, doc! { "n": n }).into()).collect::<Vec<_>>();

    let mut worker = Running::start(ours.url()).await?;
    // The table is created outside the measurements.
    worker.apply(vec![inserts[0].clone()]).await?;
    let (inserted, warm) = (worker.apply(inserts).await?, worker.apply(deltas(1)).await?);
    worker.finish().await?;
    let mut worker = Running::start(ours.url()).await?;
    let cold = worker.apply(deltas(2)).await?;
    worker.finish().await?;
    let right = ours.client().texts("SELECT count() FROM orders WHERE JSONExtractInt(doc, 'n') = 2").await?;
    ensure!(right == [count.to_string()], "only {right:?} of {count} rows have their last delta");

    let docs = ours.client().texts("SELECT doc FROM orders ORDER BY toInt32(id)").await?;
    deltaline_sinks::connect(bare.url()).await?.open(&deltaline_apply::sink::Table::named("orders")).await?;
    let (mut table, in_order) = (Table::default(), Vec::from_iter(0..count));
    for (version, (work, ids, ours)) in (1..).zip([
        ("ClickHouse, inserts", &in_order, inserted),
        ("ClickHouse, deltas, warm worker", &scattered, warm),
        ("ClickHouse, deltas, new worker", &scattered, cold),
    ]) {
        table.add(work, ("Bare read and insert", bare_calls(bare.client(), ids, &docs, version).await?), ours);
    }
    println!(
        "\n{count} documents. A worker caches no bases from ClickHouse, so warm or new it reads them all.\n\n{table}"
    );
    Ok(())
}

/// Reads and writes ready documents in a table like the sink's, with as many batches at once as a worker has.
async fn bare_calls(client: &ClickHouseClient, ids: &[i32], docs: &[String], version: u8) -> Result<Measurement> {
    let request = |ids: &[i32]| {
        let (list, mut rows) = (Vec::from_iter(ids.iter().map(|id| format!("'{id}'"))).join(","), Vec::new());
        for &id in ids {
            push_string(&mut rows, &id.to_string());
            push_string(&mut rows, &docs[id as usize]);
            rows.extend([version; 32]);
        }
        (
            format!(
                "SELECT _deltaline_id, _deltaline_doc FROM _deltaline_rows_orders FINAL PREWHERE _deltaline_id IN ({list})"
            ),
            rows,
        )
    };
    let requests: Vec<_> = ids.chunks(BATCH).map(request).collect();
    let insert =
        "INSERT INTO _deltaline_rows_orders (_deltaline_id, _deltaline_doc, _deltaline_version) FORMAT RowBinary";
    let started = Instant::now();
    let calls = stream::iter(requests).map(async |(read, rows)| {
        client.send(&read, Vec::new(), "RowBinary").await?;
        client.send(insert, rows, "RowBinary").await.map(drop)
    });
    calls.buffer_unordered(Config::default().writers.get().into()).try_collect::<()>().await?;
    Ok(Measurement { events: ids.len() as u64, elapsed: started.elapsed(), usage: None })
}

fn push_string(out: &mut Vec<u8>, text: &str) {
    let mut length = text.len();
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
    out.extend(text.as_bytes());
}

/// A worker in this process.
struct Running {
    batches: mpsc::UnboundedSender<Vec<Delivery>>,
    task: JoinHandle<Result<Status, deltaline_apply::Error>>,
}

struct Channel(mpsc::UnboundedReceiver<Vec<Delivery>>);

#[async_trait]
impl Input for Channel {
    async fn next(&mut self) -> Result<Option<Vec<Delivery>>, InputError> {
        Ok(self.0.recv().await)
    }
}

impl Running {
    async fn start(url: &str) -> Result<Self> {
        let (batches, receiver) = mpsc::unbounded_channel();
        let worker = Worker::new(deltaline_sinks::connect(url).await?, Config::default());
        Ok(Self { batches, task: tokio::spawn(worker.run(Channel(receiver), Default::default())) })
    }

    /// Times these messages until the last is acknowledged.
    async fn apply(&mut self, records: Vec<Record>) -> Result<Measurement> {
        let (events, acks) = (records.len() as u32, Arc::new(Semaphore::new(0)));
        let mut deliveries = records.into_iter().map(|record| {
            let acks = acks.clone();
            Delivery { record, ack: Some(Box::new(move || acks.add_permits(1))) }
        });
        let started = Instant::now();
        while deliveries.len() > 0 {
            // If the worker has ended, the wait below says why.
            let _ = self.batches.send(deliveries.by_ref().take(1000).collect());
        }
        tokio::select! {
            acked = tokio::time::timeout(TIME_LIMIT, acks.acquire_many(events)) => drop(acked??),
            ended = &mut self.task => anyhow::bail!("the worker ended early: {:?}", ended??),
        }
        Ok(Measurement { events: events.into(), elapsed: started.elapsed(), usage: None })
    }

    async fn finish(self) -> Result<()> {
        drop(self.batches);
        let status = self.task.await??;
        ensure!(status.is_healthy() && status.missed == 0, "{status:?}");
        Ok(())
    }
}
