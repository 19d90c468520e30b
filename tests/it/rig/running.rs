//! A producer or a worker that runs in this process.

use std::fmt::Debug;

use anyhow::{Context, bail};
use futures::TryFutureExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{PATIENCE, Result, until};

pub struct Running<Status> {
    status: watch::Receiver<Status>,
    shutdown: CancellationToken,
    task: AbortOnDropHandle<Result<Status>>,
}

impl<Status: Clone + Debug + Send + 'static> Running<Status> {
    pub fn start<F, E>(status: watch::Receiver<Status>, run: impl FnOnce(CancellationToken) -> F) -> Self
    where
        F: Future<Output = Result<Status, E>> + Send + 'static,
        E: Into<anyhow::Error> + 'static,
    {
        let shutdown = CancellationToken::new();
        let task = AbortOnDropHandle::new(tokio::spawn(run(shutdown.clone()).err_into()));
        Self { status, shutdown, task }
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Waits for a condition, and fails at once if the task ends without it.
    pub async fn until(&mut self, what: &str, mut condition: impl FnMut(&Status) -> bool) -> Result<Status> {
        let probe = async || match condition(&self.status()) {
            false if self.task.is_finished() => bail!("ended before {what}: {:?}", (&mut self.task).await?),
            holds => Ok(holds),
        };
        until(what, probe).await.with_context(|| format!("{:?}", self.status()))?;
        Ok(self.status())
    }

    /// Waits for it to end by itself.
    pub async fn end(self) -> Result<Status> {
        tokio::time::timeout(PATIENCE, self.task).await.context("waiting for the task to end")??
    }

    pub async fn stop(self) -> Result<Status> {
        self.shutdown.cancel();
        self.end().await
    }

    /// Stops a producer, whether or not it has unconfirmed messages.
    pub async fn cut_off(self) -> Result<()> {
        match self.stop().await {
            Err(error) if !matches!(error.downcast_ref(), Some(deltaline_producer::Error::Undrained(_))) => Err(error),
            _ => Ok(()),
        }
    }
}
