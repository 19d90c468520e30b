//! The `deltaline` processes between the source and the sink.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use deltaline_testkit::{Process, PubSub, Topic};

/// A subcommand of `deltaline`.
pub type Stage = &'static str;

pub struct Pipeline {
    sink: String,
    commands: Vec<(Stage, Command)>,
    running: BTreeMap<Stage, Process>,
}

/// A pipeline that has its source, and needs a way to a sink.
pub struct Inlet {
    binary: PathBuf,
    source: String,
    collection: String,
    state: PathBuf,
}

impl Inlet {
    pub fn new(binary: PathBuf, source: &str, collection: &str, state: &Path) -> Self {
        Self { binary, source: source.into(), collection: collection.into(), state: state.into() }
    }

    pub fn through_pubsub(self, emulator: &PubSub, topic: &Topic, sink: &str) -> Pipeline {
        let mut produce = self.reader("produce", topic.url());
        let mut apply = Command::new(&self.binary);
        apply.args(["apply", "--from", topic.subscription().url(), "--to", sink, "--source", &self.source]);
        for command in [&mut produce, &mut apply] {
            command.env("PUBSUB_EMULATOR_HOST", emulator.address());
        }
        Pipeline::new(sink, vec![("produce", produce), ("apply", apply)])
    }

    pub fn direct(self, sink: &str) -> Pipeline {
        Pipeline::new(sink, vec![("sync", self.reader("sync", sink))])
    }

    fn reader(&self, stage: Stage, to: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args([stage, "--source", &self.source, "--collection", &self.collection, "--to", to]);
        command.arg("--state").arg(&self.state);
        command
    }
}

impl Pipeline {
    fn new(sink: &str, commands: Vec<(Stage, Command)>) -> Self {
        Self { sink: sink.into(), commands, running: BTreeMap::new() }
    }

    pub fn sink(&self) -> &str {
        &self.sink
    }

    pub fn stages(&self) -> Vec<Stage> {
        self.commands.iter().map(|(stage, _)| *stage).collect()
    }

    pub fn start(&mut self, stage: Stage) -> Result<()> {
        let (_, command) = self.commands.iter_mut().find(|(name, _)| *name == stage).context("no such stage")?;
        self.running.insert(stage, Process::spawn(command)?);
        Ok(())
    }

    pub fn kill(&mut self, stage: Stage) -> Result<()> {
        self.running.remove(stage).context("the stage is not running")?.kill()?;
        Ok(())
    }

    /// Fails if a process that the demo did not kill has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        Ok(self.running.values_mut().try_for_each(Process::ensure_running)?)
    }

    pub fn logs(&self) -> String {
        self.running.iter().map(|(stage, process)| format!("deltaline {stage}:\n{}", process.stderr())).collect()
    }
}
