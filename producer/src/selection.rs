//! Which collections a producer captures besides those it names.

use std::collections::BTreeSet;
use std::str::FromStr;

use deltaline_envelope::Namespace;
use regex::Regex;

use crate::SettingError;

/// A regular expression that must match a whole name.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    whole: Regex,
}

impl Pattern {
    /// Whether it matches all of `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.whole.is_match(name)
    }

    /// The one database that it matches, if it is a plain name.
    fn as_database(&self) -> Option<&str> {
        is_plain(&self.text).then_some(&self.text)
    }

    /// The one database of the collections that it matches, if it begins with a plain name and an escaped dot.
    fn leading_database(&self) -> Option<&str> {
        let (db, rest) = self.text.split_once(r"\.")?;
        (is_plain(db) && !rest.contains('|') && !rest.starts_with(['?', '*', '{'])).then_some(db)
    }
}

fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | '-'))
}

impl FromStr for Pattern {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        // The last line is the cause. Those before it quote the text, which may be a misplaced secret.
        let wrong = |error: regex::Error| {
            let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
            SettingError(format!(r"not a regular expression ({cause}); write, for example, shop\.orders_.*"))
        };
        Regex::new(text).map_err(wrong)?;
        Ok(Self { text: text.into(), whole: Regex::new(&format!("^(?s:{text})$")).map_err(wrong)? })
    }
}

/// Selects collections by name, those that appear later included. A collection must pass all four lists. With
/// `databases` and `include` both empty, none is selected.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    /// Unless this is empty, the database's name must match one.
    pub databases: Vec<Pattern>,
    /// The database's name must match none.
    pub exclude_databases: Vec<Pattern>,
    /// Unless this is empty, `DB.COLL` must match one.
    pub include: Vec<Pattern>,
    /// `DB.COLL` must match none.
    pub exclude: Vec<Pattern>,
}

impl Patterns {
    /// Whether they can select nothing.
    pub fn is_empty(&self) -> bool {
        self.databases.is_empty() && self.include.is_empty()
    }

    /// Whether they select this collection. MongoDB's own and its temporary ones never are.
    pub fn select(&self, namespace: &Namespace) -> bool {
        self.may_select_in(namespace.db())
            && !is_internal(namespace.collection())
            && passes(&self.include, &self.exclude, namespace.as_str())
    }

    /// Whether they can select any collection of this database.
    pub(crate) fn may_select_in(&self, db: &str) -> bool {
        !self.is_empty()
            && !matches!(db, "admin" | "config" | "local")
            && passes(&self.databases, &self.exclude_databases, db)
    }

    /// The databases that they are confined to, where that is evident. `None` stands for any.
    pub fn scope(&self) -> Option<BTreeSet<&str>> {
        let named: Option<BTreeSet<_>> = self.databases.iter().map(Pattern::as_database).collect();
        let leading: Option<BTreeSet<_>> = self.include.iter().map(Pattern::leading_database).collect();
        if self.is_empty() { named } else { [named, leading].into_iter().flatten().find(|it| !it.is_empty()) }
    }
}

fn passes(include: &[Pattern], exclude: &[Pattern], name: &str) -> bool {
    let matches = |pattern: &Pattern| pattern.matches(name);
    (include.is_empty() || include.iter().any(matches)) && !exclude.iter().any(matches)
}

/// `$out`, a rename across databases and `convertToCapped` each fill a temporary collection and then rename it.
fn is_internal(collection: &str) -> bool {
    ["system.", "enxcol_.", "tmp.agg_out."].iter().any(|prefix| collection.starts_with(prefix))
        || collection.starts_with("tmp")
            && [".renameCollection", ".convertToCapped."].iter().any(|part| collection.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(databases: &[&str], include: &[&str], exclude: &[&str]) -> Patterns {
        let parse = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        Patterns { databases: parse(databases), include: parse(include), exclude: parse(exclude), ..Default::default() }
    }

    #[test]
    fn patterns_match_whole_names_and_never_internal_ones() {
        let all = patterns(&[".*"], &[], &[r"shop\.a|shop\.b"]);
        let selects = |name: &str| all.select(&name.parse().unwrap());
        assert!(selects("shop.ab") && selects("other.a"));
        for name in ["shop.a", "admin.x", "shop.system.views", "shop.tmp.agg_out.1", "shop.tmpAb1cD.renameCollection"] {
            assert!(!selects(name), "{name}");
        }
        assert!("a)|(b".parse::<Pattern>().is_err());
    }

    #[test]
    fn the_scope_is_narrowed_only_where_that_is_certain() {
        assert_eq!(patterns(&["shop"], &[".*"], &[]).scope(), Some(["shop"].into()));
        assert_eq!(patterns(&[], &[r"shop\.o.*", r"crm\..*"], &[]).scope(), Some(["crm", "shop"].into()));
        for wide in ["shop.orders", r"shop\.a|crm\.b", r"shop\.?s\.a", r"(?i)shop\.a"] {
            assert_eq!(patterns(&[], &[wide], &[]).scope(), None, "{wide}");
        }
    }
}
