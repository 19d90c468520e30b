//! A JSON tree that borrows its text and keeps members in order, repeated names included.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::{MAX_DEPTH, Text};

#[derive(Debug, PartialEq)]
pub(crate) enum Json<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    Double(f64),
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    Object(Vec<Member<'a>>),
}

pub(crate) type Member<'a> = (Cow<'a, str>, Json<'a>);

impl<'a> Json<'a> {
    pub(crate) fn parse(text: &'a str) -> serde_json::Result<Self> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        deserializer.disable_recursion_limit();
        let json = Reader { depth: 0 }.deserialize(&mut deserializer)?;
        deserializer.end().map(|()| json)
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }
}

/// Parses an object, which may hold the bare `NaN`, `Infinity` and `-Infinity` of legacy Extended JSON.
pub(crate) fn with_members<T>(text: &str, then: impl FnOnce(&[Member<'_>]) -> T) -> serde_json::Result<T> {
    let mended;
    let json = match Json::parse(text) {
        Ok(json) => json,
        Err(error) => {
            mended = wrap_bare_words(text).ok_or(error)?;
            Json::parse(&mended)?
        }
    };
    match json {
        Json::Object(members) => Ok(then(&members)),
        _ => Err(Error::custom("expected an object")),
    }
}

/// Rewrites the bare words as `$numberDouble` values, or gives `None` if there are none.
fn wrap_bare_words(text: &str) -> Option<String> {
    let mut mended = String::new();
    let (bytes, mut at, mut copied, mut in_string) = (text.as_bytes(), 0, 0, false);
    while let Some(&byte) = bytes.get(at) {
        let is_here = |word: &&str| bytes[at..].starts_with(word.as_bytes());
        if !in_string && let Some(word) = ["NaN", "Infinity", "-Infinity"].into_iter().find(is_here) {
            mended.extend([&text[copied..at], r#"{"$numberDouble":""#, word, r#""}"#]);
            at += word.len();
            copied = at;
            continue;
        }
        in_string ^= byte == b'"';
        at += if byte == b'\\' { 2 } else { 1 };
    }
    (copied > 0).then(|| mended + &text[copied..])
}

#[derive(Clone, Copy)]
struct Reader {
    depth: usize,
}

impl Reader {
    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format_args!("nested deeper than {MAX_DEPTH} levels")));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

impl<'a> DeserializeSeed<'a> for Reader {
    type Value = Json<'a>;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<Json<'a>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Reader {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json<'a>, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Json<'a>, E> {
        Ok(Json::Integer(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Json<'a>, E> {
        Ok(Json::Integer(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Json<'a>, E> {
        Ok(Json::Double(number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Json<'a>, E> {
        Ok(Json::String(Cow::Borrowed(text)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json<'a>, E> {
        Ok(Json::String(Cow::Owned(text.into())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut access: A) -> Result<Json<'a>, A::Error> {
        let (inner, mut items) = (self.deeper()?, Vec::new());
        while let Some(item) = access.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(Json::Array(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut access: A) -> Result<Json<'a>, A::Error> {
        let (inner, mut members) = (self.deeper()?, Vec::new());
        while let Some(Text(name)) = access.next_key()? {
            members.push((name, access.next_value_seed(inner)?));
        }
        Ok(Json::Object(members))
    }
}
