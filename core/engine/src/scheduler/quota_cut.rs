//! Evicts from a queue that has stayed over its maximum for `quota.preemption.delay`.

use std::collections::BTreeMap;

use super::Engine;
use super::timers::Timer;
use crate::ids::{PodId, QueueId};
use crate::model::{Name, Time};
use crate::plan::ancestry;

/// When each queue that is over its maximum is to be cut, by path.
pub(super) type Overdrawn = BTreeMap<Name, Time>;

impl Engine {
    pub(super) fn watch_all_quotas(&mut self) {
        if self.cuts_quotas() {
            self.queues.queues().into_iter().for_each(|queue| self.watch_quota(queue));
        }
    }

    pub(super) fn watch_quotas_of(&mut self, pod: PodId) {
        if self.cuts_quotas() && self.ledger.pod(pod).app().is_some() {
            let lineage: Vec<_> = ancestry(&self.queues, self.leaf_of(pod)).collect();
            lineage.into_iter().for_each(|queue| self.watch_quota(queue));
        }
    }

    fn cuts_quotas(&self) -> bool {
        self.queues.config().quota_preemption && !self.ledger.options.disable_eviction
    }

    fn watch_quota(&mut self, queue: QueueId) {
        let delay = self.queues.properties(queue).quota_preemption_delay;
        let Some(delay) = delay.filter(|delay| !delay.is_zero() && !self.queues.is_dynamic(queue))
        else {
            return;
        };
        let path = self.queues.path(queue).clone();
        if self.plan(|planner| planner.excess_over_max(queue, &[])).0.is_empty() {
            if let Some(due) = self.overdrawn.remove(&path) {
                self.timers.cancel(due, Timer::QuotaCut(path));
            }
        } else if !self.overdrawn.contains_key(&path) {
            self.cut_at(self.now() + delay, path);
        }
    }

    fn cut_at(&mut self, due: Time, path: Name) {
        self.overdrawn.insert(path.clone(), due);
        self.timers.set(due, Timer::QuotaCut(path));
    }

    pub(super) fn cut_queue(&mut self, path: &Name) {
        self.overdrawn.remove(path);
        let is_due = |queue: &QueueId| {
            self.queues.properties(*queue).quota_preemption_delay.is_some_and(|it| !it.is_zero())
        };
        let Some(queue) =
            self.queues.find_queue(path).filter(|queue| self.cuts_quotas() && is_due(queue))
        else {
            return;
        };
        let ((victims, ripe_at), _) =
            self.plan(|planner| (planner.cut_to_max(queue), planner.ripe_at));
        for victim in victims {
            self.evict(victim.pod, None, &format!("queue {path} is over its maximum").into());
        }
        if let Some(ripe_at) = ripe_at {
            self.cut_at(ripe_at, path.clone());
        }
    }
}
