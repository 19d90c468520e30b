//! A typed value is exact, or an error names its column. The testkit's engine is not in UTC.

use deltaline_apply::sink::{RowWrite, SinkError};
use deltaline_envelope::{ColumnType, Document};
use serde_json::{Map, Value};

use super::{Opened, commit, items, row, write};
use crate::rig::Result;

/// A type, a value's JSON, and how ClickHouse prints it.
const EXACT: [(&str, &str, &str); 22] = [
    ("boolean", "true", "true"),
    ("integer", "-9223372036854775808", "-9223372036854775808"),
    ("double", "0.1", "0.1"),
    ("double", r#""-Infinity""#, "-inf"),
    ("decimal(4,2)", r#""-12.5""#, "-12.50"),
    ("decimal(18,0)", r#""999999999999999999""#, "999999999999999999"),
    ("decimal(38,10)", r#""9999999999999999999999999999.9999999999""#, "9999999999999999999999999999.9999999999"),
    ("decimal(60,1)", r#""-1e50""#, "-100000000000000000000000000000000000000000000000000.0"),
    ("decimal(2,-3)", r#""99000""#, "99000"),
    ("decimal", r#""NaN""#, "NaN"),
    ("text", r#""a\u0000'\\\n""#, "a\0'\\\n"),
    ("bytes", r#""aGk=""#, "hi"),
    ("date", r#""1900-01-01""#, "1900-01-01"),
    ("time(6)", r#""838:59:59.5""#, "838:59:59.5"),
    // It lies in the gap of daylight saving in the engine's zone.
    ("timestamp(6)", r#""2024-03-10T02:30:00.123456""#, "2024-03-10 02:30:00.123456"),
    ("timestamp(3)", r#""1969-12-31T23:59:59.999""#, "1969-12-31 23:59:59.999"),
    ("timestamp(9)", r#""2262-01-01T00:00:00.000000001""#, "2262-01-01 00:00:00.000000001"),
    ("timestamptz", r#""2024-11-03T01:30:00-05:00""#, "2024-11-03 06:30:00.000000"),
    ("uuid", r#""6f333149-4287-127f-3204-8d8ffbba84bb""#, "6f333149-4287-127f-3204-8d8ffbba84bb"),
    ("json", r#""{\"a.b\":null,\"c\":{}}""#, r#"{"a.b":null,"c":{}}"#),
    ("integer[]", "[1,null]", "[1,null]"),
    ("text[]", "[]", "[]"),
];

#[tokio::test]
async fn every_type_lands_exactly_and_null_stays_null_under_a_default() -> Result<()> {
    let names = EXACT.iter().enumerate().map(|(index, (kind, ..))| (format!("{index} `{kind}`?"), *kind));
    let names: Vec<_> = names.collect();
    let columns: Vec<_> = [("id", "integer")].into_iter().chain(names.iter().map(|it| (&*it.0, it.1))).collect();
    let it = Opened::new(items(&["id"], &columns), "").await?;
    it.execute(r"ALTER TABLE _deltaline_rows_items MODIFY COLUMN `1 \`integer\`?` DEFAULT 7").await?;
    let kinds = |columns: Vec<deltaline_apply::sink::Column>| Vec::from_iter(columns.into_iter().map(|it| it.kind));
    assert_eq!(kinds(it.sink.open(&it.table).await?.columns), kinds(it.table.columns.clone()));

    let fields =
        names.iter().zip(EXACT).map(|((name, _), (_, json, _))| Ok((name.clone(), serde_json::from_str(json)?)));
    let doc = Value::Object(fields.collect::<Result<Map<_, _>>>()?).to_string();
    it.put([row("1", 1, &doc), row("2", 1, "{}")]).await?;
    let sql = "SELECT * EXCEPT id FROM items ORDER BY id SETTINGS output_format_decimal_trailing_zeros = 1";
    let shown = it.database.client().query(sql).await?;
    assert_eq!(shown, [EXACT.map(|(.., text)| Some(text.to_owned())), EXACT.map(|_| None)]);
    assert_eq!(it.get("1").await?, Some(row("1", 1, &doc)), "the base is the row as it came");
    Ok(())
}

#[tokio::test]
async fn a_value_that_would_change_is_refused_by_its_columns_name_and_is_not_quoted() -> Result<()> {
    let misfits = [
        ("integer", "18446744073709551615"),
        ("integer", "1.5"),
        ("double", "9007199254740993"),
        ("double", "1e999"),
        ("boolean", "77"),
        ("decimal(4,2)", r#""123.4""#),
        ("decimal(4,2)", r#""0.125""#),
        ("decimal(4,2)", r#""NaN""#),
        ("date", r#""+012000-01-01""#),
        ("timestamp(3)", r#""2024-01-01T00:00:00.0001""#),
        ("timestamp(6)", r#""infinity""#),
        ("timestamp(9)", r#""2263-01-01T00:00:00""#),
        ("uuid", r#""6f33""#),
        ("bytes", r#""not base64""#),
    ];
    let columns: Vec<_> = misfits.iter().map(|&(kind, _)| (kind, kind)).chain([("id", "integer")]).collect();
    let mut table = items(&["id"], &columns);
    table.columns.dedup();
    let it = Opened::new(table, "").await?;
    for (kind, json) in misfits {
        let outcome = it.put([row("1", 1, "{}"), row("2", 1, &format!(r#"{{"{kind}":{json}}}"#))]).await;
        let Err(SinkError::Rejected(reason)) = outcome else { panic!("{json} as {kind} gave {outcome:?}") };
        assert!(reason.contains(&format!("{kind:?}")) && !reason.contains(json.trim_matches('"')), "{reason}");
    }
    assert!(matches!(it.put([row("text", 1, "{}")]).await, Err(SinkError::Rejected(it)) if it.contains("\"id\"")));
    it.put([row("text", 1, "")]).await?;
    assert!(it.get("text").await?.is_some(), "a key that does not fit can still be marked");
    assert!(it.shown().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn the_years_1_and_9999_are_exact_where_the_server_can_show_them_and_refused_where_not() -> Result<()> {
    let it = Opened::new(items(&["id"], &[("id", "integer"), ("day", "date"), ("at", "timestamp(6)")]), "").await?;
    let is_wide = it.lines("SELECT toDate32OrZero('9999-12-31')").await? == ["9999-12-31"];
    for (offset, day) in [(1, "0001-01-01"), (2, "9999-12-31")] {
        match it.put([row("1", offset, &format!(r#"{{"day":"{day}","at":"{day}T23:59:59.999999"}}"#))]).await {
            Ok(()) => assert_eq!(it.shown().await?, [format!("1 {day} {day} 23:59:59.999999")]),
            Err(error) => assert!(!is_wide && matches!(error, SinkError::Rejected(it) if it.contains("\"day\""))),
        }
    }
    Ok(())
}

#[tokio::test]
async fn computed_values_stand_beside_a_document_and_in_place_of_a_sql_rows_fields() -> Result<()> {
    for (key, expected) in [(&[][..], r#"7 {"n":1} null 2"#), (&["k"], "7 2")] {
        let mut it = Opened::new(items(key, &[("k", "integer"), ("n", "integer")]), "").await?;
        let values = Some(Document::from_stored(r#"{"n":2}"#));
        it.sink.commit(&it.table, &commit([RowWrite { values, ..write(row("7", 1, r#"{"n":1}"#), None) }])).await?;
        assert_eq!(it.shown().await?, [expected]);
        assert_eq!(it.get("7").await?, Some(row("7", 1, r#"{"n":1}"#)));

        it.table.columns.push(deltaline_apply::sink::Column::new("later", ColumnType::Unknown));
        assert_eq!(it.sink.open(&it.table).await?.columns[2].kind, ColumnType::Unknown);
        assert_eq!(it.shown().await?, [format!("{expected} null")]);

        it.table.columns[2].kind = ColumnType::Text;
        it.sink.open(&it.table).await?;
        let values = Some(Document::from_stored(r#"{"n":2,"later":"typed"}"#));
        let replaces = it.get("7").await?;
        it.sink.commit(&it.table, &commit([RowWrite { values, ..write(row("7", 2, r#"{"n":1}"#), replaces) }])).await?;
        assert_eq!(it.shown().await?, [format!("{expected} typed")]);
    }
    Ok(())
}
