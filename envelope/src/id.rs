//! The identity of a row: text that is one-to-one with MongoDB's `_id`, and is the plain value wherever it can be.

use base64::prelude::{BASE64_STANDARD, Engine};
use compact_str::CompactString;
use sha2::{Digest, Sha256};

use crate::decimal::Decimal;
use crate::json::date::push_date;
use crate::json::plain::{push_json, push_object, push_verbatim, uuid_text};
use crate::json::tree::Json;
use crate::json::typed::{Typed, is_object_id};
use crate::json::{Text, push_integer, push_string, written};

/// A longer id is replaced by its hash, since a Postgres index entry ends at about 2,700 bytes.
const MAX_BYTES: usize = 2048;

/// What a sink's `id` column holds. Two keys have the same id exactly if MongoDB takes them for equal.
///
/// An ObjectId is its hex. A string is its text, unless that would read as some other id; then it is quoted. Anything
/// else is JSON in one canonical spelling, so that `1`, `Long(1)` and `1.0` are all `1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(CompactString);

impl Id {
    /// An id as a sink stored it.
    pub fn from_stored(text: &str) -> Self {
        Self(text.into())
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn of(id: &Json<'_>) -> Self {
        let typed = if let Json::Object(members) = id { Some(Typed::of(members)) } else { None };
        match (typed, id.as_str()) {
            (Some(Typed::ObjectId(hex)), _) => Self::bounded(hex),
            (Some(Typed::Symbol(text)), _) | (_, Some(text)) if !reads_as_another_id(text) => Self::bounded(text),
            _ => {
                let mut out = Vec::new();
                push_canonical(&mut out, id);
                Self::bounded(written(&out))
            }
        }
    }

    /// The id of a SQL row whose key has the `count` values in this JSON array: the array, or its only value.
    pub(crate) fn of_row(values: &str, count: usize) -> Self {
        if count > 1 {
            return Self(values.into());
        }
        let only = &values[1..values.len() - 1];
        match serde_json::from_str(only) {
            Ok(Text(text)) if !reads_as_another_id(&text) => Self(text.into()),
            _ => Self(only.into()),
        }
    }

    /// The values of a SQL row's key of `count` columns, as a JSON array.
    pub fn key_values(&self, count: usize) -> String {
        match count {
            1 if reads_as_another_id(&self.0) => format!("[{}]", self.0),
            1 => format!("[{}]", json_escape_simd::escape(&self.0)),
            _ => self.0.to_string(),
        }
    }

    fn bounded(text: &str) -> Self {
        if text.len() <= MAX_BYTES {
            return Self(text.into());
        }
        Self(format!(r#"{{"$sha256":"{}"}}"#, hex::encode(Sha256::digest(text))).into())
    }
}

fn reads_as_another_id(text: &str) -> bool {
    text.starts_with(['"', '{', '['])
        || matches!(text, "true" | "false" | "null")
        || is_object_id(text)
        || is_number(text)
}

/// Whether the text has the form that [`push_decimal`] gives a number.
fn is_number(text: &str) -> bool {
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "1"));
    digits(whole) && digits(fraction) && !fraction.ends_with('0') && (whole == "0" || !whole.starts_with('0'))
}

fn push_canonical(out: &mut Vec<u8>, json: &Json<'_>) {
    let members = match json {
        Json::Object(members) => members,
        Json::Double(number) => return push_canonical_double(out, *number),
        _ => return push_json(out, json, push_canonical),
    };
    match Typed::of(members) {
        Typed::Document(members) => push_object(out, members, push_canonical),
        Typed::Integer(number) => push_integer(out, number),
        Typed::Double(number) => push_canonical_double(out, number),
        Typed::Decimal(text) => push_decimal(out, text),
        Typed::Symbol(text) => push_string(out, text),
        Typed::ObjectId(hex) => push_tagged(out, "$oid", hex),
        Typed::Date(millis) => {
            let mut text = Vec::new();
            push_date(&mut text, millis, true);
            push_tagged(out, "$date", written(&text));
        }
        Typed::Binary { subtype, bytes } => match uuid_text(subtype, &bytes) {
            Some(uuid) => push_tagged(out, "$uuid", &uuid),
            None => push_tagged(out, "$binary", &format!("{subtype:02x}:{}", BASE64_STANDARD.encode(bytes))),
        },
        Typed::Regex { pattern, options } => push_tagged(out, "$regex", &format!("/{pattern}/{options}")),
        Typed::Other => push_verbatim(out, json),
    }
}

fn push_tagged(out: &mut Vec<u8>, tag: &str, text: &str) {
    out.extend(format!(r#"{{"{tag}":"#).bytes());
    push_string(out, text);
    out.push(b'}');
}

/// A double equals a decimal only if its exact value fits a decimal's 34 digits: 2.5 does, 0.1 does not.
fn push_canonical_double(out: &mut Vec<u8>, number: f64) {
    if !number.is_finite() {
        return push_decimal(out, &number.to_string().replace("inf", "Infinity"));
    }
    // No double has more than 767 significant digits.
    let exact = format!("{number:.767e}");
    match Decimal::parse(&exact) {
        Some(decimal) if decimal.digits.len() <= 34 => push_decimal(out, &exact),
        _ => push_tagged(out, "$numberDouble", &format!("{number:?}")),
    }
}

fn push_decimal(out: &mut Vec<u8>, text: &str) {
    match Decimal::parse(text) {
        // Twenty digits hold every Int64, and cannot be taken for an ObjectId.
        Some(decimal) => {
            match decimal.plain(if decimal.exponent < 0 { 34 } else { 20 }, decimal.digits.len() as i64 + 19) {
                Some(plain) => out.extend(plain.bytes()),
                None => push_tagged(
                    out,
                    "$numberDecimal",
                    &format!("{}{}E{:+}", decimal.sign, decimal.digits, decimal.exponent),
                ),
            }
        }
        None => push_tagged(out, "$numberDecimal", text),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use crate::Key;

    /// Each line is one id, and the keys that MongoDB takes for equal to it.
    const CASES: &[(&str, &[&str])] = &[
        ("1", &["1", "1.0", r#"{"$numberLong": "1"}"#, r#"{"$numberDecimal": "1.00"}"#]),
        (r#""1""#, &[r#""1""#]),
        ("007", &[r#""007""#]),
        ("0", &["0", "-0.0", r#"{"$numberDecimal": "-0E+3"}"#]),
        ("-2.5", &["-2.5", r#"{"$numberDecimal": "-2.50"}"#]),
        ("0.1", &[r#"{"$numberDecimal": "0.1"}"#]),
        (r#"{"$numberDouble":"0.1"}"#, &["0.1"]),
        ("9007199254740992", &["9007199254740992", "9.007199254740992E15"]),
        ("9007199254740993", &["9007199254740993"]),
        (r#"{"$numberDecimal":"1E+23"}"#, &[r#"{"$numberDecimal": "100000000000000000000000"}"#]),
        (r#"{"$numberDecimal":"NaN"}"#, &["NaN", r#"{"$numberDecimal": "NaN"}"#]),
        ("f85a5b94b5ff5174f66e722c", &[r#"{"$oid": "f85a5b94b5ff5174f66e722c"}"#]),
        (r#""f85a5b94b5ff5174f66e722c""#, &[r#""f85a5b94b5ff5174f66e722c""#]),
        ("ключ😀", &[r#""ключ\ud83d\ude00""#, r#"{"$symbol": "ключ😀"}"#]),
        ("null", &["null"]),
        (r#""null""#, &[r#""null""#]),
        (r#"{"a":1,"b":"x"}"#, &[r#"{"a": 1.0,"b": "x"}"#]),
        (r#"{"b":"x","a":1}"#, &[r#"{"b": "x","a": 1}"#]),
        (r#""{\"a\":1,\"b\":\"x\"}""#, &[r#""{\"a\":1,\"b\":\"x\"}""#]),
        (r#"{"$date":"1970-01-01T00:00:01.000Z"}"#, &[r#"{"$date": 1000}"#, r#"{"$date": "1970-01-01T00:00:01Z"}"#]),
        (
            r#"{"$uuid":"3bfb7959-3f98-426e-9dac-1bdea4849aea"}"#,
            &[r#"{"$binary": "O/t5WT+YQm6drBvepISa6g==","$type": "04"}"#],
        ),
        (r#"{"$timestamp":{"t":1,"i":2}}"#, &[r#"{"$timestamp": {"t": 1,"i": 2}}"#]),
        (r#"{"$minKey":1}"#, &[r#"{"$minKey": 1}"#]),
    ];

    fn key(id: &str) -> Key {
        Key::from_stored(&format!(r#"{{"_id": {id}}}"#))
    }

    #[test]
    fn equal_keys_share_an_id_and_no_others_do() {
        for (expected, spellings) in CASES {
            for spelling in *spellings {
                assert_eq!(key(spelling).id().unwrap().as_str(), *expected, "{spelling}");
            }
        }
        assert_eq!(CASES.iter().map(|(id, _)| id).collect::<HashSet<_>>().len(), CASES.len());
    }

    #[test]
    fn a_key_keeps_its_id_through_bson() {
        for spelling in CASES.iter().flat_map(|(_, spellings)| *spellings) {
            let bson = key(spelling).to_bson().unwrap();
            let mut text = Vec::new();
            crate::key::push_key(&mut text, crate::bson::Doc::new(&bson).unwrap().element("_id").unwrap().unwrap())
                .unwrap();
            assert_eq!(Key::from_stored(crate::json::written(&text)).id().unwrap(), key(spelling).id().unwrap());
        }
    }

    #[test]
    fn long_ids_fit_an_index_and_stay_distinct() {
        let ids = ["a", "b"].map(|last| key(&format!(r#""{}{last}""#, "k".repeat(5000))).id().unwrap());
        assert_ne!(ids[0], ids[1]);
        assert!(ids[0].as_str().len() < 100);
    }
}
