//! Routes changes to handlers, and runs them in the inbox's transaction.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use deltaline_envelope::{self as envelope, Id, Lane, Namespace, OUTBOX, Op, Position};
use foldhash::HashMap;
use futures::FutureExt;
use tracing::Instrument;

use super::{Change, Decision, DedupeKey, Effects, Failure, Handler, Image, Inbox, Receipt, Transition};
use crate::route::Item;
use crate::sink::{Commit, SinkError, Table};
use crate::{Error, Sink};

/// How many effects an inbox without transactions remembers having run, in batches that have not been committed.
const UNCOMMITTED_EFFECTS: u64 = 100_000;

/// Handlers by collection, and their inbox. The changes of other collections are counted and left out.
pub struct Handlers<I: Inbox> {
    inbox: I,
    routes: HashMap<Namespace, Box<dyn Erased<I::Transaction>>>,
    /// The first name that was not of the form `DB.COLL`.
    misnamed: Option<String>,
    require_before: bool,
    timeout: Duration,
    /// Effects that cannot be rolled back, and so must not run again when their batch is repeated.
    ran: Option<moka::sync::Cache<DedupeKey, ()>>,
}

impl<I: Inbox> Handlers<I> {
    /// No handlers yet.
    pub fn new(inbox: I) -> Self {
        let lru = moka::policy::EvictionPolicy::lru();
        let ran = (!inbox.is_durable())
            .then(|| moka::sync::Cache::builder().max_capacity(UNCOMMITTED_EFFECTS).eviction_policy(lru).build());
        Self {
            inbox,
            routes: HashMap::default(),
            misnamed: None,
            require_before: false,
            timeout: Duration::from_secs(20),
            ran,
        }
    }

    /// Gives the changes of `DB.COLL` or `SCHEMA.TABLE` to a handler. A name of another form fails the worker's start.
    pub fn on(mut self, collection: &str, handler: impl Handler<I::Transaction>) -> Self {
        match collection.parse() {
            Ok(namespace) => _ = self.routes.insert(namespace, Box::new(handler)),
            Err(_) => _ = self.misnamed.get_or_insert_with(|| collection.into()),
        }
        self
    }

    /// Gives the outbox messages of the topic `outbox.event.AGGREGATE_TYPE` to a handler. For a topic of another form,
    /// name it whole.
    pub fn on_outbox(self, aggregate_type: &str, handler: impl Handler<I::Transaction>) -> Self {
        self.on(&format!("{OUTBOX}.{aggregate_type}"), handler)
    }

    /// Makes an update or a delete whose `before` is [`Image::Unknown`] a [`Failure`], so that no handler sees one.
    pub fn require_before(self) -> Self {
        Self { require_before: true, ..self }
    }

    /// How long one call may take before it counts as failed. The default is 20 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

/// One call of a handler that is due.
pub(crate) struct Reaction<'a> {
    /// The item's place in its batch.
    pub(crate) index: usize,
    pub(crate) namespace: &'a Namespace,
    pub(crate) item: &'a Item,
    pub(crate) change: &'a envelope::Change,
    pub(crate) dedupe_key: DedupeKey,
    pub(crate) transition: Transition,
}

/// The failure that rolled a batch back.
pub(crate) struct Setback {
    pub(crate) index: usize,
    pub(crate) reason: String,
    pub(crate) decision: Decision,
}

/// [`Handlers`], without the type of their transaction.
#[async_trait]
pub(crate) trait Reactor: Send + Sync {
    fn check(&self) -> Result<(), Error>;
    fn bases(&self) -> Arc<dyn Sink>;
    fn is_durable(&self) -> bool;
    fn handles(&self, namespace: &Namespace) -> bool;
    /// The table of a collection's bases.
    fn table_name(&self, namespace: &Namespace) -> String;
    async fn seen(&self, table: &Table, receipts: &[Receipt]) -> Result<Vec<DedupeKey>, SinkError>;
    async fn commit(
        &self,
        table: &Table,
        commit: &Commit,
        receipts: &[Receipt],
        reactions: &[Reaction<'_>],
    ) -> Result<Option<Setback>, SinkError>;
    async fn below(&self, table: &Table, below: &[Position; Lane::COUNT], limit: usize) -> Result<Vec<Id>, SinkError>;
    async fn purge(&self, table: &Table) -> Result<(), SinkError>;
}

#[async_trait]
impl<I: Inbox> Reactor for Handlers<I> {
    fn check(&self) -> Result<(), Error> {
        match &self.misnamed {
            Some(name) => Err(Error::Route(format!("a handler's collection is written DB.COLL, and {name:?} is not"))),
            None if self.routes.is_empty() => {
                Err(Error::Route("there is no handler, so every change would be left out".into()))
            }
            None => Ok(()),
        }
    }

    fn bases(&self) -> Arc<dyn Sink> {
        self.inbox.bases()
    }

    fn is_durable(&self) -> bool {
        self.inbox.is_durable()
    }

    fn handles(&self, namespace: &Namespace) -> bool {
        self.routes.contains_key(namespace)
    }

    fn table_name(&self, namespace: &Namespace) -> String {
        let readable = format!("{}_{}", self.inbox.consumer(), namespace.collection());
        let hash = xxhash_rust::xxh3::xxh3_64(format!("{}\0{namespace}", self.inbox.consumer()).as_bytes());
        format!("_bases_{}_{:08x}", &readable[..readable.floor_char_boundary(44)], hash as u32)
    }

    async fn seen(&self, table: &Table, receipts: &[Receipt]) -> Result<Vec<DedupeKey>, SinkError> {
        self.inbox.seen(table, receipts).await
    }

    async fn commit(
        &self,
        table: &Table,
        commit: &Commit,
        receipts: &[Receipt],
        reactions: &[Reaction<'_>],
    ) -> Result<Option<Setback>, SinkError> {
        let mut calls = Calls { handlers: self, reactions, done: 0, outcome: Ok(None) };
        let committed = self.inbox.commit(table, commit, receipts, &mut calls).await;
        if let Some(ran) = &self.ran {
            let keys = reactions[..calls.done].iter().map(|reaction| reaction.dedupe_key);
            match (&committed, &calls.outcome) {
                (Ok(()), Ok(None)) => keys.for_each(|key| ran.invalidate(&key)),
                _ => keys.for_each(|key| ran.insert(key, ())),
            }
        }
        match calls.outcome {
            Ok(None) => committed.map(|()| None),
            failed => failed,
        }
    }

    async fn below(&self, table: &Table, below: &[Position; Lane::COUNT], limit: usize) -> Result<Vec<Id>, SinkError> {
        self.inbox.below(table, below, limit).await
    }

    async fn purge(&self, table: &Table) -> Result<(), SinkError> {
        self.inbox.purge(table).await
    }
}

struct Calls<'a, I: Inbox> {
    handlers: &'a Handlers<I>,
    reactions: &'a [Reaction<'a>],
    /// How many of them have succeeded.
    done: usize,
    outcome: Result<Option<Setback>, SinkError>,
}

#[async_trait]
impl<I: Inbox> Effects<I::Transaction> for Calls<'_, I> {
    async fn run(&mut self, tx: &mut I::Transaction) -> bool {
        let Handlers { routes, require_before, timeout, ran, .. } = self.handlers;
        for (done, reaction) in self.reactions.iter().enumerate() {
            self.done = done;
            let (change, key) = (reaction.for_handler(), reaction.dedupe_key);
            let Some(handler) = routes.get(change.namespace) else { continue };
            if ran.as_ref().is_some_and(|ran| ran.contains_key(&key)) {
                continue;
            }
            let lacks_before =
                matches!(change.op, Op::Update | Op::Delete) && reaction.transition.before == Image::Unknown;
            let span = tracing::debug_span!("handler", collection = %change.namespace, op = ?change.op, %key);
            let outcome = match *require_before && lacks_before {
                true => Err(Failure::UnknownBefore),
                false => guarded(*timeout, handler.call(tx, &change)).instrument(span).await,
            };
            if let Err(failure) = outcome {
                return self.fail(&**handler, reaction, &failure);
            }
        }
        self.done = self.reactions.len();
        let changes: Vec<_> = self.reactions.iter().map(Reaction::for_handler).collect();
        let Some(handler) = changes.first().and_then(|change| routes.get(change.namespace)) else { return true };
        let Err(failure) = guarded(*timeout, handler.call_batch(tx, &changes)).await else { return true };
        if let [only] = self.reactions {
            return self.fail(&**handler, only, &failure);
        }
        // Which change is to blame shows only once it stands alone, so the batch is halved as for a sink's refusal.
        let excuse = if let Failure::Handler(error) = &failure { self.handlers.inbox.excuse(error) } else { None };
        self.outcome = Err(excuse.unwrap_or_else(|| SinkError::Rejected(failure.to_string())));
        false
    }
}

impl<I: Inbox> Calls<'_, I> {
    fn fail(&mut self, handler: &dyn Erased<I::Transaction>, reaction: &Reaction<'_>, failure: &Failure) -> bool {
        self.outcome = match failure {
            Failure::Handler(error) if let Some(excuse) = self.handlers.inbox.excuse(error) => Err(excuse),
            _ => {
                let decision = handler.decide(&reaction.for_handler(), failure);
                Ok(Some(Setback { index: reaction.index, reason: failure.to_string(), decision }))
            }
        };
        false
    }
}

/// Turns a handler's panic, or its silence, into a failure.
async fn guarded(timeout: Duration, call: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    match AssertUnwindSafe(tokio::time::timeout(timeout, call)).catch_unwind().await {
        Ok(outcome) => outcome.unwrap_or(Err(Failure::Timeout(timeout))),
        Err(panic) => Err(Failure::Panic(panic_text(&*panic).into())),
    }
}

fn panic_text(panic: &(dyn std::any::Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

impl Reaction<'_> {
    fn for_handler(&self) -> Change<'_> {
        let (change, details) = (self.change, self.change.details.as_deref());
        Change {
            namespace: self.namespace,
            id: &change.id,
            op: change.op,
            dedupe_key: self.dedupe_key,
            position: Some(change.stamp.position).filter(|position| *position != Position::default()),
            source_ms: change.known_source_ms(),
            transaction: details.and_then(|details| details.transaction.as_ref()),
            attempt: self.item.failures + 1,
            record: &self.item.record,
            transition: &self.transition,
        }
    }
}

/// A [`Handler`], without the type of its documents.
#[async_trait]
trait Erased<Tx>: Send + Sync {
    async fn call(&self, tx: &mut Tx, change: &Change<'_>) -> Result<(), Failure>;
    async fn call_batch(&self, tx: &mut Tx, changes: &[Change<'_>]) -> Result<(), Failure>;
    fn decide(&self, change: &Change<'_>, failure: &Failure) -> Decision;
}

#[async_trait]
impl<Tx: Send, H: Handler<Tx>> Erased<Tx> for H {
    async fn call(&self, tx: &mut Tx, change: &Change<'_>) -> Result<(), Failure> {
        let (before, after) = change.images().map_err(Failure::Document)?;
        self.on_change(tx, change, before, after).await.map_err(Failure::Handler)
    }

    async fn call_batch(&self, tx: &mut Tx, changes: &[Change<'_>]) -> Result<(), Failure> {
        self.on_batch(tx, changes).await.map_err(Failure::Handler)
    }

    fn decide(&self, change: &Change<'_>, failure: &Failure) -> Decision {
        self.on_error(change, failure)
    }
}
