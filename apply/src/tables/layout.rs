//! Keeps a table's columns in step with those of its SQL source.
//!
//! Debezium sends no event for DDL, and rows of different keys arrive in any order. So each column is remembered with
//! the source time at which it was seen: a later row that lacks it shows that it is gone, and an earlier one does not.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltaline_envelope::{ColumnType, Namespace, Op, RowEvent, Types};
use serde::{Deserialize, Serialize};

use super::Owner;
use crate::Error;
use crate::context::Context;
use crate::shaping::DELETED_AT;
use crate::sink::{Column, Table};

const ENTRY: &str = "columns";

pub(super) struct Layout {
    /// With the columns that the source has had and the sink has. The user's own columns are left alone.
    pub(super) table: Arc<Table>,
    pub(super) types: Types,
    /// Each column's lifetime, and whether the sink knows its type.
    columns: foldhash::HashMap<String, (Lifetime, bool)>,
    live: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Lifetime {
    seen: i64,
    gone: Option<i64>,
}

type Lifetimes = BTreeMap<String, Lifetime>;

impl Lifetime {
    fn is_over_after(self, time: i64) -> bool {
        self.gone.is_some_and(|gone| time <= gone)
    }

    /// A flattened record may have no time at all. Then the order of arrival must do.
    fn is_missed_at(self, time: i64) -> bool {
        self.gone.is_none() && (self.seen < time || time == 0)
    }
}

fn time_of(event: &RowEvent<'_>) -> i64 {
    event
        .stamp
        .stock
        .map(|stock| stock.source_ms)
        .filter(|&time| time != 0)
        .unwrap_or(event.stamp.position.offset() as i64)
}

/// The sink's types, under those of the config.
fn types(context: &Context, namespace: &Namespace, in_sink: &[Column]) -> Types {
    let configured = context.config.tables.get(namespace).into_iter().flat_map(|table| table.types.clone());
    in_sink.iter().map(|column| (column.name.clone(), column.kind.clone().into())).chain(configured).collect()
}

impl Layout {
    /// The least table that can hold the event's row.
    pub(super) fn of_key(context: &Context, event: &RowEvent<'_>) -> Table {
        let mut table = context.table(&event.namespace);
        if context.has_columns() {
            let types = types(context, &event.namespace, &[]);
            table.columns = event.key_columns(&types).map(|(name, kind)| Column::new(name, kind)).collect();
            table.key = event.key_names().map(String::from).collect();
        }
        table
    }

    pub(super) async fn load(context: &Context, owner: &Owner) -> Result<Self, Error> {
        let mut table = context.table(&owner.namespace);
        if context.has_columns() {
            table.key.clone_from(&owner.key);
        }
        table.columns = context.shaping(&owner.namespace).columns(!table.key.is_empty());
        let in_sink = context.store.call(|sink| sink.open(&table)).await?.columns;
        let lifetimes = context.store.load_one(&table, ENTRY).await?.value;
        Ok(Self::new(context, owner, table, in_sink, &lifetimes))
    }

    fn new(context: &Context, owner: &Owner, mut table: Table, in_sink: Vec<Column>, lifetimes: &Lifetimes) -> Self {
        let types = types(context, &owner.namespace, if table.key.is_empty() { &[] } else { &in_sink });
        let computed = context.shaping(&owner.namespace).columns(!table.key.is_empty());
        table.columns = in_sink
            .into_iter()
            .filter(|it| {
                lifetimes.contains_key(&it.name)
                    || table.key.contains(&it.name)
                    || computed.iter().any(|own| own.name == it.name)
            })
            .collect();
        let mut columns = foldhash::HashMap::default();
        for (name, &lifetime) in lifetimes {
            let in_sink = table.columns.iter().find(|column| column.name == *name);
            // What is left out here sends the next row through `extend`, which adds the column or stops.
            if in_sink.is_some() == lifetime.gone.is_none() || in_sink.is_some() && context.config.keep_dropped_columns
            {
                columns
                    .insert(name.clone(), (lifetime, in_sink.is_some_and(|column| column.kind != ColumnType::Unknown)));
            }
        }
        let live = if columns.len() == lifetimes.len() {
            lifetimes.values().filter(|it| it.gone.is_none()).count()
        } else {
            usize::MAX
        };
        Self { table: Arc::new(table), types, columns, live }
    }

    /// Whether the event tells nothing new about the columns.
    pub(super) fn fits(&self, event: &RowEvent<'_>) -> bool {
        let (time, mut present) = (time_of(event), 0);
        for (name, shows_type) in event.column_names() {
            match self.columns.get(name) {
                Some((lifetime, _)) if lifetime.is_over_after(time) => {}
                Some((Lifetime { gone: None, .. }, has_type)) if *has_type || !shows_type => present += 1,
                _ => return false,
            }
        }
        let is_missed = |(name, (lifetime, _)): (&String, &(Lifetime, bool))| {
            lifetime.is_missed_at(time) && event.column_names().all(|(sent, _)| sent != name)
        };
        event.op == Op::Delete || present == self.live || self.live != usize::MAX && !self.columns.iter().any(is_missed)
    }

    /// Adds the event's new columns to the table, and stops at one that has vanished.
    pub(super) async fn extend(context: &Context, owner: &Owner, event: &RowEvent<'_>) -> Result<Self, Error> {
        let (store, time, name) = (&context.store, time_of(event), context.table(&owner.namespace).full_name());
        let mut table = Table { key: owner.key.clone(), ..context.table(&owner.namespace) };
        loop {
            table.columns.clear();
            let mut in_sink = store.call(|sink| sink.open(&table)).await?.columns;
            let stored = store.load_one::<Lifetimes>(&table, ENTRY).await?;
            let (mut lifetimes, types) = (stored.value.clone(), types(context, &owner.namespace, &in_sink));
            let is_established =
                in_sink.iter().filter(|it| it.name != DELETED_AT).count() > owner.key.len() || !lifetimes.is_empty();
            for (column, lifetime) in &mut lifetimes {
                if lifetime.is_missed_at(time) && event.column_names().all(|(sent, _)| sent != column) {
                    lifetime.gone = Some(time);
                }
            }
            for (column, kind) in event.columns(&types) {
                let lifetime = lifetimes.entry(column.into()).or_insert(Lifetime { seen: time, gone: None });
                if lifetime.is_over_after(time) {
                    continue;
                } else if lifetime.gone.is_some() {
                    *lifetime = Lifetime { seen: time, gone: None };
                }
                if is_established && context.config.refuse_new_columns && !in_sink.iter().any(|it| it.name == column) {
                    return Err(Error::NewColumn { table: name, column: column.into() });
                }
                table.columns.push(Column::new(column, kind));
            }
            in_sink = store.call(|sink| sink.open(&table)).await?.columns;
            if !store.save(&table, vec![stored.replace(ENTRY.into(), lifetimes.clone()).0]).await? {
                continue;
            }
            let is_gone =
                |column: &&Column| lifetimes.get(&column.name).is_some_and(|lifetime| lifetime.gone.is_some());
            return match in_sink.iter().find(is_gone) {
                Some(column) if !context.config.keep_dropped_columns => {
                    Err(Error::DroppedColumn { table: name, column: column.name.clone() })
                }
                _ => Ok(Self::new(context, owner, table, in_sink, &lifetimes)),
            };
        }
    }
}
