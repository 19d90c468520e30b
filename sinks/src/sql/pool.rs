//! Lends connections for one transaction each.
//!
//! A connection comes back only when its transaction has ended cleanly. One that failed, or whose call was cancelled
//! at a deadline, is closed. sqlx's own pool would ping it first, and wait for ever on a socket that has gone silent.

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use deltaline_apply::sink::SinkError;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Connection, Connector};

pub(super) struct Pool {
    connector: Box<dyn Connector>,
    idle: Mutex<Vec<Box<dyn Connection>>>,
    slots: Semaphore,
}

pub(super) struct Transaction<'a> {
    pool: &'a Pool,
    connection: Box<dyn Connection>,
    _slot: SemaphorePermit<'a>,
}

impl Pool {
    pub(super) fn new(connector: impl Connector, size: usize) -> Self {
        Self { connector: Box::new(connector), idle: Mutex::default(), slots: Semaphore::new(size) }
    }

    pub(super) async fn begin(&self, begin: &str) -> Result<Transaction<'_>, SinkError> {
        let slot = self.slots.acquire().await.expect("the semaphore is never closed");
        let idle = self.idle().pop();
        // A server or a firewall may have closed an idle connection, which is no outage.
        if let Some(mut connection) = idle
            && connection.script(begin).await.is_ok()
        {
            return Ok(Transaction { pool: self, connection, _slot: slot });
        }
        let mut connection = self.connector.connect().await?;
        connection.script(begin).await?;
        Ok(Transaction { pool: self, connection, _slot: slot })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Box<dyn Connection>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Transaction<'_> {
    pub(super) async fn commit(self) -> Result<(), SinkError> {
        self.end("COMMIT").await
    }

    pub(super) async fn roll_back(self) -> Result<(), SinkError> {
        self.end("ROLLBACK").await
    }

    async fn end(mut self, sql: &str) -> Result<(), SinkError> {
        self.connection.script(sql).await?;
        self.pool.idle().push(self.connection);
        Ok(())
    }
}

impl Deref for Transaction<'_> {
    type Target = dyn Connection;

    fn deref(&self) -> &Self::Target {
        &*self.connection
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.connection
    }
}
