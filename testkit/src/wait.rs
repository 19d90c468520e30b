//! Waiting on a condition, with a deadline.

use std::time::{Duration, Instant};

use crate::{Error, Result};

/// Calls `probe` until it returns a value, and fails after `within` with an error that names `what`.
///
/// The deadline also ends a call that hangs. For a plain condition, return `condition.then_some(())`.
pub async fn eventually<T>(what: &str, within: Duration, mut probe: impl AsyncFnMut() -> Option<T>) -> Result<T> {
    let mut patience = Patience::new(within);
    while let Ok(outcome) = tokio::time::timeout(patience.left(), probe()).await {
        if let Some(value) = outcome {
            return Ok(value);
        }
        if !patience.pause().await {
            break;
        }
    }
    Err(patience.exhausted(what))
}

/// Paces a polling loop: quick at first, then slower, until a deadline.
pub(crate) struct Patience {
    started: Instant,
    within: Duration,
}

impl Patience {
    pub(crate) fn new(within: Duration) -> Self {
        Self { started: Instant::now(), within }
    }

    /// Sleeps until the next attempt is due. Returns false if there is no time for one.
    pub(crate) async fn pause(&mut self) -> bool {
        if self.left().is_zero() {
            return false;
        }
        let pause = (self.started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200));
        tokio::time::sleep(pause).await;
        true
    }

    pub(crate) fn exhausted(&self, what: impl Into<String>) -> Error {
        Error::Timeout { what: what.into(), waited: self.within }
    }

    fn left(&self) -> Duration {
        self.within.saturating_sub(self.started.elapsed())
    }
}
