//! The fingerprint of what a reader leaves out, by which a worker tells whether it reads the source as the producer does.

use bson::Document;
use deltaline_envelope::{FieldEdit, Namespace, Omission};

use crate::format::FieldRule;
use crate::{Config, Filter};

pub(crate) fn omission(filter: Option<&Document>, edits: Vec<FieldEdit>) -> Omission {
    let mut edits: Vec<_> =
        edits.into_iter().map(|edit| (edit.path.join("."), edit.rename.unwrap_or_default())).collect();
    edits.sort();
    let mut rules = filter.and_then(|filter| filter.to_vec().ok()).unwrap_or_default();
    rules.extend(edits.iter().flat_map(|(path, name)| format!("{path}\0{name}\0").into_bytes()));
    Omission::of(&rules)
}

impl Config {
    /// A pipeline does not count, since snapshots bring what it leaves out too.
    pub(crate) fn omission(&self, namespace: &Namespace) -> Omission {
        let filter = self.filter.as_ref().map(Filter::query);
        omission(filter.as_ref(), FieldRule::edits(&self.format.fields, namespace))
    }
}
