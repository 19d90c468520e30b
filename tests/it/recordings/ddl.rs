//! Reads the columns of a source's tables from a case's DDL.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct SourceTable {
    /// Names and types, as the table was created. An enum is text.
    pub created: Vec<(String, String)>,
    pub added: Vec<(String, String)>,
    pub dropped: Vec<String>,
    /// The key's columns, between commas.
    pub key: String,
}

impl SourceTable {
    pub fn columns(&self) -> impl Iterator<Item = &(String, String)> {
        self.created.iter().chain(&self.added)
    }
}

pub fn tables<'a>(statements: impl Iterator<Item = &'a str>) -> BTreeMap<String, SourceTable> {
    let (mut tables, mut enums) = (BTreeMap::<_, SourceTable>::new(), Vec::new());
    for statement in statements {
        match statement.splitn(4, ' ').collect::<Vec<_>>()[..] {
            ["create", "type", name, _] => enums.push(name),
            ["create", "table", name, body] => {
                let table = tables.entry(name.into()).or_default();
                for item in items(&body[1..body.len() - 1]) {
                    if let Some(key) = item.strip_prefix("primary key") {
                        table.key = key.trim_matches([' ', '(', ')']).into();
                        continue;
                    }
                    let (name, kind) = column(item, &enums);
                    if item.contains("primary key") {
                        table.key.clone_from(&name);
                    }
                    table.created.push((name, kind));
                }
            }
            ["alter", "table", name, change] => {
                let table = tables.entry(name.into()).or_default();
                table.added.extend(change.strip_prefix("add column ").map(|item| column(item, &enums)));
                table.dropped.extend(change.strip_prefix("drop column ").map(String::from));
            }
            _ => {}
        }
    }
    tables
}

/// Splits at the commas that stand outside brackets.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ',' && depth == 0
    };
    list.split(is_separator).map(str::trim)
}

fn column(item: &str, enums: &[&str]) -> (String, String) {
    let mut words = item.split(' ');
    let name = words.next().unwrap_or_default();
    let is_type = |word: &&str| !["primary", "default", "not", "null", "storage"].contains(word);
    let kind = words.take_while(is_type).collect::<Vec<_>>().join(" ");
    (name.into(), if enums.contains(&kind.as_str()) { "text".into() } else { kind })
}
