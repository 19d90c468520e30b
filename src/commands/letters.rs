//! `deltaline dead-letters`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, bail};
use deltaline_apply::letters::{self, Retried};
use deltaline_apply::sink::{DeadLetter, LetterHead};
use deltaline_apply::{Config, Sink, Worker};
use deltaline_envelope::{iso_date, printable};
use deltaline_producer::Source;
use futures::{Stream, TryStreamExt, future};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::apply::DEFAULT_SINK;
use crate::arguments::{DeadLetters, LetterAction, LetterChoice, Retry};
use crate::config::{Tables, shown};
use crate::refetch::Refetch;

/// How many are dropped in one statement.
const DROPPED_AT_ONCE: usize = 500;

pub async fn dead_letters(
    arguments: DeadLetters,
    tables: Tables,
    shutdown: CancellationToken,
) -> anyhow::Result<ExitCode> {
    match shutdown.run_until_cancelled(Box::pin(act(arguments, tables))).await.context("stopped before the end")? {
        // A reader that has seen enough, such as `head`, is no error.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) => {
            Ok(ExitCode::SUCCESS)
        }
        outcome => outcome,
    }
}

async fn act(arguments: DeadLetters, tables: Tables) -> anyhow::Result<ExitCode> {
    let sink = deltaline_sinks::attach(arguments.sink.clone().unwrap_or(DEFAULT_SINK.into())).await?;
    let say =
        |text: String, json: Value| writeln!(io::stdout(), "{}", if arguments.json { json.to_string() } else { text });
    match &arguments.action {
        LetterAction::List { table } => {
            let (mut heads, mut count) = (std::pin::pin!(heads(&*sink, table.as_deref())), 0);
            while let Some(LetterHead { id, table, reason, stored }) = heads.try_next().await? {
                let stored = iso_date(stored.duration_since(std::time::UNIX_EPOCH)?.as_millis() as i64);
                let (stored, name) = (stored.trim_matches('"'), printable(table.as_deref().unwrap_or("-")));
                let text = format!("{}  {stored}  {name}  {}", printable(&id), printable(&reason));
                say(text, json!({ "id": id, "stored_at": stored, "table": table, "reason": reason }))?;
                count += 1;
            }
            tracing::info!(count, "dead letters");
        }
        LetterAction::Show { id } => {
            let DeadLetter { id, table, reason, record } = find(&*sink, id).await?;
            let mut json: Value = serde_json::from_str(&record.to_line())?;
            (json["id"], json["table"], json["reason"]) = (json!(id), json!(table), json!(reason));
            let fields =
                [("id", Some(&id)), ("table", table.as_ref()), ("reason", Some(&reason)), ("key", record.key.as_ref())];
            let headers = record.headers.iter().map(|(name, value)| (name.as_str(), Some(value)));
            let line =
                |(name, value): (&str, Option<&String>)| Some(format!("{}: {}\n", printable(name), printable(value?)));
            let lines: String = fields.into_iter().chain(headers).filter_map(line).collect();
            let value = str::from_utf8(&record.value)
                .map_or_else(|_| record.value.escape_ascii().to_string(), |it| printable(it).into());
            say(format!("{lines}\n{value}"), json)?;
        }
        LetterAction::Drop(choice) => {
            for ids in chosen(&*sink, choice).await?.chunks(DROPPED_AT_ONCE) {
                sink.drop_dead_letters(ids).await?;
                ids.iter().for_each(|id| _ = say(format!("{id}  dropped"), json!({ "id": id, "outcome": "dropped" })));
            }
        }
        LetterAction::Retry(retry) => {
            let (ids, mut status) = (chosen(&*sink, &retry.choice).await?, ExitCode::SUCCESS);
            // The work goes on if nobody reads.
            let each = |id: &str, outcome| match outcome {
                Retried::Resolved => _ = say(format!("{id}  resolved"), json!({ "id": id, "outcome": "resolved" })),
                Retried::Kept(reason) => {
                    status = ExitCode::FAILURE;
                    _ = say(
                        format!("{id}  kept: {}", printable(&reason)),
                        json!({ "id": id, "outcome": "kept", "reason": reason }),
                    );
                }
            };
            worker(sink, retry, tables).await?.retry(&ids, each).await?;
            return Ok(status);
        }
        LetterAction::Incomplete => {
            let mut count = 0;
            let listing = letters::incomplete_rows(sink.into(), |collection, id| {
                count += 1;
                let text = format!("{}  {}", printable(collection.as_str()), printable(id.as_str()));
                anyhow::Ok(say(text, json!({ "collection": collection.as_str(), "id": id.as_str() }))?)
            });
            listing.await?;
            tracing::info!(count, "incomplete rows");
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn heads(sink: &dyn Sink, table: Option<&str>) -> impl Stream<Item = anyhow::Result<LetterHead>> {
    let is_wanted = move |head: &LetterHead| future::ready(table.is_none() || head.table.as_deref() == table);
    letters::heads(sink).try_filter(is_wanted).err_into()
}

async fn find(sink: &dyn Sink, id: &str) -> anyhow::Result<DeadLetter> {
    let letter = sink.dead_letter(&id.to_lowercase()).await?;
    letter.with_context(|| {
        format!("there is no dead letter {:?}; `deltaline dead-letters list` gives the ids", shown(id))
    })
}

/// A wrong id fails the whole choice, before anything is done.
async fn chosen(sink: &dyn Sink, LetterChoice { ids, table, .. }: &LetterChoice) -> anyhow::Result<Vec<String>> {
    let mut chosen = Vec::new();
    for id in ids {
        chosen.push(find(sink, id).await?.id);
    }
    if ids.is_empty() {
        chosen = heads(sink, table.as_deref()).map_ok(|head| head.id).try_collect().await?;
    }
    match table {
        Some(table) if chosen.is_empty() => bail!("no dead letter was meant for the table {:?}", shown(table)),
        _ => Ok(chosen),
    }
}

async fn worker(sink: Box<dyn Sink>, arguments: &Retry, tables: Tables) -> anyhow::Result<Worker> {
    let mut config = Config::default();
    (config.tables, config.key, config.partial_after) = (tables, arguments.key.clone(), arguments.partial_after);
    let worker = Worker::new(sink, config);
    Ok(match &arguments.source {
        Some(url) => {
            worker.with_source(Refetch::new(&Source::connect(url).await?, arguments.filter.as_ref(), &arguments.fields))
        }
        None => worker,
    })
}
