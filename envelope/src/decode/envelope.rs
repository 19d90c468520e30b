//! The envelope that all of Debezium's connectors share, and the stamp that can be made of it.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{DecodeError, fingerprint, short_hash};
use crate::delta::Description;
use crate::json::{Text, text_of};
use crate::{Commit, Details, Namespace, Op, Position, Read, Record, Stamp, Stock, Tie, TransactionInfo};

const RUN_HEADER: &str = "__debezium.context.runId";

#[derive(Deserialize)]
pub(super) struct Envelope<'a> {
    #[serde(borrow)]
    pub(super) op: Text<'a>,
    pub(super) before: Option<&'a RawValue>,
    pub(super) after: Option<&'a RawValue>,
    #[serde(rename = "updateDescription")]
    pub(super) description: Option<Description<'a>>,
    pub(super) source: Source<'a>,
    ts_ms: Option<i64>,
    ts_ns: Option<i64>,
    transaction: Option<Transaction<'a>>,
}

/// The fields of any connector. Those whose type differs between connectors stay text until the connector is known.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Source<'a> {
    #[serde(borrow)]
    connector: Option<Text<'a>>,
    pub(super) db: Option<Text<'a>>,
    schema: Option<Text<'a>>,
    keyspace: Option<Text<'a>>,
    table: Option<Text<'a>>,
    collection: Option<Text<'a>>,
    #[serde(rename = "ts_ms")]
    ts_ms: Option<i64>,
    snapshot: Option<&'a RawValue>,

    pub(super) document_key: Option<Text<'a>>,
    position: Option<&'a RawValue>,
    pub(super) disambiguated_paths: Option<Text<'a>>,
    ord: Option<i64>,
    lsid: Option<&'a RawValue>,
    txn_number: Option<i64>,

    sequence: Option<&'a RawValue>,
    lsn: Option<&'a RawValue>,
    tx_id: Option<&'a RawValue>,

    #[serde(rename = "server_id")]
    server_id: Option<&'a RawValue>,
    gtid: Option<&'a RawValue>,
    file: Option<&'a RawValue>,
    pos: Option<&'a RawValue>,
    row: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Transaction<'a> {
    #[serde(borrow)]
    id: Option<Text<'a>>,
    total_order: Option<u32>,
}

fn number(raw: Option<&RawValue>) -> Option<u64> {
    raw?.get().trim_matches('"').parse().ok()
}

pub(super) fn run_of(record: &Record) -> u32 {
    record.header(RUN_HEADER).map_or(0, short_hash)
}

impl<'a> Envelope<'a> {
    fn connector(&self) -> &str {
        self.source.connector.as_ref().map_or("", |connector| &connector.0)
    }

    pub(super) fn is_mongodb(&self) -> bool {
        self.connector() == "mongodb" || self.source.table.is_none() && self.source.collection.is_some()
    }

    pub(super) fn is_postgres(&self) -> bool {
        self.connector() == "postgresql"
    }

    pub(super) fn op(&self) -> Result<Op, DecodeError> {
        parse_op(&self.op.0).ok_or(DecodeError::Missing("`op` that is one of r, c, u, d, t and m"))
    }

    /// `DB.COLL`, `SCHEMA.TABLE` or `DB.TABLE`.
    pub(super) fn namespace(&self, record: &Record) -> Result<Namespace, DecodeError> {
        let Source { schema, keyspace, db, table, collection, .. } = &self.source;
        let group = [schema, keyspace, db].into_iter().flatten().find(|name| !name.0.is_empty());
        let named = group
            .zip(table.as_ref().or(collection.as_ref()))
            .and_then(|(group, name)| Namespace::new(&group.0, &name.0));
        named
            .or_else(|| record.namespace())
            .ok_or(DecodeError::Missing("database and table or collection in its `source`"))
    }

    /// Our producer's position.
    fn exact_position(&self) -> Option<Position> {
        self.source.document_key.as_ref()?;
        self.source.position?.get().trim_matches('"').parse().ok()
    }

    pub(super) fn stamp(&self, record: &Record) -> Stamp {
        let emitted = self.ts_ns.or(self.ts_ms.map(|millis| millis.saturating_mul(1_000_000))).unwrap_or_default();
        if let Some(position) = self.exact_position() {
            return Stamp { position, emitted, stock: None };
        }
        let is_incremental = self.source.snapshot.is_some_and(|kind| kind.get() == r#""incremental""#);
        let read = (self.op.0 == "r").then_some(if is_incremental { Read::Incremental } else { Read::Initial });
        let mut stock =
            Stock { read, run: run_of(record), source_ms: self.source.ts_ms.unwrap_or_default(), ..Stock::default() };
        let position = match self.connector() {
            _ if self.is_mongodb() => Some(self.order_mongodb(&mut stock)),
            "postgresql" => self.order_postgres(&mut stock),
            "mysql" | "mariadb" => self.order_mysql(&mut stock),
            _ => None,
        };
        Stamp { position: position.unwrap_or(Position::of_offset(emitted as u64)), emitted, stock: Some(stock) }
    }

    fn order_mongodb(&self, stock: &mut Stock) -> Position {
        stock.ord = self.source.ord.and_then(|ord| ord.try_into().ok());
        stock.tie = match (self.source.txn_number, self.transaction.as_ref().and_then(|it| it.total_order)) {
            (None, _) if stock.ord.is_some() => Tie::Alone,
            (_, Some(order)) => Tie::Order(order),
            _ => Tie::Arrival,
        };
        Position::default()
    }

    /// `sequence` holds the LSN of the previous commit and that of the change. The second alone goes backwards when
    /// transactions interleave, but a truncate locks its table, so against a truncate it is enough.
    fn order_postgres(&self, stock: &mut Stock) -> Option<Position> {
        let sequence = self.source.sequence.map_or("", RawValue::get);
        let (previous, own) = sequence.split_once(',').unwrap_or_default();
        let [previous, own] =
            [previous, own].map(|part| part.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().ok());
        if stock.read != Some(Read::Initial) {
            stock.commit = previous.zip(own).map(|order| Commit { log: 0, order });
            // The first streamed transaction has no place among the others, but its own changes are in LSN order.
            stock.tie = own.filter(|_| previous.is_none()).map_or(Tie::Arrival, |lsn| Tie::Order(lsn as u32));
        }
        number(self.source.lsn).or(own).map(Position::of_offset)
    }

    /// A file and a position belong to one server, so the server is part of the log's name.
    fn order_mysql(&self, stock: &mut Stock) -> Option<Position> {
        let (base, file) = self.source.file?.get().trim_matches('"').rsplit_once('.')?;
        let (file, pos) = (file.parse::<u64>().ok()?, number(self.source.pos)?);
        if stock.read.is_none() {
            let log = short_hash(base) ^ number(self.source.server_id).unwrap_or_default() as u32;
            stock.commit = Some(Commit { log, order: (file, pos) });
            let [before, after] = [self.before, self.after].map(|image| short_hash(image.map_or("", RawValue::get)));
            stock.tie = Tie::Row { row: number(self.source.row).unwrap_or_default() as u32, before, after };
        }
        Some(Position::of_offset(file << 36 | pos))
    }

    /// `content` is the part of the message that is the same on every replay.
    pub(super) fn details(&self, stamp: &Stamp, content: u128) -> Details {
        let Source { lsid, txn_number, tx_id, gtid, .. } = self.source;
        let id = match (lsid.zip(txn_number), tx_id.or(gtid), &self.transaction) {
            (Some((session, number)), _, _) => Some(format!("{}:{number}", text_of(session))),
            (_, Some(id), _) => Some(text_of(id).into_owned()),
            (_, _, transaction) => transaction.as_ref().and_then(|it| Some(it.id.as_ref()?.0.to_string())),
        };
        let total_order = self.transaction.as_ref().and_then(|it| it.total_order);
        let fingerprint = stamp.stock.map(|stock| {
            // Other connectors' positions are emission times, which a replay changes, so their own fields stand in.
            let place = [self.source.lsn, self.source.file, self.source.pos, self.source.row, self.source.lsid];
            let numbers =
                [stock.source_ms, stock.ord.map_or(-1, i64::from), txn_number.unwrap_or(-1)].map(i64::to_le_bytes);
            let place = place.map(|field| field.map_or("", RawValue::get).as_bytes());
            fingerprint([self.op.0.as_bytes(), &content.to_le_bytes(), numbers.as_flattened()].into_iter().chain(place))
        });
        Details {
            fingerprint,
            source_ms: self.source.ts_ms,
            transaction: id.filter(|_| self.op.0 != "r").map(|id| TransactionInfo { id, total_order }),
            ..Details::default()
        }
    }
}

pub(super) fn parse_op(op: &str) -> Option<Op> {
    match op {
        "r" => Some(Op::Read),
        "c" | "i" => Some(Op::Create),
        "u" => Some(Op::Update),
        "d" => Some(Op::Delete),
        _ => None,
    }
}
