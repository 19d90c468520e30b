//! Builds a worker, and starts and stops its stages.

use std::sync::Arc;

use deltaline_envelope::{Document, Lane, MessageId, Namespace};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::handler::{Handlers, Inbox, Reactor};
use crate::input::Input;
use crate::lane::{Condition, LaneState};
use crate::route::{Backlog, Router};
use crate::shaping::Shaping;
use crate::store::Store;
use crate::upkeep::Upkeep;
use crate::write::{Allotment, Writers};
use crate::{Config, Error, Monitor, Sink, Source, Status};

/// Applies an input to a sink, or gives it to handlers. Any number of workers may share both.
///
/// It installs no global state: no signal handler, no logger, no runtime.
pub struct Worker(pub(crate) Context);

impl Worker {
    /// A worker that writes to this sink.
    pub fn new(sink: impl Into<Box<dyn Sink>>, config: Config) -> Self {
        Self::over(sink.into().into(), None, config)
    }

    /// A worker that calls these handlers.
    pub fn for_handlers<I: Inbox>(handlers: Handlers<I>, config: Config) -> Self {
        Self::over(handlers.bases(), Some(Box::new(handlers)), config)
    }

    fn over(sink: Arc<dyn Sink>, reactor: Option<Box<dyn Reactor>>, config: Config) -> Self {
        let (store, decoding) = (Store::new(sink), Arc::new(config.decoding(reactor.is_some())));
        let allotment = Allotment::of(&config, store.is_conditional());
        Self(Context {
            store,
            allotment,
            backlog: Backlog::new(allotment.queue_bytes),
            config,
            decoding,
            source: None,
            reactor,
            reshape: None,
            redelivers: false,
            upkeep: Notify::new(),
        })
    }

    /// Lets the worker fetch incomplete documents. Without a source they wait for a snapshot.
    pub fn with_source(self, source: impl Source) -> Self {
        Self(Context { source: Some(Box::new(source)), ..self.0 })
    }

    /// Filters, renames or reshapes rows before the sink. The hook gets each whole document or SQL row, and gives what
    /// the table is to show of it, or `None` for nothing. It must give the same answer for the same input.
    ///
    /// The table then has the columns `id` and `doc`. Deltas need the whole document, so that is kept in the row's
    /// bookkeeping: the hook hides nothing from someone who can read that column.
    pub fn with_reshape(self, hook: impl Fn(&Namespace, Value) -> Option<Value> + Send + Sync + 'static) -> Self {
        let reshape = move |namespace: &Namespace, whole: &Document| {
            let shown = hook(namespace, whole.parse().expect("a document is JSON of bounded depth"))?;
            Some(Document::from_stored(&shown.to_string()))
        };
        Self(Context { reshape: Some(Box::new(reshape)), ..self.0 })
    }

    /// Follows the worker's counts.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.0.store.status.subscribe()
    }

    /// A handle for health probes, which stays valid while the worker runs and after.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.status())
    }

    /// Whether a producer that has had these messages confirmed can go on from there: the collection's table has rows,
    /// has each of the messages, and has lost none.
    pub async fn can_continue(&self, namespace: &Namespace, confirmed: &[(Lane, MessageId)]) -> Result<bool, Error> {
        let (store, table) = (&self.0.store, self.0.table(namespace));
        let has_rows = store.call(|sink| sink.open(&table)).await?.has_rows;
        let names: Vec<_> = confirmed.iter().map(|&(lane, _)| LaneState::entry_name(lane)).collect();
        let lanes = store.load::<LaneState>(&table, &names).await?;
        let mut lanes = lanes.iter().map(|lane| &lane.value).zip(confirmed);
        Ok(has_rows && lanes.all(|(lane, &(_, id))| lane.covers(id) && lane.condition != Condition::Broken))
    }

    /// As [`Worker::run`], with any future as the signal to shut down, such as `tokio::signal::ctrl_c()`.
    pub async fn run_until(self, input: impl Input, signal: impl Future) -> Result<Status, Error> {
        let shutdown = CancellationToken::new();
        let mut run = std::pin::pin!(self.run(input, shutdown.clone()));
        tokio::select! {
            ended = &mut run => return ended,
            _ = signal => shutdown.cancel(),
        }
        run.await
    }

    /// Runs until the input ends or is idle, `shutdown` is cancelled, or something fails that a retry cannot cure.
    /// What it has taken in by then is committed and acknowledged first, within [`Config::drain`].
    pub async fn run(self, mut input: impl Input, shutdown: CancellationToken) -> Result<Status, Error> {
        self.0.config.tables.iter().try_for_each(|(namespace, config)| Shaping::check(namespace, config))?;
        self.0.reactor.iter().try_for_each(|reactor| reactor.check())?;
        if self.0.config.verify.is_some() && (self.0.source.is_none() || self.0.reactor.is_some()) {
            return Err(Error::Source(
                "verifying needs a sink and a source; give --source, or leave out --verify-every".into(),
            ));
        }
        input.fit_to(self.0.allotment.queue_bytes.get());
        let context = Arc::new(Context { redelivers: input.redelivers(), ..self.0 });
        let mut tasks = JoinSet::new();
        let writers = Writers::start(&context, &mut tasks);

        let feed = async {
            let router = Router::new(context.clone(), writers.clone());
            let mut upkeep = Upkeep::new(context.clone(), writers.clone(), router.targets());
            let verifying =
                Box::pin(crate::verify::background::run(context.clone(), writers.clone(), router.targets()));
            let reachability = input.reachability();
            tokio::select! {
                never = follow(reachability, &context.store.status) => never,
                never = verifying => never,
                ended = router.run(&mut input) => ended?,
                failed = upkeep.run() => failed?,
            }
            { writers }.finish().await;
            upkeep.round().await
        };
        // However the feed ends, the writers commit what they have been given.
        let stop = shutdown.child_token();
        let mut fed = Ok(());
        let feed = async {
            fed = stop.run_until_cancelled(feed).await.unwrap_or(Ok(()));
            stop.cancel();
            tokio::time::sleep(context.config.drain).await;
        };
        let write = async {
            while let Some(ended) = tasks.join_next().await {
                ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
            }
            stop.cancelled().await;
            Ok(())
        };
        let written = tokio::select! {
            written = write => written,
            () = feed => Err(Error::Undrained(context.config.drain)),
        };
        tasks.shutdown().await;
        input.close().await;
        fed.and(written).map(|()| context.store.status.borrow().clone())
    }
}

/// Keeps the status true to whether the input can be reached.
async fn follow(mut answers: BoxStream<'static, Result<(), String>>, status: &watch::Sender<Status>) -> ! {
    while let Some(answer) = answers.next().await {
        let failure = answer.err().inspect(|cause| tracing::warn!(cause, "the input cannot be reached; retrying"));
        status.send_if_modified(|status| std::mem::replace(&mut status.input_failure, failure) != status.input_failure);
    }
    std::future::pending().await
}
