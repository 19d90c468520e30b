//! Each input form into each sink, through the library.

use anyhow::{Result, ensure};
use deltaline_envelope::Record;
use deltaline_testkit::services::{ClickHouse, Elasticsearch};
use deltaline_testkit::{Deliveries, Postgres, Scratch, count_rows};

use crate::COLLECTION;
use crate::contenders::running::Running;
use crate::page::{Results, figure};
use crate::workloads::records::{Form, wide_rows};

pub async fn run(workload: Deliveries) -> Result<Results> {
    let (postgres, clickhouse, search) =
        (Postgres::start().await?, ClickHouse::start().await?, Elasticsearch::start().await?);
    let mut results = Results::new(1, &["Form, in events/s", "Postgres", "SQLite", "ClickHouse", "Elasticsearch"]);
    let mut inputs = Vec::new();
    for (form, name) in Form::ALL {
        inputs.push((name, form.records(workload)?, workload.documents()));
    }
    let rows = workload.documents() as u32;
    for (name, rows) in [("Rows of 200 columns, a tenth as many", rows.div_ceil(10)), ("Rows of 200 columns", rows)] {
        inputs.push((name, wide_rows(rows)?, rows.into()));
    }
    // The first round only warms the servers up.
    for (round, (name, records, rows)) in inputs[..1].iter().chain(&inputs).enumerate() {
        let (folder, in_postgres) = (Scratch::new()?, postgres.database().await?);
        let (in_clickhouse, indices) = (clickhouse.database().await?, search.indices()?);
        let file = format!("sqlite:{}", folder.join("sink.db").display());
        let mut cells = vec![name.to_string()];
        for sink in [in_postgres.url(), &file, in_clickhouse.url(), indices.url()] {
            cells.push(figure(rate(sink, records.clone(), *rows).await?));
        }
        if round > 0 {
            results.row(cells);
        }
    }
    Ok(results)
}

async fn rate(sink: &str, mut records: Vec<Record>, rows: u64) -> Result<f64> {
    let (mut worker, timed) = (Running::start(sink).await?, records.split_off(1));
    // The table exists before the clock starts.
    worker.apply(records).await?;
    let run = worker.apply(timed).await?;
    let (applied, stored) = (worker.finish().await?.applied, count_rows(sink, COLLECTION).await?);
    ensure!((applied, stored) == (run.events + 1, rows), "{applied} changes were applied, and left {stored} rows");
    Ok(run.events_per_second())
}
