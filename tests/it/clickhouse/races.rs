//! A worker that stalls between its check and its insert undoes nobody's work.

use deltaline_apply::sink::{Commit, Entry, EntryWrite, SinkError};
use deltaline_envelope::{Lane, Position};
use futures::future::join_all;

use super::stall::Stall;
use super::{Opened, commit, row, write};
use crate::rig::Result;

fn with_lane(commit: Commit, replaces: Option<u64>, value: &str) -> Commit {
    let entry = Entry { name: "lane".into(), revision: replaces.unwrap_or_default() + 1, value: value.into() };
    Commit { entries: vec![EntryWrite { entry, replaces }], ..commit }
}

impl Opened {
    async fn set_lane(&self, replaces: Option<u64>, value: &str) -> Result<(), SinkError> {
        self.sink.commit(&self.table, &with_lane(Commit::default(), replaces, value)).await
    }

    async fn lane(&self) -> Result<Option<String>> {
        Ok(self.sink.entries(&self.table, &["lane".into()]).await?.pop().map(|entry| entry.value))
    }

    /// Begins a commit on another connection, and waits until it has stalled before its insert into `table`.
    async fn stalled(
        &self,
        table: &'static str,
        commit: Commit,
    ) -> Result<(Stall, tokio::task::JoinHandle<Result<(), SinkError>>)> {
        let stall = Stall::before_insert(&self.database, table).await?;
        let (sink, table) = (deltaline_sinks::connect(&stall.url).await?, self.table.clone());
        let outcome = tokio::spawn(async move { sink.commit(&table, &commit).await });
        stall.caught().await?;
        Ok((stall, outcome))
    }
}

#[tokio::test]
async fn a_stalled_write_of_an_entry_loses_to_one_of_the_same_revision() -> Result<()> {
    let it = Opened::documents().await?;
    it.set_lane(None, "first").await?;
    let (stall, late) = it.stalled("entry_versions", with_lane(Commit::default(), Some(1), "late")).await?;
    it.set_lane(Some(1), "prompt").await?;
    stall.release();
    assert!(matches!(late.await?, Err(SinkError::Conflict)));
    assert_eq!(it.lane().await?.as_deref(), Some("prompt"));
    it.execute("OPTIMIZE TABLE _deltaline_entry_versions FINAL").await?;
    assert_eq!(it.lane().await?.as_deref(), Some("prompt"));
    Ok(())
}

#[tokio::test]
async fn an_entry_is_conditional_and_can_begin_again_after_its_removal() -> Result<()> {
    let it = Opened::documents().await?;
    it.set_lane(None, "first").await?;
    it.set_lane(Some(1), "second").await?;
    for stale in [None, Some(1)] {
        let outcome = it.sink.commit(&it.table, &with_lane(commit([write(row("1", 1, "{}"), None)]), stale, "x")).await;
        assert!(matches!(outcome, Err(SinkError::Conflict)));
    }
    assert!(it.shown().await?.is_empty());

    let removal = Commit { removed: vec!["lane".into()], ..Commit::default() };
    it.sink.commit(&it.table, &with_lane(removal.clone(), None, "overwritten")).await?;
    assert_eq!(it.lane().await?.as_deref(), Some("overwritten"));
    it.sink.commit(&it.table, &removal).await?;
    assert_eq!(it.lane().await?, None);
    it.set_lane(None, "again").await?;
    assert_eq!(it.lane().await?.as_deref(), Some("again"));
    Ok(())
}

#[tokio::test]
async fn rows_that_land_below_a_swept_floor_are_undone_even_if_their_worker_dies() -> Result<()> {
    for dies in [false, true] {
        let it = Opened::documents().await?;
        let rows = commit([write(row("below", 5, "{}"), None), write(row("above", 15, "{}"), None)]);
        let (stall, late) = it.stalled("rows_orders", with_lane(rows, None, "old floor")).await?;
        it.set_lane(None, "new floor").await?;
        assert_eq!(it.sink.sweep(&it.table, &[Position::of_offset(10); Lane::COUNT]).await?, 0);
        // The source's log has started over, and this worker knows the floor.
        it.put([row("restarted", 1, "{}")]).await?;

        if dies {
            stall.release_and_lose_the_answer().await?;
            assert!(matches!(late.await?, Err(SinkError::Unavailable(_))));
            deltaline_sinks::connect(it.database.url()).await?.open(&it.table).await?;
        } else {
            stall.release();
            assert!(matches!(late.await?, Err(SinkError::Conflict)));
        }
        assert_eq!(it.shown().await?, ["above {}", "restarted {}"]);
        assert_eq!(it.lane().await?.as_deref(), Some("new floor"));
    }
    Ok(())
}

#[tokio::test]
async fn a_commit_whose_answer_was_lost_can_be_repeated() -> Result<()> {
    for (table, is_done) in [("rows_orders", false), ("entry_versions", true)] {
        let it = Opened::documents().await?;
        let commit = with_lane(commit([write(row("1", 5, "{}"), None)]), None, "first");
        let (stall, lost) = it.stalled(table, commit.clone()).await?;
        stall.release_and_lose_the_answer().await?;
        assert!(matches!(lost.await?, Err(SinkError::Unavailable(_))));
        assert_eq!(it.lane().await?.is_some(), is_done, "no entry is written before the rows");

        let again = it.sink.commit(&it.table, &commit).await;
        assert!(matches!((&again, is_done), (Ok(()), false) | (Err(SinkError::Conflict), true)), "{again:?}");
        assert_eq!((it.shown().await?, it.lane().await?), (vec!["1 {}".into()], Some("first".into())));
    }
    Ok(())
}

#[tokio::test]
async fn workers_that_open_a_table_at_once_end_with_all_their_columns() -> Result<()> {
    let it = Opened::documents().await?;
    let open = async |name| {
        let (sink, table) = (deltaline_sinks::connect(it.database.url()).await?, super::items(&[], &[(name, "text")]));
        sink.open(&table).await?;
        sink.commit(&table, &commit([write(row(name, 1, "{}"), None)])).await
    };
    join_all(["a", "b", "c"].map(open)).await.into_iter().collect::<Result<(), _>>()?;
    assert_eq!(it.lines("SELECT count(), count(a), count(b), count(c) FROM items").await?, ["3 0 0 0"]);
    Ok(())
}
