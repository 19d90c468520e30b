//! Writes a scenario's script: for each fault the pattern that exposes it, among random writes.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::{Action, Crash, Edit, Handover, Key, Serial, Write, disturb};
use crate::check::plan::lane_of;
use crate::check::{Fault, Scenario};

pub(in crate::check) fn generate(scenario: Scenario, random: &mut StdRng) -> Vec<Action> {
    let mut faults: Vec<_> = scenario.faults().collect();
    faults.shuffle(random);
    let mut author = Author { scenario, random, script: Vec::new(), keys: Vec::new(), live: Vec::new(), serials: 0 };
    if scenario.has(Fault::SnapshotOverlap) {
        let keys = [(); 3].map(|()| author.new_key());
        author.script.extend(keys.map(Action::Existing));
        author.live.extend(keys);
        author.overlap(keys);
    } else {
        author.opening();
    }
    for fault in faults {
        author.pattern(fault);
        author.random_writes();
    }
    if scenario == Scenario::CLEAN {
        (0..3).for_each(|_| author.random_writes());
    }
    author.script
}

struct Author<'a> {
    scenario: Scenario,
    random: &'a mut StdRng,
    script: Vec<Action>,
    keys: Vec<Key>,
    /// The keys that have a row.
    live: Vec<Key>,
    serials: usize,
}

const PLAIN: Handover = Handover { worker: 0, shuffled: false, limit: None, crash: None };

impl Author<'_> {
    /// Inserts, a delete, and updates of two fields, so that each leaves some other field alone.
    fn opening(&mut self) {
        let ([key, doomed], field) = ([self.insert().0, self.insert().0], self.field());
        self.update(key, field);
        self.deliver(PLAIN);
        self.update(key, field + 1);
        self.write(doomed, Edit::Delete);
        self.deliver(PLAIN);
    }

    fn pattern(&mut self, fault: Fault) {
        let field = self.field();
        match fault {
            Fault::Duplicates => {
                let (key, insert) = self.insert();
                let update = self.update(key, field);
                self.write(key, Edit::Replace);
                self.deliver(PLAIN);
                self.duplicate(insert, false);
                self.deliver(PLAIN);
                self.duplicate(update, true);
                self.deliver(Handover { limit: Some(1), ..PLAIN });
            }
            Fault::Restart => {
                let (key, _) = self.insert();
                self.update(key, field);
                self.write(key, Edit::Replace);
                self.deliver(PLAIN);
                // The state is read once the repeated tail has reached the insert.
                let earlier = self.random.random_range(0..3);
                self.script.push(Action::Restart(earlier + 3));
                self.deliver(Handover { limit: Some(earlier + 1), ..PLAIN });
                self.update(key, field + 1);
            }
            Fault::Resnapshot if self.scenario.has(Fault::SnapshotOverlap) => {
                let keys = [(); 3].map(|()| self.insert().0);
                self.deliver(PLAIN);
                self.overlap(keys);
            }
            Fault::Resnapshot => {
                self.insert();
                self.script.extend([Action::BeginSnapshot, Action::EndSnapshot]);
                self.deliver(Handover { limit: Some(2), ..PLAIN });
            }
            // The script begins with it.
            Fault::SnapshotOverlap => {}
            Fault::LateDuplicate => {
                let (key, insert) = self.insert();
                let update = self.update(key, field);
                self.write(key, Edit::Delete);
                self.deliver(PLAIN);
                self.duplicate(update, false);
                self.duplicate(insert, false);
                self.deliver(PLAIN);
            }
            Fault::Recreate => {
                let (key, _) = self.insert();
                self.deliver(PLAIN);
                self.write(key, Edit::Delete);
                self.write(key, Edit::Replace);
                self.deliver(PLAIN);
                self.write(key, Edit::Delete);
                self.deliver(PLAIN);
                self.write(key, Edit::Replace);
                self.update(key, field);
            }
            Fault::Transaction => {
                let (key, first) = self.insert();
                self.transaction(key, &[Edit::Update { field }, Edit::Replace]);
                self.deliver(PLAIN);
                // Letting the later arrival win a tie is right until a message comes again.
                self.duplicate(first, false);
                self.deliver(PLAIN);
                self.update(key, field + 1);
                self.transaction(key, &[Edit::Replace, Edit::Delete]);
            }
            Fault::Shuffle => {
                let (key, _) = self.insert();
                let other = self.key_where(|other| lane_of(other) != lane_of(key));
                self.write(other, Edit::Replace);
                self.update(key, field);
                self.update(other, field);
                self.deliver(Handover { shuffled: true, limit: Some(2), ..PLAIN });
                self.deliver(PLAIN);
            }
            Fault::CrashBeforeCommit => {
                for crash in [Crash::BeforeCommit, Crash::AtAck] {
                    let (key, _) = self.insert();
                    self.update(key, field);
                    self.deliver(Handover { crash: Some(crash), ..PLAIN });
                }
            }
            Fault::CrashAfterCommit => {
                let (key, _) = self.insert();
                self.update(key, field);
                self.deliver(Handover { crash: Some(Crash::AfterCommit), ..PLAIN });
            }
            Fault::TwoWorkers => {
                let (key, _) = self.insert();
                self.deliver(PLAIN);
                for (step, worker) in [1, 0, 1].into_iter().enumerate() {
                    self.update(key, field + step);
                    self.deliver(Handover { worker, ..PLAIN });
                }
            }
            Fault::Poison => {
                let (key, _) = self.insert();
                self.script.push(Action::Poison);
                self.update(key, field);
                self.deliver(PLAIN);
            }
            Fault::Gap => {
                let [key, doomed] = [self.insert().0, self.insert().0];
                self.deliver(PLAIN);
                self.lose(key, Edit::Update { field });
                self.lose(doomed, Edit::Delete);
                self.update(key, field + 1);
                self.deliver(PLAIN);
                self.script.extend([Action::BeginSnapshot, Action::EndSnapshot]);
            }
        }
    }

    /// One row changes before and after its read, one goes after its read, and one goes before it.
    fn overlap(&mut self, [changed, read_first, unread]: [Key; 3]) {
        let field = self.field();
        self.script.push(Action::BeginSnapshot);
        self.update(changed, field);
        self.update(unread, field);
        self.script.push(Action::Read(read_first));
        self.deliver(PLAIN);
        self.update(changed, field + 1);
        self.script.push(Action::Read(changed));
        self.update(changed, field + 2);
        self.write(read_first, Edit::Delete);
        self.write(unread, Edit::Delete);
        self.insert();
        self.script.push(Action::EndSnapshot);
        self.deliver(PLAIN);
    }

    fn random_writes(&mut self) {
        for _ in 0..self.random.random_range(1..4) {
            let keys = if self.scenario.has(Fault::Recreate) { &self.keys } else { &self.live };
            let (key, field) = (keys.choose(self.random).copied(), self.field());
            match (key, self.random.random_range(0..8)) {
                (None, _) | (_, 0) => self.insert().1,
                (Some(key), 1) if self.live.len() > 1 => self.write(key, Edit::Delete),
                (Some(key), 2) => self.write(key, Edit::Replace),
                (Some(key), _) => self.update(key, field),
            };
        }
        self.script.extend(disturb(PLAIN, self.scenario, self.serials, self.random));
    }

    /// A fault that stands alone gets its pattern exactly, so that it finds its bug under every seed.
    fn deliver(&mut self, handover: Handover) {
        let chance = if self.scenario.faults().count() > 1 { self.scenario } else { Scenario::CLEAN };
        self.script.extend(disturb(handover, chance, self.serials, self.random));
    }

    fn duplicate(&mut self, of: Serial, tail: bool) {
        self.script.push(Action::Duplicate { of, tail });
    }

    fn field(&mut self) -> usize {
        self.random.random_range(0..1000)
    }

    /// Keys share a few lanes, as those of a large collection do.
    fn new_key(&mut self) -> Key {
        let shares = self.keys.len() > 3 || self.random.random();
        let lane = self.keys.choose(self.random).filter(|_| shares).map(|&key| lane_of(key));
        self.key_where(|key| lane.is_none_or(|lane| lane == lane_of(key)))
    }

    fn key_where(&mut self, fits: impl Fn(Key) -> bool) -> Key {
        let mut keys = self.random.random_range(1..100)..Key::MAX;
        let key = keys.find(|key| !self.keys.contains(key) && fits(*key)).expect("every lane has many keys");
        self.keys.push(key);
        key
    }

    fn insert(&mut self) -> (Key, Serial) {
        let key = self.new_key();
        (key, self.write(key, Edit::Replace))
    }

    fn update(&mut self, key: Key, field: usize) -> Serial {
        self.write(key, Edit::Update { field })
    }

    fn write(&mut self, key: Key, edit: Edit) -> Serial {
        self.push(key, edit, |write| write)
    }

    fn lose(&mut self, key: Key, edit: Edit) {
        self.push(key, edit, |write| Write { lost: true, ..write });
    }

    /// Adds writes to the transaction of the last one.
    fn transaction(&mut self, key: Key, edits: &[Edit]) {
        edits.iter().for_each(|&edit| _ = self.push(key, edit, |write| Write { joins: true, ..write }));
    }

    fn push(&mut self, key: Key, edit: Edit, mark: impl Fn(Write) -> Write) -> Serial {
        let serial = self.serials;
        self.serials += 1;
        self.live.retain(|&live| live != key);
        self.live.extend((edit != Edit::Delete).then_some(key));
        self.script.push(Action::Write(mark(Write { serial, key, edit, joins: false, lost: false })));
        serial
    }
}
