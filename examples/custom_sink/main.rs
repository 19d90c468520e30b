//! A worker with a sink of its own, which is in `sink.rs`.
//!
//! `INPUT=pubsub://PROJECT/SUBSCRIPTION DATABASE_URL=postgres://… cargo run --example custom_sink`

mod sink;

use anyhow::{Context, Result};
use deltaline_apply::input::{self, Input};
use deltaline_apply::{Config, Status, Worker};
use sqlx::PgPool;

/// Applies changes until the input ends or `shutdown` completes.
pub async fn run(input: impl Input, database: &str, shutdown: impl Future) -> Result<Status> {
    let pool = PgPool::connect(database).await?;
    sqlx::raw_sql(include_str!("schema.sql")).execute(&pool).await?;
    Ok(Worker::new(sink::OneTable(pool), Config::default()).run_until(input, shutdown).await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let variable = |name| std::env::var(name).context(name);
    let input = input::open([variable("INPUT")?]).await?;
    run(input, &variable("DATABASE_URL")?, tokio::signal::ctrl_c()).await.map(drop)
}
