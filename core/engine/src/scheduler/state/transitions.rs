//! The moves of a pod that undo nothing: into line, and onto a node.

use super::State;
use crate::cluster::Rank;
use crate::event::Cause;
use crate::ids::{NodeId, PodId};
use crate::model::{Decision, DecisionExtras, Output};
use crate::queue::SchedulingKey;
use crate::workloads::{Owner, PodState, Role};

impl State {
    pub fn set_state(&mut self, id: PodId, state: PodState) {
        let pod = self.workloads.pod_mut(id);
        let (old, priority) = (std::mem::replace(&mut pod.state, state), pod.priority);
        match [old, state].map(|it| it == PodState::Nominated) {
            [false, true] => self.count_priority(priority),
            [true, false] => self.discount_priority(priority),
            _ => {}
        }
        self.waiting.all.set(id, state.is_waiting());
        self.waiting.arrivals.set(id, state.is_waiting());
        if state.is_placed() {
            self.waiting.forget(id);
        }
        self.decided.set(id, matches!(state, PodState::Decided { .. }));
    }

    /// Has an idle pod wait in whichever way suits it.
    pub fn make_pending(&mut self, id: PodId) {
        let pod = self.pod(id);
        let state = match &pod.owner {
            Owner::Foreign => return self.hold_for_foreign_nominee(id),
            _ if pod.gated || pod.is_departing() => return,
            Owner::Unadmitted(_) => PodState::Rejected,
            _ if pod.fault(&self.queues).is_some() => PodState::Rejected,
            _ if !self.cluster.profile_of(id).rules.unsupported.is_empty() => PodState::Unsupported,
            _ if pod.gang.is_some() => PodState::InGang,
            Owner::App(_) => return self.enqueue(id),
        };
        self.workloads.pod_mut(id).in_minimum = false;
        self.set_state(id, state);
        self.mark_gang_of(id);
    }

    /// Keeps another scheduler's nominee its room against pods of no higher priority, as that would.
    fn hold_for_foreign_nominee(&mut self, id: PodId) {
        let pod = self.workloads.pod(id);
        if let Some(name) = pod.nominated_node().filter(|_| !pod.is_departing()) {
            let node = self.cluster.node_slot(name);
            self.cluster.hold(id, node, Rank::of_priority(pod.priority));
        }
    }

    /// Puts the pod in its queue's line on its own, or moves it to the key that now suits it.
    pub fn enqueue(&mut self, id: PodId) {
        let pod = self.workloads.pod(id);
        let keeps_to_domain = pod.gang.is_some_and(|gang| self.workloads.gang(gang).has_level());
        let (requires_node, may_preempt) = (pod.required_node().is_some(), pod.may_preempt);
        let shape = self.cluster.shape_of(id);
        let key = if keeps_to_domain || pod.is_front || self.cluster.hold_of(id).is_some() {
            pod.own_key()
        } else if let Some(accounts) = self.accounts_bounding_flavors(id) {
            SchedulingKey::OfAccounts { accounts, requires_node, may_preempt, shape }
        } else {
            SchedulingKey::Alike { requires_node, may_preempt, shape }
        };
        let size = self.cluster.least_charge(id);
        let Some(entry) = pod.entry(id, key, &size) else { return };
        self.queues.enqueue(entry);
        self.workloads.pod_mut(id).in_minimum = false;
        self.set_state(id, PodState::Queued(key));
    }

    /// Charges and announces a pod that the cluster has just placed, one of `together` decisions.
    pub fn decide(&mut self, id: PodId, node: NodeId, together: u32) {
        self.workloads.pod_mut(id).started = self.now();
        self.forget_loan(id);
        if let Some(app) = self.pod(id).app() {
            self.queues.note_start(app, self.workloads.pod(id).created);
        }
        if let Some(app) = self.pod(id).app().filter(|_| self.is_si_placeholder(id)) {
            self.queues.note_allocation(app, self.workloads.now);
        }
        if self.pod(id).role == Role::Absent {
            return self.charge(id, PodState::Assumed);
        }
        let decision = self.announce(id, node, together);
        if self.policy().confirms_binds {
            self.charge(id, PodState::Decided { decision, withdrawn: false });
        } else {
            self.charge(id, PodState::Bound);
            self.raise(id, Cause::Scheduled { node: self.cluster.node_name(node).clone() });
        }
    }

    /// Sends a decision, and returns its id.
    pub fn announce(&mut self, id: PodId, node: NodeId, together: u32) -> u64 {
        // Ids follow the clock, so that none repeats one that an earlier core left in flight.
        self.last_decision = (self.last_decision + 1).max(self.now().0.max(0) as u64);
        let (pod, assignment) = (self.pod(id), self.cluster.shared_assignment(id));
        let extras = pod.extras.is_some().then(|| DecisionExtras {
            gang: pod.gang.map(|gang| self.workloads.gang(gang).name.clone()).unwrap_or_default(),
            gang_decisions: together,
            task_group: pod.task_group().into(),
            placeholder: pod.role == Role::Placeholder,
        });
        self.outputs.push(Output::Decision(Decision {
            id: self.last_decision,
            key: pod.key.clone(),
            application: self.application_of(id),
            node: self.cluster.node_name(node).clone(),
            node_uid: self.cluster.node_uid(node).clone(),
            profile: self.policy().owns_allocations.then(|| self.cluster.profile_of(id).clone()),
            preemptible: pod.preemptible,
            may_preempt: pod.may_preempt,
            originator: pod.originator,
            asked: pod.created,
            assignment,
            extras: extras.map(Box::new),
        }));
        self.last_decision
    }

    /// Counts a pod that the cluster has on a node, charges it to its queue, and gives it this state.
    pub fn charge(&mut self, id: PodId, state: PodState) {
        self.changes += 1;
        self.set_state(id, state);
        self.note_charge(id);
        let pod = self.workloads.pod(id);
        let (priority, is_leaving) = (pod.priority, pod.is_leaving());
        if let Some(app) = pod.app() {
            self.queues.charge(app, pod.charged(self.cluster.size_of(id)));
            if !self.is_si_placeholder(id) {
                self.queues.note_allocation(app, self.workloads.now);
            }
        }
        let is_held = |node| !self.cluster.holds_on(node).is_empty();
        self.endless_changes +=
            u64::from(pod.is_endless() && self.cluster.node_of(id).is_some_and(is_held));
        let is_movable = pod.movable;
        self.workloads.expendable += u32::from(pod.expendable);
        self.workloads.movable += u32::from(is_movable);
        if is_movable && self.workloads.movable == 1 {
            self.wake_outranked();
        }
        self.count_priority(priority);
        if is_leaving {
            self.count_departure(id, 1);
        }
        self.watch_limit(id);
    }

    /// Counts a pod that has room, or is nominated for some, and wakes those who now outrank one.
    #[inline]
    fn count_priority(&mut self, priority: i32) {
        *self.priorities.entry(priority).or_default() += 1;
        if self.workloads.lowest_priority.is_none_or(|lowest| priority < lowest) {
            self.workloads.lowest_priority = Some(priority);
            let above = priority.checked_add(1).map(|above| self.outranked.split_off(&above));
            above.into_iter().flatten().flat_map(|it| it.1).for_each(|key| self.queues.wake(key));
        }
    }

    fn discount_priority(&mut self, priority: i32) {
        let count = self.priorities.get_mut(&priority).expect("the pod was counted");
        *count -= 1;
        if *count == 0 {
            self.priorities.remove(&priority);
            self.workloads.lowest_priority = self.priorities.keys().next().copied();
        }
    }

    pub(super) fn wake_outranked(&mut self) {
        let keys = std::mem::take(&mut self.outranked).into_values().flatten();
        keys.for_each(|key| self.queues.wake(key));
    }

    /// Whether it is a placeholder of si.v1, which starts its application if we place it, but not if
    /// it is recovered.
    fn is_si_placeholder(&self, id: PodId) -> bool {
        self.policy().placeholder_gangs && self.pod(id).role == Role::Placeholder
    }

    /// Takes back what `charge` counted.
    pub fn refund(&mut self, id: PodId) {
        self.unwatch_limit(id);
        let pod = self.workloads.pod(id);
        let (priority, is_leaving) = (pod.priority, pod.is_leaving());
        if let Some(app) = pod.app() {
            self.queues.refund(app, pod.charged(self.cluster.size_of(id)));
        }
        self.endless_changes += u64::from(pod.is_endless());
        let is_movable = pod.movable;
        self.workloads.expendable -= u32::from(pod.expendable);
        self.workloads.movable -= u32::from(is_movable);
        self.discount_priority(priority);
        if is_leaving {
            self.count_departure(id, -1);
        }
    }

    /// Adds a placed pod to the usage that is on its way out (+1), or takes it away (-1).
    pub fn count_departure(&mut self, id: PodId, sign: i128) {
        if let Some(app) = self.pod(id).app() {
            let charge = self.pod(id).charged(self.cluster.size_of(id)).clone();
            self.workloads.departing.adjust(&self.queues, app, &charge, sign);
        }
    }

    /// Whether the pod fits in room that was its own before anyone's hold.
    pub fn fits_despite_holds(&mut self, id: PodId, node: NodeId) -> bool {
        self.cluster.begin();
        self.cluster.unhold_all_on(node);
        let fits = self.cluster.fits(id, node);
        self.cluster.rollback();
        fits
    }
}
