//! Child processes and temporary folders that cannot outlive the process that made them.

mod child;
mod output;
mod scratch;
mod watchdog;

pub use child::Process;
pub use output::Output;
pub use scratch::Scratch;
