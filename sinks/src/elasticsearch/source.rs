//! A row as a `_source`, and back. No I/O.
//!
//! The document's own text comes first, without its `_id`; then the typed columns; then the sink's own object.
//! Elasticsearch returns the bytes that it was given, so the base is a slice of them, and a checksum proves it. Where
//! the fields that can be shown are not the document's, the object holds a copy of the document as a string.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use deltaline_apply::sink::{Bookkeeping, Row, RowWrite, SinkError, Table};
use deltaline_envelope::{Document, Id, Key, Lane, Position};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::names::document_id;

pub(super) const OWN: &str = "_deltaline";
pub(super) const ID: &str = "_deltaline.id";
pub(super) const PLACE: &str = "_deltaline.place";
pub(super) const DELETED: &str = "_deltaline.deleted";
pub(super) const INCOMPLETE: &str = "_deltaline.incomplete";
pub(super) const UNINDEXED: &str = "_deltaline.unindexed";

/// The fields that [`Listed`] is made of.
pub(super) const LISTED: &str = "_deltaline.state,_deltaline.full_id,_deltaline.key";

/// The metadata fields of Elasticsearch and OpenSearch, which a document may not hold.
const RESERVED: &str = "_deltaline _data_stream_timestamp _doc_count _feature _field_names _id _ignored _ignored_source \
    _index _index_mode _inference_fields _nested_path _primary_term _recovery_source _routing _seq_no _size _source _tier \
    _ts_routing_hash _tsid _type _version";

const BEFORE_ID: &str = r#"{"_id":"#;

/// The mapping of [`Own`]. What it leaves out is stored and not indexed.
pub(super) fn own_mapping() -> Value {
    json!({ "type": "object", "dynamic": false, "properties": {
        "id": { "type": "keyword", "index": false },
        "place": { "type": "keyword", "doc_values": false },
        "deleted": { "type": "date" },
        "incomplete": { "type": "boolean" },
        "unindexed": { "type": "keyword" },
    } })
}

/// The sink's own object in each document.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Own<'a> {
    /// The document's `_id`, which cannot itself be sorted on.
    #[serde(borrow)]
    id: Cow<'a, str>,
    /// The row's id, where that cannot be an `_id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    full_id: Option<Cow<'a, str>>,
    /// The bookkeeping, in base64.
    #[serde(borrow)]
    state: Cow<'a, str>,
    #[serde(borrow)]
    place: Cow<'a, str>,
    /// When the tombstone was written, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    deleted: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    incomplete: Option<bool>,
    /// The source's key, while the row is incomplete.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Cow<'a, str>>,
    /// The type of the error with which the document was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    unindexed: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Cow<'a, str>>,
    /// The JSON of the source's `_id`, as a string.
    #[serde(skip_serializing_if = "Option::is_none")]
    source_id: Option<Cow<'a, str>>,
    /// The length of the document's text in the `_source`, and its hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<(usize, u32)>,
    /// The whole document, as a string.
    #[serde(skip_serializing_if = "Option::is_none")]
    doc: Option<Cow<'a, str>>,
}

#[derive(Deserialize)]
struct Source<'a> {
    #[serde(borrow, default)]
    _deltaline: Own<'a>,
}

/// How much of a row is given to the mapping.
#[derive(Clone, Copy)]
pub(super) enum Form<'a> {
    Plain,
    /// The server will not return the bytes that it is given.
    WithCopy,
    /// The mapping or the pipeline has refused the other forms.
    Unindexed {
        kind: &'a str,
        reason: &'a str,
    },
}

/// A lane and a position as text that sorts as they do, so that a sweep is a range in each lane.
pub(super) fn place(lane: Lane, position: Position) -> String {
    let mut bytes = [lane.0; 1 + Position::BYTES];
    bytes[1..].copy_from_slice(&position.to_bytes());
    let mut text = [0; 2 * (1 + Position::BYTES)];
    hex::encode_to_slice(bytes, &mut text).expect("two digits for each byte");
    String::from_utf8_lossy(&text).into_owned()
}

pub(super) fn is_reserved(name: &str) -> bool {
    name.starts_with('_') && RESERVED.split_whitespace().any(|reserved| name.split('.').next() == Some(reserved))
}

/// One line of JSON.
pub(super) fn encode(table: &Table, write: &RowWrite, form: Form<'_>, now_ms: u64) -> Result<Vec<u8>, SinkError> {
    let Row { id, bookkeeping, doc } = &write.row;
    let mut own = Own {
        id: document_id(id),
        state: BASE64_STANDARD.encode(bookkeeping.to_bytes()).into(),
        place: place(bookkeeping.lane, bookkeeping.reach()).into(),
        incomplete: bookkeeping.missed.map(|_| true),
        key: bookkeeping.missed.map(|_| write.key.as_str().into()),
        ..Own::default()
    };
    own.full_id = (own.id != id.as_str()).then(|| id.as_str().into());
    let mut out = Vec::with_capacity(doc.as_ref().map_or(0, |doc| doc.as_str().len()) + 320);
    out.push(b'{');
    match (doc, form) {
        (None, _) => own.deleted = Some(now_ms),
        (Some(doc), Form::Unindexed { kind, reason }) => {
            (own.doc, own.unindexed, own.reason) = (Some(doc.as_str().into()), Some(kind.into()), Some(reason.into()));
        }
        (Some(doc), _) => show(table, write, doc.as_str(), matches!(form, Form::Plain), &mut own, &mut out)
            .ok_or_else(|| SinkError::Rejected("the row or its values are not a JSON object".into()))?,
    }
    push_name(&mut out, OWN);
    serde_json::to_writer(&mut out, &own).expect("a vector takes every write");
    out.push(b'}');
    Ok(out)
}

/// Writes the fields that a search sees, and notes in `own` how to get the document back.
fn show<'a>(
    table: &Table,
    write: &RowWrite,
    doc: &'a str,
    may_slice: bool,
    own: &mut Own<'a>,
    out: &mut Vec<u8>,
) -> Option<()> {
    let (Fields(fields), is_sql) = (serde_json::from_str(doc).ok()?, !table.key.is_empty());
    let source_id = fields.first().filter(|_| !is_sql && doc.starts_with(BEFORE_ID)).map(|(_, id)| id.get());
    let fields = &fields[usize::from(source_id.is_some())..];
    let is_column = |name: &str| table.columns.iter().any(|column| column.name == name);

    let key_values = is_sql.then(|| write.row.id.key_values(table.key.len()));
    let Fields(mut columns) = serde_json::from_str(write.values.as_ref().map_or("{}", Document::as_str)).ok()?;
    columns.retain(|(name, _)| is_column(name) && !is_reserved(name));
    let stays = |(name, value): &&Field<'_>| match columns.iter().find(|(column, _)| column == name) {
        Some((_, typed)) => typed.get() == value.get(),
        None if write.values.is_some() => !is_sql && !is_reserved(name) && !is_column(name),
        None => !is_reserved(name) && (!is_sql || is_column(name)),
    };
    let shown: Vec<_> = fields.iter().filter(stays).collect();

    match text_of_fields(doc, source_id).filter(|_| may_slice && shown.len() == fields.len()) {
        Some(text) => {
            out.extend(text.as_bytes());
            (own.source_id, own.check) = (source_id.map(Cow::from), Some((text.len(), checksum(text))));
        }
        None => {
            shown.iter().for_each(|field| push_field(out, field));
            own.doc = Some(doc.into());
        }
    }
    if let Some(values) = &key_values {
        let key = table.key.iter().map(Cow::from).zip(serde_json::from_str::<Vec<&RawValue>>(values).ok()?);
        let is_lacking = |name: &str| !is_reserved(name) && columns.iter().all(|(column, _)| column != name);
        columns.extend(key.filter(|(name, _)| is_lacking(name)).collect::<Vec<_>>());
    }
    let added = columns.iter().filter(|(name, _)| shown.iter().all(|(field, _)| field != name));
    added.for_each(|column| push_field(out, column));
    Some(())
}

/// What lies between the document's `_id` and its last brace, if [`join`] would give the same bytes back.
fn text_of_fields<'a>(doc: &'a str, source_id: Option<&str>) -> Option<&'a str> {
    let text = match source_id {
        Some(id) => match doc.strip_prefix(BEFORE_ID)?.strip_prefix(id)? {
            "}" => "}",
            rest => rest.strip_prefix(',')?,
        },
        None => doc.strip_prefix('{')?,
    };
    let is_one_line = memchr::memchr(b'\n', text.as_bytes()).is_none();
    text.strip_suffix('}').filter(|text| is_one_line && (text.is_empty() || text.starts_with('"')))
}

fn join(source_id: Option<&str>, text: &str) -> Document {
    Document::from_stored(&match source_id {
        Some(id) => [BEFORE_ID, id, if text.is_empty() { "" } else { "," }, text, "}"].concat(),
        None => ["{", text, "}"].concat(),
    })
}

fn checksum(text: &str) -> u32 {
    xxh3_64(text.as_bytes()) as u32
}

fn push_name(out: &mut Vec<u8>, name: &str) {
    if out.len() > 1 {
        out.push(b',');
    }
    serde_json::to_writer(&mut *out, name).expect("a vector takes every write");
    out.push(b':');
}

fn push_field(out: &mut Vec<u8>, (name, value): &Field<'_>) {
    push_name(out, name);
    // In JSON a raw line break is only ever space, and in a bulk request it ends the document.
    out.extend(value.get().bytes().filter(|&byte| byte != b'\n'));
}

fn damaged() -> SinkError {
    SinkError::Fatal(format!(
        "a document's {OWN} field was changed by hand; delete that document and take a new snapshot"
    ))
}

impl<'a> Own<'a> {
    fn of(source: &'a str) -> Result<Self, SinkError> {
        serde_json::from_str(source).map(|Source { _deltaline }| _deltaline).map_err(|_| damaged())
    }

    fn bookkeeping(&self) -> Result<Bookkeeping, SinkError> {
        Bookkeeping::from_bytes(&BASE64_STANDARD.decode(&*self.state).map_err(|_| damaged())?)
    }
}

/// The inverse of [`encode`]. A document that someone else has written or changed is no base: the first has no
/// bookkeeping, and the second comes back incomplete.
pub(super) fn decode(table_has_key: bool, id: &Id, source: &str) -> Result<Row, SinkError> {
    let own = Own::of(source)?;
    let mut bookkeeping = own.bookkeeping()?;
    let intact =
        own.check.and_then(|(length, sum)| source.get(1..)?.get(..length).filter(|text| checksum(text) == sum));
    let doc = match (&own.doc, intact) {
        _ if own.deleted.is_some() => None,
        (Some(copy), _) => Some(Document::from_stored(copy)),
        (None, Some(text)) => Some(join(own.source_id.as_deref(), text)),
        (None, None) => {
            let (Fields(fields), mut text) = (serde_json::from_str(source).map_err(|_| damaged())?, vec![b'{']);
            fields.iter().filter(|(name, _)| name != OWN).for_each(|field| push_field(&mut text, field));
            let of_id = || (!table_has_key).then(|| id.key_values(1)).map(|list| list[1..list.len() - 1].to_owned());
            if bookkeeping.revision > 0 {
                bookkeeping.missed = Some(bookkeeping.reach());
            }
            Some(join(own.source_id.map(String::from).or_else(of_id).as_deref(), &String::from_utf8_lossy(&text[1..])))
        }
    };
    Ok(Row { id: id.clone(), bookkeeping, doc })
}

/// A row without its document.
pub(super) struct Listed {
    pub(super) id: Id,
    pub(super) bookkeeping: Bookkeeping,
    /// Meaningful only while the row is incomplete.
    pub(super) key: Key,
}

impl Listed {
    pub(super) fn decode(document_id: &str, source: &str) -> Result<Self, SinkError> {
        let own = Own::of(source)?;
        Ok(Self {
            id: Id::from_stored(own.full_id.as_deref().unwrap_or(document_id)),
            bookkeeping: own.bookkeeping()?,
            key: Key::from_stored(own.key.as_deref().unwrap_or("{}")),
        })
    }
}

type Field<'a> = (Cow<'a, str>, &'a RawValue);

/// An object's members in order, with their values unread.
struct Fields<'a>(Vec<Field<'a>>);

impl<'a> Deserialize<'a> for Fields<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut access: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
        while let Some((Name(name), value)) = access.next_entry()? {
            self.0.push((name, value));
        }
        Ok(self)
    }
}
