//! Which collection, of which cluster, goes to which table.

use bson::{Document, doc};
use deltaline_testkit::{MongoCluster, compare_table};

use crate::rig::{Deltaline, Pipeline, Result, Store};

#[tokio::test]
async fn many_collections_of_several_databases_with_odd_names_each_get_a_table() -> Result<()> {
    let (pipeline, second) = (Pipeline::new().await?, Pipeline::new().await?);
    let names = ["select", "Mixed Case", "a.b", "x\"; DROP TABLE orders; --", "it's", "заказы", "what?", "u"];
    let mut collections = vec![pipeline.orders.clone()];
    for (name, source) in names.iter().zip([&pipeline.source, &second.source].iter().cycle()) {
        collections.push(source.create_collection(name).await?);
    }
    let others: Vec<_> = collections[1..].iter().map(|collection| collection.namespace().to_string()).collect();
    let produce = || pipeline.produce("all.jsonl").with(["--collection"]).with(&others);
    for collection in &collections {
        collection.insert_one(doc! { "_id": 1, "name": collection.name() }).await?;
    }
    produce().catch_up().await?;
    second.insert([7]).await?;
    for collection in &collections {
        collection.update_one(doc! {}, doc! { "$set": { "n": 1 } }).await?;
    }
    produce().catch_up().await?;
    for store in Store::each().await? {
        pipeline.apply("all.jsonl", &store).succeeds().await?;
        for collection in &collections {
            store.equals(collection).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn two_collections_that_would_share_a_table_are_refused_until_one_is_renamed() -> Result<()> {
    let (pipeline, second, store) = (Pipeline::new().await?, Pipeline::new().await?, Store::sqlite()?);
    pipeline.insert([1]).await?;
    second.insert([2]).await?;
    pipeline.sync(&store).catch_up().await?;
    let newcomer = second.source.namespace("orders");
    let both = || pipeline.sync(&store).with(["--collection", &newcomer]);
    both().fails_with(&["would share the table", &format!("[tables.\"{newcomer}\"]")]).await?;
    store.equals(&pipeline.orders).await?;

    pipeline.folder.write("names.toml", format!("[tables.\"{newcomer}\"]\nname = \"second\""))?;
    both().with(["--config", "names.toml"]).catch_up().await?;
    assert!(compare_table(&second.orders, store.url(), "second").await?.is_equal());
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn a_name_that_the_sink_cannot_use_is_refused_with_the_way_to_change_it() -> Result<()> {
    let [postgres, sqlite] = Store::relational().await?;
    postgres.execute("CREATE TABLE mine (n int); INSERT INTO mine VALUES (1)").await?;
    let long = "n".repeat(64);
    let cases = [
        (&postgres, long.as_str(), "longer than 63 bytes"),
        (&postgres, "mine", "did not create"),
        (&postgres, "_deltaline_entries", "cannot be used"),
        (&sqlite, "sqlite_orders", "cannot be used"),
        (&sqlite, "ORDERS", "letter case"),
    ];
    let pipeline = Pipeline::new().await?;
    pipeline.sync(&sqlite).catch_up().await?;
    for (store, name, problem) in cases {
        pipeline.source.create_collection(name).await?;
        let mut sync = pipeline.sync(store).with(["--collection", &pipeline.source.namespace(name)]);
        sync.fails_with(&[problem, "choose another in the config"]).await?;
    }
    assert_eq!(postgres.count("mine").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_snapshot_from_another_cluster_replaces_a_table_only_when_adopted() -> Result<()> {
    let (pipeline, cluster) = (Pipeline::new().await?, MongoCluster::options().start().await?);
    let other = cluster.database().await?.client().database(pipeline.source.name()).collection::<Document>("orders");
    let arguments = ["produce", "--source", cluster.url(), "--collection", &other.namespace().to_string(), "--to"];
    let produce_other = || Deltaline::new(&pipeline.folder, arguments).with(["other.jsonl"]);
    // Its positions are the lower ones, so they cannot win by rank.
    other.insert_many([doc! { "_id": 1, "other": true }, doc! { "_id": 9 }]).await?;
    produce_other().with(["--state", "other-state"]).catch_up().await?;
    pipeline.insert(1..=3).await?;
    pipeline.produce("first.jsonl").catch_up().await?;
    produce_other().fails_with(&["made on another cluster", "check the source"]).await?;

    for store in Store::each().await? {
        pipeline.apply("first.jsonl", &store).succeeds().await?;
        let output = pipeline.apply("other.jsonl", &store).fails_with(&["another cluster", "--adopt"]).await?;
        store.equals(&pipeline.orders).await?;

        let origin = output.stderr.split_whitespace().last().unwrap();
        pipeline.apply("other.jsonl", &store).with(["--adopt", origin]).succeeds().await?;
        store.converges(&other).await?;
    }
    Ok(())
}
