//! Tables as users shape them: typed columns, hidden fields, soft deletes, schemas, and tables of their own.

use std::time::Duration;

use bson::{DateTime, Decimal128, doc};
use deltaline_apply::{Config, TableConfig};
use deltaline_envelope::Record;
use deltaline_testkit::services::ElasticsearchApi;
use deltaline_testkit::{Postgres, RandomWriter, compare};
use serde_json::json;

use crate::rig::{Deltaline, Pipeline, Result, Script, Store, unnumbered};

const SECRET: &str = "4111-hunter2";

/// The sinks whose typed columns these tests can read with one SQL.
async fn sql_stores() -> Result<[Store; 3]> {
    Ok([Store::postgres().await?, Store::sqlite()?, Store::clickhouse().await?])
}

/// `sync`, with these settings for the collection.
fn shaped(pipeline: &Pipeline, store: &Store, settings: &str) -> Result<Deltaline> {
    pipeline.folder.write("shape.toml", format!("[tables.\"{}\"]\n{settings}", pipeline.orders.namespace()))?;
    Ok(pipeline.sync(store).with(["--config", "shape.toml"]))
}

fn config(change: impl FnOnce(&mut TableConfig)) -> Result<Config> {
    let mut config = Config::default();
    change(config.tables.entry("shop.orders".parse()?).or_default());
    Ok(config)
}

async fn column(store: &Store, name: &str) -> Result<Vec<String>> {
    store.texts(&format!("SELECT COALESCE(CAST({name} AS text), 'null') FROM orders ORDER BY id")).await
}

#[tokio::test]
async fn typed_columns_follow_deltas_and_one_added_later_is_filled_from_the_documents() -> Result<()> {
    const TOTAL: &str = r#"columns.total = { path = "amount.total", type = "decimal" }"#;
    for store in sql_stores().await? {
        let pipeline = Pipeline::new().await?;
        let exact: Decimal128 = "12345678901234567890123456.12345678".parse()?;
        let day = DateTime::parse_rfc3339_str("2026-03-29T02:30:00Z")?;
        pipeline
            .orders
            .insert_many([
                doc! { "_id": 1, "amount": { "total": exact }, "placed": day, "a \"b\"": 5 },
                doc! { "_id": 2, "amount": { "total": "free" }, "placed": DateTime::MAX },
                doc! { "_id": 3 },
            ])
            .await?;
        let output = shaped(&pipeline, &store, TOTAL)?.catch_up().await?;
        assert!(output.stderr.contains("misfits="), "{output}");
        assert_eq!(column(&store, "total").await?, ["12345678901234567890123456.12345678", "null", "null"]);

        pipeline.orders.update_one(doc! { "_id": 2 }, doc! { "$set": { "amount.total": 2.5 } }).await?;
        pipeline.orders.update_one(doc! { "_id": 1 }, doc! { "$unset": { "amount.total": 1 } }).await?;
        let more = format!("{TOTAL}\ncolumns.placed = 'date'\ncolumns.'a \"b\"' = 'integer'");
        shaped(&pipeline, &store, &more)?.catch_up().await?;
        assert_eq!(column(&store, "total").await?, ["null", "2.5", "null"]);
        store.equals(&pipeline.orders).await?;

        // No change comes after this column is added.
        shaped(&pipeline, &store, &format!("{more}\ncolumns.number = {{ path = '_id', type = 'integer' }}"))?
            .catch_up()
            .await?;
        assert_eq!(column(&store, "number").await?, ["1", "2", "3"]);
        assert_eq!(column(&store, "placed").await?, ["2026-03-29", "null", "null"]);
        assert_eq!(column(&store, r#""a ""b""""#).await?, ["5", "null", "null"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_search_finds_documents_by_a_column_added_later_and_by_their_soft_delete() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::elasticsearch().await?);
    let api = ElasticsearchApi::new(store.url())?;
    let found = async |query| {
        let mut ids = Vec::from_iter(api.search(&api.alias("orders"), query).await?.into_iter().map(|(id, _)| id));
        ids.sort();
        anyhow::Ok(ids)
    };
    pipeline.orders.insert_many([(1, 9), (2, 10), (3, 11)].map(|(id, n)| doc! { "_id": id, "a": { "n": n } })).await?;
    shaped(&pipeline, &store, "soft_deletes = true")?.catch_up().await?;
    pipeline.delete(3).await?;
    shaped(&pipeline, &store, "soft_deletes = true\ncolumns.total = { path = 'a.n', type = 'decimal' }")?
        .catch_up()
        .await?;
    assert_eq!(found(json!({ "range": { "total": { "gt": 9.5 } } })).await?, ["2", "3"]);
    assert_eq!(found(json!({ "exists": { "field": "_deleted_at" } })).await?, ["3"]);
    Ok(())
}

#[tokio::test]
async fn hidden_fields_are_in_no_row_whatever_delta_brings_them() -> Result<()> {
    let hide = |table: &mut TableConfig| {
        (table.exclude, table.mask) = (vec!["card".into(), "lines.pin".into()], vec!["user.email".into()]);
    };
    let mut script = Script::new();
    let messages = [
        script.insert(doc! { "_id": 1, "card": { "n": SECRET }, "lines": [{ "k": 1, "pin": SECRET }], "user": { "email": [SECRET] } }),
        script.set(1, doc! { "card.n": SECRET, "lines.0.pin": SECRET, "lines.1": { "k": 2, "pin": SECRET }, "user.email.1": SECRET }),
        script.update(1, doc! { "updatedFields": { "n": 1 }, "removedFields": ["card", "lines.1.pin"] }),
        script.insert(doc! { "_id": 2, "user": { "email": SECRET } }),
        script.set(2, doc! { "user": { "name": "a", "email": SECRET }, "card": SECRET }),
    ];
    for store in Store::each().await? {
        let mut feed = store.feed(config(hide)?).await?;
        for message in &messages {
            feed.apply([message.clone()]).await?;
        }
        assert_eq!(feed.finish().await?.incomplete_rows, 0);
        let expected = json!({
            "1": { "_id": 1, "lines": [{ "k": 1 }, { "k": 2 }], "user": { "email": "***" }, "n": 1 },
            "2": { "_id": 2, "user": { "name": "a", "email": "***" } },
        });
        assert_eq!(store.rows("orders").await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn hidden_fields_are_in_no_dead_letter_and_leave_the_rows_that_had_them() -> Result<()> {
    let (store, mut script) = (Store::sqlite()?, Script::new());
    store.apply([script.insert(doc! { "_id": 1, "card": SECRET, "kept": "yes" })]).await?;

    let mut feed = store.feed(config(|table| table.exclude = vec!["card".into()])?).await?;
    let insert = unnumbered(&script.insert(doc! { "_id": 2, "card": SECRET, "kept": "yes" }));
    let damaged = |from: &str, to: &str| Record {
        value: String::from_utf8_lossy(&insert.value).replace(from, to).into(),
        ..Record::default()
    };
    feed.send([damaged(r#""op":"c""#, r#""op":"?""#), damaged(r#"yes\"}"#, "yes"), damaged(r#","source""#, "torn")]);
    assert_eq!(feed.finish().await?.dead_letters, 3);

    let letters = store.texts("SELECT CAST(value AS text) || reason FROM _deltaline_dead_letters").await?;
    assert!(letters.len() == 3 && letters.iter().all(|letter| !letter.contains(SECRET)), "{letters:?}");
    assert!(letters.iter().any(|letter| letter.contains("yes")), "the rest of a readable message is kept");
    assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1, "kept": "yes" } }));
    Ok(())
}

#[tokio::test]
async fn a_sql_sources_columns_are_hidden_and_its_deletes_can_be_soft() -> Result<()> {
    let event = |op: &str, lsn: u32, id: u32| {
        let row = json!({ "id": id, "card": SECRET, "pin": 1234, "n": lsn });
        let source = json!({ "connector": "postgresql", "schema": "shop", "table": "orders", "ts_ms": 1_800_000_000_000_i64, "lsn": lsn, "sequence": format!("[\"1\",\"{lsn}\"]") });
        let value =
            json!({ "op": op, "after": if op == "d" { json!(null) } else { row }, "source": source, "ts_ms": lsn });
        Record { key: Some(json!({ "id": id }).to_string()), value: value.to_string().into(), ..Record::default() }
    };
    for store in sql_stores().await? {
        let shape = |table: &mut TableConfig| {
            (table.exclude, table.mask, table.soft_deletes) = (vec!["card".into()], vec!["pin".into()], true)
        };
        for events in [vec![event("c", 2, 1), event("c", 3, 2)], vec![event("d", 4, 1), event("c", 2, 1)]] {
            let mut feed = store.feed(config(shape)?).await?;
            feed.send(events);
            feed.finish().await?;
        }
        assert_eq!(
            (column(&store, "pin").await?, column(&store, "n").await?),
            (vec!["***".into(); 2], vec!["2".into(), "3".into()])
        );
        assert_eq!(column(&store, "substr(CAST(_deleted_at AS text), 1, 7)").await?, ["2027-01", "null"]);
        assert!(store.texts("SELECT orders.card FROM orders").await.is_err());

        for path in ["id", "card.number"] {
            let mut feed = store.feed(config(|table| table.mask = vec![path.into()])?).await?;
            feed.send([event("c", 9, 3)]);
            assert!(feed.finish().await.unwrap_err().to_string().contains("cannot be hidden"));
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_soft_delete_keeps_the_last_state_also_when_only_a_snapshot_shows_it() -> Result<()> {
    for store in sql_stores().await? {
        let pipeline = Pipeline::new().await?;
        let sync = || shaped(&pipeline, &store, "soft_deletes = true");
        pipeline.insert(1..=4).await?;
        sync()?.catch_up().await?;
        pipeline.orders.update_one(doc! { "_id": 1 }, doc! { "$set": { "last": true } }).await?;
        pipeline.orders.delete_many(doc! { "_id": { "$lte": 2 } }).await?;
        sync()?.catch_up().await?;
        let deleted = "SELECT id FROM orders WHERE _deleted_at IS NOT NULL ORDER BY id";
        assert_eq!(store.texts(deleted).await?, ["1", "2"]);
        let first_time = column(&store, "_deleted_at").await?.remove(0);

        pipeline.insert([2]).await?;
        pipeline.delete(3).await?;
        pipeline.lose_checkpoint()?;
        sync()?.catch_up().await?;
        assert_eq!(store.texts(deleted).await?, ["1", "3"]);
        assert_eq!((store.count("orders").await?, &store.rows("orders").await?["1"]["last"]), (4, &json!(true)));
        assert_eq!(column(&store, "_deleted_at").await?[0], first_time);
    }
    Ok(())
}

#[tokio::test]
async fn a_worker_without_a_tables_settings_does_not_fetch_its_hidden_fields() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    pipeline.orders.insert_one(doc! { "_id": 1, "card": SECRET, "n": 0 }).await?;
    shaped(&pipeline, &store, "exclude = ['card']")?.catch_up().await?;
    store.execute("DELETE FROM orders").await?;
    pipeline.increment(1).await?;
    pipeline.produce("delta.jsonl").catch_up().await?;
    let ours = || pipeline.apply("delta.jsonl", &store).with(["--config", "shape.toml"]);
    ours().succeeds().await?;

    pipeline.folder.write("nothing.jsonl", "")?;
    pipeline.apply("nothing.jsonl", &store).with(["--source", pipeline.source.url()]).succeeds().await?;
    assert_eq!(store.incomplete().await?, ["1"]);
    ours().with(["--source", pipeline.source.url()]).succeeds().await?;
    assert_eq!(store.rows("orders").await?, json!({ "1": { "_id": 1, "n": 1 } }));
    Ok(())
}

#[tokio::test]
async fn a_purged_tombstone_opens_no_way_back() -> Result<()> {
    for store in Store::each().await? {
        let mut script = Script::new();
        let (insert, other) = (script.insert(doc! { "_id": 1 }), script.insert(doc! { "_id": 2 }));
        store.apply([&insert, &other, &script.delete(1)].map(unnumbered)).await?;
        assert_eq!(store.count("_deltaline_tombstones").await?, 1);

        let mut config = Config::default();
        config.tombstone_retention = Duration::ZERO;
        store.feed(config).await?.finish().await?;
        assert_eq!(store.count("_deltaline_tombstones").await?, 0);
        store.apply([unnumbered(&insert)]).await?;
        assert_eq!(store.rows("orders").await?, json!({ "2": { "_id": 2 } }));
        store.apply([unnumbered(&script.insert(doc! { "_id": 1, "again": true }))]).await?;
        assert_eq!(store.rows("orders").await?["1"]["again"], true);
    }
    Ok(())
}

#[tokio::test]
async fn a_table_can_be_in_a_schema_and_the_sinks_own_schema_names_the_same_table() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::postgres().await?);
    pipeline.insert(1..=2).await?;
    for _ in 0..2 {
        shaped(&pipeline, &store, "schema = 'Raw \"data\"'\nname = 'a.b'")?.catch_up().await?;
        pipeline.delete(2).await?;
    }
    assert_eq!(store.texts(r#"SELECT id FROM "Raw ""data"""."a.b""#).await?, ["1"]);

    shaped(&pipeline, &store, "schema = 'public'")?.catch_up().await?;
    pipeline.increment(1).await?;
    let output = pipeline.sync(&store).catch_up().await?;
    assert!(output.stderr.contains("changes=1 reads=0"), "{output}");
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn a_users_own_table_keeps_its_columns_and_comes_to_equal_the_source() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::postgres().await?);
    pipeline.orders.insert_many([doc! { "_id": 1, "n": 7 }, doc! { "_id": 2, "n": 8 }]).await?;
    let create = "CREATE TABLE orders (id varchar(40) PRIMARY KEY, doc jsonb, n int, note text DEFAULT 'new'); \
                  INSERT INTO orders VALUES ('1', NULL, 0, 'mine'), ('9', '{}', 0, 'stale')";
    store.execute(create).await?;
    pipeline.sync(&store).fails_with(&["existing = true"]).await?;
    shaped(&pipeline, &store, "existing = true\ncolumns.n = 'integer'")?.catch_up().await?;
    assert_eq!(column(&store, "n || note").await?, ["7mine", "8new"]);
    store.equals(&pipeline.orders).await
}

#[tokio::test]
async fn writes_go_through_pgbouncer_in_transaction_mode() -> Result<()> {
    let (pipeline, database) = (Pipeline::new().await?, Postgres::shared().await?.database().await?);
    let (pooler, mut writer) = (database.pooler().await?, RandomWriter::new(&pipeline.orders, 7).keys(200));
    writer.populate().await?;
    for _ in 0..3 {
        writer.write(200).await?;
        pipeline.produce("orders.jsonl").catch_up().await?;
        Deltaline::new(&pipeline.folder, ["apply", "--from", "orders.jsonl", "--to", pooler.url()]).succeeds().await?;
        let comparison = compare(&pipeline.orders, database.url()).await?;
        assert!(comparison.is_equal(), "{comparison}");
    }
    Ok(())
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_by_name() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    for (settings, problem) in [
        ("mask = ['_id']", "_id cannot be hidden"),
        ("exclude = ['a..b']", "is no path"),
        ("exclude = ['cards.0.number']", "has an index"),
        ("columns.doc = 'text'", "is taken"),
        ("columns.n = 'intger'", "unknown column type"),
        ("columns.n = { pth = 'a', type = 'text' }", "`pth`"),
        ("exclud = ['a']", "`exclud` is unknown"),
    ] {
        shaped(&pipeline, &store, settings)?.fails_with(&[problem]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_row_that_is_written_again_for_a_new_setting_can_still_be_fetched() -> Result<()> {
    for store in Store::each().await? {
        let mut script = Script::new();
        store.apply([script.insert(doc! { "_id": 1, "card": 7 }), script.set(1, doc! { "no.such": 1 })]).await?;
        store.feed(config(|table| table.mask = vec!["card".into()])?).await?.finish().await?;
        assert_eq!(store.rows("orders").await?["1"]["card"], "***");
        let sink = deltaline_sinks::connect(store.url()).await?;
        let incomplete = sink.incomplete(&deltaline_apply::sink::Table::named("orders"), None, 9).await?;
        assert_eq!(Vec::from_iter(incomplete.iter().map(|(_, key)| key.as_str())), [r#"{"_id": 1}"#]);
    }
    Ok(())
}

#[tokio::test]
async fn settings_that_would_fail_to_hide_a_field_are_refused() -> Result<()> {
    let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
    pipeline.orders.insert_one(doc! { "card": SECRET }).await?;
    shaped(&pipeline, &store, "mask = 'card'\nMask = 'other'")?.fails_with(&["`mask` is given twice"]).await?;
    let field = format!("--exclude-field={}.card", pipeline.orders.namespace());
    pipeline.sync(&store).with([field]).fails_with(&["exclude = "]).await?;
    pipeline
        .folder
        .write("case.toml", format!("[tables.\"{}\"]\nmask = 'card'", pipeline.source.namespace("Orders")))?;
    pipeline.sync(&store).with(["--config", "case.toml"]).fails_with(&["letter case"]).await?;
    assert_eq!(store.count("orders").await?, 0);
    Ok(())
}
