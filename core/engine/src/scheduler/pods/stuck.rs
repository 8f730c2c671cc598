//! Terminating pods that are long past their deletion time, and so no longer count as room to come.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Pods;
use crate::ids::PodId;
use crate::model::Time;
use crate::workloads::Departure;

/// The deletion time includes the pod's grace period. This is for the kubelet to clean up after it.
const STUCK_AFTER: Duration = Duration::from_secs(2 * 60);

/// When each terminating pod becomes stuck.
#[derive(Default)]
pub(super) struct Deadlines {
    by_pod: FxHashMap<PodId, Time>,
    in_order: BTreeSet<(Time, PodId)>,
}

impl Deadlines {
    pub(super) fn remove(&mut self, id: PodId) {
        if !self.by_pod.is_empty()
            && let Some(due) = self.by_pod.remove(&id)
        {
            self.in_order.remove(&(due, id));
        }
    }
}

impl Pods {
    /// Records that the pod is terminating, and when it should be gone.
    pub fn note_terminating(&mut self, id: PodId, deletion_due: Option<Time>) {
        self.deadlines.remove(id);
        let stuck_at = deletion_due.map(|due| due + STUCK_AFTER);
        if stuck_at.is_some_and(|at| at <= self.now()) || self.pod(id).departure == Departure::Stuck
        {
            return self.note_stuck(id);
        }
        self.set_departure(id, Departure::Terminating);
        self.deadlines.by_pod.extend(stuck_at.map(|at| (id, at)));
        self.deadlines.in_order.extend(stuck_at.map(|at| (at, id)));
    }

    pub fn next_stuck(&self) -> Option<Time> {
        self.deadlines.in_order.first().map(|(at, _)| *at)
    }

    /// Gives up on the terminating pods whose time is over.
    pub fn find_stuck(&mut self) {
        while let Some(&(_, id)) = self.deadlines.in_order.first().filter(|it| it.0 <= self.now()) {
            self.deadlines.remove(id);
            self.note_stuck(id);
        }
    }

    fn note_stuck(&mut self, id: PodId) {
        if self.pod(id).departure != Departure::Stuck {
            self.set_departure(id, Departure::Stuck);
            self.endless_changes += 1;
            self.nominations.remove_victim(id);
            if let Some(node) = self.cluster.node_of(id) {
                self.nominations.recheck_node(&self.state, node);
            }
        }
    }
}
