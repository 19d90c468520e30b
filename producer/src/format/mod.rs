//! What a producer's messages look like.

mod fields;
mod route;

use std::fmt;
use std::str::FromStr;

use deltaline_envelope::{Encoder, Namespace, Style};
use serde::{Deserialize, Serialize};

pub use fields::{FieldRule, excluded_field, renamed_field};
pub use route::Route;

use crate::config::one_of;
use crate::{Config, SettingError};

/// The form of what is sent. The default is Deltaline's own.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Format {
    /// What shares an ordering key.
    pub ordering: Ordering,
    /// The fields that are left out or renamed, in this order.
    pub fields: Vec<FieldRule>,
    /// The kinds of change that are not sent.
    pub skipped: Vec<Skipped>,
    /// Counts only with [`Ordering::Document`].
    pub debezium: Debezium,
}

/// The choices that Debezium's records leave.
#[derive(Clone, Debug, Default)]
pub struct Debezium {
    /// The parts of a record that get the schema wrapper.
    pub schemas: Vec<Part>,
    /// Whether a record with no value follows each delete.
    pub tombstones: bool,
    /// Whether records lack the four `__debezium.context` headers.
    pub no_headers: bool,
    /// The destination of heartbeats. With none, there are none.
    pub heartbeat_topic: Option<String>,
    /// The destination of transactions' boundaries. With one, changes also have their `transaction` filled in.
    pub transaction_topic: Option<String>,
    /// What joins the name, the database and the collection in a destination. The default is a dot.
    pub delimiter: Option<String>,
    /// Rewrite each destination, one after the other.
    pub routes: Vec<Route>,
    /// What becomes of a record that the output cannot take.
    pub oversize: Oversize,
}

/// What shares an ordering key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ordering {
    /// The documents of a lane, whose messages are numbered.
    #[default]
    Lane,
    /// One document's records, which are Debezium's, with no numbers and no markers.
    Document,
}

/// A kind of change that can be skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skipped {
    /// Inserts, but not snapshot reads.
    Insert,
    /// Updates and replacements.
    Update,
    /// Deletes, and their tombstones.
    Delete,
}

/// A part of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Part {
    Key,
    Value,
    Header,
}

/// What becomes of a record that is too large for the output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Oversize {
    /// The producer stops before it.
    #[default]
    Stop,
    /// It is logged and never sent.
    Skip,
}

impl Config {
    /// The encoder of a collection's envelopes. `exact_paths` says that the server reports `disambiguatedPaths`.
    pub(crate) fn encoder(&self, namespace: &Namespace, exact_paths: bool) -> Encoder {
        let letter = |skipped: &Skipped| match skipped {
            Skipped::Insert => b'c',
            Skipped::Update => b'u',
            Skipped::Delete => b'd',
        };
        let verbatim = self.format.ordering == Ordering::Document;
        Encoder::new(&self.name, namespace, exact_paths).styled(Style {
            verbatim,
            omission: verbatim.then(|| self.omission(namespace)),
            edits: FieldRule::edits(&self.format.fields, namespace),
            skipped: self.format.skipped.iter().map(letter).collect(),
        })
    }
}

impl Debezium {
    /// A collection's topic before any route, which also begins the names of its schemas.
    pub(crate) fn topic(&self, name: &str, namespace: &Namespace) -> String {
        let topic = [name, namespace.db(), namespace.collection()].join(self.delimiter.as_deref().unwrap_or("."));
        let allowed =
            |unit| char::from_u32(u32::from(unit)).filter(|it| it.is_ascii_alphanumeric() || ".-".contains(*it));
        topic.encode_utf16().map(|unit| allowed(unit).unwrap_or('_')).collect()
    }

    /// Where the records of a topic go.
    pub(crate) fn destination(&self, topic: &str) -> String {
        self.routes.iter().fold(topic.into(), |topic, route| route.apply(topic))
    }
}

impl fmt::Display for Ordering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lane => "lane",
            Self::Document => "document",
        })
    }
}

impl FromStr for Ordering {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        one_of(text, &[("lane", Self::Lane), ("document", Self::Document)])
    }
}

impl FromStr for Skipped {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        one_of(text, &[("insert", Self::Insert), ("update", Self::Update), ("delete", Self::Delete)])
    }
}

impl FromStr for Part {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        one_of(text, &[("key", Self::Key), ("value", Self::Value), ("header", Self::Header)])
    }
}

impl FromStr for Oversize {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        one_of(text, &[("stop", Self::Stop), ("skip", Self::Skip)])
    }
}
