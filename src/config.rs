//! Reads settings from flags, `DELTALINE_*` variables, the config file and Debezium's, in that order of rank.
//!
//! The file's values become the flags' defaults, so each setting is declared and checked once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches};
use deltaline_apply::{PathColumn, TableConfig};
use deltaline_envelope::Namespace;
use toml::Value;

use crate::arguments::{Arguments, ONLY_FLAGS};
use crate::{drop_in, secret_files};

/// The one section of the file that has no flag.
const TABLES: &str = "tables";

pub type Settings = BTreeMap<String, Vec<String>>;
pub type Tables = BTreeMap<Namespace, TableConfig>;

#[derive(Default)]
struct File {
    settings: Settings,
    tables: Tables,
}

/// The whole command line, with no settings from outside.
pub fn command() -> Command {
    secret_files::declare(Arguments::command())
}

/// What can be read of the command line, however wrong the rest is.
pub fn lenient(command: &Command) -> Option<ArgMatches> {
    command.clone().ignore_errors(true).try_get_matches_from(drop_in::arguments()).ok()
}

pub fn parse() -> anyhow::Result<(Arguments, Tables)> {
    let command = each_argument(command(), &with_variable);
    let file = match lenient(&command).as_ref().and_then(|matches| matches.get_one::<PathBuf>("config")) {
        Some(path) => read(path, &keys(&command)).with_context(|| format!("in the config file {}", shown(path)))?,
        None => File::default(),
    };
    let command = with_defaults(command, &file.settings);
    let mut translated = lenient(&command).as_ref().map(drop_in::settings).transpose()?.unwrap_or_default();
    translated.retain(|key, _| !file.settings.contains_key(key));
    let command = with_defaults(command, &translated);
    let secrets = lenient(&command).as_ref().map(secret_files::read).transpose()?.unwrap_or_default();
    let with_secret = |argument: Arg| match secrets.get(argument.get_id().as_str()) {
        Some(secret) => argument.env(None).default_value(secret).hide_default_value(true).required(false),
        None => argument,
    };
    let matches = each_argument(command, &with_secret).try_get_matches_from(drop_in::arguments());
    let arguments = matches.and_then(|matches| Arguments::from_arg_matches(&matches));
    Ok((arguments.unwrap_or_else(|error| without_secrets(error).exit()), file.tables))
}

fn with_defaults(command: Command, settings: &Settings) -> Command {
    each_argument(command, &|argument| match settings.get(argument.get_id().as_str()) {
        Some(values) if !values.is_empty() => {
            // A switch shows no default, and clap refuses to hide one.
            let takes_values = argument.get_action().takes_values();
            argument.default_values(values).hide_default_value(takes_values).required(false)
        }
        _ => argument,
    })
}

fn each_argument(command: Command, change: &dyn Fn(Arg) -> Arg) -> Command {
    let command = command.mut_args(|argument| if is_setting(&argument) { change(argument) } else { argument });
    command.mut_subcommands(|subcommand| each_argument(subcommand, change))
}

/// Whether a flag is also a variable and a key.
pub fn is_setting(argument: &Arg) -> bool {
    argument.get_help_heading() != Some(ONLY_FLAGS)
}

pub fn is_list(argument: &Arg) -> bool {
    matches!(argument.get_action(), ArgAction::Append)
}

fn with_variable(argument: Arg) -> Arg {
    let variable = format!("DELTALINE_{}", argument.get_id().as_str().to_uppercase());
    // A variable can hold a list only as one text.
    let is_split = is_list(&argument) && std::env::var_os(&variable).is_some();
    let delimiter = argument.get_value_delimiter().or(is_split.then_some(','));
    argument.env(variable).hide_env_values(true).value_delimiter(delimiter)
}

/// Every key of every command, and whether it takes a list. One file can then describe a whole pipeline.
fn keys(command: &Command) -> BTreeMap<String, bool> {
    let own = command.get_arguments().filter(|argument| argument.get_id() != "config" && is_setting(argument));
    let own = own.map(|argument| (argument.get_id().to_string(), is_list(argument)));
    own.chain(command.get_subcommands().flat_map(keys)).collect()
}

fn read(path: &Path, keys: &BTreeMap<String, bool>) -> anyhow::Result<File> {
    let text = std::fs::read_to_string(path)?;
    // The parser's own message shows the line, which may hold a password.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })?;
    let (mut file, mut seen) = (File::default(), BTreeSet::new());
    for (written, value) in table {
        let key = first_use(&written, &mut seen)?;
        match (keys.get(&key), value) {
            (None, Value::Table(tables)) if key == TABLES => file.tables = table_configs(tables)?,
            (None, _) => bail!("unknown key `{}`; {}", shown(&written), hint(&key, keys)),
            (Some(true), values) => _ = file.settings.insert(key.clone(), list(&key, values)?),
            (Some(_), value) => _ = file.settings.insert(key.clone(), vec![scalar(&key, value)?]),
        }
    }
    Ok(file)
}

/// A key in its usual spelling, unless it has been seen in any.
fn first_use(written: &str, seen: &mut BTreeSet<String>) -> anyhow::Result<String> {
    let key = written.to_lowercase().replace('-', "_");
    if !seen.insert(key.clone()) {
        bail!("the key `{}` is given twice", shown(&key));
    }
    Ok(key)
}

/// One value counts as a list of one.
fn list(key: &str, value: Value) -> anyhow::Result<Vec<String>> {
    match value {
        Value::Array(values) => values.into_iter().map(|value| scalar(key, value)).collect(),
        value => Ok(vec![scalar(key, value)?]),
    }
}

fn scalar(key: &str, value: Value) -> anyhow::Result<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => bail!("the key `{key}` takes one string or number, and has a value of type {}", value.type_str()),
    }
}

fn table_configs(tables: toml::Table) -> anyhow::Result<Tables> {
    let section = |(collection, settings): (String, Value)| {
        let (Ok(namespace), Value::Table(settings)) = (collection.parse(), settings) else {
            bail!("the section for {:?} must read [{TABLES}.\"DB.COLL\"], with the quotes", shown(&collection));
        };
        Ok((namespace, table_config(settings).with_context(|| format!("in [{TABLES}.{collection:?}]"))?))
    };
    tables.into_iter().map(section).collect()
}

fn table_config(settings: toml::Table) -> anyhow::Result<TableConfig> {
    let (mut config, mut seen) = (TableConfig::default(), BTreeSet::new());
    for (key, value) in settings {
        match (first_use(&key, &mut seen)?.as_str(), value) {
            ("name", Value::String(name)) => config.name = Some(name),
            ("schema", Value::String(schema)) => config.schema = Some(schema),
            ("existing", Value::Boolean(existing)) => config.existing = existing,
            ("soft_deletes", Value::Boolean(soft)) => config.soft_deletes = soft,
            ("exclude", paths) => config.exclude = list(&key, paths)?,
            ("mask", paths) => config.mask = list(&key, paths)?,
            ("columns", Value::Table(columns)) => {
                for (name, column) in columns {
                    config.columns.insert(name.clone(), path_column(&name, &column)?);
                }
            }
            ("ignore", Value::Boolean(ignore)) => config.ignore = ignore,
            ("key", fields) => config.key = Some(list(&key, fields)?),
            ("types", Value::Table(types)) => {
                for (column, kind) in types {
                    config.types.insert(column.clone(), scalar(&column, kind)?.parse()?);
                }
            }
            _ => bail!(
                "`{}` is unknown or has the wrong type; the keys are name, schema, existing, columns, exclude, mask, \
                 soft_deletes, key, types and ignore",
                shown(&key)
            ),
        }
    }
    Ok(config)
}

/// `{ path = "amount.total", type = "decimal" }`. Without a path, the column's name is it.
fn path_column(name: &str, column: &Value) -> anyhow::Result<PathColumn> {
    let (mut path, mut kind) = (name, column.as_str());
    for (key, value) in column.as_table().into_iter().flatten() {
        match (key.to_lowercase().as_str(), value.as_str()) {
            ("path", Some(text)) => path = text,
            ("type", Some(text)) => kind = Some(text),
            _ => bail!("the column {name:?} has the key `{key}`, and takes only the strings `path` and `type`"),
        }
    }
    Ok(PathColumn {
        path: path.into(),
        kind: kind.with_context(|| format!("the column {name:?} needs a `type`"))?.parse()?,
    })
}

fn hint(key: &str, keys: &BTreeMap<String, bool>) -> String {
    let known = || keys.keys().map(String::as_str).chain([TABLES]);
    let nearest = known().map(|candidate| (strsim::jaro(key, candidate), candidate)).max_by(|a, b| a.0.total_cmp(&b.0));
    match (key, nearest) {
        ("to", _) => "write `output` for the producer and `sink` for the worker".into(),
        ("from", _) => "did you mean `input`?".into(),
        (_, Some((0.8.., nearest))) => format!("did you mean `{nearest}`?"),
        _ => format!("the keys are {}", known().collect::<Vec<_>>().join(", ")),
    }
}

/// Text from the user that is about to be printed, unless it may be a connection string in the wrong place.
pub fn shown(text: impl AsRef<Path>) -> String {
    let text = text.as_ref().to_string_lossy();
    let may_hold_password = text.contains("://") || text.contains('@') || text.to_lowercase().contains("password=");
    if may_hold_password { "<URL hidden>".into() } else { text.into() }
}

fn without_secrets(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(text)) = error.get(kind) {
            error.insert(kind, ContextValue::String(shown(text)));
        }
    }
    error.remove(ContextKind::Suggested);
    error
}
