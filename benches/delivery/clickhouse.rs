//! A worker on ClickHouse, beside the two calls that it cannot avoid: the read of its bases, and the insert.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bson::{Document, doc};
use deltaline_apply::Config;
use deltaline_envelope::Record;
use deltaline_testkit::Deliveries;
use deltaline_testkit::services::{ClickHouse, ClickHouseClient};
use futures::{StreamExt, TryStreamExt, stream};

use crate::measurement::Measurement;
use crate::running::Running;
use crate::script::Script;
use crate::table::Table;

/// More would only make the section longer.
const MOST_DOCUMENTS: u32 = 100_000;
/// The most messages in one of a worker's commits.
const BATCH: usize = 8192;
/// The messages that a worker is handed at a time.
const PULL: usize = 1000;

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
    let mut deltas =
        |n: i32| scattered.iter().map(|&id| script.set(id, doc! { "n": n }).into()).collect::<Vec<Record>>();

    let mut worker = Running::start(ours.url(), PULL).await?;
    // The table is created outside the measurements.
    worker.apply(vec![inserts[0].clone()]).await?;
    let (inserted, warm) = (worker.apply(inserts).await?, worker.apply(deltas(1)).await?);
    worker.finish().await?;
    let mut worker = Running::start(ours.url(), PULL).await?;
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
