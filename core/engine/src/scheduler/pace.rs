//! Keeps work that may be in vain to a small share of the engine's time, without reading a clock.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ids::QueueId;
use crate::model::Time;
use crate::queue::Class;

/// Work is counted in pods and nodes looked at. A plain allocation costs about as much as this many.
pub(super) const WORK_PER_ALLOCATION: usize = 20;
/// Ten times what one unit of work takes, so paced work gets a tenth of the time.
const PAUSE_PER_WORK: Duration = Duration::from_nanos(500);
/// How far ahead of its share work may run. A small cluster never gets this far.
const BURST: Duration = Duration::from_millis(50);

pub(super) fn pause_for(work: usize) -> Duration {
    PAUSE_PER_WORK.saturating_mul(work.try_into().unwrap_or(u32::MAX))
}

#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    paid_until: Time,
}

impl Pace {
    pub(super) fn charge(&mut self, work: usize, now: Time) {
        self.paid_until = self.paid_until.max(now) + pause_for(work);
    }

    pub(super) fn ready_at(self) -> Time {
        Time(self.paid_until.0.saturating_sub(BURST.as_nanos() as i64))
    }

    pub(super) fn is_ready(self, now: Time) -> bool {
        self.ready_at() <= now
    }
}

/// Classes for which a plan failed. Each is tried again, oldest first, once something has changed.
#[derive(Default)]
pub(super) struct Retries {
    pace: Pace,
    failures: FxHashMap<Class, Failure>,
    /// Each key of `failures` is in at least one of these two.
    due: VecDeque<Class>,
    settled: Vec<Class>,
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
    /// Whether a plan may be tried now. If not, the class is woken when it may.
    pub(super) fn admit(&mut self, class: Class, leaf: QueueId, changes: u64, now: Time) -> bool {
        if self.failures.get(&class).is_some_and(|failure| failure.leaves.contains(&leaf)) {
            return false;
        }
        if self.pace.is_ready(now) {
            return true;
        }
        self.failures
            .entry(class)
            .or_insert_with(|| Failure { changes, ..Failure::default() })
            .unfinished = true;
        self.make_due(class);
        false
    }

    fn make_due(&mut self, class: Class) {
        if self
            .failures
            .get_mut(&class)
            .is_some_and(|failure| !std::mem::replace(&mut failure.is_due, true))
        {
            self.due.push_back(class);
        }
    }

    pub(super) fn fail(
        &mut self,
        class: Class,
        leaf: QueueId,
        work: usize,
        changes: u64,
        now: Time,
    ) {
        self.pace.charge(work, now);
        let failure = self.failure(class, changes);
        failure.leaves.insert(leaf);
        failure.work += work;
    }

    /// Lets the class be tried again although nothing has changed but the time.
    pub(super) fn pardon(&mut self, class: Class) {
        if let Some(failure) = self.failures.get_mut(&class) {
            failure.leaves.clear();
        }
    }

    /// The classes to wake: as many as would use up the pace if each failed as it did before.
    pub(super) fn take_due(&mut self, changes: u64, now: Time) -> Vec<Class> {
        if self.due.is_empty() && self.settled_at != changes {
            std::mem::take(&mut self.settled).into_iter().for_each(|class| self.make_due(class));
        }
        let (mut woken, mut expected) = (Vec::new(), self.pace);
        while let Some(class) = self.due.pop_front_if(|_| expected.is_ready(now)) {
            let Some(failure) = self.failures.remove(&class) else { continue };
            expected.charge(failure.work.max(WORK_PER_ALLOCATION), now);
            if failure.unfinished {
                self.failure(class, failure.changes).leaves = failure.leaves;
            }
            woken.push(class);
        }
        woken
    }

    pub(super) fn next_due(&self, changes: u64) -> Option<Time> {
        let is_due =
            !self.due.is_empty() || (!self.settled.is_empty() && self.settled_at != changes);
        is_due.then(|| self.pace.ready_at())
    }

    fn failure(&mut self, class: Class, changes: u64) -> &mut Failure {
        self.failures.entry(class).or_insert_with(|| {
            self.settled_at =
                if self.settled.is_empty() { changes } else { self.settled_at.min(changes) };
            self.settled.push(class);
            Failure { changes, ..Failure::default() }
        })
    }
}
