//! The benchmark's workload: deliveries that are ordered, assigned, picked up and handed over.

use std::ops::Range;

use bson::oid::ObjectId;
use bson::{DateTime, Document, doc};
use futures::{StreamExt, TryStreamExt, stream};
use mongodb::Collection;

use crate::Result;

/// Deliveries move through their stages together in waves of this many, so a document's events lie this far apart.
const WAVE: u32 = 5_000;
const FIRST_ORDER_MILLISECONDS: i64 = 1_777_800_000_000;

/// Documents of about 560 bytes, each inserted and then updated three times. The contents are always the same.
#[derive(Clone, Copy, Debug)]
pub struct Deliveries {
    documents: u32,
}

impl Deliveries {
    /// The events of one delivery. Stage 0 is the insert.
    pub const STAGES: u32 = 4;

    /// A workload of this many deliveries.
    pub fn new(documents: u32) -> Self {
        Self { documents }
    }

    /// The number of documents that the workload leaves.
    pub fn documents(self) -> u64 {
        self.documents.into()
    }

    /// The number of change events that it makes.
    pub fn events(self) -> u64 {
        self.documents() * u64::from(Self::STAGES)
    }

    /// Writes the workload into an empty collection.
    pub async fn load(self, collection: &Collection<Document>) -> Result<()> {
        // Two at once, so that the server works while the next wave is built.
        stream::iter(self.waves()).map(|wave| load_wave(collection, wave)).buffer_unordered(2).try_collect().await
    }

    /// Writes only the inserts.
    pub async fn insert(self, collection: &Collection<Document>) -> Result<()> {
        let insert = async |wave: Range<u32>| Ok(collection.insert_many(wave.map(ordered)).await.map(drop)?);
        stream::iter(self.waves()).map(insert).buffer_unordered(2).try_collect().await
    }

    /// Each document as it is inserted.
    pub fn orders(self) -> impl Iterator<Item = Document> {
        (0..self.documents).map(ordered)
    }

    /// The whole document after each event, wave by wave.
    pub fn images(self) -> impl Iterator<Item = Document> {
        self.waves().flat_map(|wave| {
            (0..Self::STAGES).flat_map(move |stage| {
                let first = wave.start;
                wave.clone().map(move |number| {
                    let mut image = ordered(number);
                    image.extend((1..=stage).flat_map(|stage| changes(first, stage)));
                    image
                })
            })
        })
    }

    fn waves(self) -> impl Iterator<Item = Range<u32>> {
        (0..self.documents).step_by(WAVE as usize).map(move |first| first..self.documents.min(first + WAVE))
    }
}

async fn load_wave(collection: &Collection<Document>, wave: Range<u32>) -> Result<()> {
    collection.insert_many(wave.clone().map(ordered)).await?;
    for stage in 1..Deliveries::STAGES {
        let filter = doc! { "_id": { "$gte": id(wave.start), "$lt": id(wave.end) } };
        collection.update_many(filter, doc! { "$set": changes(wave.start, stage) }).await?;
    }
    Ok(())
}

fn id(number: u32) -> ObjectId {
    let mut bytes = *b"\x69\xf7\x13\x40parcel\0\0";
    bytes[8..].copy_from_slice(&number.to_be_bytes());
    ObjectId::from_bytes(bytes)
}

fn time(number: u32, stage: u32) -> DateTime {
    DateTime::from_millis(FIRST_ORDER_MILLISECONDS + i64::from(number) * 37 + i64::from(stage) * 600_000)
}

fn ordered(number: u32) -> Document {
    let n = i64::from(number);
    let place = |street: &str, offset: i64| {
        let spread = ((n * 7919 + offset) % 100_000) as f64;
        doc! {
            "address": format!("{} {street}, Springfield", (n + offset) % 900 + 1),
            "lat": (4_100_000.0 + spread) / 1e5,
            "lng": (-8_700_000.0 - spread) / 1e5,
        }
    };
    doc! {
        "_id": id(number),
        "reference": format!("DLV-{number:09}"),
        "status": "ordered",
        "customer": { "id": n * 31 % 90_000, "name": format!("Customer {}", n % 9_973), "phone": "+1-555-0100" },
        "pickup": place("Market Street", 17),
        "dropoff": place("Orchard Avenue", 4_001),
        "items": [
            { "sku": format!("SKU-{:05}", n % 20_011), "quantity": 1, "cents": 1_299 },
            { "sku": format!("SKU-{:05}", n % 7_001), "quantity": 3, "cents": 450 },
        ],
        "total_cents": 2_649,
        "note": "Leave it at the front desk",
        "created_at": time(number, 0),
        "updated_at": time(number, 0),
    }
}

/// The fields that `stage` sets in the wave that begins with delivery `first`.
fn changes(first: u32, stage: u32) -> Document {
    let at = time(first, stage);
    match stage {
        1 => {
            doc! { "status": "assigned", "courier": { "id": i64::from(first / WAVE), "by": "bike" }, "updated_at": at }
        }
        2 => doc! { "status": "picked_up", "eta_minutes": 14, "updated_at": at },
        _ => doc! { "status": "delivered", "eta_minutes": 0, "updated_at": at },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MongoDb;

    #[tokio::test]
    async fn the_last_images_are_what_the_load_leaves() -> Result<()> {
        let source = MongoDb::shared().await?.database().await?;
        let collection = source.create_collection("deliveries").await?;
        let workload = Deliveries::new(3);
        workload.load(&collection).await?;

        let stored: Vec<_> = collection.find(doc! {}).sort(doc! { "_id": 1 }).await?.try_collect().await?;
        let images: Vec<_> = workload.images().collect();
        assert_eq!(images.len() as u64, workload.events());
        assert_eq!(stored, images[9..]);
        let size = stored[0].to_vec().unwrap().len();
        assert!((540..580).contains(&size), "{size} bytes");
        Ok(())
    }
}
