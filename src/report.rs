//! What the user sees on standard error: log lines, and a progress bar on a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use deltaline_producer::SnapshotProgress;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tokio::sync::watch;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const SNAPSHOT_LINE_EVERY: Duration = Duration::from_secs(5);
const STATUS_LINE_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Report(MultiProgress);

impl Report {
    pub fn start(level: Level) -> Self {
        let report = Self(MultiProgress::new());
        let writer = report.clone();
        let lines = tracing_subscriber::fmt::layer().with_target(false).with_ansi(io::stderr().is_terminal());
        // Only our own crates log. Drivers print URLs' options and messages' contents.
        let ours = Targets::new().with_target("deltaline", level);
        tracing_subscriber::registry().with(lines.with_writer(move || writer.clone())).with(ours).init();
        report
    }

    /// Shows a producer's progress for as long as `work` runs.
    pub async fn producer<T>(
        &self,
        status: watch::Receiver<deltaline_producer::Status>,
        work: impl Future<Output = T>,
    ) -> T {
        let (mut bar, mut last_line, mut logged) = (None::<ProgressBar>, Instant::now(), 0);
        let show = || {
            let status = status.borrow().clone();
            match status.snapshot {
                Some(SnapshotProgress { read, estimated }) if !self.0.is_hidden() => {
                    let bar = bar.get_or_insert_with(|| self.snapshot_bar(read));
                    bar.set_length(estimated.max(read));
                    bar.set_position(read);
                }
                Some(SnapshotProgress { read, estimated }) if last_line.elapsed() >= SNAPSHOT_LINE_EVERY => {
                    last_line = Instant::now();
                    tracing::info!(read, estimated, "snapshot under way");
                }
                Some(_) => {}
                None => bar = None,
            }
            if last_line.elapsed() >= STATUS_LINE_EVERY && status.changes > logged {
                (last_line, logged) = (Instant::now(), status.changes);
                tracing::info!(changes = status.changes, up_to = %status.confirmed, "confirmed");
            }
        };
        every(Duration::from_millis(100), show, work).await
    }

    /// Logs a worker's counts for as long as `work` runs.
    pub async fn worker<T>(
        &self,
        status: watch::Receiver<deltaline_apply::Status>,
        work: impl Future<Output = T>,
    ) -> T {
        let mut logged = status.borrow().clone();
        let show = || {
            let status = status.borrow().clone();
            if status != logged {
                worker_line(&status, "applying");
                logged = status;
            }
        };
        every(STATUS_LINE_EVERY, show, work).await
    }

    fn snapshot_bar(&self, read: u64) -> ProgressBar {
        let template = "snapshot {wide_bar} {human_pos}/{human_len} documents, {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        self.0.add(ProgressBar::no_length().with_style(style).with_position(read))
    }
}

pub fn producer_line(status: &deltaline_producer::Status) {
    tracing::info!(changes = status.changes, reads = status.reads, replaced = status.replaced, "producer stopped");
}

pub fn worker_line(status: &deltaline_apply::Status, message: &str) {
    let deltaline_apply::Status { applied, skipped, refetched, swept, conflicts, dead_letters, .. } = status;
    let (incomplete_rows, broken_lanes) = (status.incomplete_rows, status.broken_lanes);
    let [misfits, unindexed_rows] = [status.misfits, status.unindexed_rows].map(|count| (count > 0).then_some(count));
    let not_changes = (!status.notices.is_empty()).then(|| tracing::field::debug(&status.notices));
    tracing::info!(
        applied,
        skipped,
        refetched,
        swept,
        conflicts,
        dead_letters,
        incomplete_rows,
        broken_lanes,
        misfits,
        unindexed_rows,
        not_changes,
        "{message}"
    );
}

async fn every<T>(period: Duration, mut tick: impl FnMut(), work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(period, &mut work).await {
            Ok(done) => return done,
            Err(_) => tick(),
        }
    }
}

/// Log lines appear above the bar.
impl Write for Report {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
