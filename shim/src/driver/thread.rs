//! A thread of the shim's own.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};

use crate::Metrics;

/// Starts a runtime that lasts as long as the process, for one [`crate::Service`] with these
/// metrics. Connect on it too, so that no request crosses between threads.
pub fn start_thread(metrics: &Metrics) -> io::Result<Handle> {
    let gathering = metrics.gathering.clone();
    let gather = move || std::thread::sleep(Duration::from_nanos(gathering.get().unsigned_abs()));
    let runtime = Builder::new_current_thread().enable_all().on_thread_park(gather).build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("berth-shim".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}
