//! `cargo run --example demo`: orders flow from MongoDB through Pub/Sub into Postgres while Deltaline is killed.
//!
//! It starts its own servers, installing those that are missing, and leaves nothing running.

mod binary;
mod pipeline;
mod screen;
mod shop;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use deltaline_testkit::{Error, MongoDb, Postgres, PubSub, Scratch, converged, count_rows, install, read_rows};

use crate::pipeline::{Inlet, Pipeline};
use crate::screen::Screen;
use crate::shop::Shop;

const ORDERS: &str = "orders";
const EARLIER_ORDERS: u64 = 2_000;
/// How many more orders are placed in each scene.
const SCENE: u64 = 300;
/// What a killed worker held comes back only when its leases run out.
const PATIENCE: Duration = Duration::from_secs(180);

#[tokio::main]
async fn main() -> Result<()> {
    let mut screen = Screen::new();
    screen.step("Building deltaline");
    let binary = binary::build()?;

    screen.step("Starting the servers");
    install::allow();
    let folder = Scratch::new()?;
    let (mongodb, pubsub) = tokio::join!(MongoDb::start(), PubSub::start());
    let mongodb = mongodb?;
    let source = mongodb.database().await?;
    let orders = source.create_collection(ORDERS).await?;
    let inlet = Inlet::new(binary, source.url(), &source.namespace(ORDERS), &folder.join("state"));

    // Declared out here, since a server ends when its value is dropped.
    let (emulator, topic, postgres, database);
    let mut pipeline = match pubsub {
        Ok(pubsub) => {
            emulator = pubsub;
            topic = emulator.topic().await?;
            postgres = Postgres::start().await?;
            database = postgres.database().await?;
            screen.say("MongoDB → deltaline produce → Pub/Sub → deltaline apply → Postgres");
            inlet.through_pubsub(&emulator, &topic, database.url())
        }
        Err(missing @ Error::NotAvailable { .. }) => {
            screen.say(&missing.to_string());
            screen.say("So this run has no broker: MongoDB → deltaline sync → SQLite");
            inlet.direct(&format!("sqlite:{}", folder.join("demo.db").display()))
        }
        Err(error) => return Err(error.into()),
    };

    screen.step(&format!("The shop has {EARLIER_ORDERS} orders, and keeps taking, changing and cancelling more"));
    let shop = Shop::open(orders.clone(), EARLIER_ORDERS).await?;

    screen.step("Starting Deltaline: a snapshot, with the change stream beside it");
    for stage in pipeline.stages() {
        pipeline.start(stage)?;
    }
    watch(&screen, &shop, &mut pipeline, Until::SinkCaughtUp).await?;

    for stage in pipeline.stages() {
        screen.step(&format!("kill -9 deltaline {stage}: the sink falls behind"));
        pipeline.kill(stage)?;
        watch(&screen, &shop, &mut pipeline, Until::OrdersPlaced).await?;
        screen.step(&format!("Restarting deltaline {stage}: it catches up"));
        pipeline.start(stage)?;
        watch(&screen, &shop, &mut pipeline, Until::SinkCaughtUp).await?;
    }

    screen.step("The shop closes. Comparing each row in the sink with its document in MongoDB");
    let writes = shop.close().await?;
    let comparison = converged(&orders, pipeline.sink(), PATIENCE).await?;
    screen.say(&comparison.to_string());

    screen.step("SELECT id, doc FROM orders");
    screen.rows(&read_rows(pipeline.sink(), ORDERS).await?)?;
    screen.finish(&format!("After {writes} writes and kill -9, the sink equals the source."));
    Ok(())
}

#[derive(PartialEq)]
enum Until {
    OrdersPlaced,
    /// As well as that, the sink has as many rows as the source had by then.
    SinkCaughtUp,
}

/// Shows both row counts for one scene.
async fn watch(screen: &Screen, shop: &Shop, pipeline: &mut Pipeline, until: Until) -> Result<()> {
    let goal = shop.orders().await? + SCENE;
    let started = Instant::now();
    let mut frames = tokio::time::interval(Duration::from_millis(100));
    loop {
        frames.tick().await;
        pipeline.ensure_running()?;
        let sink = count_rows(pipeline.sink(), ORDERS).await?;
        let source = shop.orders().await?;
        let is_over = source >= goal && (until == Until::OrdersPlaced || sink >= goal);
        screen.counts(source, sink, is_over);
        if is_over {
            return Ok(());
        }
        ensure!(started.elapsed() < PATIENCE, "the sink is stuck at {sink} of {source} rows\n{}", pipeline.logs());
    }
}
