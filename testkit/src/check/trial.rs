//! Delivers a plan to a consumer, crashes it where the plan says, and reads its state after each batch.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;

use super::consumer::Unusable;
use super::judge::{self, Breach, Expect, Judge, State, Symptom};
use super::plan::{Event, Moment, Plan, Role, Step, Stream};
use super::script::{Action, Crash};
use super::{Batch, Consumer, Outcome, Scenario, Trial};
use crate::wait::Patience;
use crate::{Error, Result};

/// What all trials of a check share.
pub(super) struct Court<'a, C> {
    pub(super) consumer: &'a C,
    pub(super) expect: &'a Expect,
    /// How long the consumer may take over one call.
    pub(super) patience: Duration,
    pub(super) settle: Duration,
    pub(super) is_interrupted: &'a Cell<bool>,
    /// What clean runs have left, by the fingerprint of their plan.
    pub(super) clean_runs: RefCell<HashMap<u64, Rc<State>>>,
}

/// What happened in a trial.
#[derive(Default)]
pub(super) struct Hearing {
    pub(super) batches: Vec<Delivered>,
    pub(super) fired: Scenario,
    pub(super) breach: Option<Breach>,
    /// How many of the script's actions were needed to get as far as it got.
    pub(super) reach: usize,
    /// The last state that was read.
    pub(super) state: State,
}

/// A batch as it went.
pub(super) struct Delivered {
    pub(super) worker: usize,
    pub(super) events: Vec<Event>,
    pub(super) crash: Option<Crash>,
    /// Whether it is what a crash left unacknowledged.
    pub(super) is_redelivery: bool,
}

impl Hearing {
    pub(super) fn events(&self) -> impl Iterator<Item = &Event> {
        self.batches.iter().flat_map(|batch| &batch.events)
    }

    pub(super) fn deliveries(&self) -> usize {
        self.events().filter(|event| event.role != Role::Lost).count()
    }
}

/// Why a trial ends early.
enum Halt {
    Breach(Box<Breach>),
    /// The check cannot tell.
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl<C: Consumer> Court<'_, C> {
    pub(super) async fn hear(&self, script: &[Action], stream: Stream<'_>) -> Result<Hearing> {
        let mut clean = None;
        if let Expect::CleanRun = self.expect {
            let plan = Plan::undisturbed(script, stream);
            clean = self.clean_runs.borrow().get(&plan.fingerprint()).cloned();
            if clean.is_none() {
                let hearing = self.play(&plan, stream, None).await?;
                if hearing.breach.is_some() {
                    return Ok(Hearing { reach: script.len(), ..hearing });
                }
                clean = Some(Rc::new(hearing.state));
                // Each holds a whole state, and only the last few are asked for again.
                let mut known = self.clean_runs.borrow_mut();
                known.retain(|_, state| Rc::strong_count(state) > 1);
                known.extend(clean.clone().map(|state| (plan.fingerprint(), state)));
            }
        }
        let hearing = self.play(&Plan::of(script, stream), stream, clean.as_deref()).await?;
        Ok(Hearing { reach: hearing.reach.min(script.len()), ..hearing })
    }

    async fn play(&self, plan: &Plan, stream: Stream<'_>, clean: Option<&State>) -> Result<Hearing> {
        self.go_on()?;
        let (envelope, collection) = match stream {
            Stream::Generated(envelope, _) => (Some(envelope), envelope.collection().into()),
            Stream::Recorded(recording) => (None, recording.collection.clone()),
        };
        let name = format!("check_{:010x}", rand::random::<u64>() >> 24);
        let trial = Trial { name, envelope, collection, timeout: self.patience };
        let store = self.ask("create an empty store", self.consumer.create(&trial)).await?;
        let mut play = Play {
            court: self,
            store,
            workers: [None, None],
            started: 0,
            judge: Judge::new(self.expect, envelope),
            hearing: Hearing::default(),
        };
        let played = play.all(plan, clean).await;
        let Play { store, workers, mut hearing, .. } = play;
        for (_, worker) in workers.into_iter().flatten() {
            self.consumer.kill(worker).await;
        }
        let removed = self.ask("remove a store", self.consumer.remove(store)).await;
        match played {
            Ok(()) => {}
            Err(Halt::Breach(breach)) => hearing.breach = Some(*breach),
            Err(Halt::Error(error)) => return Err(error),
        }
        removed.map(|()| hearing)
    }

    pub(super) fn go_on(&self) -> Result<()> {
        if self.is_interrupted.get() { Err(interrupted()) } else { Ok(()) }
    }

    /// A call whose failure says nothing of the consumer's promises.
    async fn ask<T>(&self, what: &str, call: impl Future<Output = Outcome<T>>) -> Result<T> {
        self.guarded(call).await.map_err(|error| Error::Unexpected(format!("could not {what}: {error}")))
    }

    async fn guarded<T>(&self, call: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        match tokio::time::timeout(self.patience, AssertUnwindSafe(call).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                Err(format!("it panicked: {}", text.unwrap_or("no message")).into())
            }
            Err(_) => Err(format!("it was not done after {:?}", self.patience).into()),
        }
    }
}

pub(super) fn interrupted() -> Error {
    Error::Unexpected("the check was interrupted".into())
}

/// One trial under way.
struct Play<'a, C: Consumer> {
    court: &'a Court<'a, C>,
    store: C::Store,
    /// Those that run, each with its [`Batch::worker`].
    workers: [Option<(usize, C::Worker)>; 2],
    started: usize,
    judge: Judge<'a>,
    hearing: Hearing,
}

impl<C: Consumer> Play<'_, C> {
    async fn all(&mut self, plan: &Plan, clean: Option<&State>) -> Result<(), Halt> {
        let is_clean_run = matches!(self.court.expect, Expect::CleanRun) && clean.is_none();
        for (at, step) in plan.steps.iter().enumerate() {
            self.court.go_on()?;
            self.hearing.reach = plan.reach.get(at).copied().unwrap_or(usize::MAX);
            if plan.may_sweep || step.events.iter().any(|event| event.role == Role::First) {
                self.judge.allow_change();
            }
            let again = self.deliver(step.worker, step.events.clone(), step.crash, false).await?;
            if !again.is_empty() {
                // Before its first commit a consumer may have nothing that can be read.
                if at > 0 {
                    self.observe(&interrupted_moment(step, &again), None).await?;
                }
                self.deliver(step.worker, again, None, true).await?;
            }
            if !is_clean_run {
                // After duplicates the old state is the expected one, so a state that lags would pass at once.
                if step.events.iter().all(|event| event.role != Role::First) {
                    tokio::time::sleep(self.court.settle).await;
                }
                self.observe(&step.after, None).await?;
            }
        }
        self.hearing.reach = usize::MAX;
        if plan.steps.is_empty() {
            return Ok(());
        }
        // What a dead worker left undone, the next one must finish.
        if self.workers.iter().all(Option::is_none) {
            self.start(0).await?;
        }
        for at in 0..self.workers.len() {
            let Some((_, worker)) = &mut self.workers[at] else { continue };
            if let Err(error) = self.court.guarded(self.court.consumer.drain(&mut self.store, worker)).await {
                return Err(self.stuck(error).await);
            }
        }
        self.judge.allow_change();
        // Only time can tell that nothing more is about to show.
        tokio::time::sleep(self.court.settle).await;
        self.observe(&plan.end, clean).await
    }

    async fn start(&mut self, at: usize) -> Result<()> {
        let worker = self.court.ask("start a worker", self.court.consumer.start(&mut self.store)).await?;
        self.workers[at] = Some((self.started, worker));
        self.started += 1;
        Ok(())
    }

    /// Gives what must be delivered again: each message that is not acknowledged, and the later ones of its key.
    async fn deliver(
        &mut self,
        at: usize,
        events: Vec<Event>,
        crash: Option<Crash>,
        is_redelivery: bool,
    ) -> Result<Vec<Event>, Halt> {
        if self.workers[at].is_none() {
            self.start(at).await?;
        }
        let (consumer, store) = (self.court.consumer, &mut self.store);
        let (number, worker) = self.workers[at].as_mut().expect("it was just started");
        let arriving: Vec<_> = events.iter().filter(|event| event.role != Role::Lost).cloned().collect();
        let batch = Batch::new(arriving.iter().map(|event| event.wire.clone()).collect(), *number, crash);
        let handle = async {
            consumer.deliver(store, worker, batch.clone()).await?;
            batch.ack().await;
            Ok(())
        };
        let handled = tokio::select! {
            biased;
            () = batch.crashed() => Ok(crash),
            handled = self.court.guarded(handle) => handled.map(|()| None),
        };
        let crash = handled.as_ref().ok().copied().flatten();
        let faults = events.iter().map(|event| event.faults).chain(crash.map(|crash| crash.fault().into()));
        self.hearing.fired = self.hearing.fired + faults.collect::<Scenario>();
        self.hearing.batches.push(Delivered { worker: at, events, crash, is_redelivery });
        if let Err(error) = handled {
            return Err(self.stuck(error).await);
        }
        if let Some((_, worker)) = self.workers[at].take_if(|_| crash.is_some()) {
            consumer.kill(worker).await;
        }
        let mut waiting = HashSet::new();
        let is_due = |(event, acked): &(Event, bool)| {
            waiting.extend((!acked).then(|| event.wire.ordering_key.clone()));
            waiting.contains(&event.wire.ordering_key)
        };
        Ok(arriving.into_iter().zip(batch.acked()).filter(is_due).map(|(event, _)| event).collect())
    }

    /// A consumer is not to blame if its store has gone away.
    async fn stuck(&mut self, error: Box<dyn std::error::Error + Send + Sync>) -> Halt {
        if error.is::<Unusable>() {
            return Error::Unexpected(error.to_string()).into();
        }
        match self.court.guarded(self.court.consumer.read(&mut self.store)).await {
            Ok(_) => Halt::Breach(Breach::stuck(error.to_string()).into()),
            Err(second) => {
                Error::Unexpected(format!("the consumer failed: {error}\nand its state cannot be read: {second}"))
                    .into()
            }
        }
    }

    async fn observe(&mut self, moment: &Moment, clean: Option<&State>) -> Result<(), Halt> {
        let mut patience = Patience::new(self.court.settle);
        loop {
            let rows = self.court.ask("read the state", self.court.consumer.read(&mut self.store)).await?;
            self.hearing.state = judge::index(rows).map_err(Halt::Breach)?;
            let breach = match clean {
                Some(clean) => judge::compare(Symptom::Differs, clean, &self.hearing.state),
                None => (self.judge.judge(&self.hearing.state, moment))
                    .map_err(|error| Error::Unexpected(format!("could not derive the expected state: {error}")))?,
            };
            match breach {
                Some(breach) if breach.may_pass() && patience.pause().await => self.court.go_on()?,
                Some(breach) => return Err(Halt::Breach(breach.into())),
                None => return Ok(()),
            }
        }
    }
}

/// The model after a crash, while `again` waits to be delivered.
fn interrupted_moment(step: &Step, again: &[Event]) -> Moment {
    let mut moment = Moment { is_drained: false, ..step.after.clone() };
    // Any row may wait for the end of a snapshot, which names none.
    let is_waiting = |key: &&str| again.iter().any(|event| event.row.as_ref().is_none_or(|row| row == key));
    moment.unsettled.extend(step.after.source.keys().filter(is_waiting).map(String::from));
    moment
}
