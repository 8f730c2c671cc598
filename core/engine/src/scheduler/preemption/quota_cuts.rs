//! Evicts from a queue that has stayed over its maximum for `quota.preemption.delay`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::eviction::evict;
use crate::event::Grounds;
use crate::ids::{PodId, QueueId};
use crate::model::{Name, Time};
use crate::scheduler::pods::Pods;
use crate::scheduler::state::{State, Timer};

#[derive(Default)]
pub(crate) struct QuotaCuts {
    /// When each queue that is over its maximum is to be cut, by path.
    due: BTreeMap<Name, Time>,
}

impl QuotaCuts {
    pub fn watch_all(&mut self, state: &mut State) {
        if is_enabled(state) {
            state.queues.queues().into_iter().for_each(|queue| self.watch(state, queue));
        }
    }

    pub fn watch_queues_of(&mut self, state: &mut State, pod: PodId) {
        if is_enabled(state) && state.pod(pod).app().is_some() {
            let lineage: Vec<_> = state.queues.ancestors(state.leaf_of(pod)).collect();
            lineage.into_iter().for_each(|queue| self.watch(state, queue));
        }
    }

    /// Starts or stops the queue's clock, by whether it is over its maximum.
    fn watch(&mut self, state: &mut State, queue: QueueId) {
        let delay = delay_of(state, queue).filter(|_| !state.queues.is_dynamic(queue));
        let (Some(delay), path) = (delay, state.queues.path(queue).clone()) else { return };
        if state.plan(|planner| planner.excess_over_max(queue, &[])).is_empty() {
            if let Some(due) = self.due.remove(&path) {
                state.timers.cancel(due, Timer::QuotaCut(path));
            }
        } else if !self.due.contains_key(&path) {
            self.cut_at(state, state.now() + delay, path);
        }
    }

    fn cut_at(&mut self, state: &mut State, due: Time, path: Name) {
        self.due.insert(path.clone(), due);
        state.timers.set(due, Timer::QuotaCut(path));
    }

    pub fn cut(&mut self, pods: &mut Pods, path: &Name) {
        self.due.remove(path);
        let is_due = |queue: &QueueId| is_enabled(pods) && delay_of(pods, *queue).is_some();
        let Some(queue) = pods.queues.find_queue(path).filter(is_due) else { return };
        let (victims, eligible_at) = pods.plan(|it| (it.cut_to_max(queue), it.eligible_at));
        victims.iter().for_each(|it| evict(pods, it, None, Grounds::Maximum(path.clone())));
        if let Some(due) = eligible_at {
            self.cut_at(pods, due, path.clone());
        }
    }
}

fn is_enabled(state: &State) -> bool {
    state.queues.config().quota_preemption && !state.workloads.options.disable_eviction
}

fn delay_of(state: &State, queue: QueueId) -> Option<Duration> {
    state.queues.properties(queue).quota_preemption_delay
}
