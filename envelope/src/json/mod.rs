//! JSON text: reading Extended JSON in any flavour, and writing the plain JSON that lands in a sink.

mod compare;
pub(crate) mod date;
pub(crate) mod plain;
pub(crate) mod reader;
mod strings;
pub(crate) mod tree;
pub(crate) mod typed;

use std::borrow::Cow;

use serde::Deserialize;

/// The deepest nesting that is read or written. MongoDB itself stops at 200 levels.
pub const MAX_DEPTH: usize = 256;

/// A string that borrows from the input unless it holds an escape. A bare `Cow` would always copy.
#[derive(Deserialize)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

/// Appends a JSON string.
pub(crate) fn push_string(out: &mut Vec<u8>, text: &str) {
    json_escape_simd::escape_into(text, out);
}

/// Appends bytes as a JSON string, and says whether they were valid UTF-8. Invalid sequences become U+FFFD.
pub(crate) fn push_escaped(out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    let text = simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
    push_string(out, &text);
    matches!(text, Cow::Borrowed(_))
}

pub(crate) fn push_integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends the shortest text that reads back as `number`, or the bare word for one that is not finite.
pub(crate) fn push_double(out: &mut Vec<u8>, number: f64) {
    let mut buffer = zmij::Buffer::new();
    let text = match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ if number.is_nan() => "NaN",
        _ => buffer.format_finite(number),
    };
    out.extend_from_slice(text.as_bytes());
}

/// Views what the functions of this module wrote as text.
pub(crate) fn written(out: &[u8]) -> &str {
    simdutf8::basic::from_utf8(out).expect("only text is written")
}
