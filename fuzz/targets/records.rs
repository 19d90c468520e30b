//! Each line of the input is a record, from any producer. Nothing may panic, and every document must be JSON.

#![no_main]

use std::sync::{Arc, LazyLock};

use deltaline_envelope::{
    Base, Body, Change, Decoded, Decoder, Document, Draft, Header, Lane, Options, Record, RowEvent, Types,
};
use serde::de::IgnoredAny;

const BASE: &str = r#"{"_id":1,"a":{"b":[1,{"c":null}],"0":2},"a.b":3,"items":[[],{"sku":"x"}],"tags":["p","q"]}"#;

const TYPES: &str = "boolean;integer;double;decimal;decimal(12,2);decimal(10,-3) as base64;decimal(38,30) as text;text;\
                     bytes;bytes as hex;date;time;time(3);time(6);timetz;timestamp;timestamp(0);timestamp(9);\
                     timestamptz;interval;uuid;json;integer[];bytes[];decimal(5,1)[];timestamp(6)[]";

/// As a sink decodes by default, and as handlers do with every setting on.
static OPTIONS: LazyLock<[Arc<Options>; 2]> = LazyLock::new(|| {
    let mut all = Options::default();
    (all.details, all.partial_after, all.key) = (true, true, vec!["id".into()]);
    [Arc::default(), Arc::new(all)]
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let record = |line| Record::from_line(line).unwrap_or_else(|| Record::from_pasted(line));
    let records: Vec<_> = input.split(|&byte| byte == b'\n').take(8).map(record).collect();
    for record in &records {
        assert!(Record::from_line(record.to_line().as_bytes()).is_some(), "a dead letter cannot be read again");
        if let Ok(Some(header)) = Header::from_attributes(&record.headers) {
            assert_eq!(Header::from_attributes(&header.to_attributes()).unwrap(), Some(header));
        }
    }
    for options in &*OPTIONS {
        let (mut decoder, mut base) = (Decoder::new(options.clone()), Document::from_stored(BASE));
        for record in &records {
            match decoder.decode(record) {
                Ok(Decoded::Change(_, reading)) => apply(&reading.change, &mut base),
                Ok(Decoded::Row(row)) => read(*row, record.value.len(), &mut base),
                Ok(Decoded::Notice(_)) => {
                    RowEvent::of_tombstone(record, options).into_iter().for_each(|row| read(row, 0, &mut base));
                }
                Ok(Decoded::Truncate(..)) | Err(_) => {}
            }
        }
    }
});

/// Reads a row with no declared types, and then with one for each column in turn, since the first misfit ends a read.
fn read(mut row: RowEvent<'_>, choice: usize, base: &mut Document) {
    let specs = TYPES.split(';').cycle().skip(choice % TYPES.split(';').count());
    let names = row.column_names().map(|(name, _)| name).chain(row.key_names());
    let declare = |(name, spec): (&str, &str)| Types::from_iter([(name.into(), spec.parse().unwrap())]);
    let declared: Vec<_> = names.zip(specs).take(8).map(declare).collect();
    for types in [Types::default()].iter().chain(&declared) {
        row.columns(types).chain(row.key_columns(types)).for_each(drop);
        if let Ok(reading) = row.read(types) {
            let values = reading.change.id.key_values(row.key_names().count());
            assert_is_json(&Document::from_stored(&values));
            apply(&reading.change, base);
        }
    }
}

fn apply(change: &Change, base: &mut Document) {
    let _ = (change.key.to_bson(), change.key.id(), Lane::of(&change.id));
    let details = change.details.as_deref();
    details.and_then(|details| details.before.as_ref()).into_iter().for_each(assert_is_json);
    let own = if let Body::Delta(delta) = &change.body { Some(delta) } else { None };
    if let Some(delta) = own.or(details.and_then(|details| details.delta.as_ref())) {
        for kind in [Base::Exact, Base::MaybeLater] {
            let mut draft = Draft::new(base);
            let fits = draft.apply(delta, kind).is_ok();
            let after = draft.to_document();
            assert!(fits || after == *base, "a delta that does not fit has changed its base");
            assert_is_json(&after);
            *base = after;
        }
    }
    match &change.body {
        Body::Image(document) | Body::Lookup(document) | Body::Partial { sent: document, .. } => {
            assert_is_json(document);
            *base = document.clone();
        }
        Body::Message(payload) => assert_is_json(payload),
        _ => {}
    }
}

fn assert_is_json(document: &Document) {
    assert!(document.parse::<IgnoredAny>().is_ok(), "not JSON: {}", document.as_str());
}
