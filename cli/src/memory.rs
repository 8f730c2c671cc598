//! How the process gets its memory.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Turns huge pages off: clearing one stalls a thread for milliseconds, and half-used ones waste memory.
/// The allocator's own variable overrides this.
pub fn avoid_huge_pages() {
    #[cfg(target_os = "linux")]
    if std::env::var_os("MIMALLOC_ALLOW_THP").is_none() {
        // A kernel that refuses leaves the process as it was.
        let _ = rustix::thread::disable_transparent_huge_pages(true);
    }
}
