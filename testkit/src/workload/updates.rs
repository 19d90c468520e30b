//! Updates that make the server send every shape of delta.

use bson::{Bson, Document, bson, doc};
use rand::RngExt;
use rand::rngs::StdRng;

use super::values::{element, list, optional_field, pick, value};

/// An update document or pipeline for a document from [`values::document`](super::values::document).
///
/// Earlier updates may have changed that document so that the server refuses this one.
pub(super) fn update(rng: &mut StdRng, has_dots: bool) -> Bson {
    match rng.random_range(0..if has_dots { 10 } else { 8 }) {
        0..4 => of_fields(rng).into(),
        4..7 => of_arrays(rng).into(),
        7 => vec![truncation(rng)].into(),
        _ => of_dotted_names(rng).into(),
    }
}

fn of_fields(rng: &mut StdRng) -> Document {
    let nested = pick(rng, ["nested.a.b", "nested.a.c", "nested.new.deep.er", "nested.a"]);
    let digits = pick(rng, ["digits.0", "digits.10.1", "digits.3.4", "digits.007"]);
    let optional = optional_field(rng);
    match rng.random_range(0..8) {
        0 => doc! { "$set": { "value": value(rng), optional: value(rng) } },
        1 => doc! { "$set": { nested: value(rng) }, "$inc": { "count": 1 } },
        2 => doc! { "$set": { digits: value(rng) } },
        3 => doc! { "$unset": { optional: "", pick(rng, [nested, digits, "nested.new"]): "" } },
        4 => doc! { "$unset": { "value": "" }, "$set": { "nested.a": { "b": value(rng) } } },
        5 => doc! { "$rename": { optional: pick(rng, ["value", "nested.moved"]) } },
        6 => doc! { "$rename": { "nested.a.b": optional } },
        _ => doc! { "$inc": { "count": 1 } },
    }
}

fn of_arrays(rng: &mut StdRng) -> Document {
    let (near, far) = (rng.random_range(0..4), rng.random_range(4..12));
    match rng.random_range(0..11) {
        0 => doc! { "$set": { format!("list.{near}"): element(rng) } },
        // Past the end, the server pads with nulls.
        1 => doc! { "$set": { format!("list.{far}"): element(rng) } },
        2 => doc! { "$set": { format!("grid.{}.{far}", near % 2): value(rng) } },
        // An index, then a name made of digits.
        3 => doc! { "$set": { format!("list.{near}.10"): value(rng) } },
        4 => doc! { "$unset": { format!("list.{near}.10"): "", format!("list.{far}"): "" } },
        5 => doc! { "$push": { "list": element(rng) } },
        6 => doc! { "$push": { "list": { "$each": [element(rng)], "$position": near, "$slice": 10 } } },
        7 => doc! { "$pull": { "list": { "rank": near } } },
        8 => doc! { "$pop": { "list": pick(rng, [-1, 1]) } },
        9 => doc! { "$addToSet": { "tags": near } },
        _ => doc! { "$set": { "list": list(rng) } },
    }
}

/// Only a pipeline yields `truncatedArrays`.
fn truncation(rng: &mut StdRng) -> Document {
    let shorter = if rng.random() {
        bson!({ "$slice": ["$list", rng.random_range(1..5)] })
    } else {
        bson!({ "$concatArrays": [[{ "$literal": element(rng) }], { "$slice": ["$list", 1, 2] }] })
    };
    doc! { "$set": { "list": shorter } }
}

fn of_dotted_names(rng: &mut StdRng) -> Vec<Document> {
    let set =
        |input: Bson, name: &str, to: Bson| bson!({ "$setField": { "input": input, "field": name, "value": to } });
    let set_top = |name: &str, to: Bson| doc! { "$replaceWith": set(bson!("$$ROOT"), name, to) };
    let inner = || bson!({ "$getField": "x.y" });
    let new = bson!({ "$literal": value(rng) });
    match rng.random_range(0..6) {
        0 => vec![set_top("a.b", new)],
        1 => vec![set_top("a.b", bson!("$$REMOVE"))],
        2 => vec![doc! { "$set": { "a.b": new } }],
        // Both changes have the path `a.b`.
        3 => vec![set_top("a.b", new), doc! { "$set": { "a.b": { "$literal": value(rng) } } }],
        4 => vec![set_top("x.y", set(inner(), "z", new))],
        _ => {
            let shorter = bson!({ "$slice": [{ "$getField": { "input": inner(), "field": "list" } }, 3] });
            vec![set_top("x.y", set(inner(), "list", shorter))]
        }
    }
}
