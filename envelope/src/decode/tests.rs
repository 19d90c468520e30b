use serde_json::json;

use super::*;
use crate::MAX_DEPTH;

/// Why the message is refused, or its body is.
fn refusal(value: impl Into<bytes::Bytes>) -> Option<String> {
    let record = Record { key: Some(r#"{"id":"1"}"#.into()), value: value.into(), ..Record::default() };
    match Decoder::new(Arc::default()).decode(&record) {
        Ok(Decoded::Change(_, reading)) => reading.damage.map(|error| error.to_string()),
        Ok(_) => None,
        Err(error) => Some(error.to_string()),
    }
}

#[test]
fn nesting_is_read_up_to_the_limit_and_refused_past_it() {
    let nested = |depth: usize| {
        let after = format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        json!({ "op": "c", "after": after, "source": { "connector": "mongodb", "db": "a", "collection": "b" } })
            .to_string()
    };
    assert_eq!(refusal(nested(MAX_DEPTH)), None);
    for depth in [MAX_DEPTH + 1, 1_000_000] {
        assert!(refusal(nested(depth)).unwrap().contains("nested deeper than 256"));
    }
}

#[test]
fn too_many_bytes_or_columns_are_refused() {
    assert_eq!(refusal(vec![0; MAX_ENVELOPE_BYTES + 1]), Some(DecodeError::TooLarge.to_string()));
    let wide = |columns: usize| {
        let after: serde_json::Map<_, _> = (0..columns).map(|column| (column.to_string(), 1.into())).collect();
        json!({ "op": "c", "after": after, "source": { "db": "a", "table": "b" } }).to_string()
    };
    assert_eq!(refusal(wide(MAX_COLUMNS)), None);
    assert!(refusal(wide(MAX_COLUMNS + 1)).unwrap().contains("more than 4096 fields"));
}
