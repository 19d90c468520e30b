//! Streams of other shapes than the deliveries have.

use anyhow::{Result, ensure};
use bson::{Bson, Document, doc};
use mongodb::Collection;

/// The writes in one request, and in one transaction.
const BULK: u32 = 5000;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Tiny,
    Large,
    Arrays,
    HotKey,
    NeverRepeated,
    Transactions,
}

impl Shape {
    /// Each with its name, and the part of a size's events that it gets.
    pub const ALL: [(Self, &str, u32); 6] = [
        (Self::Tiny, "Tiny documents", 1),
        (Self::Large, "100 KB documents, one-field deltas", 10),
        (Self::Arrays, "Arrays of 1,000, one-item deltas", 5),
        (Self::HotKey, "One hot key", 2),
        (Self::NeverRepeated, "Keys that never repeat", 1),
        (Self::Transactions, "Transactions of 5,000", 1),
    ];

    /// Makes about this many changes, and says how many exactly.
    pub async fn load(self, collection: &Collection<Document>, events: u32) -> Result<u64> {
        let rounds = match self {
            Self::Tiny | Self::Transactions => 2,
            Self::Large | Self::Arrays => 20,
            Self::HotKey => events,
            Self::NeverRepeated => 1,
        };
        let documents = events.div_ceil(rounds);
        let mut session = collection.client().start_session().await?;
        for ids in (0..documents).step_by(BULK as usize).map(|first| first..documents.min(first + BULK)) {
            if self == Self::Transactions {
                session.start_transaction().await?;
            }
            collection.insert_many(ids.clone().map(|id| self.document(id))).session(&mut session).await?;
            let some = doc! { "_id": { "$gte": ids.start, "$lt": ids.end } };
            let update = |round| doc! { "q": &some, "u": self.update(round), "multi": rounds != events };
            for first in (1..rounds).step_by(BULK as usize) {
                let updates = Vec::from_iter((first..rounds.min(first + BULK)).map(update));
                let database = collection.client().database(&collection.namespace().db);
                let command = doc! { "update": collection.name(), "updates": updates };
                let reply = database.run_command(command).session(&mut session).await?;
                ensure!(!reply.contains_key("writeErrors"), "an update failed: {reply}");
            }
            if self == Self::Transactions {
                session.commit_transaction().await?;
            }
        }
        Ok(u64::from(documents) * u64::from(rounds))
    }

    fn document(self, id: u32) -> Document {
        let text =
            |words: u32| String::from_iter((0..words).map(|word| format!("w{:07x} ", (id ^ word) * 2_654 % 99_991)));
        let item = |rank: u32| Bson::from(doc! { "rank": rank, "n": 0 });
        match self {
            Self::Tiny => doc! { "_id": id, "n": 0 },
            Self::Large => Document::from_iter(
                [("_id".into(), id.into())]
                    .into_iter()
                    .chain((0..100).map(|page| (format!("p{page}"), text(111).into()))),
            ),
            Self::Arrays => doc! { "_id": id, "items": Vec::from_iter((0..1000).map(item)) },
            Self::NeverRepeated => {
                doc! { "_id": format!("{:032x}", u128::from(id).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)), "text": text(30) }
            }
            Self::HotKey | Self::Transactions => doc! { "_id": id, "n": 0, "text": text(30) },
        }
    }

    fn update(self, round: u32) -> Document {
        let path = if self == Self::Arrays { format!("items.{}.n", round * 47 % 1000) } else { "n".into() };
        doc! { "$inc": { path: 1 } }
    }
}
