//! The shim's time, and rate limits and retry delays in it.

use std::time::Duration;

/// Unix nanoseconds, on a real or a virtual clock.
pub type Time = i64;

pub(crate) const MILLISECOND: Time = 1_000_000;
pub(crate) const SECOND: Time = 1_000 * MILLISECOND;

pub(crate) fn nanos(duration: Duration) -> Time {
    Time::try_from(duration.as_nanos()).unwrap_or(Time::MAX)
}

/// 100 ms after the first failure, doubling up to 5 s.
pub(crate) fn backoff(failures: u32) -> Time {
    ((100 * MILLISECOND) << failures.saturating_sub(1).min(6)).min(5 * SECOND)
}

/// A token bucket, kept as the time at which it is full again.
#[derive(Clone, Debug)]
pub(crate) struct RateLimit {
    interval: Time,
    allowance: Time,
    full_at: Time,
}

impl RateLimit {
    /// A rate of 0 is no limit.
    pub fn new(per_second: u32, burst: u32) -> Self {
        let interval = SECOND.checked_div(per_second.into()).unwrap_or(0);
        Self { interval, allowance: interval * Time::from(burst.max(1) - 1), full_at: Time::MIN }
    }

    /// Allows a tenth of a second's worth at once. More would queue at the API server ahead of a bind.
    pub fn smooth(per_second: u32) -> Self {
        Self::new(per_second, per_second / 10)
    }

    pub fn ready_at(&self) -> Time {
        self.full_at.saturating_sub(self.allowance)
    }

    pub fn is_ready(&self, now: Time) -> bool {
        self.ready_at() <= now
    }

    pub fn spend(&mut self, now: Time) {
        self.full_at = self.full_at.max(now).saturating_add(self.interval);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_steady_rate() {
        let mut limit = RateLimit::new(10, 3);
        for _ in 0..3 {
            assert!(limit.is_ready(0));
            limit.spend(0);
        }
        assert_eq!(limit.ready_at(), 100 * MILLISECOND);
    }
}
