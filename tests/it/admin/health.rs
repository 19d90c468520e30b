//! Each failure that health claims to see is caused here, seen, and cured.

use std::time::Duration;

use bson::doc;
use deltaline_admin::Board;
use deltaline_apply::Config;
use deltaline_envelope::Message;
use deltaline_testkit::double::{DoubleOptions, Fault, PubSubDouble};
use deltaline_testkit::{MongoCluster, Postgres, Proxy, PubSub};
use serde_json::json;

use super::Site;
use crate::rig::{Deltaline, PATIENCE, Pipeline, Result, Script, Store};

#[tokio::test]
async fn a_broker_that_never_answers_turns_both_ends_red_but_a_quiet_source_does_not() -> Result<()> {
    let (pipeline, quiet, store) = (Pipeline::new().await?, Pipeline::new().await?, Store::sqlite()?);
    let pubsub = PubSubDouble::start(DoubleOptions::default())?;
    let topic = pubsub.topic().await?;
    pipeline.insert(1..=3).await?;
    let (bystander, _process) = Site::spawn(quiet.produce("quiet.jsonl")).await?;
    let produce = pipeline.produce(topic.url()).with(["--drain", "0.5"]);
    let (producer, mut process) = Site::spawn(produce.emulator(pubsub.address())).await?;
    let apply = pipeline.apply(topic.subscription().url(), &store);
    let (worker, _process) = Site::spawn(apply.emulator(pubsub.address())).await?;
    store.converges(&pipeline.orders).await?;
    tokio::try_join!(bystander.healthy(), producer.healthy(), worker.healthy())?;
    let up = json!({ "status": "UP", "checks": [{ "name": "debezium", "status": "UP" }] });
    assert_eq!(producer.json("/q/health/ready").await?, up);

    let hang = pubsub.inject(Fault::hang());
    pipeline.increment(1).await?;
    assert!(producer.unready("stalled").await?.contains("not confirming"));
    assert!(worker.unready("input_unreachable").await?.contains("Pub/Sub"));
    let down = producer.json("/q/health").await?;
    let states = [&down["status"], &down["checks"][0]["status"], &down["checks"][1]["status"]];
    assert_eq!(states, ["DOWN", "UP", "DOWN"]);
    // It has now had no change for longer than it took the other to stall.
    bystander.healthy().await?;

    drop(hang);
    tokio::try_join!(producer.healthy(), worker.healthy())?;
    store.converges(&pipeline.orders).await?;

    let hang = pubsub.inject(Fault::hang().on(topic.url()));
    pipeline.increment(2).await?;
    hang.wait(1, PATIENCE).await?;
    assert!(process.terminate(PATIENCE).await?.stderr.contains("sent again at the next start"));
    Ok(())
}

#[tokio::test]
async fn a_sink_or_a_source_that_is_away_fails_readiness_until_it_returns() -> Result<()> {
    let (pipeline, database) = (Pipeline::new().await?, Postgres::shared().await?.database().await?);
    let (mongodb, postgres) = (Proxy::start(pipeline.source.address()).await?, Proxy::start(database.address()).await?);
    let (source, sink) = (pipeline.source.url_through(&mongodb), database.url_through(&postgres));
    let (source, store) = (source + "&serverSelectionTimeoutMS=3000", Store::Postgres(database));
    let arguments = ["sync", "--source", &source, "--to", &sink, "--collection", &pipeline.source.namespace("orders")];
    let (site, _process) = Site::spawn(Deltaline::new(&pipeline.folder, arguments)).await?;
    pipeline.insert([1]).await?;
    store.converges(&pipeline.orders).await?;
    site.healthy().await?;

    postgres.refuse();
    pipeline.increment(1).await?;
    site.unready("sink_unavailable").await?;
    postgres.pass();
    site.healthy().await?;

    mongodb.refuse();
    pipeline.increment(1).await?;
    site.until("the cause", |status| status["problems"].to_string().contains("cannot read from MongoDB")).await?;
    site.unready("stalled").await?;
    mongodb.pass();
    site.healthy().await?;
    store.converges(&pipeline.orders).await
}

#[tokio::test]
async fn a_gap_fails_readiness_until_it_closes() -> Result<()> {
    let (mut script, store, mut config) = (Script::new(), Store::sqlite()?, Config::default());
    config.gap_wait = Duration::from_hours(1);
    let (site, _server, mut feed) = Site::worker(&store, config).await?;
    let (first, late) = (script.insert(doc! { "_id": 1 }), script.set(1, doc! { "a": 1 }));
    feed.send([first, script.set(1, doc! { "b": 2 })]);
    site.unready("gap").await?;
    feed.send([late]);
    site.healthy().await
}

#[tokio::test]
async fn a_break_fails_readiness_until_a_snapshot() -> Result<()> {
    let (mut script, store, mut config) = (Script::new(), Store::sqlite()?, Config::default());
    config.gap_wait = Duration::from_millis(100);
    let (site, _server, mut feed) = Site::worker(&store, config).await?;
    feed.apply([vec![script.read(doc! { "_id": 1 })], script.markers()].concat()).await?;
    site.healthy().await?;
    let _lost = script.set(1, doc! { "a": 1 });
    feed.apply([script.set(1, doc! { "b": 2 })]).await?;
    assert!(site.unready("break").await?.contains("`deltaline snapshot shop.orders`"));

    script.start_over();
    feed.apply([vec![script.read(doc! { "_id": 1, "a": 1, "b": 2 })], script.markers()].concat()).await?;
    site.healthy().await
}

#[tokio::test]
async fn a_dead_letter_and_its_incomplete_row_need_attention_and_fail_no_probe() -> Result<()> {
    let (mut script, store) = (Script::new(), Store::sqlite()?);
    let (site, _server, mut feed) = Site::worker(&store, Config::default()).await?;
    let (first, bad) = (script.insert(doc! { "_id": 1 }), script.set(1, doc! { "a": "BAD" }));
    let value = String::from_utf8(bad.value.to_vec())?.replace(r#"\"BAD\""#, "}{").into();
    feed.apply([first, Message { value, ..bad }]).await?;
    assert!(site.problem("dead_letters").await?.contains("holds 1 dead letter;"));
    assert!(site.problem("incomplete_rows").await?.contains("shop.orders has 1 incomplete row;"));
    assert_eq!(site.probes().await?, [200; 5]);

    feed.apply([script.replace(doc! { "_id": 1 })]).await?;
    site.until("the row", |status| !status["problems"].to_string().contains("incomplete")).await.map(drop)
}

#[tokio::test]
async fn only_a_blocked_main_task_fails_liveness() -> Result<()> {
    let board = Board::with_patience(Duration::from_millis(600));
    let (site, _server) = Site::over(&board).await?;
    site.unready("starting").await?;

    let (unblock, blocked) = std::sync::mpsc::channel::<()>();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let main = tokio::task::spawn_blocking(move || runtime.block_on(board.attend(async { blocked.recv() })));
    site.problem("blocked").await?;
    assert_eq!(site.probes().await?, [503; 5]);
    unblock.send(())?;
    main.await??;
    assert_eq!(site.code("/health/live").await?, 200);
    Ok(())
}

#[tokio::test]
async fn pre_images_that_are_turned_off_fail_readiness_with_the_command_that_turns_them_on() -> Result<()> {
    let pipeline = Pipeline::from_release((6, 0)).await?;
    let record = async |enabled: bool| {
        let command = doc! { "collMod": "orders", "changeStreamPreAndPostImages": { "enabled": enabled } };
        pipeline.source.handle().run_command(command).await
    };
    record(true).await?;
    pipeline.insert([1]).await?;
    let produce = || pipeline.produce("out.jsonl").with(["--pre-images"]);
    produce().catch_up().await?;
    record(false).await?;
    pipeline.increment(1).await?;
    record(true).await?;
    let (site, _process) = Site::spawn(produce()).await?;
    site.unready("image_missed").await?;
    pipeline.increment(1).await?;
    site.healthy().await?;

    record(false).await?;
    pipeline.increment(1).await?;
    assert!(site.unready("images_off").await?.contains("changeStreamPreAndPostImages"));
    record(true).await?;
    pipeline.increment(1).await?;
    site.healthy().await
}

#[tokio::test]
async fn a_withdrawn_right_fails_readiness_at_once_and_then_ends_the_process() -> Result<()> {
    let cluster = MongoCluster::options().password("root").start().await?;
    let pipeline = Pipeline::on(&cluster).await?;
    let (database, name) = (pipeline.source.handle(), pipeline.source.name());
    database.run_command(doc! { "createUser": "reader", "pwd": "hunter2", "roles": ["read"] }).await?;
    let source = format!("mongodb://reader:hunter2@{}/?authSource={name}", pipeline.source.address());
    let (pubsub, orders) = (PubSubDouble::start(DoubleOptions::default())?, pipeline.source.namespace("orders"));
    let topic = pubsub.topic().await?;
    let arguments = ["produce", "--source", &source, "--to", topic.url(), "--collection", &orders, "--drain", "600"];
    let produce = || Deltaline::new(&pipeline.folder, arguments).emulator(pubsub.address());
    let (site, mut process) = Site::spawn(produce()).await?;
    process.wait_for_line("snapshot finished", PATIENCE).await?;
    site.healthy().await?;

    // A producer that is refused ends at once, unless it has messages to wait for.
    let hang = pubsub.inject(Fault::hang().on(topic.url()));
    pipeline.insert([1]).await?;
    hang.wait(1, PATIENCE).await?;
    database.run_command(doc! { "revokeRolesFromUser": "reader", "roles": ["read"] }).await?;
    site.unready("credentials").await?;
    assert!(!site.json("/status").await?.to_string().contains("hunter2"));
    drop(hang);
    assert!(process.wait(PATIENCE).await?.stderr.contains("`read` role"));
    database.run_command(doc! { "grantRolesToUser": "reader", "roles": ["read"] }).await?;
    let (site, _process) = Site::spawn(produce()).await?;
    site.healthy().await
}

#[tokio::test]
async fn a_denied_permission_to_publish_ends_the_process_and_loses_nothing() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let pubsub = PubSubDouble::start(DoubleOptions::default())?;
    let topic = pubsub.topic().await?;
    let produce = || pipeline.produce(topic.url()).emulator(pubsub.address());
    let (site, mut process) = Site::spawn(produce()).await?;
    site.healthy().await?;

    let denial = pubsub.inject(Fault::permission_denied().on(topic.url()));
    pipeline.insert([1]).await?;
    let output = process.wait(PATIENCE).await?;
    assert!(output.status.code() == Some(1) && output.stderr.contains("roles/pubsub.publisher"), "{output}");
    drop(denial);
    let (site, _process) = Site::spawn(produce()).await?;
    site.healthy().await?;
    let _worker = pipeline.apply(topic.subscription().url(), &store).emulator(pubsub.address()).spawn()?;
    store.converges(&pipeline.orders).await
}

#[tokio::test]
async fn a_standby_is_ready_refuses_snapshots_and_stops_when_asked() -> Result<()> {
    let pipeline = Pipeline::new().await?;
    let produce = || pipeline.produce("out.jsonl").with(["--standby"]);
    let (leader, mut first) = Site::spawn(produce()).await?;
    leader.healthy().await?;
    let ((standby, _second), (spare, mut third)) = (Site::spawn(produce()).await?, Site::spawn(produce()).await?);
    tokio::try_join!(standby.healthy(), spare.healthy())?;
    assert!(standby.metrics().await?.contains("deltaline_producer_standby 1\n"));
    let snapshot = || Deltaline::new(&pipeline.folder, ["snapshot", &pipeline.source.namespace("orders")]);
    snapshot().with(["--admin", &standby.address]).fails_with(&["standby"]).await?;
    assert!(third.terminate(PATIENCE).await?.status.success());

    first.kill()?;
    standby.until("the takeover", |it| it["producer"]["confirmed"].is_string() && it["ready"] == true).await?;
    super::requests::caught_up(&standby, 0).await?;
    assert!(snapshot().succeeds().await?.stdout.contains(&standby.address));
    Ok(())
}

#[tokio::test]
async fn the_background_verify_reports_a_damaged_row_until_it_is_mended() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    pipeline.insert(1..=3).await?;
    let (site, _process) =
        Site::spawn(pipeline.sync(&store).with(["--verify-every", "0.2", "--settle", "0.2"])).await?;
    store.converges(&pipeline.orders).await?;
    store.execute("UPDATE orders SET doc = '{}' WHERE id = '2'").await?;
    assert!(site.problem("differences").await?.contains("in 1 row at"));
    let series = format!("deltaline_verify_differing_rows{{collection=\"{}\"}} 1\n", pipeline.orders.namespace());
    assert!(site.metrics().await?.contains(&series));
    store.execute(r#"UPDATE orders SET doc = '{"_id":2,"n":0}' WHERE id = '2'"#).await?;
    site.healthy().await
}

#[tokio::test]
async fn a_row_that_elasticsearch_cannot_index_needs_attention_until_it_can() -> Result<()> {
    let (mut script, store) = (Script::new(), Store::elasticsearch().await?);
    store.apply([script.insert(doc! { "_id": 1, "m": { "x": 1 } })]).await?;
    store.apply([script.insert(doc! { "_id": 2, "m": "text" })]).await?;
    let (site, _server, mut feed) = Site::worker(&store, Config::default()).await?;
    feed.apply([script.insert(doc! { "_id": 3 })]).await?;
    assert!(site.problem("unindexed_rows").await?.contains("1 row of shop.orders"));
    // A worker counts them every 30 seconds, and when it ends.
    feed.apply([script.set(2, doc! { "m": { "x": 2 } })]).await?;
    feed.finish().await?;
    site.healthy().await
}

#[tokio::test]
async fn a_background_verify_that_cannot_reach_the_source_says_so_until_it_can() -> Result<()> {
    let (pipeline, store, pubsub) = (Pipeline::new().await?, Store::sqlite()?, PubSub::shared().await?);
    let (topic, proxy) = (pubsub.topic().await?, Proxy::start(pipeline.source.address()).await?);
    pipeline.insert(1..=3).await?;
    pipeline.produce(topic.url()).emulator(pubsub.address()).catch_up().await?;
    let source = pipeline.source.url_through(&proxy) + "&serverSelectionTimeoutMS=3000";
    let apply = pipeline.apply(topic.subscription().url(), &store).with(["--source", &source, "--verify-every", "0.2"]);
    let (site, _process) = Site::spawn(apply.emulator(pubsub.address())).await?;
    store.converges(&pipeline.orders).await?;
    proxy.refuse();
    site.problem("verify_failed").await?;
    proxy.pass();
    site.healthy().await
}
