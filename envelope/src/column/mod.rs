//! The types of SQL columns, and the one plain JSON form that each has in a [`Document`](crate::Document).

pub(crate) mod schema;
#[cfg(test)]
mod tests;
pub(crate) mod toast;
pub(crate) mod value;

use std::str::FromStr;

/// What a column holds. Each variant's doc gives the form of its values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ColumnType {
    /// Only nulls have been seen, and no schema.
    Unknown,
    /// `true`.
    Boolean,
    /// A number of up to 64 bits.
    Integer,
    /// A number, or `"NaN"`, `"Infinity"` or `"-Infinity"`.
    Double,
    /// An exact string such as `"1234.50"`. Holds its precision and scale, if they are fixed.
    Decimal(Option<(u16, i16)>),
    /// A string. Also enums, network addresses and whatever else Debezium sends as one.
    Text,
    /// A string of base64.
    Bytes,
    /// `"2024-02-29"`, with a sign and six digits for a year outside 0000-9999.
    Date,
    /// `"13:14:15.123456"`. Holds the digits of its fraction, which decide the unit in which Debezium sends it.
    Time(Option<u8>),
    /// `"08:00:00.5Z"`.
    TimeWithZone,
    /// `"2024-03-10T02:30:00.123456"`, or `"infinity"`. Holds the digits of its fraction.
    Timestamp(Option<u8>),
    /// `"2024-06-01T10:00:00.123456Z"`.
    TimestampWithZone,
    /// An ISO 8601 duration.
    Interval,
    /// A canonical string.
    Uuid,
    /// A string of JSON text, so that JSON's null is not SQL's.
    Json,
    /// An array of these forms.
    Array(Box<ColumnType>),
}

/// How Debezium wrote bytes or a decimal into a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// `binary.handling.mode=bytes` or `base64`, and `decimal.handling.mode=precise`.
    Base64,
    /// `binary.handling.mode=hex`.
    Hex,
    /// `decimal.handling.mode=string`.
    Text,
}

/// A column's type, written as in SQL, and its encoding where the values do not show it: `decimal(10,0) as base64`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnSpec {
    /// The type.
    pub kind: ColumnType,
    /// The encoding.
    pub encoding: Option<Encoding>,
}

/// The name of a type that is not known.
#[derive(Debug, thiserror::Error)]
#[error(
    "unknown column type {0:?}; the types are boolean, integer, double, decimal(P,S), text, bytes, date, time(P), timetz, \
     timestamp(P), timestamptz, interval, uuid and json, with [] for an array, and then perhaps `as base64`, `as hex` or \
     `as text`"
)]
pub struct UnknownType(String);

impl ColumnType {
    /// The type of a value that comes with no schema. It takes nothing for more than it shows.
    pub(crate) fn of_json(json: &str) -> Self {
        match json.as_bytes().first() {
            Some(b'"') => Self::Text,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'[' | b'{') => Self::Json,
            Some(b'n') | None => Self::Unknown,
            Some(_) if json.parse::<i64>().is_ok() => Self::Integer,
            Some(_) if json.contains(['.', 'e', 'E']) => Self::Double,
            Some(_) => Self::Decimal(None),
        }
    }

    /// Whether JSON shows all that there is to know of the type.
    pub(crate) fn is_plain(&self) -> bool {
        match self {
            Self::Array(element) => element.is_plain(),
            kind => matches!(kind, Self::Unknown | Self::Boolean | Self::Integer | Self::Double | Self::Text),
        }
    }
}

impl FromStr for ColumnType {
    type Err = UnknownType;

    /// Reads our own names, and those that Postgres and MySQL have for the same types.
    fn from_str(text: &str) -> Result<Self, UnknownType> {
        let unknown = || UnknownType(text.into());
        let lower = text.trim().to_ascii_lowercase();
        if let Some(element) = lower.strip_suffix("[]") {
            return Ok(Self::Array(Box::new(element.trim_end_matches("[]").parse()?)));
        }
        let (before, rest) = lower.split_once('(').unwrap_or((&lower, ")"));
        let (arguments, after) = rest.split_once(')').ok_or_else(unknown)?;
        let arguments = arguments.split(',').map(str::trim).filter(|argument| !argument.is_empty());
        let arguments: Vec<i16> = arguments.map(str::parse).collect::<Result<_, _>>().map_err(|_| unknown())?;
        let digits = arguments.first().map(|&digits| digits.clamp(0, 9) as u8);
        Ok(match format!("{}{after}", before.trim_end()).trim_end_matches(" unsigned") {
            "boolean" | "bool" => Self::Boolean,
            "integer" | "int" | "smallint" | "bigint" | "int2" | "int4" | "int8" | "tinyint" | "mediumint" | "year" => {
                Self::Integer
            }
            "double" | "double precision" | "real" | "float" | "float4" | "float8" => Self::Double,
            "decimal" | "numeric" => Self::Decimal(
                arguments.first().map(|&precision| (precision as u16, arguments.get(1).copied().unwrap_or(0))),
            ),
            "text" | "string" | "varchar" | "char" | "character" | "character varying" => Self::Text,
            "bytes" | "bytea" | "blob" | "binary" | "varbinary" | "mediumblob" | "longblob" => Self::Bytes,
            "date" => Self::Date,
            "time" | "time without time zone" => Self::Time(digits),
            "timetz" | "time with time zone" => Self::TimeWithZone,
            "timestamp" | "datetime" | "timestamp without time zone" => Self::Timestamp(digits),
            "timestamptz" | "timestamp with time zone" => Self::TimestampWithZone,
            "interval" | "duration" => Self::Interval,
            "uuid" => Self::Uuid,
            "json" | "jsonb" => Self::Json,
            _ => return Err(unknown()),
        })
    }
}

impl From<ColumnType> for ColumnSpec {
    fn from(kind: ColumnType) -> Self {
        Self { kind, encoding: None }
    }
}

impl FromStr for ColumnSpec {
    type Err = UnknownType;

    fn from_str(text: &str) -> Result<Self, UnknownType> {
        let lower = text.to_ascii_lowercase();
        let (kind, encoding) = match lower.split_once(" as ").map(|(kind, encoding)| (kind, encoding.trim())) {
            None => (text, None),
            Some((kind, "base64")) => (kind, Some(Encoding::Base64)),
            Some((kind, "hex")) => (kind, Some(Encoding::Hex)),
            Some((kind, "text")) => (kind, Some(Encoding::Text)),
            Some(_) => return Err(UnknownType(text.into())),
        };
        Ok(Self { kind: kind.parse()?, encoding })
    }
}
