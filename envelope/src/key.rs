//! A document's key as the source has it.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use bson::{Bson, spec::BinarySubtype};
use compact_str::CompactString;

use crate::bson::extended::{Flavour, Writer};
use crate::bson::{Doc, Element, Malformed};
use crate::json::tree::{Json, with_members};
use crate::json::typed::{RAW_KEY, Typed, is_object_id, member};
use crate::{DecodeError, Id};

/// MongoDB's `documentKey` in Extended JSON, such as `{"_id": 7}`. Unlike an [`Id`], it can be turned back into BSON.
/// For a SQL row it is an object of the key's columns.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(CompactString);

impl Key {
    /// Stands where no key is known or needed.
    pub const NONE: Self = Self(CompactString::const_new("{}"));

    pub(crate) const PREFIX: &str = r#"{"_id": "#;

    /// A key as an envelope or a sink holds it.
    pub fn from_stored(text: &str) -> Self {
        Self(text.into())
    }

    /// The key of the document whose `_id` has this Extended JSON.
    pub(crate) fn of_id(id: &str) -> Self {
        Self([Self::PREFIX, id, "}"].concat().into())
    }

    /// The Extended JSON text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The row that this key stands for.
    pub fn id(&self) -> Result<Id, DecodeError> {
        id_of(&self.0)
    }

    /// The BSON document `{_id: …}`, with which the source can be asked for the document.
    pub fn to_bson(&self) -> Result<Vec<u8>, DecodeError> {
        with_id(&self.0, |id| match id {
            Json::Object(members) if members.first().is_some_and(|(name, _)| name == RAW_KEY) => {
                BASE64_STANDARD.decode(members[0].1.as_str()?).ok()
            }
            _ => bson::doc! { "_id": to_bson(id)? }.to_vec().ok(),
        })?
        .ok_or(DecodeError::Missing("document key that MongoDB can be asked for"))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// Appends the key of the document that has this `_id` element.
pub(crate) fn push_key(out: &mut Vec<u8>, id: Element<'_>) -> Result<(), Malformed> {
    out.extend_from_slice(Key::PREFIX.as_bytes());
    let start = out.len();
    let mut writer = Writer::new(out, Flavour::Relaxed);
    writer.value(id.value)?;
    if writer.replaced > 0 {
        // Two keys may differ only in the bytes that were just replaced.
        out.truncate(start);
        out.extend(format!(r#"{{"{RAW_KEY}": "{}"}}"#, BASE64_STANDARD.encode(Doc::assemble(id.raw))).bytes());
    }
    out.push(b'}');
    Ok(())
}

pub(crate) fn id_of(key: &str) -> Result<Id, DecodeError> {
    // Most keys are ObjectIds, which need no parsing.
    let hex = key.strip_circumfix(r#"{"_id": {"$oid": ""#, r#""}}"#);
    hex.filter(|hex| is_object_id(hex)).map_or_else(|| with_id(key, Id::of), |hex| Ok(Id::from_stored(hex)))
}

fn with_id<T>(key: &str, then: impl FnOnce(&Json<'_>) -> T) -> Result<T, DecodeError> {
    with_members(key, |members| member(members, "_id").map(then))
        .map_err(|error| DecodeError::json("document key", &error))?
        .ok_or(DecodeError::Missing("_id in its document key"))
}

fn to_bson(json: &Json<'_>) -> Option<Bson> {
    Some(match json {
        Json::Null => Bson::Null,
        Json::Bool(value) => Bson::Boolean(*value),
        Json::Integer(number) => Bson::Int64((*number).try_into().ok()?),
        Json::Double(number) => Bson::Double(*number),
        Json::String(text) => Bson::String(text.to_string()),
        Json::Array(items) => Bson::Array(items.iter().map(to_bson).collect::<Option<_>>()?),
        Json::Object(members) => match Typed::of(members) {
            Typed::Document(members) => Bson::Document(
                members.iter().map(|(name, value)| Some((name.to_string(), to_bson(value)?))).collect::<Option<_>>()?,
            ),
            Typed::ObjectId(hex) => Bson::ObjectId(hex.parse().ok()?),
            Typed::Date(millis) => Bson::DateTime(bson::DateTime::from_millis(millis)),
            Typed::Integer(number) => Bson::Int64(number),
            Typed::Double(number) => Bson::Double(number),
            Typed::Decimal(text) => Bson::Decimal128(text.parse().ok()?),
            Typed::Binary { subtype, bytes } => {
                Bson::Binary(bson::Binary { subtype: BinarySubtype::from(subtype), bytes })
            }
            Typed::Regex { .. } | Typed::Symbol(_) | Typed::Other => {
                let mut text = Vec::new();
                crate::json::plain::push_plain(&mut text, json);
                serde_json::from_slice(&text).ok()?
            }
        },
    })
}
