//! Publishes to Google Pub/Sub, with one ordering key for each lane.

mod google;
mod relay;
mod topic;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use deltaline_envelope::{Endpoint, Message, Namespace, PubSubName};
use futures::future::BoxFuture;
use tokio::sync::mpsc;

pub use topic::create_topic;

use super::{Confirmation, Handover, Output, OutputError};

/// Pub/Sub takes 10,000,000 bytes in a request, attributes included.
const LARGEST_MESSAGE: usize = 9_500_000;

/// Opens connections to the service. Tests put their faults behind this trait.
#[async_trait]
pub trait Broker: Send + 'static {
    /// Opens a new connection. `failures` counts those in a row that ended in [`PublishError::Passing`].
    async fn connect(&mut self, failures: u32) -> Result<Box<dyn Connection>, OutputError>;
}

/// One connection. Once a message has failed, every later one of its lane on this connection must fail too.
pub trait Connection: Send {
    /// Queues a message at once. The future resolves within a bounded time, whether or not the service answers.
    fn publish(&mut self, message: &Message) -> BoxFuture<'static, Result<(), PublishError>>;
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
pub struct PubSubOutput(mpsc::UnboundedSender<Handover>);

impl PubSubOutput {
    /// Checks that each collection's topic exists and has a subscription, and connects.
    pub async fn connect(
        endpoint: &Endpoint,
        topic: &PubSubName,
        collections: &BTreeSet<Namespace>,
    ) -> Result<Self, OutputError> {
        let named = |namespace: &Namespace| Ok((namespace.clone(), topic.for_collection(namespace)?));
        let topics: Result<BTreeMap<_, _>, deltaline_envelope::AddressError> = collections.iter().map(named).collect();
        let topics = topics.map_err(|error| OutputError(error.to_string()))?;
        topic::check(endpoint, topics.values().collect()).await?;
        Ok(Self::over(google::Google { endpoint: endpoint.clone(), topics }))
    }

    /// Publishes through any broker.
    pub fn over(broker: impl Broker) -> Self {
        let (handovers, receiver) = mpsc::unbounded_channel();
        tokio::spawn(relay::run(broker, receiver));
        Self(handovers)
    }
}

impl Output for PubSubOutput {
    fn send(&mut self, messages: Vec<Message>) -> Confirmation {
        let (handover, confirmation) = Handover::new(messages);
        // If the relay has failed, an earlier confirmation says why.
        let _ = self.0.send(handover);
        confirmation
    }

    fn largest_message(&self) -> usize {
        LARGEST_MESSAGE
    }
}
