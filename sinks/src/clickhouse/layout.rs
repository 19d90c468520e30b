//! How a table lies in ClickHouse, as the server describes it.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use deltaline_apply::sink::{Column, SinkError, Table};
use deltaline_envelope::{ColumnType, Id};
use serde_json::Value;
use serde_json::value::RawValue;

use super::ClickHouseSink;
use super::binary::{Cells, Reader};
use super::quote::{self, literal};
use super::types::Native;
use super::value::{self, Years};

/// What no name of the user's may begin with.
pub(super) const PREFIX: &str = "_deltaline";
/// Before a table's name, for the table that holds its rows' versions.
pub(super) const ROWS_PREFIX: &str = "_deltaline_rows_";
/// Before the name of a column that has no type yet. Adding the real column later needs no rewrite, and of two workers
/// that add it the first wins.
pub(super) const UNTYPED_PREFIX: &str = "_deltaline_untyped_";

pub(super) const ID: &str = "_deltaline_id";
pub(super) const VERSION: &str = "_deltaline_version";
pub(super) const STATE: &str = "_deltaline_state";
pub(super) const BOOKKEEPING: &str = "_deltaline";
pub(super) const DOC: &str = "_deltaline_doc";
/// The source's key while the row is incomplete, and otherwise empty.
pub(super) const KEY: &str = "_deltaline_key";
/// How many sweeps the table had had when the row's commit began.
pub(super) const SWEEPS: &str = "_deltaline_sweeps";
pub(super) const STORED_AT: &str = "_deltaline_stored_at";

/// The columns that every insert of rows begins with.
pub(super) const OWN_COLUMNS: [(&str, &str); 7] = [
    (ID, "String"),
    (VERSION, "UInt256"),
    (STATE, "UInt8"),
    (BOOKKEEPING, "String"),
    (DOC, "String"),
    (KEY, "String"),
    (SWEEPS, "UInt64"),
];

/// The values of [`STATE`]. The engine's own `is_deleted` is not used, since `FINAL` would then hide tombstones from
/// the worker too, and a merge with `CLEANUP` would remove them before their horizon is stored.
pub(super) struct State;

impl State {
    pub(super) const LIVE: u8 = 0;
    pub(super) const TOMBSTONE: u8 = 1;
    /// As if the key had no row.
    pub(super) const SWEPT: u8 = 2;
}

/// The condition on `system.tables` that tells the sink's views from the user's tables.
pub(super) const IS_OUR_VIEW: &str = "engine = 'View' AND position(as_select, '_deltaline_rows_') > 0";

#[derive(Default)]
pub(super) struct Description {
    /// `None` if nothing has the table's name, and otherwise whether that is the sink's view.
    pub(super) has_view: Option<bool>,
    pub(super) shown: View,
    /// `None` if the table of versions does not exist.
    pub(super) layout: Option<Arc<Layout>>,
}

#[derive(Default)]
pub(super) struct View {
    /// Its query, as the server writes it.
    pub(super) select: String,
    /// The names and types of its columns.
    pub(super) columns: Vec<(String, String)>,
}

pub(super) struct Layout {
    /// The table of versions, in SQL.
    pub(super) rows: String,
    /// What that table was made with, from its comment.
    pub(super) made: Value,
    pub(super) key: Vec<Typed>,
    /// In the table's order, the key's among them.
    pub(super) columns: Vec<Typed>,
}

#[derive(Clone)]
pub(super) struct Typed {
    pub(super) name: String,
    pub(super) kind: ColumnType,
    /// Its type, as the server writes it.
    pub(super) sql: String,
    /// `None` for a type that the user chose and the sink cannot write.
    pub(super) native: Option<Native>,
    pub(super) is_nullable: bool,
}

impl Typed {
    pub(super) fn describe(&self, years: &Years) -> Column {
        let mut column = Column::new(&self.name, self.kind.clone());
        column.native = Some(self.sql.clone());
        column.years = matches!(self.native, Some(Native::Date32 | Native::DateTime64(_))).then(|| years.clone());
        column
    }

    /// Writes a value that is given as JSON, or nothing if it does not fit.
    pub(super) fn push(&self, out: &mut Cells, json: &str, years: &Years) -> Result<(), SinkError> {
        let start = out.0.len();
        if self.is_nullable {
            out.byte((json == "null").into());
        }
        let fits = match json {
            "null" => self.is_nullable,
            _ => self.native.and_then(|native| value::push(out, json, native, &self.kind, years)).is_some(),
        };
        if !fits {
            out.0.truncate(start);
            let Self { name, sql, .. } = self;
            return Err(SinkError::Rejected(format!(
                "the column {name:?} is {sql}, which cannot hold its value exactly"
            )));
        }
        Ok(())
    }

    /// Writes null, or else the type's zero.
    pub(super) fn push_nothing(&self, out: &mut Cells) {
        match self.native.filter(|_| !self.is_nullable) {
            Some(native) => out.raw(&[0; 32][..value::width(native)]),
            None => out.byte(1),
        };
    }
}

impl Layout {
    pub(super) fn column(&self, name: &str) -> Option<&Typed> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Writes the key's columns, which come from the id alone so that all of a row's versions sort together. A value
    /// that does not fit is an error, and is written as zero all the same: such a key can still be marked incomplete.
    pub(super) fn push_key(&self, out: &mut Cells, id: &Id, years: &Years) -> Result<(), SinkError> {
        if self.key.is_empty() {
            return Ok(());
        }
        let (values, mut outcome) = (id.key_values(self.key.len()), Ok(()));
        let values: Vec<&RawValue> = serde_json::from_str(&values).unwrap_or_default();
        for (index, column) in self.key.iter().enumerate() {
            if let Err(error) = column.push(out, values.get(index).map_or("null", |value| value.get()), years) {
                column.push_nothing(out);
                outcome = Err(error);
            }
        }
        outcome
    }

    /// The columns that identify a row, in SQL.
    pub(super) fn identity(&self) -> String {
        quote::list(self.key.iter().map(|column| quote::name(&column.name)).chain([ID.into()]))
    }

    /// The condition that picks these rows by the table's index. They travel as one string of RowBinary, which the
    /// server reads much faster than a list of literals.
    pub(super) fn is_among<'a>(&self, ids: impl IntoIterator<Item = &'a Id>, years: &Years) -> String {
        let mut cells = Cells::default();
        for id in ids {
            let _ = self.push_key(&mut cells, id, years);
            cells.string(id.as_str());
        }
        let types = self.key.iter().map(|column| column.sql.as_str()).chain(["String"]);
        let structure = quote::list(types.enumerate().map(|(index, sql)| format!("k{index} {sql}")));
        format!(
            "({}) IN (SELECT * FROM format(RowBinary, {}, base64Decode('{}')))",
            self.identity(),
            literal(&structure),
            BASE64_STANDARD.encode(cells.0)
        )
    }
}

pub(super) fn rows_name(table: &Table) -> String {
    format!("{ROWS_PREFIX}{}", table.name)
}

impl ClickHouseSink {
    /// The layout as it was last seen, unless that lacks one of the table's columns.
    pub(super) async fn layout(&self, table: &Table) -> Result<Arc<Layout>, SinkError> {
        let is_enough = |layout: &Arc<Layout>| {
            table.columns.iter().all(|wanted| {
                let has_type = |found: &Typed| found.kind != ColumnType::Unknown || wanted.kind == ColumnType::Unknown;
                layout.column(&wanted.name).is_some_and(has_type)
            })
        };
        let known = self.known().layouts.get(&self.options.place(table)).cloned();
        match known.filter(is_enough) {
            Some(layout) => Ok(layout),
            None => self.describe(table).await?.layout.filter(is_enough).ok_or_else(|| {
                let name = table.full_name();
                SinkError::Fatal(format!(
                    "{name:?} was dropped or altered while the worker ran; start the worker again"
                ))
            }),
        }
    }

    /// Asks the server about the table of versions and the view, in one request.
    pub(super) async fn describe(&self, table: &Table) -> Result<Description, SinkError> {
        let (database, name) = (self.options.database_of(table), rows_name(table));
        let (rows, database) = (quote::qualified(database, &name), literal(database));
        let names = format!("({}, {})", literal(&name), literal(&table.name));
        let sql = format!(
            "SELECT toUInt64(0), name, as_select, toString({IS_OUR_VIEW}), comment FROM system.tables \
             WHERE database = {database} AND name IN {names} \
             UNION ALL SELECT position, table, name, type, comment FROM system.columns \
             WHERE database = {database} AND table IN {names} AND default_kind IN ('', 'DEFAULT')"
        );
        let read = |row: &mut Reader<'_>| {
            let (position, is_view) = (row.number()?, row.text()? == table.name);
            Ok((position, is_view, [row.text()?, row.text()?, row.text()?].map(String::from)))
        };
        let mut lines = self.client.select(&sql, read).await?;
        lines.sort_unstable();
        let (mut description, mut made, mut found) = (Description::default(), None, Vec::new());
        for (position, is_view, [name, sql, comment]) in lines {
            match (position, is_view) {
                (0, true) => (description.has_view, description.shown.select) = (Some(sql == "1"), name),
                (0, false) => made = Some(serde_json::from_str::<Value>(&comment).unwrap_or_default()),
                (_, true) => description.shown.columns.push((name, sql)),
                (_, false) => found.push(read_column(&name, &sql, &comment)),
            }
        }
        // The two system tables are not read at one instant, so a table that is just being created may be in only one.
        let Some(made) = made.filter(|_| !found.is_empty()) else { return Ok(description) };
        let mut columns = Vec::<Typed>::new();
        for column in found.into_iter().flatten() {
            match columns.iter_mut().find(|other| other.name == column.name) {
                Some(other) if other.kind == ColumnType::Unknown => *other = column,
                Some(_) => {}
                None => columns.push(column),
            }
        }
        let find = |name: &Value| columns.iter().find(|column| *name == column.name).cloned();
        let key = made["key"].as_array().filter(|_| made["format"] == 1).and_then(|key| key.iter().map(find).collect());
        let key = key.ok_or_else(|| {
            SinkError::Fatal(format!(
                "the comment or the key of {rows} was changed by hand or written by a later release; upgrade \
                 Deltaline, or drop that table and take a new snapshot"
            ))
        })?;
        let layout = Arc::new(Layout { rows, made, key, columns });
        self.known().layouts.insert(self.options.place(table), layout.clone());
        Ok(Description { layout: Some(layout), ..description })
    }
}

/// `None` for one of the sink's own.
fn read_column(name: &str, sql: &str, comment: &str) -> Option<Typed> {
    let (native, is_nullable) = Native::parse(sql).map_or((None, false), |(native, it)| (Some(native), it));
    let (name, kind) = match name.strip_prefix(UNTYPED_PREFIX) {
        Some(name) => (name, ColumnType::Unknown),
        None if name.starts_with(PREFIX) => return None,
        None => (name, comment.parse().unwrap_or(native.map_or(ColumnType::Text, Native::kind))),
    };
    Some(Typed { name: name.into(), kind, sql: sql.into(), native, is_nullable })
}
