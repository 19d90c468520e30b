//! Puts together an envelope that came in parts.
//!
//! Pub/Sub withholds a lane's next messages until the last are acknowledged, so earlier parts wait in the sink.

use std::collections::BTreeMap;

use bytes::Bytes;
use deltaline_envelope::{Header, Kind, Lane, MAX_ENVELOPE_BYTES, MessageId};

use crate::Error;
use crate::context::Context;
use crate::route::{Content, Item};
use crate::sink::{Entry, EntryWrite};
use crate::tables::Target;

pub(super) fn entry_name(lane: Lane, id: MessageId) -> String {
    format!("part/{:03}/{id}", lane.0)
}

/// The write that keeps a part until the last has come.
pub(super) fn keep(item: &Item, header: &Header) -> EntryWrite {
    let value = String::from_utf8_lossy(&item.record.value).into_owned();
    EntryWrite { entry: Entry { name: entry_name(item.lane, header.id), revision: 1, value }, replaces: None }
}

/// A part cannot be searched for hidden fields, so one that may hold some is never stored.
pub(super) fn may_be_stored(target: &Target) -> bool {
    target.shaping.redaction.0.is_empty()
}

/// The parts that may not be stored: those of the latest envelope on each lane. If the worker ends before the last
/// has come, that is a break.
#[derive(Default)]
pub(super) struct Parts(BTreeMap<(Lane, MessageId), Bytes>);

impl Parts {
    /// If the item is a last part, makes it the whole envelope.
    pub(super) async fn assemble(&mut self, context: &Context, target: &Target, item: &mut Item) -> Result<(), Error> {
        let (Content::Part, &Some(Header { kind: Kind::Part { index, of }, id, .. })) = (&item.content, &item.header)
        else {
            return Ok(());
        };
        let earlier =
            (1..u64::from(index)).rev().map(|back| MessageId { number: id.number.saturating_sub(back), ..id });
        self.0.retain(|&(lane, kept), _| lane != item.lane || earlier.clone().any(|id| id == kept));
        if index < of {
            self.0.extend((!may_be_stored(target)).then(|| ((item.lane, id), item.record.value.clone())));
            return Ok(());
        }
        let mut whole = Vec::new();
        for id in earlier {
            let part = match self.0.remove(&(item.lane, id)) {
                None => context
                    .store
                    .entries(&target.table(), &[entry_name(item.lane, id)])
                    .await?
                    .pop()
                    .flatten()
                    .map(|it| it.value.into()),
                kept => kept,
            };
            match part {
                Some(part) if whole.len() <= MAX_ENVELOPE_BYTES => whole.extend_from_slice(&part),
                _ => {
                    item.content =
                        Content::Dead { reason: "its earlier parts are missing, or too large".into(), lost: None };
                    return Ok(());
                }
            }
        }
        whole.extend_from_slice(&item.record.value);
        item.record.value = whole.into();
        item.set_content(target, Content::decode(&mut context.decoder(), &item.record, item.lane));
        Ok(())
    }
}
