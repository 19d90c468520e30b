//! Sends writes in `_bulk` requests of bounded size, and gives each its own outcome.

use std::borrow::Cow;
use std::time::Duration;

use deltaline_apply::sink::SinkError;
use elasticsearch::BulkParts;
use elasticsearch::http::Method;
use serde::{Deserialize, Serialize};

use super::client::{Cause, Client, unexpected};
use super::names::Name;
use super::versions::Version;

/// A larger document goes alone.
const REQUEST_BYTES: usize = 5 << 20;

/// Between the attempts at an item that the server has no room for. After the last, the worker waits and says so.
const PAUSES: [Duration; 3] = [Duration::from_millis(50), Duration::from_millis(200), Duration::from_millis(800)];

const ITEM_FIELDS: &str =
    "items.*._index,items.*._id,items.*.status,items.*.result,items.*._seq_no,items.*._primary_term,items.*.error";

/// What must be stored for a write to take effect.
#[derive(Clone, Copy)]
pub(super) enum Expect {
    Anything,
    Nothing,
    Exactly(Version),
}

pub(super) struct Write<'a> {
    pub(super) id: Cow<'a, str>,
    pub(super) expect: Expect,
    /// One line of JSON, or `None` to delete.
    pub(super) source: Option<Vec<u8>>,
    /// Whether the index's default pipeline is to run.
    pub(super) is_piped: bool,
}

impl<'a> Write<'a> {
    pub(super) fn new(id: impl Into<Cow<'a, str>>, expect: Expect, source: Option<Vec<u8>>) -> Self {
        Self { id: id.into(), expect, source, is_piped: false }
    }

    fn push(&self, out: &mut Vec<u8>) {
        #[derive(Serialize)]
        struct Target<'a> {
            _id: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            if_seq_no: Option<u64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            if_primary_term: Option<u64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pipeline: Option<&'a str>,
        }
        let version = if let Expect::Exactly(version) = self.expect { Some(version) } else { None };
        out.extend(match (&self.source, self.expect) {
            (None, _) => &br#"{"delete":"#[..],
            (Some(_), Expect::Nothing) => br#"{"create":"#,
            (Some(_), _) => br#"{"index":"#,
        });
        let target = Target {
            _id: &self.id,
            if_seq_no: version.map(|it| it.seq_no),
            if_primary_term: version.map(|it| it.primary_term),
            pipeline: (self.source.is_some() && !self.is_piped).then_some("_none"),
        };
        serde_json::to_writer(&mut *out, &target).expect("a vector takes every write");
        out.extend(b"}\n");
        if let Some(source) = &self.source {
            out.extend(source);
            out.push(b'\n');
        }
    }
}

pub(super) enum Outcome {
    Done(Option<Version>),
    Conflict,
    /// For its contents. The reason may quote them.
    Refused {
        kind: String,
        reason: String,
    },
}

#[derive(Deserialize)]
struct Items {
    items: Vec<Tagged>,
}

#[derive(Deserialize)]
struct Tagged {
    #[serde(alias = "create", alias = "delete")]
    index: Item,
}

#[derive(Deserialize)]
struct Item {
    _index: Option<String>,
    _id: Option<String>,
    status: u16,
    result: Option<String>,
    _seq_no: Option<u64>,
    _primary_term: Option<u64>,
    error: Option<Cause>,
}

impl Item {
    fn outcome(self, name: &Name, write: &Write<'_>, action: &str) -> Result<Outcome, SinkError> {
        let Some(cause) = self.error else {
            return if self.result.as_deref() == Some("noop") {
                Ok(Outcome::Refused { kind: "dropped".into(), reason: "the ingest pipeline dropped it".into() })
            } else if self._index.as_ref() != Some(&name.index) || self._id.as_deref() != Some(&write.id) {
                Err(SinkError::Fatal(format!(
                    "a write to {:?} landed in another index or under another _id; undo the change to its alias or its \
                     ingest pipeline",
                    name.alias
                )))
            } else if matches!(self.status, 200..300) || self.status == 404 && write.source.is_none() {
                Ok(Outcome::Done(Version::of(self._seq_no, self._primary_term)))
            } else {
                Err(Cause::default().error(self.status, action))
            };
        };
        let is_busy = self.status == 429;
        if self.status == 409 {
            Ok(Outcome::Conflict)
        } else if cause.is_of_pipeline() && !is_busy || self.status == 400 && !cause.passes(self.status) {
            Ok(Outcome::Refused { reason: cause.reasons(), kind: cause.kind })
        } else {
            Err(cause.error(self.status, action))
        }
    }
}

impl Client {
    /// The outcome of each write, in order. After an error, any of them may have been made.
    pub(super) async fn bulk(&self, name: &Name, writes: &[Write<'_>]) -> Result<Vec<Outcome>, SinkError> {
        let action = format!("write to {:?}", name.alias);
        let mut outcomes: Vec<_> = writes.iter().map(|_| None).collect();
        let (mut pauses, mut limit) = (PAUSES.iter(), REQUEST_BYTES);
        loop {
            let pending: Vec<_> = (0..writes.len()).filter(|&at| outcomes[at].is_none()).collect();
            let (mut pending, mut setback) = (&pending[..], None);
            while !pending.is_empty() {
                let (body, count) = fill(pending.iter().map(|&at| &writes[at]), limit);
                let (bytes, request) = (body.len(), self.request(Method::Post, BulkParts::Index(&name.alias).url()));
                let reply =
                    request.with("require_alias", "true").with("filter_path", ITEM_FIELDS).lines(body).send().await?;
                // Elasticsearch 8.18 and 9.0 fail the whole request if a pipeline's input cannot be parsed.
                let is_piped = pending[..count].iter().any(|&at| writes[at].is_piped);
                let unparsed =
                    (reply.status == 400 && is_piped).then(|| reply.cause()).filter(|cause| !cause.passes(400));
                match (reply.status, count, unparsed) {
                    (_, 1, Some(cause)) => {
                        outcomes[pending[0]] = Some(Outcome::Refused { reason: cause.reasons(), kind: cause.kind });
                        limit = REQUEST_BYTES;
                    }
                    (413, 1, _) => {
                        let reason = format!("{bytes} bytes are more than the server takes in one request");
                        outcomes[pending[0]] = Some(Outcome::Refused { kind: "too_large".into(), reason });
                    }
                    (413, ..) | (.., Some(_)) => {
                        limit = bytes / 2;
                        continue;
                    }
                    _ => {
                        let Items { items } = reply.read(&action)?;
                        if items.len() != count {
                            return Err(unexpected(&action));
                        }
                        for (&at, item) in pending.iter().zip(items) {
                            match item.index.outcome(name, &writes[at], &action) {
                                Err(error @ SinkError::Unavailable(_)) => setback = Some(error),
                                outcome => outcomes[at] = Some(outcome?),
                            }
                        }
                    }
                }
                pending = &pending[count..];
            }
            let Some(error) = setback else { return Ok(outcomes.into_iter().flatten().collect()) };
            tokio::time::sleep(*pauses.next().ok_or(error)?).await;
        }
    }

    /// For the sink's own documents, which nothing should refuse. Says whether all were as expected.
    pub(super) async fn bulk_own(&self, name: &Name, writes: &[Write<'_>]) -> Result<bool, SinkError> {
        let mut all = true;
        for outcome in self.bulk(name, writes).await? {
            if let Outcome::Refused { kind, .. } = &outcome {
                return Err(SinkError::Fatal(format!(
                    "the index {:?} refused Deltaline's bookkeeping ({kind}); check the templates that match its name, \
                     and http.max_content_length",
                    name.index
                )));
            }
            all &= matches!(outcome, Outcome::Done(_));
        }
        Ok(all)
    }
}

/// A body of the first writes, at least one, and their number.
fn fill<'a>(writes: impl Iterator<Item = &'a Write<'a>>, limit: usize) -> (Vec<u8>, usize) {
    let (mut body, mut count) = (Vec::new(), 0);
    for write in writes {
        let before = body.len();
        write.push(&mut body);
        if body.len() > limit && count > 0 {
            body.truncate(before);
            break;
        }
        count += 1;
    }
    (body, count)
}
