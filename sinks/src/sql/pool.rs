//! Lends connections for one transaction each.
//!
//! A connection comes back only when its transaction has ended cleanly. One that failed, or whose call was cancelled
//! at a deadline, is closed. sqlx's own pool would ping it first, and wait for ever on a socket that has gone silent.

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use deltaline_apply::sink::SinkError;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Connection, Connector};

pub(crate) struct Pool {
    connector: Box<dyn Connector>,
    idle: Mutex<Vec<Box<dyn Connection>>>,
    slots: Semaphore,
}

pub(crate) struct Transaction<'a> {
    pool: &'a Pool,
    connection: Box<dyn Connection>,
    _slot: SemaphorePermit<'a>,
}

impl Pool {
    pub(crate) fn new(connector: impl Connector, size: usize) -> Self {
        Self { connector: Box::new(connector), idle: Mutex::default(), slots: Semaphore::new(size) }
    }

    pub(crate) async fn begin(&self, begin: &str) -> Result<Transaction<'_>, SinkError> {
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
    pub(crate) async fn commit(self) -> Result<(), SinkError> {
        self.end("COMMIT").await
    }

    pub(crate) async fn roll_back(self) -> Result<(), SinkError> {
        self.end("ROLLBACK").await
    }

    async fn end(mut self, sql: &str) -> Result<(), SinkError> {
        self.connection.script(sql).await.map(|()| self.give_back())
    }

    /// For a connection that is in no transaction any more.
    pub(crate) fn give_back(self) {
        self.pool.idle().push(self.connection);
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
