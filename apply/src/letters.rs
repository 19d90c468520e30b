//! Lists dead letters and incomplete rows, and gives dead letters another try.

use std::collections::BTreeSet;
use std::sync::Arc;

use deltaline_envelope::{Change, Decoded, Header, Id, Namespace, Reading, Record};
use futures::{Stream, TryStreamExt, stream};

use crate::errand::Errand;
use crate::route::Item;
use crate::sink::{DeadLetter, LetterHead, Page, SinkError, Table};
use crate::store::Store;
use crate::tables::{Owner, Survey, Target};
use crate::{Error, Sink, Worker};

const PAGE: usize = 1000;

/// What became of a dead letter that was tried again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Retried {
    /// Its row now has the change or a later one, and the letter is dropped.
    Resolved,
    /// The letter stays, for this reason.
    Kept(String),
}

/// Every dead letter of a sink, in no particular order.
pub fn heads(sink: &dyn Sink) -> impl Stream<Item = Result<LetterHead, SinkError>> {
    let next = move |from: Option<Option<String>>| async move {
        let Some(from) = from else { return Ok(None) };
        let Page { items, next } = sink.dead_letters(from.as_deref(), PAGE).await?;
        Ok::<_, SinkError>(Some((stream::iter(items.into_iter().map(Ok)), next.map(Some))))
    };
    stream::try_unfold(Some(None), next).try_flatten()
}

/// Calls `each` with the collection and the id of every incomplete row of a sink.
pub async fn incomplete_rows<E: From<Error>>(
    sink: Arc<dyn Sink>,
    mut each: impl FnMut(&Namespace, &Id) -> Result<(), E>,
) -> Result<(), E> {
    let (store, mut listed) = (Store::new(sink.clone()), BTreeSet::new());
    for table in sink.tables().await.map_err(Error::from)? {
        // A sink may list a table both with and without its schema.
        let Some(owner) = Owner::load(&store, &table).await? else { continue };
        let mut after = listed.insert((table.name.clone(), owner.namespace().clone())).then_some(None);
        while let Some(from) = after {
            let page = sink.incomplete(&table, from.as_ref(), PAGE).await.map_err(Error::from)?;
            page.iter().try_for_each(|(id, _)| each(owner.namespace(), id))?;
            after = page.last().map(|(id, _)| Some(id.clone()));
        }
    }
    Ok(())
}

impl Worker {
    /// Tries these dead letters again, through the gate, and drops those that are resolved. With a source, a document
    /// is fetched as it is now. Otherwise the message itself is applied.
    pub async fn retry(self, ids: &[String], mut each: impl FnMut(&str, Retried)) -> Result<(), Error> {
        self.run_errand(|mut errand: Errand| async move {
            let context = errand.context.clone();
            for id in ids {
                let outcome = match context.store.call(|sink| sink.dead_letter(id)).await? {
                    Some(letter) => errand.retry(letter).await,
                    None => Err(Unresolved::Kept("there is no such dead letter".into())),
                };
                match outcome {
                    Ok(()) => {
                        context.store.call(|sink| sink.drop_dead_letters(std::slice::from_ref(id))).await?;
                        each(id, Retried::Resolved);
                    }
                    Err(Unresolved::Kept(reason)) => each(id, Retried::Kept(reason)),
                    Err(Unresolved::Failed(error @ Error::Sink(_))) => return Err(error),
                    // It concerns this letter's table, and the next may be of another.
                    Err(Unresolved::Failed(error)) => each(id, Retried::Kept(error.to_string())),
                }
            }
            Ok(())
        })
        .await
    }
}

enum Unresolved {
    Kept(String),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Unresolved {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

fn keep(reason: impl ToString) -> Unresolved {
    Unresolved::Kept(reason.to_string())
}

impl Errand {
    async fn retry(&mut self, DeadLetter { table, mut record, .. }: DeadLetter) -> Result<(), Unresolved> {
        let context = self.context.clone();
        // A flattened record names its table only by its destination, which a letter does not keep.
        if let Some(name) = &table {
            let owner = Owner::load(&context.store, &Table::named(name)).await?;
            record.destination = owner.map(|owner| owner.namespace().as_str().into());
        }
        let (target, epoch, reading) =
            match context.decoder().decode(&record).map_err(|error| keep(unreadable(error)))? {
                Decoded::Change(namespace, reading) => {
                    let survey = self.survey(&namespace, table.as_deref()).await?;
                    let (target, epoch) = self.tables.for_document(&namespace, None).await?;
                    if let Some(source) = &context.source {
                        survey.check_documents_of(source.origin(&namespace).await.map_err(keep)?)?;
                        return self.fetch(&target, epoch, reading.change).await;
                    } else if let Ok(Some(header)) = Header::from_attributes(&record.headers)
                        && !survey.is_of_cluster(header.origin)
                    {
                        return Err(keep("it comes from a cluster that the table no longer follows; drop it"));
                    }
                    check_unmasked(&record)?;
                    (target, epoch, reading)
                }
                Decoded::Row(mut event) => {
                    check_unmasked(&record)?;
                    self.survey(&event.namespace, table.as_deref()).await?;
                    let (target, types) = self.tables.for_row(&mut event).await?;
                    (target, 0, event.read(types).map_err(keep)?)
                }
                Decoded::Truncate(..) | Decoded::Notice(_) => return Err(keep("it is no change of a row; drop it")),
            };
        let Reading { change, damage, .. } = reading;
        if let Some(damage) = damage {
            return Err(keep(format!("{damage}; for MongoDB, give --source")));
        }
        let (id, before) = (change.id.clone(), self.judged());
        self.writers.write(&target, [Item::of_upkeep(&target, epoch, change)]);
        self.writers.flush().await;
        self.check(&target, id, before).await
    }

    /// Checks that this process would write the collection where and how the letter's worker did.
    async fn survey(&self, namespace: &Namespace, table: Option<&str>) -> Result<Survey, Unresolved> {
        let own = self.context.table(namespace).full_name();
        if table.is_some_and(|table| table != own) || !self.context.wants(namespace) {
            return Err(keep(
                "these settings do not send it to the table that it was meant for; give the worker's --config",
            ));
        }
        let survey = Survey::of(&self.context, namespace).await?;
        survey.check_settings(false)?;
        Ok(survey)
    }

    async fn fetch(&self, target: &Arc<Target>, epoch: u16, Change { id, key, .. }: Change) -> Result<(), Unresolved> {
        let before = self.judged();
        self.writers.refetch(target, epoch, &[(id.clone(), key)]).await.map_err(keep)?;
        self.check(target, id, before).await
    }

    /// How many changes the gate has judged and the sink has committed.
    fn judged(&self) -> u64 {
        let status = self.context.store.status.borrow();
        status.applied + status.skipped + status.missed
    }

    async fn check(&self, target: &Target, id: Id, judged_before: u64) -> Result<(), Unresolved> {
        if self.judged() == judged_before {
            return Err(keep("the sink still refuses it"));
        }
        let (table, ids) = (target.table(), [id]);
        let rows = self.context.store.call(|sink| sink.rows(&table, &ids, usize::MAX)).await?;
        match rows.iter().any(|row| row.bookkeeping.missed.is_some()) {
            true => Err(keep("its row needs a whole image; for MongoDB, give --source")),
            false => Ok(()),
        }
    }
}

/// A letter has a mask in the place of each hidden field, and of any other with the same name. It is judged by that and
/// not by the settings, which may have changed since, or been left out.
fn check_unmasked(record: &Record) -> Result<(), Unresolved> {
    match memchr::memmem::find(&record.value, b"\"***") {
        Some(_) => {
            Err(keep("it was kept without its hidden fields, so it cannot be applied; for MongoDB, give --source"))
        }
        None => Ok(()),
    }
}

fn unreadable(error: impl std::fmt::Display) -> String {
    format!("it still cannot be read: {error}; once `deltaline verify --repair` has mended the table, drop it")
}
