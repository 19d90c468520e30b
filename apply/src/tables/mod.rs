//! Which table a collection goes to, and who may write to it.

mod layout;
mod owner;
mod survey;
mod truncate;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use deltaline_envelope::{Header, Namespace, Reading, RowEvent, Stamp, Types};
use foldhash::HashMap;
use tokio::sync::watch;

pub(crate) use owner::Owner;
pub(crate) use survey::Survey;

use crate::Error;
use crate::context::Context;
use crate::shaping::Shaping;
use crate::sink::Table;
use layout::Layout;
use owner::Claim;

/// A table that is open.
#[derive(Debug)]
pub(crate) struct Target {
    /// Tells the tables of one worker apart.
    pub(crate) number: usize,
    pub(crate) name: String,
    pub(crate) namespace: Namespace,
    pub(crate) shaping: Shaping,
    /// Replaced when a column is added.
    table: RwLock<Arc<Table>>,
    /// Whether this worker has had messages for it. Other pipelines may share the sink.
    pub(crate) is_fed: AtomicBool,
    /// Whether a commit has left work for the upkeep.
    pub(crate) needs_upkeep: AtomicBool,
}

impl Target {
    pub(crate) fn table(&self) -> Arc<Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn wake_upkeep(&self, context: &Context) {
        self.needs_upkeep.store(true, Ordering::Relaxed);
        context.upkeep.notify_one();
    }
}

struct Open {
    target: Arc<Target>,
    owner: Owner,
    layout: Layout,
}

/// The tables that a worker has opened.
pub(crate) struct Tables {
    context: Arc<Context>,
    open: HashMap<Namespace, Open>,
    /// The same, for the upkeep.
    targets: watch::Sender<Vec<Arc<Target>>>,
}

impl Tables {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, open: HashMap::default(), targets: watch::Sender::default() }
    }

    pub(crate) fn targets(&self) -> watch::Receiver<Vec<Arc<Target>>> {
        self.targets.subscribe()
    }

    /// Opens the tables that earlier workers left, since sweeps and refetches may be due in them.
    pub(crate) async fn discover(&mut self) -> Result<(), Error> {
        let context = self.context.clone();
        for table in context.store.call(|sink| sink.tables()).await? {
            if let Some(owner) = Owner::load(&context.store, &table).await?
                && context.table(&owner.namespace).full_name() == table.full_name()
                && context.wants(&owner.namespace)
            {
                let layout = Layout::load(&context, &owner).await?;
                self.remember(owner, layout);
            }
        }
        self.targets.send_modify(|_| ());
        Ok(())
    }

    /// The table of a numbered message, and the message's epoch. A table is created on first use.
    pub(crate) async fn for_message(&mut self, header: &Header) -> Result<(Arc<Target>, u16), Error> {
        let open = self.claim(&header.namespace, &Claim::Numbered(header)).await?;
        Ok((open.target.clone(), open.owner.epoch_of(header).unwrap_or_default()))
    }

    /// The table of a document that has no number, and its present epoch.
    pub(crate) async fn for_document(
        &mut self,
        namespace: &Namespace,
        sent: Option<&Reading>,
    ) -> Result<(Arc<Target>, u16), Error> {
        let open = self.claim(namespace, &Claim::Unnumbered(sent)).await?;
        Ok((open.target.clone(), open.owner.epoch()))
    }

    /// The table of a SQL row, which now has all of its columns, and their types.
    pub(crate) async fn for_row(&mut self, event: &mut RowEvent<'_>) -> Result<(Arc<Target>, &Types), Error> {
        let context = self.context.clone();
        if context.config.tables.contains_key(&event.namespace) {
            let (shaping, namespace) = (context.shaping(&event.namespace), event.namespace.clone());
            let refuse = |problem| Error::Settings { namespace: namespace.clone(), problem };
            event.hide(&shaping.redaction).map_err(|key| {
                refuse(format!("{key:?} cannot be hidden; of a SQL row, only whole columns outside the key can"))
            })?;
            if shaping.has_paths() && context.has_columns() {
                return Err(refuse("`columns` are for documents; a SQL source's get their types from `types`".into()));
            }
        }
        let open = self.claim(&event.namespace, &Claim::Row(event)).await?;
        if context.has_columns() && !open.layout.fits(event) {
            open.layout = Layout::extend(&context, &open.owner, event).await?;
            *open.target.table.write().unwrap_or_else(PoisonError::into_inner) = open.layout.table.clone();
        }
        Ok((open.target.clone(), &open.layout.types))
    }

    /// Whether the table's records are flattened, and show a delete only by a tombstone.
    pub(crate) async fn deleted_by_tombstones(&self, namespace: &Namespace) -> Result<bool, Error> {
        Ok(match self.open.get(namespace) {
            Some(open) => open.owner.deleted_by_tombstones,
            None => {
                let owner = Owner::load(&self.context.store, &self.context.table(namespace)).await?;
                owner.is_some_and(|owner| owner.namespace == *namespace && owner.deleted_by_tombstones)
            }
        })
    }

    /// Stores the floor of a truncate. The upkeep then removes the rows below it.
    pub(crate) async fn truncate(&mut self, namespace: &Namespace, stamp: &Stamp) -> Result<(), Error> {
        let (context, table) = (self.context.clone(), self.context.table(namespace));
        let floor = truncate::Truncate::of(stamp);
        if !self.raise(&table, namespace, floor).await? {
            // It has no key, so it can overtake the table's first row, and only that row can say which columns there are.
            floor.postpone(&context.store, &table).await?;
            // Another worker may have created the table meanwhile.
            self.raise(&table, namespace, floor).await?;
        }
        Ok(())
    }

    /// Raises the floor if the table exists, and says whether it does.
    async fn raise(&mut self, table: &Table, namespace: &Namespace, floor: truncate::Truncate) -> Result<bool, Error> {
        let context = self.context.clone();
        let Some(owner) = Owner::load(&context.store, table).await? else { return Ok(false) };
        owner.check_namespace(table, namespace)?;
        let exists =
            context.store.call(|sink| sink.tables()).await?.iter().any(|known| known.full_name() == table.full_name());
        if exists {
            floor.raise(&context.store, table).await?;
            let layout = Layout::load(&context, &owner).await?;
            self.remember(owner, layout).target.wake_upkeep(&context);
        }
        Ok(exists)
    }

    async fn claim(&mut self, namespace: &Namespace, claim: &Claim<'_, '_>) -> Result<&mut Open, Error> {
        let is_settled = |open: &Open| open.target.is_fed.load(Ordering::Relaxed) && open.owner.allows(claim);
        while !self.open.get(namespace).is_some_and(is_settled) {
            let (context, table) = (self.context.clone(), self.context.table(namespace));
            context.config.check_case(namespace)?;
            let postponed = truncate::Truncate::postponed(&context.store, &table).await?;
            if let Some(owner) = Owner::claim(&context, namespace, claim).await? {
                if let Some(floor) = postponed {
                    floor.raise(&context.store, &table).await?;
                }
                let layout = Layout::load(&context, &owner).await?;
                let target = &self.remember(owner, layout).target;
                target.is_fed.store(true, Ordering::Relaxed);
                target.wake_upkeep(&context);
            }
        }
        Ok(self.open.get_mut(namespace).expect("the loop ends only once it is open"))
    }

    fn remember(&mut self, owner: Owner, layout: Layout) -> &Open {
        let (number, namespace, table) = (self.open.len(), owner.namespace.clone(), layout.table.clone());
        let target = match self.open.get(&namespace) {
            Some(open) => open.target.clone(),
            None => {
                let (name, table, namespace) = (table.full_name(), table.clone().into(), namespace.clone());
                let shaping = self.context.shaping(&namespace);
                let target = Arc::new(Target {
                    number,
                    name,
                    namespace,
                    shaping,
                    table,
                    is_fed: false.into(),
                    needs_upkeep: false.into(),
                });
                self.targets.send_if_modified(|targets| {
                    targets.push(target.clone());
                    false
                });
                target
            }
        };
        *target.table.write().unwrap_or_else(PoisonError::into_inner) = table;
        self.open.entry(namespace).insert_entry(Open { target, owner, layout }).into_mut()
    }
}
