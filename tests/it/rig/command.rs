//! Runs the `deltaline` binary as a user would.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::ensure;
use deltaline_testkit::{Output, Process, Scratch};
use tokio::net::TcpSocket;

use super::{PATIENCE, Result};

/// A command line, which can be run any number of times.
pub struct Deltaline(Command);

impl Deltaline {
    /// Runs in `folder`, with none of the caller's settings, and never looks for Google's credentials.
    pub fn new(folder: &Scratch, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_deltaline"));
        command.current_dir(folder.path()).env_clear().args(arguments);
        Self(command).emulator(closed_port())
    }

    pub fn with(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(arguments);
        self
    }

    pub fn variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn emulator(self, address: impl ToString) -> Self {
        self.variable("PUBSUB_EMULATOR_HOST", address.to_string())
    }

    pub fn spawn(&mut self) -> Result<Process> {
        Ok(Process::spawn(&mut self.0)?)
    }

    pub async fn succeeds(&mut self) -> Result<Output> {
        Ok(Process::run(&mut self.0, PATIENCE).await?)
    }

    /// Runs `produce` or `sync` until it has caught up with the source.
    pub async fn catch_up(self) -> Result<Output> {
        self.with(["--exit-when-idle", "0"]).succeeds().await
    }

    /// Expects a failure with one error message, which holds each of `phrases`.
    pub async fn fails_with(&mut self, phrases: &[&str]) -> Result<Output> {
        let output = self.spawn()?.wait(PATIENCE).await?;
        let errors: Vec<_> = output.stderr.lines().filter(|line| line.starts_with("error: ")).collect();
        let is_clear = matches!(errors[..], [error] if phrases.iter().all(|phrase| error.contains(phrase)));
        ensure!(is_clear && matches!(output.status.code(), Some(1 | 2)), "expected {phrases:?}, and got {output}");
        Ok(output)
    }
}

/// A loopback address that refuses connections. This process holds it, so that no server can take it.
pub fn closed_port() -> SocketAddr {
    static SOCKET: LazyLock<TcpSocket> = LazyLock::new(|| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        socket
    });
    SOCKET.local_addr().unwrap()
}
