//! Leaves out and renames fields in raw BSON, before a change is written.
//!
//! A path passes through arrays. A renamed field moves to the end of its document, as in Debezium.

use std::borrow::Cow;
use std::ops::Range;

use crate::MAX_DEPTH;
use crate::bson::{Doc, Element, Malformed, Value};

/// What is done with one field, wherever it stands in a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldEdit {
    /// The names that lead to it. There is at least one.
    pub path: Vec<String>,
    /// Its new last name. With none, it is left out.
    pub rename: Option<String>,
}

/// Applies edits one after the other.
#[derive(Clone, Default)]
pub(crate) struct FieldEditor {
    pub(crate) edits: Vec<FieldEdit>,
    /// Set when a field was renamed to a name that its document has already.
    pub(crate) clash: Option<FieldEdit>,
}

/// How the path of a delta lies to an edit's.
enum Relation<'a> {
    Apart,
    /// The edit's field is this much further down.
    Above(&'a [String]),
    /// The path is the field or leads into it, and this part of it is the field's last name.
    Within(Range<usize>),
}

/// The elements of a document under way.
#[derive(Default)]
struct Rebuilt {
    kept: Vec<u8>,
    renamed: Vec<u8>,
}

impl FieldEditor {
    /// A whole document.
    pub(crate) fn document(&mut self, doc: Doc<'_>) -> Result<Vec<u8>, Malformed> {
        self.each(doc, |edit, doc, clash| edit.descend(doc, false, &edit.path, 0, clash))
    }

    /// A document whose names are paths, as `updatedFields` is.
    pub(crate) fn by_path(&mut self, doc: Doc<'_>) -> Result<Vec<u8>, Malformed> {
        self.each(doc, |edit, doc, clash| {
            let mut rebuilt = Rebuilt::default();
            for element in doc.elements() {
                let element = element?;
                match edit.relate(element.name) {
                    Relation::Apart => rebuilt.kept.extend_from_slice(element.raw),
                    Relation::Above(rest) => edit.inside(element, rest, 0, &mut rebuilt.kept, clash)?,
                    Relation::Within(last) => {
                        if let Some(name) = edit.renamed(element.name, last) {
                            rebuilt.rename(doc, element, &name, clash);
                        }
                    }
                }
            }
            Ok(rebuilt.finish())
        })
    }

    /// `disambiguatedPaths`, which gives the names and indexes of each path.
    pub(crate) fn disambiguated(&mut self, doc: Doc<'_>) -> Result<Vec<u8>, Malformed> {
        self.each(doc, |edit, doc, _| {
            let mut out = Vec::new();
            for element in doc.elements() {
                let element = element?;
                let Relation::Within(last) = edit.relate(element.name) else {
                    out.extend_from_slice(element.raw);
                    continue;
                };
                let (Some(path), Some(name)) = (edit.renamed(element.name, last.clone()), &edit.rename) else {
                    continue;
                };
                let (mut parts, mut at) = (Vec::new(), 0);
                for part in element.value.doc()?.elements() {
                    let part = part?;
                    let length =
                        part.value.text().map(<[u8]>::len).or(part.value.integer().map(|n| n.to_string().len()))?;
                    if (at..at + length) == last {
                        let text = [&(name.len() as u32 + 1).to_le_bytes(), name.as_bytes(), &[0]].concat();
                        push_element(&mut parts, 0x02, part.name, &text);
                    } else {
                        parts.extend_from_slice(part.raw);
                    }
                    at += length + 1;
                }
                push_element(&mut out, element.raw[0], &path, &Doc::assemble(&parts));
            }
            Ok(Doc::assemble(&out))
        })
    }

    /// One path. `None` if it is left out.
    pub(crate) fn path<'a>(&self, path: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        self.edits.iter().try_fold(Cow::Borrowed(path), |path, edit| match edit.relate(&path) {
            Relation::Within(last) => edit.renamed(&path, last).map(Cow::Owned),
            Relation::Apart | Relation::Above(_) => Some(path),
        })
    }

    fn each(
        &mut self,
        doc: Doc<'_>,
        apply: impl Fn(&FieldEdit, Doc<'_>, &mut bool) -> Result<Vec<u8>, Malformed>,
    ) -> Result<Vec<u8>, Malformed> {
        let mut edited: Option<Vec<u8>> = None;
        for edit in &self.edits {
            let mut clash = false;
            edited = Some(apply(edit, edited.as_deref().map_or(Ok(doc), Doc::new)?, &mut clash)?);
            if clash {
                self.clash = Some(edit.clone());
            }
        }
        Ok(edited.unwrap_or_else(|| Doc::assemble(doc.raw_elements())))
    }
}

impl FieldEdit {
    fn descend(
        &self,
        doc: Doc<'_>,
        is_array: bool,
        path: &[String],
        depth: usize,
        clash: &mut bool,
    ) -> Result<Vec<u8>, Malformed> {
        let (first, rest) = path.split_first().filter(|_| depth <= MAX_DEPTH).ok_or(Malformed)?;
        let mut rebuilt = Rebuilt::default();
        for element in doc.elements() {
            let element = element?;
            if is_array {
                self.inside(element, path, depth, &mut rebuilt.kept, clash)?;
            } else if element.name != first.as_bytes() {
                rebuilt.kept.extend_from_slice(element.raw);
            } else if !rest.is_empty() {
                self.inside(element, rest, depth, &mut rebuilt.kept, clash)?;
            } else if let Some(name) = &self.rename {
                rebuilt.rename(doc, element, name.as_bytes(), clash);
            }
        }
        Ok(rebuilt.finish())
    }

    /// Appends an element, with the edit made at `path` within it.
    fn inside(
        &self,
        element: Element<'_>,
        path: &[String],
        depth: usize,
        out: &mut Vec<u8>,
        clash: &mut bool,
    ) -> Result<(), Malformed> {
        match element.value {
            Value::Document(doc) | Value::Array(doc) => {
                let edited = self.descend(doc, matches!(element.value, Value::Array(_)), path, depth + 1, clash)?;
                push_element(out, element.raw[0], element.name, &edited);
            }
            _ => out.extend_from_slice(element.raw),
        }
        Ok(())
    }

    /// After the first name, digits may be an array's index.
    fn relate(&self, path: &[u8]) -> Relation<'_> {
        let (mut rest, mut at) = (&self.path[..], 0);
        for name in path.split(|&byte| byte == b'.') {
            match rest {
                [last] if name == last.as_bytes() => return Relation::Within(at..at + name.len()),
                [first, further @ ..] if name == first.as_bytes() => rest = further,
                _ if at > 0 && !name.is_empty() && name.iter().all(u8::is_ascii_digit) => {}
                _ => return Relation::Apart,
            }
            at += name.len() + 1;
        }
        Relation::Above(rest)
    }

    fn renamed(&self, path: &[u8], last: Range<usize>) -> Option<Vec<u8>> {
        Some([&path[..last.start], self.rename.as_ref()?.as_bytes(), &path[last.end..]].concat())
    }
}

impl Rebuilt {
    fn rename(&mut self, doc: Doc<'_>, element: Element<'_>, name: &[u8], clash: &mut bool) {
        *clash |= doc.elements().flatten().any(|other| other.name == name);
        push_element(&mut self.renamed, element.raw[0], name, &element.raw[element.name.len() + 2..]);
    }

    fn finish(mut self) -> Vec<u8> {
        self.kept.append(&mut self.renamed);
        Doc::assemble(&self.kept)
    }
}

fn push_element(out: &mut Vec<u8>, kind: u8, name: &[u8], value: &[u8]) {
    out.push(kind);
    out.extend_from_slice(name);
    out.push(0);
    out.extend_from_slice(value);
}

#[cfg(test)]
mod tests {
    use bson::{Document, doc};

    use super::*;

    type Method = fn(&mut FieldEditor, Doc<'_>) -> Result<Vec<u8>, Malformed>;

    fn editor() -> FieldEditor {
        let edit = |path: &str, rename: Option<&str>| FieldEdit {
            path: path.split('.').map(Into::into).collect(),
            rename: rename.map(Into::into),
        };
        FieldEditor { edits: vec![edit("lines.cost", None), edit("ship.zip", Some("code"))], clash: None }
    }

    fn check(method: Method, given: Document, expected: Document) {
        let edited = method(&mut editor(), Doc::new(&given.to_vec().unwrap()).unwrap()).unwrap();
        assert_eq!(Document::from_reader(&edited[..]).unwrap().to_string(), expected.to_string());
    }

    #[test]
    fn edits_reach_through_arrays_and_into_every_form_of_a_delta() {
        check(
            FieldEditor::document,
            doc! { "ship": { "zip": 1, "a": 2 }, "lines": [{ "cost": 1, "n": 1 }, [{ "cost": 2 }], 3], "cost": 4 },
            doc! { "ship": { "a": 2, "code": 1 }, "lines": [{ "n": 1 }, [{}], 3], "cost": 4 },
        );
        check(
            FieldEditor::by_path,
            doc! { "ship.zip.0": 1, "lines.0": { "cost": 1 }, "lines.1": { "cost": 1 }, "lines.2.cost.net": 1 },
            doc! { "lines.0": {}, "lines.1": {}, "ship.code.0": 1 },
        );
        check(
            FieldEditor::disambiguated,
            doc! { "ship.12.zip.7": ["ship", 12, "zip", "7"], "lines.0.cost": ["lines", "0", "cost"] },
            doc! { "ship.12.code.7": ["ship", 12, "code", "7"] },
        );
        let paths = ["lines", "lines.3.cost", "ship.zip", "ship.zips"].map(|path| editor().path(path.as_bytes()));
        let expected = [Some("lines"), None, Some("ship.code"), Some("ship.zips")];
        assert_eq!(paths, expected.map(|path| path.map(|path| path.as_bytes().into())));
    }
}
