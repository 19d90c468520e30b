//! `deltaline verify`

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use deltaline_apply::verify::{Difference, Finding, Progress, Report, Verification};
use deltaline_apply::{Config, Status, Worker};
use deltaline_envelope::printable;
use deltaline_producer::Source;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::apply::DEFAULT_SINK;
use crate::arguments::Verify;
use crate::config::Tables;
use crate::refetch::Refetch;

pub(super) const NO_PIPELINE: &str =
    "verifying cannot read a collection through a --pipeline; use --filter in its place";

const LINE_EVERY: Duration = Duration::from_secs(5);

pub async fn verify(arguments: Verify, tables: Tables, shutdown: CancellationToken) -> anyhow::Result<ExitCode> {
    let reports = shutdown.run_until_cancelled(Box::pin(compare(&arguments, tables))).await;
    let reports = reports.context("stopped before the end; what was repaired stays repaired")??;
    let (result, status) = match reports.iter().map(|report| &report.counts) {
        counts if counts.clone().any(Verification::is_wrong) => ("different", 1),
        mut counts => {
            if counts.all(Verification::is_equal) {
                ("equal", 0)
            } else {
                ("unknown", 2)
            }
        }
    };
    let out = &mut io::stdout().lock();
    if arguments.json {
        writeln!(out, "{}", json!({ "result": result, "collections": Vec::from_iter(reports.iter().map(as_json)) }))?;
    } else {
        reports.iter().try_for_each(|report| print(out, report, arguments.repair))?;
    }
    Ok(ExitCode::from(status))
}

async fn compare(arguments: &Verify, tables: Tables) -> anyhow::Result<Vec<Report>> {
    let mut capture = deltaline_producer::Config::new(arguments.collection.iter().cloned());
    arguments.selection.configure(&mut capture);
    if arguments.selection.pipeline.is_some() {
        bail!(NO_PIPELINE);
    }
    let source = Source::connect(&arguments.source).await?;
    let mut collections = Vec::from_iter(source.resolve(&capture).await?);
    collections.retain(|it| arguments.collection.contains(it) || tables.get(it).is_none_or(|table| !table.ignore));
    if collections.is_empty() {
        bail!("there is no collection to compare; name one with --collection DB.COLL");
    }
    if arguments.sink.is_none() && !arguments.repair && !std::path::Path::new(&DEFAULT_SINK["sqlite:".len()..]).exists()
    {
        bail!("there is no sink to compare with; name it with --to SINK");
    }
    let url = arguments.sink.clone().unwrap_or(DEFAULT_SINK.into());
    let sink =
        if arguments.repair { deltaline_sinks::connect(url).await? } else { deltaline_sinks::attach(url).await? };
    let mut config = Config::default();
    (config.tables, config.cache_bytes) = (tables, 0);
    let source = Refetch::new(&source, capture.filter.as_ref(), &arguments.fields);
    let (worker, options) = (Worker::new(sink, config).with_source(source), arguments.options());
    let status = worker.status();
    tokio::select! {
        reports = Box::pin(worker.verify(&collections, &options)) => Ok(reports?),
        never = show_progress(status) => never,
    }
}

/// A bar on a terminal, and otherwise a line now and then.
async fn show_progress(status: watch::Receiver<Status>) -> ! {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {human_pos}/{human_len} documents, {msg}");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    let (bar, mut last_line) = (bar.with_finish(ProgressFinish::AndClear), Instant::now());
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let now = status.borrow().tables.iter().find_map(|(name, table)| Some((name.to_string(), table.verifying?)));
        let Some((collection, Progress { checked, estimated, waiting, .. })) = now else { continue };
        if bar.is_hidden() && last_line.elapsed() >= LINE_EVERY {
            last_line = Instant::now();
            tracing::info!(collection, checked, estimated, waiting, "comparing");
        }
        bar.set_prefix(collection);
        bar.set_message(format!("{waiting} to look at again"));
        bar.set_length(estimated.max(checked));
        bar.set_position(checked);
    }
}

fn print(out: &mut impl Write, report: &Report, is_repair: bool) -> io::Result<()> {
    let Report { namespace, sampled, counts, findings, .. } = report;
    let name = printable(namespace.as_str());
    for Finding { id, difference, repaired, .. } in findings {
        let place = path_of(difference).filter(|path| !path.is_empty()).map(|path| format!(" at {}", printable(path)));
        let outcome = if *repaired { ", repaired" } else { ["", ", NOT repaired"][usize::from(is_repair)] };
        writeln!(
            out,
            "{name}  {:<10}  {}{}{outcome}",
            difference.kind(),
            printable(id.as_str()),
            place.unwrap_or_default()
        )?;
    }
    let kinds = [
        (counts.missing, "missing"),
        (counts.extra, "extra"),
        (counts.different, "different"),
        (counts.incomplete, "incomplete"),
    ];
    let unlisted = kinds.iter().map(|(count, _)| count).sum::<u64>() - findings.len() as u64;
    let more = [
        (counts.repaired, "repaired"),
        (unlisted, "not listed"),
        (counts.unsettled, "still in flight"),
        (counts.broken_lanes, "broken lanes"),
        (report.unindexed, "stored unindexed"),
    ];
    let details =
        kinds.iter().chain(&more).filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
    let verdict = match (counts.is_wrong(), counts.is_equal()) {
        (true, _) if is_repair => "is NOT equal even now; `deltaline dead-letters list` may say why",
        (true, _) => "is NOT equal; --repair mends it",
        (false, true) if counts.repaired > 0 => "is equal now",
        (false, true) => "is equal",
        (false, false) => "cannot be judged while the sink is catching up; try later, or raise --patience",
    };
    let (checked, how) = (counts.checked, if *sampled { "sampled" } else { "compared" });
    writeln!(
        out,
        "{name}: {checked} documents {how}{}. The table {:?} {verdict}",
        String::from_iter(details),
        report.table
    )
}

fn path_of(difference: &Difference) -> Option<&str> {
    if let Difference::Different(path) = difference { Some(path) } else { None }
}

fn as_json(Report { namespace, table, sampled, counts, findings, unindexed, .. }: &Report) -> Value {
    let row = |Finding { id, difference, repaired, .. }: &Finding| json!({ "id": id.as_str(), "kind": difference.kind(), "path": path_of(difference), "repaired": repaired });
    json!({
        "collection": namespace.as_str(), "table": table, "equal": counts.is_equal(), "sampled": sampled,
        "checked": counts.checked, "missing": counts.missing, "extra": counts.extra, "different": counts.different,
        "incomplete": counts.incomplete, "repaired": counts.repaired, "unsettled": counts.unsettled,
        "broken_lanes": counts.broken_lanes, "unindexed": unindexed, "rows": Vec::from_iter(findings.iter().map(row)),
    })
}
