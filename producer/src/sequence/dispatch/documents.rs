//! Sending with [`Ordering::Document`]: Debezium's records in place of numbered messages.

use std::time::{Duration, Instant};

use deltaline_envelope::FieldEdit;

use super::Dispatch;
use crate::Config;
use crate::confirm::{Advance, Progress, Tally, Unconfirmed};
use crate::debezium::records::{Change, Records, mark_last};
use crate::format::Ordering;
use crate::output::{Confirmation, DebeziumRecord, OutputError};
use crate::sequence::envelopes::{Envelope, Envelopes};

/// How long a chunk waits to learn whether it is the last.
const HOLD: Duration = Duration::from_secs(1);

pub(super) struct Documents {
    records: Records,
    /// The latest chunk, and whatever has come since without records. Debezium marks the last read of its snapshot,
    /// and that a chunk was the last shows only afterwards.
    held: Vec<(Vec<DebeziumRecord>, Progress)>,
    held_since: Instant,
}

impl Documents {
    pub(super) fn of(config: &Config) -> Option<Self> {
        let new = || Self { records: Records::new(config), held: Vec::new(), held_since: Instant::now() };
        (config.format.ordering == Ordering::Document).then(new)
    }
}

impl Dispatch {
    /// Says that no snapshot has anything left to read.
    pub(in crate::sequence) async fn snapshots_ended(&mut self) {
        let last = self.documents.as_mut().and_then(|documents| documents.held.first_mut()?.0.last_mut());
        last.into_iter().for_each(mark_last);
        self.release().await;
    }

    pub(super) async fn release_if_overdue(&mut self) {
        if self.documents.as_ref().is_some_and(|documents| documents.held_since.elapsed() >= HOLD) {
            self.release().await;
        }
    }

    pub(super) async fn as_records(&mut self, envelopes: Envelopes, advance: Advance, mut tally: Tally) {
        match self.records(envelopes, &advance, &mut tally) {
            Ok(records) => self.send_records(records, Progress { sent: Vec::new(), advance, tally }).await,
            // Nothing more is sent, and the producer stops once all that came before is confirmed.
            Err(error) => {
                self.release().await;
                let (room, confirmation) = (self.room(0, 0).await, Some(Confirmation::from(error)));
                let progress = Progress { sent: Vec::new(), advance, tally };
                let _ = self.unconfirmed.send(Unconfirmed { confirmation, progress, _room: room });
                std::future::pending().await
            }
        }
    }

    fn records(
        &mut self,
        envelopes: Envelopes,
        advance: &Advance,
        tally: &mut Tally,
    ) -> Result<Vec<DebeziumRecord>, OutputError> {
        let mut out = Vec::with_capacity(envelopes.len());
        let Some(Documents { records, .. }) = &mut self.documents else { return Ok(out) };
        if let Some((collection, position, FieldEdit { path, rename })) = envelopes.clash.as_deref() {
            let (collection, path) = (&self.collections[*collection].namespace, path.join("."));
            return Err(OutputError(format!(
                "the document in {collection} at position {position} already has a field {}, so {path} cannot get that \
                 name; rename it to another, or exclude that field",
                rename.as_deref().unwrap_or_default()
            )));
        }
        for envelope in envelopes.into_iter() {
            let Envelope { collection, position, key, value, is_delete, millis, transaction, .. } = envelope;
            tally.count(collection, position);
            let numbering = &mut self.collections[collection];
            numbering.position = numbering.position.max(position);
            let change =
                Change { namespace: &numbering.namespace, position, key, value, is_delete, millis, transaction };
            records.change(change, &*self.output, &mut out)?;
        }
        if let Advance::Stream(resume) = advance {
            records.reached(resume.time, &mut out);
        }
        Ok(out)
    }

    pub(super) async fn send_records(&mut self, records: Vec<DebeziumRecord>, progress: Progress) {
        if !records.is_empty() {
            self.release().await;
        }
        match &mut self.documents {
            Some(Documents { held, .. }) if !held.is_empty() => held.push((records, progress)),
            Some(documents) if !records.is_empty() && matches!(progress.advance, Advance::Chunk { .. }) => {
                (documents.held, documents.held_since) = (vec![(records, progress)], Instant::now());
            }
            _ => self.hand_over(records, progress).await,
        }
    }

    async fn release(&mut self) {
        let held = self.documents.as_mut().map(|documents| std::mem::take(&mut documents.held));
        for (records, progress) in held.unwrap_or_default() {
            self.hand_over(records, progress).await;
        }
    }

    async fn hand_over(&mut self, records: Vec<DebeziumRecord>, progress: Progress) {
        let room = self.room(records.iter().map(DebeziumRecord::bytes).sum(), records.len()).await;
        let confirmation = (!records.is_empty()).then(|| self.output.send_records(records));
        // The receiver is gone only when the producer is stopping.
        let _ = self.unconfirmed.send(Unconfirmed { confirmation, progress, _room: room });
    }
}
