//! The recordings whose events cannot give the source's final state.

use anyhow::{Context, ensure};

use super::case::Case;
use super::declare::Declared;
use super::{COMPLAINTS, Workers, comparison, deliver};
use crate::rig::{Result, Store};

const MANUAL: &str = include_str!("../../../docs/debezium.md");

/// Each case, what the sink says of it if it can tell, and the cure that the manual must name.
const LIMITS: [(&str, Option<&str>, &str); 9] = [
    ("mongo-dotted-field-names-delta", Some("incomplete row"), "capture.mode=change_streams_update_full"),
    ("mongo-drop-rename", Some("incomplete row"), "deleteMany"),
    ("mongo-incremental-snapshot-race", Some("incomplete row"), "capture.mode=change_streams_update_full"),
    ("pg-deferrable-key", Some("incomplete row"), "NOT DEFERRABLE"),
    ("pg-null-with-default", None, "replace.null.with.default=false"),
    ("pg-outbox", Some("outbox message"), "EventRouter"),
    ("pg-outbox-expanded", Some("outbox message"), "EventRouter"),
    ("pg-truncate-skipped-by-default", None, "skipped.operations=none"),
    ("pg-types-edge", Some("date that does not exist"), "decimal.handling.mode=string"),
];

#[tokio::test]
async fn are_detected_or_have_their_cure_in_the_manual() -> Result<()> {
    for case in Case::all()?.into_iter().filter(|case| !case.is_reconstructible) {
        let (name, store) = (case.name.clone(), Store::sqlite()?);
        let (_, complaint, cure) = LIMITS.iter().find(|it| it.0 == name).context(format!("{name} is not listed"))?;
        let stages = [case.events.clone(), Vec::new(), Vec::new()];
        deliver(std::slice::from_ref(&case), &stages, Declared::InConfig, Workers::One, &store).await?;

        ensure!(!comparison::differences(&case, &store).await?.is_empty(), "{name} ends equal to its source");
        let complaints = store.texts(COMPLAINTS).await?;
        let is_as_listed =
            complaint.map_or(complaints.is_empty(), |part| complaints.iter().any(|it| it.contains(part)));
        ensure!(is_as_listed, "{name} should give {complaint:?}, and gave {complaints:?}");
        ensure!(MANUAL.contains(cure), "the manual lacks {cure:?}, the cure of {name}");
    }
    Ok(())
}
