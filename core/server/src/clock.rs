//! The time that engines are told.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use berth_engine::model::Time;

/// The wall clock as the process first read it, plus the time since. It never runs backwards.
pub(crate) fn now() -> Time {
    static ORIGIN: LazyLock<(Time, Instant)> = LazyLock::new(|| {
        (Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now())
    });
    let (time, instant) = *ORIGIN;
    time + instant.elapsed()
}
