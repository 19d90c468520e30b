//! The `deltaline` command: arguments, config and wiring.

mod allocator;
mod arguments;
mod commands;
mod config;
mod drop_in;
mod refetch;
mod report;
mod secret_files;
mod signals;

use std::process::ExitCode;

use arguments::{Arguments, LogFormat};
use clap::ArgMatches;
use commands::Command;

fn main() -> ExitCode {
    let mut format = LogFormat::Text;
    let outcome = config::parse().and_then(|(arguments, tables)| {
        if matches!(arguments.command, Command::Produce(_)) {
            allocator::suit_a_producer();
        }
        let runtime = tokio::runtime::Runtime::new()?;
        format = arguments.log_format;
        let outcome = runtime.block_on(run(arguments, tables));
        // A blocked name lookup must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        match format {
            LogFormat::Text => eprintln!("error: {error:#}"),
            LogFormat::Json => tracing::error!("{error:#}"),
        }
        Command::failure(config::lenient(&config::command()).as_ref().and_then(ArgMatches::subcommand_name))
    })
}

async fn run(arguments: Arguments, tables: config::Tables) -> anyhow::Result<ExitCode> {
    let report = report::Report::start(arguments.log_level, arguments.log_format);
    arguments.command.run(tables, &report, signals::shutdown()?).await
}
