//! Reads the MongoDB connector's envelope, in every capture mode, and ours.

use super::envelope::Envelope;
use super::fields::Fields;
use super::{DecodeError, Decoded, Options, Reading, fingerprint, signal};
use crate::json::plain::{copy_object, push_verbatim};
use crate::json::reader::{Raw, Reader};
use crate::json::tree::{Json, Member, with_members};
use crate::json::typed::member;
use crate::json::written;
use crate::{Body, Change, Delta, Details, Document, Key, Namespace, Omission, Op, Record};

pub(super) fn read<'a>(
    record: &Record,
    sent_key: Option<Fields<'_>>,
    envelope: &Envelope<'_>,
    namespace: Namespace,
    options: &Options,
) -> Result<Decoded<'a>, DecodeError> {
    let (op, stamp, source_ms) = (envelope.op()?, envelope.stamp(record), envelope.source.ts_ms.unwrap_or_default());
    let key = key(sent_key, envelope, &namespace, options)?;
    let mut change = Change { id: key.id()?, key, stamp, op, source_ms, body: Body::Lost, details: None };
    if options.details {
        // A lookup's `after` can differ from one replay to the next.
        let content = match &envelope.description {
            Some(description) => description.fingerprint(),
            None => fingerprint(envelope.raw_after().map(|after| after.get().as_bytes())),
        };
        change.details = Some(Box::new(envelope.details(&stamp, content)));
    }
    if let Some(shard_key) = &envelope.source.shard_key {
        change.details.get_or_insert_default().shard_key = Some(plain(shard_key, "shard key")?.document);
    }
    let details = change.details.as_deref_mut().filter(|_| options.details);
    let damage = body(envelope, op, options, details).map(|body| change.body = body).err();
    if stamp.stock.is_some()
        && let Some(notice) = signal::of_document(&namespace, &change)
    {
        return Ok(Decoded::Notice(notice));
    }
    let omission = envelope.source.omission.as_deref().and_then(Omission::read);
    Ok(Decoded::Change(namespace, Reading { change, damage, omission }))
}

/// The key stands in our `source`, in Debezium's record key, or failing those in the document.
fn key(
    sent: Option<Fields<'_>>,
    envelope: &Envelope<'_>,
    namespace: &Namespace,
    options: &Options,
) -> Result<Key, DecodeError> {
    if let Some(ours) = &envelope.source.document_key {
        return Ok(Key::from_stored(ours));
    }
    if let Some(id) = sent.and_then(|fields| fields.get("id").or(fields.get("_id"))) {
        return Ok(Key::of_id(&id.text()));
    }
    let in_document = |members: &[Member<'_>]| {
        let mut out = Vec::new();
        match (member(members, "_id"), options.key_of(namespace)) {
            (Some(id), _) => push_verbatim(&mut out, id),
            (None, [only]) => push_verbatim(&mut out, member(members, only).filter(|value| **value != Json::Null)?),
            (None, _) => return None,
        }
        Some(Key::of_id(written(&out)))
    };
    let mut images = [envelope.raw_after(), envelope.before].into_iter().flatten().map(Raw::text);
    images.find_map(|image| with_members(&image, in_document).ok()?).ok_or(DecodeError::NoKey)
}

fn body(
    envelope: &Envelope<'_>,
    op: Op,
    options: &Options,
    details: Option<&mut Details>,
) -> Result<Body, DecodeError> {
    let paths = envelope.source.disambiguated_paths.as_deref();
    let delta = || envelope.description.as_ref().map(|description| Delta::decode(description, paths)).transpose();
    // Beside an exact position, a document from a later time would be no state of the row at all.
    let sent = envelope.after.as_ref().filter(|_| op != Op::Delete && !envelope.source.lookup);
    let after = sent.map(|after| plain(&after.text, "document in `after`")).transpose()?;
    if let Some(details) = details {
        details.before = envelope
            .before
            .map(|before| plain(&before.text(), "document in `before`"))
            .transpose()?
            .map(|it| it.document);
        details.delta = if after.is_some() { delta()? } else { None };
    }
    match (op, after) {
        (Op::Delete, _) => Ok(Body::Delete),
        (Op::Read | Op::Create, after) => {
            after.map(|after| Body::Image(after.document)).ok_or(DecodeError::Missing("`after`"))
        }
        (Op::Update, Some(Plain { document, has_id: true }))
            if envelope.description.is_some() && envelope.source.document_key.is_none() =>
        {
            Ok(Body::Lookup(document))
        }
        (Op::Update, Some(Plain { document, has_id: true })) => Ok(Body::Image(document)),
        (Op::Update, _) => match (delta()?, sent) {
            (Some(delta), _) => Ok(Body::Delta(delta)),
            (None, Some(changed)) if options.partial_after => Delta::of_fields(&changed.text).map(Body::Delta),
            (None, Some(_)) => Err(DecodeError::PartialAfter),
            (None, None) => Err(DecodeError::Missing("`after` and no `updateDescription`")),
        },
    }
}

struct Plain {
    document: Document,
    has_id: bool,
}

fn plain(extended: &str, part: &'static str) -> Result<Plain, DecodeError> {
    let (mut out, mut has_id) = (Vec::with_capacity(extended.len() + 256), false);
    let copied =
        Reader::extended(extended).whole(|reader| copy_object(&mut out, reader, |name| has_id |= name == "_id"));
    copied.map_err(|error| DecodeError::json(part, &error))?;
    Ok(Plain { document: Document::from_stored(written(&out)), has_id })
}
