//! Splits a path into names where the server did not say which dots belong to a name.

use super::node::{Node, index_of};
use super::{Action, Base, DeltaError};

/// Finds the one reading of `path` that fits the base.
///
/// A delta descends only into objects and arrays that its base has, which rules most readings out. What remains
/// open is a new field with a dot in its name: that reading is taken only if there is no other, so `"a.b"` newly set
/// beside an object `a` is misread. Nothing in such an event tells the two apart. On a later state of the document it
/// is never taken, since `a` may just have been removed.
pub(super) fn resolve<'a>(
    node: &mut Node<'_>,
    path: &'a str,
    action: &Action,
    base: Base,
) -> Result<Vec<&'a str>, DeltaError> {
    let mut search = Search { action, names: Vec::new(), fitting: Vec::new(), new_dotted: Vec::new() };
    search.visit(node, path)?;
    let mut readings =
        if search.fitting.is_empty() && base == Base::Exact { search.new_dotted } else { search.fitting };
    match readings.len() {
        0 | 1 => readings.pop().ok_or(DeltaError::Path),
        _ => Err(DeltaError::Ambiguous),
    }
}

struct Search<'a, 'b> {
    action: &'b Action,
    names: Vec<&'a str>,
    fitting: Vec<Vec<&'a str>>,
    new_dotted: Vec<Vec<&'a str>>,
}

impl<'a> Search<'a, '_> {
    fn visit(&mut self, node: &mut Node<'_>, rest: &'a str) -> Result<(), DeltaError> {
        let exists = node.child(rest)?.is_some();
        let readings = match (&*node, self.action) {
            _ if exists => Some(&mut self.fitting),
            (Node::Object(_), Action::Set(_)) if rest.contains('.') => Some(&mut self.new_dotted),
            (Node::Object(_), Action::Set(_)) => Some(&mut self.fitting),
            (Node::Array(_), Action::Set(_)) if index_of(rest).is_some() => Some(&mut self.fitting),
            _ => None,
        };
        if let Some(readings) = readings.filter(|readings| readings.len() < 2) {
            readings.push([&self.names[..], &[rest]].concat());
        }
        for (dot, _) in rest.match_indices('.') {
            if let Some(child) = node.child(&rest[..dot])? {
                self.names.push(&rest[..dot]);
                self.visit(child, &rest[dot + 1..])?;
                self.names.pop();
            }
        }
        Ok(())
    }
}
