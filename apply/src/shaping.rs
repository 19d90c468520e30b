//! What the user's settings make of a row on its way to any sink: hidden fields, typed columns and soft deletes.

use std::collections::BTreeMap;

use deltaline_envelope::{Cell, ColumnType, Document, Namespace, Redaction, Stamp, iso_date};
use serde_json::value::RawValue;

use crate::sink::{Column, Row, Table};
use crate::{Error, PathColumn, TableConfig};

/// The column that says when a row of a table with soft deletes was deleted.
pub(crate) const DELETED_AT: &str = "_deleted_at";

#[derive(Debug, Default)]
pub(crate) struct Shaping {
    pub(crate) redaction: Redaction,
    paths: BTreeMap<String, PathColumn>,
    pub(crate) soft_deletes: bool,
}

impl Shaping {
    /// Handlers have no table to shape, but hidden fields stay hidden from them too.
    pub(crate) fn new(config: Option<&TableConfig>, has_table: bool) -> Self {
        let Some(config) = config else { return Self::default() };
        Self {
            redaction: config.redaction(),
            paths: if has_table { config.columns.clone() } else { BTreeMap::new() },
            soft_deletes: has_table && config.soft_deletes,
        }
    }

    pub(crate) fn check(namespace: &Namespace, config: &TableConfig) -> Result<(), Error> {
        let refuse = |problem: String| Err(Error::Settings { namespace: namespace.clone(), problem });
        let is_path = |path: &String| !path.split('.').any(str::is_empty);
        for path in config.exclude.iter().chain(&config.mask) {
            if !is_path(path) {
                return refuse(format!("{path:?} is no path; write names joined by dots"));
            } else if path.split('.').any(|name| name.bytes().all(|byte| byte.is_ascii_digit())) {
                return refuse(format!(
                    "{path:?} has an index; leave it out, and the field is hidden in every element"
                ));
            } else if path.split('.').next() == Some("_id") {
                return refuse("_id cannot be hidden, since it names the row".into());
            }
        }
        for (name, PathColumn { path, kind }) in &config.columns {
            if ["id", "doc", DELETED_AT].contains(&name.to_lowercase().as_str()) || name.starts_with("_deltaline") {
                return refuse(format!("the column name {name:?} is taken; choose another"));
            } else if !is_path(path) || !kind.can_come_from_a_path() {
                return refuse(format!(
                    "the column {name:?} needs a path of names joined by dots, and a type that BSON has"
                ));
            }
        }
        Ok(())
    }

    /// The columns that the table has beyond those of its source.
    pub(crate) fn columns(&self, is_sql: bool) -> Vec<Column> {
        let paths = self.paths.iter().filter(|_| !is_sql).map(|(name, column)| Column::new(name, column.kind.clone()));
        paths.chain(self.soft_deletes.then(|| Column::new(DELETED_AT, ColumnType::TimestampWithZone))).collect()
    }

    pub(crate) fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    /// Changes whenever the rows that are stored already must be written again. Empty if there is nothing to apply.
    pub(crate) fn fingerprint(&self) -> Vec<String> {
        let paths = self.paths.iter().map(|(name, column)| format!("{name} from {}", column.path));
        paths
            .chain(self.redaction.0.iter().map(|(path, how)| format!("{how:?} {path}")))
            .chain(self.soft_deletes.then(|| "soft deletes".into()))
            .collect()
    }

    /// Keeps a deleted row in the table. `last` is its state before the deletes of this batch, if it had one.
    pub(crate) fn keep_deleted(&self, row: &mut Row, replaces: Option<&Row>, last: Option<(Document, Stamp)>) {
        if !self.soft_deletes || row.doc.is_some() {
            return;
        }
        let earlier = || replaces.and_then(|row| row.unshaped().cloned().zip(row.deleted_ms()));
        let at = |stamp: Stamp| match stamp.stock {
            Some(stock) if stock.source_ms > 0 => stock.source_ms,
            Some(_) => std::time::UNIX_EPOCH.elapsed().map_or(0, |now| now.as_millis() as i64),
            None => i64::from(stamp.position.time().seconds) * 1000,
        };
        if let Some((doc, deleted_ms)) = last.map(|(doc, stamp)| (doc, at(stamp))).or_else(earlier) {
            row.doc = Some(doc);
            row.bookkeeping.notes.get_or_insert_default().deleted_ms = Some(deleted_ms);
        }
    }

    /// The values of the table's computed columns. Counts those that do not fit, and are null.
    pub(crate) fn values(&self, table: &Table, row: &Row, misfits: &mut u64) -> Option<Document> {
        let doc = row.doc.as_ref().filter(|_| self.soft_deletes || self.has_paths())?;
        let mut values: BTreeMap<String, Box<RawValue>> =
            if table.key.is_empty() { BTreeMap::new() } else { doc.parse().ok()? };
        for column @ Column { name, kind, .. } in &table.columns {
            // The sink's type counts, since the user may have made the column.
            let cell = match self.paths.get(name) {
                Some(PathColumn { path, .. }) if table.key.is_empty() => kind.cell(doc, path),
                _ if name == DELETED_AT => Cell::Value(row.deleted_ms().map_or("null".into(), iso_date)),
                _ => continue,
            };
            match cell {
                Cell::Value(json) if !column.holds_year_of(&json) => *misfits += 1,
                Cell::Value(json) => values.extend(RawValue::from_string(json).ok().map(|json| (name.clone(), json))),
                Cell::Null => {}
                Cell::Misfit => *misfits += 1,
            }
        }
        serde_json::to_string(&values).ok().map(|json| Document::from_stored(&json))
    }
}
