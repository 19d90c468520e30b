//! Tells a row that is wrong from one whose change is still on its way.
//!
//! A suspect is cleared once its row equals the source as that was at the first look, or at any time since. A row that
//! never stops changing never equals the present, so it is compared with the source at the row's own position. What is
//! left is wrong once the sink has for a while taken in nothing from before the first look.

use std::collections::BTreeMap;
use std::time::Duration;

use deltaline_envelope::{ClusterTime, Document, Id, Key, Position};
use futures::StreamExt;
use tokio::time::Instant;

use super::Difference;
use super::comparison::{Comparison, Expected, Mismatch, Probe, time_of};
use crate::Error;
use crate::lane::LaneState;
use crate::sink::Examined;
use crate::store::Versioned;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A row can be caught between two changes of one transaction, and so differ from the source at its own position. One
/// that does so at this many positions is wrong.
const STRIKES: u8 = 4;

/// How many reads of the source's past are under way at once.
const PAST_READS: usize = 8;

pub(super) type Suspects = BTreeMap<Id, Suspect>;

/// A row that differed from the source.
pub(super) struct Suspect {
    pub(super) id: Id,
    pub(super) key: Option<Key>,
    pub(super) difference: Difference,
    /// Whether the difference is known to be no change in flight.
    pub(super) is_proven: bool,
    /// Where the source was at the first look, and the digest of its document there.
    position: Position,
    digest: Option<u64>,
    /// The revision of the row at the last look, 0 if there was no row, and since when it has had that.
    seen: Option<(u64, Instant)>,
    strikes: u8,
}

/// How far the lanes of all tables have come. A backlog of one table holds up the others of its stream.
type Front = BTreeMap<String, Vec<Versioned<LaneState>>>;

impl Suspect {
    pub(super) fn new(id: Id, key: Option<Key>, Mismatch { difference, position, digest }: Mismatch) -> Self {
        Self { id, key, difference, is_proven: false, position, digest, seen: None, strikes: 0 }
    }

    /// A row that is right, and is to be written again only so that deltas can apply to it, or so that it is indexed.
    pub(super) fn right(id: Id, key: Key, expected: &Expected) -> Self {
        let (position, digest) = (expected.position, expected.doc.as_ref().map(Document::digest));
        Self::new(id, Some(key), Mismatch { difference: Difference::Incomplete, position, digest })
    }

    pub(super) fn proven(self) -> Self {
        Self { is_proven: true, ..self }
    }

    pub(super) fn has_no_document(&self) -> bool {
        self.digest.is_none()
    }

    pub(super) fn is_only_a_mark(&self) -> bool {
        self.has_no_document() && self.difference == Difference::Incomplete
    }

    fn probe<'a>(&'a self, stored: &'a Option<Examined>) -> Probe<'a> {
        Probe { id: &self.id, key: self.key.as_ref(), stored: stored.as_ref() }
    }

    /// Notes the row's revision, and says whether that is news.
    fn see(&mut self, stored: Option<&Examined>) -> bool {
        let revision = stored.map_or(0, |it| it.row.bookkeeping.revision);
        let is_news = self.seen.is_none_or(|(seen, _)| seen != revision);
        self.seen = self.seen.filter(|_| !is_news).or(Some((revision, Instant::now())));
        is_news
    }
}

/// What one look at some suspects gave.
#[derive(Default)]
pub(super) struct Look {
    pub(super) cleared: Vec<Suspect>,
    pub(super) open: Vec<Suspect>,
    /// Whether some row has taken a change from before its first look.
    is_catching_up: bool,
}

impl Comparison {
    /// Clears each suspect, or else reports or repairs it.
    pub(super) async fn settle(&self, suspects: &mut Suspects) -> Result<(), Error> {
        let mut open: Vec<_> = std::mem::take(suspects).into_values().collect();
        let Some(horizon) = open.iter().map(|suspect| suspect.position.time()).max() else { return Ok(()) };
        tracing::debug!(collection = %self.namespace, suspects = open.len(), "looking again at rows that differ");
        let (mut front, start, mut pause) = (self.front().await?, Instant::now(), FIRST_PAUSE);
        let (mut calm_since, mut wrong) = (start, Vec::new());
        // With no table there is no row to wait for.
        let settle = if self.table.is_some() { self.options.settle } else { Duration::ZERO };
        while !open.is_empty() {
            let (look_began, was_calm) = (Instant::now(), calm_since.elapsed() >= settle);
            let look = self.look(open).await?;
            let mut is_moving = look.is_catching_up || !look.cleared.is_empty() || self.is_held_up();
            if was_calm {
                let before = std::mem::replace(&mut front, self.front().await?);
                is_moving |= has_caught_up(&before, &front, horizon);
            }
            if is_moving {
                calm_since = Instant::now();
            }
            let is_at_rest =
                |it: &Suspect| was_calm && !is_moving && it.seen.is_some_and(|(_, since)| since.elapsed() >= settle);
            let (due, waiting): (Vec<_>, _) =
                look.open.into_iter().partition(|it| it.strikes >= STRIKES || is_at_rest(it));
            open = waiting;
            self.confirm(due, &mut wrong, &mut open).await?;
            self.show(|progress| progress.waiting = open.len() as u64);
            // Patience is for a sink that moves. One that is coming to rest gets its verdict.
            let is_restless = is_moving || was_calm && calm_since.elapsed() >= settle.saturating_mul(2);
            if is_restless && start.elapsed() >= self.options.patience {
                break;
            } else if !open.is_empty() {
                // Looking at many suspects must leave the sink time to catch up.
                tokio::time::sleep(pause.max(look_began.elapsed()).min(settle.max(FIRST_PAUSE))).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
        self.show(|progress| progress.waiting = 0);
        if self.writers.is_some() {
            wrong.extend(open);
            return self.repair(wrong).await;
        }
        let mut ledger = self.ledger();
        wrong.into_iter().for_each(|suspect| ledger.record(suspect.id, suspect.difference, false));
        open.iter().for_each(|suspect| ledger.give_up(&suspect.id));
        Ok(())
    }

    /// Reads the suspects' rows again, and clears those that have been right at some time since the first look.
    pub(super) async fn look(&self, suspects: Vec<Suspect>) -> Result<Look, Error> {
        let (ids, mut look) = (Vec::from_iter(suspects.iter().map(|it| it.id.clone())), Look::default());
        let mut suspects = suspects.into_iter();
        while suspects.len() > 0 {
            let (rows, mut ahead) = (self.examine_front(&ids[ids.len() - suspects.len()..]).await?, Vec::new());
            for (stored, mut suspect) in rows.into_iter().zip(&mut suspects) {
                let (is_first, is_news, row) =
                    (suspect.seen.is_none(), suspect.see(stored.as_ref()), stored.as_ref().map(|it| &it.row));
                if !is_news || row.is_some_and(|row| self.is_below_floor(row)) {
                    look.open.push(suspect);
                } else if row.and_then(|row| row.whole()).map(Document::digest) == suspect.digest
                    && stored.as_ref().is_none_or(|it| self.flaw(it, None).is_none())
                {
                    look.cleared.push(suspect);
                } else if row.is_some_and(|row| time_of(row) >= suspect.position.time()) {
                    ahead.push((suspect, stored));
                } else {
                    look.is_catching_up |= !is_first;
                    look.open.push(suspect);
                }
            }
            self.look_ahead(ahead, &mut look).await?;
        }
        Ok(look)
    }

    /// For rows that have passed their first look. Most equal the present, which one read tells for all.
    async fn look_ahead(&self, rows: Vec<(Suspect, Option<Examined>)>, look: &mut Look) -> Result<(), Error> {
        let now =
            self.against(&Vec::from_iter(rows.iter().map(|(suspect, stored)| suspect.probe(stored))), None).await?;
        let mut by_time = BTreeMap::<_, Vec<_>>::new();
        for ((suspect, stored), mismatch) in rows.into_iter().zip(now) {
            match stored.as_ref().filter(|_| mismatch.is_some()).map(|it| time_of(&it.row)) {
                Some(time) => by_time.entry(time).or_default().push((suspect, stored)),
                None => look.cleared.push(suspect),
            }
        }
        let mut past =
            futures::stream::iter(by_time).map(|(time, rows)| self.look_back(time, rows)).buffer_unordered(PAST_READS);
        while let Some(Look { cleared, open, .. }) = past.next().await {
            look.cleared.extend(cleared);
            look.open.extend(open);
        }
        Ok(())
    }

    /// The source keeps only minutes of its past, so a read that fails tells nothing.
    async fn look_back(&self, time: ClusterTime, rows: Vec<(Suspect, Option<Examined>)>) -> Look {
        let probes: Vec<_> = rows.iter().map(|(suspect, stored)| suspect.probe(stored)).collect();
        let (mut then, mut look) = (self.against(&probes, Some(time)).await.into_iter().flatten(), Look::default());
        for (mut suspect, stored) in rows {
            let is_exact = stored
                .is_some_and(|it| it.row.bookkeeping.stamp.stock.is_none() && it.row.bookkeeping.missed.is_none());
            match then.next() {
                Some(None) => {
                    look.cleared.push(suspect);
                    continue;
                }
                Some(Some(mismatch)) if is_exact && !suspect.is_proven => {
                    (suspect.difference, suspect.strikes) = (mismatch.difference, suspect.strikes + 1);
                }
                _ => {}
            }
            look.open.push(suspect);
        }
        look
    }

    /// The last look at rows that seem wrong, against the present. One that has moved meanwhile stays open.
    async fn confirm(&self, due: Vec<Suspect>, wrong: &mut Vec<Suspect>, open: &mut Vec<Suspect>) -> Result<(), Error> {
        let (struck, due): (Vec<_>, Vec<_>) = due.into_iter().partition(|suspect| suspect.strikes >= STRIKES);
        wrong.extend(struck.into_iter().map(Suspect::proven));
        let (ids, mut due) = (Vec::from_iter(due.iter().map(|it| it.id.clone())), due.into_iter());
        while due.len() > 0 {
            let rows = self.examine_front(&ids[ids.len() - due.len()..]).await?;
            let probes: Vec<_> =
                rows.iter().zip(due.as_slice()).map(|(stored, suspect)| suspect.probe(stored)).collect();
            let mismatches = self.against(&probes, None).await?;
            for ((stored, mismatch), mut suspect) in rows.iter().zip(mismatches).zip(&mut due) {
                let Some(Mismatch { difference, .. }) = mismatch else { continue };
                if suspect.see(stored.as_ref()) {
                    open.push(Suspect { seen: None, ..suspect });
                } else if suspect.strikes > 0 {
                    // Against the present, the first difference could be one that is in flight.
                    wrong.push(suspect.proven());
                } else {
                    wrong.push(Suspect { difference, ..suspect.proven() });
                }
            }
        }
        Ok(())
    }

    async fn front(&self) -> Result<Front, Error> {
        let (store, mut front) = (&self.context.store, Front::new());
        for table in store.call(|sink| sink.tables()).await? {
            front.insert(table.full_name(), store.lanes(&table).await?);
        }
        Ok(front)
    }

    /// Whether this worker knows that messages are waiting.
    fn is_held_up(&self) -> bool {
        let status = self.context.store.status.borrow();
        status.waiting_lanes > 0 || status.waiting_for_sink > 0 || status.input_failure.is_some()
    }
}

/// Whether some lane has taken in a message from the horizon or before, or a piece of a snapshot.
fn has_caught_up(before: &Front, now: &Front, horizon: ClusterTime) -> bool {
    let has_moved = |(before, now): (&Versioned<LaneState>, &Versioned<LaneState>)| {
        let (from, to) = (before.value.reached(), now.value.reached());
        from < to && to.time() <= horizon || before.revision != now.revision && now.value.condition.awaits_snapshot()
    };
    now.iter().any(|(table, lanes)| before.get(table).is_some_and(|before| before.iter().zip(lanes).any(has_moved)))
}
