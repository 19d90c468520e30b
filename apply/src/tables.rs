//! Which table a collection goes to, and which cluster may write to it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use deltaline_envelope::{ClusterTime, Header, Namespace, Origin};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::sink::Table;
use crate::store::Store;
use crate::{Config, Error};

const ENTRY: &str = "owner";

/// A table that is open.
#[derive(Debug)]
pub(crate) struct Target {
    /// Tells the tables of one worker apart.
    pub(crate) number: usize,
    pub(crate) table: Table,
    pub(crate) namespace: Namespace,
    /// Whether this worker has had messages for it. Other pipelines may share the sink.
    pub(crate) is_fed: AtomicBool,
    /// Whether a commit has left work for the upkeep.
    pub(crate) needs_upkeep: AtomicBool,
}

/// The collection that a table belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    namespace: Namespace,
    /// Each cluster that has filled the table, oldest first. Its index is the epoch of its positions.
    epochs: Vec<Epoch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Epoch {
    origin: Origin,
    began: ClusterTime,
}

impl Owner {
    pub(crate) fn origin(&self) -> Option<Origin> {
        self.epochs.last().map(|epoch| epoch.origin)
    }

    pub(crate) fn epoch(&self) -> u16 {
        self.epochs.len().saturating_sub(1) as u16
    }

    /// The epoch of a message, unless its cluster has no right to the table. A replaced cluster keeps its epoch for
    /// its late messages, which the floor then refuses.
    fn epoch_of(&self, header: Option<&Header>) -> Option<u16> {
        let Some(header) = header else { return Some(self.epoch()) };
        let index = self.epochs.iter().rposition(|epoch| epoch.origin.same_cluster(header.origin))?;
        self.epochs.get(index + 1).is_none_or(|next| header.position.time() <= next.began).then_some(index as u16)
    }
}

/// The tables that a worker has opened.
pub(crate) struct Tables {
    store: Arc<Store>,
    config: Arc<Config>,
    open: HashMap<Namespace, (Arc<Target>, Owner)>,
}

impl Tables {
    pub(crate) fn new(store: Arc<Store>, config: Arc<Config>) -> Self {
        Self { store, config, open: HashMap::default() }
    }

    pub(crate) fn table_of(config: &Config, namespace: &Namespace) -> Table {
        Table::named(config.table_names.get(namespace).map_or(namespace.collection(), String::as_str))
    }

    pub(crate) async fn owner(store: &Store, table: &Table) -> Result<Option<Owner>, Error> {
        Ok(store.load_one(table, ENTRY).await?.value)
    }

    pub(crate) fn all(&self) -> Vec<Arc<Target>> {
        self.open.values().map(|(target, _)| target.clone()).collect()
    }

    /// Opens the tables that earlier workers left, since sweeps and refetches may be due in them.
    pub(crate) async fn discover(&mut self) -> Result<(), Error> {
        for table in self.store.call(|sink| sink.tables()).await? {
            if let Some(owner) = Self::owner(&self.store, &table).await?
                && Self::table_of(&self.config, &owner.namespace) == table
                && !self.open.contains_key(&owner.namespace)
            {
                self.remember(table, owner);
            }
        }
        Ok(())
    }

    /// The table and the epoch of a message. The table is created on first use.
    pub(crate) async fn resolve(
        &mut self,
        namespace: &Namespace,
        header: Option<&Header>,
    ) -> Result<(Arc<Target>, u16), Error> {
        loop {
            if let Some((target, owner)) = self.open.get(namespace)
                && target.is_fed.load(std::sync::atomic::Ordering::Relaxed)
                && let Some(epoch) = owner.epoch_of(header)
            {
                return Ok((target.clone(), epoch));
            }
            let table = Self::table_of(&self.config, namespace);
            self.store.call(|sink| sink.open(&table)).await?;
            if let Some(owner) = self.claim(&table, namespace, header).await? {
                self.remember(table, owner).is_fed.store(true, std::sync::atomic::Ordering::Relaxed);
            }
        }
    }

    /// Records the message's collection and cluster as the table's, if they may be. `None` after a lost race.
    async fn claim(
        &self,
        table: &Table,
        namespace: &Namespace,
        header: Option<&Header>,
    ) -> Result<Option<Owner>, Error> {
        let stored = self.store.load_one::<Option<Owner>>(table, ENTRY).await?;
        let mut owner = stored.value.clone().unwrap_or(Owner { namespace: namespace.clone(), epochs: Vec::new() });
        if owner.namespace != *namespace {
            return Err(Error::NameTaken {
                table: table.name.clone(),
                owner: owner.namespace,
                newcomer: namespace.clone(),
            });
        }
        if let Some(header @ &Header { origin, .. }) = header.filter(|_| owner.epoch_of(header).is_none()) {
            if !owner.epochs.is_empty() && !self.config.adopt.contains(&origin) {
                return Err(Error::OtherCluster { table: table.name.clone(), namespace: namespace.clone(), origin });
            }
            owner.epochs.push(Epoch { origin, began: header.position.time() });
        }
        let (write, _) = stored.replace(ENTRY.into(), Some(owner.clone()));
        Ok(self.store.save(table, write).await?.then_some(owner))
    }

    fn remember(&mut self, table: Table, owner: Owner) -> &Target {
        let (number, namespace) = (self.open.len(), owner.namespace.clone());
        let new = || Target { number, table, namespace, is_fed: false.into(), needs_upkeep: false.into() };
        let (target, known) =
            self.open.entry(owner.namespace.clone()).or_insert_with(|| (Arc::new(new()), owner.clone()));
        *known = owner;
        target
    }
}
