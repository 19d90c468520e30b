//! Where messages come from.

mod file;
pub mod pubsub;
mod split;

use async_trait::async_trait;
use deltaline_envelope::{Endpoint, Place, Record, Secret};
use futures::stream::{self, BoxStream, StreamExt};

pub use file::FileInput;

/// A stream of messages that keeps the order within each lane, though it may repeat some.
#[async_trait]
pub trait Input: Send {
    /// The next messages, or `None` at the end. It is not called while the worker's queue is full, and cancelling it
    /// must lose nothing.
    async fn next(&mut self) -> Result<Option<Vec<Delivery>>, InputError>;

    /// Called before the first [`Input::next`], with the bytes of messages that the worker may hold unacknowledged.
    fn fit_to(&mut self, queue_bytes: u32) {
        let _ = queue_bytes;
    }

    /// Whether a message whose [`Ack`] is dropped comes again.
    fn redelivers(&self) -> bool {
        false
    }

    /// Says, again and again, whether the input can be reached and else why not. It tells an outage from a quiet source.
    fn reachability(&self) -> BoxStream<'static, Result<(), String>> {
        stream::empty().boxed()
    }

    /// Sends the last acknowledgements, within a bounded time.
    async fn close(&mut self) {}
}

#[async_trait]
impl Input for Box<dyn Input> {
    async fn next(&mut self) -> Result<Option<Vec<Delivery>>, InputError> {
        (**self).next().await
    }

    fn fit_to(&mut self, queue_bytes: u32) {
        (**self).fit_to(queue_bytes);
    }

    fn redelivers(&self) -> bool {
        (**self).redelivers()
    }

    fn reachability(&self) -> BoxStream<'static, Result<(), String>> {
        (**self).reachability()
    }

    async fn close(&mut self) {
        (**self).close().await;
    }
}

/// Opens subscriptions, written `pubsub://PROJECT/SUBSCRIPTION`, or else files, where `-` is standard input.
/// `PUBSUB_EMULATOR_HOST` is honoured.
pub async fn open(inputs: impl IntoIterator<Item = impl Into<Secret>>) -> Result<Box<dyn Input>, InputError> {
    let (mut subscriptions, mut files) = (Vec::new(), Vec::new());
    for input in inputs {
        match Place::parse(&input.into()).map_err(|error| InputError(format!("the input is wrong: {error}")))? {
            Place::PubSub(subscription) => subscriptions.push(subscription),
            Place::File(path) => files.push(path),
        }
    }
    match (subscriptions.is_empty(), files.is_empty()) {
        (true, _) => Ok(Box::new(FileInput::open(files)?)),
        (false, true) => Ok(Box::new(pubsub::PubSubInput::connect(&Endpoint::from_env(), &subscriptions).await?)),
        (false, false) => Err(InputError(
            "the input takes subscriptions or files, not both, since their changes have no common order".into(),
        )),
    }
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
