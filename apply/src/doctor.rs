//! Checks what a worker's settings make of some collections, and what the sink remembers of them. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltaline_envelope::{Advice, Namespace, Origin};

use crate::shaping::Shaping;
use crate::sink::Table;
use crate::store::Store;
use crate::tables::Owner;
use crate::{Config, Error, Sink};

/// The tables that these collections would be written to, and what is wrong with the settings.
pub fn tables<'a>(config: &Config, collections: impl IntoIterator<Item = &'a Namespace>) -> (Vec<Table>, Vec<Advice>) {
    let checks = config.tables.iter().map(|(namespace, table)| Shaping::check(namespace, table));
    let mut advice: Vec<_> = checks.filter_map(Result::err).map(Advice::of_error).collect();
    let mut tables = BTreeMap::<_, (&Namespace, Table)>::new();
    let collections = BTreeSet::from_iter(collections);
    for unused in config.tables.keys().filter(|it| !collections.is_empty() && !collections.contains(it)) {
        advice.push(Advice::warning(
            format!("the section [tables.\"{unused}\"] is for none of these collections"),
            "check its name",
        ));
    }
    for namespace in collections.into_iter().filter(|it| config.tables.get(it).is_none_or(|table| !table.ignore)) {
        advice.extend(config.check_case(namespace).err().map(Advice::of_error));
        let table = config.table(namespace);
        if let Some((owner, table)) = tables.insert(table.full_name(), (namespace, table)) {
            let (table, owner, newcomer) = (table.name, owner.clone(), namespace.clone());
            advice.push(Advice::of_error(Error::NameTaken { table, owner, newcomer }));
        }
    }
    (tables.into_values().map(|(_, table)| table).collect(), advice)
}

/// What the sink's bookkeeping says of these collections, each with where it lives if that is known: a table that
/// belongs to another, broken lanes, incomplete rows and dead letters.
pub async fn check_bookkeeping(
    sink: Arc<dyn Sink>,
    config: &Config,
    collections: &BTreeMap<Namespace, Option<Origin>>,
) -> Result<Vec<Advice>, Error> {
    let (known, store, mut advice) = (sink.tables().await?, Store::new(sink.clone()), Vec::new());
    for (namespace, origin) in collections {
        let (table, name) = (config.table(namespace), config.table(namespace).full_name());
        if known.iter().all(|known| known.full_name() != name)
            || config.tables.get(namespace).is_some_and(|it| it.ignore)
        {
            continue;
        }
        let Some(owner) = Owner::load(&store, &table).await? else { continue };
        advice.extend(owner.check_namespace(&table, namespace).err().map(Advice::of_error));
        if let Some((origin, _)) =
            origin.zip(owner.origin()).filter(|(one, other)| !one.same_cluster(*other) && !config.adopt.contains(one))
        {
            advice.push(Advice::of_error(Error::OtherCluster {
                table: name.clone(),
                namespace: namespace.clone(),
                origin,
            }));
        }
        let lanes = store.lanes(&table).await?;
        let broken = lanes.iter().filter(|lane| lane.value.condition.is_broken()).count();
        let repair = format!("deltaline verify --repair --collection {namespace}");
        if broken > 0 {
            advice.push(Advice::problem(format!("{broken} lane(s) of the table {name:?} have lost messages"), repair));
        } else if !sink.incomplete(&table, None, 1).await?.is_empty() {
            advice.push(Advice::warning(format!("the table {name:?} has incomplete rows"), repair));
        }
    }
    let letters = sink.count_dead_letters().await?.filter(|count| *count > 0);
    advice.extend(
        letters.map(|count| Advice::warning(format!("it holds {count} dead letter(s)"), "deltaline dead-letters list")),
    );
    Ok(advice)
}
