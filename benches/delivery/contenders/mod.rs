//! What is timed: Deltaline through each of its interfaces, its peers, and the bare calls that are its limits.

pub mod bare;
pub mod debezium;
pub mod deltaline;
pub mod memory;
pub mod running;
pub mod upserts;
