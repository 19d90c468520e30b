//! A loopback TCP proxy that breaks on command.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::wait::Patience;
use crate::{Error, Result};

/// Stands between a client and a server. It runs on the runtime that started it, and closes everything on drop.
///
/// A fault that never touched a connection proves nothing, so check [`faults_fired`](Self::faults_fired).
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    state: watch::Sender<State>,
    faults: Arc<AtomicU64>,
    listener: JoinHandle<()>,
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    mode: Mode,
    /// A connection lives only until this changes.
    cuts: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Mode {
    #[default]
    Pass,
    Refuse,
    Silent,
}

impl Proxy {
    /// Listens on a free loopback port, and passes connections to `upstream`, which is `HOST:PORT`.
    pub async fn start(upstream: impl Into<String>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Error::io("listen on loopback"))?;
        let address = listener.local_addr().map_err(Error::io("listen on loopback"))?;
        let (state, receiver) = watch::channel(State::default());
        let faults = Arc::new(AtomicU64::new(0));
        let relay = Relay { upstream: upstream.into(), state: receiver, faults: faults.clone() };
        Ok(Self { address, state, faults, listener: tokio::spawn(relay.accept(listener)) })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Ends any fault. Connections that went silent have lost bytes, so they are closed.
    pub fn pass(&self) {
        self.state.send_modify(|state| state.mode = Mode::Pass);
    }

    /// Closes every open connection, once.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cuts += 1);
    }

    /// Closes every open connection, and each new one as it comes.
    pub fn refuse(&self) {
        self.state.send_modify(|state| *state = State { mode: Mode::Refuse, cuts: state.cuts + 1 });
    }

    /// Keeps connections open and accepts new ones, but discards what clients send and never answers.
    pub fn go_silent(&self) {
        self.state.send_modify(|state| state.mode = Mode::Silent);
    }

    /// How many connections have been cut, refused, or left without an answer to something they sent.
    pub fn faults_fired(&self) -> u64 {
        self.faults.load(Ordering::Relaxed)
    }

    /// Waits until [`faults_fired`](Self::faults_fired) reaches `count`.
    pub async fn wait_for_faults(&self, count: u64, within: Duration) -> Result<()> {
        let mut patience = Patience::new(within);
        while self.faults_fired() < count {
            if !patience.pause().await {
                return Err(patience.exhausted(format!("{count} faults to fire; {} did", self.faults_fired())));
            }
        }
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

#[derive(Clone)]
struct Relay {
    upstream: String,
    state: watch::Receiver<State>,
    faults: Arc<AtomicU64>,
}

impl Relay {
    async fn accept(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            connections.spawn(self.clone().serve(client));
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(mut self, mut client: TcpStream) {
        let mut state = *self.state.borrow();
        let cuts = state.cuts;
        if state.mode == Mode::Pass {
            tokio::select! {
                biased;
                Ok(next) = self.state.wait_for(|next| next.cuts != cuts || next.mode != Mode::Pass) => state = *next,
                _ = forward(&mut client, &self.upstream) => return,
            }
        }
        if state.cuts != cuts || state.mode == Mode::Refuse {
            self.faults.fetch_add(1, Ordering::Relaxed);
            return;
        }
        tokio::select! {
            _ = self.state.wait_for(|next| next.cuts != cuts || next.mode != Mode::Silent) => {}
            _ = swallow(&mut client, &self.faults) => {}
        }
    }
}

async fn forward(client: &mut TcpStream, upstream: &str) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    copy_bidirectional(client, &mut server).await.map(drop)
}

async fn swallow(client: &mut TcpStream, faults: &AtomicU64) -> io::Result<()> {
    client.read_u8().await?;
    faults.fetch_add(1, Ordering::Relaxed);
    tokio::io::copy(client, &mut tokio::io::sink()).await.map(drop)
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    async fn echoes(connection: &mut TcpStream) -> bool {
        connection.write_u8(7).await.is_ok() && connection.read_u8().await.is_ok_and(|byte| byte == 7)
    }

    #[tokio::test]
    async fn each_fault_fires_and_is_counted() -> Result<(), Box<dyn std::error::Error>> {
        let server = TcpListener::bind("127.0.0.1:0").await?;
        let proxy = Proxy::start(server.local_addr()?.to_string()).await?;
        tokio::spawn(async move {
            while let Ok((connection, _)) = server.accept().await {
                let (mut reader, mut writer) = connection.into_split();
                tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
            }
        });
        let connect = || TcpStream::connect(proxy.address());

        let mut connection = connect().await?;
        assert!(echoes(&mut connection).await);
        proxy.cut();
        assert!(!echoes(&mut connection).await);

        proxy.refuse();
        assert!(!echoes(&mut connect().await?).await);

        proxy.go_silent();
        let mut connection = connect().await?;
        connection.write_u8(7).await?;
        proxy.wait_for_faults(3, Duration::from_secs(10)).await?;
        proxy.pass();
        assert!(connection.read_u8().await.is_err());

        assert!(echoes(&mut connect().await?).await);
        assert_eq!(proxy.faults_fired(), 3);
        Ok(())
    }
}
