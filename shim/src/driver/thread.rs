//! A thread of the shim's own.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};

use crate::Metrics;

/// While binds are queueing, a full window of them is with the API server for far longer than this.
/// Their replies are then read several at a waking, which costs less than one at each.
const GATHERING: Duration = Duration::from_millis(2);

/// Starts a runtime that lasts as long as the process, for one [`crate::Service`] with these
/// metrics. Connect on it too, so that no request crosses between threads.
pub fn start_thread(metrics: &Metrics) -> io::Result<Handle> {
    let backlog = metrics.bind_backlog.clone();
    let gather = move || {
        if backlog.get() > 0 {
            std::thread::sleep(GATHERING);
        }
    };
    let runtime = Builder::new_current_thread().enable_all().on_thread_park(gather).build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("berth-shim".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}
