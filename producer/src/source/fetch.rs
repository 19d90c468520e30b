//! Reads single documents, for a worker that lacks their bases.

use std::collections::HashSet;

use bson::{RawArrayBuf, RawDocument, RawDocumentBuf, rawdoc};
use bytes::Bytes;
use deltaline_envelope::bson::{Doc, Malformed};
use deltaline_envelope::{ClusterTime, Encoder, Event, Key, Namespace, Operation, Origin, Position, Style};

use super::chunk::id_of;
use super::reply::Reply;
use super::{Source, timestamp, wall_clock};
use crate::format::FieldRule;
use crate::omission::omission;
use crate::{Config, Error};

impl Source {
    /// As [`Source::origin`], with what is left out of its fetches and scans.
    pub async fn origin_of_fetches(&self, namespace: &Namespace) -> Result<Origin, Error> {
        let omission = omission(self.filter.as_deref(), FieldRule::edits(&self.fields, namespace));
        Ok(self.origin(namespace).await?.omitting(omission))
    }

    /// Reads these documents at one time, and gives an envelope for each: a read, or a delete if it is gone.
    ///
    /// Past 16 MB of documents the rest are left out, so ask again for those.
    pub async fn fetch(&self, namespace: &Namespace, keys: &[Key]) -> Result<Vec<Bytes>, Error> {
        self.fetch_with(namespace, keys, rawdoc! { "level": "snapshot" }).await
    }

    /// As [`Source::fetch`], at a time of which MongoDB still has a snapshot: by default, the last five minutes.
    pub async fn fetch_at(&self, namespace: &Namespace, keys: &[Key], time: ClusterTime) -> Result<Vec<Bytes>, Error> {
        self.fetch_with(namespace, keys, rawdoc! { "level": "snapshot", "atClusterTime": timestamp(time) }).await
    }

    async fn fetch_with(
        &self,
        namespace: &Namespace,
        keys: &[Key],
        concern: RawDocumentBuf,
    ) -> Result<Vec<Bytes>, Error> {
        let wanted: Vec<_> = keys.iter().filter_map(|key| Some((key.id().ok()?, key.to_bson().ok()?))).collect();
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let mut any = RawArrayBuf::new();
        for (_, key) in &wanted {
            any.push(RawDocument::from_bytes(key).map_err(|_| Malformed)?);
        }
        let filter = RawDocumentBuf::try_from(self.filter.as_deref().cloned().unwrap_or_default());
        let command = rawdoc! {
            "find": namespace.collection(),
            "filter": { "$and": [{ "$or": any }, filter.map_err(|_| Malformed)?] },
            "batchSize": keys.len() as i64 + 1,
            "readConcern": concern,
        };
        let batch = self.first_batch(namespace, command).await.map_err(|failure| failure.stop("fetch documents"))?;
        // A read of a missing collection succeeds, and must not pass for the deletion of every document.
        self.origin(namespace).await?;

        let reply = Reply::read(&batch)?;
        let position = Position::of_read(reply.read_at.ok_or(Malformed)?);
        let style = Style { edits: FieldRule::edits(&self.fields, namespace), ..Style::default() };
        let (mut encoder, mut envelopes) =
            (Encoder::new(Config::NAME, namespace, self.version.has_exact_paths()).styled(style), Vec::new());
        let mut encode = |operation, id| {
            let mut out = Vec::new();
            let event = Event::new(operation, id, position);
            let encoded = encoder.encode(&event, wall_clock(), &mut out)?;
            envelopes.push(Bytes::copy_from_slice(&out[encoded.value]));
            Ok::<_, Malformed>(encoded.id)
        };
        let mut found = HashSet::new();
        for document in reply.documents() {
            found.insert(encode(Operation::Read(document?), id_of(document?)?)?);
        }
        for (_, key) in wanted.iter().filter(|(id, _)| reply.exhausted && !found.contains(id)) {
            encode(Operation::Delete, id_of(Doc::new(key)?)?)?;
        }
        Ok(envelopes)
    }
}
