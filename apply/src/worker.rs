//! Starts and stops the stages.

use std::sync::Arc;

use deltaline_envelope::{Lane, MessageId, Namespace};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::input::Input;
use crate::lane::LaneState;
use crate::route::Router;
use crate::store::Store;
use crate::tables::Tables;
use crate::upkeep::Upkeep;
use crate::write::{Context, Writers};
use crate::{Config, Error, Sink, Source, Status};

/// Applies an input to a sink. Any number of workers may share both.
pub struct Worker {
    store: Arc<Store>,
    config: Arc<Config>,
    source: Option<Box<dyn Source>>,
}

impl Worker {
    /// A worker that writes to this sink.
    pub fn new(sink: impl Into<Box<dyn Sink>>, config: Config) -> Self {
        Self { store: Arc::new(Store::new(sink.into())), config: Arc::new(config), source: None }
    }

    /// Lets the worker fetch incomplete rows. Without a source they wait for a snapshot.
    pub fn with_source(self, source: impl Source) -> Self {
        Self { source: Some(Box::new(source)), ..self }
    }

    /// Follows the worker's counts and health.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.store.status.subscribe()
    }

    /// Whether a producer that has had these messages confirmed can go on from there: the collection's table has rows,
    /// has each of the messages, and has lost none.
    pub async fn can_continue(&self, namespace: &Namespace, confirmed: &[(Lane, MessageId)]) -> Result<bool, Error> {
        let table = Tables::table_of(&self.config, namespace);
        let has_rows = self.store.call(|sink| sink.open(&table)).await?;
        let names: Vec<_> = confirmed.iter().map(|&(lane, _)| LaneState::entry_name(lane)).collect();
        let lanes = self.store.load::<LaneState>(&table, &names).await?;
        let mut lanes = lanes.iter().map(|lane| &lane.value).zip(confirmed);
        Ok(has_rows
            && lanes.all(|(lane, &(_, id))| lane.covers(id) && lane.condition != crate::lane::Condition::Broken))
    }

    /// Runs until the input ends or is idle, `shutdown` is cancelled, or something fails that a retry cannot cure.
    pub async fn run(self, mut input: impl Input, shutdown: CancellationToken) -> Result<Status, Error> {
        let Self { store, config, source } = self;
        let (redelivers, upkeep) = (input.redelivers(), Notify::new());
        let context = Arc::new(Context { store: store.clone(), config: config.clone(), source, redelivers, upkeep });
        let mut tasks = JoinSet::new();
        let writers = Writers::start(&context, &mut tasks);

        let feed = async {
            let router = Router::new(store.clone(), config.clone(), writers.clone());
            let mut upkeep = Upkeep::new(context, writers.clone(), router.targets());
            tokio::select! {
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
            tokio::time::sleep(config.drain).await;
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
            () = feed => Err(Error::Undrained(config.drain)),
        };
        tasks.shutdown().await;
        input.close().await;
        fed.and(written).map(|()| store.status.borrow().clone())
    }
}
