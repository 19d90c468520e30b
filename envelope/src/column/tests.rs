use super::toast::is_placeholder;
use super::value::push_value;

/// Reads a value that came from Postgres with no schema, as a column of the declared type.
#[track_caller]
fn check(declared: &str, json: &str, expected: Result<&str, &str>) {
    let mut out = Vec::new();
    match (push_value(&mut out, json, Some(&declared.parse().unwrap()), false, true), expected) {
        (Ok(()), Ok(plain)) => assert_eq!(String::from_utf8(out).unwrap(), plain),
        (Err(problem), Err(part)) => assert!(problem.contains(part), "{problem}"),
        (outcome, _) => panic!("{outcome:?}, with {}", String::from_utf8_lossy(&out)),
    }
}

#[test]
fn decimals_are_exact_and_their_scale_is_never_guessed() {
    check("numeric(12,2)", r#""AeI6""#, Ok(r#""1234.50""#));
    check("numeric(12,2)", r#""/w==""#, Ok(r#""-0.01""#));
    check("numeric(12,2)", r#""1234.50""#, Ok(r#""1234.50""#));
    check("numeric", r#"{"scale":0,"value":"+w=="}"#, Ok(r#""-5""#));
    check("numeric", r#""1234""#, Ok(r#""1234""#));
    check("numeric", r#""AeI6""#, Err("unknown scale"));
    check("numeric(9)", r#""1234""#, Err("digits or base64"));
    check("numeric(9) as base64", r#""1234""#, Ok(r#""-2658824""#));
    check("numeric(6,2)[]", r#"["AJY=",null]"#, Ok(r#"["1.50",null]"#));
}

#[test]
fn the_precision_gives_the_unit_of_a_time() {
    check("timestamp(3) without time zone", "1577836800500", Ok(r#""2020-01-01T00:00:00.5""#));
    check("timestamp", "-1", Ok(r#""1969-12-31T23:59:59.999999""#));
    check("timestamp", "9223372036825200000", Ok(r#""infinity""#));
    check("time(3)", "3723456", Ok(r#""01:02:03.456""#));
    check("date", "-735160", Ok(r#""-000043-03-15""#));
    check("date", "-2147472692", Err("does not exist"));
    check("interval", "-1500000", Ok(r#""PT-0H-1.500000S""#));
    let from_mysql = push_value(&mut Vec::new(), "1709200800000", Some(&"timestamp".parse().unwrap()), false, false);
    assert!(from_mysql.unwrap_err().contains("unknown unit"));
}

#[test]
fn bytes_are_base64_unless_they_could_be_hex() {
    check("bytea", r#""AP98Rgxk""#, Ok(r#""AP98Rgxk""#));
    check("bytea", r#""00ff0e234b5f""#, Err("hex or base64"));
    check("bytes as hex", r#""00ff7c460c64""#, Ok(r#""AP98Rgxk""#));
}

#[test]
fn a_placeholder_is_known_in_every_form_and_only_whole() {
    let hex = r#""5f5f646562657a69756d5f756e617661696c61626c655f76616c7565""#;
    let hstore = r#""{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}""#;
    assert!([hex, hstore, "[\n \"__debezium_unavailable_value\"\n]"].into_iter().all(is_placeholder));
    assert!(!is_placeholder(r#""about __debezium_unavailable_value""#));
    assert!(!is_placeholder(r#""__debezium_unavailable_value ""#));
}
