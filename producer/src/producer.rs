//! Starts and stops the stages.

use std::collections::BTreeSet;

use deltaline_envelope::{Lane, MessageId, Namespace};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::output::Output;
use crate::sequence::{Dispatch, Sequencer};
use crate::source::scope::Scope;
use crate::source::stream::Stream;
use crate::start::Start;
use crate::state::State;
use crate::{Config, Control, Error, SnapshotMode, Source, Status, confirm, monitor};

/// A producer that has checked its source and holds its state.
pub struct Producer {
    source: Source,
    config: Config,
    control: Control,
    state: State,
    stream: Stream,
    start: Start,
}

impl Producer {
    /// Acquires the state, and checks both its checkpoint and the collections against the source.
    pub async fn open(source: Source, config: Config) -> Result<Self, Error> {
        Self::open_with(source, config, Control::new()).await
    }

    /// As [`Producer::open`], for a handle that exists already.
    pub async fn open_with(source: Source, config: Config, control: Control) -> Result<Self, Error> {
        Start::check_config(&source, &config)?;
        let state = State::acquire(&config, || control.status.send_modify(|status| status.standby = true)).await?;
        control.status.send_if_modified(|status| std::mem::take(&mut status.standby));

        let source = source.filtered(config.filter.as_ref());
        let listed_after = if config.patterns.is_empty() { None } else { Some(source.last_commit().await?) };
        let selected = source.select(&config).await?;
        let stream = Stream::new(&source, Scope::new(&config, &selected), &config, control.status.clone());
        let mut start = Start { found: selected.found, continued: Default::default(), listed_after };
        start.check(&source, &config, &stream, state.checkpoint()).await?;
        monitor::report_images(&start.found, config.images_read(), source.version(), &control.status);
        if start.collections().is_empty() {
            tracing::warn!("the patterns select no collection yet; they must match the whole name");
        }
        if !source.version().has_exact_paths() {
            tracing::warn!("before 6.1 MongoDB does not say which field names hold dots; see the docs on deltas");
        }
        Ok(Self { source, config, control, state, stream, start })
    }

    /// The last confirmed message of each of a collection's lanes. A consumer that lacks one has missed something.
    pub fn confirmed(&self, namespace: &Namespace) -> Vec<(Lane, MessageId)> {
        self.start.continued.get(namespace).map_or_else(Vec::new, |state| state.lanes.clone().into_iter().collect())
    }

    /// Forgets a collection's progress, so that it starts with a new snapshot. Says whether it will: one that does not exist,
    /// or that gets no snapshot, goes on.
    pub fn start_over(&mut self, namespace: &Namespace) -> bool {
        let can_be_read = self.start.found.contains_key(namespace) && self.config.snapshots_at_start(namespace);
        can_be_read && self.start.continued.remove(namespace).is_some()
    }

    /// The collections that it captures from the start.
    pub fn collections(&self) -> BTreeSet<Namespace> {
        self.start.collections()
    }

    /// Follows the producer's progress.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.control.status()
    }

    /// The handle through which snapshots are asked for while it runs.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Runs until `shutdown` is cancelled, the stream is idle, or something fails that a retry cannot cure. Then it
    /// waits for the output's confirmations and saves the checkpoint.
    pub async fn run(self, output: impl Output, shutdown: CancellationToken) -> Result<Status, Error> {
        let Self { source, config, control: Control { status, orders }, state, stream, start } = self;
        let Some(first) = shutdown.run_until_cancelled(start.checkpoint(&source, &config, &stream, &state)).await
        else {
            return Ok(Status::default());
        };
        let (checkpoint, started) = first?;
        // Saved before anything is sent, so that a crash continues this snapshot and does not begin another.
        if state.checkpoint() != Some(&checkpoint) {
            state.save(&checkpoint).await?;
        }
        status.send_modify(|status| checkpoint.collections.keys().for_each(|name| status.follow(&checkpoint, name)));
        let (order_sender, order_receiver) = mpsc::channel(8);
        orders.send_replace(Some(order_sender));
        tracing::info!(from = %checkpoint.resume.time, collections = checkpoint.collections.len(), "streaming");

        let (unconfirmed_sender, unconfirmed) = mpsc::unbounded_channel();
        let resume = checkpoint.resume.clone();
        let dispatch = Dispatch::new(Box::new(output), unconfirmed_sender, &config, &checkpoint);
        let sequencer = Sequencer::new(&source, &config, &status, &checkpoint, started, dispatch);
        let (checkpoint, checkpoints) = watch::channel(checkpoint);
        let always = config.snapshot_mode == SnapshotMode::Always;
        let again = start.found.into_keys().filter(|name| always && config.snapshots_at_start(name)).collect();
        let monitor =
            AbortOnDropHandle::new(tokio::spawn(monitor::monitor(source, config.images_read(), status.clone())));

        // Whichever stage fails, the others wind down as in a shutdown, so that what is confirmed is still saved.
        let stop = shutdown.child_token();
        let confirmed = CancellationToken::new();
        let sequencing = state.fence().guard(sequencer.run(stream, resume, again, order_receiver));
        let sequence = async {
            let outcome = stop.run_until_cancelled(sequencing).await.unwrap_or(Ok(()));
            drop(monitor);
            if matches!(outcome, Err(Error::Credentials | Error::Privilege(_))) {
                status.send_modify(|status| status.refused = true);
            }
            outcome.inspect_err(|_| stop.cancel())
        };
        let confirm = async {
            let _guards = (stop.drop_guard_ref(), confirmed.drop_guard_ref());
            let overdue = async {
                stop.cancelled().await;
                tokio::time::sleep(config.drain).await;
            };
            tokio::select! {
                outcome = confirm::confirm(unconfirmed, checkpoint, &status) => outcome,
                () = overdue => Err(Error::Undrained(config.drain)),
            }
        };
        let save = async { state.keep(checkpoints, &confirmed).await.inspect_err(|_| stop.cancel()) };
        let (sequenced, confirmed, saved) = tokio::join!(sequence, confirm, save);
        sequenced.and(saved.map_err(Error::from)).and(confirmed).map(|()| status.borrow().clone())
    }
}
