//! Decides what is sent for one change: whether at all, as which operation, and with which images.

use deltaline_envelope::{Event, Operation};

use super::{CollectionIndex, Sequencer};
use crate::source::event::Marks;
use crate::{After, Error, Images, Split};

impl Sequencer {
    pub(super) fn change(
        &mut self,
        index: CollectionIndex,
        change: &Event<'_>,
        marks: Marks,
        now: i64,
    ) -> Result<(), Error> {
        let (captured, config) = (&mut self.collections[index], &self.config);
        if config.split != Split::WHOLE && !config.split.owns(captured.encoder.lane(change.id)?) {
            return Ok(());
        } else if config.filter.is_none() && config.images == Images::default() {
            return Ok(self.pending.push(index, &mut captured.encoder, change, now)?);
        }
        let mut change = *change;
        if config.filter.is_some() {
            let lost = || Error::ImageLost(captured.namespace.clone());
            change.operation = match (change.operation, marks.matches.ok_or_else(lost)?, marks.matched) {
                (_, false, Some(false)) => return Ok(()),
                (_, false, _) => Operation::Delete,
                (Operation::Replace(document), true, Some(false)) => Operation::Insert(document),
                (Operation::Update(_), true, Some(false) | None) => Operation::Insert(change.after.ok_or_else(lost)?),
                (operation, true, _) => operation,
            };
        }
        let Images { before, after } = config.images;
        let is_update = matches!(change.operation, Operation::Update(_));
        let wants_before = before && !matches!(change.operation, Operation::Insert(_));
        let wants_after = is_update && after == After::PostImage;
        change.before = change.before.filter(|_| wants_before);
        change.after = change.after.filter(|_| is_update && after != After::Delta);
        change.looked_up = after == After::Lookup && change.after.is_some();

        let missed = wants_before && change.before.is_none() || wants_after && change.after.is_none();
        if missed || captured.image_missed && (wants_before || wants_after) {
            if missed && !captured.image_missed {
                tracing::error!(collection = %captured.namespace, "a change came without its image, and is sent so");
            }
            captured.image_missed = missed;
            self.status.send_modify(|status| {
                let status = status.of(&captured.namespace);
                (status.image_missed, status.missing_images) = (missed, status.missing_images + u64::from(missed));
            });
        }
        Ok(self.pending.push(index, &mut captured.encoder, &change, now)?)
    }
}
