//! Consumes the messages of Debezium's outbox router: each once, and in order for each customer.
//!
//! `INPUT=pubsub://PROJECT/SUBSCRIPTION DATABASE_URL=postgres://… cargo run --example outbox`

use anyhow::{Context, Result};
use deltaline_apply::handler::{Change, Handler, Handlers, Outcome};
use deltaline_apply::input::{self, Input};
use deltaline_apply::{Config, Status, Worker, async_trait};
use deltaline_sinks::postgres::PostgresInbox;
use serde::Deserialize;
use sqlx::{Connection, PgConnection};

const CREATE: &str =
    "CREATE TABLE IF NOT EXISTS accounts (customer text PRIMARY KEY, spent bigint NOT NULL, last_note text NOT NULL)";

const ADD: &str = "INSERT INTO accounts VALUES ($1, $2, $3)
    ON CONFLICT (customer) DO UPDATE SET spent = accounts.spent + $2, last_note = $3";

#[derive(Deserialize)]
struct Purchase {
    total: i64,
    note: String,
}

struct Accounts;

#[async_trait]
impl Handler<PgConnection> for Accounts {
    /// An outbox row's payload may be null.
    type Document = Option<Purchase>;

    async fn on_message(&self, tx: &mut PgConnection, change: &Change<'_>, payload: Option<Purchase>) -> Outcome {
        if let Some(Purchase { total, note }) = payload {
            sqlx::query(ADD).bind(change.id.as_str()).bind(total).bind(note).execute(tx).await?;
        }
        Ok(())
    }
}

/// Consumes the topic `outbox.event.customer` until the input ends or `shutdown` completes.
pub async fn run(input: impl Input, database: &str, shutdown: impl Future) -> Result<Status> {
    sqlx::query(CREATE).execute(&mut PgConnection::connect(database).await?).await?;
    let handlers = Handlers::new(PostgresInbox::connect(database, "accounts").await?).on_outbox("customer", Accounts);
    Ok(Worker::for_handlers(handlers, Config::default()).run_until(input, shutdown).await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let variable = |name| std::env::var(name).context(name);
    let input = input::open([variable("INPUT")?]).await?;
    run(input, &variable("DATABASE_URL")?, tokio::signal::ctrl_c()).await.map(drop)
}
