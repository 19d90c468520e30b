//! `deltaline verify` finding one changed nested value in Postgres, beside a bare scan of each side.

use std::time::Instant;

use anyhow::{Result, ensure};
use deltaline_testkit::{Deliveries, MongoDb, Postgres};
use futures::TryStreamExt;
use tokio_postgres::{Client, NoTls};

use crate::COLLECTION;
use crate::contenders::{bare, deltaline};
use crate::measurement::Measurement;
use crate::page::{Race, Results, figure};

pub async fn run(workload: Deliveries) -> Result<Results> {
    let (mongodb, postgres, documents) = (MongoDb::start().await?, Postgres::start().await?, workload.documents());
    let (source, sink) = (mongodb.database().await?, postgres.database().await?);
    let collection = source.create_collection(COLLECTION).await?;
    workload.insert(&collection).await?;
    // Nothing writes here, so there is no change in flight to wait for.
    let verify = |flags: &[&str]| {
        let mut command = deltaline::command("verify");
        command.args(["--source", source.url(), "--collection", &source.namespace(COLLECTION)]);
        command.args(["--to", sink.url(), "--settle", "0"]).args(flags);
        command
    };
    let (fill, _) = Measurement::of_process(&mut verify(&["--repair"]), documents).await?;

    let (client, connection) = tokio_postgres::connect(sink.url(), NoTls).await?;
    tokio::spawn(connection);
    let middle = format!("SELECT id FROM {COLLECTION} ORDER BY id OFFSET {} LIMIT 1", documents / 2);
    let change =
        format!("UPDATE {COLLECTION} SET doc = jsonb_set(doc, '{{items,1,cents}}', '451') WHERE id = ({middle})");
    client.batch_execute(&change).await?;
    client.batch_execute(&format!("VACUUM ANALYZE {COLLECTION}")).await?;
    client.batch_execute("CHECKPOINT").await?;

    // The first scan of each side warms its cache for every contender.
    let _ = (bare::scan(&collection, documents).await?, bare_scan(&client, documents).await?);
    let mut scans = [
        ("Bare scan of MongoDB", bare::scan(&collection, documents).await?),
        ("Bare scan of Postgres", bare_scan(&client, documents).await?),
    ];
    let (ours, found) = Measurement::of_finding(&mut verify(&[]), documents).await?;
    let lines: Vec<_> = found.lines().collect();
    ensure!(
        matches!(lines[..], [row, _] if row.ends_with(" at items.1.cents")),
        "verify found something else:\n{found}"
    );

    scans.sort_by_key(|(_, scan)| scan.elapsed);
    let ([(faster, limit), (slower, peer)], mut race) = (scans, Race::new());
    race.first(&format!("{} documents", figure(documents as f64)), slower, peer);
    race.next(faster, limit);
    race.next("**`verify`**", ours);
    race.next("**`verify --repair`** into an empty table", fill);
    race.results.at_least("`verify`, of a bare scan of the slower side", ours.times(peer), 0.5);
    race.results.at_most("`verify`'s peak memory, MB", ours.memory(), 256.0);
    Ok(race.results)
}

/// Every row's id and document as text, in one statement, with nothing decoded.
async fn bare_scan(client: &Client, documents: u64) -> Result<Measurement> {
    let started = Instant::now();
    let rows = client.query_raw(&format!("SELECT id, doc::text FROM {COLLECTION}"), [0_i32; 0]).await?;
    let seen = rows.try_fold(0, |seen, _| async move { Ok(seen + 1) }).await?;
    ensure!(seen == documents, "the bare scan saw {seen} of {documents} rows");
    Ok(Measurement { events: documents, elapsed: started.elapsed(), usage: None })
}
