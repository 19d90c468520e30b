//! What all stages of one worker share.

use std::sync::Arc;

use deltaline_envelope::{Decoder, Document, Namespace, Options, Redaction};
use tokio::sync::Notify;

use crate::handler::Reactor;
use crate::route::Backlog;
use crate::shaping::Shaping;
use crate::sink::Table;
use crate::store::Store;
use crate::write::Allotment;
use crate::{Config, Source};

/// Gives what a plain query shows of a whole document, or `None` to show nothing.
pub(crate) type Reshape = dyn Fn(&Namespace, &Document) -> Option<Document> + Send + Sync;

pub(crate) struct Context {
    pub(crate) store: Store,
    pub(crate) config: Config,
    pub(crate) allotment: Allotment,
    pub(crate) backlog: Backlog,
    pub(crate) decoding: Arc<Options>,
    pub(crate) source: Option<Box<dyn Source>>,
    /// Set if changes go to handlers. The sink then holds only their bases.
    pub(crate) reactor: Option<Box<dyn Reactor>>,
    pub(crate) reshape: Option<Box<Reshape>>,
    /// Whether a message that is handed back comes again.
    pub(crate) redelivers: bool,
    /// Wakes the upkeep.
    pub(crate) upkeep: Notify,
}

impl Context {
    pub(crate) fn decoder(&self) -> Decoder {
        Decoder::new(self.decoding.clone())
    }

    /// A collection's table, with no columns yet.
    pub(crate) fn table(&self, namespace: &Namespace) -> Table {
        self.reactor.as_ref().map_or_else(|| self.config.table(namespace), |it| Table::named(it.table_name(namespace)))
    }

    pub(crate) fn shaping(&self, namespace: &Namespace) -> Shaping {
        Shaping::new(self.config.tables.get(namespace), self.reactor.is_none())
    }

    /// What is hidden in any collection, for a dead letter that belongs to none.
    pub(crate) fn any_redaction(&self) -> Redaction {
        Redaction(self.config.tables.keys().flat_map(|namespace| self.shaping(namespace).redaction.0).collect())
    }

    pub(crate) fn wants(&self, namespace: &Namespace) -> bool {
        self.config.tables.get(namespace).is_none_or(|table| !table.ignore)
            && self.reactor.as_ref().is_none_or(|reactor| reactor.handles(namespace))
    }

    /// Whether SQL rows land in typed columns. Bases and reshaped rows are documents.
    pub(crate) fn has_columns(&self) -> bool {
        self.reactor.is_none() && self.reshape.is_none()
    }
}
