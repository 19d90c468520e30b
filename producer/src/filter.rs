//! A filter on the captured documents, which MongoDB evaluates.
//!
//! An update may take a document into or out of the filter, so the stream needs the filter's *value* for both images.
//! `$match` gives no value, so the query is rewritten as an aggregation expression. Snapshots and refetches use the
//! same expression, and therefore agree with the stream on every document.

use std::str::FromStr;

use bson::{Bson, Document, bson, doc};

use crate::{Query, SettingError};

const OPERATORS: &str = "$eq, $ne, $in, $nin, $gt, $gte, $lt, $lte, $exists, $regex, $not, $and, $or and $nor";

/// A query that selects the documents to capture.
#[derive(Clone, Debug)]
pub struct Filter {
    /// True of the document in the variable `$$it`.
    expression: Bson,
    only_id: bool,
}

impl Filter {
    /// The filter for a `find` that gives exactly the captured documents.
    pub fn query(&self) -> Document {
        doc! { "$expr": self.of("$$ROOT") }
    }

    /// Whether it reads a field that an update can change, and so needs pre- and post-images.
    pub(crate) fn needs_images(&self) -> bool {
        !self.only_id
    }

    /// Its value for the document that the expression `document` gives.
    pub(crate) fn of(&self, document: &str) -> Bson {
        bson!({ "$let": { "vars": { "it": document }, "in": &self.expression } })
    }
}

impl FromStr for Filter {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let mut only_id = true;
        let expression = all_of(text.parse::<Query>()?.document(), &mut only_id)?;
        Ok(Self { expression, only_id })
    }
}

fn all_of(query: &Document, only_id: &mut bool) -> Result<Bson, SettingError> {
    let mut terms = Vec::new();
    for (name, value) in query {
        terms.push(match name.as_str() {
            "$and" | "$or" | "$nor" => {
                let wrong = || SettingError(format!("{name} takes a list of one or more objects"));
                let branches = value.as_array().filter(|it| !it.is_empty()).ok_or_else(wrong)?;
                let branches = branches.iter().map(|branch| all_of(branch.as_document().ok_or_else(wrong)?, only_id));
                let branches = branches.collect::<Result<Vec<_>, _>>()?;
                if name == "$nor" { not(bson!({ "$or": branches })) } else { bson!({ name: branches }) }
            }
            operator if operator.starts_with('$') => return Err(unsupported(operator)),
            path => {
                let path = Path::parse(path)?;
                *only_id &= path.0[0] == "_id";
                path.condition(value)?
            }
        });
    }
    Ok(bson!({ "$and": terms }))
}

struct Path<'a>(Vec<&'a str>);

impl<'a> Path<'a> {
    /// Each name nests the expression a few levels deeper, and MongoDB limits its depth.
    const LONGEST: usize = 16;

    fn parse(path: &'a str) -> Result<Self, SettingError> {
        let names: Vec<_> = path.split('.').collect();
        let is_name = |name: &&str| !name.starts_with('$') && !name.bytes().all(|byte| byte.is_ascii_digit());
        if names.len() > Self::LONGEST || !names.iter().all(is_name) {
            let longest = Self::LONGEST;
            return Err(SettingError(format!("the path {path:?} must be 1 to {longest} field names, with no index")));
        }
        Ok(Self(names))
    }

    fn condition(&self, condition: &Bson) -> Result<Bson, SettingError> {
        match condition {
            Bson::Document(operators) if operators.keys().any(|name| name.starts_with('$')) => {
                let named =
                    operators.iter().filter(|(name, _)| *name != "$options" || !operators.contains_key("$regex"));
                let terms = named.map(|(name, operand)| self.operator(name, operand, operators));
                Ok(bson!({ "$and": terms.collect::<Result<Vec<_>, _>>()? }))
            }
            Bson::RegularExpression(_) => Ok(self.any_text(doc! { "regex": condition })),
            value => Ok(self.is_among(std::slice::from_ref(value))),
        }
    }

    fn operator(&self, name: &str, operand: &Bson, siblings: &Document) -> Result<Bson, SettingError> {
        let takes = |what| SettingError(format!("{name} takes {what}"));
        let list = || {
            let is_plain = |values: &&Vec<Bson>| !values.iter().any(|it| matches!(it, Bson::RegularExpression(_)));
            operand.as_array().filter(is_plain).ok_or_else(|| takes("a list of values"))
        };
        Ok(match name {
            "$eq" => self.is_among(std::slice::from_ref(operand)),
            "$ne" => not(self.is_among(std::slice::from_ref(operand))),
            "$in" => self.is_among(list()?),
            "$nin" => not(self.is_among(list()?)),
            "$not" => not(self.condition(operand)?),
            "$exists" => {
                let exists = bson!({ "$gt": [{ "$size": self.values(&[]) }, 0] });
                if operand.as_bool().ok_or_else(|| takes("true or false"))? { exists } else { not(exists) }
            }
            "$regex" => {
                let regex = operand.as_str().ok_or_else(|| takes("a string"))?;
                let options = siblings.get_str("$options").unwrap_or_default();
                self.any_text(doc! { "regex": { "$literal": regex }, "options": { "$literal": options } })
            }
            // A query compares only values of one kind, and an expression compares any two.
            "$gt" | "$gte" | "$lt" | "$lte" => {
                let same_kind = match operand {
                    Bson::Int32(_) | Bson::Int64(_) | Bson::Double(_) | Bson::Decimal128(_) => {
                        bson!({ "$and": [{ "$isNumber": "$$this" }, { "$ne": ["$$this", f64::NAN] }] })
                    }
                    Bson::String(_) => is("$$this", "string"),
                    Bson::DateTime(_) => is("$$this", "date"),
                    Bson::ObjectId(_) => is("$$this", "objectId"),
                    _ => return Err(takes("a number, a string, a date or an ObjectId")),
                };
                self.any(bson!({ "$and": [same_kind, { name: ["$$this", { "$literal": operand }] }] }), &[])
            }
            _ => return Err(unsupported(name)),
        })
    }

    /// A missing field counts as null.
    fn is_among(&self, values: &[Bson]) -> Bson {
        self.any(bson!({ "$in": ["$$this", { "$literal": values }] }), &[Bson::Null])
    }

    fn any_text(&self, mut regex: Document) -> Bson {
        regex.insert("input", "$$this");
        self.any(bson!({ "$cond": [is("$$this", "string"), { "$regexMatch": regex }, false] }), &[])
    }

    fn any(&self, test: Bson, missing: &[Bson]) -> Bson {
        bson!({ "$anyElementTrue": [{ "$map": { "input": self.values(missing), "in": test } }] })
    }

    /// The list of values that a query tests: it looks into each array on the way, and at the end at an array as well
    /// as its elements. `missing` stands in where the field is absent.
    fn values(&self, missing: &[Bson]) -> Bson {
        self.0.iter().enumerate().fold(bson!(["$$it"]), |parents, (depth, name)| {
            let of_array = if depth + 1 == self.0.len() {
                bson!({ "$concatArrays": [["$$field"], "$$field"] })
            } else {
                bson!({ "$filter": { "input": "$$field", "cond": is("$$this", "object") } })
            };
            let found = bson!({ "$let": {
                "vars": { "field": { "$cond": [is("$$this", "object"), format!("$$this.{name}"), "$$REMOVE"] } },
                "in": { "$cond": [
                    is("$$field", "missing"),
                    missing,
                    { "$cond": [is("$$field", "array"), of_array, ["$$field"]] },
                ] },
            } });
            bson!({ "$reduce": { "input": parents, "initialValue": [], "in": { "$concatArrays": ["$$value", found] } } })
        })
    }
}

/// An expression that tests the type of another.
pub(crate) fn is(value: &str, kind: &str) -> Bson {
    bson!({ "$eq": [{ "$type": value }, kind] })
}

fn not(expression: Bson) -> Bson {
    bson!({ "$not": [expression] })
}

fn unsupported(operator: &str) -> SettingError {
    SettingError(format!("a capture filter cannot use {operator} there; it takes {OPERATORS}"))
}
