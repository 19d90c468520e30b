//! Looks at a collection's table without creating or extending it.

use deltaline_envelope::{ClusterTime, Namespace, Origin};

use super::Owner;
use crate::Error;
use crate::context::Context;
use crate::sink::Table;
use crate::store::Versioned;
use crate::upkeep::SHAPE;

pub(crate) struct Survey {
    namespace: Namespace,
    name: String,
    /// `None` if the sink lacks it. It has those of the configured columns that exist.
    pub(crate) table: Option<Table>,
    pub(crate) has_rows: bool,
    owner: Option<Owner>,
    /// The settings that its rows are written under, and those of this process.
    stored: Versioned<Vec<String>>,
    wanted: Vec<String>,
}

impl Survey {
    pub(crate) async fn of(context: &Context, namespace: &Namespace) -> Result<Self, Error> {
        context.config.check_case(namespace)?;
        let (store, mut table, shaping) = (&context.store, context.table(namespace), context.shaping(namespace));
        let mut survey = Self {
            namespace: namespace.clone(),
            name: table.full_name(),
            table: None,
            has_rows: false,
            owner: None,
            stored: Versioned::default(),
            wanted: shaping.fingerprint(),
        };
        if store.call(|sink| sink.tables()).await?.iter().all(|known| known.full_name() != survey.name) {
            return Ok(survey);
        }
        (survey.owner, survey.stored) = (Owner::load(store, &table).await?, store.load_one(&table, SHAPE).await?);
        if let Some(owner) = &survey.owner {
            owner.check_namespace(&table, namespace)?;
        }
        if survey.holds_documents() {
            let (opened, computed) = (store.call(|sink| sink.open(&table)).await?, shaping.columns(false));
            table.columns = opened.columns;
            table.columns.retain(|column| computed.iter().any(|own| own.name == column.name));
            survey.has_rows = opened.has_rows;
        }
        Ok(Self { table: Some(table), ..survey })
    }

    fn holds_documents(&self) -> bool {
        self.owner.as_ref().is_none_or(|owner| owner.key.is_empty())
    }

    pub(crate) fn epoch(&self) -> u16 {
        self.owner.as_ref().map_or(0, Owner::epoch)
    }

    pub(crate) fn is_of_cluster(&self, origin: Origin) -> bool {
        self.owner.as_ref().and_then(Owner::origin).is_none_or(|own| own.same_cluster(origin))
    }

    /// Fails unless the table holds documents of this cluster, with the same left out, as far as is known.
    pub(crate) fn check_documents_of(&self, origin: Origin) -> Result<(), Error> {
        if !self.holds_documents() {
            let problem = format!("its table {:?} is filled from a SQL database, which cannot be read", self.name);
            return Err(Error::Settings { namespace: self.namespace.clone(), problem });
        }
        if !self.is_of_cluster(origin) {
            return Err(Error::WrongSource(self.namespace.clone()));
        }
        self.owner.iter().try_for_each(|owner| owner.check_omission(origin))
    }

    /// Fails if this process lacks a setting of the table: it would take a hidden field for missing, or store it. One
    /// that `writes` may not have more either, which the table's workers would not keep up.
    pub(crate) fn check_settings(&self, writes: bool) -> Result<(), Error> {
        let (table, stored) = (self.name.clone(), &self.stored.value);
        if let Some(setting) = stored.iter().find(|setting| !self.wanted.contains(setting)) {
            return Err(Error::LackedSetting { table, setting: setting.clone() });
        }
        match self.wanted.iter().find(|setting| writes && self.has_rows && !stored.contains(setting)) {
            Some(setting) => Err(Error::UnappliedSetting { table, setting: setting.clone() }),
            None => Ok(()),
        }
    }

    /// Records where the rows of an empty table are about to come from, and under which settings.
    pub(crate) async fn begin_filling(
        &self,
        context: &Context,
        origin: Origin,
        began: ClusterTime,
    ) -> Result<(), Error> {
        let (store, table) = (&context.store, context.table(&self.namespace));
        Owner::record_first_cluster(store, &table, origin, began).await?;
        // A race is lost only to a worker, which records its own.
        store.save(&table, vec![self.stored.replace(SHAPE.into(), self.wanted.clone()).0]).await.map(drop)
    }
}
