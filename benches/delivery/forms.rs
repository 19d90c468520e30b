//! Decode, gate and fold in each input form: a worker between an input and a sink that are both in memory.

use std::collections::HashMap;
use std::fmt::Write;
use std::future::pending;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use deltaline_apply::{Config, Worker};
use deltaline_testkit::Deliveries;
use serde_json::Value;

use crate::measurement::cpu_of_this_process;
use crate::memory::{MemoryInput, MemorySink};
use crate::records::Form;

/// The fastest counts.
const ROUNDS: usize = 3;

/// Gives a table in Markdown.
pub async fn run(workload: Deliveries) -> Result<String> {
    let (events, mut ours) = (workload.events(), None);
    let mut table = format!(
        "| Decode, gate and fold of {events} events | Bytes per event | Events per CPU second | CPU, relative |\n|---|--:|--:|--:|\n"
    );
    let last: HashMap<_, _> =
        workload.images().map(|image| Ok((image.get_object_id("_id")?.to_hex(), image))).collect::<Result<_>>()?;
    for (form, name) in Form::ALL {
        let (records, mut cpu) = (form.records(workload)?, Duration::MAX);
        let mut sink = MemorySink::default();
        for _ in 0..ROUNDS {
            sink = MemorySink::default();
            let (input, before) = (MemoryInput(records.clone().into_iter()), cpu_of_this_process());
            let status = Worker::new(sink.clone(), Config::default()).run_until(input, pending::<()>()).await?;
            cpu = cpu.min(cpu_of_this_process() - before);
            ensure!(status.applied == events && status.missed == 0 && status.is_healthy(), "{name}: {status:?}");
        }
        let rows = &sink.contents().rows;
        ensure!(rows.len() == last.len(), "{name}: {} rows are stored", rows.len());
        for row in rows.values() {
            let stored: Value = row.doc.as_ref().context("a delivery is deleted")?.parse()?;
            let id = stored["_id"].as_str().or(stored["id"].as_str());
            let image = id.and_then(|id| last.get(id)).context("a row is no delivery")?;
            ensure!(stored == form.stored(image)?, "{name}: {stored} is stored for {image}");
        }
        let bytes = records.iter().map(|record| record.value.len()).sum::<usize>() / records.len();
        let (rate, ratio) = (events as f64 / cpu.as_secs_f64(), cpu.div_duration_f64(*ours.get_or_insert(cpu)));
        writeln!(table, "| {name} | {bytes} | {rate:.0} | {ratio:.2}x |")?;
    }
    Ok(table)
}
