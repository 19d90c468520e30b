//! One commit, without a transaction: check the entries, write the rows, and only then write the entries.
//!
//! Wherever it is cut short, no lane claims a message whose rows are missing, so the worker can fold it again.

use std::sync::atomic::Ordering;

use deltaline_apply::sink::{Commit, Entry, EntryWrite, Row, RowWrite, SinkError, Table};

use super::bulk::{Expect, Outcome, Write};
use super::entries::Shelf;
use super::index::Index;
use super::names::document_id;
use super::removal::Floors;
use super::source::{self, Form};
use super::versions::Version;
use super::{ElasticsearchSink, lock, now_ms};

type Stored = Option<(Entry, Version)>;

/// A commit's entries, by what is done with them.
struct Entries<'a> {
    /// Removed and written, which is one write with no condition.
    overwritten: Vec<&'a EntryWrite>,
    conditional: Vec<&'a EntryWrite>,
    removed: Vec<&'a String>,
}

impl<'a> Entries<'a> {
    fn of(commit: &'a Commit) -> Self {
        let (overwritten, conditional): (Vec<&EntryWrite>, _) =
            commit.entries.iter().partition(|write| commit.removed.contains(&write.entry.name));
        let is_gone = |name: &&String| overwritten.iter().all(|write| write.entry.name != **name);
        Self { removed: commit.removed.iter().filter(is_gone).collect(), overwritten, conditional }
    }
}

fn are_as_expected(writes: &[&EntryWrite], stored: &[Stored]) -> bool {
    writes.iter().zip(stored).all(|(write, stored)| write.replaces == stored.as_ref().map(|(entry, _)| entry.revision))
}

impl ElasticsearchSink {
    /// A row that replaces another cannot outlive a sweep, since one of the two writes conflicts. A row that is created
    /// can: the sweep may have passed between the check and the write. Its lane's entry has changed then, so the commit
    /// fails, and takes back what it created below the new floor.
    pub(super) async fn write_commit(&self, table: &Table, commit: &Commit) -> Result<(), SinkError> {
        let (shelf, entries) = (self.shelf(table).await?, Entries::of(commit));
        let created: Vec<&Row> = commit.rows.iter().filter(|it| it.replaces.is_none()).map(|it| &it.row).collect();
        let names = Vec::from_iter(entries.conditional.iter().map(|write| write.entry.name.as_str()));
        let Some(first) = created.first() else {
            return self.write_in_order(table, commit, &shelf, &entries, shelf.read(names).await?).await;
        };
        // The floors are read first. A sweep that they show was decided in a lane's entry before, which is checked next.
        let index = self.index(table).await?;
        let (attempt, floors) = (index.fingerprint(first), Floors::read(&shelf).await?);
        let stored = shelf.read(names).await?;
        let floors = lock(&self.unsettled).entry(attempt).or_insert(floors).clone();
        let outcome = self.write_in_order(table, commit, &shelf, &entries, stored).await;
        match outcome {
            Ok(()) => {}
            Err(SinkError::Unavailable(_)) => return outcome,
            Err(SinkError::Fatal(_)) => {
                let _ = self.undo(&index, &created, &floors).await;
            }
            Err(_) => self.undo(&index, &created, &floors).await?,
        }
        lock(&self.unsettled).remove(&attempt);
        outcome
    }

    async fn write_in_order(
        &self,
        table: &Table,
        commit: &Commit,
        shelf: &Shelf<'_>,
        entries: &Entries<'_>,
        stored: Vec<Stored>,
    ) -> Result<(), SinkError> {
        ensure(are_as_expected(&entries.conditional, &stored))?;
        let (mut changed, mut unchanged) = (Vec::new(), Vec::new());
        for (&write, stored) in entries.conditional.iter().zip(&stored) {
            match stored {
                Some((entry, _)) if *entry == write.entry => unchanged.push(write),
                Some((_, version)) => changed.push((&write.entry, Expect::Exactly(*version))),
                None => changed.push((&write.entry, Expect::Nothing)),
            }
        }
        if !commit.rows.is_empty() {
            self.write_rows(table, &*self.index(table).await?, &commit.rows).await?;
        }
        // Writing these back would check them too, but would make workers that share a lane conflict for nothing.
        if commit.rows.iter().any(|write| write.replaces.is_none()) {
            let names = Vec::from_iter(unchanged.iter().map(|write| write.entry.name.as_str()));
            ensure(are_as_expected(&unchanged, &shelf.read(names).await?))?;
        }
        // What a lane refers to is stored before the lane says so, and removed only after it has ceased to.
        shelf.write(&Vec::from_iter(entries.overwritten.iter().map(|write| (&write.entry, Expect::Anything)))).await?;
        ensure(shelf.write(&changed).await?)?;
        shelf.remove(&entries.removed).await
    }

    async fn write_rows(&self, table: &Table, index: &Index, rows: &[RowWrite]) -> Result<(), SinkError> {
        let replaced: Vec<_> = rows.iter().filter_map(|write| write.replaces.as_ref()).collect();
        let (mut versions, now) = (self.versions_of(index, &replaced).await?.into_iter(), now_ms());
        let form = if index.alters_sources { Form::WithCopy } else { Form::Plain };
        let mut writes = Vec::with_capacity(rows.len());
        for row in rows {
            let expect = match row.replaces {
                Some(_) => Expect::Exactly(versions.next().flatten().ok_or(SinkError::Conflict)?),
                None => Expect::Nothing,
            };
            let source = source::encode(table, row, form, now)?;
            index.largest_source.fetch_max(source.len(), Ordering::Relaxed);
            let is_piped = index.has_pipeline && row.row.doc.is_some();
            writes.push(Write { is_piped, ..Write::new(document_id(&row.row.id), expect, Some(source)) });
        }
        let mut outcomes = self.client.bulk(&index.name, &writes).await?;

        let (mut refused, mut second, mut first_kind) = (Vec::new(), Vec::new(), None);
        for (at, (outcome, write)) in outcomes.iter().zip(writes).enumerate() {
            if let Outcome::Refused { kind, reason } = outcome {
                let source = source::encode(table, &rows[at], Form::Unindexed { kind, reason }, now)?;
                second.push(Write::new(write.id, write.expect, Some(source)));
                first_kind.get_or_insert_with(|| kind.clone());
                refused.push(at);
            }
        }
        let mut unindexed = 0;
        for (at, outcome) in refused.into_iter().zip(self.client.bulk(&index.name, &second).await?) {
            unindexed += u64::from(matches!(outcome, Outcome::Done(_)));
            outcomes[at] = outcome;
        }
        if let Some(kind) = first_kind.filter(|_| unindexed > 0) {
            index.warn_of_unindexed(unindexed, &kind);
        }

        let (mut verdict, mut known) = (Ok(()), lock(&self.versions));
        for (write, outcome) in rows.iter().zip(outcomes) {
            match outcome {
                Outcome::Done(Some(version)) => known.remember(index.fingerprint(&write.row), version),
                Outcome::Done(None) => {}
                Outcome::Conflict => verdict = Err(SinkError::Conflict),
                Outcome::Refused { kind, reason } => {
                    verdict = verdict.and(Err(SinkError::Rejected(format!("{kind}: {reason}"))));
                }
            }
        }
        verdict
    }
}

fn ensure(is_as_expected: bool) -> Result<(), SinkError> {
    is_as_expected.ok_or(SinkError::Conflict)
}
