//! The results, as Markdown.

use std::fmt;

use crate::measurement::Measurement;

#[derive(Default)]
pub struct Table {
    rows: Vec<Row>,
}

struct Row {
    work: &'static str,
    contender: String,
    measurement: Measurement,
    peer: Option<Measurement>,
}

impl Table {
    /// Adds a peer's row, and Deltaline's with its ratios to that.
    pub fn add(&mut self, work: &'static str, (name, peer): (&str, Measurement), ours: Measurement) {
        self.rows.push(Row { work, contender: name.into(), measurement: peer, peer: None });
        self.rows.push(Row { work, contender: "**Deltaline**".into(), measurement: ours, peer: Some(peer) });
    }

    /// Adds the pace of a reader that decodes nothing.
    pub fn add_limit(&mut self, work: &'static str, name: &str, measurement: Measurement) {
        let peer = self.rows.iter().find(|row| row.work == work).map(|row| row.measurement);
        self.rows.push(Row { work, contender: format!("{name}, nothing decoded"), measurement, peer });
    }
}

impl Row {
    fn cell(&self, decimals: usize, figure: impl Fn(&Measurement) -> Option<f64>) -> String {
        match (figure(&self.measurement), self.peer.as_ref().and_then(&figure)) {
            (None, _) => String::new(),
            (Some(own), None) => format!("{own:.decimals$}"),
            (Some(own), Some(peer)) => format!("{own:.decimals$} ({:.2}x)", own / peer),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        writeln!(f, "| Work | Contender | Events/s | CPU µs per event | Peak RSS, MB |")?;
        writeln!(f, "|---|---|--:|--:|--:|")?;
        for row in &self.rows {
            let rate = row.cell(0, |run| Some(run.events_per_second()));
            let cpu = row.cell(1, Measurement::cpu_microseconds_per_event);
            let memory = row.cell(0, Measurement::peak_rss_megabytes);
            writeln!(f, "| {} | {} | {rate} | {cpu} | {memory} |", row.work, row.contender)?;
        }
        Ok(())
    }
}
