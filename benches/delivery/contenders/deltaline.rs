//! Runs the `deltaline` binary.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use deltaline_testkit::Process;

use crate::COLLECTION;
use crate::measurement::Measurement;
use crate::workloads::source::Source;

pub fn command(name: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_deltaline"));
    command.arg(name);
    command
}

/// `deltaline produce` or `deltaline sync`, with one output and one checkpoint.
pub struct Producer(Command);

impl Producer {
    pub fn new(source: &Source, state: &str, to: impl AsRef<OsStr>) -> Self {
        Self::of("produce", source, state, to)
    }

    pub fn sync(source: &Source, state: &str, sink: &str) -> Self {
        Self::of("sync", source, state, sink)
    }

    fn of(name: &str, Source { database, folder, .. }: &Source, state: &str, to: impl AsRef<OsStr>) -> Self {
        let mut command = command(name);
        command.args(["--source", database.url(), "--collection", &database.namespace(COLLECTION)]);
        command.arg("--to").arg(to).arg("--state").arg(folder.join(state));
        Self(command)
    }

    pub fn with(mut self, flags: &[&str]) -> Self {
        self.0.args(flags);
        self
    }

    pub fn publishing_to(mut self, address: &str) -> Self {
        self.0.env("PUBSUB_EMULATOR_HOST", address);
        self
    }

    /// Runs it on the empty collection, which leaves a checkpoint from which it will have to catch up.
    pub async fn parked(mut self) -> Result<Self> {
        self.run(0, 0).await.map(|_| self)
    }

    /// Runs until idle, and checks that it confirmed exactly this many stream events and snapshot documents.
    pub async fn run(&mut self, changes: u64, reads: u64) -> Result<Measurement> {
        self.0.env("DELTALINE_EXIT_WHEN_IDLE", "0");
        let (measurement, output) = Measurement::of_process(&mut self.0, changes + reads).await?;
        let summary = output.stderr.lines().rfind(|line| line.contains(" reads=")).unwrap_or_default();
        for count in [format!("changes={changes}"), format!("reads={reads}")] {
            ensure!(summary.split_whitespace().any(|word| word == count), "expected {count} from deltaline: {output}");
        }
        Ok(measurement)
    }

    pub fn spawn(mut self) -> Result<Process> {
        Ok(Process::spawn(self.0.env_remove("DELTALINE_EXIT_WHEN_IDLE"))?)
    }

    /// The time from its start to the first line on its standard output.
    pub fn first_line(mut self) -> Result<Duration> {
        let ((reader, writer), started) = (std::io::pipe()?, Instant::now());
        let _process = Process::spawn_with_stdout(&mut self.0, writer)?;
        drop(self);
        ensure!(BufReader::new(reader).read_line(&mut String::new())? > 0, "deltaline ended without an event");
        Ok(started.elapsed())
    }
}

pub async fn apply(recording: &Path, sink: &str, events: u64) -> Result<Measurement> {
    Ok(Measurement::of_process(command("apply").args(["--to", sink, "--from"]).arg(recording), events).await?.0)
}
