//! One commit: check the entries, insert the rows, insert the entries, and check them again.

use std::borrow::Cow;
use std::collections::HashMap;

use deltaline_apply::sink::{Commit, RowWrite, SinkError, Table};
use deltaline_envelope::ColumnType;
use serde_json::value::RawValue;

use super::binary::{Block, Cells};
use super::layout::{Layout, OWN_COLUMNS, State, Typed};
use super::version::Version;
use super::{ClickHouseSink, entries, sweep};

impl ClickHouseSink {
    pub(super) async fn write(&self, table: &Table, commit: &Commit) -> Result<(), SinkError> {
        let outcome = self.attempt(table, commit).await;
        // A floor may have risen and been swept before the rows landed: those of this call, or of an earlier one that
        // was given up for lost.
        if matches!(outcome, Err(SinkError::Conflict)) && !commit.rows.is_empty() {
            self.remove_below_floors(table, sweep::Among::These(&commit.rows)).await?;
        }
        outcome
    }

    async fn attempt(&self, table: &Table, commit: &Commit) -> Result<(), SinkError> {
        let names: Vec<_> = entries::names(commit).chain([sweep::FLOORS]).collect();
        let before = self.read_heads(table, &names).await?;
        if !before.allow(commit) {
            return Err(SinkError::Conflict);
        }
        if !commit.rows.is_empty() {
            let layout = self.layout(table).await?;
            let versions = self.versions(table, &layout, &commit.rows).await?;
            let sweeps = before.get(sweep::FLOORS).revision.unwrap_or_default();
            self.client.insert(&layout.rows, self.encode(table, &layout, &commit.rows, &versions, sweeps)?).await?;
        }
        self.write_entries(table, commit, &before).await
    }

    /// A version for each write that is above the one that it replaces. That takes a read only in a table where some
    /// version is lifted, which this sink has noticed if so, since every base came through it.
    async fn versions(&self, table: &Table, layout: &Layout, writes: &[RowWrite]) -> Result<Vec<Version>, SinkError> {
        let natural = |write: &RowWrite| Version::natural(&write.row.bookkeeping);
        let falls = |write: &RowWrite| {
            write.replaces.as_ref().is_some_and(|old| Version::natural(&old.bookkeeping) >= natural(write))
        };
        if writes.iter().any(falls) {
            self.known().lifted.insert(self.options.place(table));
        } else if !self.known().lifted.contains(&self.options.place(table)) {
            return Ok(writes.iter().map(natural).collect());
        }
        let stored = self.read_versions(layout, writes.iter().map(|write| &write.row.id).collect()).await?;
        let version = |write: &RowWrite| {
            let stored = stored.get(&write.row.id);
            let visible = stored.filter(|stored| stored.state != State::SWEPT);
            match visible {
                // The same insert again.
                Some(stored) if stored.bookkeeping == write.row.bookkeeping => Ok(stored.version),
                _ if visible.map(|it| &it.bookkeeping) != write.replaces.as_ref().map(|it| &it.bookkeeping) => {
                    Err(SinkError::Conflict)
                }
                _ => Ok(stored.map_or(natural(write), |stored| stored.version.followed_by(&write.row.bookkeeping))),
            }
        };
        writes.iter().map(version).collect()
    }

    fn encode(
        &self,
        table: &Table,
        layout: &Layout,
        writes: &[RowWrite],
        versions: &[Version],
        sweeps: u64,
    ) -> Result<Block, SinkError> {
        let typed = table.columns.iter().filter(|it| it.kind != ColumnType::Unknown && !table.key.contains(&it.name));
        let others: Vec<_> = typed.filter_map(|column| layout.column(&column.name)).collect();
        let columns = layout.key.iter().chain(others.iter().copied()).map(|it| (it.name.as_str(), it.sql.as_str()));
        let mut block = Block::new(OWN_COLUMNS.into_iter().chain(columns));
        let docs = writes.iter().filter_map(|write| write.row.doc.as_ref());
        block.cells.0.reserve(docs.map(|doc| doc.as_str().len()).sum::<usize>() + 160 * writes.len());
        for (RowWrite { row, values, key, .. }, version) in writes.iter().zip(versions) {
            let out = block.row();
            out.string(row.id.as_str()).raw(version.to_le_bytes());
            out.byte(if row.doc.is_some() { State::LIVE } else { State::TOMBSTONE }).string(row.bookkeeping.to_bytes());
            out.string(row.doc.as_ref().map_or("", |doc| doc.as_str()));
            out.string(if row.bookkeeping.missed.is_some() { key.as_str() } else { "" }).number(sweeps);
            let key_fits = layout.push_key(out, &row.id, &self.years);
            let Some(doc) = &row.doc else {
                others.iter().for_each(|column| column.push_nothing(out));
                continue;
            };
            key_fits?;
            if !others.is_empty() {
                let fields = values.as_ref().or((!table.key.is_empty()).then_some(doc));
                self.push_fields(out, &others, fields.map_or("{}", |fields| fields.as_str()))?;
            }
        }
        Ok(block)
    }

    fn push_fields(&self, out: &mut Cells, columns: &[&Typed], object: &str) -> Result<(), SinkError> {
        let fields: HashMap<Cow<'_, str>, &RawValue, foldhash::fast::RandomState> = serde_json::from_str(object)
            .map_err(|_| SinkError::Rejected("the values of the row's columns are not a JSON object".into()))?;
        let value = |column: &Typed| fields.get(column.name.as_str()).map_or("null", |value| value.get());
        columns.iter().try_for_each(|column| column.push(out, value(column), &self.years))
    }
}
