//! What becomes of a decision: it is bound, refused, or asked back.

use std::collections::BTreeSet;

use super::pods::Pods;
use super::state::{State, Timer, backoff};
use crate::event::Cause;
use crate::ids::{NodeId, PodId};
use crate::model::Uid;
use crate::model::{Assignment, BindOutcome, Name, Output};
use crate::workloads::PodState;

/// After this many refusals in a row a gang's member gives up its room, since the node may be at fault.
const REFUSALS_ON_ONE_NODE: u8 = 3;

/// A decision of an earlier session, whose outcome is still to come.
pub(super) type InFlight = Option<(u64, Assignment)>;

/// Acts on the outcome of a bind, unless it answers a decision that no longer stands.
pub(super) fn note_result(pods: &mut Pods, answered: u64, key: &Uid, outcome: BindOutcome) {
    let Some(id) = pods.find(key) else { return };
    if !matches!(pods.pod(id).state, PodState::Decided { decision, .. } if decision == answered) {
        return;
    }
    match outcome {
        BindOutcome::Bound => confirm(pods, id),
        BindOutcome::Refused(message) => note_refusal(pods, id, message),
        BindOutcome::Unknown => {}
        BindOutcome::BoundElsewhere(node) => accept_placement(pods, id, &node, None),
        BindOutcome::Withdrawn => pods.start_over(id),
    }
}

/// Records that the pod is bound where it was placed.
fn confirm(state: &mut State, id: PodId) {
    state.set_state(id, PodState::Bound);
    state.workloads.pod_mut(id).refusals = 0;
    state.changes += 1;
    state.mark_gang_of(id);
    if let Some(node) = state.cluster.node_of(id) {
        state.raise(id, Cause::Scheduled { node: state.cluster.node_name(node).clone() });
    }
}

/// Puts the pod where the cluster shows it, whatever the room and the quota.
pub(super) fn accept_placement(pods: &mut Pods, id: PodId, name: &Name, in_flight: InFlight) {
    let (node, state) = (pods.cluster.node_slot(name), pods.pod(id).state);
    if pods.cluster.node_of(id) == Some(node) {
        if in_flight.is_none() && state != PodState::Bound {
            confirm(pods, id);
        }
        return;
    }
    if state != PodState::Idle {
        pods.make_idle(id);
    }
    let (state, assignment) = match in_flight {
        Some((decision, assignment)) => {
            (PodState::Decided { decision, withdrawn: false }, assignment)
        }
        None => (PodState::Bound, Assignment::default()),
    };
    pods.cluster.restore(id, node, assignment);
    let started = pods.pod(id).extras.as_ref().and_then(|extras| extras.started);
    pods.workloads.pod_mut(id).started = started.unwrap_or(pods.now());
    pods.charge(id, state);
    pods.mark_gang_of(id);
    pods.note_forced(id, node);
    if pods.policy().owns_allocations && pods.pod(id).app().is_some() {
        pods.announce(id, node, 0);
    }
}

/// Has a placed pod whose bind was refused try again after a delay. A gang's minimum keeps its room.
pub(super) fn note_refusal(pods: &mut Pods, id: PodId, message: String) {
    let Some(node) = pods.cluster.node_of(id) else { return };
    let name = pods.cluster.node_name(node).clone();
    pods.raise(id, Cause::BindRefused { node: name, message: message.into() });
    let pod = pods.workloads.pod_mut(id);
    pod.refusals = pod.refusals.saturating_add(1);
    let (delay, sequence) = (backoff(pod.refusals), pod.sequence);
    if pod.is_departing() {
        return pods.make_idle(id);
    }
    if pod.in_minimum && pods.cluster.is_present(node) {
        pods.set_state(id, PodState::Assumed);
        pods.mark_gang_of(id);
    } else {
        pods.reopen_gang_of(id);
        pods.make_idle(id);
        pods.set_state(id, PodState::BackingOff);
    }
    pods.state.timers.set(pods.state.now() + delay, Timer::Rebind(id, sequence));
}

/// Tries again for a pod whose delay after a refused bind is over.
pub(super) fn rebind(pods: &mut Pods, id: PodId, sequence: u64) {
    let pod = pods.pod(id);
    let is_worth_repeating = !pod.refusals.is_multiple_of(REFUSALS_ON_ONE_NODE);
    match (pod.state, pods.cluster.node_of(id)) {
        _ if pod.sequence != sequence => {}
        (PodState::Assumed, Some(node)) if is_worth_repeating && !pod.is_departing() => {
            pods.make_idle(id);
            if pods.fits_despite_holds(id, node) {
                pods.cluster.place(id, node);
                pods.decide(id, node, 1);
            } else {
                pods.start_over(id);
            }
        }
        (PodState::Assumed | PodState::BackingOff, _) => pods.start_over(id),
        _ => {}
    }
}

/// What has happened under the decisions that are still being bound.
#[derive(Default)]
pub(super) struct Conflicts {
    /// Nodes that changed, or gained a pod that we did not put there.
    suspects: BTreeSet<NodeId>,
    /// Such a pod arrived; one that keeps pods off other nodes too, if true.
    intruder: Option<bool>,
}

impl Conflicts {
    pub fn suspect(&mut self, state: &State, node: NodeId) {
        if !state.decided.is_empty() {
            self.suspects.insert(node);
        }
    }

    pub fn note_forced(&mut self, state: &State, id: PodId, node: NodeId) {
        self.suspect(state, node);
        self.intruder = self.intruder.max(Some(state.cluster.coupling(id).bars_other_nodes));
    }

    /// Asks for the decisions back that no longer fit. On each node the oldest have first call.
    pub fn withdraw(&mut self, state: &mut State) {
        let mut suspects = std::mem::take(&mut self.suspects);
        if let Some(repels) = self.intruder.take() {
            let exposed = state
                .decided
                .iter()
                .filter(|pod| repels || state.cluster.coupling(*pod).bars_other_nodes);
            suspects.extend(exposed.filter_map(|pod| state.cluster.node_of(pod)));
        }
        for node in suspects {
            for (decision, id) in misfits_on(state, node) {
                state.set_state(id, PodState::Decided { decision, withdrawn: true });
                state.outputs.push(Output::Withdrawal { decision, key: state.pod(id).key.clone() });
            }
        }
    }
}

fn misfits_on(state: &mut State, node: NodeId) -> Vec<(u64, PodId)> {
    let State { cluster, workloads, .. } = state;
    let decided = cluster.pods_on(node).iter().filter_map(|&pod| match workloads.pod(pod).state {
        PodState::Decided { decision, withdrawn } => Some((decision, pod, withdrawn)),
        _ => None,
    });
    let (mut decided, mut misfits) = (Vec::from_iter(decided), Vec::new());
    decided.sort_unstable();
    cluster.begin();
    // Holds came later than the decisions, or were already allowed for.
    cluster.unhold_all_on(node);
    decided.iter().for_each(|(_, pod, _)| cluster.unplace(*pod));
    for (decision, pod, _) in decided.into_iter().filter(|(.., withdrawn)| !withdrawn) {
        if cluster.fits(pod, node) {
            cluster.place(pod, node)
        } else {
            misfits.push((decision, pod))
        }
    }
    cluster.rollback();
    misfits
}
