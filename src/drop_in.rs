//! Decides when Debezium Server's configuration is read. Its translation becomes the lowest rank of settings.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use deltaline_producer::debezium::config::{Properties, Setting};

use crate::config::{Settings, shown};

pub fn properties(file: Option<&Path>) -> anyhow::Result<Option<Properties>> {
    anyhow::ensure!(
        file.is_none_or(|file| shown(file) == file.to_string_lossy() || file.exists()),
        "--debezium-config takes a file, and was given a URL"
    );
    let text = |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
    Ok(Properties::load(file, std::env::vars_os().filter_map(text))?)
}

/// Whether a setting, or the file that holds it, is given as a variable.
pub fn is_variable(key: &str) -> bool {
    ["", "_FILE"].iter().any(|suffix| std::env::var_os(format!("DELTALINE_{}{suffix}", key.to_uppercase())).is_some())
}

/// The command line. An empty one stands for `produce` where Debezium Server would find its configuration.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments.len() == 1 && (is_variable("debezium_config") || !matches!(properties(None), Ok(None))) {
        arguments.push("produce".into());
    }
    arguments
}

/// The settings that Debezium's properties give this command. `matches` has all of Deltaline's own.
pub fn settings(matches: &ArgMatches) -> anyhow::Result<Settings> {
    let (command, mut own) = (matches.subcommand_name(), matches);
    while let Some((_, inner)) = own.subcommand() {
        own = inner;
    }
    let has = |id: &str| own.try_contains_id(id).unwrap_or(false);
    let is_given = |key: &str| match (command, key) {
        // These neither connect nor publish.
        (Some("checkpoint" | "snapshot"), "source" | "output") => true,
        _ => has(key) || has(&format!("{key}_file")),
    };
    let file = own.try_get_one::<PathBuf>("debezium_config").ok().flatten();
    // Debezium's own places are searched only if nothing else says what to do.
    let is_wanted = match command {
        Some("produce") => file.is_some() || !["collection", "database", "include"].into_iter().any(has),
        Some("checkpoint" | "snapshot") => file.is_some() || !has("config"),
        _ => false,
    };
    let properties = if is_wanted { properties(file.map(PathBuf::as_path))? } else { None };
    let translation = properties.map(|it| it.translate(&is_given)).transpose()?.unwrap_or_default();
    let texts = |setting| match setting {
        Setting::Text(text) => vec![text],
        Setting::List(items) => items,
        Setting::Count(count) => vec![count.to_string()],
        Setting::Seconds(seconds) => vec![seconds.to_string()],
        Setting::On => vec!["true".into()],
    };
    let mut settings: Settings = translation.settings.into_iter().map(|(key, it)| (key.into(), texts(it))).collect();
    if command == Some("snapshot") {
        settings.retain(|key, _| key == "state" || key == "admin");
        // A state folder says where the producer really listens. This is for a bucket, which does not.
        for address in settings.get_mut("admin").into_iter().flatten().filter(|it| !it.starts_with("auto:")) {
            address.insert_str(0, "auto:");
        }
    }
    Ok(settings)
}
