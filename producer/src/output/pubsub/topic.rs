//! Creates topics, and checks them before anything is published.

use std::collections::BTreeSet;
use std::time::Duration;

use deltaline_envelope::{Endpoint, PubSubName};
use google_cloud_gax::error::rpc::Code;
use google_cloud_gax::retry_policy::RetryPolicyExt;
use google_cloud_pubsub::client::TopicAdmin;
use google_cloud_pubsub::retry_policy::RetryableErrors;

use super::OutputError;
use super::google::connect;

const DEADLINE: Duration = Duration::from_secs(8);

/// Creates a topic unless it exists, and says whether it did.
pub async fn create_topic(endpoint: &Endpoint, topic: &PubSubName) -> Result<bool, OutputError> {
    match admin(endpoint).await?.create_topic().set_name(topic.topic_path()).send().await {
        Ok(_) => Ok(true),
        Err(error) if code(&error) == Some(Code::AlreadyExists) => Ok(false),
        Err(error) => Err(OutputError(format!("cannot create the topic {topic} on {endpoint}: {error}"))),
    }
}

pub(super) async fn check(endpoint: &Endpoint, topics: BTreeSet<&PubSubName>) -> Result<(), OutputError> {
    let admin = admin(endpoint).await?;
    for topic in topics {
        let keeps_messages = async {
            let retains = admin.get_topic().set_topic(topic.topic_path()).send().await?.message_retention_duration;
            let listed = admin.list_topic_subscriptions().set_topic(topic.topic_path()).send().await?;
            Ok(retains.is_some() || !listed.subscriptions.is_empty())
        };
        let problem = match keeps_messages.await {
            Ok(true) => continue,
            Ok(false) => format!("the topic {topic} has no subscription, so Pub/Sub would discard every message"),
            Err(error) => match code(&error) {
                Some(Code::NotFound) => format!("the topic {topic} does not exist"),
                Some(Code::PermissionDenied) => {
                    tracing::warn!(%topic, "not allowed to check the topic; roles/pubsub.viewer would allow it");
                    continue;
                }
                _ => {
                    return Err(OutputError(format!(
                        "cannot reach {endpoint}: {error}; check its address and the credentials"
                    )));
                }
            },
        };
        return Err(OutputError(format!("{problem}; create it with `deltaline setup`")));
    }
    Ok(())
}

async fn admin(endpoint: &Endpoint) -> Result<TopicAdmin, OutputError> {
    let builder = TopicAdmin::builder().with_retry_policy(RetryableErrors.with_time_limit(DEADLINE));
    connect!(builder, endpoint)
}

fn code(error: &google_cloud_pubsub::Error) -> Option<Code> {
    error.status().map(|status| status.code)
}
