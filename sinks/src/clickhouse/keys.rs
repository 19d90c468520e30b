//! A table's sorting and partition keys.
//!
//! ClickHouse replaces a row only by one with the same sorting key, in the same partition. A key that could change
//! would leave two live versions, so both may use only what identifies the row.

use deltaline_apply::sink::{SinkError, Table};

use super::layout::ID;
use super::options::Options;
use super::quote;

/// The comma-separated expressions of `order_by` or `partition_by`, with every column checked and quoted.
pub(super) fn terms(options: &Options, option: &str, table: &Table) -> Result<Option<Vec<String>>, SinkError> {
    let parsed = options.key(option, table).map(|text| parse(text, &table.key)).transpose();
    parsed.map_err(|problem| {
        let name = table.full_name();
        SinkError::Fatal(format!("the {option} of {name:?} {problem}; set {option}.{name} in the sink's URL"))
    })
}

fn parse(text: &str, key: &[String]) -> Result<Vec<String>, String> {
    let column = |name: &str| match key {
        [] if name == "id" => Ok(ID.to_owned()),
        _ if key.iter().any(|column| column == name) => Ok(quote::name(name)),
        _ => Err(format!(
            "uses {name:?}, which can change and would then leave two versions of a row; it may use only {}",
            if key.is_empty() { "id".into() } else { format!("{key:?}") }
        )),
    };
    let malformed = || String::from("is not a list of columns, numbers, strings, arithmetic and function calls");
    let (mut terms, mut term, mut depth, mut rest) = (Vec::new(), Vec::new(), 0_u32, text.trim());
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(rest.len());
        let length = match first {
            '`' | '"' | '\'' => rest[1..].find(first).ok_or_else(malformed)? + 2,
            _ => word.max(first.len_utf8()),
        };
        let (token, after) = rest.split_at(length);
        rest = after.trim_start();
        match first {
            ',' if depth == 0 => terms.push(std::mem::take(&mut term).join(" ")),
            '`' | '"' => term.push(column(&token[1..length - 1])?),
            '\'' => term.push(quote::literal(&token[1..length - 1])),
            '(' | ')' => {
                depth = depth.checked_add_signed(if first == '(' { 1 } else { -1 }).ok_or_else(malformed)?;
                term.push(token.into());
            }
            ',' | '+' | '-' | '*' | '/' | '%' => term.push(token.into()),
            _ if word == 0 => return Err(malformed()),
            _ if token.bytes().all(|byte| byte.is_ascii_digit()) => term.push(token.into()),
            // The server itself refuses a function whose result can change.
            _ if rest.starts_with('(') && token.is_ascii() => term.push(token.into()),
            _ => term.push(column(token)?),
        }
    }
    terms.extend((!term.is_empty()).then(|| term.join(" ")));
    if depth > 0 || terms.iter().any(String::is_empty) { Err(malformed()) } else { Ok(terms) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_keys_columns_pass() {
        let key = ["day".into(), "my id".into()];
        assert_eq!(parse("toYYYYMM(day), `my id`%8", &key).unwrap(), ["toYYYYMM ( `day` )", "`my id` % 8"]);
        assert_eq!(parse("left(id, 2)", &[]).unwrap(), ["left ( _deltaline_id , 2 )"]);
        assert!(parse("", &key).unwrap().is_empty());
        for text in ["status", "f(day, \"status\")", "id", "day) TTL (day", "day; x", "f(day", ",day", "'a"] {
            assert!(parse(text, &key).is_err(), "{text}");
        }
    }
}
