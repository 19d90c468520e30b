//! MongoDB's `updateDescription`: reading one, and applying it to the state before it.

mod draft;
mod node;
pub(crate) mod redact;
mod resolve;
#[cfg(test)]
mod tests;

use std::fmt;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

pub use draft::Draft;

use crate::DecodeError;
use crate::json::plain::push_plain;
use crate::json::tree::{Json, Member, with_members};
use crate::json::{text_of, written};

/// The difference between two states of a document.
#[derive(Clone)]
pub struct Delta {
    /// Truncations, then removals, then sets: the order that reproduces the server's result.
    edits: Vec<Edit>,
}

/// What is known of the state that a delta is applied to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// It is the state that the delta was made from.
    Exact,
    /// It may be a later one, because a tail of deltas is being replayed over it. Edits that no longer fit are
    /// skipped: a later delta of the tail does away with their place.
    MaybeLater,
}

/// Why a delta was not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    /// The base is not the state that the delta was made from.
    #[error("a path of the delta does not fit the stored document")]
    Path,
    /// A path could mean two places, because a name holds a dot.
    #[error("a path of the delta could mean two fields")]
    Ambiguous,
}

#[derive(Clone)]
struct Edit {
    /// Names and indexes, joined by dots.
    path: String,
    reading: Reading,
    action: Action,
}

/// How to split a path. Whether digits are a name or an index always shows in the base.
#[derive(Clone)]
enum Reading {
    /// At every dot.
    Dots,
    /// Into these names.
    Names(Vec<String>),
    /// The server did not say, so the base must decide.
    Unsure,
    /// It cannot be known.
    Ambiguous,
}

#[derive(Clone)]
enum Action {
    Truncate(usize),
    Remove,
    /// Holds plain JSON.
    Set(String),
}

/// An `updateDescription` as Debezium writes it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Description<'a> {
    #[serde(borrow)]
    updated_fields: Option<&'a RawValue>,
    removed_fields: Option<Vec<String>>,
    truncated_arrays: Option<Vec<Truncation>>,
}

#[derive(Deserialize)]
struct Truncation {
    field: String,
    #[serde(alias = "newSize")]
    size: usize,
}

impl Description<'_> {
    /// A hash of all that it says.
    pub(crate) fn fingerprint(&self) -> u128 {
        let removed = self.removed_fields.iter().flatten().cloned();
        let truncated = self.truncated_arrays.iter().flatten().map(|it| format!("{}:{}", it.field, it.size));
        let paths: Vec<_> = removed.chain(truncated).collect();
        let updated = self.updated_fields.map_or("", RawValue::get);
        crate::decode::fingerprint(paths.iter().map(String::as_bytes).chain([updated.as_bytes()]))
    }
}

impl Delta {
    /// The delta that sets these fields, given as Extended JSON.
    pub(crate) fn of_fields(fields: &str) -> Result<Self, DecodeError> {
        let updated = serde_json::value::to_raw_value(fields).map_err(|error| DecodeError::json("`after`", &error))?;
        Self::decode(
            &Description { updated_fields: Some(&updated), removed_fields: None, truncated_arrays: None },
            None,
        )
    }

    /// `disambiguated` is `None` where the server does not report which names hold dots.
    pub(crate) fn decode(description: &Description<'_>, disambiguated: Option<&str>) -> Result<Self, DecodeError> {
        let reading = if disambiguated.is_some() { Reading::Dots } else { Reading::Unsure };
        let edit = |path: &str, action| Edit { path: path.into(), reading: reading.clone(), action };
        let truncations = description.truncated_arrays.iter().flatten();
        let mut edits: Vec<_> = truncations.map(|it| edit(&it.field, Action::Truncate(it.size))).collect();
        edits.extend(description.removed_fields.iter().flatten().map(|path| edit(path, Action::Remove)));
        if let Some(updated) = description.updated_fields.map(text_of) {
            let mut out = Vec::new();
            let set = |(path, value): &Member<'_>| {
                out.clear();
                push_plain(&mut out, value);
                edit(path, Action::Set(written(&out).into()))
            };
            with_members(&updated, |members| edits.extend(members.iter().map(set)))
                .map_err(|error| DecodeError::json("`updatedFields`", &error))?;
        }
        match disambiguated {
            Some("{}") => {}
            Some(paths) => with_members(paths, |paths| disambiguate(&mut edits, paths))
                .map_err(|error| DecodeError::json("`disambiguatedPaths`", &error))?,
            None if edits.iter().any(|edit| edit.path.contains('.')) => disambiguate(&mut edits, &[]),
            None => {}
        }
        Ok(Self { edits })
    }
}

/// Gives each edit the server's reading of its path.
///
/// The field `"a.b"` and the field `b` inside `a` have the same path, and one update can change both.
fn disambiguate(edits: &mut [Edit], listed: &[Member<'_>]) {
    let mut readings: HashMap<&str, Vec<Option<Vec<String>>>> = HashMap::default();
    for (path, names) in listed {
        readings.entry(path).or_default().push(names_of(names));
    }
    let mut uses: HashMap<String, Vec<usize>> = HashMap::default();
    for (index, edit) in edits.iter().enumerate() {
        uses.entry(edit.path.clone()).or_default().push(index);
    }
    for (path, uses) in uses {
        let is_set = |index: usize| matches!(edits[index].action, Action::Set(_));
        let only_last_has_dots = |names: &[String]| names.iter().rev().skip(1).all(|name| !name.contains('.'));
        match (uses.as_slice(), readings.get(path.as_str()).map(Vec::as_slice)) {
            ([_], None) => {}
            (&[only], Some([Some(names)])) => edits[only].reading = Reading::Names(names.clone()),
            // The server lists an object's own fields before it descends, so the dotted name comes first.
            (&[first, second], Some([Some(names)]))
                if is_set(first) && is_set(second) && only_last_has_dots(names) && is_dotted(names) =>
            {
                edits[first].reading = Reading::Names(names.clone());
            }
            _ => uses.into_iter().for_each(|index| edits[index].reading = Reading::Ambiguous),
        }
    }
}

fn is_dotted(names: &[String]) -> bool {
    names.iter().any(|name| name.contains('.'))
}

fn names_of(listed: &Json<'_>) -> Option<Vec<String>> {
    let Json::Array(names) = listed else { return None };
    let name = |name: &Json<'_>| match name {
        Json::Integer(index) => Some(index.to_string()),
        name => name.as_str().map(String::from),
    };
    names.iter().map(name).collect()
}

impl fmt::Debug for Delta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Delta({} edits)", self.edits.len())
    }
}
