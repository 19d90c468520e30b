//! Handlers: code that reacts to each change once, whatever is repeated upstream.
//!
//! A handler gets every change, unfolded and in order for each key. An [`Inbox`] of dedupe keys, written in the
//! handler's own transaction, decides whether a change is new. The same transaction keeps each document's last state,
//! so `before` and `after` are whole documents even where the source sends only deltas.

mod change;
mod inbox;
mod memory;
mod novelty;
mod reactor;

use std::time::Duration;

use async_trait::async_trait;
use deltaline_envelope::Op;
use serde::de::DeserializeOwned;

pub(crate) use change::Transition;
pub use change::{Change, DedupeKey, Image};
pub use inbox::{Effects, Inbox, Receipt};
pub use memory::VolatileInbox;
pub(crate) use novelty::{Novelty, has_identity};
pub use reactor::Handlers;
pub(crate) use reactor::{Reaction, Reactor, Setback};

/// Whatever a handler fails with. Its text goes into the dead letter, and not into the log.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// What a handler's methods return.
pub type Outcome = Result<(), HandlerError>;

/// Reacts to the changes of one collection, inside the inbox's transaction `Tx`. Every method has a default.
///
/// A transaction holds many changes. If one of them fails it is rolled back, and the others run again, so only what is
/// done through `tx` happens exactly once.
#[async_trait]
#[expect(unused_variables, reason = "the names document the parameters")]
pub trait Handler<Tx: Send>: Send + Sync + 'static {
    /// What a document, a SQL row or an outbox payload is read into.
    type Document: DeserializeOwned + Send + Sync;

    /// Every change comes here first, and by default goes on to the method of its kind.
    async fn on_change(
        &self,
        tx: &mut Tx,
        change: &Change<'_>,
        before: Image<Self::Document>,
        after: Image<Self::Document>,
    ) -> Outcome {
        match (change.op, after) {
            (Op::Create, Image::Known(payload)) if change.is_outbox() => self.on_message(tx, change, payload).await,
            (Op::Read, Image::Known(document)) => self.on_read(tx, change, document).await,
            (Op::Create, Image::Known(document)) => self.on_create(tx, change, document).await,
            (Op::Delete, _) => self.on_delete(tx, change, before).await,
            (_, after) => self.on_update(tx, change, before, after).await,
        }
    }

    /// A snapshot found a document that is new to this handler, or that differs from what it knew.
    async fn on_read(&self, tx: &mut Tx, change: &Change<'_>, document: Self::Document) -> Outcome {
        Ok(())
    }

    /// A document was inserted.
    async fn on_create(&self, tx: &mut Tx, change: &Change<'_>, document: Self::Document) -> Outcome {
        Ok(())
    }

    /// A document was updated or replaced. Also gets a SQL insert whose row is not wholly known, as after a change of key.
    async fn on_update(
        &self,
        tx: &mut Tx,
        change: &Change<'_>,
        before: Image<Self::Document>,
        after: Image<Self::Document>,
    ) -> Outcome {
        Ok(())
    }

    /// A document was deleted, or a truncate or a new snapshot has shown that it is gone.
    async fn on_delete(&self, tx: &mut Tx, change: &Change<'_>, before: Image<Self::Document>) -> Outcome {
        Ok(())
    }

    /// An outbox message came. `change.id` is its aggregate.
    async fn on_message(&self, tx: &mut Tx, change: &Change<'_>, payload: Self::Document) -> Outcome {
        Ok(())
    }

    /// Gets all of a transaction's changes together, in order, after the calls above. One statement for the whole
    /// batch saves a round trip for each change. After a failure the batch is halved until the culprit stands alone.
    async fn on_batch(&self, tx: &mut Tx, changes: &[Change<'_>]) -> Outcome {
        Ok(())
    }

    /// Decides what follows a failure. By default a change is tried five times, and then kept as a dead letter.
    fn on_error(&self, change: &Change<'_>, failure: &Failure) -> Decision {
        match failure {
            Failure::Handler(_) | Failure::Panic(_) | Failure::Timeout(_) if change.attempt < 5 => {
                Decision::RetryAfter(Duration::from_millis(100 << change.attempt))
            }
            _ => Decision::DeadLetter,
        }
    }
}

/// Why a change was not handled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The handler returned this error.
    #[error("the handler failed: {0}")]
    Handler(HandlerError),
    /// The handler panicked with this message.
    #[error("the handler panicked: {0}")]
    Panic(String),
    /// The handler took longer than [`Handlers::timeout`].
    #[error("the handler did not return within {0:?}")]
    Timeout(Duration),
    /// A document does not fit [`Handler::Document`].
    #[error("the document does not fit the handler's type: {0}")]
    Document(serde_json::Error),
    /// [`Handlers::require_before`] is set, and the state before the change is not known.
    #[error("the state before the change is not known, and require_before is set")]
    UnknownBefore,
}

/// What follows a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Try again after this long. The change's lane waits, and other lanes go on.
    RetryAfter(Duration),
    /// Keep the message as a dead letter, and go on with the next.
    DeadLetter,
    /// Stop the worker. The change is delivered again after a restart.
    Stop,
}
