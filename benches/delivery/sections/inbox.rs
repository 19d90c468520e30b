//! A counting handler with the Postgres inbox, beside the usual transaction for each message.
//!
//! The peer has as many connections as the worker has writers, and prepared statements. It decodes nothing and keeps
//! no bases.

use std::future::pending;
use std::time::Instant;

use anyhow::{Result, ensure};
use deltaline_apply::handler::{Change, Handler, Handlers, Image, Outcome};
use deltaline_apply::{Config, Worker, async_trait};
use deltaline_envelope::{Id, Lane};
use deltaline_sinks::postgres::PostgresInbox;
use deltaline_testkit::{Deliveries, Postgres, PostgresDatabase};
use futures::future::try_join_all;
use serde::de::IgnoredAny;
use sqlx::{Connection, PgConnection};

use crate::contenders::memory::MemoryInput;
use crate::measurement::Measurement;
use crate::page::{Race, Results};
use crate::workloads::records::{Form, NAMESPACE};

const COUNT: &str = "INSERT INTO counts VALUES ($1, 1) ON CONFLICT (id) DO UPDATE SET changes = counts.changes + 1";

pub async fn run(workload: Deliveries) -> Result<Results> {
    let (postgres, mut race) = (Postgres::start().await?, Race::new());
    let peer = one_by_one(&postgres, workload).await?;
    race.first("Count", "A transaction for each message", peer);
    race.next("**`PostgresInbox`**, a statement in `on_change`", batched(&postgres, workload, Counter).await?);
    let ours = batched(&postgres, workload, BatchCounter).await?;
    race.next("**`PostgresInbox`**, a statement in `on_batch`", ours);
    race.results.at_least("Inbox with `on_batch`, times a transaction for each message", ours.times(peer), 5.0);
    Ok(race.results)
}

struct Counter;

#[async_trait]
impl Handler<PgConnection> for Counter {
    type Document = IgnoredAny;

    async fn on_change(
        &self,
        tx: &mut PgConnection,
        change: &Change<'_>,
        _: Image<IgnoredAny>,
        _: Image<IgnoredAny>,
    ) -> Outcome {
        sqlx::query(COUNT).bind(change.id.as_str()).execute(tx).await?;
        Ok(())
    }
}

/// The same count, in one statement for each batch.
struct BatchCounter;

#[async_trait]
impl Handler<PgConnection> for BatchCounter {
    type Document = IgnoredAny;

    async fn on_batch(&self, tx: &mut PgConnection, changes: &[Change<'_>]) -> Outcome {
        let count = "INSERT INTO counts SELECT id, count(*) FROM unnest($1::text[]) AS id GROUP BY id \
                     ON CONFLICT (id) DO UPDATE SET changes = counts.changes + excluded.changes";
        let ids: Vec<_> = changes.iter().map(|change| change.id.as_str()).collect();
        sqlx::query(count).bind(ids).execute(tx).await?;
        Ok(())
    }
}

async fn batched(
    postgres: &Postgres,
    workload: Deliveries,
    handler: impl Handler<PgConnection>,
) -> Result<Measurement> {
    let (database, input) = (prepare(postgres).await?, MemoryInput(Form::Ours.records(workload)?.into_iter()));
    let handlers = Handlers::new(PostgresInbox::connect(database.url(), "bench").await?).on(NAMESPACE, handler);
    let started = Instant::now();
    Worker::for_handlers(handlers, Config::default()).run_until(input, pending::<()>()).await?;
    finish(&database, workload, started).await
}

async fn one_by_one(postgres: &Postgres, workload: Deliveries) -> Result<Measurement> {
    let database = prepare(postgres).await?;
    let mut shares = vec![Vec::new(); Config::default().writers.get().into()];
    for (number, image) in workload.images().enumerate() {
        let id = Id::from_stored(&image.get_object_id("_id")?.to_hex());
        let share = Lane::of(&id).index() % shares.len();
        shares[share].push((format!("{number:032x}"), id));
    }
    let started = Instant::now();
    let spawn = async |share| tokio::spawn(consume(share, database.connect().await?)).await?;
    try_join_all(shares.into_iter().map(spawn)).await?;
    finish(&database, workload, started).await
}

async fn consume(messages: Vec<(String, Id)>, mut connection: PgConnection) -> Result<()> {
    for (key, id) in messages {
        let mut tx = connection.begin().await?;
        let receipt = sqlx::query("INSERT INTO inbox VALUES ($1) ON CONFLICT DO NOTHING").bind(key);
        if receipt.execute(&mut *tx).await?.rows_affected() == 1 {
            sqlx::query(COUNT).bind(id.as_str()).execute(&mut *tx).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}

async fn prepare(postgres: &Postgres) -> Result<PostgresDatabase> {
    let database = postgres.database().await?;
    let create =
        "CREATE TABLE counts (id text PRIMARY KEY, changes integer); CREATE TABLE inbox (key text PRIMARY KEY)";
    sqlx::raw_sql(create).execute(&mut database.connect().await?).await?;
    Ok(database)
}

async fn finish(database: &PostgresDatabase, workload: Deliveries, started: Instant) -> Result<Measurement> {
    let elapsed = started.elapsed();
    let right = sqlx::query_scalar("SELECT count(*) FROM counts WHERE changes = $1").bind(Deliveries::STAGES as i32);
    let right: i64 = right.fetch_one(&mut database.connect().await?).await?;
    ensure!(right as u64 == workload.documents(), "only {right} deliveries have the right count");
    Ok(Measurement { events: workload.events(), elapsed, usage: None })
}
