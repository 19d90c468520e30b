//! Reads the MongoDB connector's envelope, in every capture mode, and ours.

use serde_json::value::RawValue;

use super::envelope::Envelope;
use super::fields::Fields;
use super::{DecodeError, Decoded, Options, Reading, fingerprint, signal};
use crate::json::plain::{push_object, push_plain, push_verbatim};
use crate::json::tree::{Json, Member, with_members};
use crate::json::typed::member;
use crate::json::{text_of, written};
use crate::{Body, Change, Delta, Details, Document, Key, Namespace, Op, Record};

pub(super) fn read<'a>(
    record: &Record,
    envelope: &Envelope<'_>,
    options: &Options,
) -> Result<Decoded<'a>, DecodeError> {
    let (namespace, op, stamp) = (envelope.namespace(record)?, envelope.op()?, envelope.stamp(record));
    let key = key(record, envelope, &namespace, options)?;
    let mut change = Change { id: key.id()?, key, stamp, op, body: Body::Lost, details: None };
    if options.details {
        // A lookup's `after` can differ from one replay to the next.
        let content = match &envelope.description {
            Some(description) => description.fingerprint(),
            None => fingerprint(envelope.after.map(|after| after.get().as_bytes())),
        };
        change.details = Some(Box::new(envelope.details(&stamp, content)));
    }
    let damage = body(envelope, op, options, change.details.as_deref_mut()).map(|body| change.body = body).err();
    if stamp.stock.is_some()
        && let Some(notice) = signal::of_document(&namespace, &change)
    {
        return Ok(Decoded::Notice(notice));
    }
    Ok(Decoded::Change(namespace, Reading { change, damage }))
}

/// The key stands in our `source`, in Debezium's record key, or failing those in the document.
fn key(record: &Record, envelope: &Envelope<'_>, namespace: &Namespace, options: &Options) -> Result<Key, DecodeError> {
    if let Some(ours) = &envelope.source.document_key {
        return Ok(Key::from_stored(&ours.0));
    }
    let fields = record.key.as_deref().and_then(Fields::parse_unwrapped);
    if let Some(id) = fields.and_then(|fields| fields.get("id").or(fields.get("_id"))) {
        return Ok(Key::of_id(&text_of(id)));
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
    let mut images = [envelope.after, envelope.before].into_iter().flatten();
    images.find_map(|image| with_members(&text_of(image), in_document).ok()?).ok_or(DecodeError::NoKey)
}

fn body(
    envelope: &Envelope<'_>,
    op: Op,
    options: &Options,
    details: Option<&mut Details>,
) -> Result<Body, DecodeError> {
    let paths = envelope.source.disambiguated_paths.as_ref().map(|paths| paths.0.as_ref());
    let delta = || envelope.description.as_ref().map(|description| Delta::decode(description, paths)).transpose();
    let after =
        envelope.after.filter(|_| op != Op::Delete).map(|after| plain(after, "document in `after`")).transpose()?;
    if let Some(details) = details {
        details.before =
            envelope.before.map(|before| plain(before, "document in `before`")).transpose()?.map(|it| it.document);
        details.delta = if after.is_some() { delta()? } else { None };
    }
    match (op, after) {
        (Op::Delete, _) => Ok(Body::Delete),
        (Op::Read | Op::Create, after) => {
            after.map(|after| Body::Image(after.document)).ok_or(DecodeError::Missing("`after`"))
        }
        (Op::Update, Some(Plain { document, has_id: true })) if envelope.description.is_some() => {
            Ok(Body::Lookup(document))
        }
        (Op::Update, Some(Plain { document, has_id: true })) => Ok(Body::Image(document)),
        (Op::Update, after) => match (delta()?, after.and(envelope.after)) {
            (Some(delta), _) => Ok(Body::Delta(delta)),
            (None, Some(changed)) if options.partial_after => Delta::of_fields(&text_of(changed)).map(Body::Delta),
            (None, Some(_)) => Err(DecodeError::PartialAfter),
            (None, None) => Err(DecodeError::Missing("`after` and no `updateDescription`")),
        },
    }
}

struct Plain {
    document: Document,
    has_id: bool,
}

/// Debezium sends a document as a string of Extended JSON. People also paste it as an object.
fn plain(image: &RawValue, part: &'static str) -> Result<Plain, DecodeError> {
    let extended = text_of(image);
    let mut out = Vec::with_capacity(extended.len() + 256);
    let write = |members: &[Member<'_>]| {
        push_object(&mut out, members, push_plain);
        member(members, "_id").is_some()
    };
    let has_id = with_members(&extended, write).map_err(|error| DecodeError::json(part, &error))?;
    Ok(Plain { document: Document::from_stored(written(&out)), has_id })
}
