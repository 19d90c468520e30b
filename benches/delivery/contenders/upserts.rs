//! The usual way to fill Postgres from a stream: one upsert for each event, as a JDBC sink does by default.
//!
//! It gets every advantage. Its documents are whole and already JSON, its statement is prepared, a transaction's
//! statements are pipelined, and it keeps no record of what it has applied.

use std::time::{Duration, Instant};

use anyhow::Result;
use bson::{Bson, Document};
use deltaline_testkit::Deliveries;
use futures::future::try_join_all;
use serde_json::Value;
use tokio_postgres::{Client, NoTls};

use crate::COLLECTION;
use crate::measurement::Measurement;

const ROWS_PER_TRANSACTION: usize = 500;
/// Rows are made ready this many at a time, with the clock stopped.
const ROWS_IN_MEMORY: usize = 200 * ROWS_PER_TRANSACTION;

pub async fn run(url: &str, workload: Deliveries) -> Result<Measurement> {
    let mut client = connect(url).await?;
    client.batch_execute(&format!("CREATE TABLE {COLLECTION} (id text PRIMARY KEY, doc jsonb NOT NULL)")).await?;
    let upsert = format!(
        "INSERT INTO {COLLECTION} VALUES ($1, $2::text::jsonb) ON CONFLICT (id) DO UPDATE SET doc = excluded.doc"
    );
    let upsert = client.prepare(&upsert).await?;

    let mut images = workload.images().peekable();
    let mut elapsed = Duration::ZERO;
    while images.peek().is_some() {
        let rows = images.by_ref().take(ROWS_IN_MEMORY).map(to_row).collect::<Result<Vec<_>>>()?;
        let started = Instant::now();
        for rows in rows.chunks(ROWS_PER_TRANSACTION) {
            let transaction = client.transaction().await?;
            // Each future sends its statement when first polled, so all are sent before the first reply is read.
            try_join_all(rows.iter().map(|row| transaction.execute_raw(&upsert, row))).await?;
            transaction.commit().await?;
        }
        elapsed += started.elapsed();
    }
    Ok(Measurement { events: workload.events(), elapsed, usage: None })
}

pub async fn drop_table(url: &str) -> Result<()> {
    Ok(connect(url).await?.batch_execute(&format!("DROP TABLE {COLLECTION}")).await?)
}

async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

fn to_row(image: Document) -> Result<[String; 2]> {
    Ok([image.get_object_id("_id")?.to_hex(), to_json(image.into())?.to_string()])
}

/// Covers the types that the workload uses.
pub fn to_json(value: Bson) -> Result<Value> {
    Ok(match value {
        Bson::Document(fields) => {
            fields.into_iter().map(|(name, value)| Ok((name, to_json(value)?))).collect::<Result<_>>()?
        }
        Bson::Array(elements) => elements.into_iter().map(to_json).collect::<Result<_>>()?,
        Bson::ObjectId(id) => id.to_hex().into(),
        Bson::DateTime(time) => format!("{:.3}", jiff::Timestamp::from_millisecond(time.timestamp_millis())?).into(),
        plain => serde_json::to_value(plain)?,
    })
}
