//! Text as a name or a literal in ClickHouse's SQL.

use std::fmt::Write;

pub(super) fn name(text: &str) -> String {
    quoted(text, '`')
}

pub(super) fn literal(text: &str) -> String {
    quoted(text, '\'')
}

pub(super) fn qualified(database: &str, table: &str) -> String {
    format!("{}.{}", name(database), name(table))
}

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn quoted(text: &str, quote: char) -> String {
    let mut out = String::from(quote);
    for character in text.chars() {
        if character == quote || character == '\\' || character.is_ascii_control() {
            write!(out, "\\x{:02X}", character as u8).expect("a string takes every write");
        } else {
            out.push(character);
        }
    }
    out.push(quote);
    out
}
