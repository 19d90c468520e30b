//! Applies deltas to a document.

use super::node::{Node, index_of};
use super::resolve::resolve;
use super::{Action, Base, Delta, DeltaError, Edit, Reading};
use crate::decode::fields::Fields;
use crate::json::written;
use crate::text::pieces;
use crate::{Document, MAX_DEPTH};

/// How many nulls one delta may pad arrays with. No more fit in a document of 16 MB.
const MAX_PADDING: usize = 4 << 20;

/// A document with changes applied to it. However many there are, it is parsed and written once.
pub struct Draft<'a> {
    start: &'a Document,
    root: Node<'a>,
    applied: Vec<(&'a Delta, Base)>,
    changed: bool,
}

impl<'a> Draft<'a> {
    /// Starts from a whole document.
    pub fn new(start: &'a Document) -> Self {
        Self { start, root: Node::Text(start.as_str()), applied: Vec::new(), changed: false }
    }

    /// Applies a delta: all of it, or on an error none.
    pub fn apply(&mut self, delta: &'a Delta, base: Base) -> Result<(), DeltaError> {
        if let Err(misfit) = apply(&mut self.root, delta, base) {
            self.root = Node::Text(self.start.as_str());
            self.applied.iter().try_for_each(|&(earlier, base)| apply(&mut self.root, earlier, base))?;
            return Err(misfit);
        }
        self.applied.push((delta, base));
        self.changed = true;
        Ok(())
    }

    /// Moves a column of a SQL row over from another state of that row, and says whether that had it.
    pub fn take_column(&mut self, name: &str, from: &mut Self) -> bool {
        let (Ok(Node::Object(columns)), Ok(Some(value))) = (self.root.open(), from.root.child(name)) else {
            return false;
        };
        columns.insert(name, std::mem::replace(value, Node::Removed));
        self.changed = true;
        true
    }

    /// Whether the document has a shard key's value at each of its paths. A field that is missing counts as null.
    pub fn has_shard_key(&mut self, shard_key: &Document) -> bool {
        let paths = Fields::parse(shard_key.as_str()).unwrap_or_default().0;
        paths.iter().filter(|(path, _)| path != "_id").all(|(path, value)| {
            let mut stored = Vec::new();
            match path.split('.').try_fold(&mut self.root, |node, name| node.child(name).ok().flatten()) {
                Some(node) => node.write(&mut stored),
                None => Node::NULL.write(&mut stored),
            }
            Document::from_stored(written(&stored)).is_same(&Document::from_stored(value.get()))
        })
    }

    /// The current state.
    pub fn to_document(&self) -> Document {
        if !self.changed {
            return self.start.clone();
        }
        let mut out = Vec::with_capacity(self.start.as_str().len() + 512);
        self.root.write(&mut out);
        Document::from_stored(written(&out))
    }
}

fn apply<'a>(root: &mut Node<'a>, delta: &'a Delta, base: Base) -> Result<(), DeltaError> {
    // Where the base decides how a path is split, it must do so before the first edit changes it.
    let unsure = delta.edits.iter().filter(|edit| edit.is_unsure());
    let mut resolved = unsure.map(|edit| resolved(root, edit, base)).collect::<Vec<_>>().into_iter();
    let mut padding = MAX_PADDING;
    for edit in &delta.edits {
        let (action, padding) = (&edit.action, &mut padding);
        let done = match &edit.reading {
            Reading::Unsure if edit.is_unsure() => {
                resolved.next().unwrap_or(Err(DeltaError::Path)).and_then(|names| follow(root, names, action, padding))
            }
            Reading::Dots | Reading::Unsure => follow(root, pieces(&edit.path, b'.'), action, padding),
            Reading::Names(names) => follow(root, names.iter().map(String::as_str), action, padding),
            Reading::Ambiguous => Err(DeltaError::Ambiguous),
        };
        if (done, base) != (Err(DeltaError::Path), Base::MaybeLater) {
            done?;
        }
    }
    Ok(())
}

impl Edit {
    fn is_unsure(&self) -> bool {
        matches!(self.reading, Reading::Unsure) && self.path.contains('.')
    }
}

fn resolved<'a>(root: &mut Node<'_>, edit: &'a Edit, base: Base) -> Result<Vec<&'a str>, DeltaError> {
    match edit.path.matches('.').nth(4 * MAX_DEPTH) {
        Some(_) => Err(DeltaError::Path),
        None => resolve(root, &edit.path, &edit.action, base),
    }
}

/// Goes down a path, and performs the action at its end.
fn follow<'a>(
    mut parent: &mut Node<'a>,
    names: impl IntoIterator<Item = &'a str>,
    action: &'a Action,
    padding: &mut usize,
) -> Result<(), DeltaError> {
    let mut names = names.into_iter();
    let mut last = names.next().ok_or(DeltaError::Path)?;
    for (depth, name) in (2..).zip(names) {
        parent = parent.child(last)?.filter(|_| depth <= MAX_DEPTH).ok_or(DeltaError::Path)?;
        last = name;
    }
    perform(parent.open()?, last, action, padding)
}

fn perform<'a>(
    parent: &mut Node<'a>,
    name: &'a str,
    action: &'a Action,
    padding: &mut usize,
) -> Result<(), DeltaError> {
    match (action, parent) {
        (Action::Set(json), Node::Object(fields)) => fields.insert(name, Node::Text(json)),
        (Action::Set(json), Node::Array(items)) => {
            let index = index_of(name).ok_or(DeltaError::Path)?;
            if index >= items.len() {
                resize(items, index.saturating_add(1), padding)?;
            }
            items[index] = Node::Text(json);
        }
        (Action::Set(_), _) => return Err(DeltaError::Path),
        (Action::Remove, parent) => {
            // Unsetting an element leaves null in its place.
            let gone = if matches!(parent, Node::Array(_)) { Node::NULL } else { Node::Removed };
            *parent.child(name)?.ok_or(DeltaError::Path)? = gone;
        }
        (Action::Truncate(size), parent) => match parent.child(name)?.ok_or(DeltaError::Path)?.open()? {
            Node::Array(items) => resize(items, *size, padding)?,
            _ => return Err(DeltaError::Path),
        },
    }
    Ok(())
}

fn resize(items: &mut Vec<Node<'_>>, size: usize, padding: &mut usize) -> Result<(), DeltaError> {
    *padding = padding.checked_sub(size.saturating_sub(items.len())).ok_or(DeltaError::Path)?;
    items.resize_with(size, || Node::NULL);
    Ok(())
}
