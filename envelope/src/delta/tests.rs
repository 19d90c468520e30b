use serde_json::{Value, json};

use super::*;
use crate::Document;

/// Stands for a server that does not report `disambiguatedPaths`.
const UNREPORTED: Option<&str> = None;
const NO_DOTS: Option<&str> = Some("{}");

#[track_caller]
fn check(base: Value, description: Value, paths: Option<&str>, expected: Result<Value, DeltaError>) {
    let (document, description) = (Document::from_stored(&base.to_string()), description.to_string());
    let delta = Delta::decode(&Reader::new(&description).whole(Description::read).unwrap(), paths).unwrap();
    let mut draft = Draft::new(&document);
    let outcome = draft.apply(&delta, Base::Exact);
    let state: Value = serde_json::from_str(draft.to_document().as_str()).unwrap();
    assert_eq!(outcome.map(|()| &state), expected.as_ref().map_err(|misfit| *misfit));
    assert!(outcome.is_ok() || state == base, "a refused delta changed the document");
}

fn set(fields: &str) -> Value {
    json!({ "updatedFields": fields })
}

#[test]
fn truncates_then_removes_then_sets() {
    let description = json!({
        "updatedFields": r#"{"a.1": {"$numberLong": "9"}, "o.n": null}"#,
        "removedFields": ["o.gone"],
        "truncatedArrays": [{"field": "a", "size": 2}],
    });
    for paths in [NO_DOTS, UNREPORTED] {
        let base = json!({"a": [1, 2, 3], "o": {"gone": 1}});
        check(base, description.clone(), paths, Ok(json!({"a": [1, 9], "o": {"n": null}})));
    }
}

#[test]
fn pads_an_array_with_nulls_but_not_without_bound() {
    check(json!({"a": [1]}), set(r#"{"a.3": 4}"#), NO_DOTS, Ok(json!({"a": [1, null, null, 4]})));
    check(json!({"a": [1]}), set(r#"{"a.18446744073709551615": 4}"#), NO_DOTS, Err(DeltaError::Path));
}

#[test]
fn digits_are_a_name_in_an_object_and_an_index_in_an_array() {
    for paths in [Some(r#"{"a.0.10": ["a", 0, "10"]}"#), UNREPORTED] {
        check(json!({"a": [{"10": 1}, 2]}), set(r#"{"a.0.10": 5}"#), paths, Ok(json!({"a": [{"10": 5}, 2]})));
    }
}

#[test]
fn a_dotted_name_is_followed_or_refused_but_not_guessed() {
    let base = json!({"p.q": 1, "p": {"q": 1}});
    let dotted = Some(r#"{"p.q": ["p.q"]}"#);
    check(base.clone(), set(r#"{"p.q": 2}"#), dotted, Ok(json!({"p.q": 2, "p": {"q": 1}})));
    check(base.clone(), set(r#"{"p.q": 2}"#), NO_DOTS, Ok(json!({"p.q": 1, "p": {"q": 2}})));
    check(base.clone(), set(r#"{"p.q": 2, "p.q": 3}"#), dotted, Ok(json!({"p.q": 2, "p": {"q": 3}})));
    check(base.clone(), set(r#"{"p.q": 2}"#), UNREPORTED, Err(DeltaError::Ambiguous));
    let one_of_each = json!({"updatedFields": r#"{"p.q": 2}"#, "removedFields": ["p.q"]});
    check(base, one_of_each, dotted, Err(DeltaError::Ambiguous));
    check(json!({"p.q": 1}), set(r#"{"p.q": 2, "x.y": 3}"#), UNREPORTED, Ok(json!({"p.q": 2, "x.y": 3})));
}

#[test]
fn a_delta_for_another_base_changes_nothing() {
    check(json!({"a": 1, "b": 2}), set(r#"{"a": 5, "b.c": 6}"#), NO_DOTS, Err(DeltaError::Path));
    check(json!({"a": 1}), json!({"removedFields": ["b"]}), NO_DOTS, Err(DeltaError::Path));
}
