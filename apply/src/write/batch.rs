//! Works out what a batch of messages does to its lanes and rows. No I/O.

use deltaline_envelope::{Body, Id, Key, Lane, Namespace, Op};
use foldhash::HashMap;

use super::bases::Wanted;
use super::fold::{Fold, Step};
use super::{moves, parts};
use crate::context::{Context, Reshape};
use crate::handler::{DedupeKey, Novelty, Reaction, Receipt, has_identity};
use crate::lane::{LaneState, Standing};
use crate::route::{Content, Item};
use crate::sink::{Commit, DeadLetter, EntryWrite, Row, RowWrite, Table};
use crate::status::Tally;
use crate::store::Versioned;
use crate::tables::Target;

/// The lanes of one table, as they were last read or written.
pub(super) type Lanes = HashMap<Lane, Versioned<LaneState>>;

/// A batch whose lanes have been advanced, and whose rows await their bases.
pub(super) struct Plan<'a> {
    target: &'a Target,
    items: &'a [Box<Item>],
    lanes: HashMap<Lane, LaneState>,
    /// The changes and their items' indexes, sorted by key and in order within each.
    steps: Vec<(usize, Step<'a>)>,
    /// By item, where there are handlers.
    dedupe_keys: HashMap<usize, DedupeKey>,
    pub(super) letters: Vec<DeadLetter>,
    folded: Folded<'a>,
}

/// A batch that is ready for the sink.
#[derive(Default)]
pub(super) struct Folded<'a> {
    pub(super) commit: Commit,
    /// What the lanes are once it is committed.
    pub(super) lanes: Lanes,
    pub(super) tally: Tally,
    /// What handlers are to be told, in the order of arrival.
    pub(super) reactions: Vec<Reaction<'a>>,
    /// What the inbox is to remember.
    pub(super) receipts: Vec<Receipt>,
}

impl<'a> Plan<'a> {
    /// `stored` has every item's lane. A message that is still missing before an item is given up.
    pub(super) fn new(
        target: &'a Target,
        items: &'a [Box<Item>],
        stored: &Lanes,
        mut novelty: Option<Novelty>,
    ) -> Self {
        let steps = Vec::with_capacity(items.len());
        let mut plan = Self {
            target,
            items,
            lanes: HashMap::default(),
            steps,
            dedupe_keys: HashMap::default(),
            letters: Vec::new(),
            folded: Folded::default(),
        };
        for (index, item) in items.iter().enumerate() {
            plan.add(index, &stored[&item.lane].value, novelty.as_mut());
        }
        plan.steps.sort_by(|(_, one), (_, other)| one.change.id.cmp(&other.change.id));
        plan.folded.receipts = novelty.map(Novelty::into_receipts).unwrap_or_default();
        plan
    }

    fn add(&mut self, index: usize, stored: &LaneState, novelty: Option<&mut Novelty>) {
        let (item, Folded { commit, tally, .. }) = (&self.items[index], &mut self.folded);
        if let Some(header) = &item.header
            && self.lanes.get(&item.lane).unwrap_or(stored).standing(header) == Standing::Duplicate
        {
            tally.skipped += 1;
            return;
        }
        if let (Some(change), Some(_)) = (item.change(), &item.ticket) {
            tally.time(change);
        }
        let lane = self.lanes.entry(item.lane).or_insert_with(|| stored.clone());
        if let Some(header) = &item.header {
            commit.removed.extend(lane.advance(header).into_iter().map(|id| parts::entry_name(item.lane, id)));
            match item.content {
                Content::Dead { lost: None, .. } => lane.lose_last(header),
                Content::Part if parts::may_be_stored(self.target) => overwrite(commit, parts::keep(item, header)),
                _ => {}
            }
        }
        if let Content::Horizon(horizon) = item.content {
            lane.horizon = Some(lane.horizon.unwrap_or_default().max(horizon));
        }
        if let Some((change, novelty)) = item.change().zip(novelty) {
            let Some(key) = novelty.admit(change) else { return tally.skipped += 1 };
            self.dedupe_keys.insert(index, key);
        }
        if let Content::Dead { reason, .. } = &item.content {
            self.letters.push(DeadLetter::new(
                Some(&self.target.name),
                reason,
                &item.record,
                &self.target.shaping.redaction,
            ));
        }
        if let Some(change) = item.change() {
            let begins_run = change.stamp.stock.is_some_and(|stock| lane.hear(stock.run));
            self.steps.push((index, Step { change, floor: lane.floor(), begins_run }));
        }
    }

    fn by_key(&self) -> impl Iterator<Item = &[(usize, Step<'a>)]> {
        self.steps.chunk_by(|(_, one), (_, other)| one.change.id == other.change.id)
    }

    /// The keys whose bases are needed.
    pub(super) fn wanted(&self) -> Vec<Wanted<'a>> {
        let wanted = |steps: &[(usize, Step<'a>)]| {
            let Step { change, floor, .. } = steps[0].1;
            let moves_away = steps.iter().any(|(_, step)| matches!(step.change.body, Body::MoveAway(_)));
            let is_refused = floor.refuses(&change.stamp) || floor.refuses_without_row(&change.stamp);
            let is_new = matches!((change.op, &change.body), (Op::Create | Op::Read, Body::Image(_)));
            Wanted { id: &change.id, creates: is_new && !is_refused, moves_away }
        };
        self.by_key().filter(|steps| !matches!(steps[0].1.change.body, Body::Message(_))).map(wanted).collect()
    }

    pub(super) fn tally(&mut self) -> &mut Tally {
        &mut self.folded.tally
    }

    pub(super) fn fold(
        mut self,
        mut bases: HashMap<Id, Row>,
        stored: &Lanes,
        table: &Table,
        context: &Context,
    ) -> Folded<'a> {
        let mut folded = std::mem::take(&mut self.folded);
        folded.commit.rows.reserve(self.by_key().count());
        for steps in self.by_key() {
            let (first, change) = (&self.items[steps[0].0], steps[0].1.change);
            let (replaces, lane) = (bases.remove(&change.id), &self.lanes[&first.lane]);
            let (shaping, mut fold, mut last) = (&self.target.shaping, Fold::new(replaces.as_ref()), None);
            for (index, step) in steps {
                if context.reactor.is_none() {
                    let deletes = matches!(step.change.body, Body::Delete | Body::MoveAway(_) | Body::Sweep);
                    let before = (deletes && shaping.soft_deletes).then(|| fold.document()).flatten();
                    fold.step(step, lane, &mut folded.tally);
                    last = before.filter(|_| fold.document().is_none()).map(|doc| (doc, step.change.stamp)).or(last);
                    continue;
                }
                let (item, transition) = (&self.items[*index], fold.observe(step, lane, &mut folded.tally));
                // What the worker found out by itself, a tombstone and a read are news only if they change the base.
                let is_news = has_identity(step.change) && step.change.op != Op::Read || transition.changes_base();
                if is_news && matches!(item.content, Content::Change(_)) {
                    folded.reactions.push(Reaction {
                        index: *index,
                        namespace: &self.target.namespace,
                        item,
                        change: step.change,
                        dedupe_key: self.dedupe_keys[index],
                        transition,
                    });
                }
            }
            folded.commit.removed.extend(fold.inherited.iter().copied().map(moves::entry_name));
            fold.left.iter().for_each(|(moved, remains)| overwrite(&mut folded.commit, moves::keep(*moved, remains)));
            if let Some(mut row) = fold.finish(first.lane, change) {
                shaping.keep_deleted(&mut row, replaces.as_ref(), last);
                // A row that a hook has filtered out is not listed for a refresh, so its base may hold hidden fields.
                if context.reshape.is_some() || steps.iter().any(|(_, step)| matches!(step.change.body, Body::Refresh))
                {
                    row.doc = row.doc.map(|doc| shaping.redaction.document(&doc));
                }
                if let Some(reshape) = &context.reshape {
                    show(&mut row, &self.target.namespace, reshape);
                }
                let values = shaping.values(table, &row, &mut folded.tally.misfits);
                let mut keys = steps.iter().filter(|_| row.bookkeeping.missed.is_some()).map(|it| &it.1.change.key);
                let key = keys.find(|key| **key != Key::NONE).cloned().unwrap_or(Key::NONE);
                folded.commit.rows.push(RowWrite { row, replaces, values, key });
            }
        }
        for (lane, state) in self.lanes {
            let (write, after) = stored[&lane].replace(LaneState::entry_name(lane), state);
            folded.commit.entries.push(write);
            folded.lanes.insert(lane, after);
        }
        folded.commit.entries.sort_by(|one, other| one.entry.name.cmp(&other.entry.name));
        folded.commit.entries.dedup_by(|one, other| one.entry.name == other.entry.name);
        folded.reactions.sort_by_key(|reaction| reaction.index);
        folded
    }
}

/// Writes an entry whether or not it exists. A sink without transactions may have it from an attempt that failed.
fn overwrite(commit: &mut Commit, write: EntryWrite) {
    commit.removed.push(write.entry.name.clone());
    commit.entries.push(write);
}

/// Puts the user's shape of a row in its place, and keeps the whole document in its bookkeeping for the next delta.
fn show(row: &mut Row, namespace: &Namespace, reshape: &Reshape) {
    if let Some(whole) = row.doc.take() {
        row.doc = reshape(namespace, &whole);
        row.bookkeeping.notes.get_or_insert_default().base = Some(whole);
    }
}
