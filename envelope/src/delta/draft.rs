//! Applies deltas to a document.

use std::borrow::Cow;

use super::node::{Node, index_of};
use super::resolve::resolve;
use super::{Action, Base, Delta, Edit, Misfit, Reading};
use crate::json::{Text, written};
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
    pub fn apply(&mut self, delta: &'a Delta, base: Base) -> Result<(), Misfit> {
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
        columns.insert(Text(Cow::Owned(name.into())), std::mem::replace(value, Node::Removed));
        self.changed = true;
        true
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

fn apply<'a>(root: &mut Node<'a>, delta: &'a Delta, base: Base) -> Result<(), Misfit> {
    // Every path is read against the base, before the first edit changes it.
    let paths: Vec<_> = delta.edits.iter().map(|edit| names(root, edit, base)).collect();
    let mut padding = MAX_PADDING;
    for (edit, path) in delta.edits.iter().zip(paths) {
        let done = path.and_then(|path| {
            let (&last, parents) = path.split_last().ok_or(Misfit::Path)?;
            let mut parent = &mut *root;
            for name in parents {
                parent = parent.child(name)?.ok_or(Misfit::Path)?;
            }
            perform(parent.open()?, last, &edit.action, &mut padding)
        });
        if (done, base) != (Err(Misfit::Path), Base::MaybeLater) {
            done?;
        }
    }
    Ok(())
}

fn names<'a>(root: &mut Node<'_>, edit: &'a Edit, base: Base) -> Result<Vec<&'a str>, Misfit> {
    if edit.path.matches('.').nth(4 * MAX_DEPTH).is_some() {
        return Err(Misfit::Path);
    }
    let names = match &edit.reading {
        Reading::Dots => edit.path.split('.').collect(),
        Reading::Names(names) => names.iter().map(String::as_str).collect(),
        Reading::Unsure => resolve(root, &edit.path, &edit.action, base)?,
        Reading::Ambiguous => return Err(Misfit::Ambiguous),
    };
    if names.len() > MAX_DEPTH { Err(Misfit::Path) } else { Ok(names) }
}

fn perform<'a>(parent: &mut Node<'a>, name: &'a str, action: &'a Action, padding: &mut usize) -> Result<(), Misfit> {
    match (action, parent) {
        (Action::Set(json), Node::Object(fields)) => drop(fields.insert(Text(Cow::Borrowed(name)), Node::Text(json))),
        (Action::Set(json), Node::Array(items)) => {
            let index = index_of(name).ok_or(Misfit::Path)?;
            if index >= items.len() {
                resize(items, index.saturating_add(1), padding)?;
            }
            items[index] = Node::Text(json);
        }
        (Action::Set(_), _) => return Err(Misfit::Path),
        (Action::Remove, parent) => {
            // Unsetting an element leaves null in its place.
            let gone = if matches!(parent, Node::Array(_)) { Node::NULL } else { Node::Removed };
            *parent.child(name)?.ok_or(Misfit::Path)? = gone;
        }
        (Action::Truncate(size), parent) => match parent.child(name)?.ok_or(Misfit::Path)?.open()? {
            Node::Array(items) => resize(items, *size, padding)?,
            _ => return Err(Misfit::Path),
        },
    }
    Ok(())
}

fn resize(items: &mut Vec<Node<'_>>, size: usize, padding: &mut usize) -> Result<(), Misfit> {
    *padding = padding.checked_sub(size.saturating_sub(items.len())).ok_or(Misfit::Path)?;
    items.resize_with(size, || Node::NULL);
    Ok(())
}
