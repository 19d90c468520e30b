//! The allocator, and its options for a producer.

use std::os::unix::process::CommandExt;
use std::process::Command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A producer's buffers are large and short-lived. With huge pages, and a second's delay before free ones go back to the
/// system, it would hold twice the memory that it uses. A worker is faster with both, and bounds its memory by its cache.
const FOR_A_PRODUCER: [(&str, &str); 2] = [("MIMALLOC_ALLOW_THP", "0"), ("MIMALLOC_PURGE_DELAY", "25")];

/// mimalloc takes options only from the environment that a program starts with, so this starts it again, in the same
/// process. It returns if they are set already, by the user or by this, or if that fails.
pub fn suit_a_producer() {
    let unset = Vec::from_iter(FOR_A_PRODUCER.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
    let mut arguments = std::env::args_os();
    if let (Ok(program), Some(name), false) = (std::env::current_exe(), arguments.next(), unset.is_empty()) {
        let _ = Command::new(program).arg0(name).args(arguments).envs(unset).exec();
    }
}
