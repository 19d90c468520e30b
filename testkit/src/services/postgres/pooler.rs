//! PgBouncer in front of a test's database.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use url::Url;

use crate::services::port;
use crate::{Error, Process, Result, Scratch};

/// A PgBouncer in transaction mode that hands its two server connections around, and keeps no prepared statements.
#[derive(Debug)]
pub struct Pooler {
    url: Url,
    _process: Process,
    _folder: Scratch,
}

impl Pooler {
    pub(super) async fn start(database: &Url) -> Result<Self> {
        let (program, folder) = (program()?, Scratch::new()?);
        let readable = std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o755));
        readable.map_err(Error::io("open PgBouncer's folder to its user"))?;
        let (host, server_port) = (database.host_str().unwrap_or_default(), database.port().unwrap_or(5432));
        let (user, password) = (database.username(), database.password().unwrap_or_default());
        let (process, port) = port::listen("process up", |port| {
            let settings = format!(
                "[databases]\n* = host={host} port={server_port} user={user} password={password}\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
                 pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
            );
            let mut pgbouncer = Command::new(&program);
            if rustix::process::geteuid().is_root() {
                pgbouncer.args(["--user", "nobody"]);
            }
            Process::spawn(pgbouncer.arg(folder.write("pgbouncer.ini", settings)?))
        })
        .await?;
        let mut url = database.clone();
        url.set_ip_host([127, 0, 0, 1].into()).and_then(|()| url.set_port(Some(port))).expect("the URL has a host");
        Ok(Self { url, _process: process, _folder: folder })
    }

    /// The URL of the database through the pooler.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }
}

fn program() -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([Path::new("/usr/sbin").into()]);
    folders.map(|folder| folder.join("pgbouncer")).find(|program| program.is_file()).ok_or(Error::NotAvailable {
        what: "PgBouncer".into(),
        remedy: "install it with `apt-get install pgbouncer` or `brew install pgbouncer`".into(),
    })
}
