//! Postgres's types for the columns of a SQL source.

use deltaline_envelope::ColumnType;

use crate::sql::ColumnDialect;

/// The type of a column that has had only nulls. Its name is all that it is for.
const UNKNOWN: &str = "_deltaline_unknown";

pub(super) const SCHEMA: &str = "CREATE DOMAIN _deltaline_unknown AS text";

pub(super) const COLUMNS: ColumnDialect = ColumnDialect {
    // A cast to `varchar(n)` would cut a value short in silence. So the cast has no length, and the assignment checks it.
    list: "SELECT attname::text, \
               CASE WHEN typtype = 'd' AND typname <> '_deltaline_unknown' THEN format_type(typbasetype, typtypmod) \
                   ELSE format_type(atttypid, atttypmod) END, \
               CASE WHEN attgenerated = '' THEN format_type(CASE typtype WHEN 'd' THEN typbasetype ELSE atttypid END, -1) END, \
               (SELECT count(*) FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey)) \
           FROM _deltaline_batch AS u, pg_attribute JOIN pg_type ON pg_type.oid = atttypid \
           WHERE attrelid = u.relation::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
    type_name,
    type_of: |name| match name {
        UNKNOWN => ColumnType::Unknown,
        _ if name.ends_with("[]") => name.parse().unwrap_or(ColumnType::Array(Box::new(ColumnType::Text))),
        _ => name.parse().unwrap_or(ColumnType::Text),
    },
    retype: |table, column, kind| format!("ALTER TABLE {table} ALTER COLUMN {column} TYPE {kind} USING NULL;"),
    from_text: |text, column| format!("CAST({text} AS {})", column.native.as_deref().unwrap_or("text")),
    to_text: |value, column| match column.kind {
        // The setting `bytea_output` would otherwise decide its form.
        ColumnType::Bytes => format!(r"E'\\x' || encode({value}, 'hex')"),
        _ => format!("CAST({value} AS text)"),
    },
    has_arrays: true,
    date,
};

fn type_name(kind: &ColumnType) -> String {
    let digits = |digits: &Option<u8>| digits.map(|digits| format!("({})", digits.min(6))).unwrap_or_default();
    match kind {
        ColumnType::Unknown => UNKNOWN.into(),
        ColumnType::Boolean => "boolean".into(),
        ColumnType::Integer => "bigint".into(),
        ColumnType::Double => "double precision".into(),
        ColumnType::Decimal(Some((precision @ 1..=1000, scale @ 0..))) if *scale as u16 <= *precision => {
            format!("numeric({precision},{scale})")
        }
        ColumnType::Decimal(_) => "numeric".into(),
        ColumnType::Text => "text".into(),
        ColumnType::Bytes => "bytea".into(),
        ColumnType::Date => "date".into(),
        ColumnType::Time(fraction) => format!("time{}", digits(fraction)),
        ColumnType::TimeWithZone => "timetz".into(),
        ColumnType::Timestamp(fraction) => format!("timestamp{}", digits(fraction)),
        ColumnType::TimestampWithZone => "timestamptz".into(),
        ColumnType::Interval => "interval".into(),
        ColumnType::Uuid => "uuid".into(),
        ColumnType::Json => "jsonb".into(),
        ColumnType::Array(element) => format!("{}[]", type_name(element)),
    }
}

/// ISO 8601 has a year 0 and signs. Postgres has 1 BC and none.
fn date(iso: String) -> String {
    let unsigned = iso.trim_start_matches(['+', '-']);
    match unsigned.split_once('-').and_then(|(year, rest)| Some((year.parse::<u32>().ok()?, rest))) {
        Some((year, rest)) if year == 0 || iso.starts_with('-') => format!("{:04}-{rest} BC", u64::from(year) + 1),
        Some((year, rest)) if iso.starts_with('+') => format!("{year}-{rest}"),
        _ => iso,
    }
}
