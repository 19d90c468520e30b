//! The `id` column, for the kinds of `_id` whose text is documented.

use bson::{RawBsonRef, RawDocument};
use serde_json::value::RawValue;

/// The `id` that the document's row must have, if its `_id` is an ObjectId, a whole number or a string.
pub(super) fn plain_id(document: &RawDocument) -> Option<String> {
    match document.get("_id").ok()?? {
        RawBsonRef::ObjectId(id) => Some(id.to_hex()),
        RawBsonRef::Int32(id) => Some(id.to_string()),
        RawBsonRef::Int64(id) => Some(id.to_string()),
        RawBsonRef::Double(id) if id.fract() == 0.0 && id.abs() < 2_f64.powi(63) => Some((id as i64).to_string()),
        // A longer id is stored as its hash.
        RawBsonRef::String(id) if id.len() > 2048 => None,
        RawBsonRef::String(id) if reads_as_another_id(id) => serde_json::to_string(id).ok(),
        // Whether `007`, `+1` or `NaN` reads as a number is a matter of taste.
        RawBsonRef::String(id) if id.trim().parse::<f64>().is_ok() => None,
        RawBsonRef::String(id) => Some(id.into()),
        _ => None,
    }
}

fn reads_as_another_id(text: &str) -> bool {
    let is_object_id = text.len() == 24 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_json = serde_json::from_str::<&RawValue>(text).is_ok_and(|value| value.get() == text);
    is_object_id || is_json || text.starts_with(['"', '{', '['])
}
