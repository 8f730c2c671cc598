//! Terminating pods, which count as room to come only around their deletion time.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Pods;
use crate::ids::PodId;
use crate::model::Time;
use crate::workloads::Departure;

/// Nobody waits longer for a pod that its owner deleted. It is above the grace that a victim gets.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
/// The deletion time includes the pod's grace period. This is for the kubelet to clean up after it.
const STUCK_AFTER: Duration = Duration::from_secs(2 * 60);

/// When each terminating pod is looked at again.
#[derive(Default)]
pub(super) struct Deadlines {
    /// That time, and the pod's deletion time.
    by_pod: FxHashMap<PodId, (Time, Time)>,
    in_order: BTreeSet<(Time, PodId)>,
}

impl Deadlines {
    /// Forgets the pod, and returns its deletion time.
    pub(super) fn remove(&mut self, id: PodId) -> Option<Time> {
        let (next, due) = if self.by_pod.is_empty() { None } else { self.by_pod.remove(&id) }?;
        self.in_order.remove(&(next, id));
        Some(due)
    }
}

impl Pods {
    /// Records that the pod is terminating, and when it should be gone.
    pub fn note_terminating(&mut self, id: PodId, deletion_due: Option<Time>) {
        self.deadlines.remove(id);
        let (now, is_victim) = (self.now(), self.nominations.victims().contains_key(&id));
        let (departure, next) = match deletion_due {
            None => (Departure::Terminating, None),
            Some(due) if due + STUCK_AFTER <= now => (Departure::Stuck, None),
            Some(due) if due > now + LONGEST_WAIT && !is_victim => {
                (Departure::Lingering, Some(now + (due.since(now) - LONGEST_WAIT)))
            }
            Some(due) => (Departure::Terminating, Some(due + STUCK_AFTER)),
        };
        self.deadlines.by_pod.extend(next.zip(deletion_due).map(|times| (id, times)));
        self.deadlines.in_order.extend(next.map(|next| (next, id)));
        let was_endless = self.pod(id).is_endless();
        self.set_departure(id, departure);
        self.endless_changes += u64::from(was_endless != self.pod(id).is_endless());
        if departure == Departure::Stuck {
            self.nominations.give_up_on(&self.state, id);
        }
    }

    pub fn next_deletion_check(&self) -> Option<Time> {
        self.deadlines.in_order.first().map(|(at, _)| *at)
    }

    /// Looks again at the terminating pods whose deletion time has come near, or is long past.
    pub fn check_deletions(&mut self) {
        while let Some(&(_, id)) = self.deadlines.in_order.first().filter(|it| it.0 <= self.now()) {
            let due = self.deadlines.remove(id);
            self.note_terminating(id, due);
        }
    }
}
