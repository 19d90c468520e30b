//! ClickHouse's types for typed columns.

use deltaline_envelope::ColumnType;

/// A type that the sink can write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Native {
    Bool,
    Int64,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Date32,
    /// With the digits of its fraction.
    DateTime64(u8),
    Uuid,
}

impl Native {
    /// What ClickHouse has no exact type for is text: `Array` cannot be null, and `JSON` drops nulls and retypes dates.
    pub(super) fn of(kind: &ColumnType) -> Self {
        match *kind {
            ColumnType::Boolean => Self::Bool,
            ColumnType::Integer => Self::Int64,
            ColumnType::Double => Self::Float64,
            ColumnType::Decimal(Some((precision, scale))) => {
                // A precision of 0 is one that the source did not give.
                let (precision, scale) = (if precision == 0 { 76 } else { i32::from(precision) }, i32::from(scale));
                match (precision - scale.min(0)).max(scale) {
                    precision @ ..=76 => Self::Decimal { precision: precision as u8, scale: scale.max(0) as u8 },
                    _ => Self::String,
                }
            }
            ColumnType::Date => Self::Date32,
            ColumnType::Timestamp(digits) => Self::DateTime64(digits.unwrap_or(6).min(9)),
            ColumnType::TimestampWithZone => Self::DateTime64(6),
            ColumnType::Uuid => Self::Uuid,
            _ => Self::String,
        }
    }

    pub(super) fn to_sql(self) -> String {
        match self {
            Self::Decimal { precision, scale } => format!("Decimal({precision}, {scale})"),
            // In any other zone, some times of a source without zones would not exist.
            Self::DateTime64(digits) => format!("DateTime64({digits}, 'UTC')"),
            Self::Uuid => "UUID".into(),
            Self::Bool | Self::Int64 | Self::Float64 | Self::String | Self::Date32 => format!("{self:?}"),
        }
    }

    /// Reads a type as `system.columns` has it, and says whether it is nullable.
    pub(super) fn parse(sql: &str) -> Option<(Self, bool)> {
        let Some((name, arguments)) = sql.strip_suffix(')').and_then(|sql| sql.split_once('(')) else {
            let plain = [Self::Bool, Self::Int64, Self::Float64, Self::String, Self::Date32, Self::Uuid];
            return plain.into_iter().find(|native| native.to_sql() == sql).map(|native| (native, false));
        };
        let number = |index| arguments.split(',').nth(index)?.trim().parse().ok();
        match name {
            "Nullable" => Self::parse(arguments).map(|(native, _)| (native, true)),
            // It has the same RowBinary as the type inside.
            "LowCardinality" => Self::parse(arguments),
            "Decimal" => Some((Self::Decimal { precision: number(0)?, scale: number(1)? }, false)),
            "DateTime64" => Some((Self::DateTime64(number(0)?), false)),
            _ => None,
        }
    }

    /// The kind of a column whose comment names none.
    pub(super) fn kind(self) -> ColumnType {
        match self {
            Self::Bool => ColumnType::Boolean,
            Self::Int64 => ColumnType::Integer,
            Self::Float64 => ColumnType::Double,
            Self::Decimal { precision, scale } => ColumnType::Decimal(Some((precision.into(), scale.into()))),
            Self::String => ColumnType::Text,
            Self::Date32 => ColumnType::Date,
            Self::DateTime64(digits) => ColumnType::Timestamp(Some(digits)),
            Self::Uuid => ColumnType::Uuid,
        }
    }
}

/// A kind as its `FromStr` reads it. It is kept in the column's comment, since several kinds share one type.
pub(super) fn kind_name(kind: &ColumnType) -> String {
    match kind {
        ColumnType::Boolean => "boolean".into(),
        ColumnType::Integer => "integer".into(),
        ColumnType::Double => "double".into(),
        ColumnType::Decimal(Some((precision, scale))) => format!("decimal({precision},{scale})"),
        ColumnType::Decimal(None) => "decimal".into(),
        ColumnType::Text | ColumnType::Unknown => "text".into(),
        ColumnType::Bytes => "bytes".into(),
        ColumnType::Date => "date".into(),
        ColumnType::Time(Some(digits)) => format!("time({digits})"),
        ColumnType::Time(None) => "time".into(),
        ColumnType::TimeWithZone => "timetz".into(),
        ColumnType::Timestamp(Some(digits)) => format!("timestamp({digits})"),
        ColumnType::Timestamp(None) => "timestamp".into(),
        ColumnType::TimestampWithZone => "timestamptz".into(),
        ColumnType::Interval => "interval".into(),
        ColumnType::Uuid => "uuid".into(),
        ColumnType::Json => "json".into(),
        ColumnType::Array(element) => format!("{}[]", kind_name(element)),
    }
}
