//! Removes rows for good: the sweep, the purge, and the undoing of a write that raced either.
//!
//! Each stores first how far it will reach. A row created before that is found by it, and one created after is taken
//! back by its own writer.

use std::collections::BTreeMap;

use deltaline_apply::sink::{Row, SinkError};
use deltaline_envelope::{Lane, Position};
use serde_json::json;

use super::ElasticsearchSink;
use super::bulk::{Expect, Write};
use super::entries::Shelf;
use super::index::Index;
use super::names::document_id;
use super::search::has;
use super::source::{ID, PLACE, place};

const SWEPT: &str = "@swept";
const PURGED: &str = "@purged";

type ByLane = BTreeMap<u8, Position>;

/// For each lane, the positions below which rows have been swept, and tombstones purged.
#[derive(Clone)]
pub(super) struct Floors(Vec<ByLane>);

impl Floors {
    pub(super) async fn read(shelf: &Shelf<'_>) -> Result<Self, SinkError> {
        let entries = shelf.read([SWEPT, PURGED]).await?;
        entries.iter().map(|it| shelf.parse(it.as_ref().map(|(entry, _)| entry))).collect::<Result<_, _>>().map(Self)
    }

    /// A row below a floor that has not moved was admitted in full knowledge of it, as after a log has started over.
    fn have_passed(&self, before: &Self, row: &Row) -> bool {
        let (lane, reach) = (&row.bookkeeping.lane.0, row.bookkeeping.reach());
        self.0
            .iter()
            .zip(&before.0)
            .any(|(now, before)| now.get(lane) != before.get(lane) && Some(&reach) < now.get(lane))
    }
}

impl ElasticsearchSink {
    pub(super) async fn remove_below(&self, index: &Index, below: &[Position; Lane::COUNT]) -> Result<u64, SinkError> {
        let lanes = Lane::all().zip(below.iter().copied());
        let floors: ByLane =
            lanes.filter(|(_, floor)| *floor > Position::default()).map(|(lane, it)| (lane.0, it)).collect();
        if floors.is_empty() {
            return Ok(0);
        }
        self.shelf_of(index).update(SWEPT, |stored: &mut ByLane| stored.extend(&floors)).await?;
        let range = |(&lane, &floor): (&u8, &Position)| json!({ "range": { PLACE: { "gte": place(Lane(lane), Position::default()), "lt": place(Lane(lane), floor) } } });
        let mut any: Vec<_> = floors.iter().map(range).collect();
        // A document that the user's index had from the start has no lane, and goes only when every lane is swept.
        if floors.len() == Lane::COUNT {
            any.push(json!({ "bool": { "must_not": has(ID) } }));
        }
        self.delete_matching(&index.name, json!({ "bool": { "should": any, "minimum_should_match": 1 } })).await
    }

    pub(super) async fn remove_tombstones(&self, index: &Index, tombstones: &[Row]) -> Result<(), SinkError> {
        let raise = |stored: &mut ByLane| {
            for Row { bookkeeping, .. } in tombstones {
                let floor = stored.entry(bookkeeping.lane.0).or_default();
                *floor = bookkeeping.reach().max(*floor);
            }
        };
        self.shelf_of(index).update(PURGED, raise).await?;
        self.remove_unchanged(index, &Vec::from_iter(tombstones)).await
    }

    /// Removes those of the rows that a floor has passed since it was as in `before`.
    pub(super) async fn undo(&self, index: &Index, created: &[&Row], before: &Floors) -> Result<(), SinkError> {
        let now = Floors::read(&self.shelf_of(index)).await?;
        let fallen: Vec<_> = created.iter().copied().filter(|row| now.have_passed(before, row)).collect();
        self.remove_unchanged(index, &fallen).await
    }

    async fn remove_unchanged(&self, index: &Index, rows: &[&Row]) -> Result<(), SinkError> {
        let current = rows.iter().zip(self.versions_of(index, rows).await?);
        let delete = |(row, version): (&&Row, Option<_>)| {
            Some(Write::new(document_id(&row.id).into_owned(), Expect::Exactly(version?), None))
        };
        let deletes: Vec<_> = current.filter_map(delete).collect();
        self.client.bulk_own(&index.name, &deletes).await.map(drop)
    }
}
