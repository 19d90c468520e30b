//! Reads a change to a row of a SQL table.

use std::borrow::Cow;
use std::sync::Arc;

use super::envelope::Envelope;
use super::fields::Fields;
use super::{DecodeError, Options, Reading, fingerprint};
use crate::column::toast::is_placeholder;
use crate::column::value::push_value;
use crate::json::plain::{push_list, push_read};
use crate::json::reader::Raw;
use crate::json::written;
use crate::{Body, Change, ColumnSpec, ColumnType, Details, Document, Id, Key, Move, Namespace, Op, Record, Stamp};

/// What the sink's table or the config says of each column, by name.
pub type Types = foldhash::HashMap<String, ColumnSpec>;

/// A change to a row, with its values still as Debezium wrote them.
pub struct RowEvent<'a> {
    /// `SCHEMA.TABLE`, or `DB.TABLE` where there are no schemas.
    pub namespace: Namespace,
    /// The database, where that is not part of the namespace.
    pub database: Option<Cow<'a, str>>,
    /// What the source did.
    pub op: Op,
    /// Its rank.
    pub stamp: Stamp,
    /// Whether deletes from this table come only as tombstones: it is flattened, and has no `__deleted`.
    pub deleted_by_tombstones: bool,
    /// Whether a column of Postgres's default precision is known to come in microseconds.
    pub from_postgres: bool,
    pub(super) key: Fields<'a>,
    /// Empty for a delete.
    pub(super) after: Fields<'a>,
    /// Only where it is the whole row.
    pub(super) before: Option<Fields<'a>>,
    pub(super) schema: Option<Arc<Types>>,
    pub(super) moved: Option<Move>,
    pub(super) details: Option<Details>,
}

pub(super) fn read<'a>(
    record: &'a Record,
    sent_key: Option<Fields<'a>>,
    envelope: &Envelope<'a>,
    namespace: Namespace,
    schema: Option<Arc<Types>>,
    options: &Options,
) -> Result<RowEvent<'a>, DecodeError> {
    let (op, stamp) = (envelope.op()?, envelope.stamp(record));
    let fields = |image: Option<Raw<'a>>, part| {
        image.map(|image| Fields::parse(image.get()).map_err(|error| DecodeError::json(part, &error))).transpose()
    };
    let after = fields(envelope.raw_after().filter(|_| op != Op::Delete), "row in `after`")?;
    let needs_before = options.details || after.is_none();
    let before = fields(envelope.before.filter(|_| needs_before), "row in `before`")?;
    let key = key(sent_key, after.as_ref().or(before.as_ref()), options.key_of(&namespace))?;
    if after.is_none() && op != Op::Delete {
        return Err(DecodeError::Missing("`after`"));
    }
    let from_postgres = envelope.is_postgres();
    // Only Postgres leaves columns out, so only there must the new key find the old one's values.
    let new_key = match op {
        Op::Delete if from_postgres => record.header("__debezium.newkey").and_then(Fields::parse_unwrapped),
        Op::Create if from_postgres => record.header("__debezium.oldkey").map(|_| key.clone()),
        _ => None,
    };
    let position = stamp.position.to_bytes();
    let content =
        || fingerprint([envelope.before, envelope.raw_after()].map(|image| image.map_or("", Raw::get).as_bytes()));
    Ok(RowEvent {
        database: envelope.source.db.clone().filter(|db| db != namespace.db()),
        moved: new_key.map(|key| {
            Move(fingerprint(key.0.iter().map(|(_, value)| value.get().as_bytes()).chain([&position[..]])) as u64)
        }),
        details: options.details.then(|| envelope.details(&stamp, content())),
        // Under Postgres's default replica identity a delete's `before` has nulls for all but the key.
        before: before.filter(|_| !(from_postgres && op == Op::Delete)),
        after: after.unwrap_or_default(),
        deleted_by_tombstones: false,
        namespace,
        op,
        stamp,
        from_postgres,
        key,
        schema,
    })
}

/// The record's key, or else the named fields of the row.
pub(super) fn key<'a>(
    sent: Option<Fields<'a>>,
    row: Option<&Fields<'a>>,
    names: &[String],
) -> Result<Fields<'a>, DecodeError> {
    let in_row = || {
        let field = |name: &String| row?.0.iter().find(|(candidate, _)| candidate == name).cloned();
        names.iter().map(field).collect::<Option<_>>().map(Fields)
    };
    let is_key = |key: &Fields<'_>| !key.0.is_empty() && key.0.iter().all(|(_, value)| value.get() != "null");
    sent.filter(is_key).or_else(|| in_row().filter(is_key)).ok_or(DecodeError::NoKey)
}

impl<'a> RowEvent<'a> {
    /// The delete that a tombstone stands for, in a table that is [`RowEvent::deleted_by_tombstones`].
    pub fn of_tombstone(record: &'a Record, options: &Options) -> Option<Self> {
        super::flattened::tombstone(record, options)
    }

    /// The names of the key's columns, and the type that each would be given.
    pub fn key_columns(&self, types: &Types) -> impl Iterator<Item = (&str, ColumnType)> {
        self.key.0.iter().map(|(name, value)| (name.as_ref(), self.column_type(name, value, types)))
    }

    /// The same for all columns. A delete has none.
    pub fn columns(&self, types: &Types) -> impl Iterator<Item = (&str, ColumnType)> {
        self.after.0.iter().map(|(name, value)| (name.as_ref(), self.column_type(name, value, types)))
    }

    /// Removes the excluded columns, and makes the masked ones text. Fails with a path that cannot be hidden: a
    /// column of the key, or a part of a column.
    pub fn hide(&mut self, redaction: &crate::Redaction) -> Result<(), String> {
        if redaction.0.is_empty() {
            return Ok(());
        } else if let Some(name) = self.key_names().find(|name| redaction.of_column(name).is_some()) {
            return Err(name.into());
        }
        let is_inside = |path: &str| {
            self.after.0.iter().any(|(name, _)| path.strip_prefix(&**name).is_some_and(|rest| rest.starts_with('.')))
        };
        if let Some((path, _)) = redaction.0.iter().find(|(path, _)| is_inside(path)) {
            return Err(path.clone());
        }
        let mask = Raw(crate::delta::redact::MASK);
        for row in self.before.iter_mut().chain([&mut self.after]) {
            row.0.retain(|(name, _)| redaction.of_column(name) != Some(crate::Hide::Exclude));
            row.0
                .iter_mut()
                .filter(|(name, _)| redaction.of_column(name).is_some())
                .for_each(|(_, value)| *value = mask);
        }
        if let Some(schema) = &mut self.schema {
            Arc::make_mut(schema).retain(|name, _| redaction.of_column(name).is_none());
        }
        Ok(())
    }

    /// The names of the key's columns.
    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.key.0.iter().map(|(name, _)| name.as_ref())
    }

    /// The name of each column, and whether the event says more of its type than that it exists.
    pub fn column_names(&self) -> impl ExactSizeIterator<Item = (&str, bool)> {
        self.after.0.iter().map(|(name, value)| (name.as_ref(), self.schema.is_some() || value.get() != "null"))
    }

    /// The change, with each value decoded by the schema if there is one, and otherwise by `types`.
    pub fn read(&mut self, types: &Types) -> Result<Reading, DecodeError> {
        let key = self.document(&self.key, types)?.0;
        let mut values = Vec::new();
        let mut outcome = Ok(());
        push_list(&mut values, *b"[]", &self.key.0, |out, (name, value)| {
            outcome = outcome.clone().and(self.push(out, name, value, types))
        });
        let id = outcome.map(|()| Id::of_row(written(&values), self.key.0.len()))?;

        let before = self
            .before
            .as_ref()
            .and_then(|before| self.document(before, types).ok())
            .filter(|(_, unsent)| unsent.is_empty());
        let details =
            self.details.take().map(|details| Box::new(Details { before: before.map(|(row, _)| row), ..details }));
        let (body, damage) = match (self.op, self.document(&self.after, types)) {
            (Op::Delete, _) => (self.moved.map_or(Body::Delete, Body::MoveAway), None),
            (_, Ok((row, unsent))) if unsent.is_empty() && self.moved.is_none() => (Body::Image(row), None),
            (_, Ok((sent, unsent))) => (Body::Partial { sent, unsent, moved: self.moved }, None),
            (_, Err(error)) => (Body::Lost, Some(error)),
        };
        let (key, source_ms) = (Key::from_stored(key.as_str()), self.stamp.stock.map_or(0, |stock| stock.source_ms));
        let change = Change { id, key, stamp: self.stamp, op: self.op, source_ms, body, details };
        Ok(Reading { change, damage, omission: None })
    }

    fn column_type(&self, name: &str, value: &Raw<'_>, types: &Types) -> ColumnType {
        match self.spec(name, types) {
            Some(spec) => spec.kind.clone(),
            None if is_placeholder(value.get()) => ColumnType::Unknown,
            None => ColumnType::of_json(value.get()),
        }
    }

    /// A schema knows the units. Where it says only "a string" or "a number", the table or the config may know more.
    fn spec<'b>(&'b self, name: &str, types: &'b Types) -> Option<&'b ColumnSpec> {
        let declared = types.get(name).filter(|spec| spec.kind != ColumnType::Unknown);
        match self.schema.as_ref().and_then(|schema| schema.get(name)) {
            Some(sent) if sent.kind.is_plain() => declared.or(Some(sent)),
            sent => sent.or(declared),
        }
    }

    fn push(&self, out: &mut Vec<u8>, name: &str, value: &Raw<'_>, types: &Types) -> Result<(), DecodeError> {
        let has_schema = self.schema.is_some();
        push_value(out, value.get(), self.spec(name, types), has_schema, self.from_postgres)
            .map_err(|problem| DecodeError::Column { column: name.into(), problem })
    }

    /// The columns that were sent, as a document, and the names of those that hold a placeholder.
    fn document(&self, fields: &Fields<'_>, types: &Types) -> Result<(Document, Vec<String>), DecodeError> {
        let (mut out, mut unsent) = (Vec::with_capacity(1024), Vec::new());
        out.push(b'{');
        for (name, value) in &fields.0 {
            if self.from_postgres && self.op != Op::Read && is_placeholder(value.get()) {
                unsent.push(name.to_string());
                continue;
            }
            if out.len() > 1 {
                out.push(b',');
            }
            push_read(&mut out, name);
            out.push(b':');
            self.push(&mut out, name, value, types)?;
        }
        out.push(b'}');
        Ok((Document::from_stored(written(&out)), unsent))
    }
}
