//! What is compared with its source, and how.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::Args;
use deltaline_apply::verify::{Options, Schedule};
use deltaline_envelope::{Namespace, Secret};

use super::{Fields, Selection, seconds};

#[derive(Args)]
pub struct Verify {
    /// The MongoDB connection string
    #[arg(long, value_name = "MONGODB_URI")]
    pub source: Secret,
    /// The collections to compare
    #[arg(long, value_name = "DB.COLL", num_args = 1..)]
    pub collection: Vec<Namespace>,
    /// postgres://…, clickhouse+http[s]://…, elasticsearch+http[s]://… or sqlite:FILE [default: sqlite:deltaline.db]
    #[arg(long = "to", alias = "sink", value_name = "SINK")]
    pub sink: Option<Secret>,
    /// Write again what is wrong, fill a table that is empty, and make broken lanes whole
    #[arg(long)]
    pub repair: bool,
    /// Compare only about so many documents, chosen at random, up to 100000. Extra rows are then not looked for
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub sample: Option<u32>,
    /// The most documents to compare in a second
    #[arg(long, value_name = "COUNT")]
    pub rate: Option<NonZeroU32>,
    /// How long the sink must have been at rest before a difference counts, and is not a change in flight [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub settle: Option<Duration>,
    /// How long to wait for a sink that is still catching up [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub patience: Option<Duration>,
    /// How many rows to list for each collection. All are counted [default: 100]
    #[arg(long, value_name = "COUNT")]
    pub list: Option<usize>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub fields: Fields,
}

#[derive(Args)]
pub struct BackgroundVerify {
    /// Compare each table with the source, with this long between two comparisons
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Verifying")]
    pub verify_every: Option<Duration>,
    /// The most documents that it compares in a second [default: 1000]
    #[arg(long, value_name = "COUNT", help_heading = "Verifying")]
    pub verify_rate: Option<NonZeroU32>,
    /// Repair what it finds
    #[arg(long, help_heading = "Verifying")]
    pub verify_repair: bool,
    /// How long the sink must have been at rest before a difference counts [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Verifying")]
    pub settle: Option<Duration>,
}

impl Verify {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        (options.repair, options.sample, options.rate) =
            (self.repair, self.sample.and_then(NonZeroU32::new), self.rate);
        options.settle = self.settle.unwrap_or(options.settle);
        options.patience = self.patience.unwrap_or(options.patience);
        options.listed = self.list.unwrap_or(options.listed);
        options
    }
}

impl BackgroundVerify {
    pub fn schedule(&self) -> Option<Schedule> {
        let mut schedule = Schedule::every(self.verify_every?);
        let options = &mut schedule.options;
        (options.rate, options.repair) = (self.verify_rate.or(options.rate), self.verify_repair);
        options.settle = self.settle.unwrap_or(options.settle);
        Some(schedule)
    }
}
