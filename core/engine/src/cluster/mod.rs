//! Nodes, what runs on them, and the one evaluator of where a pod may go.
#![allow(unused)] // SKELETON: remove with the last todo!().

pub(crate) mod view;

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use crate::config::NodeOrder;
use crate::event::Event;
use crate::ids::{NodeId, PodId, ResourceId, ShapeId};
use crate::model::{Name, NodeUpdate, Profile, SharedObject, Time, VolumeChoice};
use crate::resource::{ResourceTable, Size, TooManyResources, Totals};
use view::{NodeReport, NodeView};

/// A bit per `NodeId`.
pub(crate) type NodeSet = FixedBitSet;

/// Why no node takes a shape, for the pod's status.
pub(crate) struct Blockage {
    /// Equal for two blockages that differ only in counts and amounts.
    pub(crate) cause: u64,
    /// Whole sentences, leading with what the user can act on.
    pub(crate) diagnosis: String,
    /// kube-scheduler's tally.
    pub(crate) summary: String,
}

/// Owned by the engine's thread. Derefs to the state that a snapshot shares.
#[derive(Default)]
pub(crate) struct Cluster {
    state: ClusterState,
}

/// Cloning costs what changes afterwards, not the cluster's size.
#[derive(Clone, Default)]
pub(crate) struct ClusterState {}

impl std::ops::Deref for Cluster {
    type Target = ClusterState;
    fn deref(&self) -> &ClusterState {
        &self.state
    }
}

impl Cluster {
    /// A private overlay on a snapshot, for what-if and for counting room.
    pub(crate) fn from_state(state: ClusterState) -> Self {
        todo!()
    }
    /// Whatever lazy upkeep readers need is done first.
    pub(crate) fn freeze(&mut self) -> ClusterState {
        todo!()
    }
    pub(crate) fn resources_mut(&mut self) -> &mut ResourceTable {
        todo!()
    }
    pub(crate) fn set_node_order(&mut self, order: &NodeOrder) {
        todo!()
    }

    /// Creates or updates, whatever `update.mode` says. Pushes taint audit events (none for a node's first taints).
    pub(crate) fn update_node(
        &mut self,
        update: NodeUpdate,
        now: Time,
        events: &mut Vec<Event>,
    ) -> Result<NodeId, TooManyResources> {
        todo!()
    }
    /// Pods and holds stay on the absent node, which takes no new pod and counts in no tally or domain.
    /// They count again if it returns. Its id is freed once nothing refers to it.
    pub(crate) fn remove_node(&mut self, node: NodeId) {
        todo!()
    }
    /// The node of that name, present or absent; creates an absent one. A `place` or `hold` follows at once.
    pub(crate) fn node_slot(&mut self, name: &Name) -> NodeId {
        todo!()
    }
    /// Never a disruption budget.
    pub(crate) fn update_object(&mut self, object: SharedObject) {
        todo!()
    }

    /// Registers a pod that is on no node. The caller picks the id. A shape includes the priority.
    pub(crate) fn add_pod(
        &mut self,
        pod: PodId,
        profile: &Arc<Profile>,
        priority: i32,
    ) -> Result<ShapeId, TooManyResources> {
        todo!()
    }
    /// Takes the pod off its node or hold, if any, and forgets it.
    pub(crate) fn remove_pod(&mut self, pod: PodId) {
        todo!()
    }
    pub(crate) fn set_terminating(&mut self, pod: PodId) {
        todo!()
    }
    /// Pods on no node whose `shape_of` changed, because a selector began to read one of their labels.
    pub(crate) fn take_reshaped(&mut self) -> Vec<PodId> {
        todo!()
    }

    /// The best node that passes every filter, holds included; among `within` if given.
    pub(crate) fn choose(&mut self, pod: PodId, within: Option<&NodeSet>) -> Option<NodeId> {
        todo!()
    }
    /// Every filter, holds included (never the pod's own).
    pub(crate) fn fits(&mut self, pod: PodId, node: NodeId) -> bool {
        todo!()
    }
    /// The present nodes that could take the pod if every other pod left them.
    pub(crate) fn candidates(&mut self, pod: PodId) -> NodeSet {
        todo!()
    }
    /// True when, among `candidates`, free resources alone decide the fit as things stand.
    pub(crate) fn only_resources_decide(&mut self, pod: PodId) -> bool {
        todo!()
    }

    /// Checks nothing: may overcommit. Drops the pod's hold. Picks and assumes volumes for unbound claims.
    pub(crate) fn place(&mut self, pod: PodId, node: NodeId) {
        todo!()
    }
    /// As `place`, for a pod whose volumes were chosen earlier (none, for a bound pod).
    pub(crate) fn restore(&mut self, pod: PodId, node: NodeId, volumes: Vec<VolumeChoice>) {
        todo!()
    }
    pub(crate) fn unplace(&mut self, pod: PodId) {
        todo!()
    }
    /// Keeps room for a pod that is on no node, as kube-scheduler does for a nominated one: other
    /// pods of equal or lower priority must fit both with it there and without it. May overcommit.
    pub(crate) fn hold(&mut self, pod: PodId, node: NodeId) {
        todo!()
    }
    pub(crate) fn unhold(&mut self, pod: PodId) {
        todo!()
    }

    /// Until `commit` or `rollback`, `place`, `unplace`, `hold` and `unhold` are journalled. Trials nest.
    pub(crate) fn begin(&mut self) {
        todo!()
    }
    pub(crate) fn commit(&mut self) {
        todo!()
    }
    /// Restores the exact state, volume choices included, and wakes nobody.
    pub(crate) fn rollback(&mut self) {
        todo!()
    }

    /// `choose` has just failed for this shape: report it from `take_woken` once a change could help.
    /// A shape that loses its last pod is forgotten.
    pub(crate) fn sleep(&mut self, shape: ShapeId) {
        todo!()
    }
    /// Cheap when nothing that could help has changed. Called after every placement too.
    pub(crate) fn take_woken(&mut self) -> Vec<ShapeId> {
        todo!()
    }

    /// Counts holds: a pod kept off a held node is told so.
    pub(crate) fn blockage(&mut self, pod: PodId, hide_node_details: bool) -> Blockage {
        todo!()
    }
    /// Present nodes only.
    pub(crate) fn find_node(&self, name: &str) -> Option<NodeId> {
        todo!()
    }
    pub(crate) fn report(&mut self, pod: PodId) -> NodeReport {
        todo!()
    }
    /// Every rule that the node fails, ignoring holds. Empty if it fits.
    pub(crate) fn node_reasons(&mut self, pod: PodId, node: NodeId) -> Vec<String> {
        todo!()
    }
}

impl ClusterState {
    pub(crate) fn resources(&self) -> &ResourceTable {
        todo!()
    }
    /// The sum over present nodes.
    pub(crate) fn capacity(&self) -> &Totals {
        todo!()
    }
    /// Rises whenever a node, a shared object, a placement or a hold changes, except in a trial rolled back.
    pub(crate) fn version(&self) -> u64 {
        todo!()
    }
    /// Rises whenever a node or a shared object changes: while it stands still, so do `candidates`.
    pub(crate) fn layout_version(&self) -> u64 {
        todo!()
    }

    /// Present nodes, by id.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        std::iter::empty()
    }
    pub(crate) fn is_present(&self, node: NodeId) -> bool {
        todo!()
    }
    pub(crate) fn node_name(&self, node: NodeId) -> &Name {
        todo!()
    }
    pub(crate) fn node_uid(&self, node: NodeId) -> &Name {
        todo!()
    }
    pub(crate) fn node_view(&self, node: NodeId) -> NodeView {
        todo!()
    }
    /// Allocatable less placed pods, ignoring holds. Negative when overcommitted.
    pub(crate) fn free(&self, node: NodeId, resource: ResourceId) -> i64 {
        todo!()
    }
    pub(crate) fn pods_on(&self, node: NodeId) -> &[PodId] {
        todo!()
    }
    pub(crate) fn holds_on(&self, node: NodeId) -> &[PodId] {
        todo!()
    }
    /// Each value of a node label, sorted, with the present nodes that carry it.
    pub(crate) fn domains(&self, key: &str) -> Vec<(Name, Vec<NodeId>)> {
        todo!()
    }

    /// Meaningful for pods on no node.
    pub(crate) fn shape_of(&self, pod: PodId) -> ShapeId {
        todo!()
    }
    pub(crate) fn profile_of(&self, pod: PodId) -> &Arc<Profile> {
        todo!()
    }
    pub(crate) fn size_of(&self, pod: PodId) -> &Size {
        todo!()
    }
    pub(crate) fn node_of(&self, pod: PodId) -> Option<NodeId> {
        todo!()
    }
    pub(crate) fn hold_of(&self, pod: PodId) -> Option<NodeId> {
        todo!()
    }
    pub(crate) fn volumes_of(&self, pod: PodId) -> &[VolumeChoice] {
        todo!()
    }
}
