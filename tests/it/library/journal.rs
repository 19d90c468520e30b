//! A handler that writes down each call, in the inbox's transaction, and misbehaves as a test tells it to.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use deltaline_apply::handler::{Change, Decision, Failure, Handler, Handlers, Image, Outcome};
use deltaline_apply::{Config, Status, Worker, async_trait};
use deltaline_envelope::{Id, Lane, Record};
use deltaline_sinks::postgres::PostgresInbox;
use serde_json::{Value, json};
use sqlx::PgConnection;

use crate::rig::{Feed, Result, Store};

/// How a call shows an [`Image::Unknown`]. An absent one is null.
pub const UNKNOWN: &str = "unknown";

/// What the handler does after it has written its call down.
pub enum Act {
    Succeed,
    Fail,
    Panic,
    Hang,
    Run(Vec<&'static str>),
    /// Runs a statement, and ignores its error.
    Swallow(&'static str),
}

#[derive(Clone)]
pub struct Scribe {
    act: Arc<dyn Fn(&Change<'_>) -> Act + Send + Sync>,
    /// `None` tries three times.
    decision: Option<Decision>,
}

impl Scribe {
    pub fn faithful() -> Self {
        Self::acting(|_| Act::Succeed)
    }

    pub fn acting(act: impl Fn(&Change<'_>) -> Act + Send + Sync + 'static) -> Self {
        Self { act: Arc::new(act), decision: None }
    }

    pub fn deciding(self, decision: Decision) -> Self {
        Self { decision: Some(decision), ..self }
    }
}

#[async_trait]
impl Handler<PgConnection> for Scribe {
    type Document = Value;

    async fn on_change(
        &self,
        tx: &mut PgConnection,
        change: &Change<'_>,
        before: Image<Value>,
        after: Image<Value>,
    ) -> Outcome {
        let show = |image: Image<Value>| {
            if image == Image::Unknown { UNKNOWN.into() } else { image.known().unwrap_or(Value::Null) }
        };
        let call = json!({
            "id": change.id.as_str(), "op": format!("{:?}", change.op), "before": show(before), "after": show(after),
            "bases": change.bases::<Value>()?, "key": change.dedupe_key.to_string(), "attempt": change.attempt,
            "position": change.position.map(|position| position.to_string()), "header": change.header("id"),
            "transaction": change.transaction.map(|it| &it.id), "order": change.transaction.and_then(|it| it.total_order),
        });
        sqlx::query("INSERT INTO calls (call) VALUES ($1)").bind(call.to_string()).execute(&mut *tx).await?;
        match (self.act)(change) {
            Act::Succeed => {}
            Act::Fail => return Err("out of stock".into()),
            Act::Panic => panic!("a bug in the handler"),
            Act::Hang => std::future::pending().await,
            Act::Run(statements) => {
                for statement in statements {
                    // As in a service whose own functions return anyhow's errors.
                    sqlx::query(statement).execute(&mut *tx).await.map_err(anyhow::Error::from)?;
                }
            }
            Act::Swallow(statement) => drop(sqlx::query(statement).execute(&mut *tx).await),
        }
        Ok(())
    }

    fn on_error(&self, change: &Change<'_>, _: &Failure) -> Decision {
        let retry = Decision::RetryAfter(Duration::from_millis(10));
        self.decision.unwrap_or(if change.attempt < 3 { retry } else { Decision::DeadLetter })
    }
}

/// A database with an inbox, and the calls that were committed.
pub struct Journal(pub Store);

impl Journal {
    pub async fn new() -> Result<Self> {
        let store = Store::postgres().await?;
        store.execute("CREATE TABLE calls (number bigserial, call text)").await?;
        Ok(Self(store))
    }

    pub async fn inbox(&self) -> Result<PostgresInbox> {
        Ok(PostgresInbox::connect(self.0.url(), "test").await?)
    }

    /// For the collections of the script and of the recordings.
    pub fn route(inbox: PostgresInbox, scribe: &Scribe) -> Handlers<PostgresInbox> {
        let names = ["shop.orders", "public.items", "shop.items", "outbox.customer", "outbox.order"];
        names.into_iter().fold(Handlers::new(inbox), |handlers, name| handlers.on(name, scribe.clone()))
    }

    pub async fn handlers(&self, scribe: Scribe) -> Result<Handlers<PostgresInbox>> {
        Ok(Self::route(self.inbox().await?, &scribe))
    }

    pub async fn feed(&self, scribe: Scribe, config: Config) -> Result<Feed> {
        Ok(Feed::start(Worker::for_handlers(self.handlers(scribe).await?, config)))
    }

    /// Runs a new worker with a faithful handler over these messages.
    pub async fn apply(&self, records: impl IntoIterator<Item = impl Into<Record>>) -> Result<Status> {
        run(self.handlers(Scribe::faithful()).await?, records).await
    }

    /// By id, and in order for each.
    pub async fn calls(&self) -> Result<Vec<Value>> {
        let texts = self.0.texts("SELECT call FROM calls ORDER BY number").await?;
        let mut calls = texts.iter().map(|text| serde_json::from_str(text)).collect::<Result<Vec<Value>, _>>()?;
        calls.sort_by(|one, other| one["id"].as_str().cmp(&other["id"].as_str()));
        Ok(calls)
    }

    /// These fields of each call.
    pub async fn pick(&self, fields: &[&str]) -> Result<Value> {
        let pick = |call: &Value| fields.iter().map(|&field| call[field].clone()).collect::<Value>();
        Ok(self.calls().await?.iter().map(pick).collect())
    }

    pub async fn reasons(&self) -> Result<Vec<String>> {
        self.0.texts("SELECT reason FROM _deltaline_dead_letters ORDER BY reason").await
    }
}

/// With one writer, so that all of the messages can meet in one batch.
pub async fn run(
    handlers: Handlers<PostgresInbox>,
    records: impl IntoIterator<Item = impl Into<Record>>,
) -> Result<Status> {
    let mut feed = Feed::start(Worker::for_handlers(handlers, writers(1)));
    feed.send(records);
    feed.finish().await
}

pub fn writers(count: u8) -> Config {
    let mut config = Config::default();
    config.writers = count.try_into().unwrap();
    config
}

pub fn lane_of(id: i32) -> Lane {
    Lane::of(&Id::from_stored(&id.to_string()))
}

pub fn recording_file(case: &str, file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/recordings", case, file].iter().collect()
}

pub fn recording(case: &str) -> Vec<Record> {
    let text = std::fs::read_to_string(recording_file(case, "events.jsonl")).unwrap();
    text.lines().map(|line| Record::from_line(line.as_bytes()).unwrap()).collect()
}

/// Rewrites a record's envelope.
pub fn edited(record: &Record, edit: impl FnOnce(&mut Value)) -> Record {
    let Ok(mut envelope @ Value::Object(_)) = serde_json::from_slice(&record.value) else { return record.clone() };
    edit(&mut envelope);
    Record { value: envelope.to_string().into(), ..record.clone() }
}
