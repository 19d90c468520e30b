//! Where messages go.

mod file;
pub mod pubsub;

use deltaline_envelope::Message;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

pub use file::FileOutput;

/// A destination for messages. It keeps the order within each lane, and retries for itself.
pub trait Output: Send + 'static {
    /// Takes messages without waiting. The producer bounds how many bytes are unconfirmed.
    fn send(&mut self, messages: Vec<Message>) -> Confirmation;

    /// A larger envelope is sent in parts.
    fn largest_message(&self) -> usize {
        usize::MAX
    }
}

/// Resolves once all messages of one [`Output::send`] are durable, or with an error that stops the producer.
pub type Confirmation = BoxFuture<'static, Result<(), OutputError>>;

/// A failure of an output that a retry cannot cure. The text names the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct OutputError(pub String);

/// Messages handed to the task or thread that writes them.
struct Handover {
    messages: Vec<Message>,
    confirm: oneshot::Sender<Result<(), OutputError>>,
}

impl Handover {
    fn new(messages: Vec<Message>) -> (Self, Confirmation) {
        let (confirm, confirmed) = oneshot::channel();
        let confirmation =
            confirmed.map(|outcome| outcome.unwrap_or_else(|_| Err(OutputError("the output stopped".into()))));
        (Self { messages, confirm }, confirmation.boxed())
    }
}
