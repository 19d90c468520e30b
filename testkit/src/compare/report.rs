//! The outcome of a comparison, and how it is shown.

use std::fmt;

use super::Row;

/// Rows of each kind that `Display` spells out.
const SHOWN: usize = 5;

/// How a sink differs from its source. Documents are respelt: fields are sorted, and 1.5 is `15e-1`.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    /// The number of documents in the source.
    pub source_rows: usize,
    /// The number of rows in the sink.
    pub sink_rows: usize,
    /// Rows that the sink lacks.
    pub missing: Vec<Row>,
    /// Rows that the sink should not have.
    pub extra: Vec<Row>,
    /// Rows with the wrong `doc`.
    pub different: Vec<Difference>,
}

impl Comparison {
    /// Whether the sink equals the source.
    pub fn is_equal(&self) -> bool {
        self.missing.is_empty() && self.extra.is_empty() && self.different.is_empty()
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source_rows, sink_rows, missing, extra, different } = self;
        write!(f, "{source_rows} documents in the source, {sink_rows} rows in the sink: ")?;
        write!(f, "{} missing, {} extra, {} different", missing.len(), extra.len(), different.len())?;
        for (kind, rows) in [("missing", missing), ("extra", extra)] {
            for Row { id, doc } in rows.iter().take(SHOWN) {
                write!(f, "\n  {kind} {id:.80}: {doc:.160}")?;
            }
        }
        different.iter().take(SHOWN).try_for_each(|difference| write!(f, "\n  {difference}"))
    }
}

/// A row whose `doc` is wrong.
#[derive(Clone, Debug)]
pub struct Difference {
    /// The row's `id`.
    pub id: String,
    /// What `doc` should be.
    pub expected: String,
    /// What it is.
    pub actual: String,
}

impl Difference {
    pub(super) fn new(id: String, expected: impl Into<String>, actual: impl Into<String>) -> Self {
        Self { id, expected: expected.into(), actual: actual.into() }
    }
}

/// Shows both documents around the first place where they part.
impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shared = self.expected.bytes().zip(self.actual.bytes()).take_while(|(left, right)| left == right).count();
        let from = self.expected.floor_char_boundary(shared.saturating_sub(100));
        let (id, expected, actual) = (&self.id, &self.expected[from..], &self.actual[from..]);
        write!(f, "different {id:.80}, from byte {from}:\n    source {expected:.240}\n    sink   {actual:.240}")
    }
}
