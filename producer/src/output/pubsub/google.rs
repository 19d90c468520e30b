//! The broker behind Google's client.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use async_trait::async_trait;
use deltaline_envelope::{Endpoint, Message, Namespace, PubSubName};
use futures::FutureExt;
use futures::future::BoxFuture;
use google_cloud_gax::error::rpc::Code;
use google_cloud_gax::retry_policy::RetryPolicyExt;
use google_cloud_pubsub::client::{BasePublisher, Publisher};
use google_cloud_pubsub::retry_policy::RetryableErrors;
use google_cloud_pubsub::{error, model};

use super::{Broker, Connection, OutputError, PublishError};

/// How long the client may take over one request, its own retries included. It doubles with each failed connection,
/// so that a large request gets through a slow link.
const DEADLINE: Duration = Duration::from_secs(10);
const MAX_DOUBLINGS: u32 = 3;

/// A subchannel carries 100 calls, and each lane has one under way.
const SUBCHANNELS: usize = 4;

pub(super) struct Google {
    pub(super) endpoint: Endpoint,
    pub(super) topics: BTreeMap<Namespace, PubSubName>,
}

/// Points one of Google's client builders at an endpoint, and builds it. They share no trait.
macro_rules! connect {
    ($builder:expr, $endpoint:expr) => {
        match $endpoint {
            Endpoint::Google => $builder,
            Endpoint::Emulator(host) => $builder
                .with_endpoint(format!("http://{host}"))
                .with_credentials(google_cloud_auth::credentials::anonymous::Builder::new().build()),
        }
        .build()
        .await
        .map_err(|error| OutputError(format!("cannot set up a client for {}: {error}", $endpoint)))
    };
}
pub(super) use connect;

#[async_trait]
impl Broker for Google {
    async fn connect(&mut self, failures: u32) -> Result<Box<dyn Connection>, OutputError> {
        let retries = RetryableErrors.with_time_limit(DEADLINE * (1 << failures.min(MAX_DOUBLINGS)));
        let builder = BasePublisher::builder().with_retry_policy(retries).with_grpc_subchannel_count(SUBCHANNELS);
        let client = connect!(builder, &self.endpoint)?;
        // Collections that share a topic share its publisher, and so its requests.
        let mut by_topic = HashMap::new();
        let mut publisher = |topic: &PubSubName| {
            let build = || {
                let builder = client.publisher(topic.topic_path()).set_message_count_threshold(1000);
                builder.set_byte_threshold(1_000_000).set_delay_threshold(Duration::from_millis(5)).build()
            };
            by_topic.entry(topic.clone()).or_insert_with(build).clone()
        };
        Ok(Box::new(Publishers(self.topics.iter().map(|(name, topic)| (name.clone(), publisher(topic))).collect())))
    }
}

struct Publishers(HashMap<Namespace, Publisher>);

impl Connection for Publishers {
    fn publish(&mut self, Message { header, value, .. }: &Message) -> BoxFuture<'static, Result<(), PublishError>> {
        let message = model::Message::new()
            .set_data(value.clone())
            .set_ordering_key(format!("lane-{}", header.lane.0))
            .set_attributes(header.to_attributes());
        self.0[&header.namespace].publish(message).map(|answer| answer.map(drop).map_err(sort)).boxed()
    }
}

/// Only the service's own refusal stops the producer. Everything else may pass.
fn sort(error: error::PublishError) -> PublishError {
    let error::PublishError::Rpc(error) = error else { return PublishError::Behind };
    let remedy = match error.status().map(|status| status.code) {
        Some(Code::NotFound) => "the topic is gone; create it with `deltaline setup`",
        Some(Code::PermissionDenied) => "grant roles/pubsub.publisher on the topic",
        Some(Code::InvalidArgument | Code::FailedPrecondition) => "check the topic's schema and encryption settings",
        _ => return PublishError::Passing(error.to_string()),
    };
    PublishError::Fatal(OutputError(format!("Pub/Sub refused a message ({error}); {remedy}")))
}
