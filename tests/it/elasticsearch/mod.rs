//! What only Elasticsearch can get wrong. The suite that loops over every store covers the rest.

mod access;
mod bulk;
mod documents;
mod front;
mod mappings;
mod races;
mod tables;

use deltaline_apply::Sink;
use deltaline_apply::sink::{Bookkeeping, Commit, Entry, EntryWrite, Row, RowWrite, SinkError, Table};
use deltaline_envelope::{Document, Id, Key, Position};
use deltaline_testkit::services::ElasticsearchApi;
use serde_json::{Value, json};

use crate::rig::{Result, Searchable, Store};

/// A store, and a client that sees it as its user does.
async fn store() -> Result<(Store, ElasticsearchApi)> {
    let searchable = Searchable::new().await?;
    let api = searchable.api.clone();
    Ok((Store::Elasticsearch(searchable), api))
}

/// A sink in which `orders` is open.
async fn opened(url: &str) -> Result<(Box<dyn Sink>, Table)> {
    let (sink, table) = (deltaline_sinks::connect(url).await?, Table::named("orders"));
    sink.open(&table).await?;
    Ok((sink, table))
}

/// A row of lane 0, whose position and revision are both `revision`.
fn row(id: &str, revision: u64, doc: Option<&str>) -> Row {
    let mut bookkeeping = Bookkeeping::default();
    (bookkeeping.revision, bookkeeping.stamp.position) = (revision, Position::of_offset(revision));
    Row { id: Id::from_stored(id), bookkeeping, doc: doc.map(Document::from_stored) }
}

fn write(row: &Row, replaces: Option<&Row>) -> RowWrite {
    RowWrite { row: row.clone(), replaces: replaces.cloned(), values: None, key: Key::from_stored(r#"{"_id":1}"#) }
}

/// Takes a lane's entry from the revision before to this one.
fn lane(revision: u64) -> EntryWrite {
    let entry = Entry { name: "lane".into(), revision, value: revision.to_string() };
    EntryWrite { entry, replaces: (revision > 1).then(|| revision - 1) }
}

fn commit(rows: impl IntoIterator<Item = RowWrite>, entries: impl IntoIterator<Item = EntryWrite>) -> Commit {
    Commit { rows: Vec::from_iter(rows), entries: Vec::from_iter(entries), removed: Vec::new() }
}

async fn create(sink: &dyn Sink, table: &Table, rows: &[Row]) -> Result<(), SinkError> {
    sink.commit(table, &commit(rows.iter().map(|row| write(row, None)), [])).await
}

async fn read(sink: &dyn Sink, table: &Table, rows: &[Row]) -> Result<Vec<Row>, SinkError> {
    sink.rows(table, &Vec::from_iter(rows.iter().map(|row| row.id.clone())), usize::MAX).await
}

/// The sorted ids that a search of `orders` finds.
async fn found(api: &ElasticsearchApi, query: Value) -> Result<Vec<String>> {
    let mut ids: Vec<_> = api.search(&api.alias("orders"), query).await?.into_iter().map(|(id, _)| id).collect();
    ids.sort();
    Ok(ids)
}

fn has(field: &str) -> Value {
    json!({ "exists": { "field": field } })
}

#[track_caller]
fn fatal<T>(outcome: Result<T, SinkError>, phrase: &str) -> String {
    match outcome {
        Err(SinkError::Fatal(text)) if text.contains(phrase) => text,
        other => panic!("expected a fatal error with {phrase:?}, and got {:?}", other.map(drop)),
    }
}
