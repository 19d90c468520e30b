//! A proxy that holds one request back, as a pause of its worker would.

use std::sync::Arc;

use deltaline_testkit::services::ClickHouseDatabase;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::rig::{PATIENCE, Result};

pub struct Stall {
    pub url: String,
    state: Arc<State>,
    _task: AbortOnDropHandle<Result<()>>,
}

#[derive(Default)]
struct State {
    caught: CancellationToken,
    released: CancellationToken,
    /// Set to lose all that follows the held request.
    dead: CancellationToken,
    answered: CancellationToken,
}

impl Stall {
    /// Holds the first insert into this table.
    pub async fn before_insert(database: &ClickHouseDatabase, table: &'static str) -> Result<Self> {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").await?, Arc::<State>::default());
        let (server, shared) = (database.address(), state.clone());
        let url = database.url().replace(&server, &listener.local_addr()?.to_string());
        let accept = async move {
            loop {
                let client = listener.accept().await?.0;
                tokio::spawn(relay(client, TcpStream::connect(&server).await?, table, shared.clone()));
            }
        };
        Ok(Self { url, state, _task: AbortOnDropHandle::new(tokio::spawn(accept)) })
    }

    pub async fn caught(&self) -> Result<()> {
        Ok(tokio::time::timeout(PATIENCE, self.state.caught.cancelled()).await?)
    }

    pub fn release(&self) {
        self.state.released.cancel();
    }

    /// Lets the request through, and closes its connection in place of the answer.
    pub async fn release_and_lose_the_answer(&self) -> Result<()> {
        self.state.dead.cancel();
        self.release();
        Ok(tokio::time::timeout(PATIENCE, self.state.answered.cancelled()).await?)
    }
}

async fn relay(mut client: TcpStream, mut server: TcpStream, table: &str, state: Arc<State>) -> Result<()> {
    let (mut request, mut answer, mut is_held) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
    loop {
        tokio::select! {
            read = client.read(&mut request) => {
                let bytes @ [_, ..] = &request[..read?] else { return Ok(()) };
                let text = String::from_utf8_lossy(bytes);
                let is_insert = text.lines().next().is_some_and(|line| line.contains("INSERT") && line.contains(table));
                if is_insert && !state.caught.is_cancelled() {
                    is_held = true;
                    state.caught.cancel();
                    state.released.cancelled().await;
                }
                server.write_all(bytes).await?;
            }
            read = server.read(&mut answer) => {
                let bytes @ [_, ..] = &answer[..read?] else { return Ok(()) };
                if is_held && state.dead.is_cancelled() {
                    state.answered.cancel();
                    return Ok(());
                }
                client.write_all(bytes).await?;
            }
        }
    }
}
