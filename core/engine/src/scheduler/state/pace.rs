//! Keeps work that may be in vain to a small share of the engine's time, without reading a clock.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ids::QueueId;
use crate::model::Time;
use crate::queue::SchedulingKey;

/// Work is counted in pods and nodes looked at. A plain allocation costs about as much as this many.
pub(crate) const WORK_PER_ALLOCATION: usize = 20;
/// What waking a key, serving it and parking it again cost, besides its plan.
const WORK_PER_RETRY: usize = 5 * WORK_PER_ALLOCATION;
/// Ten times what one unit of work takes, so paced work gets a tenth of the time.
const PAUSE_PER_WORK: Duration = Duration::from_nanos(500);
/// How far ahead of its share work may run. A small cluster never gets this far.
const BURST: Duration = Duration::from_millis(50);

pub fn pause_for(work: usize) -> Duration {
    PAUSE_PER_WORK.saturating_mul(work.try_into().unwrap_or(u32::MAX))
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Pace {
    paid_until: Time,
}

impl Pace {
    pub fn charge(&mut self, work: usize, now: Time) {
        self.paid_until = self.paid_until.max(now) + pause_for(work);
    }

    pub fn ready_at(self) -> Time {
        Time(self.paid_until.0.saturating_sub(BURST.as_nanos() as i64))
    }

    pub fn is_ready(self, now: Time) -> bool {
        self.ready_at() <= now
    }
}

/// Keys for which a plan failed. Each is tried again, oldest first, once something has changed.
#[derive(Default)]
pub(crate) struct Retries {
    pace: Pace,
    failures: FxHashMap<SchedulingKey, Failure>,
    /// Each key of `failures` is in at least one of these two.
    due: VecDeque<SchedulingKey>,
    settled: Vec<SchedulingKey>,
    /// The least `changes` among the settled.
    settled_at: u64,
}

#[derive(Default)]
struct Failure {
    /// Where it has been tried since it was last due.
    leaves: FxHashSet<QueueId>,
    changes: u64,
    work: usize,
    /// Some leaf has yet to be tried.
    unfinished: bool,
    is_due: bool,
}

impl Retries {
    /// Whether a plan may be tried now. If not, the key is woken when it may.
    pub fn admit(&mut self, key: SchedulingKey, leaf: QueueId, changes: u64, now: Time) -> bool {
        if self.failures.get(&key).is_some_and(|failure| failure.leaves.contains(&leaf)) {
            return false;
        }
        if self.pace.is_ready(now) {
            return true;
        }
        self.failures
            .entry(key)
            .or_insert_with(|| Failure { changes, ..Failure::default() })
            .unfinished = true;
        self.make_due(key);
        false
    }

    fn make_due(&mut self, key: SchedulingKey) {
        if self
            .failures
            .get_mut(&key)
            .is_some_and(|failure| !std::mem::replace(&mut failure.is_due, true))
        {
            self.due.push_back(key);
        }
    }

    pub fn fail(
        &mut self,
        key: SchedulingKey,
        leaf: QueueId,
        work: usize,
        changes: u64,
        now: Time,
    ) {
        let work = work + WORK_PER_RETRY;
        self.pace.charge(work, now);
        let failure = self.failure(key, changes);
        failure.leaves.insert(leaf);
        failure.work += work;
    }

    /// Lets the key be tried again although nothing has changed but the time.
    pub fn allow_retry(&mut self, key: SchedulingKey) {
        if let Some(failure) = self.failures.get_mut(&key) {
            failure.leaves.clear();
        }
    }

    /// The keys to wake: as many as would use up the pace if each failed as it did before.
    pub fn take_due(&mut self, changes: u64, now: Time) -> Vec<SchedulingKey> {
        if self.due.is_empty() && self.settled_at != changes {
            std::mem::take(&mut self.settled).into_iter().for_each(|key| self.make_due(key));
        }
        let (mut woken, mut expected) = (Vec::new(), self.pace);
        while let Some(key) = self.due.pop_front_if(|_| expected.is_ready(now)) {
            let Some(failure) = self.failures.remove(&key) else { continue };
            expected.charge(failure.work.max(WORK_PER_ALLOCATION), now);
            if failure.unfinished {
                self.failure(key, failure.changes).leaves = failure.leaves;
            }
            woken.push(key);
        }
        woken
    }

    pub fn next_due(&self, changes: u64) -> Option<Time> {
        let is_due =
            !self.due.is_empty() || (!self.settled.is_empty() && self.settled_at != changes);
        is_due.then(|| self.pace.ready_at())
    }

    fn failure(&mut self, key: SchedulingKey, changes: u64) -> &mut Failure {
        self.failures.entry(key).or_insert_with(|| {
            self.settled_at =
                if self.settled.is_empty() { changes } else { self.settled_at.min(changes) };
            self.settled.push(key);
            Failure { changes, ..Failure::default() }
        })
    }
}
