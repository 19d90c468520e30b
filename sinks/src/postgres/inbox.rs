//! The inbox in Postgres.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use deltaline_apply::Sink;
use deltaline_apply::handler::{DedupeKey, Effects, HandlerError, Inbox, Receipt};
use deltaline_apply::sink::{Commit, SinkError, Table};
use deltaline_envelope::{Id, Lane, Position, Secret};
use sqlx::error::DatabaseError;
use sqlx::{Connection as _, PgConnection};

use super::connection::sort;
use super::{BEGIN_BY_KEY, DIALECT};
use crate::Missing;
use crate::sql::{self, BATCH, Batch, Connection, SqlSink};

const RECEIPTS: &str = "_deltaline_inbox";
const HORIZONS: &str = "_deltaline_inbox_horizons";

/// Pub/Sub keeps a message for 31 days at most.
const RETENTION: Duration = Duration::from_hours(35 * 24);

/// Stands for "no source time". It is never past the retention.
const TIMELESS: i64 = i64::MAX;

const DEADLOCK: &str = "40P01";
/// An earlier statement of the transaction has failed.
const ABORTED: &str = "25P02";

/// Batches whose handlers share rows deadlock again and again, and Postgres takes a second to notice each time. So for
/// this long after a deadlock they take turns.
const TURNS: Duration = Duration::from_secs(600);

/// The handlers' own statements get the server's settings.
const HAND_OVER: &str = "SET LOCAL jit TO DEFAULT; SET LOCAL enable_seqscan TO DEFAULT; SET LOCAL enable_bitmapscan TO DEFAULT; \
                         SET LOCAL enable_hashjoin TO DEFAULT; SET LOCAL enable_mergejoin TO DEFAULT; \
                         SET LOCAL idle_in_transaction_session_timeout = '10min'";

/// When a handler is cut off in a statement, its connection is closed. Unless the server looks for that, it keeps the
/// batch's locks until the statement ends. The setting is new in Postgres 14, and is refused on Windows.
const WATCH_CLIENT: &str = "SELECT set_config('client_connection_check_interval', '1s', true) \
                            WHERE current_setting('client_connection_check_interval', true) = '0' \
                            AND version() ~ 'linux|darwin|bsd'";

/// An inbox whose handlers work in the Postgres transaction that also marks their changes as handled, so that what
/// they write happens exactly once. They get a [`PgConnection`] that is inside that transaction.
///
/// A key is kept for 35 days. When keys are purged, the latest source time among them becomes a horizon, and a change
/// from that time or before counts as a duplicate: an old duplicate never gets through. Outbox messages have no source
/// time, so their keys are kept for ever.
pub struct PostgresInbox {
    sink: Arc<SqlSink>,
    consumer: String,
    retention: Duration,
    last_deadlock: Mutex<Option<Instant>>,
}

impl PostgresInbox {
    /// Connects, and creates the inbox's tables. Consumers with different names each get every change.
    pub async fn connect(url: impl Into<Secret>, consumer: &str) -> Result<Self, SinkError> {
        let sink = super::start(&url.into(), Missing::Create).await?;
        let mut transaction = sink.pool.begin(DIALECT.begin_schema_change).await?;
        let exists = format!("SELECT 1 WHERE to_regclass('{RECEIPTS}') IS NOT NULL");
        if transaction.collect(&exists, &Batch::unit(), |_| Ok(())).await?.is_empty() {
            // The time comes first in the key, so that new receipts lie together and old ones are purged as a range.
            let create = format!(
                "CREATE TABLE {RECEIPTS} (
                     target text COLLATE \"C\", source_ms bigint, key bytea, stored_at timestamptz NOT NULL DEFAULT now(),
                     PRIMARY KEY (target, source_ms, key));
                 CREATE TABLE {HORIZONS} (target text COLLATE \"C\" PRIMARY KEY, source_ms bigint NOT NULL)"
            );
            transaction.script(&create).await?;
        }
        transaction.commit().await?;
        Ok(Self {
            sink: Arc::new(sink),
            consumer: consumer.into(),
            retention: RETENTION,
            last_deadlock: Mutex::default(),
        })
    }

    /// How long a key is kept. A change that arrives later than this after a newer one of its table is lost.
    pub fn with_retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    fn last_deadlock(&self) -> MutexGuard<'_, Option<Instant>> {
        self.last_deadlock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn swallowed() -> SinkError {
    SinkError::Rejected("the handler went on after a statement had failed".into())
}

fn batch<'a>(table: &'a Table, receipts: &'a [Receipt]) -> Batch<'a> {
    let builder = Batch::over(receipts).target(table).bytes("key", |receipt| receipt.key.0.to_be_bytes().into());
    builder.integer("source_ms", |receipt| receipt.source_ms.unwrap_or(TIMELESS)).end()
}

#[async_trait]
impl Inbox for PostgresInbox {
    type Transaction = PgConnection;

    fn consumer(&self) -> &str {
        &self.consumer
    }

    fn bases(&self) -> Arc<dyn Sink> {
        self.sink.clone()
    }

    fn is_durable(&self) -> bool {
        true
    }

    async fn seen(&self, table: &Table, receipts: &[Receipt]) -> Result<Vec<DedupeKey>, SinkError> {
        let sql = format!(
            "SELECT u.key FROM {BATCH} LEFT JOIN {HORIZONS} AS h ON h.target = u.target WHERE u.source_ms <= h.source_ms \
             OR EXISTS (SELECT 1 FROM {RECEIPTS} AS t WHERE (t.target, t.source_ms, t.key) = (u.target, u.source_ms, u.key))"
        );
        let key = |bytes: &[u8]| DedupeKey(bytes.iter().fold(0, |key, &byte| key << 8 | u128::from(byte)));
        self.sink.read(&sql, &batch(table, receipts), |row| row.bytes(0).map(key)).await
    }

    async fn commit(
        &self,
        table: &Table,
        commit: &Commit,
        receipts: &[Receipt],
        effects: &mut dyn Effects<PgConnection>,
    ) -> Result<(), SinkError> {
        let mut lent = self.sink.pool.begin("").await?;
        let connection =
            (&mut *lent as &mut dyn Any).downcast_mut::<PgConnection>().expect("the pool is of Postgres connections");
        // Begun through sqlx, so that a handler's own `begin` makes a savepoint and cannot commit the whole.
        let mut transaction = connection.begin_with(BEGIN_BY_KEY).await.map_err(sort)?;
        let ours: &mut dyn Connection = &mut *transaction;
        sql::write(ours, &DIALECT, table, commit).await?;
        let sql = format!(
            "INSERT INTO {RECEIPTS} (target, source_ms, key) SELECT target, source_ms, key FROM {BATCH} ON CONFLICT DO NOTHING"
        );
        ours.change_all(&sql, &batch(table, receipts)).await?;
        ours.script(&format!("{HAND_OVER}; {WATCH_CLIENT}")).await?;
        if self.last_deadlock().is_some_and(|at| at.elapsed() < TURNS) {
            let turn = sqlx::query("SELECT pg_advisory_xact_lock(hashtext('deltaline inbox'), hashtext($1))");
            turn.bind(&self.consumer).execute(&mut *transaction).await.map_err(sort)?;
        }
        if !effects.run(&mut transaction).await {
            // A handler that was cut off may have left the connection in any state, so it is closed.
            return Ok(());
        }
        // After an error that a handler has swallowed, COMMIT would roll back and report success.
        let aborted = |error: &sqlx::Error| {
            error.as_database_error().and_then(|it| it.code()).is_some_and(|code| code == ABORTED)
        };
        match sqlx::raw_sql("SELECT 1").execute(&mut *transaction).await {
            Err(error) if aborted(&error) => return Err(swallowed()),
            checked => checked.map_err(sort)?,
        };
        transaction.commit().await.map_err(sort)?;
        lent.give_back();
        Ok(())
    }

    async fn below(&self, table: &Table, below: &[Position; Lane::COUNT], limit: usize) -> Result<Vec<Id>, SinkError> {
        self.sink.live_below(table, below, limit).await
    }

    async fn purge(&self, table: &Table) -> Result<(), SinkError> {
        // Both times must be old: a source's clock that is far ahead would otherwise put the horizon in the future.
        let sql = format!(
            ", cutoff AS (SELECT target, now() - retention * interval '1 millisecond' AS time FROM {BATCH}), purged AS (
                 DELETE FROM {RECEIPTS} AS t USING cutoff WHERE t.target = cutoff.target AND t.stored_at < cutoff.time
                 AND t.source_ms < CAST(extract(epoch FROM cutoff.time) * 1000 AS bigint) RETURNING t.target, t.source_ms)
             INSERT INTO {HORIZONS} AS h SELECT target, max(source_ms) FROM purged GROUP BY target
             ON CONFLICT (target) DO UPDATE SET source_ms = greatest(h.source_ms, excluded.source_ms)"
        );
        let retention = self.retention.min(1000 * RETENTION).as_millis() as i64;
        let mut transaction = self.sink.pool.begin(BEGIN_BY_KEY).await?;
        transaction.execute(&sql, &Batch::over(&[()]).target(table).integer("retention", |()| retention).end()).await?;
        transaction.commit().await
    }

    fn excuse(&self, error: &HandlerError) -> Option<SinkError> {
        let first: &(dyn std::error::Error + 'static) = &**error;
        let cut_off = |cause| SinkError::Unavailable(format!("a handler's transaction was cut off by {cause}"));
        std::iter::successors(Some(first), |error| error.source()).find_map(|error| {
            // A transparent wrapper, such as anyhow's, hides sqlx's error and shows only its source.
            let database = match error.downcast_ref() {
                Some(sqlx::Error::Io(_)) => return Some(cut_off("a lost connection".into())),
                Some(error) => error.as_database_error()?,
                None => &**error.downcast_ref::<Box<dyn DatabaseError>>()?,
            };
            let code = database.code()?;
            if code == DEADLOCK {
                *self.last_deadlock() = Some(Instant::now());
            }
            // A lost connection, a deadlock, a full disk, a shutdown.
            let passes = ["08", "40", "53", "57P"].iter().any(|class| code.starts_with(class));
            passes.then(|| cut_off(format!("SQLSTATE {code}"))).or_else(|| (code == ABORTED).then(swallowed))
        })
    }
}
