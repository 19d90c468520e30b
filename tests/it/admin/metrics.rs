//! What Prometheus scrapes.

use bson::doc;
use deltaline_admin::metrics::METRICS;

use super::Site;
use crate::rig::{Deltaline, Pipeline, Result, Store};

fn sample(metrics: &str, series: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok());
    value.unwrap_or_else(|| panic!("no {series} in {metrics}"))
}

#[tokio::test]
async fn the_counts_are_the_writes_and_a_collections_name_stays_one_label() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    let odd = pipeline.source.create_collection("a\"b\\c\nd").await?;
    odd.insert_one(doc! { "_id": 1 }).await?;
    pipeline.insert(1..=3).await?;
    let (site, _process) =
        Site::spawn(pipeline.sync(&store).with(["--collection", &odd.namespace().to_string()])).await?;
    store.converges(&pipeline.orders).await?;
    pipeline.increment(1).await?;
    pipeline.increment(2).await?;
    let orders = pipeline.source.namespace("orders");
    site.until("all", |status| status["producer"]["changes"] == 2 && status["producer"]["reads"] == 4).await?;

    let metrics = site.metrics().await?;
    let of = |name: &str, more: &str| sample(&metrics, &format!("deltaline_{name}{{collection=\"{orders}\"{more}}}"));
    assert_eq!(of("producer_events_total", r#",origin="snapshot""#), 3.0);
    assert_eq!(of("producer_events_total", r#",origin="stream""#), 2.0);
    assert_eq!(of("worker_events_total", r#",outcome="applied""#), 5.0);
    assert_eq!(of("worker_cache_lookups_total", r#",result="hit""#), 2.0);
    // The two updates count, in one commit or two, and the snapshot does not.
    assert!((1.0..=2.0).contains(&of("worker_lag_seconds_count", "")));
    assert_eq!(of("worker_lag_seconds_bucket", r#",le="1800""#), of("worker_lag_seconds_count", ""));
    let escaped = format!(r#"{{collection="{}.a\"b\\c\nd",origin="snapshot"}}"#, pipeline.source.name());
    assert_eq!(sample(&metrics, &format!("deltaline_producer_events_total{escaped}")), 1.0);
    Ok(())
}

#[tokio::test]
async fn a_running_process_exports_every_metric_of_the_catalog() -> Result<()> {
    // The shared server may be sharded, and a router shows no oplog.
    let replica_set = deltaline_testkit::MongoCluster::options().start().await?;
    let (pipeline, store) = (Pipeline::on(&replica_set).await?, Store::sqlite()?);
    pipeline.insert(0..500).await?;
    let (site, _process) =
        Site::spawn(pipeline.sync(&store).with(["--verify-every", "0.2", "--settle", "0.2"])).await?;
    super::requests::caught_up(&site, 500).await?;
    store.execute("UPDATE orders SET doc = '{}' WHERE id = '99'").await?;
    site.problem("differences").await?;
    let snapshot = ["snapshot", &pipeline.source.namespace("orders"), "--rate", "1", "--detach"];
    Deltaline::new(&pipeline.folder, snapshot).succeeds().await?;
    site.until("the oplog", |status| status["producer"]["oplog_headroom_seconds"].is_number()).await?;
    let metrics = site.metrics().await?;
    for metric in METRICS {
        assert!(metrics.contains(&format!("# TYPE {} {}\n", metric.name, metric.kind())), "{metric:?} in {metrics}");
    }
    Ok(())
}
