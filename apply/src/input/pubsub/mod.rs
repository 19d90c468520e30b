//! Receives from Pub/Sub subscriptions, through Google's client.

mod diagnose;
mod probe;
mod subscription;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use deltaline_envelope::{Endpoint, PubSubName, Record, connect};
use futures::stream::BoxStream;
use google_cloud_gax::error::rpc::Code;
use google_cloud_pubsub::client::Subscriber;
use google_cloud_pubsub::subscriber::ShutdownToken;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use diagnose::check_subscription;
pub use subscription::create_subscription;

use super::{Delivery, Input, InputError};
use crate::Config;

/// One stream carries 10 MB a second at most.
const STREAMS: usize = 4;

/// What the service may have outstanding on each stream, as shares of the worker's queue. Together they fit it, so that
/// every message that was sent is also read, and has its lease extended.
const QUEUE_BYTES_PER_BYTE: u32 = 3 * STREAMS as u32;
const QUEUE_BYTES_PER_MESSAGE: u32 = 2500 * STREAMS as u32;

/// How many messages may wait for the router, which takes them all at once.
const HANDED_OVER: usize = 256;

/// How soon a dead worker's messages go to another. The client extends the leases of a live one.
const LEASE: Duration = Duration::from_secs(10);

/// A stream that has been silent for this long is replaced, in case its connection has died without closing.
const SILENCE: Duration = Duration::from_secs(60);

const CLOSE_DEADLINE: Duration = Duration::from_secs(3);

/// The messages of one or more ordered subscriptions.
pub struct PubSubInput {
    deliveries: mpsc::Receiver<Result<Delivery, InputError>>,
    unopened: Vec<Stream>,
    streams: JoinSet<()>,
    closing: CancellationToken,
    probe: Option<probe::Probe>,
}

impl PubSubInput {
    /// Checks that each subscription exists and keeps order. It starts to receive when it is first asked.
    pub async fn connect(endpoint: &Endpoint, subscriptions: &[PubSubName]) -> Result<Self, InputError> {
        let mut topics = Vec::new();
        for subscription in subscriptions {
            topics.push(subscription::check(endpoint, subscription).await?);
        }
        let (sender, deliveries) = mpsc::channel(HANDED_OVER);
        let stream = |(name, topic): (&PubSubName, &Option<Arc<str>>)| Stream {
            endpoint: endpoint.clone(),
            name: name.clone(),
            topic: topic.clone(),
            queue_bytes: Config::default().queue_bytes.get(),
            deliveries: sender.clone(),
        };
        let unopened = subscriptions.iter().zip(&topics).flat_map(|pair| [pair; STREAMS]).map(stream).collect();
        let probe = subscriptions.first().map(|name| probe::Probe::new(endpoint, name));
        Ok(Self { deliveries, unopened, streams: JoinSet::new(), closing: CancellationToken::new(), probe })
    }
}

#[async_trait]
impl Input for PubSubInput {
    async fn next(&mut self) -> Result<Option<Vec<Delivery>>, InputError> {
        for stream in self.unopened.drain(..) {
            self.streams.spawn(stream.run(self.closing.clone()));
        }
        let mut received = Vec::new();
        tokio::select! {
            1.. = self.deliveries.recv_many(&mut received, usize::MAX) => received.into_iter().collect::<Result<_, _>>().map(Some),
            Some(Err(error)) = self.streams.join_next() => std::panic::resume_unwind(error.into_panic()),
            else => Ok(None),
        }
    }

    fn fit_to(&mut self, queue_bytes: u32) {
        self.unopened.iter_mut().for_each(|stream| stream.queue_bytes = queue_bytes);
    }

    fn redelivers(&self) -> bool {
        true
    }

    fn reachability(&self) -> BoxStream<'static, Result<(), String>> {
        self.probe.clone().map_or_else(|| Box::pin(futures::stream::empty()) as _, probe::Probe::answers)
    }

    async fn close(&mut self) {
        self.closing.cancel();
        self.deliveries.close();
        while self.deliveries.try_recv().is_ok() {}
        let _ = tokio::time::timeout(CLOSE_DEADLINE, std::mem::take(&mut self.streams).join_all()).await;
    }
}

/// One streaming pull. It has a task of its own, because cancelling the client's `next` can drop the stream.
struct Stream {
    endpoint: Endpoint,
    name: PubSubName,
    /// Flattened records and outbox messages have no other name for their table.
    topic: Option<Arc<str>>,
    queue_bytes: u32,
    deliveries: mpsc::Sender<Result<Delivery, InputError>>,
}

impl Stream {
    async fn run(self, closing: CancellationToken) {
        let mut leases = None;
        if let Some(Err(error)) = closing.run_until_cancelled(self.keep_open(&mut leases)).await {
            let _ = self.deliveries.send(Err(error)).await;
        }
        if let Some(leases) = leases {
            leases.shutdown().await;
        }
    }

    /// A stream that is dropped goes on extending the leases of its messages until each is acknowledged or dropped.
    async fn keep_open(&self, leases: &mut Option<ShutdownToken>) -> Result<(), InputError> {
        let mut pauses = crate::pauses();
        loop {
            let subscribe = connect!(Subscriber::builder(), &self.endpoint)
                .map_err(InputError)?
                .subscribe(self.name.subscription_path());
            let share = |parts| i64::from(self.queue_bytes.div_ceil(parts));
            let subscribe = subscribe
                .set_max_outstanding_bytes(share(QUEUE_BYTES_PER_BYTE))
                .set_max_outstanding_messages(share(QUEUE_BYTES_PER_MESSAGE));
            let mut stream = subscribe.set_max_lease_extension(LEASE).set_max_lease(Duration::MAX).build();
            *leases = Some(stream.shutdown_token());
            while let Ok(Some(next)) = tokio::time::timeout(SILENCE, stream.next()).await {
                let (message, handler) = match next {
                    Ok(received) => received,
                    Err(error) => {
                        self.failed(&error)?;
                        break;
                    }
                };
                pauses = crate::pauses();
                let key = Some(message.ordering_key).filter(|key| !key.is_empty());
                let record = Record {
                    destination: self.topic.clone(),
                    key,
                    value: message.data,
                    headers: message.attributes.into_iter().collect(),
                };
                let delivery = Delivery { record, ack: Some(Box::new(|| handler.ack())) };
                if self.deliveries.send(Ok(delivery)).await.is_err() {
                    return Ok(());
                }
            }
            tokio::time::sleep(pauses.next().unwrap_or(LEASE)).await;
        }
    }

    /// Only the service's own refusal stops the worker.
    fn failed(&self, error: &google_cloud_pubsub::Error) -> Result<(), InputError> {
        let remedy = match error.status().map(|status| status.code) {
            Some(Code::NotFound) => "create it with `deltaline setup`, and take a new snapshot",
            Some(Code::PermissionDenied) => "grant roles/pubsub.subscriber on it",
            Some(Code::InvalidArgument | Code::FailedPrecondition) => {
                "it must be a pull subscription that is attached to its topic"
            }
            _ => {
                tracing::warn!(subscription = %self.name, %error, "the stream broke; reopening it");
                return Ok(());
            }
        };
        Err(InputError(format!("cannot receive from {} ({error}); {remedy}", self.name)))
    }
}
