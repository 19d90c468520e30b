//! Writes a change as Debezium's MongoDB envelope, straight from raw BSON.

use std::borrow::Cow;
use std::ops::Range;

use crate::bson::extended::{Flavour, Writer};
use crate::bson::{Doc, Element, Malformed};
use crate::field_edits::FieldEditor;
use crate::json::plain::{push_list, quoted};
use crate::json::{push_escaped, push_integer, push_string, written};
use crate::key::{id_of, push_key};
use crate::{FieldEdit, Id, Key, Lane, Namespace, Omission, Position};

/// A change or a snapshot read, borrowed from a server's reply.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// What happened.
    pub operation: Operation<'a>,
    /// The document's `_id`.
    pub id: Element<'a>,
    /// Where it stands in the oplog.
    pub position: Position,
    /// The server's clock at the change, in milliseconds. MongoDB sends it from 6.0.
    pub wall_time: Option<i64>,
    /// The transaction that it belongs to.
    pub transaction: Option<Transaction<'a>>,
    /// The document before the change, if its pre-image was asked for.
    pub before: Option<Doc<'a>>,
    /// The document after an [`Operation::Update`], from a lookup or a post-image.
    pub after: Option<Doc<'a>>,
    /// Whether `after` comes from a lookup, and so may be later than the change.
    pub looked_up: bool,
    /// The fields of a sharded collection's shard key. An `_id` among them is ignored.
    pub shard_key: Option<Doc<'a>>,
}

impl<'a> Event<'a> {
    /// An event with no wall time, transaction, images or shard key.
    pub fn new(operation: Operation<'a>, id: Element<'a>, position: Position) -> Self {
        Self {
            operation,
            id,
            position,
            wall_time: None,
            transaction: None,
            before: None,
            after: None,
            looked_up: false,
            shard_key: None,
        }
    }
}

/// What happened to a document.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    /// A snapshot found it.
    Read(Doc<'a>),
    /// It was inserted.
    Insert(Doc<'a>),
    /// It was replaced.
    Replace(Doc<'a>),
    /// It was updated as this `updateDescription` says.
    Update(Doc<'a>),
    /// It was deleted, or a snapshot read did not find it.
    Delete,
}

/// A MongoDB transaction.
#[derive(Clone, Copy)]
pub struct Transaction<'a> {
    /// The `lsid`.
    pub session: Doc<'a>,
    /// The `txnNumber`.
    pub number: i64,
}

/// Where an [`Encoder`] put one event in its output.
pub struct Encoded {
    /// The document's id.
    pub id: Id,
    /// The document's lane.
    pub lane: Lane,
    /// Debezium's key.
    pub key: Range<usize>,
    /// The envelope.
    pub value: Range<usize>,
    /// How many strings held invalid UTF-8, which became U+FFFD.
    pub replaced: u64,
    /// The transaction that it belongs to.
    pub transaction: Option<InTransaction>,
    /// Its `source.ts_ms`.
    pub millis: i64,
    /// A rename whose new name the document has already. The envelope then has that name twice, and is not fit to send.
    pub clash: Option<Box<FieldEdit>>,
}

/// An envelope's transaction.
#[derive(Clone)]
pub struct InTransaction {
    /// Where the output has `source.lsid`, a JSON string with its quotes.
    pub session: Range<usize>,
    /// The `txnNumber`.
    pub number: i64,
}

/// How an [`Encoder`] departs from Deltaline's own envelopes.
#[derive(Clone, Debug, Default)]
pub struct Style {
    /// Spell keys and documents byte for byte as Debezium does, which takes longer.
    pub verbatim: bool,
    /// The fields to leave out or rename, in this order.
    pub edits: Vec<FieldEdit>,
    /// The values of `op` that are not to be sent.
    pub skipped: Vec<u8>,
    /// What the producer leaves out, for records that have no header to say it.
    pub omission: Option<Omission>,
}

impl Operation<'_> {
    /// The envelope's `op`.
    pub fn letter(self) -> u8 {
        match self {
            Self::Read(_) => b'r',
            Self::Insert(_) => b'c',
            Self::Replace(_) | Self::Update(_) => b'u',
            Self::Delete => b'd',
        }
    }
}

/// Writes the envelopes of one collection.
#[derive(Clone)]
pub struct Encoder {
    /// `source`, up to its `ts_ms`.
    source_head: Vec<u8>,
    db: Vec<u8>,
    collection: Vec<u8>,
    exact_paths: bool,
    verbatim: bool,
    skipped: Vec<u8>,
    omission: Option<Omission>,
    editor: FieldEditor,
    key: Vec<u8>,
    /// Holds JSON that goes into the envelope as a string.
    scratch: Vec<u8>,
}

const SCRATCH_KEPT_BYTES: usize = 1 << 20;

impl Encoder {
    /// `name` is Debezium's `topic.prefix`. `exact_paths` says that the server reports `disambiguatedPaths`.
    pub fn new(name: &str, namespace: &Namespace, exact_paths: bool) -> Self {
        let json = |text| json_escape_simd::escape(text).into_bytes();
        let version = concat!("deltaline-", env!("CARGO_PKG_VERSION"));
        let head = format!(r#","source":{{"version":"{version}","connector":"mongodb","name":"#);
        Self {
            source_head: [head.as_bytes(), &json(name), br#","ts_ms":"#].concat(),
            db: json(namespace.db()),
            collection: json(namespace.collection()),
            exact_paths,
            verbatim: false,
            skipped: Vec::new(),
            omission: None,
            editor: FieldEditor::default(),
            key: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// The same encoder, in another style.
    #[must_use]
    pub fn styled(self, Style { verbatim, edits, skipped, omission }: Style) -> Self {
        Self { verbatim, skipped, omission, editor: FieldEditor { edits, clash: None }, ..self }
    }

    /// Whether its [`Style`] says that this event is not to be sent.
    pub fn skips(&self, event: &Event<'_>) -> bool {
        self.skipped.contains(&event.operation.letter())
    }

    /// The lane of the document that has this `_id`.
    pub fn lane(&mut self, id: Element<'_>) -> Result<Lane, Malformed> {
        self.identify(id).map(|id| Lane::of(&id))
    }

    /// Leaves the document's key in `self.key`.
    fn identify(&mut self, id: Element<'_>) -> Result<Id, Malformed> {
        self.key.clear();
        push_key(&mut self.key, id)?;
        id_of(written(&self.key)).map_err(|_| Malformed)
    }

    /// Appends the event's key and envelope to `out`. `now` is in milliseconds since 1970.
    pub fn encode(&mut self, event: &Event<'_>, now: i64, out: &mut Vec<u8>) -> Result<Encoded, Malformed> {
        let id = self.identify(event.id)?;

        let key_start = out.len();
        out.extend_from_slice(br#"{"id":"#);
        if self.verbatim {
            self.embed_with(Flavour::Relaxed, out, |writer| writer.value(event.id.value))?;
        } else {
            push_string(out, written(&self.key[Key::PREFIX.len()..self.key.len() - 1]));
        }
        out.push(b'}');

        let value_start = out.len();
        out.extend_from_slice(br#"{"before":"#);
        let mut replaced = self.image(event.before, out)?;
        out.extend_from_slice(br#","after":"#);
        let mut paths = None;
        replaced += match event.operation {
            Operation::Read(doc) | Operation::Insert(doc) | Operation::Replace(doc) => {
                let replaced = self.image(Some(doc), out)?;
                out.extend_from_slice(br#","updateDescription":null"#);
                replaced
            }
            Operation::Update(description) => {
                let description = Description::read(description, &self.editor)?;
                paths = self.exact_paths.then_some(description.disambiguated);
                self.image(event.after, out)? + self.description(&description, out)?
            }
            Operation::Delete => {
                out.extend_from_slice(br#"null,"updateDescription":null"#);
                0
            }
        };
        let (millis, transaction) = self.source(event, now, out)?;
        out.extend_from_slice(br#","disambiguatedPaths":"#);
        match paths {
            Some(Some(paths)) => _ = self.embed_edited(paths, FieldEditor::disambiguated, Flavour::Relaxed, out)?,
            Some(None) => out.extend_from_slice(br#""{}""#),
            None => out.extend_from_slice(b"null"),
        }
        if event.looked_up {
            out.extend_from_slice(br#","lookup":true"#);
        }
        if let Some(shard_key) = event.shard_key {
            self.shard_key(shard_key, out)?;
        }
        if let Some(omission) = self.omission {
            out.extend_from_slice(br#","omission":"#);
            quoted(out, |out| omission.write(out));
        }
        out.extend_from_slice(br#"},"op":""#);
        out.push(event.operation.letter());
        out.extend_from_slice(br#"","ts_ms":"#);
        push_integer(out, now);
        out.extend_from_slice(br#","transaction":null}"#);
        let (key, value, clash) =
            (key_start..value_start, value_start..out.len(), self.editor.clash.take().map(Box::new));
        Ok(Encoded { lane: Lane::of(&id), id, key, value, replaced, transaction, millis, clash })
    }

    fn image(&mut self, image: Option<Doc<'_>>, out: &mut Vec<u8>) -> Result<u64, Malformed> {
        let Some(image) = image else {
            out.extend_from_slice(b"null");
            return Ok(0);
        };
        self.embed_edited(image, FieldEditor::document, Flavour::Legacy, out)
    }

    fn shard_key(&mut self, fields: Doc<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let mut kept = Vec::new();
        for field in fields.elements() {
            let field = field?;
            if field.name != b"_id" {
                kept.extend_from_slice(field.raw);
            }
        }
        if !kept.is_empty() {
            out.extend_from_slice(br#","shardKey":"#);
            self.embed_edited(Doc::new(&Doc::assemble(&kept))?, FieldEditor::by_path, Flavour::Legacy, out)?;
        }
        Ok(())
    }

    fn embed_edited(
        &mut self,
        doc: Doc<'_>,
        edit: fn(&mut FieldEditor, Doc<'_>) -> Result<Vec<u8>, Malformed>,
        flavour: Flavour,
        out: &mut Vec<u8>,
    ) -> Result<u64, Malformed> {
        if self.editor.edits.is_empty() {
            return self.embed(doc, flavour, out);
        }
        let edited = edit(&mut self.editor, doc)?;
        self.embed(Doc::new(&edited)?, flavour, out)
    }

    fn embed(&mut self, doc: Doc<'_>, flavour: Flavour, out: &mut Vec<u8>) -> Result<u64, Malformed> {
        self.embed_with(flavour, out, |writer| writer.document(doc))
    }

    /// Appends Extended JSON as a string, and gives the number of replaced strings.
    fn embed_with(
        &mut self,
        flavour: Flavour,
        out: &mut Vec<u8>,
        write: impl FnOnce(&mut Writer<'_>) -> Result<(), Malformed>,
    ) -> Result<u64, Malformed> {
        self.scratch.clear();
        let mut writer = Writer::new(&mut self.scratch, flavour);
        writer.verbatim = self.verbatim;
        write(&mut writer)?;
        let replaced = writer.replaced;
        push_escaped(out, &self.scratch);
        if self.scratch.capacity() > SCRATCH_KEPT_BYTES {
            self.scratch = Vec::new();
        }
        Ok(replaced)
    }

    fn description(&mut self, description: &Description<'_>, out: &mut Vec<u8>) -> Result<u64, Malformed> {
        out.extend_from_slice(br#","updateDescription":{"removedFields":"#);
        push_list_or_null(out, &description.removed, |out, path| _ = push_escaped(out, path));
        out.extend_from_slice(br#","updatedFields":"#);
        let replaced = self.embed_edited(description.updated, FieldEditor::by_path, Flavour::Spaced, out)?;
        out.extend_from_slice(br#","truncatedArrays":"#);
        push_list_or_null(out, &description.truncated, |out, (path, size)| {
            out.extend_from_slice(br#"{"field":"#);
            push_escaped(out, path);
            out.extend_from_slice(br#","size":"#);
            push_integer(out, *size);
            out.push(b'}');
        });
        out.push(b'}');
        Ok(replaced)
    }

    /// Appends `source`, up to and including our `position`. Gives its `ts_ms` and its transaction.
    fn source(
        &mut self,
        event: &Event<'_>,
        now: i64,
        out: &mut Vec<u8>,
    ) -> Result<(i64, Option<InTransaction>), Malformed> {
        let time = event.position.time();
        let read = event.position == Position::of_read(time);
        let millis = if read { now } else { event.wall_time.unwrap_or(i64::from(time.seconds) * 1000) };
        let mut digits = itoa::Buffer::new();
        let millis_text = digits.format(millis.max(1)).as_bytes();

        out.extend_from_slice(&self.source_head);
        out.extend_from_slice(millis_text);
        out.extend_from_slice(if read { br#","snapshot":"true","db":"# } else { br#","snapshot":"false","db":"# });
        out.extend_from_slice(&self.db);
        out.extend_from_slice(br#","sequence":null,"ts_us":"#);
        out.extend_from_slice(millis_text);
        out.extend_from_slice(br#"000,"ts_ns":"#);
        out.extend_from_slice(millis_text);
        out.extend_from_slice(br#"000000,"collection":"#);
        out.extend_from_slice(&self.collection);
        out.extend_from_slice(br#","ord":"#);
        push_integer(out, if read { -1 } else { i64::from(time.increment) });
        let mut placed = None;
        match event.transaction {
            Some(transaction) => {
                out.extend_from_slice(br#","lsid":"#);
                let start = out.len();
                self.embed(transaction.session, Flavour::Legacy, out)?;
                placed = Some(InTransaction { session: start..out.len(), number: transaction.number });
                out.extend_from_slice(br#","txnNumber":"#);
                push_integer(out, transaction.number);
            }
            None => out.extend_from_slice(br#","lsid":null,"txnNumber":null"#),
        }
        out.extend_from_slice(br#","wallTime":"#);
        out.extend_from_slice(if event.wall_time.is_some() { millis_text } else { b"null" });
        out.extend_from_slice(br#","documentKey":"#);
        push_escaped(out, &self.key);
        out.extend_from_slice(br#","position":""#);
        event.position.write(out);
        out.push(b'"');
        Ok((millis, placed))
    }
}

/// The parts of an `updateDescription`.
struct Description<'a> {
    updated: Doc<'a>,
    removed: Vec<Cow<'a, [u8]>>,
    truncated: Vec<(Cow<'a, [u8]>, i64)>,
    disambiguated: Option<Doc<'a>>,
}

impl<'a> Description<'a> {
    fn read(description: Doc<'a>, editor: &FieldEditor) -> Result<Self, Malformed> {
        let (mut updated, mut disambiguated, mut removed, mut truncated) = (None, None, Vec::new(), Vec::new());
        for element in description.elements() {
            let Element { name, value, .. } = element?;
            match name {
                b"updatedFields" => updated = Some(value.doc()?),
                b"disambiguatedPaths" => disambiguated = Some(value.doc()?),
                b"removedFields" => {
                    for path in value.doc()?.elements() {
                        removed.extend(editor.path(path?.value.text()?));
                    }
                }
                b"truncatedArrays" => {
                    for entry in value.doc()?.elements() {
                        let entry = entry?.value.doc()?;
                        let get = |name| entry.get(name)?.ok_or(Malformed);
                        truncated.extend(editor.path(get("field")?.text()?).zip(Some(get("newSize")?.integer()?)));
                    }
                }
                _ => {}
            }
        }
        let disambiguated = disambiguated.filter(|paths| !paths.raw_elements().is_empty());
        Ok(Self { updated: updated.ok_or(Malformed)?, removed, truncated, disambiguated })
    }
}

/// Debezium writes an empty list as null.
fn push_list_or_null<T>(out: &mut Vec<u8>, items: &[T], push_item: impl FnMut(&mut Vec<u8>, &T)) {
    if items.is_empty() {
        out.extend_from_slice(b"null");
    } else {
        push_list(out, *b"[]", items, push_item);
    }
}
