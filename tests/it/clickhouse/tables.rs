//! Keys, databases, names, and what is refused.

use deltaline_apply::sink::{Commit, Entry, EntryWrite, Table};
use deltaline_envelope::{Lane, Position};
use deltaline_testkit::services::ClickHouse;

use super::{Opened, is_fatal, items, row, with_options};
use crate::rig::Result;

fn events() -> Table {
    items(&["day", "id"], &[("day", "date"), ("id", "integer"), ("status", "text")])
}

#[tokio::test]
async fn sorting_and_partitioning_by_the_key_leave_one_version_of_each_row() -> Result<()> {
    let it = Opened::new(events(), "order_by=nothing&order_by.items=id&partition_by.items=toYYYYMM(day)").await?;
    let keys = "SELECT sorting_key, partition_key LIKE '%toYYYYMM(day)%' FROM system.tables \
                WHERE database = currentDatabase() AND name = '_deltaline_rows_items'";
    assert_eq!(it.lines(keys).await?, ["id, day, _deltaline_id 1"]);

    let ids = [r#"["2024-01-31",1]"#, r#"["2024-02-01",1]"#, r#"["2024-03-01",2]"#];
    it.put(ids.map(|id| row(id, 1, r#"{"status":"new"}"#))).await?;
    it.put([row(ids[0], 3, r#"{"status":"paid"}"#), row(ids[1], 3, "")]).await?;
    assert_eq!(it.sink.sweep(&it.table, &[Position::of_offset(2); Lane::COUNT]).await?, 1);
    assert_eq!(it.shown().await?, ["2024-01-31 1 paid"]);
    assert_eq!(it.get(ids[0]).await?.map(|row| row.bookkeeping.revision), Some(2));
    Ok(())
}

#[tokio::test]
async fn a_key_that_can_change_is_refused_and_so_is_a_change_of_key() -> Result<()> {
    let it = Opened::new(events(), "").await?;
    let mut new = events();
    new.name = "new".into();
    for (options, table, phrases) in [
        ("order_by=status", &new, &["\"status\"", "can change", "order_by.new"][..]),
        ("partition_by=length(status)", &new, &["\"status\"", "can change"]),
        ("partition_by=length(doc)", &Table::named("new"), &["\"doc\"", "only id"]),
        ("partition_by=today()", &new, &["partition_by"]),
        ("order_by=id", &it.table, &["cannot be changed"]),
        ("", &Table::named("items"), &["another key"]),
    ] {
        let sink = deltaline_sinks::connect(with_options(it.database.url(), options)).await?;
        is_fatal(sink.open(table).await, phrases);
    }
    assert!(it.sink.tables().await?.iter().all(|table| table.name == "items"));
    Ok(())
}

#[tokio::test]
async fn a_name_that_is_taken_or_cannot_be_stored_is_refused() -> Result<()> {
    let it = Opened::documents().await?;
    it.execute("CREATE TABLE mine ENGINE = MergeTree ORDER BY n AS SELECT 1 AS n").await?;
    for (name, problem) in
        [("mine", "did not create"), ("_deltaline_x", "cannot be used"), (&"я".repeat(40), "too long")]
    {
        is_fatal(it.sink.open(&Table::named(name)).await, &[problem, "choose another in the config"]);
    }
    is_fatal(it.sink.open(&items(&[], &[("_deltaline_state", "text")])).await, &["\"_deltaline_state\""]);
    assert_eq!(it.lines("SELECT n FROM mine").await?, ["1"]);
    Ok(())
}

#[tokio::test]
async fn a_schema_is_a_database_and_its_tables_belong_to_one_sink() -> Result<()> {
    let (mut it, other) = (Opened::documents().await?, ClickHouse::shared().await?.database().await?);
    let schema = format!("{} `a'b\\?", it.database.name());
    let quoted = format!("\"{}\"", schema.replace('\\', r"\\"));
    it.table.schema = Some(schema);
    it.sink.open(&it.table).await?;
    it.put([row("1", 1, "{}")]).await?;
    assert_eq!(it.lines(&format!("SELECT id FROM {quoted}.orders UNION ALL SELECT id FROM orders")).await?, ["1"]);
    let listed: Vec<_> = it.sink.tables().await?.iter().map(Table::full_name).collect();
    assert_eq!(listed, ["orders".into(), format!("{}.orders", it.database.name()), it.table.full_name()]);

    let stranger = deltaline_sinks::connect(other.url()).await?;
    assert!(stranger.tables().await?.is_empty());
    is_fatal(stranger.open(&it.table).await, &["another database"]);
    it.execute(&format!("DROP DATABASE {quoted}")).await?;

    it.table.schema = Some(it.database.name().into());
    it.put([row("2", 1, "{}")]).await?;
    assert!(it.sink.open(&it.table).await?.has_rows, "the sink's own database names the same table");
    Ok(())
}

#[tokio::test]
async fn a_dropped_table_starts_without_entries_and_tombstones() -> Result<()> {
    let it = Opened::documents().await?;
    let entry = Entry { name: "owner".into(), revision: 1, value: "me".into() };
    let claim = Commit { entries: vec![EntryWrite { entry, replaces: None }], ..Commit::default() };
    for dropped in ["orders", "_deltaline_rows_orders"] {
        it.sink.commit(&it.table, &claim).await?;
        it.put([row("1", 1, "{}"), row("2", 1, "")]).await?;
        it.execute(&format!("DROP TABLE {dropped}")).await?;
        assert!(it.sink.tables().await?.is_empty());
        assert!(!it.sink.open(&it.table).await?.has_rows);
        assert!(it.sink.entries(&it.table, &["owner".into()]).await?.is_empty());
        assert_eq!((it.get("2").await?, it.shown().await?), (None, vec![]));
    }
    Ok(())
}
