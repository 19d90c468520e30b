//! `cargo bench --bench delivery [-- [--write] SECTION...]`: Deltaline beside its peers and its limits, on Linux.
//!
//! Each section checks its output, and prints its table when it ends. `docs/benchmarks.md` has the methods.

mod contenders;
mod measurement;
mod page;
mod sections;
mod workloads;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use deltaline_testkit::install;

use crate::page::Page;
use crate::sections::Section;

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COLLECTION: &str = "deliveries";
/// The longest that one contender may take.
const TIME_LIMIT: std::time::Duration = std::time::Duration::from_hours(1);

#[derive(Parser)]
struct Arguments {
    /// What to measure; everything by default
    sections: Vec<Section>,
    /// The size, in documents of the delivery workload. Each section takes its share of that
    #[arg(long, env = "DELTALINE_BENCH_DOCUMENTS", default_value_t = 250_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1000..))]
    documents: u32,
    /// Put the tables and the chart into the manual
    #[arg(long)]
    write: bool,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { sections, documents, write, bench } = Arguments::parse();
    if !bench {
        eprintln!("run this with `cargo bench --bench delivery`");
        return Ok(());
    }
    ensure!(cfg!(target_os = "linux"), "CPU time and memory are read from /proc, so this runs only on Linux");
    install::allow();
    for &section in if sections.is_empty() { Section::value_variants() } else { &sections } {
        let (name, started) = (format!("{section:?}").to_lowercase(), std::time::Instant::now());
        eprintln!("measuring {name}");
        let results = section.run(documents).await?;
        println!("## {name}, in {:.0?}\n\n{results}", started.elapsed());
        if write {
            Page::read()?.with(&name, &results)?.write()?;
        }
    }
    Ok(())
}
