//! The gate: whether a change is newer than its row. No I/O.
//!
//! Our positions are exact, so the higher wins. Stock Debezium's stamps are not: they are compared by commit order
//! where that can be trusted, and otherwise by the time of emission. Where they tie the later arrival wins, because
//! Pub/Sub and Debezium both repeat whole tails.

use std::cmp::Ordering::{Equal, Greater, Less};

use deltaline_envelope::{Body, Change, Commit, Read, Stamp, Stock, Tie};

use crate::sink::History;

/// A change that the source made this much later than any other of its row is no replay, whatever its position says.
/// The source's log has then started over, as after an upgrade.
pub(crate) const NO_REPLAY_MS: i64 = 60_000;

/// How far the clocks of the source and of Debezium may differ without a row being put in doubt for nothing.
const SKEW_MS: i64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Newer,
    Stale,
    /// It loses on the time of emission alone.
    Earlier,
}

/// Where a row stands.
#[derive(Clone, Copy, Default)]
pub(super) struct Rank {
    pub(super) stamp: Stamp,
    pub(super) history: History,
}

fn newer_if(condition: bool) -> Verdict {
    if condition { Verdict::Newer } else { Verdict::Stale }
}

impl Rank {
    pub(super) fn judge(&self, change: &Change) -> Verdict {
        let (old, new) = (&self.stamp, &change.stamp);
        match (old.stock, new.stock) {
            (old_stock, None) => {
                // A read wins a tie, so that reading a document again can mend its row.
                let wins_tie = new.position == new.position.end_of_time() && !matches!(change.body, Body::Lost);
                match newer_if(new.position > old.position || new.position == old.position && wins_tie) {
                    // A document that the worker fetched has no time of emission.
                    Verdict::Newer if old_stock.is_some() && (1..old.emitted).contains(&new.emitted) => {
                        Verdict::Earlier
                    }
                    verdict => verdict,
                }
            }
            (old_stock, Some(stock)) if stock.flattened => {
                self.judge_flattened(old_stock.unwrap_or_default(), new, stock)
            }
            (None, Some(_)) if new.emitted < old.emitted => Verdict::Earlier,
            (None, Some(_)) => Verdict::Newer,
            (Some(old_stock), Some(stock)) => {
                self.by_commit(old_stock, new, stock).unwrap_or_else(|| self.by_emission(old_stock, new, stock))
            }
        }
    }

    fn highest_in(&self, commit: Option<Commit>) -> Option<((u64, u64), (u64, u64))> {
        let (highest, commit) =
            self.history.highest.zip(commit).filter(|(highest, commit)| highest.log == commit.log)?;
        Some((commit.order, highest.order))
    }

    fn by_commit(&self, old: Stock, new: &Stamp, stock: Stock) -> Option<Verdict> {
        if stock.read.is_none()
            && self.history.latest_ms > 0
            && stock.source_ms > self.history.latest_ms.saturating_add(NO_REPLAY_MS)
        {
            return None;
        }
        let Some((order, highest)) = self.highest_in(stock.commit) else {
            // Postgres's first streamed transaction does not say which commit came before it. A change that was
            // logged before a commit that the row is already past is a replay of it.
            let is_first_again = |commit: Commit| commit.log == 0 && new.position.offset() < commit.order.0;
            let is_past = match (old.tie, stock.tie) {
                (Tie::Order(last), Tie::Order(lsn)) if stock.ord.is_none() && stock.source_ms == old.source_ms => {
                    lsn.wrapping_sub(last).cast_signed() < 0
                }
                _ => old.commit.is_some_and(is_first_again),
            };
            return (stock.read.is_none() && stock.commit.is_none() && is_past).then_some(Verdict::Stale);
        };
        match (order.cmp(&highest), old.tie, stock.tie) {
            (Greater, ..) => Some(Verdict::Newer),
            (Less, ..) => Some(Verdict::Stale),
            // It was applied before the snapshot that the row has had since.
            (Equal, ..) if old.commit.is_none() && stock.read.is_none() => Some(Verdict::Stale),
            (Equal, Tie::Row { row: last, after, .. }, Tie::Row { row, before, .. })
                if row <= last && before != after =>
            {
                Some(Verdict::Stale)
            }
            (Equal, ..) => None,
        }
    }

    fn by_emission(&self, old: Stock, new: &Stamp, stock: Stock) -> Verdict {
        match (new.emitted.cmp(&self.stamp.emitted), old.read, stock.read) {
            (Greater, ..) | (Equal, Some(_), _) => Verdict::Newer,
            (Less, ..) => Verdict::Earlier,
            (Equal, None, Some(Read::Initial)) => Verdict::Stale,
            (Equal, None, Some(Read::Incremental)) => {
                newer_if((stock.source_ms / 1000, stock.ord) >= (old.source_ms / 1000, old.ord))
            }
            (Equal, None, None) => old.ord.zip(stock.ord).map_or(Verdict::Newer, |ords| self.by_ord(old, stock, ords)),
        }
    }

    /// Ranks two MongoDB changes that were emitted in the same millisecond.
    fn by_ord(&self, old: Stock, stock: Stock, (last, ord): (u32, u32)) -> Verdict {
        let first = self.history.first_ord;
        // `ord` starts again each second, so a lower one is old only if it lies among those that the row has had.
        let is_past = if first <= last { (first..last).contains(&ord) } else { !(last..first).contains(&ord) };
        match (stock.source_ms.cmp(&old.source_ms), old.tie, stock.tie) {
            (Greater, ..) => Verdict::Newer,
            (Less, ..) => Verdict::Stale,
            _ if ord != last => newer_if(!is_past),
            (_, _, Tie::Alone) => Verdict::Stale,
            (_, Tie::Order(last), Tie::Order(order)) if old.run == stock.run => newer_if(order > last),
            _ => Verdict::Newer,
        }
    }

    /// A flattened record has no time of emission. A read has the position of its snapshot, which is above that of a
    /// transaction that spans it, so reads and changes are not compared on one scale.
    fn judge_flattened(&self, old: Stock, new: &Stamp, stock: Stock) -> Verdict {
        match stock.read {
            Some(_) if new.position == Default::default() => Verdict::Newer,
            Some(_) => newer_if(
                new.position > self.stamp.position || new.position == self.stamp.position && old.read.is_some(),
            ),
            None => newer_if(self.highest_in(stock.commit).is_none_or(|(order, highest)| order >= highest)),
        }
    }

    /// Whether the row may already hold changes that the source made after this one.
    pub(super) fn may_be_past(&self, stock: &Stock) -> bool {
        let ours = i64::from(self.stamp.position.time().seconds) * 1000;
        stock.source_ms <= self.history.latest_ms.max(self.history.ahead_ms).max(ours).saturating_add(SKEW_MS)
    }

    /// Moves the row up to a change that was judged newer.
    pub(super) fn record(&mut self, change: &Change) {
        let (old, new, history) = (self.stamp, change.stamp, &mut self.history);
        let Some(stock) = new.stock else {
            // A worker's clock is never compared with a producer's, so a fetched document leaves those times alone.
            self.stamp = if new.emitted == 0 { Stamp { position: new.position, ..old } } else { new };
            if new.emitted == 0 && old.stock.is_some() {
                history.ahead_ms = i64::from(new.position.time().seconds) * 1000 + 999;
            }
            return;
        };
        let last = old.stock.unwrap_or_default();
        // A snapshot is never behind the stream that came before it, unless the log has started over.
        let starts_over =
            stock.read == Some(Read::Initial) && new.position != Default::default() && new.position < old.position;
        history.highest = stock.commit.or(history.highest.filter(|_| !starts_over));
        if (new.emitted, stock.source_ms) != (old.emitted, last.source_ms) {
            history.first_ord = stock.ord.unwrap_or_default();
        }
        if stock.run != last.run {
            history.previous_run = last.run;
        }
        match (stock.read, &change.body) {
            // Postgres and MySQL read a consistent state. MongoDB's reads and lookups can be ahead of the stream.
            (Some(Read::Initial), _) | (_, Body::Lookup(_)) if new.position == Default::default() => {
                history.ahead_ms = new.emitted / 1_000_000;
            }
            (_, Body::Image(_) | Body::Delete) if stock.source_ms > history.ahead_ms => history.ahead_ms = 0,
            _ => {}
        }
        if stock.read.is_none() {
            history.latest_ms = history.latest_ms.max(stock.source_ms);
        }
        self.stamp = Stamp { position: if starts_over { new.position } else { new.position.max(old.position) }, ..new };
    }
}
