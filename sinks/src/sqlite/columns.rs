//! SQLite's types for the columns of a SQL source.
//!
//! SQLite stores a value as the words in its column's declared type suggest, and would turn an exact decimal into a
//! float. So such a column is declared as, say, `decimal(12,2) text`: the first word is for us, the last for SQLite.

use deltaline_envelope::ColumnType;

use crate::sql::ColumnDialect;

pub(super) const COLUMNS: ColumnDialect = ColumnDialect {
    list: "SELECT c.name, c.type, CASE c.hidden WHEN 0 THEN c.type END, c.pk \
           FROM _deltaline_batch AS u, pragma_table_xinfo(u.target) AS c",
    type_name: |kind| match kind {
        ColumnType::Boolean | ColumnType::Integer | ColumnType::Double | ColumnType::Text | ColumnType::Bytes => {
            name(kind)
        }
        _ => format!("'{} text'", name(kind)),
    },
    type_of: |declared| match declared.trim_matches('\'').trim_end_matches(" text") {
        "unknown" => ColumnType::Unknown,
        name => name.parse().unwrap_or(ColumnType::Text),
    },
    retype: |table, column, kind| {
        format!("ALTER TABLE {table} DROP COLUMN {column}; ALTER TABLE {table} ADD COLUMN {column} {kind};")
    },
    from_text: |text, column| {
        if column.kind == ColumnType::Bytes { format!("unhex(substr({text}, 3))") } else { text.into() }
    },
    to_text: |value, _| {
        // A cast to text would keep only 15 digits of a float.
        format!(
            r"CASE typeof({value}) WHEN 'blob' THEN '\x' || hex({value}) WHEN 'real' THEN quote({value}) ELSE CAST({value} AS text) END"
        )
    },
    has_arrays: false,
    date: |iso| iso,
};

fn name(kind: &ColumnType) -> String {
    let digits = |digits: &Option<u8>| digits.map(|digits| format!("({digits})")).unwrap_or_default();
    match kind {
        ColumnType::Unknown => "unknown".into(),
        ColumnType::Boolean => "boolean".into(),
        ColumnType::Integer => "bigint".into(),
        ColumnType::Double => "real".into(),
        ColumnType::Decimal(Some((precision, scale))) => format!("decimal({precision},{scale})"),
        ColumnType::Decimal(None) => "decimal".into(),
        ColumnType::Text => "text".into(),
        ColumnType::Bytes => "blob".into(),
        ColumnType::Date => "date".into(),
        ColumnType::Time(fraction) => format!("time{}", digits(fraction)),
        ColumnType::TimeWithZone => "timetz".into(),
        ColumnType::Timestamp(fraction) => format!("timestamp{}", digits(fraction)),
        ColumnType::TimestampWithZone => "timestamptz".into(),
        // "interval" holds "int", which would make it a column of integers.
        ColumnType::Interval => "duration".into(),
        ColumnType::Uuid => "uuid".into(),
        ColumnType::Json => "json".into(),
        ColumnType::Array(element) => format!("{}[]", name(element)),
    }
}
