//! An audit trail with the whole document before and after each change, though MongoDB sends only deltas.
//!
//! `INPUT=pubsub://PROJECT/SUBSCRIPTION DATABASE_URL=postgres://… COLLECTION=shop.orders cargo run --example audit`

use anyhow::{Context, Result};
use deltaline_apply::handler::{Change, Handler, Handlers, Image, Outcome};
use deltaline_apply::input::{self, Input};
use deltaline_apply::{Config, Status, Worker, async_trait};
use deltaline_sinks::postgres::PostgresInbox;
use serde_json::Value;
use sqlx::{Connection, PgConnection};

/// `json` keeps every document, where `jsonb` would refuse one that holds a NUL.
const CREATE: &str = "CREATE TABLE IF NOT EXISTS audit (
    entry bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text NOT NULL, op text NOT NULL, changed_at timestamptz,
    source_transaction text, before json, after json, is_complete boolean NOT NULL)";

const INSERT: &str = "INSERT INTO audit (id, op, changed_at, source_transaction, before, after, is_complete)
    VALUES ($1, $2, to_timestamp($3 / 1000.0), $4, $5::json, $6::json, $7)";

struct Audit;

#[async_trait]
impl Handler<PgConnection> for Audit {
    type Document = Value;

    async fn on_change(
        &self,
        tx: &mut PgConnection,
        change: &Change<'_>,
        before: Image<Value>,
        after: Image<Value>,
    ) -> Outcome {
        // Where this is false, a null means "not known" and not "did not exist".
        let is_complete = before != Image::Unknown && after != Image::Unknown;
        sqlx::query(INSERT)
            .bind(change.id.as_str())
            .bind(format!("{:?}", change.op))
            .bind(change.source_ms)
            .bind(change.transaction.map(|transaction| &transaction.id))
            .bind(before.known().map(|document| document.to_string()))
            .bind(after.known().map(|document| document.to_string()))
            .bind(is_complete)
            .execute(tx)
            .await?;
        Ok(())
    }
}

/// Writes the trail until the input ends or `shutdown` completes.
pub async fn run(input: impl Input, database: &str, collection: &str, shutdown: impl Future) -> Result<Status> {
    sqlx::query(CREATE).execute(&mut PgConnection::connect(database).await?).await?;
    let handlers = Handlers::new(PostgresInbox::connect(database, "audit").await?).on(collection, Audit);
    Ok(Worker::for_handlers(handlers, Config::default()).run_until(input, shutdown).await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let variable = |name| std::env::var(name).context(name);
    let input = input::open([variable("INPUT")?]).await?;
    run(input, &variable("DATABASE_URL")?, &variable("COLLECTION")?, tokio::signal::ctrl_c()).await.map(drop)
}
