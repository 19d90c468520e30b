//! Logins work with the least privilege, and no password or document reaches a log, an error or a state file.

use bson::doc;
use deltaline_testkit::{MongoCluster, Output, Scratch};

use crate::rig::{Deltaline, PATIENCE, Pipeline, Result, Store, closed_port};

/// Every password here holds this, on each side of any character that needs escaping.
const MARK: &str = "hunter2";

fn assert_silent(output: &Output, folder: &Scratch, secrets: &[&str]) -> Result<()> {
    let mut texts = vec![output.stdout.clone(), output.stderr.clone()];
    for place in [folder.path().into(), folder.join("deltaline-state")] {
        for path in std::fs::read_dir(place).into_iter().flatten().map(|entry| entry.unwrap().path()) {
            texts.push(path.display().to_string());
            if path.is_file() && path.extension().is_none_or(|extension| extension != "toml") {
                texts.push(String::from_utf8_lossy(&std::fs::read(path)?).into());
            }
        }
    }
    for text in texts {
        assert!(secrets.iter().all(|secret| !text.contains(secret)), "{text}");
    }
    Ok(())
}

#[tokio::test]
async fn a_user_with_only_the_read_role_syncs_and_leaks_nothing_at_any_log_level() -> Result<()> {
    let cluster = MongoCluster::options().password("root").start().await?;
    let (pipeline, store) = (Pipeline::on(&cluster).await?, Store::postgres().await?);
    let other = pipeline.source.create_collection("other").await?;
    let user = doc! { "createUser": "reader", "pwd": format!("{MARK}@{MARK}"), "roles": ["read"] };
    pipeline.source.handle().run_command(user).await?;
    let (address, database) = (pipeline.source.address(), pipeline.source.name());
    let mut sink = url::Url::parse(store.url())?;
    let sink_password = sink.password().unwrap_or(MARK).to_owned();
    sink.set_password(Some(&sink_password)).unwrap();
    let sync = |password: &str, second: &str| {
        let source = format!("mongodb://reader:{password}@{address}/?authSource={database}");
        Deltaline::new(&pipeline.folder, ["sync", "--log-level", "trace", "--source", &source, "--to", sink.as_str()])
            .with(["--collection", &pipeline.source.namespace("orders"), second])
    };
    let (password, second) = (format!("{MARK}%40{MARK}"), other.namespace().to_string());
    let secrets = [MARK, &format!(":{sink_password}@"), "confidential"];

    pipeline.orders.insert_one(doc! { "_id": 1, "text": "confidential" }).await?;
    assert_silent(&sync(&password, &second).catch_up().await?, &pipeline.folder, &secrets)?;
    other.insert_one(doc! { "_id": "confidential" }).await?;
    pipeline.increment(1).await?;
    assert_silent(&sync(&password, &second).catch_up().await?, &pipeline.folder, &secrets)?;
    store.equals(&pipeline.orders).await?;
    store.equals(&other).await?;

    let refused = sync(MARK, &second).fails_with(&["refused the credentials", "authSource"]).await?;
    assert_silent(&refused, &pipeline.folder, &secrets)?;
    let forbidden = sync(&password, "private.orders").fails_with(&["does not let this user", "`read` role"]).await?;
    assert_silent(&forbidden, &pipeline.folder, &secrets)
}

#[tokio::test]
async fn a_password_in_a_wrong_or_misplaced_url_is_never_repeated() -> Result<()> {
    let (folder, closed) = (Scratch::new()?, closed_port());
    let mongo = format!("mongodb://me:{MARK}@{closed}/?serverSelectionTimeoutMS=100");
    let postgres = format!("postgres://me:{MARK}@{closed}/shop");
    folder.write("unquoted.toml", format!("source = {mongo}"))?;
    folder.write("misspelt.toml", format!("sorce = '{mongo}'"))?;
    folder.write("misplaced.toml", format!("input = '-'\nwriters = '{mongo}'"))?;
    let mut lines = vec![
        format!("produce --source {mongo} --collection a.b --to -"),
        format!("produce --source {mongo}&bad={MARK} --collection a.b --to -"),
        format!("produce --source {postgres} --collection a.b --to -"),
        format!("produce --source {mongo} --collection {mongo} --to -"),
        format!("produce --source {mongo} --collection a.b --to {postgres}"),
        format!("produce --source {mongo} --collection a.b --to - --state {postgres}"),
        format!("produce {mongo}"),
        format!("produce --sourc={mongo}"),
        format!("setup --topic {postgres} --subscription pubsub://me:{MARK}@project/name"),
        format!("apply --from {mongo}"),
        format!("apply --from - --to {mongo}"),
        format!("apply --from - --to {postgres}"),
        format!("apply --from - --to {postgres}?sslmode={MARK}"),
        format!("apply --from - --to postgres://{closed}/shop?password={MARK}"),
        format!("apply --config {postgres}"),
        mongo.clone(),
    ];
    lines.extend(["unquoted", "misspelt", "misplaced"].map(|name| format!("apply --config {name}.toml")));
    for unescaped in ['/', '?', '#', '@'].map(|character| format!("me:{MARK}{character}{MARK}@{closed}")) {
        lines.push(format!("produce --source mongodb://{unescaped} --collection a.b --to -"));
        lines.push(format!("apply --from - --to postgres://{unescaped}/shop"));
    }
    for line in lines {
        let mut command = Deltaline::new(&folder, line.split(' ')).variable("DELTALINE_LOG_LEVEL", "trace");
        assert_silent(&command.fails_with(&[]).await?, &folder, &[MARK])?;
    }
    let mut help = Deltaline::new(&folder, ["sync", "--help"]).variable("DELTALINE_SOURCE", &mongo).spawn()?;
    assert_silent(&help.wait_for_success(PATIENCE).await?, &folder, &[MARK])
}
