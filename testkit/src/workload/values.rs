//! Keys, values and documents for the random workload.

use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Document, JavaScriptCodeWithScope, RawDocument, Regex, Timestamp, bson, cstr, doc};
use rand::RngExt;
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;

/// Documents fall into this many groups, which writes to many documents select by.
pub(super) const GROUPS: i32 = 16;

/// The `_id` of key `number`. Neighbours differ in type, and some look alike once they are JSON.
pub(super) fn key(number: u32) -> Bson {
    let n = number / 10;
    let mut bytes = [0xab; 12];
    bytes[8..].copy_from_slice(&n.to_be_bytes());
    match (number % 10, n) {
        (0, _) => Bson::Int32(n.cast_signed()),
        (1, _) => Bson::String(n.to_string()),
        (2, _) => ObjectId::from_bytes(bytes).into(),
        (3, _) => ObjectId::from_bytes(bytes).to_hex().into(),
        (4, _) => format!("order é {n}").into(),
        (5, _) => Bson::Int64((1 << 53) + i64::from(n)),
        (6, _) => bson!({ "region": "north", "n": n.cast_signed() }),
        (7, _) => binary(BinarySubtype::Uuid, u128::from(n).to_be_bytes()),
        (8, _) => DateTime::from_millis(i64::from(n) * 1001).into(),
        (_, 0) => Bson::Null,
        (_, 1) => Bson::Boolean(true),
        _ => Bson::Double(f64::from(n) + 0.5),
    }
}

/// A document with every field that the updates aim at.
///
/// The server sends a delta only where that is smaller than the new value, so each level carries some ballast.
pub(super) fn document(rng: &mut StdRng, id: Bson) -> Document {
    doc! {
        "_id": id,
        "group": rng.random_range(0..GROUPS),
        "count": 0,
        "ballast": text(rng, 600),
        "value": value(rng),
        optional_field(rng): value(rng),
        "nested": { "ballast": text(rng, 120), "a": { "b": value(rng), "c": value(rng) } },
        "list": list(rng),
        "grid": [[1, 2, 3], [value(rng)]],
        "digits": { "ballast": text(rng, 120), "0": value(rng), "10": { "1": value(rng) } },
        "a.b": value(rng),
        "a": { "ballast": text(rng, 120), "b": value(rng) },
        "x.y": { "ballast": text(rng, 120), "z": value(rng), "list": list(rng) },
    }
}

/// One of a few names that a document may or may not have.
pub(super) fn optional_field(rng: &mut StdRng) -> &'static str {
    pick(rng, ["note", "ünï cödé", "quo\"te\\", "7"])
}

pub(super) fn list(rng: &mut StdRng) -> Vec<Bson> {
    (0..rng.random_range(4..8)).map(|_| element(rng)).collect()
}

pub(super) fn element(rng: &mut StdRng) -> Bson {
    bson!({ "ballast": text(rng, 60), "rank": rng.random_range(0..4), "10": scalar(rng) })
}

/// A value of any BSON type.
pub(super) fn value(rng: &mut StdRng) -> Bson {
    match rng.random_range(0..10) {
        0 => (0..rng.random_range(0..3)).map(|_| value(rng)).collect(),
        1 => Bson::Document((0..rng.random_range(0..3)).map(|_| (optional_field(rng).into(), value(rng))).collect()),
        _ => scalar(rng),
    }
}

fn scalar(rng: &mut StdRng) -> Bson {
    const YEAR_12000: i64 = 316_516_204_800_000;
    const YEAR_MINUS_5: i64 = -62_324_985_600_000;
    match rng.random_range(0..18) {
        0 => Bson::Null,
        1 => Bson::Boolean(rng.random()),
        2 => Bson::Int32(rng.random()),
        3 => Bson::Int64(rng.random()),
        4 => Bson::Int64(pick(rng, [0, (1 << 53) + 1, i64::MIN, i64::MAX])),
        5 => Bson::Double(f64::from_bits(rng.random())),
        6 => Bson::Double(pick(rng, [-0.0, 0.1, 3.0, 1e300, 5e-324, f64::NAN, f64::INFINITY, f64::NEG_INFINITY])),
        7 => {
            let decimal =
                pick(rng, ["19.990", "-0", "1E+6000", "1234567890123456789012345678901234", "NaN", "-Infinity"]);
            Bson::Decimal128(decimal.parse().expect("these are valid decimals"))
        }
        8 => text(rng, 12).into(),
        9 => pick(rng, ["", "nul \0 inside", "\u{fdd0}0", "\"\\/\n\t\u{1}", "日本語 🚚", "$count", "\\u0000"]).into(),
        10 => ObjectId::from_bytes(rng.random()).into(),
        11 => DateTime::from_millis(rng.random_range(0..4_000_000_000_000)).into(),
        12 => DateTime::from_millis(pick(rng, [-1, YEAR_12000, YEAR_MINUS_5, i64::MIN, i64::MAX])).into(),
        13 => binary(pick(rng, [BinarySubtype::Uuid, BinarySubtype::UuidOld]), rng.random::<[u8; 16]>()),
        14 => binary(pick(rng, [BinarySubtype::Generic, BinarySubtype::UserDefined(0x80)]), rng.random::<[u8; 5]>()),
        15 => Timestamp { time: rng.random_range(1..=u32::MAX), increment: rng.random() }.into(),
        _ => rarity(rng),
    }
}

fn rarity(rng: &mut StdRng) -> Bson {
    match rng.random_range(0..8) {
        0 => Regex { pattern: cstr!("^a\\d+\"$").into(), options: cstr!("im").into() }.into(),
        1 => Bson::JavaScriptCode("return 1".into()),
        2 => JavaScriptCodeWithScope { code: "return n".into(), scope: doc! { "n": 1 } }.into(),
        3 => Bson::Symbol("symbol".into()),
        4 => Bson::Undefined,
        5 => Bson::MinKey,
        6 => Bson::MaxKey,
        _ => db_pointer().expect("the bytes are valid BSON"),
    }
}

/// The `bson` crate can read this type, but has no constructor for it.
fn db_pointer() -> Option<Bson> {
    let document = RawDocument::from_bytes(b"\x1c\0\0\0\x0cp\0\x04\0\0\0a.b\0twelve bytes\0").ok()?;
    document.get("p").ok()??.try_into().ok()
}

fn binary(subtype: BinarySubtype, bytes: impl Into<Vec<u8>>) -> Bson {
    Binary { subtype, bytes: bytes.into() }.into()
}

fn text(rng: &mut StdRng, length: usize) -> String {
    Alphanumeric.sample_string(rng, length)
}

pub(super) fn pick<T: Copy, const N: usize>(rng: &mut StdRng, choices: [T; N]) -> T {
    choices[rng.random_range(0..N)]
}
