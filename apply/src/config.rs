//! A worker's settings.

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroU32};
use std::time::Duration;

use deltaline_envelope::{ColumnSpec, ColumnType, Hide, Namespace, Options, Origin, Redaction};

use crate::Error;
use crate::sink::Table;
use crate::verify::Schedule;

/// A worker's settings. The defaults are safe.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Settings of single collections, by `DB.COLL` or `SCHEMA.TABLE`.
    pub tables: BTreeMap<Namespace, TableConfig>,
    /// The fields that make the key of a stock change that comes without one.
    pub key: Vec<String>,
    /// Whether a stock MongoDB update whose `after` has no `_id` is applied as a delta. Otherwise it is refused.
    pub partial_after: bool,
    /// Whether a column that is new upstream stops the worker. Otherwise it is added.
    pub refuse_new_columns: bool,
    /// Whether a column that has vanished upstream stays, and is set to null. Otherwise it stops the worker.
    pub keep_dropped_columns: bool,
    /// Other clusters whose snapshots may replace a table's rows. [`Error::OtherCluster`](crate::Error) names one.
    pub adopt: Vec<Origin>,
    /// How many batches are written at once. Each writer has lanes of its own.
    pub writers: NonZeroU8,
    /// The bound on cached bases. A sink whose bases cannot be cached gets larger batches for it.
    pub cache_bytes: u64,
    /// The bound on messages that are received and not yet committed. One larger message goes alone.
    pub queue_bytes: NonZeroU32,
    /// How long a lane's later messages wait for a missing one before that is a break. It must outlast a lease.
    pub gap_wait: Duration,
    /// How long a tombstone is kept. It must outlast the subscription's retention, which is 31 days at most.
    pub tombstone_retention: Duration,
    /// End once everything is committed and no change has come for this long.
    pub exit_when_idle: Option<Duration>,
    /// How long a shutdown waits for the sink.
    pub drain: Duration,
    /// Whether to compare the tables with the source now and then.
    pub verify: Option<Schedule>,
}

/// The settings of one collection or source table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TableConfig {
    /// Its table in the sink, if that is not to have its own name.
    pub name: Option<String>,
    /// The schema of that table, if not the sink's own.
    pub schema: Option<String>,
    /// Whether that table may be one that the user has made for documents. Rows that the source lacks are removed.
    pub existing: bool,
    /// Typed columns beside a document, by name.
    pub columns: BTreeMap<String, PathColumn>,
    /// Fields or columns that are never stored.
    pub exclude: Vec<String>,
    /// Fields or columns that are stored as `"***"`.
    pub mask: Vec<String>,
    /// Whether a deleted row stays, with its last state and a time in the column `_deleted_at`.
    pub soft_deletes: bool,
    /// Takes the place of [`Config::key`].
    pub key: Option<Vec<String>>,
    /// The types of columns that come without a schema.
    pub types: BTreeMap<String, ColumnSpec>,
    /// Whether its changes are counted and left out.
    pub ignore: bool,
}

impl TableConfig {
    /// What `exclude` and `mask` hide.
    pub fn redaction(&self) -> Redaction {
        let hidden = |paths: &[String], how| paths.iter().map(|path| (path.clone(), how)).collect::<Vec<_>>();
        Redaction([hidden(&self.exclude, Hide::Exclude), hidden(&self.mask, Hide::Mask)].concat())
    }
}

/// A typed column that is taken from a document. A value that it cannot hold exactly becomes null, and is counted.
#[derive(Clone, Debug)]
pub struct PathColumn {
    /// Names and array indexes, joined by dots.
    pub path: String,
    /// Its type.
    pub kind: ColumnType,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            tables: BTreeMap::new(),
            key: Vec::new(),
            partial_after: false,
            refuse_new_columns: false,
            keep_dropped_columns: false,
            adopt: Vec::new(),
            writers: const { NonZeroU8::new(4).unwrap() },
            cache_bytes: 256 << 20,
            queue_bytes: const { NonZeroU32::new(48 << 20).unwrap() },
            gap_wait: Duration::from_secs(60),
            tombstone_retention: Duration::from_hours(35 * 24),
            exit_when_idle: None,
            drain: Duration::from_secs(10),
            verify: None,
        }
    }
}

impl Config {
    /// A collection's table, with no columns yet.
    pub(crate) fn table(&self, namespace: &Namespace) -> Table {
        let Some(TableConfig { name, schema, existing, .. }) = self.tables.get(namespace) else {
            return Table::named(namespace.collection());
        };
        let named = Table::named(name.as_deref().unwrap_or(namespace.collection()));
        Table { schema: schema.clone(), may_exist: *existing, ..named }
    }

    /// Fails if a collection has no settings while a name that differs only in letter case has. They may hide fields.
    pub(crate) fn check_case(&self, namespace: &Namespace) -> Result<(), Error> {
        let is_alike = |other: &&Namespace| other.as_str().to_lowercase() == namespace.as_str().to_lowercase();
        let Some(other) = self.tables.keys().find(is_alike).filter(|_| !self.tables.contains_key(namespace)) else {
            return Ok(());
        };
        let problem = format!(
            "the section [tables.\"{other}\"] differs from its name in letter case; correct that, or give it a section \
             of its own"
        );
        Err(Error::Settings { namespace: namespace.clone(), problem })
    }

    pub(crate) fn decoding(&self, details: bool) -> Options {
        let mut options = Options::default();
        options.key.clone_from(&self.key);
        options.keys =
            self.tables.iter().filter_map(|(name, table)| Some((name.clone(), table.key.clone()?))).collect();
        (options.partial_after, options.details) = (self.partial_after, details);
        options
    }
}
