//! A worker on Elasticsearch, beside the bare calls that it cannot avoid.
//!
//! The bare calls get ready bodies, read no reply, and run as many at a time as the worker has writers. An insert and
//! a delta on a cold cache need an `_mget` and a `_bulk`; a delta on a warm cache needs only the `_bulk`.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bson::{Document, doc};
use deltaline_apply::Config;
use deltaline_testkit::Deliveries;
use deltaline_testkit::services::{Elasticsearch, ElasticsearchApi};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::measurement::Measurement;
use crate::running::Running;
use crate::script::Script;
use crate::table::Table;
use crate::upserts::to_json;

const BATCH: usize = 2000;
const SMALL: [&str; 3] = [
    "Elasticsearch, a tenth the size: inserts",
    "Elasticsearch, a tenth the size: warm deltas",
    "Elasticsearch, a tenth the size: cold deltas",
];
const FULL: [&str; 3] = ["Elasticsearch: inserts", "Elasticsearch: warm deltas", "Elasticsearch: cold deltas"];

/// Uses a sixth of the documents that the other sections do.
pub async fn measure(documents: u32, table: &mut Table) -> Result<()> {
    eprintln!("measuring Elasticsearch");
    let (server, full) = (Elasticsearch::start().await?, documents.div_ceil(6));
    // The first round only warms the server's JIT compiler.
    round(&server, full.div_ceil(4), SMALL, &mut Table::default()).await?;
    round(&server, full.div_ceil(10), SMALL, table).await?;
    round(&server, full, FULL, table).await
}

async fn round(server: &Elasticsearch, count: u32, works: [&'static str; 3], table: &mut Table) -> Result<()> {
    let (indices, mut script) = (server.indices()?, Script::new());
    let api = indices.api()?;
    let numbered = |(mut image, id): (Document, i32)| image.insert("_id", id).map(|_| image);
    let mut images: Vec<_> = Deliveries::new(count).images().zip(0..count as i32).filter_map(numbered).collect();

    // Both indices and their mappings exist before a clock starts.
    let mut first = images[0].clone();
    first.extend(doc! { "_id": -1, "stage": 0 });
    bare(&api, std::slice::from_ref(&first), false).await?;
    let mut worker = Running::start(indices.url(), BATCH).await?;
    worker.apply(vec![script.insert(first)]).await?;

    for (stage, work) in (0..).zip(works) {
        let change = |(image, id): (&mut Document, i32)| {
            image.insert("stage", stage);
            if stage == 0 { script.insert(image.clone()) } else { script.set(id, doc! { "stage": stage }) }
        };
        let messages = images.iter_mut().zip(0..).map(change).collect();
        let (is_cold, reads) = (stage == 2, stage != 1);
        if is_cold {
            worker.finish().await?;
            worker = Running::start(indices.url(), BATCH).await?;
        }
        // Each side starts with nothing of the other's left to refresh.
        let peer = bare(&api, &images, reads).await?;
        api.refresh(&api.prefixed("bare")).await?;
        let ours = worker.apply(messages).await?;
        api.refresh(&api.alias("orders")).await?;
        table.add(work, (if reads { "Bare `_mget` and `_bulk`" } else { "Bare `_bulk`" }, peer), ours);
    }
    worker.finish().await?;
    for index in [api.prefixed("bare"), api.alias("orders")] {
        let last = api.count(&index, json!({ "term": { "stage": 2 } })).await?;
        ensure!(last == u64::from(count), "{index} has the last state of {last} documents of {count}");
    }
    Ok(())
}

async fn bare(api: &ElasticsearchApi, images: &[Document], reads: bool) -> Result<Measurement> {
    let bodies = |images: &[Document]| {
        let (mut ids, mut lines) = (Vec::new(), String::new());
        for mut image in images.iter().cloned() {
            let id = image.remove("_id").context("a document has no _id")?.to_string();
            lines += &format!("{}\n{}\n", json!({ "index": { "_id": id } }), to_json(image.into())?);
            ids.push(id);
        }
        Ok((json!({ "ids": ids }).to_string(), lines))
    };
    let (bodies, index) = (images.chunks(BATCH).map(bodies).collect::<Result<Vec<_>>>()?, &api.prefixed("bare"));
    let send = async |(ids, lines)| {
        for (call, body) in [("_mget", ids), ("_bulk", lines)].into_iter().skip(usize::from(!reads)) {
            let (status, _) = api.exchange("POST", &format!("{index}/{call}"), body).await?;
            ensure!(status == 200, "{call} gave {status}");
        }
        Ok(())
    };
    let (started, writers) = (Instant::now(), Config::default().writers.get().into());
    stream::iter(bodies).map(send).buffer_unordered(writers).try_collect::<()>().await?;
    Ok(Measurement { events: images.len() as u64, elapsed: started.elapsed(), usage: None })
}
