//! While the sink is away, a worker keeps its messages, takes no more, and says so.

use std::num::NonZeroU32;
use std::time::Duration;

use bson::doc;
use deltaline_apply::input::pubsub::PubSubInput;
use deltaline_apply::{Config, Worker};
use deltaline_envelope::Endpoint;
use deltaline_testkit::{Proxy, PubSub};

use crate::rig::{Deltaline, Feed, PATIENCE, Pipeline, Result, Running, Script, Store};

/// A Postgres sink, and a URL that reaches it through a proxy.
async fn proxied() -> Result<(Store, Proxy, String)> {
    let database = deltaline_testkit::Postgres::shared().await?.database().await?;
    let proxy = Proxy::start(database.address()).await?;
    let url = database.url_through(&proxy);
    Ok((Store::Postgres(database), proxy, url))
}

#[tokio::test]
async fn a_backlog_waits_outside_the_worker_and_drains_when_the_sink_returns() -> Result<()> {
    check_backlog(proxied().await?).await
}

#[tokio::test]
async fn a_backlog_drains_when_elasticsearch_returns() -> Result<()> {
    let searchable = crate::rig::Searchable::new().await?;
    let proxy = Proxy::start(searchable.indices.address()).await?;
    let url = searchable.indices.url_through(&proxy);
    check_backlog((Store::Elasticsearch(searchable), proxy, url)).await
}

async fn check_backlog((store, proxy, url): (Store, Proxy, String)) -> Result<()> {
    const MESSAGES: i32 = 50_000;
    let (mut script, mut config) = (Script::new(), Config::default());
    config.queue_bytes = NonZeroU32::new(1 << 20).unwrap();
    let mut feed = Feed::start(Worker::new(deltaline_sinks::connect(url).await?, config));
    feed.apply([script.insert(doc! { "_id": -1 })]).await?;

    proxy.refuse();
    for first in (0..MESSAGES).step_by(100) {
        feed.send((first..first + 100).map(|id| script.insert(doc! { "_id": id })));
    }
    feed.worker.until("ill health", |status| !status.is_healthy()).await?;
    proxy.wait_for_faults(proxy.faults_fired() + 20, PATIENCE).await?;
    assert_eq!(feed.acked(), 1);
    assert!(feed.taken() < 2_000, "{} messages cannot fit the queue", feed.taken());

    proxy.pass();
    feed.drained().await?;
    assert!(feed.finish().await?.is_healthy());
    assert_eq!(store.count("orders").await?, MESSAGES as u64 + 1);
    Ok(())
}

#[tokio::test]
async fn leases_are_kept_through_an_outage_longer_than_the_ack_deadline() -> Result<()> {
    const OUTAGE: Duration = Duration::from_secs(14);
    let ((store, proxy, url), pipeline, pubsub) = (proxied().await?, Pipeline::new().await?, PubSub::shared().await?);
    let topic = pubsub.topic().await?;
    pipeline.insert(0..1_000).await?;
    pipeline.produce(topic.url()).emulator(pubsub.address()).catch_up().await?;

    let worker = Worker::new(deltaline_sinks::connect(url).await?, Config::default());
    proxy.refuse();
    let subscriptions = [topic.subscription().url().parse()?];
    let input = PubSubInput::connect(&Endpoint::Emulator(pubsub.address().into()), &subscriptions).await?;
    let mut worker = Running::start(worker.status(), |shutdown| worker.run(input, shutdown));
    worker.until("ill health", |status| !status.is_healthy()).await?;
    tokio::time::sleep(OUTAGE).await;
    assert!(proxy.faults_fired() > 0);

    proxy.pass();
    store.converges(&pipeline.orders).await?;
    let status = worker.stop().await?;
    assert!(status.is_healthy() && status.skipped < 500, "{status:?}");
    Ok(())
}

#[tokio::test]
async fn sigterm_is_bounded_while_the_sink_is_silent_and_nothing_is_lost() -> Result<()> {
    let ((store, proxy, url), pipeline) = (proxied().await?, Pipeline::new().await?);
    pipeline.insert(1..=3).await?;
    let arguments = ["sync", "--source", pipeline.source.url(), "--to", &url, "--drain", "0.5", "--collection"];
    let mut sync = Deltaline::new(&pipeline.folder, arguments).with([pipeline.source.namespace("orders")]).spawn()?;
    store.converges(&pipeline.orders).await?;

    proxy.go_silent();
    // One call may be the upkeep's, which a shutdown does not wait for. These rows need every writer.
    pipeline.insert(4..60).await?;
    proxy.wait_for_faults(2, PATIENCE).await?;
    let output = sync.terminate(PATIENCE).await?;
    assert!(output.stderr.contains("stopped after waiting"), "{output}");
    pipeline.sync(&store).catch_up().await?;
    store.equals(&pipeline.orders).await
}
