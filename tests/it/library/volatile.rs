//! The inbox in memory, and the handler's typed methods with their default policy.

use std::sync::{Arc, Mutex};

use bson::doc;
use deltaline_apply::handler::{Change, Handler, Handlers, Image, Outcome, VolatileInbox};
use deltaline_apply::{Status, Worker, async_trait};
use deltaline_envelope::{Message, Notice, Record};
use deltaline_testkit::Scratch;

use super::journal::writers;
use crate::rig::{Feed, Result, Script};

#[derive(Debug, serde::Deserialize)]
struct Order {
    n: i64,
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn note(&self, line: String) -> Outcome {
        self.0.lock().unwrap().push(line);
        Ok(())
    }
}

#[async_trait]
impl Handler<()> for Log {
    type Document = Order;

    async fn on_read(&self, (): &mut (), _: &Change<'_>, order: Order) -> Outcome {
        self.note(format!("read {}", order.n))
    }

    async fn on_create(&self, (): &mut (), change: &Change<'_>, order: Order) -> Outcome {
        self.note(format!("create {}", order.n))?;
        if order.n < 0 { Err(format!("attempt {}", change.attempt).into()) } else { Ok(()) }
    }

    async fn on_update(&self, (): &mut (), _: &Change<'_>, before: Image<Order>, after: Image<Order>) -> Outcome {
        self.note(format!("update {:?} {:?}", before.known().map(|it| it.n), after.known().map(|it| it.n)))
    }

    async fn on_delete(&self, (): &mut (), _: &Change<'_>, before: Image<Order>) -> Outcome {
        self.note(format!("delete {:?}", before.known().map(|it| it.n)))
    }
}

async fn run(folder: &Scratch, collection: &str, messages: Vec<Message>) -> Result<(Status, Vec<String>)> {
    let log = Log::default();
    let handlers = Handlers::new(VolatileInbox::new(folder.join("dead.jsonl"))).on(collection, log.clone());
    let mut feed = Feed::start(Worker::for_handlers(handlers, writers(1)));
    feed.send(messages);
    let status = feed.finish().await?;
    Ok((status, log.0.lock().unwrap().clone()))
}

#[tokio::test]
async fn it_drops_duplicates_until_it_restarts() -> Result<()> {
    let (folder, mut script) = (Scratch::new()?, Script::new());
    let messages = vec![
        script.read(doc! { "_id": 1, "n": 1 }),
        script.set(1, doc! { "n": 2 }),
        script.delete(1),
        script.insert(doc! { "_id": 1, "n": 3 }),
    ];
    script.restart(&messages[..1]);
    let resent: Vec<_> = messages[1..].iter().map(|message| script.resend(message)).collect();
    let (_, log) = run(&folder, "shop.orders", [&messages[..], &messages, &resent].concat()).await?;
    assert_eq!(log, ["read 1", "update Some(1) Some(2)", "delete Some(2)", "create 3"]);

    let tail = vec![resent[2].clone(), script.set(1, doc! { "n": 4 })];
    let (status, log) = run(&folder, "shop.orders", tail).await?;
    assert_eq!(log, ["create 3", "update Some(3) Some(4)"]);
    assert!(status.is_healthy(), "joining a run in its middle is no break");
    Ok(())
}

#[tokio::test]
async fn a_failure_repeats_no_other_effect_and_is_kept_in_a_file() -> Result<()> {
    let (folder, mut script) = (Scratch::new()?, Script::new());
    let documents = [doc! { "_id": 1, "n": 1 }, doc! { "_id": 2, "n": "two" }, doc! { "_id": 3, "n": -1 }];
    let messages: Vec<_> = documents.map(|document| script.insert(document)).into();
    let (status, log) = run(&folder, "shop.orders", messages.clone()).await?;
    assert_eq!(log, [&["create 1"][..], &["create -1"; 5]].concat());

    let letters = std::fs::read_to_string(folder.join("dead.jsonl"))?;
    let letters: Vec<_> = letters.lines().collect();
    assert_eq!((letters.len(), status.dead_letters), (2, 2));
    assert!(letters[0].contains("does not fit the handler's type") && letters[1].contains("attempt 5"), "{letters:?}");
    assert_eq!(Record::from_line(letters[1].as_bytes()).unwrap().value, messages[2].value);
    Ok(())
}

#[tokio::test]
async fn changes_are_routed_by_collection() -> Result<()> {
    let (folder, message) = (Scratch::new()?, Script::new().insert(doc! { "_id": 1, "n": 1 }));
    let (status, log) = run(&folder, "shop.customers", vec![message.clone()]).await?;
    assert_eq!((status.notices[&Notice::Unwanted], log.len()), (1, 0));
    let error = run(&folder, "orders", vec![message]).await.unwrap_err();
    assert!(error.to_string().contains(r#"DB.COLL, and "orders" is not"#), "{error}");
    Ok(())
}
