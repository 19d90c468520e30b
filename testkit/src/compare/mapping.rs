//! The documented mapping from BSON to the JSON in `doc`.
//!
//! It reads the bytes itself, because the `bson` crate refuses invalid UTF-8, which MongoDB stores.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bson::spec::ElementType;
use bson::{Decimal128, Uuid};
use serde_json::{Value, json};

use super::sink::Dialect;

/// Returns None if the BSON is malformed.
pub(super) fn to_json(document: &[u8], dialect: Dialect) -> Option<Value> {
    Reader { rest: document, dialect }.value(ElementType::EmbeddedDocument)
}

struct Reader<'a> {
    rest: &'a [u8],
    dialect: Dialect,
}

impl<'a> Reader<'a> {
    fn value(&mut self, kind: ElementType) -> Option<Value> {
        Some(match kind {
            ElementType::EmbeddedDocument => Value::Object(self.fields()?.into_iter().collect()),
            ElementType::Array => self.fields()?.into_iter().map(|(_, element)| element).collect(),
            ElementType::String => json!(self.string()?),
            ElementType::Null => Value::Null,
            ElementType::Boolean => json!(self.array()? != [0]),
            ElementType::Int32 => json!(i32::from_le_bytes(self.array()?)),
            ElementType::Int64 => json!(i64::from_le_bytes(self.array()?)),
            ElementType::Double => double(f64::from_le_bytes(self.array()?)),
            ElementType::Decimal128 => json!(Decimal128::from_bytes(self.array()?).to_string()),
            ElementType::ObjectId => json!(hex::encode(self.bytes(12)?)),
            ElementType::DateTime => json!(date(i64::from_le_bytes(self.array()?))?),
            ElementType::Binary => json!(self.binary()?),
            ElementType::Timestamp => {
                let (increment, seconds) = (u32::from_le_bytes(self.array()?), u32::from_le_bytes(self.array()?));
                json!({ "$timestamp": { "t": seconds, "i": increment } })
            }
            ElementType::RegularExpression => {
                let (pattern, options) = (self.c_string()?, self.c_string()?);
                json!({ "$regularExpression": { "pattern": pattern, "options": options } })
            }
            ElementType::JavaScriptCode => json!({ "$code": self.string()? }),
            ElementType::JavaScriptCodeWithScope => {
                self.length()?;
                let (code, scope) = (self.string()?, self.value(ElementType::EmbeddedDocument)?);
                json!({ "$code": code, "$scope": scope })
            }
            ElementType::DbPointer => {
                let (namespace, id) = (self.string()?, hex::encode(self.bytes(12)?));
                json!({ "$dbPointer": { "$ref": namespace, "$id": { "$oid": id } } })
            }
            ElementType::Symbol => json!({ "$symbol": self.string()? }),
            ElementType::Undefined => json!({ "$undefined": true }),
            ElementType::MinKey => json!({ "$minKey": 1 }),
            ElementType::MaxKey => json!({ "$maxKey": 1 }),
        })
    }

    fn fields(&mut self) -> Option<Vec<(String, Value)>> {
        self.length()?;
        let mut fields = Vec::new();
        while let [kind @ 1..=u8::MAX] = self.array()? {
            fields.push((self.c_string()?, self.value(ElementType::from(kind)?)?));
        }
        Some(fields)
    }

    fn binary(&mut self) -> Option<String> {
        const LENGTH_PREFIXED: u8 = 2;
        const UUID: u8 = 4;
        let length = self.length()?;
        let [subtype] = self.array()?;
        let bytes = self.bytes(length)?;
        Some(match (subtype, <[u8; 16]>::try_from(bytes)) {
            (UUID, Ok(uuid)) => Uuid::from_bytes(uuid).to_string(),
            (LENGTH_PREFIXED, _) => STANDARD.encode(bytes.get(4..)?),
            _ => STANDARD.encode(bytes),
        })
    }

    fn string(&mut self) -> Option<String> {
        let length = self.length()?;
        self.text(length.checked_sub(1)?)
    }

    fn c_string(&mut self) -> Option<String> {
        self.text(memchr::memchr(0, self.rest)?)
    }

    /// Reads `length` bytes of text, and the NUL after them.
    fn text(&mut self, length: usize) -> Option<String> {
        let bytes = &self.bytes(length + 1)?[..length];
        Some(self.dialect.stored(&String::from_utf8_lossy(bytes)))
    }

    fn length(&mut self) -> Option<usize> {
        i32::from_le_bytes(self.array()?).try_into().ok()
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }
}

fn double(number: f64) -> Value {
    match number {
        f64::INFINITY => json!("Infinity"),
        f64::NEG_INFINITY => json!("-Infinity"),
        _ if number.is_nan() => json!("NaN"),
        _ => json!(number),
    }
}

/// The calendar repeats every 400 years, so any date is an ordinary one plus a number of whole cycles.
fn date(milliseconds: i64) -> Option<String> {
    const CYCLE: i64 = 146_097 * 24 * 60 * 60 * 1000;
    let ordinary = jiff::Timestamp::from_millisecond(milliseconds.rem_euclid(CYCLE)).ok()?;
    let text = format!("{ordinary:.3}");
    let (year, rest) = text.split_at(4);
    let year = year.parse::<i64>().ok()? + 400 * milliseconds.div_euclid(CYCLE);
    Some(if (0..=9999).contains(&year) { format!("{year:04}{rest}") } else { format!("{year:+07}{rest}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_written_as_javascript_writes_them() {
        for (milliseconds, text) in [
            (0, "1970-01-01T00:00:00.000Z"),
            (-1, "1969-12-31T23:59:59.999Z"),
            (-62_167_219_200_000, "0000-01-01T00:00:00.000Z"),
            (-62_167_219_200_001, "-000001-12-31T23:59:59.999Z"),
            (253_402_300_800_000, "+010000-01-01T00:00:00.000Z"),
            (i64::MAX, "+292278994-08-17T07:12:55.807Z"),
            (i64::MIN, "-292275055-05-16T16:47:04.192Z"),
        ] {
            assert_eq!(date(milliseconds).as_deref(), Some(text));
        }
    }

    #[test]
    fn invalid_utf8_is_replaced_in_names_and_values() {
        let document = b"\x10\0\0\0\x02\xfe\0\x04\0\0\0a\xffb\0\0";
        assert_eq!(to_json(document, Dialect::Sqlite), Some(json!({ "\u{fffd}": "a\u{fffd}b" })));
    }
}
