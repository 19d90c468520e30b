//! Revenue by region, exact through duplicates, restarts and new snapshots.
//!
//! `INPUT=pubsub://PROJECT/SUBSCRIPTION DATABASE_URL=postgres://… COLLECTION=shop.orders cargo run --example revenue`

use anyhow::{Context, Result};
use deltaline_apply::handler::{Change, Decision, Failure, Handler, Handlers, Image, Outcome};
use deltaline_apply::input::{self, Input};
use deltaline_apply::{Config, Status, Worker, async_trait};
use deltaline_sinks::postgres::PostgresInbox;
use serde::Deserialize;
use sqlx::{Connection, PgConnection};

#[derive(Deserialize, PartialEq)]
struct Order {
    region: String,
    cents: i64,
}

struct Revenue;

#[async_trait]
impl Handler<PgConnection> for Revenue {
    type Document = Order;

    async fn on_change(&self, tx: &mut PgConnection, change: &Change<'_>, _: Image<Order>, _: Image<Order>) -> Outcome {
        // The images may be unknown after a gap. The bases are what was counted last, and what is to be counted now.
        let (counted, current) = change.bases::<Order>()?;
        if counted == current {
            return Ok(());
        }
        for (order, sign) in [(counted, -1), (current, 1)] {
            let Some(Order { region, cents }) = order else { continue };
            let add =
                "INSERT INTO revenue VALUES ($1, $2) ON CONFLICT (region) DO UPDATE SET cents = revenue.cents + $2";
            sqlx::query(add).bind(region).bind(sign * cents).execute(&mut *tx).await?;
        }
        Ok(())
    }

    /// A change that became a dead letter would be missing from the sum for ever.
    fn on_error(&self, _: &Change<'_>, _: &Failure) -> Decision {
        Decision::Stop
    }
}

/// Counts until the input ends or `shutdown` completes.
pub async fn run(input: impl Input, database: &str, collection: &str, shutdown: impl Future) -> Result<Status> {
    let create = "CREATE TABLE IF NOT EXISTS revenue (region text PRIMARY KEY, cents bigint NOT NULL)";
    sqlx::query(create).execute(&mut PgConnection::connect(database).await?).await?;

    let handlers = Handlers::new(PostgresInbox::connect(database, "revenue").await?).on(collection, Revenue);
    let mut config = Config::default();
    // Every batch updates the same few rows, so more writers would only wait for each other.
    config.writers = std::num::NonZeroU8::MIN;
    Ok(Worker::for_handlers(handlers, config).run_until(input, shutdown).await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let variable = |name| std::env::var(name).context(name);
    let input = input::open([variable("INPUT")?]).await?;
    run(input, &variable("DATABASE_URL")?, &variable("COLLECTION")?, tokio::signal::ctrl_c()).await.map(drop)
}
