//! The user's mappings, templates and pipelines.

use bson::doc;
use deltaline_apply::sink::Table;
use deltaline_testkit::services::ElasticsearchApi;
use serde_json::{Value, json};

use super::front::{Conduct, Front};
use super::{create, fatal, found, has, opened, read, row, store};
use crate::rig::{Pipeline, Result, Script};

const UNINDEXED: &str = "_deltaline.unindexed";

async fn template(api: &ElasticsearchApi, template: Value) -> Result<()> {
    let body = json!({ "index_patterns": [api.prefixed("orders*")], "template": template });
    Ok(api.call("PUT", &format!("_index_template/{}", api.prefixed("own")), body).await.map(drop)?)
}

async fn pipeline(api: &ElasticsearchApi, processors: Value) -> Result<String> {
    let name = api.prefixed("own");
    api.call("PUT", &format!("_ingest/pipeline/{name}"), json!({ "processors": processors })).await?;
    Ok(name)
}

#[tokio::test]
async fn a_document_that_the_mapping_rejects_is_kept_counted_and_mended() -> Result<()> {
    let ((store, api), mut script) = (store().await?, Script::new());
    let (sink, table) = opened(store.url()).await?;
    store.apply([script.insert(doc! { "_id": 1, "m": { "x": 1 } })]).await?;
    let mixed = [doc! { "_id": 2, "m": "t" }, doc! { "_id": 3, "m": { "x": 2 } }];
    let status = store.apply(mixed.map(|document| script.insert(document))).await?;
    assert_eq!((status.dead_letters, sink.unindexed(&table).await?, store.count("orders").await?), (0, 1, 3));
    assert_eq!(found(&api, has("m.x")).await?, ["1", "3"]);
    let refused = api.search(&api.alias("orders"), has(UNINDEXED)).await?;
    assert!(matches!(&refused[..], [(id, source)] if id == "2" && source.contains("[m]")), "{refused:?}");

    store.apply([script.set(2, doc! { "n": 1 })]).await?;
    assert_eq!(store.rows("orders").await?["2"], json!({ "_id": 2, "m": "t", "n": 1 }));
    store.apply([script.set(2, doc! { "m": { "x": 3 } })]).await?;
    assert_eq!((found(&api, has("n")).await?, sink.unindexed(&table).await?), (vec!["2".into()], 0));
    Ok(())
}

#[tokio::test]
async fn the_log_counts_rejected_documents_without_quoting_them() -> Result<()> {
    let ((store, _), source) = (store().await?, Pipeline::new().await?);
    source.insert([1]).await?;
    source.sync(&store).catch_up().await?;
    source.orders.insert_one(doc! { "_id": 2, "n": "hunter2" }).await?;
    let output = source.sync(&store).catch_up().await?;
    assert!(output.stderr.contains("stored unindexed") && output.stderr.contains("count=1"), "{output}");
    assert!(!output.stderr.contains("hunter2"), "{output}");
    store.equals(&source.orders).await
}

#[tokio::test]
async fn a_templates_analyzer_strict_mapping_shards_and_meta_apply() -> Result<()> {
    let ((store, api), mut script) = (store().await?, Script::new());
    let analyzer = json!({ "folded": { "tokenizer": "standard", "filter": ["lowercase", "asciifolding"] } });
    let properties = json!({ "title": { "type": "text", "analyzer": "folded" } });
    let mappings = json!({ "dynamic": "strict", "_meta": { "team": "search" }, "properties": properties });
    let settings = json!({ "number_of_shards": 2, "analysis": { "analyzer": analyzer } });
    template(&api, json!({ "settings": settings, "mappings": mappings })).await?;
    let documents = [doc! { "_id": 1, "title": "Café" }, doc! { "_id": 2, "other": 1 }, doc! { "_id": 3 }];
    store.apply(documents.map(|document| script.insert(document))).await?;
    store.apply([script.delete(3)]).await?;

    assert_eq!(found(&api, json!({ "match": { "title": "cafe" } })).await?, ["1"]);
    assert_eq!((found(&api, has(UNINDEXED)).await?, store.count("orders").await?), (vec!["2".into()], 2));
    let index = &api.call("GET", &api.index("orders"), Value::Null).await?[api.index("orders")];
    assert_eq!(index["mappings"]["_meta"]["team"], "search");
    assert_eq!(index["settings"]["index"]["number_of_shards"], "2");
    Ok(())
}

#[tokio::test]
async fn a_default_pipeline_shapes_what_is_searched_and_never_the_base() -> Result<()> {
    let ((store, api), mut script) = (store().await?, Script::new());
    let processors = json!([
        { "drop": { "if": "ctx.name == 'drop'" } },
        { "fail": { "if": "ctx.name == 'fail'", "message": "no" } },
        { "rename": { "field": "name", "target_field": "label" } },
    ]);
    template(&api, json!({ "settings": { "default_pipeline": pipeline(&api, processors).await? } })).await?;
    let names = (1..).zip(["kept", "drop", "fail", "deleted"]);
    store.apply(names.map(|(id, name)| script.insert(doc! { "_id": id, "name": name }))).await?;
    store.apply([script.set(1, doc! { "n": 1 }), script.delete(4), script.insert(doc! { "_id": 5 })]).await?;
    assert_eq!(found(&api, json!({ "match": { "label": "kept" } })).await?, ["1"]);
    assert_eq!(found(&api, has(UNINDEXED)).await?, ["2", "3", "5"]);
    let rows = json!({
        "1": { "_id": 1, "name": "kept", "n": 1 },
        "2": { "_id": 2, "name": "drop" },
        "3": { "_id": 3, "name": "fail" },
        "5": { "_id": 5 },
    });
    assert_eq!((store.rows("orders").await?, store.incomplete().await?), (rows, vec![]));
    Ok(())
}

#[tokio::test]
async fn a_document_that_fails_a_whole_piped_request_is_found_and_stored_unindexed() -> Result<()> {
    let (_store, api) = store().await?;
    template(&api, json!({ "settings": { "default_pipeline": pipeline(&api, json!([])).await? } })).await?;
    let front = Front::start(&api).await?;
    let (sink, table) = opened(&front.url).await?;
    front.behave(|request| match request.body.contains(r#"{"poison":"#) {
        true => Conduct::Fail(400, "x_content_parse_exception"),
        false => Conduct::Pass,
    });
    let rows = ["a", "b", "poison", "c", "d"].map(|id| row(id, 1, Some(&format!(r#"{{"{id}":1}}"#))));
    create(&*sink, &table, &rows).await?;
    assert_eq!(read(&*sink, &table, &rows).await?, rows);
    assert_eq!(found(&api, has(UNINDEXED)).await?, ["poison"]);
    Ok(())
}

#[tokio::test]
async fn what_would_corrupt_a_base_is_refused_before_any_write() -> Result<()> {
    let (store, api) = store().await?;
    let (sink, table) = (deltaline_sinks::connect(store.url()).await?, Table::named("orders"));
    let own = pipeline(&api, json!([])).await?;
    for (index, problem) in [
        (json!({ "mappings": { "_source": { "excludes": ["secret"] } } }), "_source.excludes"),
        (json!({ "mappings": { "_source": { "enabled": false } } }), "_source disabled"),
        (json!({ "mappings": { "_routing": { "required": true } } }), "_routing"),
        (json!({ "settings": { "final_pipeline": own } }), "final_pipeline"),
        (json!({ "settings": { "default_pipeline": api.prefixed("absent") } }), "does not exist"),
    ] {
        template(&api, index).await?;
        fatal(sink.open(&table).await, problem);
        store.execute("DROP TABLE orders").await?;
    }
    template(&api, json!({ "settings": { "default_pipeline": own } })).await?;
    for processor in [
        json!({ "set": { "field": "_id", "value": "{{sku}}" } }),
        json!({ "remove": { "field": ["a", "_deltaline.state"] } }),
        json!({ "script": { "source": "ctx._index = 'other'" } }),
        json!({ "trim": { "field": "a", "on_failure": [{ "set": { "field": "_index", "value": "failed" } }] } }),
    ] {
        pipeline(&api, json!([processor])).await?;
        fatal(sink.open(&table).await, "can change _id");
    }
    pipeline(&api, json!([{ "set": { "field": "copy", "value": "{{_id}}" } }])).await?;
    assert!(!sink.open(&table).await?.has_rows);
    Ok(())
}
