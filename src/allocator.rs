//! The allocator, and its options for a producer.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A producer's buffers are large and short-lived. With huge pages, and a second's delay before free ones go back to the
/// system, it would hold twice the memory that it uses. A worker is faster with both, and bounds its memory by its cache.
pub fn suit_a_producer() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 25);
    // A kernel that refuses only costs memory.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}
