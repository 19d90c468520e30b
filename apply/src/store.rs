//! Calls the sink with a deadline, and retries in place for as long as it is away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::lane::LaneState;
use crate::sink::{Commit, DeadLetter, Entry, EntryWrite, SinkError, Table};
use crate::{Error, Sink, Status};

/// The first deadline of a call. It doubles after each miss, so that a call that is only slow gets through.
const DEADLINE: Duration = Duration::from_secs(30);
const WARN_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Store {
    sink: Arc<dyn Sink>,
    pub(crate) status: watch::Sender<Status>,
}

/// The value of an entry, and the revision at which it was read. One that does not exist has its default value.
#[derive(Clone, Debug, Default)]
pub(crate) struct Versioned<T> {
    pub(crate) value: T,
    pub(crate) revision: Option<u64>,
}

impl<T: Serialize + PartialEq> Versioned<T> {
    /// The write that replaces this value, and what is stored after it. An equal value keeps its revision, so that
    /// its write only locks and checks it.
    pub(crate) fn replace(&self, name: String, value: T) -> (EntryWrite, Self) {
        let revision = self.revision.map_or(1, |revision| revision + u64::from(value != self.value));
        let text = serde_json::to_string(&value).expect("entries have only text and numbers");
        let write = EntryWrite { entry: Entry { name, revision, value: text }, replaces: self.revision };
        (write, Self { value, revision: Some(revision) })
    }
}

/// Counts a call as waiting for the sink, until it ends or is cancelled.
struct Waiting<'a>(&'a watch::Sender<Status>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|status| {
            status.waiting_for_sink -= 1;
            status.sink_failure.take_if(|_| status.waiting_for_sink == 0);
        });
    }
}

impl Store {
    pub(crate) fn new(sink: Arc<dyn Sink>) -> Self {
        Self { sink, status: watch::Sender::default() }
    }

    pub(crate) fn is_conditional(&self) -> bool {
        self.sink.is_conditional()
    }

    /// Never gives [`SinkError::Unavailable`].
    pub(crate) async fn call<'a, T, F>(&'a self, call: impl Fn(&'a dyn Sink) -> F) -> Result<T, SinkError>
    where
        F: Future<Output = Result<T, SinkError>>,
    {
        self.call_within(DEADLINE, call).await
    }

    pub(crate) async fn call_within<'a, T, F>(
        &'a self,
        mut deadline: Duration,
        call: impl Fn(&'a dyn Sink) -> F,
    ) -> Result<T, SinkError>
    where
        F: Future<Output = Result<T, SinkError>>,
    {
        let (mut pauses, mut waiting, mut warned) = (crate::pauses(), None, None::<Instant>);
        loop {
            let mut count_as_waiting = || {
                waiting.get_or_insert_with(|| {
                    self.status.send_modify(|status| status.waiting_for_sink += 1);
                    Waiting(&self.status)
                });
            };
            let mut attempt = std::pin::pin!(tokio::time::timeout(deadline, call(&*self.sink)));
            let outcome = match tokio::time::timeout(deadline / 3, &mut attempt).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    count_as_waiting();
                    attempt.await
                }
            };
            let cause = match outcome {
                Ok(Err(SinkError::Unavailable(cause))) => cause,
                Ok(outcome) => return outcome,
                Err(_) => {
                    deadline = deadline.saturating_mul(2);
                    "no answer in time".into()
                }
            };
            count_as_waiting();
            self.status.send_modify(|status| status.sink_failure = Some(cause.clone()));
            if warned.is_none_or(|warned| warned.elapsed() >= WARN_EVERY) {
                warned = Some(Instant::now());
                tracing::warn!(cause, "the sink is unavailable; holding the messages and retrying");
            }
            tokio::time::sleep(pauses.next().unwrap_or(DEADLINE)).await;
        }
    }

    /// The named entries, in the order of their names.
    pub(crate) async fn entries(&self, table: &Table, names: &[String]) -> Result<Vec<Option<Entry>>, Error> {
        let found = self.call(|sink| sink.entries(table, names)).await?;
        let mut found: foldhash::HashMap<_, _> = found.into_iter().map(|entry| (entry.name.clone(), entry)).collect();
        Ok(names.iter().map(|name| found.remove(name)).collect())
    }

    /// The values of the named entries, in the order of their names.
    pub(crate) async fn load<T: DeserializeOwned + Default>(
        &self,
        table: &Table,
        names: &[String],
    ) -> Result<Vec<Versioned<T>>, Error> {
        let read = |Entry { name, revision, value }| match serde_json::from_str(&value) {
            Ok(value) => Ok(Versioned { value, revision: Some(revision) }),
            Err(_) => Err(Error::Bookkeeping { table: table.name.clone(), entry: name }),
        };
        let entries = self.entries(table, names).await?;
        entries.into_iter().map(|entry| entry.map_or_else(|| Ok(Versioned::default()), read)).collect()
    }

    /// The state of every lane, in order.
    pub(crate) async fn lanes(&self, table: &Table) -> Result<Vec<Versioned<LaneState>>, Error> {
        self.load(table, &LaneState::entry_names()).await
    }

    pub(crate) async fn load_one<T: DeserializeOwned + Default>(
        &self,
        table: &Table,
        name: &str,
    ) -> Result<Versioned<T>, Error> {
        Ok(self.load(table, &[name.into()]).await?.pop().unwrap_or_default())
    }

    /// Writes entries, and says whether they were still as expected.
    pub(crate) async fn save(&self, table: &Table, entries: Vec<EntryWrite>) -> Result<bool, Error> {
        let commit = Commit { entries, ..Commit::default() };
        match self.call(|sink| sink.commit(table, &commit)).await {
            Err(SinkError::Conflict) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    pub(crate) async fn bury(&self, letters: &[DeadLetter]) -> Result<(), Error> {
        let Some(first) = letters.first() else { return Ok(()) };
        self.call(|sink| sink.bury(letters)).await?;
        self.status.send_modify(|status| status.dead_letters += letters.len() as u64);
        let table = first.table.as_deref();
        tracing::warn!(count = letters.len(), first = first.id, table, "kept dead letters; the sink has their reasons");
        Ok(())
    }
}
