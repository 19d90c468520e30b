//! The gRPC server: its thread, and the route from each method's name to its code.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use prost::Message;
use tokio::sync::oneshot;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::server::Grpc;
use tonic::transport::server::TcpIncoming;
use tonic::{Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::broker::Broker;
use super::limits::BATCH_BYTES;
use super::{Call, Shared, rest, stream};
use crate::{Error, Result};

/// How late a lease may end.
const TICK: Duration = Duration::from_millis(50);

/// As on Google's front end, so a client with too few connections stalls here too.
const CALLS_PER_CONNECTION: u32 = 100;

/// Well over the limit, so that a request which breaks it is read and gets the service's refusal.
pub(super) const LARGEST_READ: usize = 10 * BATCH_BYTES;

#[derive(Debug)]
pub(super) struct Server {
    url: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    pub(super) fn start(shared: Arc<Shared>) -> Result<Self> {
        let port = shared.options.port;
        let action = format!("start the Pub/Sub double on port {port}");
        let listen = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
            listener.set_nonblocking(true)?;
            let url = format!("http://{}", listener.local_addr()?);
            let (started, start) = std::sync::mpsc::channel();
            let (stop, stopped) = oneshot::channel();
            let thread = std::thread::Builder::new().name("pubsub-double".into()).spawn(move || {
                let run = || {
                    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                        let listener = tokio::net::TcpListener::from_std(listener)?;
                        let _ = started.send(Ok(()));
                        tokio::select! {
                            served = serve(shared.clone(), listener) => served.map_err(std::io::Error::other),
                            () = keep_time(&shared) => Ok(()),
                            _ = stopped => Ok(()),
                        }
                    })
                };
                let _ = started.send(run());
            })?;
            start.recv().map_err(std::io::Error::other)??;
            std::io::Result::Ok(Self { url, running: Some((stop, thread)) })
        };
        listen().map_err(Error::io(action))
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn keep_time(shared: &Shared) {
    loop {
        tokio::time::sleep(TICK).await;
        shared.broker().tick();
    }
}

async fn serve(shared: Arc<Shared>, listener: tokio::net::TcpListener) -> Result<(), tonic::transport::Error> {
    let service = service_fn(move |request| {
        let exchange = Exchange { shared: shared.clone(), request };
        async { Ok::<_, !>(exchange.route().await) }
    });
    let server = tonic::transport::Server::builder().accept_http1(true).max_concurrent_streams(CALLS_PER_CONNECTION);
    let server = server.initial_stream_window_size(4 << 20).initial_connection_window_size(16 << 20);
    // A client that gives up on every call of a hang resets them all at once.
    let server = server.http2_max_pending_accept_reset_streams(Some(10_000));
    server.serve_with_incoming(service, TcpIncoming::from(listener).with_nodelay(Some(true))).await
}

struct Exchange {
    shared: Arc<Shared>,
    request: http::Request<Body>,
}

impl Exchange {
    async fn route(self) -> http::Response<Body> {
        if !self.shared.options.latency.is_zero() {
            tokio::time::sleep(self.shared.options.latency).await;
        }
        let path = self.request.uri().path().to_owned();
        if path.starts_with(rest::PREFIX) {
            return rest::answer(self.shared, self.request).await;
        }
        match path.strip_prefix("/google.pubsub.v1.").unwrap_or_default() {
            "Publisher/Publish" => self.unary(Shared::publish).await,
            "Subscriber/StreamingPull" => self.streaming_pull().await,
            "Subscriber/Pull" => self.unary(Shared::pull).await,
            "Subscriber/Acknowledge" => self.unary(Shared::acknowledge).await,
            "Subscriber/ModifyAckDeadline" => self.unary(Shared::modify_ack_deadline).await,
            "Subscriber/Seek" => self.admin(Broker::seek, |it| &it.subscription).await,

            "Publisher/CreateTopic" => self.admin(Broker::create_topic, |it| &it.name).await,
            "Publisher/GetTopic" => self.admin(Broker::get_topic, |it| &it.topic).await,
            "Publisher/UpdateTopic" => {
                self.admin(Broker::update_topic, |it| it.topic.as_ref().map_or("", |topic| &topic.name)).await
            }
            "Publisher/ListTopics" => self.admin(Broker::list_topics, |it| &it.project).await,
            "Publisher/ListTopicSubscriptions" => self.admin(Broker::list_topic_subscriptions, |it| &it.topic).await,
            "Publisher/DeleteTopic" => self.admin(Broker::delete_topic, |it| &it.topic).await,

            "Subscriber/CreateSubscription" => self.admin(Broker::create_subscription, |it| &it.name).await,
            "Subscriber/GetSubscription" => self.admin(Broker::get_subscription, |it| &it.subscription).await,
            "Subscriber/UpdateSubscription" => {
                self.admin(Broker::update_subscription, |it| it.subscription.as_ref().map_or("", |it| &it.name)).await
            }
            "Subscriber/ListSubscriptions" => self.admin(Broker::list_subscriptions, |it| &it.project).await,
            "Publisher/DetachSubscription" => self.admin(Broker::detach_subscription, |it| &it.subscription).await,
            "Subscriber/DeleteSubscription" => self.admin(Broker::delete_subscription, |it| &it.subscription).await,

            "Subscriber/CreateSnapshot" => self.admin(Broker::create_snapshot, |it| &it.subscription).await,
            "Subscriber/GetSnapshot" => self.admin(Broker::get_snapshot, |it| &it.snapshot).await,
            "Subscriber/ListSnapshots" => self.admin(Broker::list_snapshots, |it| &it.project).await,
            "Subscriber/DeleteSnapshot" => self.admin(Broker::delete_snapshot, |it| &it.snapshot).await,
            _ => Status::unimplemented(format!("the double does not have {path}")).into_http(),
        }
    }

    async fn unary<Q, A, F>(self, method: impl Fn(Arc<Shared>, Q) -> F + Send) -> http::Response<Body>
    where
        Q: Message + Default + 'static,
        A: Message + 'static,
        F: Future<Output = Result<A, Status>> + Send,
    {
        let Self { shared, request } = self;
        let service = service_fn(move |request: tonic::Request<Q>| {
            let answer = method(shared.clone(), request.into_inner());
            async { answer.await.map(Response::new) }
        });
        Grpc::new(ProstCodec::<A, Q>::default()).max_decoding_message_size(LARGEST_READ).unary(service, request).await
    }

    /// `resource` finds the name by which [`Fault::on`](super::Fault::on) picks the call.
    async fn admin<Q: Message + Default + 'static, A: Message + 'static>(
        self,
        method: fn(&mut Broker, Q) -> Result<A, Status>,
        resource: fn(&Q) -> &str,
    ) -> http::Response<Body> {
        self.unary(move |shared, request: Q| async move {
            shared.faults.pass(Call::Admin, resource(&request)).await?;
            method(&mut shared.broker(), request)
        })
        .await
    }

    async fn streaming_pull(self) -> http::Response<Body> {
        let Self { shared, request } = self;
        let service = service_fn(move |request: tonic::Request<Streaming<_>>| {
            let responses = stream::open(shared.clone(), request.into_inner());
            async { responses.await.map(Response::new) }
        });
        Grpc::new(ProstCodec::default()).streaming(service, request).await
    }
}
