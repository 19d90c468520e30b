//! Reads an envelope into a [`Change`].

use serde::Deserialize;

use crate::delta::Description;
use crate::json::plain::{push_object, push_plain};
use crate::json::tree::with_members;
use crate::json::{Text, written};
use crate::{Body, Change, Delta, Document, Key, Namespace, Position, Stamp};

/// The largest envelope that is read. Escaping can swell a 16 MB document to about half of this.
pub const MAX_ENVELOPE_BYTES: usize = 256 << 20;

/// Why a message cannot be read. It never repeats what the message holds.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A part of the message is not the JSON that it should be.
    #[error("the {part} is not the expected JSON: {problem}")]
    Json {
        /// Which part.
        part: &'static str,
        /// What is wrong, and where.
        problem: String,
    },
    /// The envelope lacks something.
    #[error("the envelope has no {0}")]
    Missing(&'static str),
    /// The message is past [`MAX_ENVELOPE_BYTES`].
    #[error("the message is larger than {MAX_ENVELOPE_BYTES} bytes")]
    TooLarge,
}

impl DecodeError {
    pub(crate) fn json(part: &'static str, error: &serde_json::Error) -> Self {
        let mut problem = error.to_string();
        // serde quotes the value that it did not expect.
        if problem.starts_with("invalid type") || problem.starts_with("invalid value") {
            problem = format!("a value of the wrong type at line {} column {}", error.line(), error.column());
        }
        Self::Json { part, problem }
    }
}

/// An envelope whose outer JSON has been read. Its key may be readable even where its body is not.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope<'a> {
    #[serde(borrow)]
    op: Text<'a>,
    after: Option<Text<'a>>,
    update_description: Option<Description<'a>>,
    source: Source<'a>,
    #[serde(rename = "ts_ms")]
    emitted: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source<'a> {
    #[serde(borrow)]
    db: Text<'a>,
    collection: Text<'a>,
    document_key: Text<'a>,
    position: Position,
    disambiguated_paths: Option<Text<'a>>,
}

impl<'a> Envelope<'a> {
    /// Reads the body of a message.
    pub fn parse(value: &'a [u8]) -> Result<Self, DecodeError> {
        if value.len() > MAX_ENVELOPE_BYTES {
            return Err(DecodeError::TooLarge);
        }
        serde_json::from_slice(value).map_err(|error| DecodeError::json("envelope", &error))
    }

    /// The collection that changed.
    pub fn namespace(&self) -> Result<Namespace, DecodeError> {
        let text = format!("{}.{}", self.source.db.0, self.source.collection.0);
        text.parse().map_err(|_| DecodeError::Missing("database and collection"))
    }

    /// The change, with a body of [`Body::Lost`]. [`Envelope::body`] reads the real one.
    pub fn change(&self) -> Result<Change, DecodeError> {
        let key = Key::from_stored(&self.source.document_key.0);
        let position = self.source.position;
        let stamp = Stamp { position, emitted: self.emitted.saturating_mul(1_000_000) };
        Ok(Change { id: key.id()?, key, stamp, read: position == position.end_of_time(), body: Body::Lost })
    }

    /// What the change does.
    pub fn body(&self) -> Result<Body, DecodeError> {
        match (self.op.0.as_ref(), &self.after, &self.update_description) {
            ("d", _, _) => Ok(Body::Delete),
            ("r" | "c" | "u", Some(after), _) => plain_document(&after.0).map(Body::Image),
            ("u", None, Some(description)) => {
                let paths = self.source.disambiguated_paths.as_ref().map(|paths| paths.0.as_ref());
                Delta::decode(description, paths).map(Body::Delta)
            }
            ("u", None, None) => Err(DecodeError::Missing("`after` and no `updateDescription`")),
            ("r" | "c", None, _) => Err(DecodeError::Missing("`after`")),
            _ => Err(DecodeError::Missing("`op` that is one of r, c, u and d")),
        }
    }
}

fn plain_document(extended: &str) -> Result<Document, DecodeError> {
    let mut out = Vec::with_capacity(extended.len() + 256);
    with_members(extended, |members| push_object(&mut out, members, push_plain))
        .map_err(|error| DecodeError::json("document in `after`", &error))?;
    Ok(Document::from_stored(written(&out)))
}
