//! Each capture mode, beside Debezium in the same mode.

use anyhow::Result;
use bson::doc;
use deltaline_testkit::{Deliveries, MongoDb};

use crate::COLLECTION;
use crate::contenders::debezium::Debezium;
use crate::contenders::deltaline::Producer;
use crate::page::{Race, Results};
use crate::workloads::source::Source;

const POST_IMAGE: &str = "capture.mode.full.update.type=post_image";

/// The name of the work, our flags, and Debezium's properties.
const MODES: [(&str, &[&str], &[&str]); 6] = [
    ("Deltas, in the drop-in mode", &["--ordering", "document"], &[]),
    ("Pre-images", &["--pre-images"], &["capture.mode=change_streams_with_pre_image"]),
    ("Lookups", &["--after", "lookup"], &["capture.mode=change_streams_update_full"]),
    ("Post-images", &["--after", "post_image"], &["capture.mode=change_streams_update_full", POST_IMAGE]),
    (
        "Pre-images and lookups",
        &["--pre-images", "--after", "lookup"],
        &["capture.mode=change_streams_update_full_with_pre_image"],
    ),
    (
        "Pre- and post-images",
        &["--pre-images", "--after", "post_image"],
        &["capture.mode=change_streams_update_full_with_pre_image", POST_IMAGE],
    ),
];

pub async fn run(workload: Deliveries) -> Result<Results> {
    let (mongodb, mut race, mut producers) = (MongoDb::start().await?, Race::new(), Vec::new());
    let source = Source::on(&mongodb).await?;
    let record_images = doc! { "collMod": COLLECTION, "changeStreamPreAndPostImages": { "enabled": true } };
    source.database.handle().run_command(record_images).await?;
    for (work, flags, _) in MODES {
        producers.push(Producer::new(&source, work, "-").with(flags).parked().await?);
    }
    let start = source.load(workload.load(&source.collection)).await?;

    let debezium = Debezium::prepare(&source.database).await?;
    for ((work, _, properties), mut producer) in MODES.into_iter().zip(producers) {
        race.first(work, "Debezium", debezium.stream_with(start, workload.events(), properties).await?);
        race.next("**Deltaline**", producer.run(workload.events(), 0).await?);
    }
    Ok(race.results)
}
