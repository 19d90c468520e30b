//! Postgres as a local program.

use rustix::process::Signal;

use super::account::Account;
use crate::install::CondaPackage;
use crate::services::origin::LocalProgram;
use crate::services::{START_TIME, Service, port};
use crate::{Process, Result, Scratch};

const PACKAGE: CondaPackage<'static> =
    CondaPackage { name: "postgresql", version: "18", program: "postgres", version_text: "(PostgreSQL) 18" };

/// Durability is left on, so that benchmarks pay for their commits.
const SETTINGS: [&str; 5] = [
    "--listen_addresses=127.0.0.1",
    "--unix_socket_directories=",
    "--max_connections=400",
    "--shared_buffers=512MB",
    "--max_wal_size=4GB",
];

#[derive(Debug)]
pub(super) struct Server {
    url: String,
    _process: Process,
    /// Last, so that it is dropped after the server that writes to it.
    _folder: Scratch,
}

impl LocalProgram for Server {
    const SERVICE: Service = Service::Postgres;

    async fn start() -> Result<Self> {
        let folder = Scratch::new()?;
        let account = Account::prepare(PACKAGE.bin_folder().await?, &folder).await?;
        let password = format!("{:032x}", rand::random::<u128>());
        let password_file = folder.write("password", &password)?;
        account.own(&password_file)?;

        let mut initdb = account.command("initdb");
        initdb.args(["--username=postgres", "--auth=password", "--encoding=UTF8", "--locale=C", "--no-sync"]);
        Process::run(initdb.arg("--pwfile").arg(password_file), START_TIME).await?;

        let (process, port) = port::listen("ready to accept connections", |port| {
            let mut postgres = account.command("postgres");
            postgres.args(SETTINGS).arg(format!("--port={port}"));
            // SIGKILL would strand its shared memory. SIGQUIT is its immediate shutdown.
            Process::spawn_ended_by(&mut postgres, Signal::QUIT)
        })
        .await?;
        let url = format!("postgres://postgres:{password}@127.0.0.1:{port}/postgres");
        Ok(Self { url, _process: process, _folder: folder })
    }

    fn url(&self) -> &str {
        &self.url
    }
}
