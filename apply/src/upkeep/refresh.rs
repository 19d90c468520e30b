//! Writes stored documents again when the settings have gained a column or a hidden field.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use deltaline_envelope::{Body, Stamp};

use super::Upkeep;
use crate::Error;
use crate::tables::Target;

/// The entry that holds the settings which every row has been written under.
const SHAPE: &str = "shape";

impl Upkeep {
    pub(super) async fn refresh(&self, target: &Arc<Target>) -> Result<(), Error> {
        let (store, table, wanted) = (&self.context.store, target.table(), target.shaping.fingerprint());
        // A worker of another pipeline has no settings for this table, which is not the same as empty ones.
        if !table.key.is_empty() || wanted.is_empty() && !target.is_fed.load(Ordering::Relaxed) {
            return Ok(());
        }
        let stored = store.load_one::<Vec<String>>(&table, SHAPE).await?;
        if wanted.iter().any(|setting| !stored.value.contains(setting)) {
            tracing::info!(table = target.name, "applying new columns and hidden fields to the stored rows");
            self.rewrite(target, |_| Some((Stamp::default(), Body::Refresh))).await?;
        }
        if stored.value != wanted {
            store.save(&table, vec![stored.replace(SHAPE.into(), wanted).0]).await?;
        }
        Ok(())
    }
}
