//! How a row lies in its table: as an `id` and a `doc` with any typed columns beside them, or as one typed column for
//! each of a SQL source's.
//!
//! Typed values travel as text, in the form that the database reads and writes. A base that is read back stays in
//! that form, so that a value which an update did not send is written again exactly.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use deltaline_apply::sink::{Column, RowWrite, SinkError, Table};
use deltaline_envelope::{ColumnType, Document, Id};
use serde_json::value::RawValue;

use super::connection::{Batch, Values};
use super::schema::quote;
use super::{Cells, Dialect};

pub(super) struct Shape<'a> {
    dialect: &'a Dialect,
    table: &'a Table,
    /// Empty for documents.
    key: Vec<&'a Column>,
    others: Vec<&'a Column>,
}

impl<'a> Shape<'a> {
    pub(super) fn of(dialect: &'a Dialect, table: &'a Table) -> Self {
        let key =
            table.key.iter().filter_map(|name| table.columns.iter().find(|column| column.name == *name)).collect();
        // A column without a native type is one that the database computes.
        let others = table.columns.iter().filter(|it| !table.key.contains(&it.name) && it.native.is_some()).collect();
        Self { dialect, table, key, others }
    }

    fn is_typed(&self) -> bool {
        !self.table.key.is_empty()
    }

    /// The key's columns, and for each the expression of its value in the batch.
    pub(super) fn key(&self) -> Vec<(String, String)> {
        if self.is_typed() { self.expressions(&self.key, "k") } else { vec![("id".into(), "u.id".into())] }
    }

    /// The same for all other columns.
    pub(super) fn values(&self) -> Vec<(String, String)> {
        let mut values = self.expressions(&self.others, "v");
        values.extend((!self.is_typed()).then(|| ("doc".into(), format!("CAST(u.doc AS {})", self.dialect.json_type))));
        values.push(("_deltaline".into(), "u.bookkeeping".into()));
        values
    }

    fn expressions(&self, columns: &[&Column], prefix: &str) -> Vec<(String, String)> {
        let expression = |(index, column): (usize, &&Column)| match column.kind {
            // Another worker may have given it a type since.
            ColumnType::Unknown => (quote(&column.name), "NULL".into()),
            _ => (quote(&column.name), (self.dialect.columns.from_text)(&format!("u.{prefix}{index}"), column)),
        };
        columns.iter().enumerate().map(expression).collect()
    }

    /// The condition that joins the table, as `t`, to the batch.
    pub(super) fn join(&self) -> String {
        self.key().iter().map(|(column, value)| format!("t.{column} = {value}")).collect::<Vec<_>>().join(" AND ")
    }

    /// What to select from `t` for [`Shape::read`].
    pub(super) fn selection(&self) -> Vec<String> {
        let as_text = |column: &&Column| (self.dialect.columns.to_text)(&format!("t.{}", quote(&column.name)), column);
        if self.is_typed() { self.others.iter().map(as_text).collect() } else { vec!["CAST(t.doc AS text)".into()] }
    }

    /// The document in the cells from `first` on.
    pub(super) fn read(&self, row: &dyn Cells, first: usize) -> Result<Document, SinkError> {
        let text = &self.dialect.text;
        if !self.is_typed() {
            return Ok(Document::from_stored(&(text.load_json)(row.text(first)?)));
        }
        let mut fields = serde_json::Map::new();
        for (index, column) in (first..).zip(&self.others) {
            let load = if column.kind == ColumnType::Json { text.load_json } else { text.load };
            fields.insert(column.name.clone(), row.optional_text(index)?.map(load).into());
        }
        Ok(Document::from_stored(&serde_json::Value::Object(fields).to_string()))
    }

    /// A batch of `target`, `id`, and the key's values.
    pub(super) fn keys<'b>(&self, ids: impl ExactSizeIterator<Item = &'b Id> + Clone) -> Result<Batch<'b>, SinkError>
    where
        'a: 'b,
    {
        let stored = ids.clone().map(|id| (self.dialect.text.store)(id.as_str())).collect();
        let mut batch =
            Batch::of(ids.len(), [("target", Values::Constant(&self.table.name)), ("id", Values::Text(stored))]);
        if self.is_typed() {
            self.add_cells(&mut batch, "k", &self.key, ids, |id, cells| {
                let values = id.key_values(self.key.len());
                let values: Vec<&RawValue> = serde_json::from_str(&values).ok()?;
                self.key
                    .iter()
                    .zip(values)
                    .try_for_each(|(column, value)| self.cell(value, &column.kind).map(|it| cells.push(it)))
            })?;
        }
        Ok(batch)
    }

    /// Adds the columns that [`Shape::values`] names, but for the bookkeeping.
    pub(super) fn add_values<'b>(&self, batch: &mut Batch<'b>, writes: &[&'b RowWrite]) -> Result<(), SinkError> {
        let doc = |write: &'b RowWrite| write.row.doc.as_ref().map_or("{}", Document::as_str);
        if !self.is_typed() {
            batch.add(
                "doc",
                Values::Text(writes.iter().map(|write| (self.dialect.text.store_json)(doc(write))).collect()),
            );
        }
        if self.others.is_empty() {
            return Ok(());
        }
        self.add_cells(batch, "v", &self.others, writes.iter(), |write, cells| {
            let doc = write.values.as_ref().map_or(if self.is_typed() { doc(write) } else { "{}" }, Document::as_str);
            let fields: HashMap<Cow<'_, str>, &RawValue, foldhash::fast::RandomState> =
                serde_json::from_str(doc).ok()?;
            let value = |column: &Column| fields.get(column.name.as_str()).copied().unwrap_or(RawValue::NULL);
            self.others.iter().try_for_each(|column| self.cell(value(column), &column.kind).map(|it| cells.push(it)))
        })
    }

    fn add_cells<T>(
        &self,
        batch: &mut Batch<'_>,
        prefix: &str,
        columns: &[&Column],
        rows: impl Iterator<Item = T>,
        mut cells_of: impl FnMut(T, &mut Vec<Option<String>>) -> Option<()>,
    ) -> Result<(), SinkError> {
        let (mut values, mut cells) = (vec![Vec::with_capacity(batch.rows); columns.len()], Vec::new());
        for row in rows {
            let is_whole = cells_of(row, &mut cells).is_some() && cells.len() == columns.len();
            is_whole
                .then_some(())
                .ok_or_else(|| SinkError::Rejected("a value does not have the form of its column's type".into()))?;
            values.iter_mut().zip(cells.drain(..)).for_each(|(column, cell)| column.push(cell));
        }
        values
            .into_iter()
            .enumerate()
            .for_each(|(index, column)| batch.add(format!("{prefix}{index}"), Values::Nullable(column)));
        Ok(())
    }

    /// A value as the database's text. The outer `None` is a value of the wrong form, the inner one null.
    fn cell(&self, value: &RawValue, kind: &ColumnType) -> Option<Option<String>> {
        let Dialect { text: rule, columns: dialect, .. } = self.dialect;
        let json = value.get();
        let text = match (json.as_bytes().first()?, kind) {
            (b'n', _) => return Some(None),
            (b't', _) => "1".into(),
            (b'f', _) => "0".into(),
            (b'[', ColumnType::Array(element)) if dialect.has_arrays => {
                let item = |item: &RawValue| {
                    let quoted = |text: String| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
                    Some(self.cell(item, element)?.map_or("NULL".into(), quoted))
                };
                let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
                format!("{{{}}}", items.into_iter().map(item).collect::<Option<Vec<_>>>()?.join(","))
            }
            (b'"', kind) => {
                let text: String = serde_json::from_str(json).ok()?;
                match kind {
                    ColumnType::Bytes if !text.starts_with(r"\x") => {
                        format!(r"\x{}", hex::encode(BASE64_STANDARD.decode(text).ok()?))
                    }
                    ColumnType::Date | ColumnType::Timestamp(_) | ColumnType::TimestampWithZone => (dialect.date)(text),
                    ColumnType::Json => (rule.store_json)(&text).into_owned(),
                    _ => (rule.store)(&text).into_owned(),
                }
            }
            _ => (rule.store_json)(json).into_owned(),
        };
        Some(Some(text))
    }
}
