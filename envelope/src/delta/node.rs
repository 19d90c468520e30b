//! A JSON tree that is parsed only along the paths that are followed. The rest stays text, and is copied as it is.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Misfit;
use crate::json::plain::push_list;
use crate::json::{Text, push_string};

pub(super) enum Node<'a> {
    /// JSON that has not been looked into.
    Text(&'a str),
    Object(Fields<'a>),
    Array(Vec<Node<'a>>),
    /// Stands in for a removed field, so that a removal does not move the others.
    Removed,
}

pub(super) type Fields<'a> = IndexMap<Text<'a>, Node<'a>, foldhash::fast::RandomState>;

impl<'a> Node<'a> {
    pub(super) const NULL: Self = Self::Text("null");

    /// Parses one level, if this is an object or an array.
    pub(super) fn open(&mut self) -> Result<&mut Self, Misfit> {
        if let Self::Text(text) = *self {
            match text.trim_start().as_bytes().first() {
                Some(b'{') => *self = Self::Object(serde_json::from_str(text).map_err(|_| Misfit::Path)?),
                Some(b'[') => *self = Self::Array(serde_json::from_str(text).map_err(|_| Misfit::Path)?),
                _ => {}
            }
        }
        Ok(self)
    }

    /// The field with this name, or the element with this index.
    pub(super) fn child(&mut self, name: &str) -> Result<Option<&mut Self>, Misfit> {
        Ok(match self.open()? {
            Self::Object(fields) => fields.get_mut(name).filter(|node| !matches!(node, Self::Removed)),
            Self::Array(items) => index_of(name).and_then(|index| items.get_mut(index)),
            Self::Text(_) | Self::Removed => None,
        })
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Array(items) => push_list(out, *b"[]", items, |out, item| item.write(out)),
            Self::Object(fields) => {
                let kept = fields.iter().filter(|(_, node)| !matches!(node, Self::Removed));
                push_list(out, *b"{}", kept, |out, (name, node)| {
                    push_string(out, &name.0);
                    out.push(b':');
                    node.write(out);
                });
            }
            Self::Removed => {}
        }
    }
}

pub(super) fn index_of(name: &str) -> Option<usize> {
    name.parse().ok().filter(|_| !name.starts_with('+') && (name == "0" || !name.starts_with('0')))
}

impl<'de: 'a, 'a> Deserialize<'de> for Node<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Self::Text(raw.get()))
    }
}
