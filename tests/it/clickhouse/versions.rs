//! A plain `SELECT` shows the highest version of each live row, before merges and after.

use std::time::Duration;

use deltaline_apply::sink::{Row, SinkError};
use deltaline_envelope::{Id, Lane, Position};

use super::{Opened, commit, row, write};
use crate::rig::Result;

const STOP_MERGES: &str = "SYSTEM STOP MERGES _deltaline_rows_orders";

impl Opened {
    async fn merge(&self) -> Result<()> {
        self.execute("SYSTEM START MERGES _deltaline_rows_orders").await?;
        self.execute("OPTIMIZE TABLE _deltaline_rows_orders FINAL").await
    }

    async fn stored(&self) -> Result<Vec<String>> {
        self.lines("SELECT _deltaline_id FROM _deltaline_rows_orders ORDER BY ALL").await
    }
}

fn emitted(mut row: Row, time: i64) -> Row {
    row.bookkeeping.stamp.emitted = time;
    row
}

#[tokio::test]
async fn late_duplicates_bring_back_neither_an_old_state_nor_a_deleted_row() -> Result<()> {
    let it = Opened::documents().await?;
    it.execute(STOP_MERGES).await?;
    let first = [row("1", 1, r#"{"n":1}"#), row("2", 1, r#"{"n":1}"#)];
    it.put(first.clone()).await?;
    it.put([row("1", 3, r#"{"n":3}"#), row("2", 3, "")]).await?;
    assert_eq!(it.stored().await?.len(), 4);
    // As from a worker that stalled: a later revision of the same base, with an earlier change.
    let late = commit(first.map(|base| {
        let mut late = row(base.id.as_str(), 2, r#"{"n":2}"#);
        late.bookkeeping.revision = 9;
        write(late, Some(base))
    }));
    for _ in 0..2 {
        it.sink.commit(&it.table, &late).await?;
        assert_eq!(it.shown().await?, [r#"1 {"n":3}"#]);
        assert!(it.lines(r#"SELECT id FROM orders WHERE doc = '{"n":2}'"#).await?.is_empty());
        it.merge().await?;
    }
    assert_eq!(it.stored().await?, ["1", "2"]);
    assert_eq!(it.get("2").await?.map(|row| row.doc), Some(None));
    Ok(())
}

#[tokio::test]
async fn a_write_wins_although_its_position_or_emission_falls_also_after_a_restart() -> Result<()> {
    let mut it = Opened::documents().await?;
    for (step, (offset, time)) in [(9, 9), (9, 9), (9, 2), (9, 3), (4, 4), (5, 5), (1, 0)].into_iter().enumerate() {
        it.sink = deltaline_sinks::connect(it.database.url()).await?;
        it.put([emitted(row("1", offset, &step.to_string()), time)]).await?;
        assert_eq!(it.shown().await?, [format!("1 {step}")]);
    }
    let stale = commit([write(row("1", 99, "stale"), Some(row("1", 9, "0")))]);
    assert!(matches!(it.sink.commit(&it.table, &stale).await, Err(SinkError::Conflict)));

    // Its older versions have higher positions, and must not show when the last is swept.
    assert_eq!(it.sink.sweep(&it.table, &[Position::of_offset(2); Lane::COUNT]).await?, 1);
    assert_eq!((it.shown().await?, it.get("1").await?), (vec![], None));
    it.sink = deltaline_sinks::connect(it.database.url()).await?;
    it.put([row("1", 3, "back")]).await?;
    it.merge().await?;
    assert_eq!(it.shown().await?, ["1 back"]);
    Ok(())
}

#[tokio::test]
async fn a_purge_removes_every_version_of_a_tombstone_that_is_old_and_unchanged() -> Result<()> {
    let it = Opened::documents().await?;
    it.put(["gone", "it's back", "marked", "live"].map(|id| row(id, 1, "{}"))).await?;
    let mut marked = row("marked", 2, "");
    marked.bookkeeping.missed = Some(Position::of_offset(3));
    it.put([row("gone", 2, ""), row("it's back", 2, ""), marked]).await?;
    assert!(it.sink.old_tombstones(&it.table, Duration::from_hours(1), 10).await?.is_empty());
    assert_eq!(it.sink.old_tombstones(&it.table, Duration::ZERO, 1).await?.len(), 1);
    let old = it.sink.old_tombstones(&it.table, Duration::ZERO, 10).await?;
    assert_eq!(old.len(), 2);

    it.put([row("it's back", 4, "{}")]).await?;
    it.sink.purge(&it.table, &old).await?;
    assert_eq!(it.shown().await?, ["it's back {}", "live {}"]);
    assert!(!it.stored().await?.contains(&"gone".into()));
    assert_eq!(it.lines("SELECT target, id FROM _deltaline_tombstones").await?, ["orders marked"]);
    Ok(())
}

#[tokio::test]
async fn live_and_incomplete_rows_are_listed_in_pages_and_large_reads_are_refused() -> Result<()> {
    let it = Opened::documents().await?;
    let mut rows = ["", "a\\", "b", "c", "d"].map(|id| row(id, 1, "[0,1,2,3]"));
    rows.iter_mut().for_each(|row| row.bookkeeping.missed = Some(Position::of_offset(2)));
    it.put(rows.clone()).await?;
    it.put([row("b", 3, ""), row("c", 3, "{}")]).await?;
    let ids = rows.map(|row| row.id);
    for (after, live, incomplete) in [(None, [0, 1], vec![0, 1]), (Some(&ids[1]), [3, 4], vec![4])] {
        let scanned: Vec<Id> = it.sink.scan(&it.table, after, 2).await?.into_iter().map(|it| it.0).collect();
        assert_eq!(scanned, live.map(|index| ids[index].clone()));
        let marked = it.sink.incomplete(&it.table, after, 2).await?;
        let expected = incomplete.into_iter().map(|index| write(row(ids[index].as_str(), 0, ""), None));
        assert_eq!(marked, expected.map(|write| (write.row.id, write.key)).collect::<Vec<_>>());
    }
    assert!(matches!(it.sink.rows(&it.table, &ids, 20).await, Err(SinkError::TooLarge)));
    assert_eq!(it.sink.rows(&it.table, &ids, 100).await?.len(), 5);
    Ok(())
}
