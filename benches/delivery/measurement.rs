//! What one contender's run took.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use deltaline_testkit::{Output, Process};

use crate::TIME_LIMIT;

#[derive(Clone, Copy)]
pub struct Measurement {
    pub events: u64,
    pub elapsed: Duration,
    /// Known only for a contender with a process of its own.
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu: Duration,
    pub peak_rss_kib: u64,
}

impl Measurement {
    /// Runs a program from start to end, discarding its standard output.
    pub async fn of_process(command: &mut Command, events: u64) -> Result<(Self, Output)> {
        let (measurement, mut ended) =
            Self::until_end(|| Process::spawn_with_stdout(command, Stdio::null()), events).await?;
        Ok((measurement, ended.wait_for_success(Duration::ZERO).await?))
    }

    /// Runs a program that must end with status 1, and gives its standard output.
    pub async fn of_finding(command: &mut Command, events: u64) -> Result<(Self, String)> {
        let (measurement, mut ended) = Self::until_end(|| Process::spawn(command), events).await?;
        let output = ended.wait(Duration::ZERO).await?;
        ensure!(output.status.code() == Some(1), "expected status 1: {output}");
        Ok((measurement, output.stdout))
    }

    async fn until_end(
        spawn: impl FnOnce() -> deltaline_testkit::Result<Process>,
        events: u64,
    ) -> Result<(Self, Process)> {
        let cpu_before = cpu_of_ended_children()?;
        let started = Instant::now();
        let mut process = spawn()?;
        let mut peak_rss_kib = 0;
        // The kernel keeps the peak but forgets it at the exit, so only the last few milliseconds can be missed.
        while process.is_running() {
            ensure!(started.elapsed() < TIME_LIMIT, "still running after {TIME_LIMIT:?}:\n{}", process.stderr());
            peak_rss_kib = peak_rss_kib_of(process.id()).unwrap_or(peak_rss_kib);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let elapsed = started.elapsed();
        let usage = Usage { cpu: cpu_of_ended_children()? - cpu_before, peak_rss_kib };
        Ok((Self { events, elapsed, usage: Some(usage) }, process))
    }

    pub fn events_per_second(&self) -> f64 {
        self.events as f64 / self.elapsed.as_secs_f64()
    }

    /// Its rate, as a multiple of another's.
    pub fn times(&self, other: Self) -> f64 {
        self.events_per_second() / other.events_per_second()
    }

    /// The peak in megabytes, of one that had a process.
    pub fn memory(&self) -> f64 {
        self.peak_rss_megabytes().unwrap_or(f64::NAN)
    }

    pub fn cpu_microseconds_per_event(&self) -> Option<f64> {
        Some(self.usage?.cpu.as_secs_f64() * 1e6 / self.events as f64)
    }

    pub fn peak_rss_megabytes(&self) -> Option<f64> {
        Some(self.usage?.peak_rss_kib as f64 * 1024.0 / 1e6)
    }
}

pub fn peak_rss_kib_of(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}

pub fn cpu_of_this_process() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// What all processes of the machine but this one have used: the first three figures of `/proc/stat`, and the two for
/// interrupts.
pub fn cpu_of_other_processes() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/stat")?;
    let fields = Vec::from_iter(stat.split_whitespace().skip(1).take(7));
    let ticks: u64 = [0, 1, 2, 5, 6].into_iter().map(|at| fields[at].parse::<u64>()).sum::<Result<_, _>>()?;
    Ok(of_ticks(ticks).saturating_sub(cpu_of_this_process()))
}

fn of_ticks(ticks: u64) -> Duration {
    Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// `cutime` plus `cstime`, the 14th and 15th fields after the program's name.
fn cpu_of_ended_children() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let (_, fields) = stat.rsplit_once(')').context("/proc/self/stat has no program name")?;
    let ticks: u64 = fields.split_whitespace().skip(13).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
    Ok(of_ticks(ticks))
}
