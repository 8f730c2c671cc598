//! What the engine is told and what it answers, as plain data.

mod assignment;
mod by_name;
pub mod config;
mod devices;
pub(crate) mod event;
mod input;
mod options;
mod output;
mod policy;
mod profile;
mod quantity;
mod resources;
mod run_time;
mod storage;
mod uid;

use std::ops::Add;
use std::time::Duration;

pub use assignment::*;
pub use devices::*;
pub use input::*;
pub use options::*;
pub use output::*;
pub use policy::*;
pub use profile::*;
pub use quantity::*;
pub use resources::*;
pub use run_time::*;
pub use storage::*;
pub use uid::Uid;

/// A string that is cheap to clone.
pub type Name = smol_str::SmolStr;

/// Unix nanoseconds, on whatever clock the caller keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(i64::MAX)))
    }
}

/// Collects what a pod will keep. `collect` would give a list of one room for four.
pub(crate) fn snug<T>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut all = Vec::with_capacity(items.size_hint().1.unwrap_or(0));
    all.extend(items);
    all
}
