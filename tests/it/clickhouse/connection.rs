//! A server that refuses, is silent, or goes away and comes back.

use bson::doc;
use deltaline_apply::sink::SinkError;
use deltaline_apply::{Config, Worker};
use deltaline_testkit::services::ClickHouse;
use deltaline_testkit::{Proxy, Scratch};
use url::Url;

use super::{is_fatal, with_options};
use crate::rig::{Feed, PATIENCE, Result, Script, Store};

#[tokio::test]
async fn a_backlog_waits_while_the_server_is_away_and_lands_in_few_parts() -> Result<()> {
    const ROWS: i32 = 5_000;
    let (database, mut script) = (ClickHouse::shared().await?.database().await?, Script::new());
    let proxy = Proxy::start(database.address()).await?;
    let sink = deltaline_sinks::connect(database.url_through(&proxy)).await?;
    let (mut feed, store) = (Feed::start(Worker::new(sink, Config::default())), Store::ClickHouse(database));
    feed.apply([script.insert(doc! { "_id": -1 })]).await?;
    store.execute("SYSTEM STOP MERGES _deltaline_rows_orders").await?;

    proxy.refuse();
    for id in 0..ROWS {
        feed.send([script.insert(doc! { "_id": id }), script.set(id, doc! { "n": 1 })]);
    }
    feed.worker.until("ill health", |status| !status.is_healthy()).await?;
    proxy.wait_for_faults(proxy.faults_fired() + 5, PATIENCE).await?;
    assert_eq!(feed.acked(), 1);

    proxy.pass();
    feed.drained().await?;
    assert!(feed.finish().await?.is_healthy());
    assert_eq!(store.texts("SELECT sum(JSONExtractInt(doc, 'n')) FROM orders").await?, [ROWS.to_string()]);
    let parts: u32 = store.texts("SELECT uniqExact(_part) FROM _deltaline_rows_orders").await?[0].parse()?;
    assert!(parts <= 50, "{parts} parts");
    Ok(())
}

#[tokio::test]
async fn a_silent_server_is_given_up_on_at_the_timeout() -> Result<()> {
    let database = ClickHouse::shared().await?.database().await?;
    let proxy = Proxy::start(database.address()).await?;
    proxy.go_silent();
    let connecting = deltaline_sinks::connect(with_options(&database.url_through(&proxy), "timeout=1"));
    let outcome = tokio::time::timeout(PATIENCE, connecting).await?.map(drop);
    assert!(matches!(&outcome, Err(SinkError::Unavailable(text)) if text.contains("no answer in 1s")), "{outcome:?}");
    Ok(())
}

#[tokio::test]
async fn a_wrong_password_database_or_authority_stops_with_a_remedy_and_no_secret() -> Result<()> {
    let (database, folder) = (ClickHouse::shared().await?.database().await?, Scratch::new()?);
    let mut url = Url::parse(database.url())?;
    url.set_path(&format!("{}_missing", database.name()));
    is_fatal(deltaline_sinks::connect(url.as_str()).await, &["UNKNOWN_DATABASE", "create the database"]);

    url.set_password(Some("hunter2")).expect("the URL has a host");
    let refused = deltaline_sinks::connect(url.as_str()).await.map(drop);
    assert!(!format!("{refused:?}").contains("hunter2"));
    is_fatal(refused, &["check the user and password"]);

    let file = folder.write("ca.pem", "no certificate")?;
    let url = format!("clickhouse+https://{}/x?ca_file={}", database.address(), file.display());
    is_fatal(deltaline_sinks::connect(url).await, &["ca.pem", "no certificate in PEM"]);
    Ok(())
}
