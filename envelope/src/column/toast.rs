//! Postgres leaves a large unchanged value out of an update, and Debezium puts a placeholder in its place.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};

const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// The name-based UUID of the placeholder's bytes.
const AS_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// The placeholder in the form of each type, as JSON without white space.
static FORMS: LazyLock<Vec<String>> = LazyLock::new(|| {
    // Text and JSON; bytes in each binary mode; a UUID; hstore as JSON.
    let hstore = format!(r#"{{\"{PLACEHOLDER}\":\"{PLACEHOLDER}\"}}"#);
    let base64 = BASE64_STANDARD.encode(PLACEHOLDER);
    let strings = [PLACEHOLDER, &base64, base64.trim_end_matches('='), &hex::encode(PLACEHOLDER), AS_UUID, &hstore];
    let mut forms: Vec<_> =
        strings.iter().flat_map(|text| [format!(r#""{text}""#), format!(r#"["{text}"]"#)]).collect();
    // Arrays of numbers hold its bytes; hstore as a map.
    let bytes = |suffix| PLACEHOLDER.bytes().map(|byte| format!("{byte}{suffix}")).collect::<Vec<_>>().join(",");
    forms.extend([
        format!("[{}]", bytes("")),
        format!("[{}]", bytes(".0")),
        format!(r#"{{"{PLACEHOLDER}":"{PLACEHOLDER}"}}"#),
    ]);
    forms
});

pub(crate) fn is_placeholder(json: &str) -> bool {
    // Pasted JSON may be spread over lines.
    let is_form = |form: &String| {
        if json.starts_with('"') {
            json == form
        } else {
            json.bytes().filter(|byte| !byte.is_ascii_whitespace()).eq(form.bytes())
        }
    };
    (PLACEHOLDER.len() + 2..1024).contains(&json.len()) && FORMS.iter().any(is_form)
}
