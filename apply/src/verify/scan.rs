//! The first look at every row, which gives the suspects.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use deltaline_envelope::{Chunk, Id, Image, Key, Lane};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::comparison::{CHUNK, Comparison, Probe, source_failed};
use super::settle::{Suspect, Suspects};
use crate::sink::{Page, Table};
use crate::{Error, SourceError};

/// When there are so many suspects, the scan waits until they are settled.
const MOST_SUSPECTS: usize = 100_000;

const ID_PAGE: usize = 16_384;

/// So many ids of a listing count as one document against the rate.
const IDS_PER_DOCUMENT: usize = 16;

type Part = BoxStream<'static, Result<Chunk, SourceError>>;

impl Comparison {
    /// Compares every document of the source with its row, in a task for each part.
    pub(super) async fn scan(self: &Arc<Self>, parts: Vec<Part>, suspects: &mut Suspects) -> Result<(), Error> {
        let ((sender, mut found), mut tasks) = (mpsc::channel(1), JoinSet::new());
        for mut part in parts {
            let (this, sender) = (self.clone(), sender.clone());
            tasks.spawn(async move {
                while let Some(chunk) = part.try_next().await.map_err(source_failed)? {
                    let count = chunk.images.len();
                    let _ = sender.send(this.check_chunk(chunk).await?).await;
                    this.pace.pay(count).await;
                }
                Ok::<_, Error>(())
            });
        }
        drop(sender);
        loop {
            tokio::select! {
                Some(more) = found.recv() => self.keep(more, suspects).await?,
                Some(ended) = tasks.join_next() => ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?,
                else => return Ok(()),
            }
        }
    }

    async fn check_chunk(&self, Chunk { time, images }: Chunk) -> Result<Vec<Suspect>, Error> {
        let ids: Vec<_> = images.iter().map(|image| image.id.clone()).collect();
        let (mut images, mut suspects, mut renewals) = (images.into_iter(), Vec::new(), Vec::new());
        while images.len() > 0 {
            let rows = self.examine_front(&ids[ids.len() - images.len()..]).await?;
            for (stored, Image { id, key, document }) in rows.iter().map(Option::as_ref).zip(&mut images) {
                let (expected, is_renewed) = (self.expect(time, Some(document)), self.renewed.contains(&Lane::of(&id)));
                self.census.in_source(&id, is_renewed || stored.is_some_and(|it| it.row.doc.is_some()));
                match self.mismatch(&expected, stored) {
                    // Nothing older than the repair can reach a renewed lane, so there is nothing to wait for.
                    Some(mismatch) if is_renewed => renewals.push(Suspect::new(id, Some(key), mismatch).proven()),
                    Some(mismatch) => suspects.push(Suspect::new(id, Some(key), mismatch)),
                    None if stored.is_some_and(|it| {
                        self.is_below_floor(&it.row) || it.is_unindexed && self.writers.is_some()
                    }) =>
                    {
                        renewals.push(Suspect::right(id, key, &expected));
                    }
                    None => {}
                }
            }
        }
        self.repair(renewals).await?;
        self.count(ids.len());
        Ok(suspects)
    }

    /// Compares some documents, chosen at random.
    pub(super) async fn sample(&self, count: NonZeroU32, suspects: &mut Suspects) -> Result<(), Error> {
        let keys = self.source()?.sample(&self.namespace, count).await.map_err(source_failed)?;
        let (mut seen, page) = (BTreeSet::new(), self.options.rate.map_or(CHUNK, |rate| rate.min(CHUNK)));
        for keys in keys.chunks(page.get() as usize) {
            let rows = keys.iter().filter_map(|key| Some((key.id().ok()?, Some(key.clone()))));
            let rows: Vec<_> = rows.filter(|(id, _)| seen.insert(id.clone())).collect();
            self.keep(self.check_rows(&rows).await?, suspects).await?;
            self.count(rows.len());
        }
        Ok(())
    }

    /// Tells the census which ids the sink shows.
    pub(super) async fn count_sink(&self) -> Result<(), Error> {
        let (Some(table), mut listing) = (&self.table, Some(None)) else { return Ok(()) };
        while let Some(ids) = self.next_ids(table, &mut listing).await? {
            ids.iter().for_each(|id| self.census.in_sink(id));
        }
        Ok(())
    }

    /// Looks for the rows that the scan did not lead to: those that are shown or incomplete, and have no document.
    pub(super) async fn find_extras(&self, suspects: &mut Suspects) -> Result<(), Error> {
        let Some(table) = &self.table else { return Ok(()) };
        let mut listing = (!self.census.is_balanced()).then_some(None);
        while let Some(ids) = self.next_ids(table, &mut listing).await? {
            let rows = ids.into_iter().filter(|id| self.census.may_be_extra(id)).map(|id| (id.key(), id));
            let rows = rows.filter(|(key, id)| key.is_some() || !self.census.had_keyless(id));
            let mut found = self.check_rows(&Vec::from_iter(rows.map(|(key, id)| (id, key)))).await?;
            found.retain(Suspect::has_no_document);
            self.keep(found, suspects).await?;
        }
        let (store, mut after) = (&self.context.store, None);
        loop {
            let page = store.call(|sink| sink.incomplete(table, after.as_ref(), CHUNK.get() as usize)).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = Some(last.clone());
            self.tidy(&Vec::from_iter(page.iter().map(|(id, _)| id.clone()))).await?;
            let key = |id: &Id, key: Key| if key.id().is_ok() { Some(key) } else { id.key() };
            let mut rows: Vec<_> = page.into_iter().map(|(id, stored)| (id.clone(), key(&id, stored))).collect();
            rows.retain(|(_, key)| key.is_some());
            let mut found = self.check_rows(&rows).await?;
            found.retain(Suspect::is_only_a_mark);
            self.keep(found, suspects).await?;
        }
    }

    /// `listing` is where the next page begins, if there is one.
    async fn next_ids(&self, table: &Table, listing: &mut Option<Option<String>>) -> Result<Option<Vec<Id>>, Error> {
        let Some(from) = listing.take() else { return Ok(None) };
        let Page { items, next } = self.context.store.call(|sink| sink.ids(table, from.as_deref(), ID_PAGE)).await?;
        *listing = next.map(Some);
        self.pace.pay(items.len() / IDS_PER_DOCUMENT).await;
        Ok(Some(items))
    }

    /// Compares single rows with the source as it is now.
    async fn check_rows(&self, mut rows: &[(Id, Option<Key>)]) -> Result<Vec<Suspect>, Error> {
        let (ids, mut suspects) = (Vec::from_iter(rows.iter().map(|(id, _)| id.clone())), Vec::new());
        while !rows.is_empty() {
            let stored = self.examine_front(&ids[ids.len() - rows.len()..]).await?;
            let (front, rest) = rows.split_at(stored.len());
            let probes = front.iter().zip(&stored);
            let probes = probes.map(|((id, key), stored)| Probe { id, key: key.as_ref(), stored: stored.as_ref() });
            for ((id, key), mismatch) in front.iter().zip(self.against(&Vec::from_iter(probes), None).await?) {
                suspects.extend(mismatch.map(|mismatch| Suspect::new(id.clone(), key.clone(), mismatch)));
            }
            self.pace.pay(front.len()).await;
            rows = rest;
        }
        Ok(suspects)
    }

    async fn keep(&self, more: Vec<Suspect>, suspects: &mut Suspects) -> Result<(), Error> {
        suspects.extend(more.into_iter().map(|suspect| (suspect.id.clone(), suspect)));
        self.show(|progress| progress.waiting = suspects.len() as u64);
        if suspects.len() >= MOST_SUSPECTS { self.settle(suspects).await } else { Ok(()) }
    }

    fn count(&self, checked: usize) {
        self.ledger().counts.checked += checked as u64;
        self.show(|progress| progress.checked += checked as u64);
    }
}
