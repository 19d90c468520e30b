//! The envelope that all of Debezium's connectors share, and the stamp that can be made of it.

use std::borrow::Cow;

use super::{DecodeError, LastNamespace, fingerprint, short_hash};
use crate::delta::Description;
use crate::json::reader::{Embedded, JsonError, Raw, Reader};
use crate::{Commit, Details, Namespace, Op, Position, Read, Record, Stamp, Stock, Tie, TransactionInfo};

const RUN_HEADER: &str = "__debezium.context.runId";

#[derive(Default)]
pub(super) struct Envelope<'a> {
    pub(super) op: Cow<'a, str>,
    pub(super) before: Option<Raw<'a>>,
    pub(super) after: Option<Embedded<'a>>,
    pub(super) description: Option<Description<'a>>,
    pub(super) source: Source<'a>,
    ts_ms: Option<i64>,
    ts_ns: Option<i64>,
    transaction: Option<Transaction<'a>>,
}

/// The fields of any connector. Those whose type differs between connectors stay text until the connector is known.
#[derive(Default)]
pub(super) struct Source<'a> {
    connector: Option<Cow<'a, str>>,
    pub(super) db: Option<Cow<'a, str>>,
    schema: Option<Cow<'a, str>>,
    keyspace: Option<Cow<'a, str>>,
    table: Option<Cow<'a, str>>,
    collection: Option<Cow<'a, str>>,
    pub(super) ts_ms: Option<i64>,
    snapshot: Option<Raw<'a>>,

    pub(super) document_key: Option<Cow<'a, str>>,
    position: Option<Raw<'a>>,
    pub(super) disambiguated_paths: Option<Cow<'a, str>>,
    pub(super) shard_key: Option<Cow<'a, str>>,
    pub(super) omission: Option<Cow<'a, str>>,
    /// Whether our producer looked `after` up, some time after the change.
    pub(super) lookup: bool,
    ord: Option<i64>,
    lsid: Option<Raw<'a>>,
    txn_number: Option<i64>,

    sequence: Option<Raw<'a>>,
    lsn: Option<Raw<'a>>,
    tx_id: Option<Raw<'a>>,

    server_id: Option<Raw<'a>>,
    gtid: Option<Raw<'a>>,
    file: Option<Raw<'a>>,
    pos: Option<Raw<'a>>,
    row: Option<Raw<'a>>,
}

#[derive(Default)]
struct Transaction<'a> {
    id: Option<Cow<'a, str>>,
    total_order: Option<u32>,
}

impl<'a> Source<'a> {
    fn read(&mut self, reader: &mut Reader<'a>) -> Result<(), JsonError> {
        reader.members(|name, reader| match &*name {
            "connector" => reader.optional(&mut self.connector, Reader::string),
            "db" => reader.optional(&mut self.db, Reader::string),
            "schema" => reader.optional(&mut self.schema, Reader::string),
            "keyspace" => reader.optional(&mut self.keyspace, Reader::string),
            "table" => reader.optional(&mut self.table, Reader::string),
            "collection" => reader.optional(&mut self.collection, Reader::string),
            "ts_ms" => reader.optional(&mut self.ts_ms, Reader::integer),
            "snapshot" => reader.optional(&mut self.snapshot, Reader::raw),
            "documentKey" => reader.optional(&mut self.document_key, Reader::string),
            "position" => reader.optional(&mut self.position, Reader::raw),
            "disambiguatedPaths" => reader.optional(&mut self.disambiguated_paths, Reader::string),
            "shardKey" => reader.optional(&mut self.shard_key, Reader::string),
            "omission" => reader.optional(&mut self.omission, Reader::string),
            "lookup" => reader.raw().map(|value| self.lookup = value.get() == "true"),
            "ord" => reader.optional(&mut self.ord, Reader::integer),
            "lsid" => reader.optional(&mut self.lsid, Reader::raw),
            "txnNumber" => reader.optional(&mut self.txn_number, Reader::integer),
            "sequence" => reader.optional(&mut self.sequence, Reader::raw),
            "lsn" => reader.optional(&mut self.lsn, Reader::raw),
            "txId" => reader.optional(&mut self.tx_id, Reader::raw),
            "server_id" => reader.optional(&mut self.server_id, Reader::raw),
            "gtid" => reader.optional(&mut self.gtid, Reader::raw),
            "file" => reader.optional(&mut self.file, Reader::raw),
            "pos" => reader.optional(&mut self.pos, Reader::raw),
            "row" => reader.optional(&mut self.row, Reader::raw),
            _ => reader.skip(),
        })
    }
}

impl<'a> Transaction<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, JsonError> {
        let mut transaction = Self::default();
        reader.members(|name, reader| match &*name {
            "id" => reader.optional(&mut transaction.id, Reader::string),
            "total_order" => reader.optional(&mut transaction.total_order, Reader::integer),
            _ => reader.skip(),
        })?;
        Ok(transaction)
    }
}

fn number(raw: Option<Raw<'_>>) -> Option<u64> {
    raw?.get().trim_matches('"').parse().ok()
}

pub(super) fn run_of(record: &Record) -> u32 {
    record.header(RUN_HEADER).map_or(0, short_hash)
}

impl<'a> Envelope<'a> {
    /// Fills an empty envelope in, since it is too large to be moved cheaply.
    pub(super) fn read(&mut self, text: &'a str) -> Result<(), JsonError> {
        let (mut op, mut has_source) = (None, false);
        let member = |name: Cow<'a, str>, reader: &mut Reader<'a>| match &*name {
            "op" => reader.optional(&mut op, Reader::string),
            "source" => self.source.read(reader).map(|()| has_source = true),
            "before" => reader.optional(&mut self.before, Reader::raw),
            "after" => reader.optional(&mut self.after, Reader::embedded),
            "updateDescription" => reader.optional(&mut self.description, Description::read),
            "ts_ms" => reader.optional(&mut self.ts_ms, Reader::integer),
            "ts_ns" => reader.optional(&mut self.ts_ns, Reader::integer),
            "transaction" => reader.optional(&mut self.transaction, Transaction::read),
            _ => reader.skip(),
        };
        let mut reader = Reader::new(text);
        reader.members(member)?;
        self.op = op.filter(|_| has_source).ok_or_else(|| reader.error("missing field `op` or `source`"))?;
        reader.whole(|_| Ok(()))
    }

    pub(super) fn raw_after(&self) -> Option<Raw<'a>> {
        self.after.as_ref().map(|after| after.raw)
    }

    fn connector(&self) -> &str {
        self.source.connector.as_deref().unwrap_or_default()
    }

    pub(super) fn is_mongodb(&self) -> bool {
        self.connector() == "mongodb" || self.source.table.is_none() && self.source.collection.is_some()
    }

    pub(super) fn is_postgres(&self) -> bool {
        self.connector() == "postgresql"
    }

    pub(super) fn op(&self) -> Result<Op, DecodeError> {
        parse_op(&self.op).ok_or(DecodeError::Missing("`op` that is one of r, c, u, d, t and m"))
    }

    /// `DB.COLL`, `SCHEMA.TABLE` or `DB.TABLE`.
    pub(super) fn namespace(&self, record: &Record, last: &mut LastNamespace) -> Result<Namespace, DecodeError> {
        let Source { schema, keyspace, db, table, collection, .. } = &self.source;
        let group = [schema, keyspace, db].into_iter().flatten().find(|name| !name.is_empty());
        let named = group.zip(table.as_ref().or(collection.as_ref())).and_then(|(group, name)| last.named(group, name));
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
        let read = (self.op == "r").then_some(if is_incremental { Read::Incremental } else { Read::Initial });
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
        let sequence = self.source.sequence.map_or("", Raw::get);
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
            let [before, after] = [self.before, self.raw_after()].map(|image| short_hash(image.map_or("", Raw::get)));
            stock.tie = Tie::Row { row: number(self.source.row).unwrap_or_default() as u32, before, after };
        }
        Some(Position::of_offset(file << 36 | pos))
    }

    /// `content` is the part of the message that is the same on every replay.
    pub(super) fn details(&self, stamp: &Stamp, content: u128) -> Details {
        let Source { lsid, txn_number, tx_id, gtid, .. } = self.source;
        let id = match (lsid.zip(txn_number), tx_id.or(gtid), &self.transaction) {
            (Some((session, number)), _, _) => Some(format!("{}:{number}", session.text())),
            (_, Some(id), _) => Some(id.text().into_owned()),
            (_, _, transaction) => transaction.as_ref().and_then(|it| Some(it.id.as_ref()?.to_string())),
        };
        let total_order = self.transaction.as_ref().and_then(|it| it.total_order);
        let fingerprint = stamp.stock.map(|stock| {
            // Other connectors' positions are emission times, which a replay changes, so their own fields stand in.
            let place = [self.source.lsn, self.source.file, self.source.pos, self.source.row, self.source.lsid];
            let numbers =
                [stock.source_ms, stock.ord.map_or(-1, i64::from), txn_number.unwrap_or(-1)].map(i64::to_le_bytes);
            let place = place.map(|field| field.map_or("", Raw::get).as_bytes());
            fingerprint([self.op.as_bytes(), &content.to_le_bytes(), numbers.as_flattened()].into_iter().chain(place))
        });
        Details {
            fingerprint,
            transaction: id.filter(|_| self.op != "r").map(|id| TransactionInfo { id, total_order }),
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
