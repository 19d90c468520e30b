//! Removes rows: those below a floor, and old tombstones.
//!
//! A sweep stores its floors first, and then gives each row below them one more version, which marks it as gone. A
//! commit that began before the floors were stored may land after that, so it looks at them again and does the same
//! for its own rows.

use std::time::Duration;

use deltaline_apply::sink::{Bookkeeping, Commit, Entry, EntryWrite, Row, RowWrite, SinkError, Table};
use deltaline_envelope::{Lane, Position};

use super::ClickHouseSink;
use super::layout::{BOOKKEEPING, ID, STATE, SWEEPS, State, VERSION};
use super::quote::{self, literal};

/// The sink's own entry: the floors of the last sweep, in hex. Its revision counts the sweeps.
pub(super) const FLOORS: &str = "_floors";

/// For the statements that go through a whole table.
const SCAN_TIME: Duration = Duration::from_hours(1);

/// How many tombstones one `DELETE` names. A replicated table keeps the statement in Keeper, whose nodes hold 1 MB.
const PURGED_AT_ONCE: usize = 500;

/// The rows that a removal looks at.
#[derive(Clone, Copy)]
pub(super) enum Among<'a> {
    All,
    /// Those that a worker wrote. What someone else did is left to a sweep or a repair, which count it.
    Committed,
    These(&'a [RowWrite]),
}

impl ClickHouseSink {
    pub(super) async fn store_floors(&self, table: &Table, below: &[Position; Lane::COUNT]) -> Result<(), SinkError> {
        let value = hex::encode(below.iter().flat_map(|floor| floor.to_bytes()).collect::<Vec<_>>());
        loop {
            let before = self.read_heads(table, &[FLOORS]).await?;
            let replaces = before.get(FLOORS).revision;
            let entry = Entry { name: FLOORS.into(), revision: replaces.unwrap_or_default() + 1, value: value.clone() };
            let commit = Commit { entries: vec![EntryWrite { entry, replaces }], ..Commit::default() };
            match self.write_entries(table, &commit, &before).await {
                Err(SinkError::Conflict) => {}
                outcome => return outcome,
            }
        }
    }

    /// Marks and counts what is below the stored floors, among some rows. A commit that began after the sweep
    /// knew its lane's floor, so its rows stay: they can be lower when the source's log has started over.
    pub(super) async fn remove_below_floors(&self, table: &Table, among: Among<'_>) -> Result<u64, SinkError> {
        let Some(floors) = self.read_entries(table, &[FLOORS.into()]).await?.pop() else { return Ok(0) };
        let (layout, client) = (self.layout(table).await?, self.client.within(SCAN_TIME.max(self.options.timeout)));
        let among = match among {
            Among::All => "1".into(),
            Among::Committed => format!("length({BOOKKEEPING}) >= {}", Bookkeeping::VERSION_BYTES),
            Among::These(writes) => layout.is_among(writes.iter().map(|write| &write.row.id), &self.years),
        };
        let (lane, start, length) = (Bookkeeping::LANE_BYTE + 1, Bookkeeping::REACH_BYTES.start + 1, Position::BYTES);
        let below = format!(
            "FROM {} FINAL WHERE {} AND {STATE} != {} AND {SWEEPS} < {} AND substring({BOOKKEEPING}, {start}, {length}) \
             < substring(unhex({}), reinterpretAsUInt8(substring({BOOKKEEPING}, {lane}, 1)) * {length} + 1, {length})",
            layout.rows,
            among,
            State::SWEPT,
            floors.revision,
            literal(&floors.value)
        );
        let count = client.select(&format!("SELECT count() {below}"), |row| row.number()).await?.pop().unwrap_or(0);
        if count > 0 {
            let (kept, swept) = (format!("{}, {BOOKKEEPING}", layout.identity()), State::SWEPT);
            let select = format!("SELECT {kept}, {VERSION} + 1, {swept} {below}");
            client.change(&format!("INSERT INTO {} ({kept}, {VERSION}, {STATE}) {select}", layout.rows)).await?;
        }
        Ok(count)
    }

    /// A `DELETE` works part by part. So the older versions go first, or one of them would show once its tombstone had
    /// gone. A version that is written meanwhile is higher, and stays.
    pub(super) async fn delete_tombstones(&self, table: &Table, tombstones: &[Row]) -> Result<(), SinkError> {
        let (layout, client) = (self.layout(table).await?, self.client.within(SCAN_TIME.max(self.options.timeout)));
        for tombstones in tombstones.chunks(PURGED_AT_ONCE) {
            let stored = self.read_versions(&layout, tombstones.iter().map(|row| &row.id).collect()).await?;
            let unchanged = tombstones.iter().filter_map(|row| {
                let stored =
                    stored.get(&row.id).filter(|it| it.state != State::LIVE && it.bookkeeping == row.bookkeeping)?;
                Some((literal(row.id.as_str()), stored.version.to_sql()))
            });
            let (ids, versions): (Vec<_>, Vec<_>) = unchanged.unzip();
            if ids.is_empty() {
                continue;
            }
            let (ids, versions) = (quote::list(ids), quote::list(versions));
            for reaches in ["<", "<="] {
                let is_old = format!("{VERSION} {reaches} arrayElement([{versions}], indexOf([{ids}], {ID}))");
                client.change(&format!("DELETE FROM {} WHERE {ID} IN ({ids}) AND {is_old}", layout.rows)).await?;
            }
        }
        Ok(())
    }
}
