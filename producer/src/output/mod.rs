//! Where messages go.

mod file;
pub mod pubsub;
mod record;

use deltaline_envelope::Message;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

pub use file::FileOutput;
pub use record::{DebeziumRecord, Headers};

/// A destination for messages. It keeps the order within each lane or key, and retries for itself.
pub trait Output: Send + 'static {
    /// Takes messages without waiting. The producer bounds how many bytes are unconfirmed.
    fn send(&mut self, messages: Vec<Message>) -> Confirmation;

    /// As [`Output::send`], with [`Ordering::Document`](crate::format::Ordering::Document).
    fn send_records(&mut self, _records: Vec<DebeziumRecord>) -> Confirmation {
        OutputError("this output takes only numbered messages; use --ordering lane".into()).into()
    }

    /// A larger envelope is sent in parts, or is too large for one of Debezium's records.
    fn largest_message(&self) -> usize {
        usize::MAX
    }

    /// About how much memory an unconfirmed message takes beyond its text, here and in the producer.
    fn overhead(&self) -> usize {
        400
    }

    /// The longest key that one of Debezium's records may have.
    fn largest_key(&self) -> usize {
        usize::MAX
    }
}

/// Whatever an output is given.
#[derive(Clone, Debug)]
pub enum Outgoing {
    /// One of Deltaline's numbered messages.
    Message(Message),
    /// One of Debezium's records.
    Record(DebeziumRecord),
}

/// Resolves once all messages of one [`Output::send`] are durable, or with an error that stops the producer.
pub type Confirmation = BoxFuture<'static, Result<(), OutputError>>;

/// A failure of an output that a retry cannot cure. The text names the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct OutputError(pub String);

impl From<OutputError> for Confirmation {
    fn from(error: OutputError) -> Self {
        std::future::ready(Err(error)).boxed()
    }
}

type Confirm = oneshot::Sender<Result<(), OutputError>>;

/// Messages handed to the task or thread that writes them.
struct Handover {
    messages: Vec<Outgoing>,
    confirm: Confirm,
}

impl Handover {
    fn new<T>(messages: Vec<T>, wrap: impl Fn(T) -> Outgoing) -> (Self, Confirmation) {
        let (confirm, confirmed) = oneshot::channel();
        let confirmation =
            confirmed.map(|outcome| outcome.unwrap_or_else(|_| Err(OutputError("the output stopped".into()))));
        (Self { messages: messages.into_iter().map(wrap).collect(), confirm }, confirmation.boxed())
    }
}
