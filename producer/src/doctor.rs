//! Checks a source and a state as a producer would at its start, and changes neither.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use deltaline_envelope::{Advice, ClusterTime, Namespace};
use tokio::sync::watch;

use crate::source::catalog::{Entry, Selected};
use crate::source::scope::Scope;
use crate::source::stream::Stream;
use crate::source::token::Resume;
use crate::start::Start;
use crate::state::{self, Location, StateError, Summary};
use crate::{After, Config, Error, Source};

/// A weekend's outage should not cost a reload.
const SHORT_WINDOW: u32 = 24 * 3600;
const LONGER_OPLOG: &str = "on each member, run db.adminCommand({replSetResizeOplog: 1, minRetentionHours: 72})";

const STREAM_DEADLINE: Duration = Duration::from_secs(20);

/// What there is to say of the server, of the user's rights, and of the collections that the config selects.
pub async fn check_source(source: &Source, config: &Config) -> Vec<Advice> {
    let (kind, version) = (if source.is_sharded() { "sharded cluster" } else { "replica set" }, source.version());
    let mut advice = vec![Advice::ok(format!("it is a {kind} of MongoDB {version}"))];
    if !version.has_exact_paths() {
        advice.push(Advice::warning(
            "before 6.1 MongoDB does not say which field names hold dots, so some deltas cannot be applied",
            "give the workers --source, or upgrade MongoDB",
        ));
    }
    if let Err(error) = check_collections(source, config, &mut advice).await {
        advice.push(advise(source, config, error).await);
    }
    if !source.knows_cluster() {
        let finding =
            "the user may not read the cluster's id, so a collection that is created anew seems to be of another";
        advice.push(Advice::warning(finding, source.grant("clusterMonitor", "admin").await));
    }
    advice.push(check_oplog(source).await.unwrap_or_else(Advice::of_error));
    advice
}

/// What there is to say of the state, and with a source, of whether a producer can go on from it.
pub async fn check_state(source: Option<&Source>, config: &Config) -> Vec<Advice> {
    let location = &config.state;
    let summary = match state::show(location).await.and_then(|summary| summary.or_offsets(config)) {
        Ok(summary) => summary,
        Err(error) => return vec![Advice::of_error(error)],
    };
    let mut advice = vec![match summary.time() {
        Some(time) => Advice::ok(format!("{location} goes on from {time}")),
        None => Advice::ok(format!("{location} has no checkpoint, so the producer will begin anew")),
    }];
    if let Location::Folder(path) = location {
        advice.extend(check_folder(path));
    }
    if let Some(saved) = summary.ordering().filter(|saved| *saved != config.format.ordering) {
        advice.push(Advice::of_error(StateError::Reordered { saved, wanted: config.format.ordering }));
    }
    if let Some((source, time)) = source.zip(summary.time()) {
        advice.push(check_checkpoint(source, config, &summary, time).await.unwrap_or_else(Advice::of_error));
    }
    advice
}

async fn check_collections(source: &Source, config: &Config, advice: &mut Vec<Advice>) -> Result<(), Error> {
    Start::check_config(source, config)?;
    // One collection that is wrong must not hide what is wrong with the next.
    let mut rest = config.clone();
    for namespace in &config.collections {
        if let Err(error) = source.origin(namespace).await {
            advice.push(advise(source, config, error).await);
            rest.collections.remove(namespace);
        }
    }
    advice.dedup();
    let selected = source.select(&rest).await?;
    if selected.found.is_empty() && !config.patterns.is_empty() {
        advice.push(Advice::warning("the patterns select no collection", "make each match the whole name"));
    }
    for (namespace, entry) in &selected.found {
        source.now(namespace).await?;
        advice.push(check_images(source, config, namespace, *entry));
    }
    if !selected.found.is_empty() {
        let stream = start(source, &rest, &selected, None).await?;
        read_from(&stream, source.last_commit().await?).await?;
        advice.push(Advice::ok("the user may read the collections and their change stream"));
    }
    Ok(())
}

fn check_images(source: &Source, config: &Config, namespace: &Namespace, entry: Entry) -> Advice {
    let images = config.images_read();
    let is_asked_for = images.before || images.after == After::PostImage;
    match (entry.remedy(namespace, images, source.version()), entry.undoing(namespace)) {
        (Some(command), _) => {
            Advice::problem(format!("{namespace} does not record the images that are asked for"), command)
        }
        (None, Some(command)) if !is_asked_for => Advice::warning(
            format!("{namespace} records pre-images, which costs every write, and they are not asked for"),
            format!("give --pre-images, or if nothing else reads them, run {command}"),
        ),
        _ => Advice::ok(format!("{namespace} can be captured")),
    }
}

async fn check_oplog(source: &Source) -> Result<Advice, Error> {
    let Some(start) = source.oplog_start().await? else {
        let remedy = match source.is_sharded() {
            true => "run rs.printReplicationInfo() on each shard, and see that it covers a day or more".into(),
            false => source.grant("read", "local").await,
        };
        return Ok(Advice::warning("the oplog's window cannot be read", remedy));
    };
    let window = source.last_commit().await?.seconds.saturating_sub(start.seconds);
    let finding = format!("the oplog reaches back {}", span(window));
    Ok(match window < SHORT_WINDOW {
        true if source.oplog_has_room().await => Advice::ok(format!("{finding}, and is still growing")),
        true => Advice::warning(format!("{finding}, and a longer outage would cost a new snapshot"), LONGER_OPLOG),
        false => Advice::ok(finding),
    })
}

async fn check_checkpoint(
    source: &Source,
    config: &Config,
    summary: &Summary,
    time: ClusterTime,
) -> Result<Advice, Error> {
    let stream = start(source, config, &source.select(config).await?, Some(summary)).await?;
    let age = source.last_commit().await?.seconds.saturating_sub(time.seconds);
    let oldest = source.oplog_start().await?;
    match read_from(&stream, time).await {
        Err(Error::HistoryLost(_)) if config.snapshot_mode.recovers() => {
            let finding = format!(
                "the checkpoint is {} behind the last write and has left the oplog, so new snapshots will be taken",
                span(age)
            );
            return Ok(Advice::warning(finding, format!("to prevent the next time, {LONGER_OPLOG}")));
        }
        read => read?,
    }
    let finding = format!("the checkpoint is {} behind the last write, and still in the oplog", span(age));
    Ok(match oldest.map(|oldest| time.seconds.saturating_sub(oldest.seconds)) {
        Some(headroom) if headroom < age && !source.oplog_has_room().await => Advice::warning(
            format!("{finding}, with only {} before it", span(headroom)),
            format!("start the producer now, or {LONGER_OPLOG}"),
        ),
        _ => Advice::ok(finding),
    })
}

/// Makes the producer's own checks of the collections against the config and the checkpoint.
async fn start(
    source: &Source,
    config: &Config,
    selected: &Selected,
    summary: Option<&Summary>,
) -> Result<Stream, Error> {
    let source = source.filtered(config.filter.as_ref());
    let stream = Stream::new(&source, Scope::new(config, selected), config, watch::Sender::default());
    let mut start = Start { found: selected.found.clone(), continued: BTreeMap::new(), listed_after: None };
    start.check(&source, config, &stream, summary.and_then(Summary::checkpoint)).await.map(|()| stream)
}

async fn read_from(stream: &Stream, time: ClusterTime) -> Result<(), Error> {
    let mut reader = stream.open(Resume::at(time));
    let first = tokio::time::timeout(STREAM_DEADLINE, reader.next()).await;
    first.map_err(|_| Error::Unreachable("the change stream gave no answer in time".into()))?.map(drop)
}

/// A file without a name shows whether the folder, or the one that it will be made in, takes writes.
fn check_folder(path: &Path) -> Option<Advice> {
    let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
    let error = tempfile::tempfile_in(nearest).err()?;
    let finding = format!("cannot write in {}: {}", nearest.display(), error.kind());
    Some(Advice::problem(finding, "give --state a folder that this user may write, or gs://BUCKET/PATH"))
}

/// Gives a missing right the very command that grants it.
async fn advise(source: &Source, config: &Config, error: Error) -> Advice {
    let Error::Privilege(action) = error else { return Advice::of_error(error) };
    let named = config.collections.iter().chain(&config.signal_collection).map(Namespace::db);
    let databases = config.patterns.scope().map(|scope| scope.into_iter().chain(named).collect::<BTreeSet<_>>());
    let (role, database) = match databases.filter(|it| it.len() == 1).and_then(|it| it.first().copied()) {
        Some(only) => ("read", only),
        None => ("readAnyDatabase", "admin"),
    };
    Advice::problem(format!("the user may not {action}"), source.grant(role, database).await)
}

fn span(seconds: u32) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}
