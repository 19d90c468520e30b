//! `sync` never leaves a sink half full.

use deltaline_testkit::compare;

use crate::rig::{Deltaline, Pipeline, Result, Store};

#[tokio::test]
async fn a_restart_continues_and_a_new_dropped_or_emptied_sink_is_filled_again() -> Result<()> {
    let pipeline = Pipeline::new().await?;
    pipeline.insert(1..=20).await?;
    for store in Store::each().await? {
        pipeline.sync(&store).catch_up().await?;
        store.equals(&pipeline.orders).await?;

        pipeline.increment(1).await?;
        let output = pipeline.sync(&store).catch_up().await?;
        assert!(output.stderr.contains("changes=1 reads=0"), "{output}");
        let emptying = match store {
            Store::ClickHouse(_) => "TRUNCATE TABLE _deltaline_rows_orders",
            _ => "DELETE FROM orders",
        };
        for damage in ["DROP TABLE orders", emptying] {
            store.execute(damage).await?;
            pipeline.sync(&store).catch_up().await?;
            store.converges(&pipeline.orders).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_sink_that_missed_changes_while_another_was_synced_catches_up() -> Result<()> {
    let (pipeline, [one, other]) = (Pipeline::new().await?, Store::relational().await?);
    pipeline.insert(1..=3).await?;
    pipeline.sync(&one).catch_up().await?;
    pipeline.delete(2).await?;
    pipeline.sync(&other).catch_up().await?;
    pipeline.sync(&one).catch_up().await?;
    one.equals(&pipeline.orders).await
}

#[tokio::test]
async fn a_lost_checkpoint_leads_to_a_snapshot_that_removes_what_was_deleted() -> Result<()> {
    for store in Store::each().await? {
        let pipeline = Pipeline::new().await?;
        pipeline.insert(1..=3).await?;
        pipeline.sync(&store).catch_up().await?;
        pipeline.delete(2).await?;
        pipeline.lose_checkpoint()?;
        pipeline.sync(&store).catch_up().await?;
        store.equals(&pipeline.orders).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_default_sink_is_a_file_in_the_current_folder() -> Result<()> {
    let pipeline = Pipeline::new().await?;
    pipeline.insert(1..=3).await?;
    let arguments = ["sync", "--source", pipeline.source.url(), "--collection", &pipeline.source.namespace("orders")];
    Deltaline::new(&pipeline.folder, arguments).catch_up().await?;
    let sink = format!("sqlite:{}", pipeline.folder.join("deltaline.db").display());
    assert!(compare(&pipeline.orders, &sink).await?.is_equal());
    Ok(())
}

#[tokio::test]
async fn without_snapshots_an_empty_table_misses_nothing_and_its_lanes_are_whole() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let sync = || pipeline.sync(&store).with(["--snapshot-mode", "no_data"]).catch_up();
    sync().await?;
    pipeline.insert([1]).await?;
    pipeline.delete(1).await?;
    sync().await?;
    pipeline.insert([1, 2]).await?;
    sync().await?;
    store.equals(&pipeline.orders).await?;
    assert_eq!(store.texts("SELECT name FROM _deltaline_entries WHERE value LIKE '%filling%'").await?, [""; 0]);
    Ok(())
}
