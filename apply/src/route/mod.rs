//! Decodes what the input delivers, and hands each message to the writer of its lane.

mod item;

use std::sync::Arc;
use std::time::{Duration, Instant};

use deltaline_envelope::{Envelope, Header, HeaderError, Kind, Lane, Record};
use tokio::sync::{Semaphore, watch};
use tokio_util::task::TaskTracker;

pub(crate) use item::{Content, Item, Ticket};

use crate::input::{Delivery, Input};
use crate::sink::DeadLetter;
use crate::store::Store;
use crate::tables::{Tables, Target};
use crate::write::Writers;
use crate::{Config, Error};

const IDLE_CHECK: Duration = Duration::from_millis(50);

pub(crate) struct Router {
    store: Arc<Store>,
    config: Arc<Config>,
    tables: Tables,
    /// The open tables, for the upkeep.
    targets: watch::Sender<Vec<Arc<Target>>>,
    writers: Writers,
    room: Arc<Semaphore>,
    /// Counts the messages that are not yet acknowledged.
    pending: TaskTracker,
    last_busy: Instant,
}

/// Where a record belongs.
#[expect(clippy::large_enum_variant, reason = "nearly every record takes the large variant, and none is stored")]
enum Route {
    Lane(Arc<Target>, Lane, Option<Header>, u16, Content),
    /// It says nothing, as Debezium's tombstones do.
    Nowhere,
    /// It cannot be tied to any table, for this reason.
    Dead(String),
}

impl Router {
    pub(crate) fn new(store: Arc<Store>, config: Arc<Config>, writers: Writers) -> Self {
        Self {
            tables: Tables::new(store.clone(), config.clone()),
            targets: watch::Sender::default(),
            room: Arc::new(Semaphore::new(config.queue_bytes.get() as usize)),
            pending: TaskTracker::new(),
            last_busy: Instant::now(),
            store,
            config,
            writers,
        }
    }

    pub(crate) fn targets(&self) -> watch::Receiver<Vec<Arc<Target>>> {
        self.targets.subscribe()
    }

    /// Runs until the input ends, or has been idle for as long as the config allows.
    pub(crate) async fn run(mut self, input: &mut dyn Input) -> Result<(), Error> {
        self.tables.discover().await?;
        self.targets.send_replace(self.tables.all());
        self.last_busy = Instant::now();
        loop {
            let next = match self.config.exit_when_idle {
                Some(_) => tokio::time::timeout(IDLE_CHECK, input.next()).await.ok(),
                None => Some(input.next().await),
            };
            match next.transpose()? {
                Some(Some(deliveries)) => self.dispatch(deliveries).await?,
                Some(None) => return Ok(()),
                // Pub/Sub withholds a key's next messages until the last are acknowledged, so idleness starts there.
                None if !self.pending.is_empty() => self.last_busy = Instant::now(),
                None if Some(self.last_busy.elapsed()) >= self.config.exit_when_idle => return Ok(()),
                None => {}
            }
        }
    }

    async fn dispatch(&mut self, deliveries: Vec<Delivery>) -> Result<(), Error> {
        let (mut letters, mut buried) = (Vec::new(), Vec::new());
        for Delivery { record, ack } in deliveries {
            let mut ticket = Ticket::new(ack, self.pending.token());
            match self.route(&record).await? {
                Route::Lane(target, lane, header, epoch, content) => {
                    let weight = Item::weight(&record).min(self.config.queue_bytes.get() as usize) as u32;
                    ticket.room = self.room.clone().acquire_many_owned(weight).await.ok();
                    if header.as_ref().is_none_or(|header| header.kind != Kind::Heartbeat) {
                        self.last_busy = Instant::now();
                    }
                    self.writers.write(Item::new(target, lane, header, epoch, content, record, ticket));
                }
                Route::Nowhere => ticket.ack(),
                Route::Dead(reason) => {
                    letters.push(DeadLetter::new(None, &reason, &record));
                    buried.push(ticket);
                }
            }
        }
        self.store.bury(&letters).await?;
        buried.into_iter().for_each(Ticket::ack);
        Ok(())
    }

    async fn route(&mut self, record: &Record) -> Result<Route, Error> {
        let (namespace, lane, header, content) = match Header::from_attributes(&record.headers) {
            Ok(Some(header)) => (header.namespace.clone(), header.lane, Some(header), None),
            Ok(None) if record.value.is_empty() => return Ok(Route::Nowhere),
            Ok(None) => {
                let read = Envelope::parse(&record.value).and_then(|it| Ok((it.namespace()?, it.change()?, it)));
                match read {
                    Ok((namespace, change, envelope)) => {
                        (namespace, Lane::of(&change.id), None, Some(Content::of(change, &envelope)))
                    }
                    Err(error) => return Ok(Route::Dead(error.to_string())),
                }
            }
            // As a dead letter it would break its lane, although the next release can read it.
            Err(error @ HeaderError::NewerFormat(_)) => return Err(Error::Format(error)),
            // If it was one of ours, its lane will miss its number.
            Err(error) => return Ok(Route::Dead(format!("in the `deltaline` attribute, {error}"))),
        };
        let (target, epoch) = self.tables.resolve(&namespace, header.as_ref()).await?;
        if target.number >= self.targets.borrow().len() {
            self.targets.send_replace(self.tables.all());
        }
        let content = match (content, header.as_ref().map(|header| header.kind)) {
            (Some(content), _) => content,
            (None, Some(Kind::Part { .. })) => Content::Part,
            (None, Some(Kind::Marker { .. } | Kind::Heartbeat)) => Content::Signal,
            (None, _) => Content::decode(&record.value, lane),
        };
        Ok(Route::Lane(target, lane, header, epoch, content))
    }
}
