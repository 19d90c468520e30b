//! Where messages come from.

mod file;
pub mod pubsub;

use async_trait::async_trait;
use deltaline_envelope::Record;

pub use file::FileInput;

/// A stream of messages that keeps the order within each lane, though it may repeat some.
#[async_trait]
pub trait Input: Send {
    /// The next messages, or `None` at the end. It is not called while the worker's queue is full, and cancelling it
    /// must lose nothing.
    async fn next(&mut self) -> Result<Option<Vec<Delivery>>, InputError>;

    /// Whether a message whose [`Ack`] is dropped comes again.
    fn redelivers(&self) -> bool {
        false
    }

    /// Sends the last acknowledgements, within a bounded time.
    async fn close(&mut self) {}
}

/// One message, and the way to say that it is committed.
pub struct Delivery {
    /// The message.
    pub record: Record,
    /// `None` if the input does not care.
    pub ack: Option<Box<dyn Ack>>,
}

/// Called only once a message's effect is durable in the sink. Dropping it instead hands the message back.
pub trait Ack: Send + Sync {
    /// Acknowledges the message.
    fn ack(self: Box<Self>);
}

impl<F: FnOnce() + Send + Sync> Ack for F {
    fn ack(self: Box<Self>) {
        self();
    }
}

/// A failure of an input that a retry cannot cure. The text names the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InputError(pub String);
