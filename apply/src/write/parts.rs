//! Puts together an envelope that came in parts.
//!
//! Pub/Sub withholds a lane's next messages until the last are acknowledged, so earlier parts wait in the sink.

use deltaline_envelope::{Header, Kind, Lane, MAX_ENVELOPE_BYTES, MessageId};

use crate::Error;
use crate::context::Context;
use crate::route::{Content, Item};
use crate::sink::{Entry, EntryWrite};

pub(super) fn entry_name(lane: Lane, id: MessageId) -> String {
    format!("part/{:03}/{id}", lane.0)
}

/// The write that keeps a part until the last has come.
pub(super) fn keep(item: &Item, header: &Header) -> EntryWrite {
    let value = String::from_utf8_lossy(&item.record.value).into_owned();
    EntryWrite { entry: Entry { name: entry_name(item.lane, header.id), revision: 1, value }, replaces: None }
}

/// If the item is a last part, makes it the whole envelope.
pub(super) async fn assemble(context: &Context, item: &mut Item) -> Result<(), Error> {
    let (Content::Part, Some(Header { kind: Kind::Part { index, of }, id, .. })) = (&item.content, &item.header) else {
        return Ok(());
    };
    if index < of {
        return Ok(());
    }
    let mut whole = Vec::new();
    for back in (1..u64::from(*of)).rev() {
        let name = entry_name(item.lane, MessageId { number: id.number.saturating_sub(back), ..*id });
        match context.store.entries(&item.target.table(), &[name]).await?.pop().flatten() {
            Some(part) if whole.len() <= MAX_ENVELOPE_BYTES => whole.extend(part.value.into_bytes()),
            _ => {
                item.content =
                    Content::Dead { reason: "its earlier parts are missing, or too large".into(), lost: None };
                return Ok(());
            }
        }
    }
    whole.extend_from_slice(&item.record.value);
    item.record.value = whole.into();
    item.set_content(Content::decode(&mut context.decoder(), &item.record, item.lane));
    Ok(())
}
