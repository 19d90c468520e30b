//! The `deltaline` command: arguments, config and wiring.

mod arguments;
mod commands;
mod config;
mod report;
mod signals;

use std::process::ExitCode;

use arguments::{Arguments, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let outcome = config::parse().and_then(|(arguments, tables)| {
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(run(arguments, tables));
        // A blocked name lookup must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments, tables: config::Tables) -> anyhow::Result<()> {
    let (report, shutdown) = (report::Report::start(arguments.log_level), signals::shutdown()?);
    match arguments.command {
        Command::Produce(arguments) => commands::produce(arguments, &report, shutdown).await,
        Command::Apply(arguments) => commands::apply(arguments, tables, &report, shutdown).await,
        Command::Sync(arguments) => commands::sync(arguments, tables, &report, shutdown).await,
        Command::Setup(arguments) => commands::setup(arguments).await,
    }
}
