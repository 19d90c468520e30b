//! A JSON tree that is parsed only along the paths that are followed. The rest stays text, and is copied as it is.

use super::DeltaError;
use super::members::Members;
use crate::json::plain::{push_list, push_read};
use crate::json::reader::{JsonError, Reader};

pub(super) enum Node<'a> {
    /// JSON that has not been looked into.
    Text(&'a str),
    Object(Members<'a, Node<'a>>),
    Array(Vec<Node<'a>>),
    /// Stands in for a removed field, so that a removal does not move the others.
    Removed,
}

impl<'a> Node<'a> {
    pub(super) const NULL: Self = Self::Text("null");

    /// Parses one level, if this is an object or an array.
    pub(super) fn open(&mut self) -> Result<&mut Self, DeltaError> {
        if let Self::Text(text) = *self {
            let opened = match text.trim_ascii_start().as_bytes().first() {
                Some(b'{') => Reader::new(text).whole(Self::read_object),
                Some(b'[') => Reader::new(text).whole(|reader| reader.items(Self::read)).map(Self::Array),
                _ => return Ok(self),
            };
            *self = opened.map_err(|_| DeltaError::Path)?;
        }
        Ok(self)
    }

    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, JsonError> {
        reader.raw().map(|raw| Self::Text(raw.get()))
    }

    fn read_object(reader: &mut Reader<'a>) -> Result<Self, JsonError> {
        let mut fields = Members::with_room(reader.rest().len() / 24);
        reader.members(|name, reader| Self::read(reader).map(|value| fields.insert_read(name, value)))?;
        Ok(Self::Object(fields))
    }

    /// The field with this name, or the element with this index.
    pub(super) fn child(&mut self, name: &str) -> Result<Option<&mut Self>, DeltaError> {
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
                    push_read(out, name);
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
