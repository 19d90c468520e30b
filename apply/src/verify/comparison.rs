//! One table's comparison: what its stages share, and how a row is read and judged.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use deltaline_envelope::{
    Body, ClusterTime, ColumnType, Decoded, Document, Id, Key, Lane, Namespace, Origin, Position, Reading, Record,
};
use foldhash::HashMap;
use serde_json::Value;

use super::census::Census;
use super::ledger::Ledger;
use super::pace::Pace;
use super::settle::Suspect;
use super::{Difference, Options, Progress, Report};
use crate::context::Context;
use crate::shaping::Shaping;
use crate::sink::{Examined, Row, SinkError, Table};
use crate::tables::{Survey, Target};
use crate::write::Writers;
use crate::{Error, Source, SourceError};

/// The most documents in one read of either side.
pub(super) const CHUNK: NonZeroU32 = NonZeroU32::new(4096).unwrap();

/// The most bytes of rows in one read of the sink. One larger row comes alone.
const ROW_BYTES: usize = 8 << 20;

/// How often a read of the source is tried, which is enough to outlast an election.
const ATTEMPTS: usize = 16;

pub(super) struct Comparison {
    pub(super) context: Arc<Context>,
    pub(super) namespace: Namespace,
    pub(super) options: Options,
    /// `None` if the sink lacks it.
    pub(super) table: Option<Table>,
    shaping: Shaping,
    pub(super) epoch: u16,
    /// No read of the source is older.
    pub(super) began: Position,
    /// Set in a repair.
    pub(super) writers: Option<(Writers, Arc<Target>)>,
    /// The lanes whose floor a repair has raised to `began`, so that each of their rows must be written again.
    pub(super) renewed: BTreeSet<Lane>,
    pub(super) census: Census,
    pub(super) pace: Pace,
    ledger: Mutex<Ledger>,
}

/// What the source had for a key at some position, without what is hidden.
pub(super) struct Expected {
    pub(super) position: Position,
    pub(super) doc: Option<Document>,
}

/// A row to be compared with the source.
#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    pub(super) id: &'a Id,
    /// `None` for a row that the scan did not meet, and that the source cannot be asked for.
    pub(super) key: Option<&'a Key>,
    pub(super) stored: Option<&'a Examined>,
}

/// How a row departed from one read of the source.
pub(super) struct Mismatch {
    pub(super) difference: Difference,
    pub(super) position: Position,
    /// Of the source's document, if it had one.
    pub(super) digest: Option<u64>,
}

/// Takes the progress out of the status, however the comparison ends.
struct Shown<'a>(&'a Context, &'a Namespace);

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        self.0.store.status.send_modify(|status| status.table(self.1).verifying = None);
    }
}

fn source_of(context: &Context) -> Result<&dyn Source, Error> {
    context.source.as_deref().ok_or_else(|| Error::Source("there is no source to compare with; give --source".into()))
}

pub(super) fn source_failed(error: SourceError) -> Error {
    Error::Source(error.to_string())
}

/// Checks that the collection's table, if there is one, can be compared with this source under these settings.
pub(super) async fn survey(
    context: &Context,
    namespace: &Namespace,
    options: &Options,
) -> Result<(Survey, Origin), Error> {
    let refuse = |problem: &str| Err(Error::Settings { namespace: namespace.clone(), problem: problem.into() });
    if context.reactor.is_some() || !context.wants(namespace) {
        return refuse("it has no table to compare, since it is ignored or goes to handlers");
    }
    let origin = source_of(context)?.origin(namespace).await.map_err(source_failed)?;
    let survey = Survey::of(context, namespace).await?;
    survey.check_documents_of(origin)?;
    survey.check_settings(options.repair)?;
    Ok((survey, origin))
}

impl Comparison {
    pub(super) async fn run(
        context: Arc<Context>,
        namespace: &Namespace,
        writers: Option<(Writers, Arc<Target>)>,
        options: &Options,
    ) -> Result<Report, Error> {
        let (survey, origin) = survey(&context, namespace, options).await?;
        let most = options.rate.map_or(CHUNK, |rate| NonZeroU32::new(rate.get() / 4).unwrap_or(rate).min(CHUNK));
        let scan = source_of(&context)?.scan(namespace, most).await.map_err(source_failed)?;
        let sample = options.sample.filter(|count| u64::from(count.get()) < scan.estimated);
        let estimated = sample.map_or(scan.estimated, |count| count.get().into());
        let mut comparison = Self {
            context: context.clone(),
            namespace: namespace.clone(),
            options: options.clone(),
            table: survey.table.clone(),
            shaping: context.shaping(namespace),
            epoch: survey.epoch(),
            began: Position::of_read(scan.began).in_epoch(survey.epoch()),
            writers,
            renewed: BTreeSet::new(),
            census: Census::new(estimated),
            pace: Pace::new(options.rate),
            ledger: Mutex::new(Ledger::new(options.listed)),
        };
        let _shown = Shown(&context, namespace);
        comparison.show(|progress| progress.estimated = estimated);
        if comparison.writers.is_some() {
            if !survey.has_rows {
                survey.begin_filling(&context, origin, scan.began).await?;
            }
            if sample.is_none() {
                comparison.renewed = comparison.begin_renewal(!survey.has_rows).await?;
            }
        }
        let (comparison, mut suspects) = (Arc::new(comparison), BTreeMap::<Id, Suspect>::new());
        match sample {
            Some(count) => comparison.sample(count, &mut suspects).await?,
            None => {
                // A repair changes what the sink lists.
                if options.repair {
                    comparison.scan(scan.parts, &mut suspects).await?;
                    comparison.count_sink().await?;
                } else {
                    tokio::try_join!(comparison.scan(scan.parts, &mut suspects), comparison.count_sink())?;
                }
                comparison.find_extras(&mut suspects).await?;
            }
        }
        comparison.settle(&mut suspects).await?;
        comparison.end_renewal().await?;
        comparison.report(sample.is_some()).await
    }

    async fn report(&self, sampled: bool) -> Result<Report, Error> {
        let lanes = self.lanes().await?;
        let unindexed = match &self.table {
            Some(table) => self.context.store.call(|sink| sink.unindexed(table)).await?,
            None => 0,
        };
        let Ledger { mut counts, mut findings, .. } = std::mem::take(&mut *self.ledger());
        counts.broken_lanes = lanes.iter().filter(|lane| lane.value.condition.is_broken()).count() as u64;
        counts.finished = SystemTime::now();
        findings.sort_by(|one, other| one.id.cmp(&other.id));
        let (namespace, table) = (self.namespace.clone(), self.context.table(&self.namespace).full_name());
        Ok(Report { namespace, table, sampled, counts, findings, unindexed })
    }

    pub(super) fn source(&self) -> Result<&dyn Source, Error> {
        source_of(&self.context)
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn show(&self, change: impl FnOnce(&mut Progress)) {
        let status = &self.context.store.status;
        status.send_modify(|status| change(status.table(&self.namespace).verifying.get_or_insert_default()));
    }

    pub(super) fn expect(&self, time: ClusterTime, doc: Option<Document>) -> Expected {
        let redaction = &self.shaping.redaction;
        let doc = doc.map(|doc| if redaction.0.is_empty() { doc } else { redaction.document(&doc) });
        Expected { position: Position::of_read(time).in_epoch(self.epoch), doc }
    }

    /// What the sink holds for the first of these ids: for as many as fit in memory, and at least one.
    pub(super) async fn examine_front(&self, ids: &[Id]) -> Result<Vec<Option<Examined>>, Error> {
        let mut ids = &ids[..ids.len().min(CHUNK.get() as usize)];
        let Some(table) = &self.table else { return Ok(vec![None; ids.len()]) };
        let values = |row: &Row| self.shaping.values(table, row, &mut 0);
        let found = loop {
            let max_bytes = if ids.len() > 1 { ROW_BYTES } else { usize::MAX };
            match self.context.store.call(|sink| sink.examine(table, ids, max_bytes, &values)).await {
                Err(SinkError::TooLarge) if ids.len() > 1 => ids = &ids[..ids.len().div_ceil(4)],
                found => break found?,
            }
        };
        // A repair would show what the hook has taken out.
        if self.writers.is_some() && self.context.reshape.is_none() && found.iter().any(|it| it.row.is_reshaped()) {
            let problem = "its rows are reshaped by a program's hook, so only that program can repair them".into();
            return Err(Error::Settings { namespace: self.namespace.clone(), problem });
        }
        let mut found: HashMap<_, _> = found.into_iter().map(|it| (it.row.id.clone(), it)).collect();
        Ok(ids.iter().map(|id| found.remove(id)).collect())
    }

    /// Compares rows with the source as it is now, or as it was at a time.
    pub(super) async fn against(
        &self,
        probes: &[Probe<'_>],
        at: Option<ClusterTime>,
    ) -> Result<Vec<Option<Mismatch>>, Error> {
        let gone = Expected { position: self.began, doc: None };
        // A row that was written after the scan began may be of a document that came after it had passed.
        let of_keyless = |probe: &Probe<'_>| {
            let is_later = probe.stored.is_some_and(|it| time_of(&it.row) > self.began.time());
            (probe.key.is_none() && !is_later).then(|| self.mismatch(&gone, probe.stored))?
        };
        let mut mismatches: Vec<_> = probes.iter().map(of_keyless).collect();
        let mut open: HashMap<_, _> =
            probes.iter().enumerate().filter_map(|(index, probe)| Some((probe.id, (index, probe.key?)))).collect();
        while !open.is_empty() {
            let keys: Vec<_> = open.values().map(|(_, key)| (*key).clone()).collect();
            for (id, expected) in self.fetch(&keys, at).await? {
                if let Some((index, _)) = open.remove(&id) {
                    mismatches[index] = self.mismatch(&expected, probes[index].stored);
                }
            }
            if open.len() == keys.len() {
                return Err(Error::Source("the source does not answer for some keys of the sink".into()));
            }
        }
        Ok(mismatches)
    }

    async fn fetch(&self, keys: &[Key], at: Option<ClusterTime>) -> Result<Vec<(Id, Expected)>, Error> {
        let (source, mut pauses) = (self.source()?, crate::pauses().take(ATTEMPTS));
        let envelopes = loop {
            match at {
                Some(time) => break source.fetch_at(&self.namespace, keys, time).await,
                None => match (source.fetch(&self.namespace, keys).await, pauses.next()) {
                    (Err(_), Some(pause)) => tokio::time::sleep(pause).await,
                    (outcome, _) => break outcome,
                },
            }
        };
        let mut decoder = self.context.decoder();
        let read = |value| match decoder.decode(&Record { value, ..Record::default() }) {
            Ok(Decoded::Change(_, Reading { change, damage: None, .. })) => {
                let doc = if let Body::Image(doc) = change.body { Some(doc) } else { None };
                Ok((change.id, self.expect(change.stamp.position.time(), doc)))
            }
            _ => Err(Error::Source("the source gave an envelope that cannot be read".into())),
        };
        envelopes.map_err(source_failed)?.into_iter().map(read).collect()
    }

    pub(super) fn mismatch(&self, expected: &Expected, stored: Option<&Examined>) -> Option<Mismatch> {
        let difference = match (&expected.doc, stored.and_then(|it| it.row.whole())) {
            (Some(_), None) => Some(Difference::Missing),
            (None, Some(_)) => Some(Difference::Extra),
            (Some(doc), Some(whole)) => doc.difference(whole).map(Difference::Different),
            (None, None) => None,
        };
        let difference = difference.or_else(|| self.flaw(stored?, expected.doc.as_ref()))?;
        Some(Mismatch { difference, position: expected.position, digest: expected.doc.as_ref().map(Document::digest) })
    }

    /// What is wrong with a row whose document equals the `original`.
    pub(super) fn flaw(
        &self,
        Examined { row, astray, .. }: &Examined,
        original: Option<&Document>,
    ) -> Option<Difference> {
        let astray = astray.clone().filter(|column| !self.has_two_spellings(row, original, column));
        if let Some(path) = astray.or_else(|| self.misshapen(row)) {
            return Some(Difference::Different(path));
        }
        let is_no_base = row.bookkeeping.missed.is_some() || row.bookkeeping.revision == 0 && row.doc.is_some();
        is_no_base.then_some(Difference::Incomplete)
    }

    /// A column of text takes a number as it is spelled, and `jsonb` spells some otherwise than the source.
    fn has_two_spellings(&self, row: &Row, original: Option<&Document>, column: &str) -> bool {
        let is_text = |table: &&Table| table.columns.iter().any(|it| it.name == column && it.kind == ColumnType::Text);
        let Some((table, original)) = self.table.as_ref().filter(is_text).zip(original) else { return false };
        let cell = |row: &Row| Some(self.shaping.values(table, row, &mut 0)?.parse::<Value>().ok()?[column].take());
        cell(row) != cell(&Row { doc: Some(original.clone()), ..row.clone() })
    }

    /// Where a reshaped row shows something else than its hook gives.
    fn misshapen(&self, row: &Row) -> Option<String> {
        let (reshape, whole) = self.context.reshape.as_ref().zip(row.whole())?;
        match (reshape(&self.namespace, whole), &row.doc) {
            (Some(wanted), Some(shown)) => wanted.difference(shown),
            (wanted, shown) => (wanted.is_some() != shown.is_some()).then(String::new),
        }
    }

    /// Whether a row must be written again before its lane can be whole.
    pub(super) fn is_below_floor(&self, row: &Row) -> bool {
        row.whole().is_some()
            && row.bookkeeping.stamp.position < self.began
            && self.renewed.contains(&Lane::of(&row.id))
    }
}

/// The source's time of a row's state. Stock Debezium sends no position, but a wall time and the increment, from which
/// the time nearly always follows.
pub(super) fn time_of(row: &Row) -> ClusterTime {
    let stamp = &row.bookkeeping.stamp;
    let guess = stamp.stock.and_then(|stock| {
        Some(ClusterTime { seconds: (stock.source_ms / 1000).try_into().ok()?, increment: stock.ord? })
    });
    stamp.position.time().max(guess.unwrap_or_default())
}
