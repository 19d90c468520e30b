//! Recognises the rows of Debezium's signal and heartbeat tables, which arrive as ordinary changes.
//!
//! Their names are the user's choice, and a table called `signals` may hold real data. So a row is left out only if
//! its table is named after Debezium, or it has exactly the shape of a signal.

use super::fields::Fields;
use super::{Decoded, Notice, RowEvent};
use crate::{Body, Change, Namespace};

const TYPES: [&str; 6] = [
    "execute-snapshot",
    "stop-snapshot",
    "pause-snapshot",
    "resume-snapshot",
    "snapshot-window-open",
    "snapshot-window-close",
];

/// Signals are short, so nothing longer is looked into.
const LONGEST_SIGNAL: usize = 16 << 10;

pub(super) fn filter_row(event: RowEvent<'_>) -> Decoded<'_> {
    let id = event.key.0.first().map_or("", |(_, value)| value.get().trim_matches('"'));
    match recognise(&event.namespace, id, || Some(event.after.clone())) {
        Some(notice) => Decoded::Notice(notice),
        None => Decoded::Row(Box::new(event)),
    }
}

pub(super) fn of_document(namespace: &Namespace, change: &Change) -> Option<Notice> {
    recognise(namespace, change.id.as_str(), || match &change.body {
        Body::Image(document) if document.as_str().len() < LONGEST_SIGNAL && document.as_str().contains("snapshot") => {
            Fields::parse(document.as_str()).ok()
        }
        _ => None,
    })
}

fn recognise<'a>(namespace: &Namespace, id: &str, row: impl FnOnce() -> Option<Fields<'a>>) -> Option<Notice> {
    let name = namespace.collection().trim_start_matches('_');
    let starts_with = |prefix: &str| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    if starts_with("debezium_heartbeat") || starts_with("dbz_heartbeat") {
        return Some(Notice::Heartbeat);
    }
    // A window's row may be deleted again, and a delete has only its key: a UUID and "-open".
    let is_window = id.len() == 41 && id.ends_with("-open") && name.to_ascii_lowercase().contains("signal");
    let is_signal = |row: Fields<'_>| {
        row.0.iter().all(|(name, _)| matches!(name.as_ref(), "id" | "_id" | "type" | "data" | "payload"))
            && row.text("type").is_some_and(|kind| TYPES.contains(&kind.as_ref()))
    };
    (starts_with("debezium_signal") || starts_with("dbz_signal") || is_window || row().is_some_and(is_signal))
        .then_some(Notice::Signal)
}
