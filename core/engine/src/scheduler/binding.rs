//! A decision, and what becomes of it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Engine;
use super::directory::PodSet;
use super::timers::Timer;
use crate::event::Cause;
use crate::ids::{NodeId, PodId};
use crate::ledger::{PodState, Role};
use crate::model::{BindOutcome, Decision, DecisionExtras, Name, Output};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// After this many refusals in a row a gang's member gives up its room, since the node may be at fault.
const REFUSALS_ON_ONE_NODE: u8 = 3;

#[derive(Default)]
pub(super) struct Binding {
    last_decision: u64,
    decided: PodSet,
    /// Nodes that changed under decisions, or gained a pod that we did not put there.
    suspects: BTreeSet<NodeId>,
    /// Such a pod arrived; with anti-affinity of its own, if true.
    intruder: Option<bool>,
}

impl Binding {
    pub(super) fn note_state(&mut self, id: PodId, state: PodState) {
        self.decided.set(id, matches!(state, PodState::Decided { .. }));
    }

    pub(super) fn suspect(&mut self, node: NodeId) {
        if !self.decided.is_empty() {
            self.suspects.insert(node);
        }
    }
}

pub(super) fn backoff(refusals: u8) -> Duration {
    FIRST_BACKOFF.saturating_mul(1 << refusals.saturating_sub(1).min(16)).min(LONGEST_BACKOFF)
}

impl Engine {
    /// For a pod that the cluster has just placed. `together` counts the decisions committed with it.
    pub(super) fn decide(&mut self, id: PodId, node: NodeId, together: u32) {
        self.ledger.pod_mut(id).started = self.now();
        if self.ledger.pod(id).role == Role::Absent {
            return self.occupy(id, PodState::Kept);
        }
        let state = self.announce(id, node, together);
        self.occupy(id, state);
        if state == PodState::Bound {
            self.raise(id, Cause::Scheduled { node: self.cluster.node_name(node).clone() });
        }
    }

    /// Sends a decision, and returns the state in which it leaves the pod.
    pub(super) fn announce(&mut self, id: PodId, node: NodeId, together: u32) -> PodState {
        // Ids follow the clock, so that none repeats one that an earlier core left in flight.
        let decision = (self.binding.last_decision + 1).max(self.now().0.max(0) as u64);
        self.binding.last_decision = decision;
        let (pod, assignment) = (self.ledger.pod(id), self.cluster.assignment_of(id));
        let extras = (pod.extras.is_some() || !assignment.is_empty()).then(|| DecisionExtras {
            gang: pod.gang.map(|gang| self.ledger.gang(gang).name.clone()).unwrap_or_default(),
            gang_decisions: together,
            task_group: pod.task_group().into(),
            placeholder: pod.role == Role::Placeholder,
            assignment,
        });
        self.outputs.push(Output::Decision(Decision {
            id: decision,
            key: pod.key.clone(),
            application: self.application_of(id),
            node: self.cluster.node_name(node).clone(),
            node_uid: self.cluster.node_uid(node).clone(),
            profile: self.cluster.profile_of(id).clone(),
            preemptible: pod.preemptible,
            may_preempt: pod.may_preempt,
            originator: pod.originator,
            asked: pod.created,
            extras: extras.map(Box::new),
        }));
        if self.is_si() {
            PodState::Bound
        } else {
            PodState::Decided { decision, withdrawn: false }
        }
    }

    pub(super) fn bind_result(&mut self, answered: u64, key: &Name, outcome: BindOutcome) {
        let Some(id) = self.directory.find(&self.ledger, key) else { return };
        if !matches!(self.ledger.pod(id).state, PodState::Decided { decision, .. } if decision == answered)
        {
            return;
        }
        match outcome {
            BindOutcome::Bound => self.confirm(id),
            BindOutcome::Refused(message) => self.bind_refused(id, message),
            BindOutcome::Unknown => {}
            BindOutcome::BoundElsewhere(node) => self.accept_placement(id, &node, None),
            BindOutcome::Withdrawn => self.start_over(id),
        }
    }

    /// The pod is bound where it was placed.
    pub(super) fn confirm(&mut self, id: PodId) {
        self.set_state(id, PodState::Bound);
        self.ledger.pod_mut(id).refusals = 0;
        self.changes += 1;
        self.touch_gang_of(id);
        if let Some(node) = self.cluster.node_of(id) {
            self.raise(id, Cause::Scheduled { node: self.cluster.node_name(node).clone() });
        }
    }

    pub(super) fn bind_refused(&mut self, id: PodId, message: String) {
        let Some(node) = self.cluster.node_of(id) else { return };
        self.raise(
            id,
            Cause::BindRefused {
                node: self.cluster.node_name(node).clone(),
                message: message.into(),
            },
        );
        let pod = self.ledger.pod_mut(id);
        pod.refusals = pod.refusals.saturating_add(1);
        let (refusals, sequence) = (pod.refusals, pod.sequence);
        if pod.is_departing() {
            return self.stand_down(id);
        }
        if pod.essential && self.cluster.is_present(node) {
            self.set_state(id, PodState::Kept);
            self.touch_gang_of(id);
        } else {
            self.reopen_gang_of(id);
            self.stand_down(id);
            self.set_state(id, PodState::BackingOff);
        }
        self.timers.set(self.now() + backoff(refusals), Timer::Rebind(id, sequence));
    }

    pub(super) fn rebind(&mut self, id: PodId, sequence: u64) {
        let pod = self.ledger.pod(id);
        let is_worth_repeating = !pod.refusals.is_multiple_of(REFUSALS_ON_ONE_NODE);
        match (pod.state, self.cluster.node_of(id)) {
            _ if pod.sequence != sequence => {}
            (PodState::Kept, Some(node)) if is_worth_repeating && !pod.is_departing() => {
                self.stand_down(id);
                if self.fits_despite_holds(id, node) {
                    self.cluster.place(id, node);
                    self.decide(id, node, 1);
                } else {
                    self.start_over(id);
                }
            }
            (PodState::Kept | PodState::BackingOff, _) => self.start_over(id),
            _ => {}
        }
    }

    /// Frees whatever the pod had, and has it wait again.
    pub(super) fn start_over(&mut self, id: PodId) {
        self.reopen_gang_of(id);
        self.stand_down(id);
        self.await_turn(id);
    }

    /// The pod is on the node, or has grown there, without our having checked that it fits.
    pub(super) fn note_forced(&mut self, id: PodId, node: NodeId) {
        if !self.ledger.state_complete {
            return;
        }
        self.binding.suspect(node);
        let repels = self.cluster.coupling(id).bars_other_nodes;
        self.binding.intruder = self.binding.intruder.max(Some(repels));
        self.recheck_nominees_on(node);
        self.watch_quotas_of(id);
    }

    /// Asks for the decisions back that no longer fit. On each node the oldest have first call.
    pub(super) fn withdraw_conflicts(&mut self) {
        let mut suspects = std::mem::take(&mut self.binding.suspects);
        if let Some(intruder_repels) = self.binding.intruder.take() {
            let repels =
                |pod: &PodId| intruder_repels || self.cluster.coupling(*pod).bars_other_nodes;
            suspects.extend(
                self.binding
                    .decided
                    .iter()
                    .filter(repels)
                    .filter_map(|pod| self.cluster.node_of(pod)),
            );
        }
        for node in suspects {
            for (decision, id) in self.misfits_on(node) {
                self.set_state(id, PodState::Decided { decision, withdrawn: true });
                self.outputs
                    .push(Output::Withdrawal { decision, key: self.ledger.pod(id).key.clone() });
            }
        }
    }

    fn misfits_on(&mut self, node: NodeId) -> Vec<(u64, PodId)> {
        let decided =
            self.cluster.pods_on(node).iter().filter_map(|&pod| match self.ledger.pod(pod).state {
                PodState::Decided { decision, withdrawn } => Some((decision, pod, withdrawn)),
                _ => None,
            });
        let mut decided: Vec<_> = decided.collect();
        decided.sort_unstable();
        self.cluster.begin();
        // Holds came later than the decisions, or were already allowed for.
        self.cluster.unhold_all_on(node);
        decided.iter().for_each(|(_, pod, _)| self.cluster.unplace(*pod));
        decided.retain(|&(_, pod, withdrawn)| {
            let fits = !withdrawn && self.cluster.fits(pod, node);
            if fits {
                self.cluster.place(pod, node);
            }
            !fits && !withdrawn
        });
        self.cluster.rollback();
        decided.into_iter().map(|(decision, pod, _)| (decision, pod)).collect()
    }
}
