//! A read by key and a guarded upsert, each one statement over a JSON array, with the sink's own durability.

use anyhow::{Context, Result};
use deltaline_testkit::Scratch;
use serde_json::Value;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions, SqliteSynchronous};

use super::Server;

/// The worker's file, and the bare calls'.
pub struct Sqlite(Vec<(SqlitePool, Scratch)>);

impl Sqlite {
    fn bare(&self) -> Result<&SqlitePool> {
        self.0.last().map(|(pool, _)| pool).context("there is no file yet")
    }
}

impl Server for Sqlite {
    const NAME: &str = "SQLite";
    const IS_IN_PROCESS: bool = true;
    const BATCH: usize = 4000;
    type Requests = (String, String, i32);

    async fn start() -> Result<Self> {
        Ok(Self(Vec::new()))
    }

    async fn renew(&mut self) -> Result<String> {
        self.0.clear();
        for folder in [Scratch::new()?, Scratch::new()?] {
            let options = SqliteConnectOptions::new().filename(folder.join("sink.db")).create_if_missing(true);
            let options = options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
            let pool = SqlitePoolOptions::new().max_connections(1).connect_with(options.pragma("cache_size", "-32768"));
            self.0.push((pool.await?, folder));
        }
        let create = "CREATE TABLE orders (id text PRIMARY KEY, doc text NOT NULL, version integer NOT NULL)";
        sqlx::raw_sql(create).execute(self.bare()?).await?;
        Ok(format!("sqlite:{}", self.0[0].1.join("sink.db").display()))
    }

    fn prepare(&self, rows: Vec<(i32, Value)>, stage: i32) -> Self::Requests {
        let ids = Value::from_iter(rows.iter().map(|(id, _)| id.to_string()));
        (
            ids.to_string(),
            Value::from_iter(rows.into_iter().map(|(id, doc)| (id.to_string(), doc.to_string()))).to_string(),
            stage,
        )
    }

    async fn send(&self, (ids, rows, stage): Self::Requests, reads: bool) -> Result<()> {
        if reads {
            let read = "SELECT t.id, doc, version FROM json_each(?) AS u CROSS JOIN orders AS t WHERE t.id = u.value";
            sqlx::query(read).bind(ids).execute(self.bare()?).await?;
        }
        let upsert = "INSERT INTO orders SELECT key, value, ? FROM json_each(?) WHERE true ON CONFLICT (id) \
                      DO UPDATE SET doc = excluded.doc, version = excluded.version WHERE version < excluded.version";
        Ok(sqlx::query(upsert).bind(stage).bind(rows).execute(self.bare()?).await.map(drop)?)
    }

    async fn settle(&self) -> Result<()> {
        for (pool, _) in &self.0 {
            sqlx::raw_sql("PRAGMA wal_checkpoint").execute(pool).await?;
        }
        Ok(())
    }

    async fn count(&self, stage: i32) -> Result<[u64; 2]> {
        let count = |at: usize| {
            sqlx::query_scalar("SELECT count(*) FROM orders WHERE doc->>'stage' = ?")
                .bind(stage)
                .fetch_one(&self.0[at].0)
        };
        Ok([count(0).await?, count(1).await?])
    }
}
