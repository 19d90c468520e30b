//! Decodes what the input delivers, and hands each message to the writer of its lane.

mod backlog;
mod item;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltaline_envelope::{
    Body, DecodeError, Decoded, Decoder, Header, HeaderError, Kind, Lane, Notice, Position, Predecessor, Reading,
    Record, RowEvent,
};
use tokio::sync::watch;

pub(crate) use backlog::{Backlog, Ticket};
pub(crate) use item::{Content, Item};

use crate::Error;
use crate::context::Context;
use crate::input::{Ack, Delivery, Input};
use crate::sink::DeadLetter;
use crate::tables::{Tables, Target};
use crate::upkeep::Upkeep;
use crate::write::Writers;

const IDLE_CHECK: Duration = Duration::from_millis(50);

/// The same reason for a dead letter is logged at most this often.
const REPEAT_WARNING: Duration = Duration::from_secs(10);

pub(crate) struct Router {
    context: Arc<Context>,
    decoder: Decoder,
    tables: Tables,
    writers: Writers,
    /// Items that go to the writers together, before the router next waits, by their table's number.
    staged: BTreeMap<usize, (Arc<Target>, Vec<Box<Item>>)>,
    last_busy: Instant,
    last_warning: Option<(String, Instant)>,
}

/// Where a record belongs.
enum Route {
    /// The item gets its record and its ticket later.
    Lane(Arc<Target>, Box<Item>),
    /// It is no change, and is only counted.
    Notice(Notice),
    /// It has had its effect.
    Done,
    /// It cannot be tied to any table, for this reason.
    Dead(String),
}

impl Route {
    fn is_heartbeat(&self) -> bool {
        match self {
            Self::Lane(_, item) => item.header.as_ref().is_some_and(|header| header.kind == Kind::Heartbeat),
            other => matches!(other, Self::Notice(Notice::Heartbeat)),
        }
    }

    fn unnumbered(target: Arc<Target>, epoch: u16, reading: Reading) -> Self {
        let item = Item::new(&target, Lane::of(&reading.change.id), None, epoch, reading.into());
        Self::Lane(target, item)
    }
}

/// What came before an error or a shutdown is still committed.
impl Drop for Router {
    fn drop(&mut self) {
        self.hand_over();
    }
}

impl Router {
    pub(crate) fn new(context: Arc<Context>, writers: Writers) -> Self {
        Self {
            decoder: context.decoder(),
            tables: Tables::new(context.clone()),
            staged: BTreeMap::new(),
            last_busy: Instant::now(),
            last_warning: None,
            context,
            writers,
        }
    }

    pub(crate) fn targets(&self) -> watch::Receiver<Vec<Arc<Target>>> {
        self.tables.targets()
    }

    /// Runs until the input ends, or has been idle for as long as the config allows.
    pub(crate) async fn run(mut self, input: &mut dyn Input) -> Result<(), Error> {
        self.tables.discover().await?;
        self.last_busy = Instant::now();
        let exit_when_idle = self.context.config.exit_when_idle;
        loop {
            let next = match exit_when_idle {
                Some(_) => tokio::time::timeout(IDLE_CHECK, input.next()).await.ok(),
                None => Some(input.next().await),
            };
            match next.transpose()? {
                Some(Some(deliveries)) => self.dispatch(deliveries).await?,
                Some(None) => return Ok(()),
                // Pub/Sub withholds a key's next messages until the last are acknowledged, so idleness starts there.
                None if !self.context.backlog.is_empty() => self.last_busy = Instant::now(),
                None => {}
            }
            if self.context.backlog.is_empty()
                && exit_when_idle.is_some_and(|idle| self.last_busy.elapsed() >= idle.max(IDLE_CHECK))
            {
                return Ok(());
            }
        }
    }

    async fn dispatch(&mut self, deliveries: Vec<Delivery>) -> Result<(), Error> {
        let (mut letters, mut buried, mut is_busy) = (Vec::new(), Vec::new(), false);
        let context = self.context.clone();
        for Delivery { record, ack } in deliveries {
            let route = self.route(&record).await?;
            is_busy |= !route.is_heartbeat();
            match route {
                Route::Lane(target, mut item) => {
                    if let Content::Dead { reason, .. } = &item.content {
                        self.warn(reason);
                    }
                    let ticket = context.backlog.admit(ack, Item::weight(&record), || self.hand_over()).await;
                    (item.record, item.ticket) = (record, Some(ticket));
                    self.staged.entry(target.number).or_insert_with(|| (target, Vec::new())).1.push(item);
                }
                Route::Notice(notice) => {
                    context.store.status.send_modify(|status| *status.notices.entry(notice).or_default() += 1);
                    ack.into_iter().for_each(Ack::ack);
                }
                Route::Done => ack.into_iter().for_each(Ack::ack),
                Route::Dead(reason) => {
                    self.warn(&reason);
                    letters.push(DeadLetter::new(None, &reason, &record, &context.any_redaction()));
                    buried.extend(ack);
                }
            }
        }
        self.hand_over();
        context.store.bury(&letters).await?;
        buried.into_iter().for_each(Ack::ack);
        if is_busy {
            self.last_busy = Instant::now();
        }
        Ok(())
    }

    fn hand_over(&mut self) {
        std::mem::take(&mut self.staged).into_values().for_each(|(target, items)| self.writers.write(&target, items));
    }

    /// A decoder's reasons quote no values, so unlike a sink's they can be logged.
    fn warn(&mut self, reason: &str) {
        if self.last_warning.as_ref().is_none_or(|(last, at)| last != reason || at.elapsed() >= REPEAT_WARNING) {
            tracing::warn!("a message becomes a dead letter: {reason}");
            self.last_warning = Some((reason.into(), Instant::now()));
        }
    }

    async fn route(&mut self, record: &Record) -> Result<Route, Error> {
        match Header::from_attributes(&record.headers) {
            Ok(Some(header)) => self.numbered(record, header).await,
            Ok(None) => match self.decoder.decode(record) {
                Ok(decoded) => self.unnumbered(record, decoded).await,
                Err(error) => Ok(Route::Dead(error.to_string())),
            },
            // As a dead letter it would break its lane, although the next release can read it.
            Err(error @ HeaderError::NewerFormat(_)) => Err(Error::Format(error)),
            // If it was one of ours, its lane will miss its number.
            Err(error) => Ok(Route::Dead(format!("in the `deltaline` attribute, {error}"))),
        }
    }

    async fn numbered(&mut self, record: &Record, mut header: Header) -> Result<Route, Error> {
        if !self.context.wants(&header.namespace) {
            return Ok(Route::Notice(if header.kind == Kind::Heartbeat {
                Notice::Heartbeat
            } else {
                Notice::Unwanted
            }));
        }
        // An inbox that forgets at a restart cannot know what came before, so it joins each run where it finds it.
        if self.context.reactor.as_ref().is_some_and(|reactor| !reactor.is_durable())
            && !matches!(header.predecessor, Some(Predecessor::Start(_) | Predecessor::Join(_)))
        {
            header.predecessor = Some(Predecessor::Start(Position::default()));
        }
        let (target, epoch) = self.tables.for_message(&header).await?;
        let content = match header.kind {
            Kind::Change => Content::decode(&mut self.decoder, record, header.lane),
            Kind::Part { .. } => Content::Part,
            Kind::Marker { .. } | Kind::Heartbeat => Content::Signal,
        };
        let item = Item::new(&target, header.lane, Some(header), epoch, content);
        Ok(Route::Lane(target, item))
    }

    async fn unnumbered(&mut self, record: &Record, decoded: Decoded<'_>) -> Result<Route, Error> {
        match decoded {
            Decoded::Change(namespace, _) | Decoded::Truncate(namespace, _) if !self.context.wants(&namespace) => {
                Ok(Route::Notice(Notice::Unwanted))
            }
            Decoded::Change(_, reading)
                if matches!(reading.change.body, Body::Message(_)) && self.context.reactor.is_none() =>
            {
                Ok(Route::Dead("it is an outbox message, which belongs to no row; give it to a handler".into()))
            }
            Decoded::Change(namespace, reading) => {
                let (target, epoch) = self.tables.for_document(&namespace, Some(&reading)).await?;
                Ok(Route::unnumbered(target, epoch, reading))
            }
            Decoded::Row(mut event) => self.row(&mut event).await,
            Decoded::Truncate(namespace, stamp) => {
                // The floor would refuse the changes that came before it, and handlers are to see those.
                self.hand_over();
                self.writers.flush().await;
                self.tables.truncate(&namespace, &stamp).await?;
                if self.context.reactor.is_some() {
                    Upkeep::new(self.context.clone(), self.writers.clone(), self.targets())
                        .sweep_now(&namespace)
                        .await?;
                }
                Ok(Route::Done)
            }
            Decoded::Notice(Notice::Tombstone) => match RowEvent::of_tombstone(record, &self.context.decoding) {
                Some(mut event) if self.tables.deleted_by_tombstones(&event.namespace).await? => {
                    self.row(&mut event).await
                }
                _ => Ok(Route::Notice(Notice::Tombstone)),
            },
            Decoded::Notice(notice) => Ok(Route::Notice(notice)),
        }
    }

    async fn row(&mut self, event: &mut RowEvent<'_>) -> Result<Route, Error> {
        if !self.context.wants(&event.namespace) {
            return Ok(Route::Notice(Notice::Unwanted));
        }
        let (target, types) = self.tables.for_row(event).await?;
        let dead = |error: DecodeError| Route::Dead(error.to_string());
        Ok(event.read(types).map_or_else(dead, |reading| Route::unnumbered(target, 0, reading)))
    }
}
