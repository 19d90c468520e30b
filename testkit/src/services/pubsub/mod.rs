//! The Pub/Sub emulator, and a topic for each test.

mod emulator;
mod message;
mod rest;
mod topic;

use tokio::sync::OnceCell;

use self::emulator::Emulator;
pub use self::message::Message;
use self::rest::Rest;
use self::topic::Server;
pub use self::topic::{Subscription, Topic};
use super::origin::Origin;
use super::tenancy::unique_name;
use crate::Result;

/// A Pub/Sub emulator. Starting one fails with [`Error::NotAvailable`](crate::Error::NotAvailable) if the machine
/// lacks Google's jar.
#[derive(Debug)]
pub struct PubSub {
    origin: Origin<Emulator>,
}

impl PubSub {
    /// The project that holds the testkit's topics.
    pub const PROJECT: &str = "deltaline-test";

    /// The instance that this whole process shares.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<PubSub> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::start).await
    }

    /// An instance that ends when it is dropped.
    pub async fn start() -> Result<Self> {
        Ok(Self { origin: Origin::choose().await? })
    }

    /// `http://HOST:PORT`.
    pub fn url(&self) -> &str {
        self.origin.url()
    }

    /// `HOST:PORT`, for `PUBSUB_EMULATOR_HOST` or [`Proxy::start`](crate::Proxy::start).
    pub fn address(&self) -> &str {
        self.url().trim_start_matches("http://").trim_end_matches('/')
    }

    /// A new topic with an ordered subscription. Keep the value for as long as they are needed.
    pub async fn topic(&self) -> Result<Topic> {
        Topic::create(Server { rest: Rest::new(self.address())?, outlives_us: self.origin.outlives_us() }).await
    }

    /// A `pubsub://PROJECT/NAME` that names no topic or subscription yet.
    pub fn unused_url(&self) -> String {
        format!("pubsub://{}/{}", Self::PROJECT, unique_name())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn messages_come_back_whole_and_in_order() -> Result<()> {
        let topic = PubSub::shared().await?.topic().await?;
        let unordered = topic.unordered_subscription().await?;
        let sent = [Message::new("k", [0, 255]).attribute("n", "1"), Message::new("k", "second")];
        for message in &sent {
            topic.publish(message).await?;
        }
        assert_eq!(topic.subscription().pull(2, Duration::from_secs(10)).await?, sent);
        assert_eq!(topic.subscription().drain().await?, []);
        assert_eq!(unordered.drain().await?.len(), 2);
        assert_ne!(topic.dead_lettering_subscription().await?.url(), unordered.url());
        Ok(())
    }
}
