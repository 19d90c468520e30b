//! The testkit's whole check of the Postgres sink, as it is by default.

use anyhow::{Result, ensure};
use deltaline_testkit::{Postgres, check};

use crate::page::{Results, figure};

pub async fn run() -> Result<Results> {
    let postgres = Postgres::start().await?;
    let sink = postgres.database().await?;
    let report = check::sink_at(sink.url()).run().await?;
    ensure!(report.passed(), "{report}");
    let deliveries: usize = report.verdicts.iter().map(|verdict| verdict.deliveries).sum();
    let mut results = Results::new(0, &["Trials", "Deliveries", "Seconds"]);
    results.row([report.verdicts.len() as f64, deliveries as f64, report.time.as_secs_f64()].map(figure));
    results.at_most("The testkit's `check` of Postgres, seconds", report.time.as_secs_f64(), 30.0);
    Ok(results)
}
