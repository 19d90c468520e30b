//! The table of sections in which contenders do the same work.

use super::{Results, figure};
use crate::measurement::Measurement;

pub struct Race {
    pub results: Results,
    first: Option<Measurement>,
}

impl Race {
    pub fn new() -> Self {
        Self {
            results: Results::new(2, &["Work", "Contender", "Events/s", "CPU µs per event", "Peak RSS, MB"]),
            first: None,
        }
    }

    /// Begins a kind of work with the contender that the others are compared with.
    pub fn first(&mut self, work: &str, name: &str, run: Measurement) {
        self.first = None;
        self.row(work, name, run);
        self.first = Some(run);
    }

    pub fn next(&mut self, name: &str, run: Measurement) {
        self.row("", name, run);
    }

    fn row(&mut self, work: &str, name: &str, run: Measurement) {
        let ratio = self.first.map(|first| format!(" ({}x)", figure(run.times(first)))).unwrap_or_default();
        let [cpu, memory] = [run.cpu_microseconds_per_event(), run.peak_rss_megabytes().map(f64::round)];
        let [cpu, memory] = [cpu, memory].map(|it| it.map(figure).unwrap_or_default());
        self.results.row([work.into(), name.into(), figure(run.events_per_second()) + &ratio, cpu, memory]);
    }
}
