//! The worker's own surface: the reshaping hook, liveness and shutdown.

use bson::doc;
use deltaline_apply::input::{Delivery, Input, InputError};
use deltaline_apply::{Config, Worker, async_trait};
use deltaline_envelope::Message;
use serde_json::json;

use crate::rig::{Feed, PATIENCE, Result, Script, Store};

async fn reshape(store: &Store, messages: &[Message]) -> Result<()> {
    let worker = Worker::new(deltaline_sinks::connect(store.url()).await?, Config::default());
    let mut feed = Feed::start(worker.with_reshape(|namespace, order| {
        assert_eq!(namespace.as_str(), "shop.orders");
        (order["status"] == "paid").then(|| json!({ "amount": order["price"]["cents"] }))
    }));
    feed.send(messages.to_vec());
    assert_eq!(feed.finish().await?.missed, 0);
    Ok(())
}

#[tokio::test]
async fn a_hook_filters_and_renames_while_deltas_still_apply_after_a_restart() -> Result<()> {
    for store in Store::each().await? {
        let mut script = Script::new();
        let order = |id, status| doc! { "_id": id, "status": status, "price": { "cents": 100 } };
        reshape(&store, &[(1, "paid"), (2, "open"), (3, "paid")].map(|(id, it)| script.insert(order(id, it)))).await?;
        assert_eq!(store.rows("orders").await?, json!({ "1": { "amount": 100 }, "3": { "amount": 100 } }));

        let changes = [(1, doc! { "price.cents": 1 }), (2, doc! { "price.cents": 2 }), (3, doc! { "status": "void" })];
        reshape(&store, &changes.map(|(id, fields)| script.set(id, fields))).await?;
        assert_eq!(store.rows("orders").await?, json!({ "1": { "amount": 1 } }));

        reshape(&store, &[script.delete(1), script.set(2, doc! { "status": "paid" })]).await?;
        assert_eq!(store.rows("orders").await?, json!({ "2": { "amount": 2 } }));
    }
    Ok(())
}

/// Delivers one message, and then stays quiet.
struct Quiet(Option<Message>);

#[async_trait]
impl Input for Quiet {
    async fn next(&mut self) -> Result<Option<Vec<Delivery>>, InputError> {
        match self.0.take() {
            Some(message) => Ok(Some(vec![Delivery { record: message.into(), ack: None }])),
            None => std::future::pending().await,
        }
    }
}

#[tokio::test]
async fn a_worker_is_live_until_its_signal_comes() -> Result<()> {
    let store = Store::sqlite()?;
    let worker = Worker::new(deltaline_sinks::connect(store.url()).await?, Config::default());
    let (monitor, mut status) = (worker.monitor(), worker.status());
    let probe = monitor.clone();
    let signal = async move {
        drop(status.wait_for(|status| status.applied == 1).await);
        assert!(probe.is_live() && probe.is_healthy());
    };
    // Services spawn it, so it must be `Send`.
    let running = tokio::spawn(worker.run_until(Quiet(Some(Script::new().insert(doc! { "_id": 1 }))), signal));
    assert_eq!(tokio::time::timeout(PATIENCE, running).await???.applied, 1);
    assert!(!monitor.is_live() && !monitor.is_healthy());
    assert_eq!((monitor.status().applied, store.count("orders").await?), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_worker_that_has_failed_is_not_live() -> Result<()> {
    let store = Store::postgres().await?;
    let worker = Worker::new(deltaline_sinks::connect(store.url()).await?, Config::default());
    store.execute("DROP TABLE _deltaline_entries").await?;
    let (monitor, input) = (worker.monitor(), Quiet(Some(Script::new().insert(doc! { "_id": 1 }))));
    let ended = worker.run_until(input, tokio::time::sleep(PATIENCE)).await;
    assert!(matches!(ended, Err(deltaline_apply::Error::Sink(_))) && !monitor.is_live(), "{ended:?}");
    Ok(())
}

async fn reshape_under(config: &Config, store: &Store, messages: Vec<Message>) -> Result<()> {
    let worker = Worker::new(deltaline_sinks::connect(store.url()).await?, config.clone());
    let mut feed =
        Feed::start(worker.with_reshape(|_, order| (order["paid"] == true).then(|| json!({ "was": order }))));
    feed.send(messages);
    feed.finish().await.map(drop)
}

#[tokio::test]
async fn a_hook_sees_no_field_that_was_hidden_since_and_a_soft_deleted_row_only_as_it_was() -> Result<()> {
    let (store, mut script, mut config) = (Store::sqlite()?, Script::new(), Config::default());
    let orders = [(1, false), (2, true)].map(|(id, paid)| script.insert(doc! { "_id": id, "paid": paid, "card": 7 }));
    config.tables.entry("shop.orders".parse()?).or_default().soft_deletes = true;
    reshape_under(&config, &store, [&orders[..], &[script.delete(2)]].concat()).await?;

    config.tables.values_mut().for_each(|table| table.exclude = vec!["card".into()]);
    reshape_under(&config, &store, vec![script.set(1, doc! { "paid": true })]).await?;
    let shown = |id| json!({ "was": { "_id": id, "paid": true } });
    assert_eq!(store.rows("orders").await?, json!({ "1": shown(1), "2": shown(2) }));
    Ok(())
}

#[tokio::test]
async fn rows_that_a_hook_has_filtered_out_do_not_hold_up_the_purge() -> Result<()> {
    let (store, mut script, config) = (Store::postgres().await?, Script::new(), Config::default());
    reshape_under(&config, &store, (1..=1500).map(|id| script.insert(doc! { "_id": id })).collect()).await?;
    reshape_under(&config, &store, vec![script.delete(9999)]).await?;
    store.execute("UPDATE _deltaline_tombstones SET stored_at = now() - interval '40 days'").await?;
    reshape_under(&config, &store, vec![script.insert(doc! { "_id": 0, "paid": true })]).await?;
    assert_eq!(store.count("_deltaline_tombstones").await?, 1500);
    Ok(())
}
