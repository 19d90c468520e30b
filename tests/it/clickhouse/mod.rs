//! What only the ClickHouse sink has to get right. The rest of the suite runs on it as one of the stores.

mod connection;
mod races;
mod stall;
mod tables;
mod values;
mod versions;

use deltaline_apply::Sink;
use deltaline_apply::sink::{Bookkeeping, Column, Commit, Row, RowWrite, SinkError, Table};
use deltaline_envelope::{Document, Id, Key, Lane, Position};
use deltaline_testkit::services::{ClickHouse, ClickHouseDatabase};

use crate::rig::Result;

/// A sink on a new database, with one table open.
struct Opened {
    database: ClickHouseDatabase,
    sink: Box<dyn Sink>,
    table: Table,
}

impl Opened {
    async fn documents() -> Result<Self> {
        Self::new(Table::named("orders"), "").await
    }

    async fn new(table: Table, options: &str) -> Result<Self> {
        let database = ClickHouse::shared().await?.database().await?;
        let sink = deltaline_sinks::connect(with_options(database.url(), options)).await?;
        sink.open(&table).await?;
        Ok(Self { database, sink, table })
    }

    /// Writes rows over what is stored, as a worker does.
    async fn put(&self, rows: impl IntoIterator<Item = Row>) -> Result<(), SinkError> {
        let mut writes: Vec<_> = rows.into_iter().map(|row| write(row, None)).collect();
        let ids: Vec<_> = writes.iter().map(|write| write.row.id.clone()).collect();
        let bases = self.sink.rows(&self.table, &ids, usize::MAX).await?;
        for write in &mut writes {
            write.replaces = bases.iter().find(|base| base.id == write.row.id).cloned();
            write.row.bookkeeping.revision += write.replaces.as_ref().map_or(0, |base| base.bookkeeping.revision);
        }
        self.sink.commit(&self.table, &commit(writes)).await
    }

    async fn get(&self, id: &str) -> Result<Option<Row>> {
        Ok(self.sink.rows(&self.table, &[Id::from_stored(id)], usize::MAX).await?.pop())
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.database.client().execute(sql).await?)
    }

    /// A query's rows, each with its values joined by spaces.
    async fn lines(&self, sql: &str) -> Result<Vec<String>> {
        let line = |row: Vec<Option<String>>| Vec::from_iter(row.into_iter().map(|it| it.unwrap_or("null".into())));
        Ok(self.database.client().query(sql).await?.into_iter().map(|row| line(row).join(" ")).collect())
    }

    async fn shown(&self) -> Result<Vec<String>> {
        self.lines(&format!("SELECT * FROM {} ORDER BY ALL", self.table.name)).await
    }
}

fn with_options(url: &str, options: &str) -> String {
    format!("{url}{}{options}", if url.contains('?') { '&' } else { '?' })
}

/// The table `items`, with these columns. Without a key it holds documents.
fn items(key: &[&str], columns: &[(&str, &str)]) -> Table {
    let mut table = Table::named("items");
    table.key = key.iter().map(|&name| name.into()).collect();
    table.columns = columns.iter().map(|&(name, kind)| Column::new(name, kind.parse().unwrap())).collect();
    table
}

/// A row's first revision. An empty document makes a tombstone.
fn row(id: &str, offset: u64, doc: &str) -> Row {
    let (id, mut bookkeeping) = (Id::from_stored(id), Bookkeeping::default());
    (bookkeeping.lane, bookkeeping.revision) = (Lane::of(&id), 1);
    bookkeeping.stamp.position = Position::of_offset(offset);
    Row { id, bookkeeping, doc: (!doc.is_empty()).then(|| Document::from_stored(doc)) }
}

fn write(row: Row, replaces: Option<Row>) -> RowWrite {
    RowWrite { key: Key::from_stored(&format!(r#"{{"_id":{:?}}}"#, row.id.as_str())), row, replaces, values: None }
}

fn commit(rows: impl IntoIterator<Item = RowWrite>) -> Commit {
    Commit { rows: rows.into_iter().collect(), ..Commit::default() }
}

#[track_caller]
fn is_fatal<T>(outcome: Result<T, SinkError>, phrases: &[&str]) {
    let Err(SinkError::Fatal(message)) = outcome else { panic!("not fatal: {:?}", outcome.err()) };
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
}
