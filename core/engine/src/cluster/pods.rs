//! Pods as they come, move and go.

use std::array::from_fn;
use std::sync::Arc;

use super::Cluster;
use super::framework::{ClusterEvent, PlacedPod};
use super::state::{Placement, PodSlot, Rank};
use crate::cow_vec::unshare;
use crate::ids::{NodeId, PodId, QueueId, ShapeId};
use crate::model::{Assignment, Profile};

impl Cluster {
    /// Registers a pod that is on no node. The caller picks the id. A shape includes the priority.
    pub(crate) fn add_pod(&mut self, pod: PodId, profile: Arc<Profile>, priority: i32) -> ShapeId {
        self.notify(ClusterEvent::PodAdded(pod, &profile));
        self.rekey_stale();
        let shape = self.intern_shape(&profile, priority);
        self.state.shapes[shape.index()].pods += 1;
        *self.state.pods.entry(pod.index()) =
            PodSlot { profile: Some(profile), shape, ..PodSlot::default() };
        self.count_demand(shape, 1);
        shape
    }

    /// Takes the pod off its node or hold, if any, and forgets it. Never called in a trial.
    pub(crate) fn remove_pod(&mut self, pod: PodId) {
        self.vacate(pod);
        let gone = std::mem::take(&mut self.state.pods[pod.index()]);
        gone.profile.iter().for_each(|profile| self.notify(ClusterEvent::PodRemoved(profile)));
        self.notify(ClusterEvent::Settled(pod));
        self.count_demand(gone.shape, -1);
        self.release_shape(gone.shape);
    }

    fn count_demand(&mut self, shape: ShapeId, pods: i64) {
        if let Some(accelerators) = self.accelerators.as_mut().filter(|it| it.matter()) {
            accelerators.count(&self.state.shape(shape).size, pods);
        }
    }

    pub(crate) fn set_terminating(&mut self, pod: PodId) {
        let was_terminating =
            std::mem::replace(&mut self.state.pods[pod.index()].terminating, true);
        if let Some(node) = self.node_of(pod).filter(|_| !was_terminating) {
            self.notify(ClusterEvent::Terminating(pod, node));
        }
    }

    /// Tells the filters whether a pod that is on no node belongs to a gang.
    pub(crate) fn set_in_gang(&mut self, pod: PodId, in_gang: bool) {
        self.notify(ClusterEvent::InGang(pod, in_gang));
    }

    /// Puts the pod on the node with whatever the filters assign it there, and drops its hold.
    /// Checks nothing, so it may overcommit.
    pub(crate) fn place(&mut self, pod: PodId, node: NodeId) {
        let assignment = self.filters.assign(self.index.over(&self.state), pod, node);
        self.restore(pod, node, assignment);
    }

    /// Places a pod whose assignment was made earlier. A bound pod's is empty.
    pub(crate) fn restore(&mut self, pod: PodId, node: NodeId, assignment: Assignment) {
        self.move_pod(pod, Placement::On(node), assignment);
    }

    pub(crate) fn unplace(&mut self, pod: PodId) {
        if self.node_of(pod).is_some() {
            self.move_pod(pod, Placement::Nowhere, Assignment::default());
        }
    }

    /// Keeps room for a pod that is on no node, as kube-scheduler does for a nominated one: other
    /// pods of that rank or lower must fit both with it there and without it. May overcommit.
    pub(crate) fn hold(&mut self, pod: PodId, node: NodeId, rank: Rank) {
        let placement = Placement::Held(node, rank);
        if self.state.pods[pod.index()].placement != placement {
            self.move_pod(pod, placement, Assignment::default());
        }
    }

    pub(crate) fn unhold(&mut self, pod: PodId) {
        if self.hold_of(pod).is_some() {
            self.move_pod(pod, Placement::Nowhere, Assignment::default());
        }
    }

    pub(crate) fn unhold_all_on(&mut self, node: NodeId) {
        self.holds_on(node).to_vec().into_iter().for_each(|pod| self.unhold(pod));
    }

    /// Lets every pod pass the reservations of these leaves, and returns those that it could before.
    pub(crate) fn set_passed(&mut self, leaves: Vec<QueueId>) -> Vec<QueueId> {
        std::mem::replace(&mut self.state.passed, leaves)
    }

    fn move_pod(&mut self, pod: PodId, to: Placement, assignment: Assignment) {
        self.journal.record(&self.state, pod);
        self.vacate(pod);
        self.occupy(pod, to, assignment);
        if !self.journal.is_open() {
            self.notify(ClusterEvent::Settled(pod));
        }
    }

    pub(super) fn occupy(&mut self, pod: PodId, placement: Placement, assignment: Assignment) {
        let (Placement::Held(node, _) | Placement::On(node)) = placement else { return };
        let Self { state, filters, index, order, accelerators, sleepers, .. } = self;
        let entry = &mut state.pods[pod.index()];
        entry.placement = placement;
        if let Placement::Held(_, rank) = placement {
            return state.add_hold(pod, node, rank);
        }
        let Some(shape) = &state.shapes[entry.shape.index()].shape else { return };
        let info = unshare(&mut state.node_infos[node.index()]);
        info.used.add(&shape.size);
        info.stand_in = from_fn(|at| info.stand_in[at] + shape.rules.stand_in[at]);
        insert_sorted(&mut info.pods, pod);
        order.load_changed(state, node, &shape.size);
        accelerators.iter_mut().for_each(|it| it.load_changed(node));
        let placed = PlacedPod { pod, shape, node, assignment: &assignment };
        filters.observe(index.over(state), ClusterEvent::Placed(placed), sleepers);
        if !assignment.is_empty() {
            *state.assignments.entry(pod.index()) = Some(Arc::new(assignment));
        }
        self.count_against_quota(pod, true);
    }

    pub(super) fn vacate(&mut self, pod: PodId) {
        let placement = self.state.pods[pod.index()].placement;
        let (Placement::Held(node, _) | Placement::On(node)) = placement else { return };
        if !self.is_present(node) {
            self.vacated.push(node);
        }
        self.count_against_quota(pod, false);
        let Self { state, filters, index, order, accelerators, sleepers, .. } = self;
        let assignment = state.assignment_of(pod);
        if !assignment.is_empty() {
            state.assignments[pod.index()] = None;
        }
        let entry = &mut state.pods[pod.index()];
        entry.placement = Placement::Nowhere;
        if matches!(placement, Placement::Held(..)) {
            state.remove_hold(pod, node);
            return sleepers.node_eased(node);
        }
        let Some(shape) = &state.shapes[entry.shape.index()].shape else { return };
        let info = unshare(&mut state.node_infos[node.index()]);
        info.used.subtract(&shape.size);
        info.stand_in = from_fn(|at| info.stand_in[at] - shape.rules.stand_in[at]);
        remove_sorted(&mut info.pods, pod);
        order.load_changed(state, node, &shape.size);
        accelerators.iter_mut().for_each(|it| it.load_changed(node));
        let removed = PlacedPod { pod, shape, node, assignment: &assignment };
        filters.observe(index.over(state), ClusterEvent::Removed(removed), sleepers);
    }
}

fn insert_sorted(pods: &mut Vec<PodId>, pod: PodId) {
    match pods.last() {
        Some(last) if *last > pod => pods.insert(pods.partition_point(|other| *other < pod), pod),
        _ => pods.push(pod),
    }
}

fn remove_sorted(pods: &mut Vec<PodId>, pod: PodId) {
    if let Ok(position) = pods.binary_search(&pod) {
        pods.remove(position);
    }
}
