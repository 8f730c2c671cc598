//! Work that waits for a time. A timer checks, when it fires, that it still applies.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::ids::{PodId, QueueId};
use crate::model::{Name, Time};
use crate::queue::SchedulingKey;
use crate::workloads::GangId;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// How long to wait after this many refused binds in a row.
pub fn backoff(refusals: u8) -> Duration {
    FIRST_BACKOFF.saturating_mul(1 << refusals.saturating_sub(1).min(16)).min(LONGEST_BACKOFF)
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// The key gains a cause to preempt, or a victim becomes eligible.
    Preempt(SchedulingKey),
    /// The delay after a refused bind is over, for the pod with this arrival number.
    Rebind(PodId, u64),
    /// The pod passes its soft limit, or its loan.
    Overrun(PodId),
    Gang(GangId),
    Reserve(QueueId),
    /// A hold on quota is due for review, which those that it keeps out bring about by trying again.
    QuotaHold,
    /// By the queue's path.
    QuotaCut(Name),
}

#[derive(Default)]
pub(crate) struct Timers(BTreeSet<(Time, Timer)>);

impl Timers {
    pub fn set(&mut self, due: Time, timer: Timer) {
        self.0.insert((due, timer));
    }

    pub fn cancel(&mut self, due: Time, timer: Timer) {
        self.0.remove(&(due, timer));
    }

    pub fn next(&self) -> Option<Time> {
        self.0.first().map(|(due, _)| *due)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.next().filter(|due| *due <= now)?;
        self.0.pop_first().map(|(_, timer)| timer)
    }
}
