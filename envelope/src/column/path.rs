//! Takes a typed column's value from a path in a document.
//!
//! One rule holds for every type: a value lands exactly as it is or not at all. One that would have to be rounded, cut
//! or reinterpreted becomes null.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::ColumnType;
use crate::Document;
use crate::decimal::Decimal;
use crate::json::reader::{Raw, Reader};

/// What a path gives for a column.
#[derive(Debug, PartialEq, Eq)]
pub enum Cell {
    /// JSON, in the form of the column's type.
    Value(String),
    /// The document has nothing there, or null.
    Null,
    /// What it has there is not of the column's type.
    Misfit,
}

impl ColumnType {
    /// Whether a MongoDB document can hold a value of this type.
    pub fn can_come_from_a_path(&self) -> bool {
        match self {
            Self::Array(element) => element.can_come_from_a_path(),
            kind => !matches!(kind, Self::Unknown | Self::Time(_) | Self::TimeWithZone | Self::Interval),
        }
    }

    /// The value at a path of names and indexes, joined by dots.
    pub fn cell(&self, document: &Document, path: &str) -> Cell {
        match path.split('.').try_fold(Raw(document.as_str()), child).filter(|value| value.get() != "null") {
            Some(value) => self.fit(value).map_or(Cell::Misfit, Cell::Value),
            None => Cell::Null,
        }
    }

    fn fit(&self, value: Raw<'_>) -> Option<String> {
        let (json, text) = (value.get(), value.text());
        let (is_string, quoted) = (json.starts_with('"'), |text: &str| json_escape_simd::escape(text));
        let is_special = is_string && matches!(text.as_ref(), "NaN" | "Infinity" | "-Infinity");
        // A Decimal128 is a string in the document, so a string of digits counts as a number.
        let number = || serde_json::from_str::<serde::de::IgnoredAny>(&text).ok().and_then(|_| Decimal::parse(&text));
        match self {
            _ if json == "null" => Some(json.into()),
            Self::Json => Some(quoted(json)),
            Self::Array(element) => {
                let items = Reader::new(json).items(Reader::raw).ok()?;
                Some(format!(
                    "[{}]",
                    items.into_iter().map(|item| element.fit(item)).collect::<Option<Vec<_>>>()?.join(",")
                ))
            }
            _ if json.starts_with(['{', '[']) => None,
            Self::Text => Some(quoted(&text)),
            Self::Boolean => matches!(json, "true" | "false").then(|| json.into()),
            Self::Integer => number()?.plain(19, 0)?.parse::<i64>().ok().map(|integer| integer.to_string()),
            Self::Double | Self::Decimal(None) if is_special => Some(json.into()),
            Self::Double => {
                let (exact, double) = (number()?, text.parse::<f64>().ok()?);
                (Decimal::parse(&format!("{double:e}"))? == exact).then(|| format!("{double:?}"))
            }
            // The bounds of Postgres's own numeric.
            Self::Decimal(None) => number()?.plain(131_072, 16_383).map(|plain| quoted(&plain)),
            Self::Decimal(Some((precision, scale))) => {
                number()?.plain(i64::from(*precision) - i64::from(*scale), (*scale).into()).map(|plain| quoted(&plain))
            }
            _ if !is_string => None,
            Self::Uuid => bson::Uuid::parse_str(&text).ok().map(|uuid| quoted(&uuid.to_string())),
            Self::Bytes => BASE64_STANDARD.decode(&*text).ok().map(|_| json.into()),
            Self::Date | Self::Timestamp(_) | Self::TimestampWithZone => self.fit_time(&text).map(|time| quoted(&time)),
            Self::Unknown | Self::Time(_) | Self::TimeWithZone | Self::Interval => None,
        }
    }

    /// A BSON date is an instant, and columns without a zone hold it in UTC. A date column takes the day of it.
    fn fit_time(&self, text: &str) -> Option<String> {
        let time = match text.strip_suffix('Z') {
            Some(utc) => utc.parse::<jiff::civil::DateTime>().ok()?,
            None if *self == Self::Date && text.len() == 10 => text.parse::<jiff::civil::Date>().ok()?.into(),
            None => jiff::tz::Offset::UTC.to_datetime(text.parse().ok()?),
        };
        let digits = if let Self::Timestamp(Some(digits)) = self { (*digits).min(6) } else { 6 };
        match self {
            _ if time.year() < 1 => None,
            Self::Date => Some(time.date().to_string()),
            _ if time.subsec_nanosecond() % 10_i32.pow(9 - u32::from(digits)) != 0 => None,
            Self::Timestamp(_) => Some(time.to_string()),
            _ => Some(format!("{time}Z")),
        }
    }
}

/// An object's member or an array's item. Of a repeated name the last counts.
fn child<'a>(parent: Raw<'a>, name: &str) -> Option<Raw<'a>> {
    let (mut reader, mut found) = (Reader::new(parent.get()), None);
    if reader.peek() == b'[' {
        return reader.items(Reader::raw).ok()?.get(name.parse::<usize>().ok()?).copied();
    }
    reader
        .members(|other, reader| reader.raw().map(|value| found = (other == name).then_some(value).or(found)))
        .ok()?;
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(kind: &str, json: &str, expected: Option<&str>) {
        let document = Document::from_stored(&format!(r#"{{"x":0,"a":[0,{{"b":{json}}}]}}"#));
        let cell = kind.parse::<ColumnType>().unwrap().cell(&document, "a.1.b");
        assert_eq!(cell, expected.map_or(Cell::Misfit, |json| Cell::Value(json.into())), "{json} as {kind}");
    }

    #[test]
    fn a_value_lands_exactly_or_not_at_all() {
        check("integer", "3.0", Some("3"));
        check("integer", r#""12""#, Some("12"));
        check("integer", "3.5", None);
        check("integer", "9223372036854775808", None);
        check("integer", r#""""#, None);
        check("double", "0.1", Some("0.1"));
        check("double", "9007199254740993", None);
        check("decimal", r#""1.50E+3""#, Some(r#""1500""#));
        check("decimal(4,2)", "-0.05", Some(r#""-0.05""#));
        check("decimal(4,2)", "12.345", None);
        check("decimal(4,2)", "123", None);
        check("text", "7", Some(r#""7""#));
        check("text", "{}", None);
        check("boolean", "1", None);
        check("timestamptz", r#""9999-12-31T23:59:59.999Z""#, Some(r#""9999-12-31T23:59:59.999Z""#));
        check("timestamptz", r#""+012000-01-01T00:00:00.000Z""#, None);
        check("timestamp", r#""2026-03-29T02:30:00+02:00""#, Some(r#""2026-03-29T00:30:00""#));
        check("timestamp(0)", r#""2026-01-01T00:00:00.500Z""#, None);
        check("integer[]", "[1,null]", Some("[1,null]"));
        check("integer[]", r#"[1,"x"]"#, None);
        check("json", r#"{"c":1}"#, Some(r#""{\"c\":1}""#));
    }
}
