//! How fast the server hands data to one cursor whose reader only counts it.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bson::{Document, Timestamp, doc};
use futures::TryStreamExt;
use mongodb::Collection;
use mongodb::raw_batch_cursor::RawBatchCursor;

use crate::measurement::Measurement;

pub async fn stream(collection: &Collection<Document>, after: Timestamp, events: u64) -> Result<Measurement> {
    let started = Instant::now();
    let start = Timestamp { increment: after.increment + 1, ..after };
    let cursor = collection.aggregate([doc! { "$changeStream": { "startAtOperationTime": start } }]).batch().await?;
    count(cursor, events, started).await
}

pub async fn scan(collection: &Collection<Document>, documents: u64) -> Result<Measurement> {
    let started = Instant::now();
    count(collection.find(doc! {}).sort(doc! { "_id": 1 }).batch().await?, documents, started).await
}

async fn count(mut cursor: RawBatchCursor, events: u64, started: Instant) -> Result<Measurement> {
    let mut seen = 0;
    while seen < events {
        ensure!(started.elapsed() < crate::TIME_LIMIT, "the bare cursor saw only {seen} of {events} events");
        let batch = cursor.try_next().await?.with_context(|| format!("the cursor ended at {seen} of {events}"))?;
        seen += batch.doc_slices()?.iter_elements().count() as u64;
    }
    Ok(Measurement { events, elapsed: started.elapsed(), usage: None })
}
