//! What an inbox must do.

use std::sync::Arc;

use async_trait::async_trait;
use deltaline_envelope::{Id, Lane, Position};

use super::{DedupeKey, HandlerError};
use crate::Sink;
use crate::sink::{Commit, SinkError, Table};

/// Remembers which changes have been handled, together with their effects and the documents' bases.
#[async_trait]
pub trait Inbox: Send + Sync + 'static {
    /// What handlers do their work through.
    type Transaction: Send;

    /// Tells this consumer's bases and keys from those of others that share the storage.
    fn consumer(&self) -> &str;

    /// Where the bases and the dead letters are.
    fn bases(&self) -> Arc<dyn Sink>;

    /// Whether it outlives the process, and takes back the effects of a transaction that fails.
    fn is_durable(&self) -> bool;

    /// Those of the keys that have been handled, or that are older than some key which has been purged.
    async fn seen(&self, table: &Table, receipts: &[Receipt]) -> Result<Vec<DedupeKey>, SinkError>;

    /// In one transaction: makes the commit, stores the receipts, and runs the effects. Nothing is kept if the effects
    /// fail. A receipt that exists already is a [`SinkError::Conflict`].
    async fn commit(
        &self,
        table: &Table,
        commit: &Commit,
        receipts: &[Receipt],
        effects: &mut dyn Effects<Self::Transaction>,
    ) -> Result<(), SinkError>;

    /// Up to `limit` live bases that [`Sink::sweep`] would remove.
    async fn below(&self, table: &Table, below: &[Position; Lane::COUNT], limit: usize) -> Result<Vec<Id>, SinkError>;

    /// Called now and then, to forget keys that are past the retention.
    async fn purge(&self, table: &Table) -> Result<(), SinkError>;

    /// Takes the blame for a handler's error that its change may not have caused. [`SinkError::Unavailable`] is for one
    /// that passes, as a deadlock does, and is retried for ever. [`SinkError::Rejected`] is for a transaction that some
    /// change has spoiled, which is then looked for.
    fn excuse(&self, error: &HandlerError) -> Option<SinkError>;
}

/// The handlers' calls for one batch.
#[async_trait]
pub trait Effects<Tx>: Send {
    /// Says whether all of them succeeded.
    async fn run(&mut self, tx: &mut Tx) -> bool;
}

/// Proof that a change has been handled.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    /// The change.
    pub key: DedupeKey,
    /// When the source made it. Without a time an old duplicate cannot be told by its age, so the key is never purged.
    pub source_ms: Option<i64>,
}
