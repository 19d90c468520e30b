//! The source that a table belongs to. Nothing from another is written to it unasked.

use deltaline_envelope::{ClusterTime, Header, Namespace, Omission, Origin, Position, Reading, RowEvent};
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use crate::Error;
use crate::context::Context;
use crate::sink::Table;
use crate::store::Store;

const ENTRY: &str = "owner";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(super) namespace: Namespace,
    /// Each MongoDB cluster that has filled the table, oldest first. Its index is the epoch of its positions.
    epochs: Vec<Epoch>,
    /// Unknown while only stock Debezium has filled the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    omitted: Option<Omitted>,
    /// The key's columns, for a SQL source.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) key: Vec<String>,
    /// A SQL source's database, where that is not part of the namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    database: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) deleted_by_tombstones: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Epoch {
    origin: Origin,
    began: ClusterTime,
}

/// What a producer has left out since some time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Omitted {
    omission: Omission,
    since: Position,
    /// Whether stock Debezium has sent something since then. It does not say what it leaves out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_outdated: bool,
}

/// What a message says of its source.
pub(super) enum Claim<'a, 'b> {
    Numbered(&'a Header),
    /// A document that comes without a header.
    Unnumbered(Option<&'a Reading>),
    Row(&'a RowEvent<'b>),
}

impl Owner {
    pub(crate) async fn load(store: &Store, table: &Table) -> Result<Option<Self>, Error> {
        Ok(store.load_one(table, ENTRY).await?.value)
    }

    /// Records the cluster that a table is filled from without messages, unless it has had one.
    pub(super) async fn record_first_cluster(
        store: &Store,
        table: &Table,
        origin: Origin,
        began: ClusterTime,
    ) -> Result<(), Error> {
        loop {
            let stored = store.load_one::<Option<Self>>(table, ENTRY).await?;
            let Some(mut owner) = stored.value.clone().filter(|owner| owner.epochs.is_empty()) else { return Ok(()) };
            owner.epochs.push(Epoch { origin, began });
            let (omission, since) = (origin.omission(), Position::of_read(began));
            owner.omitted.get_or_insert(Omitted { omission, since, is_outdated: false });
            if store.save(table, vec![stored.replace(ENTRY.into(), Some(owner)).0]).await? {
                return Ok(());
            }
        }
    }

    pub(crate) fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    pub(crate) fn origin(&self) -> Option<Origin> {
        self.epochs.last().map(|epoch| epoch.origin)
    }

    pub(crate) fn epoch(&self) -> u16 {
        self.epochs.len().saturating_sub(1) as u16
    }

    /// The epoch of a message, unless its cluster has no right to the table. A replaced cluster keeps its epoch for
    /// its late messages, which the floor then refuses.
    pub(super) fn epoch_of(&self, header: &Header) -> Option<u16> {
        let index = self.epochs.iter().rposition(|epoch| epoch.origin.same_cluster(header.origin))?;
        self.epochs.get(index + 1).is_none_or(|next| header.position.time() <= next.began).then_some(index as u16)
    }

    /// Whether the message can be written with nothing more to record or refuse.
    pub(super) fn allows(&self, claim: &Claim<'_, '_>) -> bool {
        match claim {
            Claim::Numbered(header) if self.epoch_of(header).is_none() => false,
            Claim::Numbered(_) | Claim::Unnumbered(_) => self.key.is_empty() && self.omitted_anew(claim).is_none(),
            Claim::Row(event) => {
                event.key_names().eq(&self.key)
                    && (event.database.is_none() || event.database.as_deref() == self.database.as_deref())
                    && (self.deleted_by_tombstones || !event.deleted_by_tombstones)
            }
        }
    }

    /// What the producer leaves out, if the message is the first to show it.
    fn omitted_anew(&self, claim: &Claim<'_, '_>) -> Option<Omitted> {
        let (said, since, epoch) = match *claim {
            Claim::Numbered(it) => (Some(it.origin.omission()), it.position, self.epoch_of(it)?),
            Claim::Unnumbered(Some(it)) => (it.omission, it.change.stamp.position, self.epoch()),
            Claim::Unnumbered(None) | Claim::Row(_) => return None,
        };
        let (omission, is_outdated) = (said.or(self.omitted.map(|last| last.omission))?, said.is_none());
        let since = since.in_epoch(epoch).end_of_time();
        let is_news =
            |last: Omitted| (last.omission, last.is_outdated) != (omission, is_outdated) && last.since <= since;
        self.omitted.is_none_or(is_news).then_some(Omitted { omission, since, is_outdated })
    }

    /// Fails unless this source is read as the producer reads it. Otherwise a refetch would bring in what the producer
    /// leaves out, or remove what it sends. Once stock Debezium has taken over, all that can be asked is that something
    /// is still left out.
    pub(crate) fn check_omission(&self, source: Origin) -> Result<(), Error> {
        let of_first_message = self.origin().map(Origin::omission).filter(|it| *it != Omission::default());
        if self.omitted.is_some_and(|it| it.is_outdated) && source.omission() != Omission::default() {
            return Ok(());
        }
        match self.omitted.map(|omitted| omitted.omission).or(of_first_message) {
            Some(omission) if omission != source.omission() => Err(Error::Omission(self.namespace.clone())),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_namespace(&self, table: &Table, namespace: &Namespace) -> Result<(), Error> {
        if self.namespace == *namespace {
            return Ok(());
        }
        Err(Error::NameTaken { table: table.name.clone(), owner: self.namespace.clone(), newcomer: namespace.clone() })
    }

    /// Creates the table if need be, and records the message's source as its own if it may be. `None` after a lost race.
    pub(super) async fn claim(
        context: &Context,
        namespace: &Namespace,
        claim: &Claim<'_, '_>,
    ) -> Result<Option<Self>, Error> {
        let (store, name) = (&context.store, context.table(namespace).full_name());
        let (table, key) = match claim {
            Claim::Row(event) => (Layout::of_key(context, event), event.key_names().map(String::from).collect()),
            Claim::Numbered(_) | Claim::Unnumbered(_) => (context.table(namespace), Vec::new()),
        };
        // A table of another source has another shape, and the sink's complaint about that would hide the cause.
        let opened = store.call(|sink| sink.open(&table)).await;
        let stored = store.load_one::<Option<Self>>(&table, ENTRY).await?;
        let new = || Self {
            namespace: namespace.clone(),
            epochs: Vec::new(),
            omitted: None,
            key: key.clone(),
            database: None,
            deleted_by_tombstones: false,
        };
        let mut owner = stored.value.clone().unwrap_or_else(new);
        owner.check_namespace(&table, namespace)?;
        if owner.key != key {
            return Err(Error::KeyChanged { table: name, stored: owner.key, sent: key });
        }
        opened?;
        match *claim {
            Claim::Numbered(header @ &Header { origin, .. }) if owner.epoch_of(header).is_none() => {
                if !owner.epochs.is_empty() && !context.config.adopt.contains(&origin) {
                    return Err(Error::OtherCluster { table: name, namespace: namespace.clone(), origin });
                }
                owner.epochs.push(Epoch { origin, began: header.position.time() });
            }
            Claim::Numbered(_) | Claim::Unnumbered(_) => {}
            Claim::Row(event) => {
                owner.deleted_by_tombstones |= event.deleted_by_tombstones;
                owner.database = owner.database.or(event.database.as_deref().map(String::from));
                if !owner.allows(claim) {
                    let [stored, sent] =
                        [owner.database.as_deref(), event.database.as_deref()].map(|it| it.unwrap_or_default().into());
                    return Err(Error::OtherDatabase { table: name, stored, sent });
                }
            }
        }
        owner.omitted = owner.omitted_anew(claim).or(owner.omitted);
        let (write, _) = stored.replace(ENTRY.into(), Some(owner.clone()));
        Ok(store.save(&table, vec![write]).await?.then_some(owner))
    }
}
