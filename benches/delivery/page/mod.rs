//! A section's results, and their place in the manual.

mod chart;
mod race;

use std::fmt;

use anyhow::{Context, Result};

pub use race::Race;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/benchmarks");
const TARGETS: &str = "targets";
const TARGETS_HEAD: &str = "| Target | Measured | Goal | Margin |\n|---|--:|--:|--:|\n";

/// A table in Markdown, and how it stands to the targets.
#[derive(Default)]
pub struct Results {
    table: String,
    targets: Vec<String>,
}

impl Results {
    /// The first `names` columns hold text, and the others figures.
    pub fn new(names: usize, columns: &[&str]) -> Self {
        let rule = (0..columns.len()).map(|column| if column < names { "---|" } else { "--:|" });
        Self { table: format!("| {} |\n|{}\n", columns.join(" | "), String::from_iter(rule)), targets: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<String>>) {
        self.table += &format!("| {} |\n", Vec::from_iter(cells.into_iter().map(Into::into)).join(" | "));
    }

    pub fn at_least(&mut self, name: &str, measured: f64, goal: f64) {
        self.target(name, measured, format!("≥ {}", figure(goal)), measured / goal);
    }

    pub fn at_most(&mut self, name: &str, measured: f64, goal: f64) {
        self.target(name, measured, format!("≤ {}", figure(goal)), goal / measured);
    }

    fn target(&mut self, name: &str, measured: f64, goal: String, margin: f64) {
        let margin = (margin * 100.0).floor() / 100.0;
        let verdict = if margin < 1.0 { " **missed**" } else { "" };
        self.targets.push(format!("| {name} | {} | {goal} | {margin:.2}{verdict} |", figure(measured)));
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.table, self.targets.join("\n"))
    }
}

/// A number with about three digits that count.
pub fn figure(number: f64) -> String {
    match number {
        10_000.0.. => {
            let hundreds = (number / 100.0).round() as u64;
            let thousands = hundreds / 10;
            let head = if thousands < 1000 {
                thousands.to_string()
            } else {
                format!("{},{:03}", thousands / 1000, thousands % 1000)
            };
            format!("{head},{}00", hundreds % 10)
        }
        _ if number >= 100.0 || number.fract() == 0.0 => format!("{number:.0}"),
        3.0.. => format!("{number:.1}"),
        0.1.. => format!("{number:.2}"),
        _ => format!("{number:.3}"),
    }
}

/// The manual's page. A section's table stands between `<!-- NAME -->` and `<!-- end -->`.
pub struct Page(String);

impl Page {
    pub fn read() -> Result<Self> {
        Ok(Self(std::fs::read_to_string(format!("{PATH}.md"))?))
    }

    /// Replaces the section's table and its targets, and leaves the others.
    pub fn with(mut self, section: &str, results: &Results) -> Result<Self> {
        self.0.replace_range(self.block(section)?, &results.table);
        let mut rows = self.targets()?;
        for row in &results.targets {
            match rows.iter_mut().find(|old| old.split('|').nth(1) == row.split('|').nth(1)) {
                Some(old) => old.clone_from(row),
                None => rows.push(row.clone()),
            }
        }
        let rows = String::from_iter(rows.iter().flat_map(|row| [row, "\n"]));
        self.0.replace_range(self.block(TARGETS)?, &format!("{TARGETS_HEAD}{rows}"));
        Ok(self)
    }

    pub fn write(&self) -> Result<()> {
        let bar = |row: &String| {
            let cells = Vec::from_iter(row.split('|').map(str::trim));
            Some((cells.get(1)?.replace('`', ""), cells.get(4)?.split(' ').next()?.parse().ok()?))
        };
        let bars: Option<Vec<_>> = self.targets()?.iter().map(bar).collect();
        std::fs::write(format!("{PATH}.svg"), chart::draw(&bars.context("a target's row cannot be read")?))?;
        Ok(std::fs::write(format!("{PATH}.md"), &self.0)?)
    }

    fn targets(&self) -> Result<Vec<String>> {
        Ok(self.0[self.block(TARGETS)?].lines().skip(2).map(String::from).collect())
    }

    fn block(&self, name: &str) -> Result<std::ops::Range<usize>> {
        let mark = format!("<!-- {name} -->\n");
        let start = self.0.find(&mark).with_context(|| format!("{PATH}.md has no {mark}"))? + mark.len();
        Ok(start..start + self.0[start..].find("\n<!-- end -->").context("a table has no end")?)
    }
}
