//! With no transaction, two workers still cannot undo each other.

use deltaline_apply::sink::{Commit, EntryWrite, SinkError};
use deltaline_envelope::{Lane, Position};
use tokio_util::sync::CancellationToken;

use super::front::{Conduct, Front, Request};
use super::{commit, create, fatal, lane, opened, read, row, store, write};
use crate::rig::Result;

#[tokio::test]
async fn a_write_over_what_is_no_longer_there_conflicts_whether_or_not_it_is_remembered() -> Result<()> {
    let (store, api) = store().await?;
    let front = Front::start(&api).await?;
    let ((one, table), (other, _)) = (opened(&front.url).await?, opened(store.url()).await?);
    let [first, second, third, stale] = [1, 2, 3, 4].map(|n| row("a", n, Some(&format!(r#"{{"n":{n}}}"#))));
    create(&*one, &table, std::slice::from_ref(&first)).await?;
    front.behave(|_| Conduct::Pass);
    one.commit(&table, &commit([write(&second, Some(&first))], [])).await?;
    assert_eq!(front.seen(|_| true).len(), 1, "a remembered row needs no read");

    other.commit(&table, &commit([write(&third, Some(&second))], [])).await?;
    for replaces in [Some(&second), Some(&second), None] {
        let outcome = one.commit(&table, &commit([write(&stale, replaces)], [lane(1)])).await;
        assert!(matches!(outcome, Err(SinkError::Conflict)), "{outcome:?}");
    }
    assert_eq!(read(&*one, &table, &[first]).await?, [third]);
    assert_eq!(one.entries(&table, &["lane".into()]).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_row_that_lands_just_after_a_sweep_is_taken_back() -> Result<()> {
    for (is_cut_short, own_entry) in [(false, lane(2)), (true, lane(2)), (false, checked())] {
        let (store, api) = store().await?;
        let front = Front::start(&api).await?;
        let ((slow, table), (sweeper, _)) = (opened(&front.url).await?, opened(store.url()).await?);
        sweeper.commit(&table, &commit([], [lane(1)])).await?;
        let rows = [row("below", 1, Some("{}")), row("above", 9, Some("{}"))];
        let late = commit(rows.iter().map(|row| write(row, None)), [own_entry]);

        let (gate, mut has_written) = (CancellationToken::new(), false);
        let held = gate.clone();
        front.behave(move |request| match request.writes_rows() {
            true if !std::mem::replace(&mut has_written, true) => Conduct::Hold(held.clone()),
            _ if has_written && is_cut_short => Conduct::Fail(503, "unavailable"),
            _ => Conduct::Pass,
        });
        let sweep = async {
            front.wait_for(1, Request::writes_rows).await?;
            sweeper.commit(&table, &commit([], [lane(2)])).await?;
            assert_eq!(sweeper.sweep(&table, &[Position::of_offset(5); Lane::COUNT]).await?, 0);
            gate.cancel();
            anyhow::Ok(())
        };
        let (mut outcome, swept) = tokio::join!(slow.commit(&table, &late), sweep);
        swept?;
        if is_cut_short {
            assert!(matches!(outcome, Err(SinkError::Unavailable(_))), "{outcome:?}");
            assert_eq!(read(&*sweeper, &table, &rows).await?, rows);
            front.behave(|_| Conduct::Pass);
            outcome = slow.commit(&table, &late).await;
        }
        assert!(matches!(outcome, Err(SinkError::Conflict)), "{outcome:?}");
        assert_eq!(read(&*sweeper, &table, &rows).await?, rows[1..]);
    }
    Ok(())
}

/// Leaves the lane's entry as it is.
fn checked() -> EntryWrite {
    EntryWrite { replaces: Some(1), ..lane(1) }
}

#[tokio::test]
async fn a_row_that_was_admitted_below_an_old_floor_survives_a_conflict() -> Result<()> {
    let (store, _) = store().await?;
    let ((sink, table), rows) = (opened(store.url()).await?, [row("a", 1, Some("{}"))]);
    sink.sweep(&table, &[Position::of_offset(5); Lane::COUNT]).await?;
    create(&*sink, &table, &rows).await?;
    assert!(matches!(create(&*sink, &table, &rows).await, Err(SinkError::Conflict)));
    assert_eq!(read(&*sink, &table, &rows).await?, rows);
    Ok(())
}

#[tokio::test]
async fn workers_that_open_a_new_table_at_once_keep_each_others_entries() -> Result<()> {
    let (store, _) = store().await?;
    let start = async |name: &str| {
        let (sink, table) = opened(store.url()).await?;
        let mut write = lane(1);
        write.entry.name = name.into();
        sink.commit(&table, &commit([], [write])).await?;
        anyhow::Ok((sink, table))
    };
    let names = ["a", "b", "c"].map(String::from);
    for (sink, table) in futures::future::try_join_all(names.iter().map(|name| start(name))).await? {
        assert_eq!(sink.entries(&table, &names).await?.len(), names.len());
    }
    Ok(())
}

#[tokio::test]
async fn entries_are_overwritten_and_removed_and_hold_ten_megabytes() -> Result<()> {
    let (store, _) = store().await?;
    let ((sink, table), names) = (opened(store.url()).await?, vec!["lane".to_owned()]);
    sink.commit(&table, &commit([], [lane(1)])).await?;
    let mut large = lane(1);
    large.entry.value = "part ".repeat(2_000_000);
    sink.commit(&table, &Commit { removed: names.clone(), ..commit([], [large.clone()]) }).await?;
    assert!(sink.entries(&table, &names).await? == [large.entry]);
    for _ in 0..2 {
        sink.commit(&table, &Commit { removed: names.clone(), ..Commit::default() }).await?;
        assert_eq!(sink.entries(&table, &names).await?, []);
    }
    Ok(())
}

#[tokio::test]
async fn an_index_that_is_deleted_stops_its_writer_and_comes_back_without_entries() -> Result<()> {
    let (store, api) = store().await?;
    let ((sink, table), rows) = (opened(store.url()).await?, [row("a", 1, Some("{}"))]);
    sink.commit(&table, &commit([], [lane(1)])).await?;
    store.execute("DROP TABLE orders").await?;
    fatal(create(&*sink, &table, &rows).await, "deleted while in use");
    fatal(read(&*sink, &table, &rows).await, "deleted while in use");
    assert!(!api.refresh(&api.alias("orders")).await? && sink.tables().await?.is_empty());

    sink.open(&table).await?;
    assert_eq!(sink.entries(&table, &["lane".into()]).await?, []);
    assert_eq!(store.count("_deltaline_entries").await?, 0);
    Ok(())
}
