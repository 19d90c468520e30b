//! Publishes to Google Pub/Sub, with one ordering key for each lane or for each document.

mod diagnose;
mod google;
mod relay;
mod topic;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use deltaline_envelope::{Endpoint, Message, Namespace, PubSubName};
use futures::future::BoxFuture;
use tokio::sync::mpsc;

pub use diagnose::check_topic;
pub use topic::create_topic;

use super::{Confirmation, DebeziumRecord, Handover, Outgoing, Output, OutputError};
use crate::Config;
use crate::format::Ordering;
use topic::Topics;

/// Pub/Sub takes 10,000,000 bytes in a request, attributes included.
const LARGEST_MESSAGE: usize = 9_500_000;
const LARGEST_KEY: usize = 1024;

/// How messages are published.
#[derive(Clone, Debug)]
pub struct Publishing {
    /// The ordering key of all of Debezium's records, in place of each one's key. If it is empty, they are unordered.
    pub ordering_key: Option<String>,
    /// The most messages in a request.
    pub batch_messages: u32,
    /// The most bytes in a request. One larger message goes alone.
    pub batch_bytes: u32,
    /// How long a request waits for more messages.
    pub batch_delay: Duration,
}

impl Default for Publishing {
    fn default() -> Self {
        Self { ordering_key: None, batch_messages: 1000, batch_bytes: 1_000_000, batch_delay: Duration::from_millis(5) }
    }
}

/// Opens connections to the service. Tests put their faults behind this trait.
#[async_trait]
pub trait Broker: Send + 'static {
    /// Opens a new connection. `failures` counts those in a row that ended in [`PublishError::Passing`].
    async fn connect(&mut self, failures: u32) -> Result<Box<dyn Connection>, OutputError>;
}

/// One connection. Once a message has failed, every later one of its ordering key on this connection must fail too.
#[async_trait]
pub trait Connection: Send {
    /// Queues a message at once, or gives `None` if it must be prepared for it first. The future resolves within a
    /// bounded time, whether or not the service answers.
    fn publish(&mut self, message: &Outgoing) -> Option<BoxFuture<'static, Result<(), PublishError>>>;

    /// Gets ready for a message that it did not take. Every message before that one has been confirmed.
    async fn prepare(&mut self, _message: &Outgoing) -> Result<(), PublishError> {
        Ok(())
    }
}

/// Why a message was not confirmed. It may have been stored all the same.
#[derive(Clone, Debug)]
pub enum PublishError {
    /// Worth another attempt.
    Passing(String),
    /// An earlier message of the lane failed.
    Behind,
    /// Stops the producer.
    Fatal(OutputError),
}

/// An output to Pub/Sub that rides out an outage of any length.
pub struct PubSubOutput {
    handovers: mpsc::UnboundedSender<Handover>,
    largest_key: usize,
}

impl PubSubOutput {
    /// Checks that each collection's topic exists and has a subscription, and connects. The topic of a collection
    /// that appears later is checked before its first message.
    pub async fn connect(
        endpoint: &Endpoint,
        topic: &PubSubName,
        collections: &BTreeSet<Namespace>,
    ) -> Result<Self, OutputError> {
        Self::connect_with(endpoint, topic, collections, &Config::new([]), Publishing::default()).await
    }

    /// As [`PubSubOutput::connect`], for a producer whose format is not the default.
    pub async fn connect_with(
        endpoint: &Endpoint,
        topic: &PubSubName,
        collections: &BTreeSet<Namespace>,
        config: &Config,
        mut publishing: Publishing,
    ) -> Result<Self, OutputError> {
        let (ordering, debezium) = (config.format.ordering, &config.format.debezium);
        let topics = Topics::new(endpoint, topic, ordering).await?;
        let own = collections.iter().map(|it| (Some(it), debezium.topic(&config.name, it)));
        let shared = debezium.heartbeat_topic.iter().chain(&debezium.transaction_topic).map(|it| (None, it.clone()));
        for (collection, name) in own.chain(shared) {
            let topic = topics.name(collection, Some(&debezium.destination(&name))).map_err(PublishError::Fatal);
            match async { topics.check(&topic?).await }.await {
                Ok(()) | Err(PublishError::Behind) => {}
                // Debezium needs a collection's topic only once the collection has something to send.
                Err(PublishError::Fatal(error)) if ordering == Ordering::Document && collection.is_some() => {
                    tracing::warn!("{error}");
                }
                Err(PublishError::Fatal(error)) => return Err(error),
                Err(PublishError::Passing(cause)) => return Err(OutputError(cause)),
            }
        }
        publishing.batch_messages = publishing.batch_messages.clamp(1, 1000);
        publishing.batch_bytes = publishing.batch_bytes.clamp(1, LARGEST_MESSAGE as u32);
        let largest_key = if publishing.ordering_key.is_some() { usize::MAX } else { LARGEST_KEY };
        Ok(Self { largest_key, ..Self::over(google::Google { topics: Arc::new(topics), publishing }) })
    }

    /// Publishes through any broker.
    pub fn over(broker: impl Broker) -> Self {
        let (handovers, receiver) = mpsc::unbounded_channel();
        tokio::spawn(relay::run(broker, receiver));
        Self { handovers, largest_key: LARGEST_KEY }
    }

    fn hand_over(&self, (handover, confirmation): (Handover, Confirmation)) -> Confirmation {
        // If the relay has failed, an earlier confirmation says why.
        let _ = self.handovers.send(handover);
        confirmation
    }
}

impl Output for PubSubOutput {
    fn send(&mut self, messages: Vec<Message>) -> Confirmation {
        self.hand_over(Handover::new(messages, Outgoing::Message))
    }

    fn send_records(&mut self, records: Vec<DebeziumRecord>) -> Confirmation {
        self.hand_over(Handover::new(records, Outgoing::Record))
    }

    fn largest_message(&self) -> usize {
        LARGEST_MESSAGE
    }

    /// Google's client keeps a map, a channel and a future for each message, and copies each request.
    fn overhead(&self) -> usize {
        1800
    }

    fn largest_key(&self) -> usize {
        self.largest_key
    }
}
