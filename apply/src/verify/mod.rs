//! Compares a table with its collection while both are written to, and mends it.
//!
//! `scan` reads the source in chunks and looks each document's row up; its `census` of ids then shows where the sink has
//! rows that the source lacks. A row that differs is only a suspect, since its change may be on the way: `settle` looks
//! again until it is right, or the pipeline has come to rest. `repair` has the writers fetch it, like any incomplete row.

pub(crate) mod background;
mod census;
mod comparison;
mod ledger;
mod pace;
mod repair;
mod report;
mod scan;
mod settle;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use deltaline_envelope::Namespace;

pub use background::Schedule;
use comparison::Comparison;
pub use report::{Difference, Finding, Progress, Report, Verification};

use crate::errand::Errand;
use crate::{Error, Worker};

/// How a comparison is made. The defaults compare everything, as fast as possible, and change nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Whether to write again what is wrong, and to make broken lanes whole.
    pub repair: bool,
    /// Compare only about so many documents, chosen at random.
    pub sample: Option<NonZeroU32>,
    /// The most documents to compare in a second.
    pub rate: Option<NonZeroU32>,
    /// For how long the sink must have taken in nothing older than a difference before that is reported.
    pub settle: Duration,
    /// For how long to wait for a sink that is still catching up. The rows that differ then are unsettled.
    pub patience: Duration,
    /// How many findings a report lists. It counts all.
    pub listed: usize,
}

impl Default for Options {
    fn default() -> Self {
        let (settle, patience) = (Duration::from_secs(10), Duration::from_secs(300));
        Self { repair: false, sample: None, rate: None, settle, patience, listed: 100 }
    }
}

impl Worker {
    /// Compares each collection with its table, in bounded memory, beside any workers that run. It needs
    /// [`Worker::with_source`], and the settings that the tables are written under. [`Worker::status`] shows its progress.
    pub async fn verify(self, collections: &[Namespace], options: &Options) -> Result<Vec<Report>, Error> {
        self.run_errand(|mut errand: Errand| async move {
            // A mistake in the last name should not wait for the first collection.
            for namespace in collections {
                comparison::survey(&errand.context, namespace, options).await?;
            }
            let mut reports = Vec::new();
            for namespace in collections {
                let target = match options.repair {
                    true => Some(errand.tables.for_document(namespace, None).await?.0),
                    false => None,
                };
                let writers = target.clone().map(|target| (errand.writers.clone(), target));
                let report = Comparison::run(Arc::clone(&errand.context), namespace, writers, options).await?;
                if let Some(target) = target {
                    background::supersede(&errand.context, &target, &report).await?;
                }
                reports.push(report);
            }
            Ok(reports)
        })
        .await
    }
}
