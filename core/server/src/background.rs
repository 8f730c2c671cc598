//! Work that nobody waits for, which gives way to scheduling when the two want the same core.

/// Lowers the calling thread's priority. Without privileges it can never be raised again.
pub(crate) fn lower_priority() {
    // Elsewhere the threads of a process share one priority.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(None, 19);
}

/// Waits for `work`, which runs on a thread of its own at that priority.
pub(crate) fn run<T: Send>(work: impl FnOnce() -> T + Send) -> std::io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("berth-background".into());
        let thread = thread.spawn_scoped(scope, || {
            lower_priority();
            work()
        })?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::process::getpriority_process;

    #[test]
    fn only_the_work_gives_way_and_its_caller_keeps_its_priority() {
        let before = getpriority_process(None);
        assert_eq!(super::run(|| getpriority_process(None)).unwrap(), Ok(19));
        assert_eq!(getpriority_process(None), before);
    }
}
