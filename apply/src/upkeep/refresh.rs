//! Writes stored documents again when the settings have gained a column or a hidden field.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use deltaline_envelope::{Body, Stamp};

use super::Upkeep;
use crate::Error;
use crate::tables::Target;

/// The entry that holds the settings which every row has been written under.
pub(crate) const SHAPE: &str = "shape";

impl Upkeep {
    /// Says whether this worker's settings are those that the table is written under. A worker of another pipeline has
    /// none for it, and would store hidden fields or remove soft-deleted rows if it mended or swept it.
    pub(super) async fn refresh(&self, target: &Arc<Target>) -> Result<bool, Error> {
        let (store, table, wanted) = (&self.context.store, target.table(), target.shaping.fingerprint());
        let stored = store.load_one::<Vec<String>>(&table, SHAPE).await?;
        if stored.value == wanted {
            return Ok(true);
        } else if wanted.is_empty() && !target.is_fed.load(Ordering::Relaxed) {
            return Ok(!table.key.is_empty());
        }
        let added = Vec::from_iter(wanted.iter().filter(|setting| !stored.value.contains(setting)));
        if !table.key.is_empty() {
            // A sink lists only the rows of documents.
            for setting in added {
                tracing::warn!(
                    table = target.name,
                    setting,
                    "if the table had rows before this setting, those of a SQL source stay as they are until a new snapshot"
                );
            }
        } else if !added.is_empty() {
            tracing::info!(table = target.name, "applying new columns and hidden fields to the stored rows");
            self.rewrite(target, |_| Some((Stamp::default(), Body::Refresh))).await?;
        }
        for setting in stored.value.iter().filter(|setting| !wanted.contains(setting)) {
            tracing::warn!(
                table = target.name,
                setting,
                "a setting is gone; stored rows keep its effect until a new snapshot"
            );
        }
        store.save(&table, vec![stored.replace(SHAPE.into(), wanted).0]).await.map(|_| true)
    }
}
