//! MongoDB's `updateDescription`: reading one, and applying it to the state before it.

mod describe;
mod draft;
mod members;
mod node;
pub(crate) mod redact;
mod resolve;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;

use compact_str::CompactString;
use foldhash::HashMap;

pub use draft::Draft;

use crate::DecodeError;
use crate::json::plain::copy_plain;
use crate::json::reader::{Embedded, JsonError, Raw, Reader};
use crate::json::tree::{Json, Member, with_members};
use crate::json::written;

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
pub enum DeltaError {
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
    path: CompactString,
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
    Set(CompactString),
}

/// An `updateDescription` as Debezium writes it.
#[derive(Default)]
pub(crate) struct Description<'a> {
    updated: Option<Embedded<'a>>,
    removed: Vec<Cow<'a, str>>,
    /// Paths of arrays, and their new sizes.
    truncated: Vec<(Cow<'a, str>, usize)>,
}

fn read_truncation<'a>(reader: &mut Reader<'a>) -> Result<(Cow<'a, str>, usize), JsonError> {
    let (mut path, mut size) = (None, None);
    reader.members(|name, reader| match &*name {
        "field" => reader.string().map(|field| path = Some(field)),
        "size" | "newSize" => reader.integer().map(|number| size = Some(number)),
        _ => reader.skip(),
    })?;
    path.zip(size).ok_or_else(|| reader.error("a truncated array lacks its `field` or its `size`"))
}

impl<'a> Description<'a> {
    pub(crate) fn read(reader: &mut Reader<'a>) -> Result<Self, JsonError> {
        let (mut updated, mut removed, mut truncated) = (None, None, None);
        reader.members(|name, reader| match &*name {
            "updatedFields" => reader.optional(&mut updated, Reader::embedded),
            "removedFields" => reader.optional(&mut removed, |reader| reader.items(Reader::string)),
            "truncatedArrays" => reader.optional(&mut truncated, |reader| reader.items(read_truncation)),
            _ => reader.skip(),
        })?;
        Ok(Self { updated, removed: removed.unwrap_or_default(), truncated: truncated.unwrap_or_default() })
    }

    /// A hash of all that it says.
    pub(crate) fn fingerprint(&self) -> u128 {
        let truncated = self.truncated.iter().map(|(path, size)| format!("{path}:{size}"));
        let paths: Vec<_> = self.removed.iter().map(Cow::to_string).chain(truncated).collect();
        let updated = self.updated.as_ref().map_or("", |updated| updated.raw.get());
        crate::decode::fingerprint(paths.iter().map(String::as_bytes).chain([updated.as_bytes()]))
    }
}

impl Delta {
    /// The delta that sets these fields, given as Extended JSON.
    pub(crate) fn of_fields(fields: &str) -> Result<Self, DecodeError> {
        let updated = Some(Embedded { raw: Raw(fields), text: fields.into() });
        Self::decode(&Description { updated, ..Description::default() }, None)
    }

    /// `disambiguated` is `None` where the server does not report which names hold dots.
    pub(crate) fn decode(description: &Description<'_>, disambiguated: Option<&str>) -> Result<Self, DecodeError> {
        let reading = if disambiguated.is_some() { Reading::Dots } else { Reading::Unsure };
        let edit = |path: &str, action| Edit { path: path.into(), reading: reading.clone(), action };
        let mut edits = Vec::new();
        edits.extend(description.truncated.iter().map(|(path, size)| edit(path, Action::Truncate(*size))));
        edits.extend(description.removed.iter().map(|path| edit(path, Action::Remove)));
        if let Some(updated) = &description.updated {
            let mut out = Vec::with_capacity(updated.text.len() + 256);
            let set = |path: Cow<'_, str>, reader: &mut Reader<'_>| {
                out.clear();
                copy_plain(&mut out, reader).map(|()| edits.push(edit(&path, Action::Set(written(&out).into()))))
            };
            let read = Reader::extended(&updated.text).whole(|reader| reader.members(set));
            read.map_err(|error| DecodeError::json("`updatedFields`", &error))?;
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
    let mut uses: HashMap<CompactString, Vec<usize>> = HashMap::default();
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
