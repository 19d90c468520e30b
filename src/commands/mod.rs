//! One file for each command.

mod apply;
mod produce;
mod setup;
mod sync;

pub use apply::apply;
pub use produce::produce;
pub use setup::setup;
pub use sync::sync;
