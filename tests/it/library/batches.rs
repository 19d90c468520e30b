//! A handler that takes a transaction's changes together.

use bson::doc;
use deltaline_apply::handler::{Change, Decision, Failure, Handler, Handlers, Outcome};
use deltaline_apply::{Config, Worker, async_trait};
use deltaline_sinks::postgres::PostgresInbox;
use serde_json::Value;
use sqlx::PgConnection;

use crate::rig::{Feed, Result, Script, Store};

/// Adds up `n`, and fails on a batch that holds the document 13.
struct Sum;

#[async_trait]
impl Handler<PgConnection> for Sum {
    type Document = Value;

    async fn on_batch(&self, tx: &mut PgConnection, changes: &[Change<'_>]) -> Outcome {
        let mut sum = 0;
        for change in changes {
            sum += change.images::<Value>()?.1.known().and_then(|after| after["n"].as_i64()).ok_or("no n")?;
        }
        sqlx::query("UPDATE total SET n = n + $1").bind(sum).execute(tx).await?;
        if changes.iter().any(|change| change.id.as_str() == "13") { Err("unlucky".into()) } else { Ok(()) }
    }

    fn on_error(&self, _: &Change<'_>, _: &Failure) -> Decision {
        Decision::DeadLetter
    }
}

#[tokio::test]
async fn a_batch_counts_each_change_once_and_only_its_culprit_is_a_dead_letter() -> Result<()> {
    let (store, mut script) = (Store::postgres().await?, Script::new());
    store.execute("CREATE TABLE total (n bigint); INSERT INTO total VALUES (0)").await?;
    let messages: Vec<_> = (1..=100).map(|id| script.insert(doc! { "_id": id, "n": id })).collect();
    let handlers = Handlers::new(PostgresInbox::connect(store.url(), "sum").await?).on("shop.orders", Sum);
    let mut feed = Feed::start(Worker::for_handlers(handlers, Config::default()));
    feed.send(messages.iter().chain(&messages).map(crate::rig::unnumbered));
    assert_eq!(feed.finish().await?.dead_letters, 1);
    assert_eq!(store.texts("SELECT n::text FROM total").await?, [(5050 - 13).to_string()]);
    Ok(())
}
