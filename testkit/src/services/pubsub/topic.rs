//! One test's topic and subscriptions.

use std::time::Duration;

use serde_json::{Value, json};

use super::rest::Rest;
use super::{Message, PubSub};
use crate::services::tenancy::{Removal, unique_name};
use crate::wait::Patience;
use crate::{Error, Result};

/// A topic with a unique name, and an ordered subscription to it.
#[derive(Debug)]
pub struct Topic {
    subscription: Subscription,
    resource: Resource,
}

impl Topic {
    pub(super) async fn create(server: Server) -> Result<Self> {
        let resource = Resource::create(server, "topics", json!({})).await?;
        let subscription = Subscription::create(&resource, json!({ "enableMessageOrdering": true })).await?;
        Ok(Self { subscription, resource })
    }

    /// `pubsub://PROJECT/TOPIC`.
    pub fn url(&self) -> &str {
        &self.resource.url
    }

    /// The ordered subscription, which is as old as the topic.
    pub fn subscription(&self) -> &Subscription {
        &self.subscription
    }

    /// Adds another ordered subscription, which gets what is published from now on.
    pub async fn ordered_subscription(&self) -> Result<Subscription> {
        Subscription::create(&self.resource, json!({ "enableMessageOrdering": true })).await
    }

    /// Adds a subscription with ordering off.
    pub async fn unordered_subscription(&self) -> Result<Subscription> {
        Subscription::create(&self.resource, json!({})).await
    }

    /// Adds an ordered subscription that has a dead-letter topic. The emulator can describe it but not serve it.
    pub async fn dead_lettering_subscription(&self) -> Result<Subscription> {
        let dead_letters = Resource::create(self.resource.server.clone(), "topics", json!({})).await?;
        let policy = json!({ "deadLetterTopic": dead_letters.path, "maxDeliveryAttempts": 5 });
        let settings = json!({ "enableMessageOrdering": true, "deadLetterPolicy": policy });
        Ok(Subscription { _dead_letters: Some(dead_letters), ..Subscription::create(&self.resource, settings).await? })
    }

    /// Publishes one message, and waits until it is stored.
    pub async fn publish(&self, message: &Message) -> Result<()> {
        self.resource.call("publish", json!({ "messages": [message.to_json()] })).await.map(drop)
    }
}

/// A subscription with a unique name and the shortest ack deadline, 10 seconds.
#[derive(Debug)]
pub struct Subscription {
    resource: Resource,
    _dead_letters: Option<Resource>,
}

impl Subscription {
    async fn create(topic: &Resource, mut settings: Value) -> Result<Self> {
        settings["topic"] = json!(topic.path);
        settings["ackDeadlineSeconds"] = json!(10);
        let resource = Resource::create(topic.server.clone(), "subscriptions", settings).await?;
        Ok(Self { resource, _dead_letters: None })
    }

    /// `pubsub://PROJECT/SUBSCRIPTION`.
    pub fn url(&self) -> &str {
        &self.resource.url
    }

    /// Takes and acknowledges exactly `count` messages.
    pub async fn pull(&self, count: usize, within: Duration) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        let mut patience = Patience::new(within);
        while messages.len() < count {
            let batch = self.pull_once(count - messages.len()).await?;
            if batch.is_empty() && !patience.pause().await {
                return Err(patience.exhausted(format!("{count} messages; {} came", messages.len())));
            }
            messages.extend(batch);
        }
        Ok(messages)
    }

    /// Takes and acknowledges messages until none is ready. Those leased to another subscriber are not ready.
    pub async fn drain(&self) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        loop {
            let batch = self.pull_once(usize::MAX).await?;
            if batch.is_empty() {
                return Ok(messages);
            }
            messages.extend(batch);
        }
    }

    async fn pull_once(&self, most: usize) -> Result<Vec<Message>> {
        let reply =
            self.resource.call("pull", json!({ "maxMessages": most.min(1000), "returnImmediately": true })).await?;
        let Some(received) = reply["receivedMessages"].as_array().filter(|received| !received.is_empty()) else {
            return Ok(Vec::new());
        };
        let ack_ids: Vec<_> = received.iter().map(|delivery| &delivery["ackId"]).collect();
        self.resource.call("acknowledge", json!({ "ackIds": ack_ids })).await?;
        let messages: Option<_> = received.iter().map(|delivery| Message::from_json(&delivery["message"])).collect();
        messages.ok_or_else(|| Error::Unexpected("Pub/Sub sent message data that is not base64".into()))
    }
}

/// Where topics and subscriptions are made, and whether they must be removed afterwards.
#[derive(Clone, Debug)]
pub(super) struct Server {
    pub(super) rest: Rest,
    pub(super) outlives_us: bool,
}

#[derive(Debug)]
struct Resource {
    server: Server,
    path: String,
    url: String,
    _removal: Option<Removal>,
}

impl Resource {
    async fn create(server: Server, kind: &str, settings: Value) -> Result<Self> {
        let (project, name) = (PubSub::PROJECT, unique_name());
        let path = format!("projects/{project}/{kind}/{name}");
        server.rest.create(&path, settings).await?;
        let removal = server.outlives_us.then(|| {
            let (rest, path) = (server.rest.clone(), path.clone());
            Removal::new(&name, async move || rest.delete(&path).await)
        });
        Ok(Self { server, path, url: format!("pubsub://{project}/{name}"), _removal: removal })
    }

    async fn call(&self, verb: &str, arguments: Value) -> Result<Value> {
        self.server.rest.call(&self.path, verb, arguments).await
    }
}
