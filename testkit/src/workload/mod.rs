//! Writes to MongoDB: random ones that seek out mistakes, and regular ones that measure speed.

mod deliveries;
mod random;
mod updates;
mod values;
mod writes;

pub use deliveries::Deliveries;
pub use random::{BackgroundWriter, RandomWriter, WriteCounts};
