//! Pods as they come, move and go.

mod resource_names;
mod shape;
mod trial;

use std::sync::Arc;

use super::Cluster;
use super::state::{Pod, Spot};
use crate::cow_vec::unshare;
use crate::ids::{NodeId, PodId, ShapeId};
use crate::model::{Assignment, Profile};
pub(super) use shape::{Shape, ShapeIndex};
pub(super) use trial::Journal;

impl Cluster {
    /// Registers a pod that is on no node. The caller picks the id. A shape includes the priority.
    pub(crate) fn add_pod(&mut self, pod: PodId, profile: &Arc<Profile>, priority: i32) -> ShapeId {
        let shape = self.intern_shape(profile, priority);
        self.state.shapes[shape.index()].pods += 1;
        *self.state.pods.entry(pod.index()) =
            Pod { profile: Some(profile.clone()), shape, ..Pod::default() };
        shape
    }

    /// Takes the pod off its node or hold, if any, and forgets it. Never called in a trial.
    pub(crate) fn remove_pod(&mut self, pod: PodId) {
        self.vacate(pod);
        let gone = std::mem::take(&mut self.state.pods[pod.index()]);
        self.release_shape(gone.shape);
    }

    pub(crate) fn set_terminating(&mut self, pod: PodId) {
        if self.state.pods[pod.index()].terminating {
            return;
        }
        // Topology spread leaves terminating pods out, so the pod is counted afresh.
        let node = self.node_of(pod);
        node.into_iter().for_each(|node| self.uncount_peer(pod, node));
        self.state.pods[pod.index()].terminating = true;
        node.into_iter().for_each(|node| self.count_peer(pod, node));
    }

    /// Checks nothing: may overcommit. Drops the pod's hold. Picks and assumes volumes for unbound claims.
    pub(crate) fn place(&mut self, pod: PodId, node: NodeId) {
        let volumes = self.pick_volumes(pod, node);
        self.restore(pod, node, Assignment { volumes });
    }

    /// As `place`, for a pod whose volumes were chosen earlier (none, for a bound pod).
    pub(crate) fn restore(&mut self, pod: PodId, node: NodeId, assignment: Assignment) {
        self.move_pod(pod, Spot::On(node), assignment);
    }

    pub(crate) fn unplace(&mut self, pod: PodId) {
        if self.node_of(pod).is_some() {
            self.move_pod(pod, Spot::Nowhere, Assignment::default());
        }
    }

    /// Keeps room for a pod that is on no node, as kube-scheduler does for a nominated one: other
    /// pods of that rank or lower must fit both with it there and without it. May overcommit.
    pub(crate) fn hold(&mut self, pod: PodId, node: NodeId, rank: super::Rank) {
        let spot = Spot::Held(node, rank);
        if self.state.pods[pod.index()].spot != spot {
            self.move_pod(pod, spot, Assignment::default());
        }
    }

    pub(crate) fn unhold(&mut self, pod: PodId) {
        if self.hold_of(pod).is_some() {
            self.move_pod(pod, Spot::Nowhere, Assignment::default());
        }
    }

    pub(crate) fn unhold_all_on(&mut self, node: NodeId) {
        self.holds_on(node).to_vec().into_iter().for_each(|pod| self.unhold(pod));
    }

    fn move_pod(&mut self, pod: PodId, to: Spot, assignment: Assignment) {
        self.journal.record(&self.state, pod);
        self.vacate(pod);
        self.occupy(pod, to, assignment);
    }

    fn occupy(&mut self, pod: PodId, spot: Spot, assignment: Assignment) {
        let (Spot::Held(node, _) | Spot::On(node)) = spot else { return };
        let state = &mut self.state;
        let entry = &mut state.pods[pod.index()];
        entry.spot = spot;
        let Some(shape) = &state.shapes[entry.shape.index()].shape else { return };
        let load = unshare(&mut state.loads[node.index()]);
        if matches!(spot, Spot::Held(..)) {
            insert_sorted(&mut load.holds, pod);
            state.hold_count += 1;
            return;
        }
        load.used.add(&shape.size);
        insert_sorted(&mut load.pods, pod);
        if shape.is_attached() {
            insert_sorted(&mut load.attached, pod);
            load.volumes += shape.volume_count();
            state.storage.mount(pod, shape, node, assignment.volumes);
            self.sleepers.claims_changed(&state.storage, pod, shape);
            // A disk that is attached already counts against no limit.
            if !shape.rules.disks.is_empty() {
                self.sleepers.node_eased(node);
            }
        }
        let size = &self.state.pod_shape(pod).size;
        self.ranking.load_changed(&self.state, node, size);
        self.count_peer(pod, node);
    }

    fn vacate(&mut self, pod: PodId) {
        let spot = self.state.pods[pod.index()].spot;
        let (Spot::Held(node, _) | Spot::On(node)) = spot else { return };
        if !self.is_present(node) {
            self.vacated.push(node);
        }
        if spot == Spot::On(node) {
            self.uncount_peer(pod, node);
        }
        let state = &mut self.state;
        let entry = &mut state.pods[pod.index()];
        entry.spot = Spot::Nowhere;
        let Some(shape) = &state.shapes[entry.shape.index()].shape else { return };
        let load = unshare(&mut state.loads[node.index()]);
        if matches!(spot, Spot::Held(..)) {
            remove_sorted(&mut load.holds, pod);
            state.hold_count -= 1;
            self.sleepers.node_eased(node);
            return;
        }
        load.used.subtract(&shape.size);
        remove_sorted(&mut load.pods, pod);
        if shape.is_attached() {
            remove_sorted(&mut load.attached, pod);
            load.volumes -= shape.volume_count();
            self.sleepers.claims_changed(&state.storage, pod, shape);
            self.sleepers.node_eased(node);
            state.storage.unmount(pod, shape);
        }
        self.sleepers.room_freed(node, &shape.size);
        let size = &self.state.pod_shape(pod).size;
        self.ranking.load_changed(&self.state, node, size);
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
