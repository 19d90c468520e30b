//! What the viewer sees. Away from a terminal it is plain lines.

use std::io::{IsTerminal, Write, stdout};

use anyhow::Result;
use deltaline_testkit::Row;
use serde_json::Value;

const BOLD: &str = "1";
const GREEN: &str = "1;32";

pub struct Screen {
    is_terminal: bool,
    steps: u32,
}

impl Screen {
    pub fn new() -> Self {
        Self { is_terminal: stdout().is_terminal(), steps: 0 }
    }

    pub fn step(&mut self, title: &str) {
        self.steps += 1;
        println!("\n{}", self.paint(BOLD, &format!("{:>2}. {title}", self.steps)));
    }

    pub fn say(&self, text: &str) {
        println!("    {text}");
    }

    /// Redraws one line, which stays once `is_last`.
    pub fn counts(&self, source: u64, sink: u64, is_last: bool) {
        let line = format!("    MongoDB {source:>6}    sink {sink:>6}    behind {:>5}", source.saturating_sub(sink));
        if is_last {
            println!("{line}");
        } else if self.is_terminal {
            print!("{line}\r");
            let _ = stdout().flush();
        }
    }

    /// Shows the newest orders, which are in each stage of their life.
    pub fn rows(&self, rows: &[Row]) -> Result<()> {
        let mut rows: Vec<_> = rows.iter().collect();
        rows.sort_by_key(|row| row.id.parse::<u64>().ok());
        let (earlier, newest) = rows.split_at(rows.len().saturating_sub(6));
        for Row { id, doc } in newest {
            println!("    {id:>5} │ {}", serde_json::from_str::<Value>(doc)?);
        }
        self.say(&format!("and {} earlier rows", earlier.len()));
        Ok(())
    }

    pub fn finish(&self, verdict: &str) {
        println!("\n{}", self.paint(GREEN, &format!(" ✔  {verdict}")));
    }

    fn paint(&self, style: &str, text: &str) -> String {
        let is_wanted = self.is_terminal && std::env::var_os("NO_COLOR").is_none();
        if is_wanted { format!("\x1b[{style}m{text}\x1b[0m") } else { text.into() }
    }
}
