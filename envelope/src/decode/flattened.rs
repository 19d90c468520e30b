//! Reads the records of `ExtractNewRecordState`: the row itself, with some fields that begin with `__`.

use std::sync::Arc;

use super::envelope::{parse_op, run_of};
use super::fields::Fields;
use super::row::{RowEvent, key};
use super::{DecodeError, Options, fingerprint};
use crate::Types;
use crate::json::reader::Raw;
use crate::{Commit, Details, Namespace, Op, Position, Read, Record, Stamp, Stock};

/// The fields that `add.fields` and `delete.tombstone.handling.mode` add. Any other name is a column, as `__v` is.
fn is_added(name: &str) -> bool {
    const ADDED: [&str; 19] = [
        "deleted",
        "op",
        "ts_ms",
        "ts_us",
        "ts_ns",
        "lsn",
        "db",
        "schema",
        "table",
        "collection",
        "txId",
        "name",
        "connector",
        "snapshot",
        "sequence",
        "file",
        "pos",
        "row",
        "ord",
    ];
    name.strip_prefix("__")
        .is_some_and(|name| ADDED.contains(&name) || name.starts_with("source_") || name.starts_with("transaction_"))
}

pub(super) fn read<'a>(
    record: &'a Record,
    fields: Fields<'a>,
    schema: Option<Arc<Types>>,
    options: &Options,
) -> Result<RowEvent<'a>, DecodeError> {
    let mut row = fields;
    let added = Fields(row.0.extract_if(.., |(name, _)| is_added(name)).collect());
    let source = |name: &str| {
        let with = |prefix: &str| {
            added.0.iter().find(|(it, value)| it.strip_prefix(prefix) == Some(name) && value.get() != "null")
        };
        with("__source_").or_else(|| with("__")).map(|(_, value)| value.text())
    };
    let named = source("schema").or_else(|| source("db")).zip(source("table").or_else(|| source("collection")));
    let Some(namespace) = named.and_then(|(group, name)| Namespace::new(&group, &name)).or_else(|| record.namespace())
    else {
        let missing = "table's name; add it with transforms.….add.fields=source.schema,source.table";
        return Err(if added.0.is_empty() { DecodeError::Unknown } else { DecodeError::Missing(missing) });
    };
    let key = match key(record.key.as_deref().and_then(Fields::parse_unwrapped), Some(&row), options.key_of(&namespace))
    {
        // With no added field, only a key that stands in the row too tells it from any other JSON.
        Ok(key) if !added.0.is_empty() || key.0.iter().all(|(name, _)| row.has(name)) => key,
        Err(error) if !added.0.is_empty() => return Err(error),
        _ => return Err(DecodeError::Unknown),
    };
    let op = match added.get("__deleted").map(Raw::text).as_deref() {
        Some("true") => Op::Delete,
        _ => added.text("__op").and_then(|op| parse_op(&op)).unwrap_or(Op::Update),
    };
    let lsn = source("lsn").and_then(|lsn| lsn.parse().ok());
    let source_ms = added.get("__source_ts_ms").and_then(|time| time.get().parse::<i64>().ok());
    // Commit time first, since the LSN alone goes backwards when an insert waits for another transaction's delete.
    let order = (source_ms.unwrap_or_default() as u64, lsn.unwrap_or_default());
    let commit = (op != Op::Read && order != (0, 0)).then_some(Commit { log: u32::from(source_ms.is_some()), order });
    let stock = Stock {
        commit,
        read: (op == Op::Read).then_some(Read::Initial),
        source_ms: source_ms.unwrap_or_default(),
        ..stock(record)
    };
    let has_no_placeholders =
        record.header("__debezium.context.connectorName").is_some_and(|name| !name.contains("postgresql"));
    Ok(RowEvent {
        stamp: Stamp { position: Position::of_offset(lsn.unwrap_or_default()), emitted: 0, stock: Some(stock) },
        deleted_by_tombstones: !added.has("__deleted"),
        from_postgres: !has_no_placeholders,
        after: if op == Op::Delete { Fields::default() } else { row },
        details: options.details.then(|| details(record)),
        schema,
        ..event(namespace, op, key)
    })
}

pub(super) fn tombstone<'a>(record: &'a Record, options: &Options) -> Option<RowEvent<'a>> {
    Some(RowEvent {
        stamp: Stamp { stock: Some(stock(record)), ..Stamp::default() },
        details: options.details.then(Details::default),
        ..event(
            record.namespace()?,
            Op::Delete,
            key(record.key.as_deref().and_then(Fields::parse_unwrapped), None, &[]).ok()?,
        )
    })
}

fn stock(record: &Record) -> Stock {
    Stock { run: run_of(record), flattened: true, ..Stock::default() }
}

fn details(record: &Record) -> Details {
    Details { fingerprint: Some(fingerprint([&record.value[..]])), ..Details::default() }
}

fn event(namespace: Namespace, op: Op, key: Fields<'_>) -> RowEvent<'_> {
    RowEvent {
        namespace,
        database: None,
        op,
        stamp: Stamp::default(),
        deleted_by_tombstones: true,
        from_postgres: true,
        key,
        after: Fields::default(),
        before: None,
        schema: None,
        moved: None,
        details: None,
    }
}
