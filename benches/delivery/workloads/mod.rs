//! What the contenders are given.

pub mod records;
#[path = "../../../tests/it/rig/script.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
pub mod script;
pub mod shapes;
pub mod source;
