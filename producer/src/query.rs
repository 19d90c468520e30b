//! The queries and stages that users write, as Extended JSON.

use std::fmt;
use std::str::FromStr;

use bson::Document;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::SettingError;

/// A filter as `find` takes it. It may quote documents, so it is never printed.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Query {
    text: String,
    document: Document,
}

impl Query {
    /// The filter as BSON.
    pub fn document(&self) -> &Document {
        &self.document
    }

    /// Matches what either matches.
    #[must_use]
    pub fn or(&self, other: &Self) -> Self {
        if self == other {
            return self.clone();
        }
        // Each level of nesting counts against the limits of MongoDB and of the checkpoint's reader.
        let either = self.document.get_array("$or").ok().filter(|_| self.document.len() == 1);
        let listed = self.text.strip_circumfix(r#"{"$or":["#, "]}");
        let (text, mut filters) = listed.zip(either.cloned()).unwrap_or((&self.text, vec![(&self.document).into()]));
        filters.push((&other.document).into());
        Self { text: format!(r#"{{"$or":[{text},{}]}}"#, other.text), document: bson::doc! { "$or": filters } }
    }
}

impl FromStr for Query {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let document = json(text, r#"a JSON object, such as {"status": "open"}"#)?;
        check_names(&document).map(|()| Self { document, text: text.into() })
    }
}

impl TryFrom<String> for Query {
    type Error = SettingError;

    fn try_from(text: String) -> Result<Self, SettingError> {
        text.parse()
    }
}

impl From<Query> for String {
    fn from(query: Query) -> Self {
        query.text
    }
}

impl PartialEq for Query {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Query {}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Query(..)")
    }
}

/// Aggregation stages that MongoDB applies to each change event. What they leave out, no sink gets.
#[derive(Clone, Debug, Default)]
pub struct Pipeline(Vec<Document>);

impl Pipeline {
    /// The stages as BSON.
    pub fn stages(&self) -> &[Document] {
        &self.0
    }
}

impl FromStr for Pipeline {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        const ALLOWED: [&str; 8] =
            ["$match", "$project", "$addFields", "$set", "$unset", "$replaceRoot", "$replaceWith", "$redact"];
        let stages: Vec<Document> = json(text, r#"a JSON array of stages, such as [{"$match": {…}}]"#)?;
        match stages.iter().position(|stage| stage.len() != 1 || stage.keys().any(|it| !ALLOWED.contains(&&**it))) {
            Some(at) => Err(SettingError(format!("stage {} is not one of {}", at + 1, ALLOWED.join(", ")))),
            None => stages.iter().try_for_each(check_names).map(|()| Self(stages)),
        }
    }
}

fn check_names(document: &Document) -> Result<(), SettingError> {
    document.to_vec().map(drop).map_err(|_| SettingError("a name or a pattern holds NUL, which BSON cannot".into()))
}

/// The parser's own message can quote the text.
fn json<T: DeserializeOwned>(text: &str, expected: &str) -> Result<T, SettingError> {
    serde_json::from_str(text).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        SettingError(format!("expected {expected}, with names in double quotes (line {line}, column {column})"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_alternatives_can_be_stored_and_read_again() {
        let tenants = (0..500).map(|tenant| format!(r#"{{"tenant": {tenant}}}"#).parse::<Query>().unwrap());
        let all = tenants.reduce(|all, next| all.or(&next)).unwrap();
        assert_eq!(all.document.get_array("$or").unwrap().len(), 500);
        assert_eq!(String::from(all.clone()).parse::<Query>().unwrap().document, all.document);
    }

    #[test]
    fn what_cannot_be_sent_is_refused() {
        assert!(r#"{"a\u0000": 1}"#.parse::<Query>().unwrap_err().0.contains("NUL"));
        assert!(r#"[{"$match": {"a\u0000": 1}}]"#.parse::<Pipeline>().unwrap_err().0.contains("NUL"));
    }
}
