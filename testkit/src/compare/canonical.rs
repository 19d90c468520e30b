//! One spelling for each JSON value, so that equal values are equal strings.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// JSON with sorted fields, no spaces, and each number in one form. Numbers never pass through a float.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Canonical(String);

impl Canonical {
    pub(super) fn parse(json: &str) -> Option<Self> {
        let mut text = String::with_capacity(json.len());
        respell(serde_json::from_str(json).ok()?, &mut text)?;
        Some(Self(text))
    }

    /// Stands for text that is not JSON, and equals no value.
    pub(super) fn malformed(text: &str) -> Self {
        Self(format!("not JSON: {text}"))
    }

    /// The JSON of the document's `_id`.
    pub(super) fn key(&self) -> String {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(&self.0).unwrap_or_default();
        fields.get("_id").map_or_else(String::new, ToString::to_string)
    }
}

impl From<Canonical> for String {
    fn from(canonical: Canonical) -> Self {
        canonical.0
    }
}

fn respell(value: &RawValue, out: &mut String) -> Option<()> {
    let json = value.get();
    match json.bytes().next()? {
        b'{' => {
            let Fields(mut fields) = serde_json::from_str(json).ok()?;
            fields.sort_by(|(left, _), (right, _)| left.cmp(right));
            out.push('{');
            for (index, (name, value)) in fields.into_iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                out.push_str(&serde_json::to_string(&name).ok()?);
                out.push(':');
                respell(value, out)?;
            }
            out.push('}');
        }
        b'[' => {
            out.push('[');
            for (index, element) in serde_json::from_str::<Vec<&RawValue>>(json).ok()?.into_iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                respell(element, out)?;
            }
            out.push(']');
        }
        b'"' if json.contains('\\') => {
            out.push_str(&serde_json::to_string(&serde_json::from_str::<String>(json).ok()?).ok()?);
        }
        b'-' | b'0'..=b'9' => out.push_str(&respell_number(json)?),
        _ => out.push_str(json),
    }
    Some(())
}

fn respell_number(number: &str) -> Option<String> {
    let (sign, magnitude) = number.strip_prefix('-').map_or(("", number), |magnitude| ("-", magnitude));
    let (mantissa, exponent) = magnitude.split_once(['e', 'E']).unwrap_or((magnitude, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all_digits = format!("{whole}{fraction}");
    let trimmed = all_digits.trim_end_matches('0');
    let digits = trimmed.trim_start_matches('0');
    // The value is `digits` times ten to this power.
    let power = i64::from(exponent.parse::<i32>().ok()?) + whole.len() as i64 - trimmed.len() as i64;
    Some(match power {
        _ if digits.is_empty() => "0".into(),
        0..=20 => format!("{sign}{digits}{}", "0".repeat(power as usize)),
        _ => format!("{sign}{digits}e{power}"),
    })
}

/// An object's fields. Unlike a map it keeps a name that occurs twice, which would be a sink's mistake.
struct Fields<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(field) = object.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_values_share_a_spelling() {
        let same = |left, right| Canonical::parse(left).unwrap() == Canonical::parse(right).unwrap();
        assert!(same(r#"{"b": [1.0, -0.0, 1E+2, 0.00015], "a": "\u00e9"}"#, r#"{"a":"é","b":[1,0,100,1.5e-4]}"#));
        assert!(!same("9007199254740993", "9007199254740992"));
        assert!(!same("0.1", "0.10000000000000001"));
        assert!(!same("[1,2]", "[2,1]"));
        assert!(!same(r#"{"a":null}"#, "{}"));
        assert!(!same(r#"{"a":1,"a":1}"#, r#"{"a":1}"#));
    }
}
