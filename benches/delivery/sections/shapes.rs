//! Streams of other shapes, from MongoDB to JSON beside Debezium and a bare cursor, and on to Postgres.

use anyhow::{Context, Result};
use deltaline_testkit::{MongoDb, Postgres};

use crate::contenders::bare;
use crate::contenders::debezium::Debezium;
use crate::contenders::deltaline::{self, Producer};
use crate::page::{Results, figure};
use crate::workloads::shapes::Shape;
use crate::workloads::source::Source;

pub async fn run(size: u32) -> Result<Results> {
    let (mongodb, postgres) = (MongoDb::start().await?, Postgres::start().await?);
    let producing = ["`produce`, events/s", "Times Debezium", "Of a bare cursor", "MB"];
    let mut results = Results::new(1, &[&["Shape", "Events"][..], &producing, &["`apply`, events/s", "MB"]].concat());
    let (mut worst, mut growth, mut memory) = (f64::MAX, 0.0_f64, 0.0_f64);
    for (shape, name, parts) in Shape::ALL {
        let mut smaller = None;
        for (name, events) in [(name, size.div_ceil(10 * parts)), ("", size.div_ceil(parts))] {
            let (source, sink) = (Source::on(&mongodb).await?, postgres.database().await?);
            let recording = source.folder.join("stream.jsonl");
            let mut streamer = Producer::new(&source, "streamer", "-").parked().await?;
            let mut recorder = Producer::new(&source, "recorder", &recording).parked().await?;
            let start = source.database.cluster_time().await?;
            let events = shape.load(&source.collection, events).await?;

            recorder.run(events, 0).await?;
            let peer = Debezium::prepare(&source.database).await?.stream(start, events).await?;
            let (ours, limit) =
                (streamer.run(events, 0).await?, bare::stream(&source.collection, start, events).await?);
            let applied = deltaline::apply(&recording, sink.url(), events).await?;
            source.ensure_equal(sink.url()).await.with_context(|| format!("after {events} events of {name}"))?;
            source.collection.drop().await?;

            let produced = [ours.events_per_second(), ours.times(peer), ours.times(limit), ours.memory().round()];
            let figures = [&[events as f64][..], &produced, &[applied.events_per_second(), applied.memory().round()]];
            results.row([name.into()].into_iter().chain(figures.concat().into_iter().map(figure)));
            memory = memory.max(ours.memory());
            if let Some([produced_less, applied_less]) = smaller.replace([ours, applied]) {
                worst = worst.min((ours.times(peer) / 2.0).max(ours.times(limit) / 0.85));
                growth = growth.max(produced_less.times(ours)).max(applied_less.times(applied));
            }
        }
    }
    results.at_least("Worst other shape, of 2x Debezium or 85% of a bare cursor", worst, 1.0);
    results.at_most("Time per event at ten times the size, worst shape", growth, 1.5);
    results.at_most("Producer's peak memory, worst shape, MB", memory, 128.0);
    Ok(results)
}
