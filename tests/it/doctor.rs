//! `deltaline doctor` finds what would stop a pipeline, gives remedies that work, and changes nothing.

use anyhow::Context;
use bson::doc;
use deltaline_testkit::{MongoCluster, PubSub, Scratch};
use serde_json::Value;

use crate::rig::{Deltaline, PATIENCE, Pipeline, Result, Script, Store, closed_port};

/// The findings of one run.
struct Visit(Vec<Value>);

impl Visit {
    async fn of(command: Deltaline) -> Result<Self> {
        let output = command.with(["--json"]).spawn()?.wait(PATIENCE).await?;
        let mut report: Value = serde_json::from_str(&output.stdout).with_context(|| output.to_string())?;
        assert_eq!(output.status.code(), Some((report["problems"] != 0).into()), "{output}");
        Ok(Self(serde_json::from_value(report["findings"].take())?))
    }

    fn of_severity(&self, severity: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |it| it["severity"] == severity)
    }

    /// The remedy of the finding that has this severity and this phrase.
    #[track_caller]
    fn remedy(&self, severity: &str, phrase: &str) -> &str {
        let found = self.of_severity(severity).find(|it| it["finding"].as_str().is_some_and(|it| it.contains(phrase)));
        found.unwrap_or_else(|| panic!("no {severity} has {phrase:?}: {:#?}", self.0))["remedy"]
            .as_str()
            .unwrap_or_default()
    }

    #[track_caller]
    fn has_no_problem(&self) {
        assert_eq!(self.of_severity("problem").count(), 0, "{:#?}", self.0);
    }
}

fn doctor(folder: &Scratch, flags: &[&str]) -> Deltaline {
    Deltaline::new(folder, ["doctor"]).with(flags)
}

#[tokio::test]
async fn a_pipeline_that_is_ready_has_no_problem_and_nothing_is_created() -> Result<()> {
    let (pipeline, pubsub, stores) = (Pipeline::new().await?, PubSub::shared().await?, Store::each().await?);
    let (topic, collection) = (pubsub.topic().await?, pipeline.source.namespace("orders"));
    let (source, output, input) = (pipeline.source.url(), topic.url(), topic.subscription().url());
    let settings = format!("source = '{source}'\ncollection = '{collection}'\noutput = '{output}'\ninput = '{input}'");
    pipeline.folder.write("pipeline.toml", settings)?;
    let visit = |store: &Store| {
        Visit::of(
            doctor(&pipeline.folder, &["--config", "pipeline.toml", "--to", store.url()]).emulator(pubsub.address()),
        )
    };
    let is_router = pipeline.source.handle().run_command(doc! { "hello": 1 }).await?.get_str("msg").is_ok();
    let kind = if is_router { "sharded cluster" } else { "replica set" };
    for store in &stores {
        let before = visit(store).await?;
        before.has_no_problem();
        for phrase in [kind, "their change stream", "has no checkpoint", "is ordered", "will be created"] {
            before.remedy("ok", phrase);
        }
        Deltaline::new(&pipeline.folder, ["dead-letters", "list", "--to", store.url()]).fails_with(&[]).await?;
    }
    assert_eq!(std::fs::read_dir(pipeline.folder.path())?.count(), 1);

    pipeline.produce("all.jsonl").catch_up().await?;
    for store in &stores {
        pipeline.apply("all.jsonl", store).succeeds().await?;
        let after = visit(store).await?;
        after.has_no_problem();
        for phrase in ["still in the oplog", "a format that this release reads", "can be written as it is"] {
            after.remedy("ok", phrase);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_source_is_checked_for_rights_images_and_a_checkpoint_that_has_left_the_oplog() -> Result<()> {
    let cluster = MongoCluster::options().password("root").tiny_oplog().start().await?;
    let pipeline = Pipeline::on(&cluster).await?;
    let (handle, database, collection) =
        (pipeline.source.handle(), pipeline.source.name(), pipeline.source.namespace("orders"));
    let visit = |url: &str, more: &[&str]| {
        Visit::of(doctor(&pipeline.folder, &["--source", url, "--collection", &collection]).with(more))
    };

    handle.run_command(doc! { "createUser": "cdc", "pwd": "hunter2", "roles": [] }).await?;
    let limited = format!("mongodb://cdc:hunter2@{}/?authSource={database}", pipeline.source.address());
    let found = visit(&limited, &[]).await?;
    let grant = found
        .remedy("problem", "the user may not")
        .strip_prefix(&format!("db.getSiblingDB(\"{database}\").grantRolesToUser(\"cdc\", "));
    let roles: Value = serde_json::from_str(grant.context("another command")?.trim_end_matches(')'))?;
    handle.run_command(doc! { "grantRolesToUser": "cdc", "roles": bson::serialize_to_bson(&roles)? }).await?;
    let found = visit(&limited, &[]).await?;
    found.has_no_problem();
    assert!(found.remedy("warning", "window cannot be read").contains(r#""db":"local""#));

    let found = visit(&limited, &["--pre-images", "--collection", &pipeline.source.namespace("absent")]).await?;
    assert!(found.remedy("problem", "does not record").contains("changeStreamPreAndPostImages: {enabled: true}"));
    found.remedy("problem", "absent does not exist");
    handle.run_command(doc! { "collMod": "orders", "changeStreamPreAndPostImages": { "enabled": true } }).await?;
    assert!(visit(&limited, &[]).await?.remedy("warning", "not asked for").contains("{enabled: false}"));

    pipeline.produce("all.jsonl").catch_up().await?;
    pipeline.insert([1]).await?;
    cluster.roll_oplog_past(pipeline.source.cluster_time().await?).await?;
    let checkpoint = std::fs::read(pipeline.checkpoint())?;
    let found = visit(pipeline.source.url(), &[]).await?;
    assert!(found.remedy("warning", "the oplog reaches back").contains("replSetResizeOplog"));
    found.remedy("problem", "history is lost");
    assert_eq!(std::fs::read(pipeline.checkpoint())?, checkpoint);
    Ok(())
}

#[tokio::test]
async fn subscriptions_that_would_lose_order_or_messages_are_problems() -> Result<()> {
    let (folder, pubsub) = (Scratch::new()?, PubSub::shared().await?);
    let (topic, other) = (pubsub.topic().await?, pubsub.topic().await?);
    let (unordered, lettering) = (topic.unordered_subscription().await?, topic.dead_lettering_subscription().await?);
    let absent = format!("{}-absent", topic.subscription().url());
    let flags = [
        "--topic",
        topic.url(),
        "--subscription",
        unordered.url(),
        lettering.url(),
        other.subscription().url(),
        &absent,
    ];
    let visit = |more: &[&str]| Visit::of(doctor(&folder, &flags).with(more).emulator(pubsub.address()));
    let found = visit(&["--tombstone-days", "1"]).await?;
    found.remedy("problem", "ordering off");
    found.remedy("problem", "does not publish");
    assert!(found.remedy("problem", "dead-letter topic").ends_with("--clear-dead-letter-policy"));
    assert!(found.remedy("problem", "keep tombstones").ends_with("--tombstone-days 9"));

    let setup = found.remedy("problem", "does not exist").split(' ').skip(1);
    Deltaline::new(&folder, setup).emulator(pubsub.address()).succeeds().await?;
    visit(&[]).await?.remedy("ok", &format!("{absent} is ordered"));
    Ok(())
}

#[tokio::test]
async fn a_sink_is_checked_for_grants_constraints_breaks_and_its_format() -> Result<()> {
    let (folder, store, mut script) = (Scratch::new()?, Store::postgres().await?, Script::new());
    let (first, _lost) = (script.insert(doc! { "_id": 1 }), script.set(1, doc! { "a": 1 }));
    store.apply([first, script.set(1, doc! { "b": 2 })]).await?;
    let visit = |url: &str| Visit::of(doctor(&folder, &["--to", url, "--collection", "shop.orders", "shop.new"]));
    assert_eq!(
        visit(store.url()).await?.remedy("problem", "lost messages"),
        "deltaline verify --repair --collection shop.orders"
    );

    let mut limited = url::Url::parse(store.url())?;
    let user = format!("{}_user", limited.path().trim_start_matches('/'));
    store
        .execute(&format!("CREATE ROLE {user} LOGIN PASSWORD 'hunter2'; REVOKE CREATE ON SCHEMA public FROM PUBLIC"))
        .await?;
    limited.set_username(&user).and(limited.set_password(Some("hunter2"))).ok().context("the URL takes no user")?;
    // The first round's remedy lets it read the format, and so look further.
    for _ in 0..2 {
        let found = visit(limited.as_str()).await?;
        for grant in
            found.of_severity("problem").filter_map(|it| it["remedy"].as_str()).filter(|it| it.starts_with("GRANT"))
        {
            store.execute(grant).await?;
        }
    }
    let found = visit(limited.as_str()).await?;
    assert_eq!(found.of_severity("problem").count(), 1, "only the break is left: {:#?}", found.0);
    assert_eq!(found.remedy("warning", "does not own"), format!("ALTER TABLE \"orders\" OWNER TO {user}"));
    let mut feed = crate::rig::Feed::start(deltaline_apply::Worker::new(
        deltaline_sinks::connect(limited.as_str()).await?,
        Default::default(),
    ));
    feed.apply([script.insert(doc! { "_id": 2 }), script.delete(2)]).await?;
    feed.finish().await?;
    store.execute(&format!("DROP OWNED BY {user}; DROP ROLE {user}")).await?;

    store.execute("CREATE UNIQUE INDEX one_each ON orders ((doc ->> 'n')); CREATE TABLE new (n int)").await?;
    let found = visit(store.url()).await?;
    assert!(found.remedy("problem", "one_each").contains("plain index"));
    found.remedy("problem", "Deltaline did not create");
    store.execute("UPDATE _deltaline_format SET version = 2").await?;
    assert_eq!(visit(store.url()).await?.remedy("problem", "has format"), "upgrade Deltaline");
    Ok(())
}

#[tokio::test]
async fn every_part_is_checked_even_if_none_answers_and_no_password_is_shown() -> Result<()> {
    let folder = Scratch::new()?;
    let source = format!("mongodb://me:hunter2@{}/?serverSelectionTimeoutMS=100", closed_port());
    let sink = format!("postgres://me:hunter2@{}/shop", closed_port());
    let output = doctor(&folder, &["--source", &source, "--to", &sink]).spawn()?.wait(PATIENCE).await?;
    let problems =
        ["PROBLEM  source   cannot reach MongoDB", "PROBLEM  sink     cannot reach Postgres", "2 problem(s)"];
    assert!(problems.iter().all(|it| output.stdout.contains(it)) && output.status.code() == Some(1), "{output}");
    assert!(!output.to_string().contains("hunter2"), "{output}");
    assert_eq!(doctor(&folder, &[]).fails_with(&["nothing to check"]).await?.status.code(), Some(2));
    Ok(())
}
