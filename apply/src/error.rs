//! Why a worker stops. Whatever a retry can cure is retried, and a bad message becomes a dead letter.

use std::time::Duration;

use deltaline_envelope::{HeaderError, Namespace, Origin};

use crate::input::InputError;
use crate::sink::SinkError;

/// Why a worker stopped. What it had not committed is not acknowledged, so nothing is lost.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Sink(#[from] SinkError),
    #[error(transparent)]
    Format(HeaderError),
    #[error(
        "{newcomer} and {owner} would share the table {table:?}; give one of them another in the config: \
         [tables.\"{newcomer}\"] name = \"…\""
    )]
    NameTaken { table: String, owner: Namespace, newcomer: Namespace },
    #[error(
        "messages for {namespace} come from another cluster than the one that filled the table {table:?}; check what \
         the producer reads. To replace the table's rows with that cluster's, restart with --adopt {origin}"
    )]
    OtherCluster { table: String, namespace: Namespace, origin: Origin },
    #[error(
        "the table {table:?} has the key {stored:?}, and a change came with the key {sent:?} (none means a MongoDB \
         document); if the primary key has changed, drop the table and take a new snapshot"
    )]
    KeyChanged { table: String, stored: Vec<String>, sent: Vec<String> },
    #[error(
        "the table {table:?} is filled from the database {stored:?}, and a change came from {sent:?}; give that one a sink of its own"
    )]
    OtherDatabase { table: String, stored: String, sent: String },
    #[error(
        "the source of the table {table:?} has the new column {column:?}, and new columns are refused; add it to the table, or leave out --refuse-new-columns"
    )]
    NewColumn { table: String, column: String },
    #[error(
        "the column {column:?} of the table {table:?} has vanished upstream, so it would silently go stale; drop or \
         rename it in the sink, or set --keep-dropped-columns to write null into it"
    )]
    DroppedColumn { table: String, column: String },
    #[error("in the settings of {namespace}: {problem}")]
    Settings { namespace: Namespace, problem: String },
    #[error("{0}")]
    Route(String),
    #[error("a handler of {namespace} asked to stop: {reason}")]
    Stopped { namespace: Namespace, reason: String },
    #[error("--source is another cluster than the one that the changes of {0} come from; give the producer's source")]
    WrongSource(Namespace),
    #[error(
        "the producer of {0} leaves out other documents or fields than --source would here; give the same --filter, \
         --exclude-field and --rename-field as it has"
    )]
    Omission(Namespace),
    #[error("{0}")]
    Source(String),
    #[error(
        "the table {table:?} is written under the setting `{setting}`, which these settings lack; give the --config \
         that its workers have"
    )]
    LackedSetting { table: String, setting: String },
    #[error(
        "no worker has applied the setting `{setting}` to the table {table:?} yet; restart its workers with these \
         settings first"
    )]
    UnappliedSetting { table: String, setting: String },
    #[error("gave up on the sink after a minute: {0}; try again once it answers")]
    SinkAway(String),
    #[error(
        "the bookkeeping entry {entry:?} of the table {table:?} is damaged; drop the table and take a new snapshot"
    )]
    Bookkeeping { table: String, entry: String },
    #[error("writes to the table {0:?} keep missing their rows; remove triggers or policies that hide or skip rows")]
    EndlessConflict(String),
    #[error("stopped after waiting {0:?} for the sink; what it did not commit is delivered again")]
    Undrained(Duration),
}
