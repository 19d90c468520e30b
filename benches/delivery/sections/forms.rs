//! Decode, gate and fold in each input form: a worker between an input and a sink that are both in memory.

use std::collections::HashMap;
use std::future::pending;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use deltaline_apply::{Config, Worker};
use deltaline_testkit::Deliveries;
use serde_json::Value;

use crate::contenders::memory::{MemoryInput, MemorySink};
use crate::measurement::cpu_of_this_process;
use crate::page::{Results, figure};
use crate::workloads::records::Form;

/// The forms take turns, so that all meet the same noise. The fastest round counts.
const ROUNDS: usize = 5;

pub async fn run(workload: Deliveries) -> Result<Results> {
    let last: HashMap<_, _> =
        workload.images().map(|image| Ok((image.get_object_id("_id")?.to_hex(), image))).collect::<Result<_>>()?;
    let inputs = Form::ALL.iter().map(|(form, _)| form.records(workload)).collect::<Result<Vec<_>>>()?;
    let mut times = Form::ALL.map(|_| Duration::MAX);
    for round in 0..ROUNDS {
        for (((form, name), records), cpu) in Form::ALL.into_iter().zip(&inputs).zip(&mut times) {
            let sink = MemorySink::default();
            let (input, before) = (MemoryInput(records.clone().into_iter()), cpu_of_this_process());
            let status = Worker::new(sink.clone(), Config::default()).run_until(input, pending::<()>()).await?;
            *cpu = (cpu_of_this_process() - before).min(*cpu);
            ensure!(status.applied == workload.events() && status.is_healthy(), "{name}: {status:?}");
            if round == 0 {
                check(form, &sink, &last).context(name)?;
            }
        }
    }

    let mut results = Results::new(1, &["Form", "Bytes per event", "Events per CPU second", "CPU, relative"]);
    let (rate, relative) =
        (|cpu: Duration| workload.events() as f64 / cpu.as_secs_f64(), times.map(|it| it.div_duration_f64(times[0])));
    for (at, (_, name)) in Form::ALL.into_iter().enumerate() {
        let bytes = inputs[at].iter().map(|record| record.value.len()).sum::<usize>() / inputs[at].len();
        results.row([name.into(), figure(bytes as f64), figure(rate(times[at])), format!("{:.2}", relative[at])]);
    }
    results.at_least("Decode, gate and fold, events per CPU second", rate(times[0]), 300_000.0);
    results.at_most("CPU for the dearest stock form, times ours", relative.into_iter().fold(0.0, f64::max), 1.5);
    Ok(results)
}

fn check(form: Form, sink: &MemorySink, last: &HashMap<String, bson::Document>) -> Result<()> {
    let rows = &sink.contents().rows;
    ensure!(rows.len() == last.len(), "{} rows are stored", rows.len());
    for row in rows.values() {
        let stored: Value = row.doc.as_ref().context("a delivery is deleted")?.parse()?;
        let id = stored["_id"].as_str().or(stored["id"].as_str());
        let image = id.and_then(|id| last.get(id)).context("a row is no delivery")?;
        ensure!(stored == form.stored(image)?, "{stored} is stored for {image}");
    }
    Ok(())
}
