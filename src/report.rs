//! What the user sees: log lines and a progress bar on standard error, and the admin server.

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use deltaline_admin::{Board, CloudLogging, Notice, Server};
use deltaline_producer::state::Location;
use deltaline_producer::{Control, SnapshotProgress};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::sync::watch;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::arguments::{Admin, Listen, LogFormat};

const SNAPSHOT_LINE_EVERY: Duration = Duration::from_secs(5);
const STATUS_LINE_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Report {
    bars: MultiProgress,
    board: Board,
    admin: Arc<OnceLock<SocketAddr>>,
}

/// Shows snapshots as a bar on a terminal, and otherwise as a log line now and then.
pub struct SnapshotDisplay {
    bars: MultiProgress,
    bar: Option<ProgressBar>,
    last_line: Instant,
}

impl Report {
    pub fn start(level: Level, format: LogFormat) -> Self {
        let report = Self { bars: MultiProgress::new(), board: Board::default(), admin: Arc::default() };
        let writer = report.clone();
        let lines = tracing_subscriber::fmt::layer().with_writer(move || writer.clone());
        let lines = match format {
            LogFormat::Text => lines.with_target(false).with_ansi(io::stderr().is_terminal()).boxed(),
            LogFormat::Json => {
                report.bars.set_draw_target(ProgressDrawTarget::hidden());
                lines.event_format(CloudLogging).boxed()
            }
        };
        // Only our own crates log. Drivers print URLs' options and messages' contents.
        let ours = Targets::new().with_target("deltaline", level);
        tracing_subscriber::registry().with(lines).with(ours).init();
        report
    }

    /// Runs the admin server for as long as `work` runs.
    ///
    /// A command's future is large, and each `async fn` that it is moved through would hold it once more.
    pub fn serve(&self, admin: &Admin, work: impl Future<Output = Result<()>>) -> impl Future<Output = Result<()>> {
        self.serve_boxed(admin, Box::pin(work))
    }

    async fn serve_boxed(&self, admin: &Admin, work: Pin<Box<impl Future<Output = Result<()>>>>) -> Result<()> {
        let (token, board) = (admin.token()?, self.board.clone());
        let server = match admin.listen() {
            Listen::Off => return work.await,
            Listen::Exactly(address) => Server::start(&address, token, board).await?,
            Listen::Preferably(address) => Server::prefer(&address, token, board).await?,
        };
        let address = self.admin.get_or_init(|| server.address());
        tracing::info!("health, metrics and the status page are at http://{address}");
        self.board.attend(work).await
    }

    /// The handle with which the admin server watches and steers the producer.
    pub fn control(&self) -> Control {
        self.board.control()
    }

    /// Tells `deltaline snapshot` where the producer that holds this state listens.
    pub fn post(&self, state: &Location) -> Option<Notice> {
        let Location::Folder(folder) = state else { return None };
        let failed = |error: &io::Error| tracing::warn!(%error, "cannot note the admin address in the state folder");
        Notice::post(folder, *self.admin.get()?).inspect_err(failed).ok()
    }

    pub fn snapshot(&self) -> SnapshotDisplay {
        SnapshotDisplay { bars: self.bars.clone(), bar: None, last_line: Instant::now() }
    }

    /// Shows a producer's progress for as long as `work` runs.
    pub async fn producer<T>(
        &self,
        status: watch::Receiver<deltaline_producer::Status>,
        work: impl Future<Output = T>,
    ) -> T {
        let (mut display, mut last_line, mut logged) = (self.snapshot(), Instant::now(), 0);
        let show = || {
            let (snapshot, changes, confirmed) = {
                let status = status.borrow();
                (status.snapshot, status.changes, status.confirmed)
            };
            display.show(snapshot);
            if last_line.elapsed() >= STATUS_LINE_EVERY && changes > logged {
                (last_line, logged) = (Instant::now(), changes);
                tracing::info!(changes, up_to = %confirmed, "confirmed");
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
        self.board.follow_worker(status.clone());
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
}

impl SnapshotDisplay {
    pub fn show(&mut self, progress: Option<SnapshotProgress>) {
        let Some(SnapshotProgress { read, estimated }) = progress else { return self.bar = None };
        if !self.bars.is_hidden() {
            let bar = self.bar.get_or_insert_with(|| {
                let template = "snapshot {wide_bar} {human_pos}/{human_len} documents, {eta} left";
                let style = ProgressStyle::with_template(template).expect("the template is valid");
                self.bars.add(ProgressBar::no_length().with_style(style).with_position(read))
            });
            bar.set_length(estimated.max(read));
            bar.set_position(read);
        } else if self.last_line.elapsed() >= SNAPSHOT_LINE_EVERY {
            self.last_line = Instant::now();
            tracing::info!(read, estimated, "snapshot under way");
        }
    }
}

pub fn producer_line(status: &deltaline_producer::Status) {
    tracing::info!(changes = status.changes, reads = status.reads, replaced = status.replaced, "producer stopped");
}

pub fn worker_line(status: &deltaline_apply::Status, message: &str) {
    let deltaline_apply::Status { applied, skipped, refetched, swept, conflicts, dead_letters, .. } = status;
    let (incomplete_rows, broken_lanes) = (status.incomplete_rows, status.broken_lanes);
    let [misfits, unindexed_rows] = [status.misfits, status.unindexed_rows].map(|count| (count > 0).then_some(count));
    let notices = (!status.notices.is_empty()).then(|| tracing::field::debug(&status.notices));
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
        notices,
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
        self.bars.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
