//! Entries, and the nearest that ClickHouse comes to a conditional write of them.
//!
//! A writer reads an entry's *sequence*, which counts its writes and removals, and inserts the next. The higher
//! sequence is kept, and of two equal ones the first to reach the server, by the server's clock. Then the writer reads
//! again, and has a conflict unless what is kept is its own. So however long a worker stalls, its write cannot lower
//! an entry. Only two inserts that overlap inside the server can both be taken for the first.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use deltaline_apply::sink::{Commit, Entry, SinkError, Table};

use super::ClickHouseSink;
use super::binary::Block;
use super::layout::rows_name;
use super::quote::{self, literal};
use super::schema::ENTRY_VERSIONS;

/// Entries are few, so planning and starting threads would be most of a query's work.
const SMALL: &str = "SETTINGS max_threads = 1, optimize_move_to_prewhere = 0";

/// What is stored of some entries, but for their values.
pub(super) struct Heads {
    incarnation: u64,
    heads: HashMap<String, Head>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Head {
    /// `None` unless it exists.
    pub(super) revision: Option<u64>,
    pub(super) sequence: u64,
    /// Tells one insert from every other.
    writer: u64,
}

impl Heads {
    pub(super) fn get(&self, name: &str) -> Head {
        self.heads.get(name).copied().unwrap_or_default()
    }

    /// Whether every entry is as the commit expects.
    pub(super) fn allow(&self, commit: &Commit) -> bool {
        commit.entries.iter().all(|write| {
            let name = &write.entry.name;
            write.replaces == self.get(name).revision.filter(|_| !commit.removed.contains(name))
        })
    }
}

pub(super) fn random() -> u64 {
    RandomState::new().hash_one(std::time::SystemTime::now())
}

pub(super) fn names(commit: &Commit) -> impl Iterator<Item = &str> {
    commit.entries.iter().map(|write| &write.entry.name).chain(&commit.removed).map(String::as_str)
}

impl ClickHouseSink {
    /// A table that does not exist has one too, for the entries that are written before it is opened.
    fn incarnation(&self, table: &Table) -> String {
        format!(
            "assumeNotNull((SELECT cityHash64(any(comment)) FROM system.tables WHERE database = {} AND name = {}))",
            literal(self.options.database_of(table)),
            literal(&rows_name(table))
        )
    }

    /// What follows `FROM` in a query of the table's entries.
    fn entries_of(&self, table: &Table) -> String {
        let (versions, target) = (self.options.own(ENTRY_VERSIONS), literal(&self.options.target(table)));
        format!("{versions} FINAL WHERE target = {target} AND incarnation = {}", self.incarnation(table))
    }

    pub(super) async fn has_entries(&self, table: &Table) -> Result<bool, SinkError> {
        self.client.finds(&self.entries_of(table)).await
    }

    pub(super) async fn read_entries(&self, table: &Table, names: &[String]) -> Result<Vec<Entry>, SinkError> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let (from, names) = (self.entries_of(table), quote::list(names.iter().map(|name| literal(name))));
        let sql = format!("SELECT name, revision, value FROM {from} AND name IN ({names}) AND NOT removed {SMALL}");
        self.client
            .select(&sql, |row| {
                Ok(Entry { name: row.text()?.into(), revision: row.number()?, value: row.text()?.into() })
            })
            .await
    }

    pub(super) async fn read_heads(&self, table: &Table, names: &[&str]) -> Result<Heads, SinkError> {
        // The row without a name brings the incarnation, also where no entry exists.
        let sql = format!(
            "SELECT name, revision, removed, sequence, writer FROM {} AND name IN ({}) {SMALL} \
             UNION ALL SELECT '', 0, 0, 0, {}",
            self.entries_of(table),
            quote::list(names.iter().map(|name| literal(name))),
            self.incarnation(table)
        );
        let heads = self.client.select(&sql, |row| {
            let (name, revision, exists) = (row.text()?.to_owned(), row.number()?, row.byte()? == 0);
            Ok((name, Head { revision: exists.then_some(revision), sequence: row.number()?, writer: row.number()? }))
        });
        let mut heads: HashMap<_, _> = heads.await?.into_iter().collect();
        let incarnation = heads.remove("").map(|head| head.writer);
        let incarnation =
            incarnation.ok_or_else(|| SinkError::Unavailable("ClickHouse's answer was cut short".into()))?;
        Ok(Heads { incarnation, heads })
    }

    /// Writes and removes the commit's entries in one insert, and gives [`SinkError::Conflict`] if another worker has
    /// written any of them since `before` was read.
    pub(super) async fn write_entries(&self, table: &Table, commit: &Commit, before: &Heads) -> Result<(), SinkError> {
        let mut changes: HashMap<&str, Option<&Entry>> = HashMap::new();
        changes
            .extend(commit.removed.iter().filter(|name| before.get(name).revision.is_some()).map(|it| (&**it, None)));
        // A write that keeps its revision only checks it.
        let writes = commit.entries.iter().filter(|write| write.replaces != Some(write.entry.revision));
        changes.extend(writes.map(|write| (&*write.entry.name, Some(&write.entry))));

        let mut block = Block::new([
            ("target", "String"),
            ("incarnation", "UInt64"),
            ("name", "String"),
            ("revision", "UInt64"),
            ("value", "String"),
            ("removed", "UInt8"),
            ("sequence", "UInt64"),
            ("writer", "UInt64"),
        ]);
        let (target, writer) = (self.options.target(table), random());
        for (name, entry) in &changes {
            let (revision, value) = entry.map_or((0, ""), |entry| (entry.revision, &entry.value));
            block.row().string(&target).number(before.incarnation).string(name).number(revision).string(value);
            block.cells.byte(entry.is_none().into()).number(before.get(name).sequence + 1).number(writer);
        }
        self.client.insert(&self.options.own(ENTRY_VERSIONS), block).await?;

        let names: Vec<_> = commit.entries.iter().map(|write| write.entry.name.as_str()).collect();
        if names.is_empty() || changes.is_empty() && commit.rows.is_empty() {
            return Ok(());
        }
        let after = self.read_heads(table, &names).await?;
        let stands = |name: &&str| match changes.contains_key(name) {
            true => after.get(name).writer == writer,
            false => after.get(name) == before.get(name),
        };
        if names.iter().all(stands) { Ok(()) } else { Err(SinkError::Conflict) }
    }
}
