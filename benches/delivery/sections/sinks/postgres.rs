//! A read by key and a guarded `UNNEST` upsert, each a prepared statement.

use anyhow::{Context, Result};
use deltaline_testkit::PostgresDatabase;
use serde_json::Value;
use sqlx::postgres::{PgPool, PgPoolOptions};

use super::Server;

pub struct Postgres {
    database: Option<(PgPool, PostgresDatabase)>,
    server: deltaline_testkit::Postgres,
}

impl Postgres {
    fn pool(&self) -> Result<&PgPool> {
        self.database.as_ref().map(|(pool, _)| pool).context("there is no database yet")
    }
}

impl Server for Postgres {
    const NAME: &str = "Postgres";
    const BATCH: usize = 4000;
    type Requests = (Vec<String>, Vec<String>, i32);

    async fn start() -> Result<Self> {
        Ok(Self { database: None, server: deltaline_testkit::Postgres::start().await? })
    }

    async fn renew(&mut self) -> Result<String> {
        let database = self.server.database().await?;
        let (pool, url) = (PgPoolOptions::new().connect(database.url()).await?, database.url().into());
        let create =
            r#"CREATE TABLE bare (id text COLLATE "C" PRIMARY KEY, doc jsonb NOT NULL, version integer NOT NULL)"#;
        sqlx::raw_sql(create).execute(&pool).await?;
        self.database = Some((pool, database));
        Ok(url)
    }

    fn prepare(&self, rows: Vec<(i32, Value)>, stage: i32) -> Self::Requests {
        let (ids, docs) = rows.into_iter().map(|(id, doc)| (id.to_string(), doc.to_string())).unzip();
        (ids, docs, stage)
    }

    async fn send(&self, (ids, docs, stage): Self::Requests, reads: bool) -> Result<()> {
        if reads {
            let read = "SELECT id, doc::text, version FROM bare WHERE id = ANY($1)";
            sqlx::query(read).bind(&ids).execute(self.pool()?).await?;
        }
        let upsert = "INSERT INTO bare SELECT unnest($1::text[]), unnest($2::text[])::jsonb, $3 ON CONFLICT (id) \
                      DO UPDATE SET doc = excluded.doc, version = excluded.version WHERE bare.version < excluded.version";
        sqlx::query(upsert).bind(ids).bind(docs).bind(stage).execute(self.pool()?).await?;
        Ok(())
    }

    async fn settle(&self) -> Result<()> {
        for statement in ["VACUUM ANALYZE", "CHECKPOINT"] {
            sqlx::raw_sql(statement).execute(self.pool()?).await?;
        }
        Ok(())
    }

    async fn count(&self, stage: i32) -> Result<[u64; 2]> {
        let count = "SELECT (SELECT count(*) FROM orders WHERE (doc->'stage')::integer = $1), \
                            (SELECT count(*) FROM bare WHERE (doc->'stage')::integer = $1)";
        let (ours, bare): (i64, i64) = sqlx::query_as(count).bind(stage).fetch_one(self.pool()?).await?;
        Ok([ours as u64, bare as u64])
    }
}
