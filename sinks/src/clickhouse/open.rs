//! Creates a table and its view, and adds columns.
//!
//! Several workers may do so at once, and any may die on the way. So each step is safe to repeat, and none clears
//! anything: entries belong to one *incarnation* of a table, which is a hash of the comment that it was made with.

use std::sync::Arc;

use deltaline_apply::sink::{Column, Opened, SinkError, Table};
use deltaline_envelope::ColumnType;
use serde_json::{Value, json};

use super::layout::{
    DOC, Description, ID, IS_OUR_VIEW, KEY, Layout, OWN_COLUMNS, PREFIX, ROWS_PREFIX, STATE, STORED_AT, State, Typed,
    UNTYPED_PREFIX, VERSION, View, rows_name,
};
use super::quote::{self, literal, qualified};
use super::sweep::Among;
use super::types::{Native, kind_name};
use super::{ClickHouseSink, entries, keys, schema};

/// ClickHouse names a dropped table's file after its database and itself, and that must fit the file system.
const NAME_BYTES: usize = 213;

/// A base is found by reading its whole granule, so these are far smaller than the usual 8,192 rows.
const GRANULE_ROWS: usize = 128;

/// How often the table is looked at before other workers' changes to it are left to settle.
const ROUNDS: usize = 12;

const NOT_OURS: &str = "belongs to a table that Deltaline did not create";

impl ClickHouseSink {
    pub(super) async fn list_tables(&self) -> Result<Vec<Table>, SinkError> {
        let sql = format!(
            "SELECT database, substring(name, {}), comment FROM system.tables WHERE startsWith(name, '{ROWS_PREFIX}') \
             AND (database = {1} OR JSONExtractString(comment, 'home') = {1}) ORDER BY database, name",
            ROWS_PREFIX.len() + 1,
            literal(&self.options.database)
        );
        let found = self.client.select(&sql, |row| {
            let (database, mut table) = (row.text()?, Table::named(row.text()?));
            let home = serde_json::from_str::<Value>(row.text()?).unwrap_or_default()["home"].clone();
            table.schema = home.is_string().then(|| database.into());
            Ok((home == self.home(&table)).then_some(table))
        });
        let mut tables: Vec<_> = found.await?.into_iter().flatten().collect();
        let databases = tables.iter().map(|table| self.options.database_of(table)).chain([&*self.options.database]);
        let databases = quote::list(databases.map(literal));
        let sql = format!("SELECT database, name FROM system.tables WHERE database IN ({databases}) AND {IS_OUR_VIEW}");
        let views = self.client.select(&sql, |row| Ok(qualified(row.text()?, row.text()?))).await?;
        tables.retain(|table| views.contains(&qualified(self.options.database_of(table), &table.name)));
        // The settings may name the sink's own database as a schema, or leave it out.
        let spellings = |table: Table| {
            let mut in_full = table.clone();
            in_full.schema = Some(self.options.database_of(&table).into());
            table.schema.is_none().then_some(table).into_iter().chain([in_full])
        };
        Ok(tables.into_iter().flat_map(spellings).collect())
    }

    pub(super) async fn open_table(&self, table: &Table) -> Result<Opened, SinkError> {
        self.check_names(table)?;
        let is_first = !self.known().layouts.contains_key(&self.options.place(table));
        let layout = self.settle(table).await?;
        if is_first && !self.is_attached {
            // A worker may have died between a write and its undoing.
            self.remove_below_floors(table, Among::Committed).await?;
        }
        let has_rows = self.client.finds(&format!("{} FINAL WHERE {STATE} = {}", layout.rows, State::LIVE)).await?;
        Ok(Opened { has_rows, columns: layout.columns.iter().map(|column| column.describe(&self.years)).collect() })
    }

    /// Makes the checks of [`Self::open_table`] and none of its changes, and says whether the table exists.
    pub(super) async fn check_table(&self, table: &Table) -> Result<bool, SinkError> {
        self.check_names(table)?;
        match self.describe(table).await? {
            Description { has_view: Some(false), .. } => Err(unusable(table, NOT_OURS)),
            Description { has_view: Some(true), layout: Some(layout), .. } => {
                self.check_shape(table, &layout).map(|()| true)
            }
            _ => ["order_by", "partition_by"]
                .iter()
                .try_for_each(|it| keys::terms(&self.options, it, table).map(drop))
                .map(|()| false),
        }
    }

    /// Takes one step at a time until nothing is left to do. So a view that was replaced by a worker which had not
    /// seen another's new column is put right again.
    async fn settle(&self, table: &Table) -> Result<Arc<Layout>, SinkError> {
        let mut was_missing = false;
        for _ in 0..ROUNDS {
            let Description { has_view, shown, layout } = self.describe(table).await?;
            if has_view == Some(false) {
                return Err(unusable(table, NOT_OURS));
            }
            let Some(layout) = layout else {
                self.create(table).await?;
                was_missing = true;
                continue;
            };
            if has_view.is_none() && !was_missing && self.set_aside_if_dropped(table, &layout).await? {
                continue;
            }
            self.check_shape(table, &layout)?;
            if !self.add_columns(table, &layout).await? && !self.replace_view(table, &layout, &shown).await? {
                return Ok(layout);
            }
        }
        Err(SinkError::Unavailable(format!("the columns of {:?} keep changing", table.full_name())))
    }

    fn check_names(&self, table: &Table) -> Result<(), SinkError> {
        let on_disk =
            |name: &str| name.bytes().map(|it| if it.is_ascii_alphanumeric() || it == b'_' { 1 } else { 3 }).sum();
        let (database, rows): (usize, usize) = (on_disk(self.options.database_of(table)), on_disk(&rows_name(table)));
        if table.name.is_empty() || table.name.starts_with(PREFIX) || database == 0 {
            return Err(unusable(table, "cannot be used"));
        } else if database + rows > NAME_BYTES {
            return Err(unusable(table, "is too long for ClickHouse's file names"));
        }
        let is_taken = |name: &str| {
            name.is_empty() || name.starts_with(PREFIX) || table.key.is_empty() && matches!(name, "id" | "doc")
        };
        match table.columns.iter().find(|column| is_taken(&column.name)) {
            Some(Column { name, .. }) => Err(SinkError::Fatal(format!(
                "the column name {name:?} cannot be used in {:?}; rename or exclude the column",
                table.full_name()
            ))),
            None => Ok(()),
        }
    }

    /// The database that has the entries of a table that is in another.
    fn home(&self, table: &Table) -> Value {
        let own = self.options.database.as_str();
        (self.options.database_of(table) != own).then_some(own).into()
    }

    async fn create(&self, table: &Table) -> Result<(), SinkError> {
        let options = &self.options;
        if let Some(name) = table.key.iter().find(|name| table.columns.iter().all(|column| column.name != **name)) {
            let table = table.full_name();
            return Err(SinkError::Fatal(format!("{table:?} is gone, with its key {name:?}; start the worker again")));
        }
        let order_by = keys::terms(options, "order_by", table)?.unwrap_or_default();
        let partition_by = keys::terms(options, "partition_by", table)?.unwrap_or_default();
        let identity = table.key.iter().map(|name| quote::name(name)).chain([ID.into()]);
        let sorting = quote::list(order_by.iter().cloned().chain(identity.filter(|name| !order_by.contains(name))));
        let partitioning = match &partition_by[..] {
            [] => String::new(),
            terms => format!("PARTITION BY ({})", terms.join(", ")),
        };
        let made = json!({
            "format": 1, "made": format!("{:016x}", entries::random()), "home": self.home(table), "key": table.key,
            "order_by": order_by, "partition_by": partition_by,
        });
        let own = OWN_COLUMNS.iter().map(|(name, sql)| format!("{name} {sql}"));
        let typed = table.columns.iter().map(|column| definition(column, table.key.contains(&column.name)));
        if let Some(database) = &table.schema {
            schema::prepare_other(&self.client, options, database).await?;
        }
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {}{} ({}, {STORED_AT} DateTime64(3, 'UTC') DEFAULT now64(3), \
             INDEX _deltaline_incomplete notEmpty({KEY}) TYPE minmax GRANULARITY 64) {} {partitioning} \
             ORDER BY ({sorting}) SETTINGS index_granularity = {GRANULE_ROWS}, {} COMMENT {}",
            qualified(options.database_of(table), &rows_name(table)),
            options.on_cluster(),
            quote::list(typed.chain(own)),
            options.engine(VERSION),
            options.durability(),
            literal(&made.to_string())
        );
        self.client.define(&sql).await
    }

    /// Nothing is written before the view exists. So versions or entries without a view mean that the user dropped it,
    /// and the table starts over. The old versions keep a name of their own, which a second worker cannot take again.
    async fn set_aside_if_dropped(&self, table: &Table, layout: &Layout) -> Result<bool, SinkError> {
        let was_used = self.client.finds(&layout.rows).await? || self.has_entries(table).await?;
        if !was_used || self.describe(table).await?.has_view.is_some() {
            return Ok(was_used);
        }
        let aside = format!("{PREFIX}_dropped_{}", layout.made["made"].as_str().unwrap_or_default());
        let (aside, on_cluster) = (qualified(self.options.database_of(table), &aside), self.options.on_cluster());
        let renamed = self.client.define(&format!("RENAME TABLE {} TO {aside}{on_cluster}", layout.rows)).await;
        match renamed {
            Err(error) if self.describe(table).await?.layout.is_some_and(|now| now.made == layout.made) => Err(error),
            _ => Ok(true),
        }
    }

    fn check_shape(&self, table: &Table, layout: &Layout) -> Result<(), SinkError> {
        let (name, made) = (table.full_name(), &layout.made);
        if made["home"] != self.home(table) {
            return Err(unusable(table, "belongs to a sink with another database"));
        } else if made["key"] != json!(table.key) {
            return Err(unusable(table, "belongs to a table with another key"));
        }
        for option in ["order_by", "partition_by"] {
            if keys::terms(&self.options, option, table)?.is_some_and(|terms| made[option] != json!(terms)) {
                return Err(SinkError::Fatal(format!(
                    "{name:?} was created with the {option} {}, which cannot be changed; take the option out of the \
                     sink's URL, or drop the table and take a new snapshot",
                    made[option]
                )));
            }
        }
        match table.columns.iter().filter_map(|column| layout.column(&column.name)).find(|it| it.native.is_none()) {
            Some(Typed { name: column, sql, .. }) => Err(SinkError::Fatal(format!(
                "the column {column:?} of {name:?} is {sql}, which the sink cannot write; give it a type that \
                 docs/clickhouse.md lists"
            ))),
            None => Ok(()),
        }
    }

    /// Says whether any was missing.
    async fn add_columns(&self, table: &Table, layout: &Layout) -> Result<bool, SinkError> {
        let is_missing = |wanted: &&Column| {
            let gains_type = |found: &Typed| found.kind == ColumnType::Unknown && wanted.kind != ColumnType::Unknown;
            layout.column(&wanted.name).is_none_or(gains_type)
        };
        let missing = table.columns.iter().filter(is_missing);
        let actions =
            quote::list(missing.map(|column| format!("ADD COLUMN IF NOT EXISTS {}", definition(column, false))));
        if !actions.is_empty() {
            self.client.define(&format!("ALTER TABLE {}{} {actions}", layout.rows, self.options.on_cluster())).await?;
        }
        Ok(!actions.is_empty())
    }

    /// Says whether the view's columns differed from the table's.
    async fn replace_view(&self, table: &Table, layout: &Layout, shown: &View) -> Result<bool, SinkError> {
        let of_documents = [(ID.into(), "id", "String"), (DOC.into(), "doc", "String")];
        let typed =
            layout.columns.iter().map(|it| (stored_name(&it.name, &it.kind), it.name.as_str(), it.sql.as_str()));
        let wanted: Vec<_> = of_documents.into_iter().filter(|_| layout.key.is_empty()).chain(typed).collect();
        let database = self.options.database_of(table);
        let select = format!(
            "SELECT {} FROM {} FINAL WHERE {STATE} = {}",
            quote::list(wanted.iter().map(|(stored, name, _)| format!("{stored} AS {}", quote::name(name)))),
            layout.rows,
            State::LIVE
        );
        let columns = shown.columns.iter().map(|(name, sql)| (&**name, &**sql));
        // A column that has just become text has the name and the type that it had before.
        let untyped = |select: &str| select.matches(UNTYPED_PREFIX).count();
        if columns.eq(wanted.iter().map(|&(_, name, sql)| (name, sql))) && untyped(&select) == untyped(&shown.select) {
            return Ok(false);
        }
        let (view, on_cluster) = (qualified(database, &table.name), self.options.on_cluster());
        let sql = format!("CREATE OR REPLACE VIEW {view}{on_cluster} AS {select}");
        self.client.define(&sql).await.map(|()| true)
    }
}

fn stored_name(name: &str, kind: &ColumnType) -> String {
    quote::name(&format!("{}{name}", if *kind == ColumnType::Unknown { UNTYPED_PREFIX } else { "" }))
}

fn definition(Column { name, kind, .. }: &Column, is_key: bool) -> String {
    let (sql, comment) = (Native::of(kind).to_sql(), literal(&kind_name(kind)));
    match is_key {
        true => format!("{} {sql} COMMENT {comment}", quote::name(name)),
        false => format!("{} Nullable({sql}) COMMENT {comment}", stored_name(name, kind)),
    }
}

fn unusable(table: &Table, problem: &str) -> SinkError {
    SinkError::Fatal(format!("the table name {:?} {problem}; choose another in the config", table.full_name()))
}
