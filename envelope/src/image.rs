//! Whole documents, taken straight from BSON to the form in which they land. No envelope comes between.

use crate::bson::extended::{Flavour, Writer};
use crate::bson::{Doc, Element, Malformed, Value};
use crate::field_edits::FieldEditor;
use crate::header::push_hex;
use crate::json::date::push_date;
use crate::json::plain::{copy_plain, quoted};
use crate::json::reader::Reader;
use crate::json::{MAX_DEPTH, push_double, push_escaped, push_integer, written};
use crate::key::push_key;
use crate::{ClusterTime, Document, FieldEdit, Id, Key};

/// A document of the source, as a sink would show it.
#[derive(Clone, Debug)]
pub struct Image {
    /// Its row.
    pub id: Id,
    /// The source's own key.
    pub key: Key,
    /// Its plain JSON.
    pub document: Document,
}

/// Documents that were read together.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// The time at which they were so.
    pub time: ClusterTime,
    /// The documents.
    pub images: Vec<Image>,
}

/// Makes the images of one collection.
#[derive(Default)]
pub struct Imager {
    editor: FieldEditor,
    scratch: Vec<u8>,
}

impl Imager {
    /// One that leaves out and renames fields as an [`Encoder`](crate::Encoder) with these edits does.
    pub fn new(edits: Vec<FieldEdit>) -> Self {
        Self { editor: FieldEditor { edits, clash: None }, scratch: Vec::new() }
    }

    /// The image of a document that has this `_id`.
    pub fn image(&mut self, id: Element<'_>, document: Doc<'_>) -> Result<Image, Malformed> {
        let edited = (!self.editor.edits.is_empty()).then(|| self.editor.document(document)).transpose()?;
        let (document, out) = (edited.as_deref().map_or(Ok(document), Doc::new)?, &mut self.scratch);
        out.clear();
        push_key(out, id)?;
        let key = Key::from_stored(written(out));
        out.clear();
        push_value(out, Value::Document(document), 0)?;
        Ok(Image { id: key.id().map_err(|_| Malformed)?, key, document: Document::from_stored(written(out)) })
    }
}

fn push_value(out: &mut Vec<u8>, value: Value<'_>, depth: usize) -> Result<(), Malformed> {
    match value {
        Value::Document(_) | Value::Array(_) if depth == MAX_DEPTH => return Err(Malformed),
        Value::Document(inner) | Value::Array(inner) => {
            let is_named = matches!(value, Value::Document(_));
            out.push(if is_named { b'{' } else { b'[' });
            for (index, element) in inner.elements().enumerate() {
                let Element { name, value, .. } = element?;
                out.extend((index > 0).then_some(b','));
                if is_named {
                    push_escaped(out, name);
                    out.push(b':');
                }
                push_value(out, value, depth + 1)?;
            }
            out.push(if is_named { b'}' } else { b']' });
        }
        Value::String(text) => _ = push_escaped(out, text),
        Value::Int32(number) => push_integer(out, number),
        Value::Int64(number) => push_integer(out, number),
        Value::Double(number) if number.is_finite() => push_double(out, number),
        Value::ObjectId(id) => quoted(out, |out| push_hex(out, &id)),
        Value::Date(millis) => quoted(out, |out| push_date(out, millis, true)),
        Value::Bool(_) | Value::Null => Writer::new(out, Flavour::Legacy).value(value)?,
        // The rarer types take the way of an envelope.
        _ => {
            let mut extended = Vec::new();
            Writer::new(&mut extended, Flavour::Legacy).value(value)?;
            Reader::extended(written(&extended)).whole(|reader| copy_plain(out, reader)).map_err(|_| Malformed)?;
        }
    }
    Ok(())
}
