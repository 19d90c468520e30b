//! What the real Debezium sent, delivered in every way that Pub/Sub may, ends as the source did.

mod case;
mod comparison;
mod ddl;
mod declare;
mod limits;
mod schedule;
mod spelling;

use anyhow::{Context, ensure};
use rand::prelude::*;

use crate::rig::{Result, Store};
use case::Case;
use declare::Declared::{self, InConfig, InTable};
use schedule::{Schedule, Stages};

#[derive(Clone, Copy, PartialEq)]
enum Workers {
    One,
    OneForEachStage,
}

/// `DELTALINE_TEST_SEEDS=N` tries more schedules than the first.
async fn check(schedule: Schedule, way: Declared, workers: Workers) -> Result<()> {
    let mut cases = Case::all()?;
    cases.retain(|case| case.is_reconstructible);
    ensure!(!cases.is_empty(), "there are no recordings");
    for seed in 0..std::env::var("DELTALINE_TEST_SEEDS").map_or(Ok(1), |count| count.parse())? {
        let (mut rng, mut stages) = (StdRng::seed_from_u64(seed), Stages::default());
        for case in &cases {
            stages.iter_mut().zip(schedule(&case.events, &mut rng)).for_each(|(all, own)| all.extend(own));
        }
        for store in Store::each().await? {
            let context = || format!("seed {seed}, {}", store.url());
            deliver(&cases, &stages, way, workers, &store).await.with_context(context)?;
            let mut problems = store.texts(COMPLAINTS).await?;
            for case in &cases {
                problems.extend(comparison::differences(case, &store).await.context(case.name.clone())?);
            }
            ensure!(problems.is_empty(), "{}:\n{}", context(), problems.join("\n"));
        }
    }
    Ok(())
}

const COMPLAINTS: &str = "SELECT target || ' has the incomplete row ' || id FROM _deltaline_incomplete UNION \
                          SELECT COALESCE(target, 'no table') || ' has a dead letter: ' || reason FROM _deltaline_dead_letters";

async fn deliver(cases: &[Case], stages: &Stages, way: Declared, workers: Workers, store: &Store) -> Result<()> {
    let config = declare::declare(cases, way, store).await?;
    let mut feed = store.feed(config.clone()).await?;
    for (index, stage) in stages.iter().enumerate() {
        if index > 0 && workers == Workers::OneForEachStage {
            feed.worker.stop().await?;
            feed = store.feed(config.clone()).await?;
        }
        feed.apply(stage.iter().cloned()).await?;
    }
    feed.finish().await.map(drop)
}

#[tokio::test]
async fn clean_with_types_in_the_config() -> Result<()> {
    check(schedule::clean, InConfig, Workers::One).await
}

#[tokio::test]
async fn split_over_restarts_in_the_users_tables() -> Result<()> {
    check(schedule::split, InTable, Workers::OneForEachStage).await
}

#[tokio::test]
async fn with_repeated_tails() -> Result<()> {
    check(schedule::repeated_tails, InConfig, Workers::One).await
}

#[tokio::test]
async fn with_the_tails_of_a_restarted_debezium() -> Result<()> {
    check(schedule::restarted_tails, InConfig, Workers::OneForEachStage).await
}

#[tokio::test]
async fn with_keys_that_overtake_each_other() -> Result<()> {
    check(schedule::shuffled_keys, InConfig, Workers::One).await
}

#[tokio::test]
async fn with_lone_late_duplicates() -> Result<()> {
    check(schedule::lone_duplicates, InConfig, Workers::One).await
}

#[tokio::test]
async fn replayed_whole() -> Result<()> {
    check(schedule::replayed_whole, InTable, Workers::One).await
}

#[tokio::test]
async fn replayed_whole_by_a_later_run() -> Result<()> {
    check(schedule::replayed_by_a_later_run, InConfig, Workers::One).await
}
