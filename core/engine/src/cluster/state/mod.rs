//! The facts: nodes, pods and shared objects.

mod accelerators;
mod flavors;
mod holds;
mod matching;
mod node_set;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) use accelerators::is_accelerator_driver;
pub(crate) use flavors::{Flavor, FlavorSet};
use holds::NodeHolds;
pub(crate) use holds::{Asker, Holds, Rank};
pub(crate) use matching::{is_tolerated, keeps_out, meets, reaches};
pub(crate) use node_set::{NodeSet, both, keep, members};

use crate::config::NodeOrder;
use crate::cow_vec::CowMap;
use crate::cow_vec::{CowVec, Shared, unshare};
use crate::ids::{IdPool, NodeId, PodId, QueueId, ResourceId, ShapeId};
use crate::model::Uid;
use crate::model::{Assignment, ImageId, Labels, Name, Profile, Rules, Taint};
use crate::resource::{ResourceTable, Size, Totals, saturate};

/// More of a resource than pods could ask for, and little enough to be summed over all nodes.
const UNBOUNDED: i64 = 1 << 40;

/// Cloning costs what changes afterwards, not the cluster's size.
#[derive(Clone, Default)]
pub(crate) struct ClusterState {
    pub(in crate::cluster) resources: ResourceTable,
    pub(in crate::cluster) node_order: Arc<NodeOrder>,
    pub(in crate::cluster) orders_as_yunikorn: bool,
    pub(in crate::cluster) capacity: Totals,
    pub(in crate::cluster) layout_version: u64,
    /// Those of nodes come first.
    flavors: Arc<Vec<Flavor>>,
    node_flavors: usize,
    /// The extended resources that a device class serves. Sorted.
    pub(in crate::cluster) served: Arc<[ResourceId]>,

    pub(in crate::cluster) nodes: CowVec<Arc<Node>>,
    pub(in crate::cluster) node_ids: Arc<IdPool>,
    pub(in crate::cluster) present: Arc<NodeSet>,
    pub(in crate::cluster) node_infos: CowVec<Shared<NodeInfo>>,
    /// By node, sorted, with their sizes.
    pub(in crate::cluster) images: CowVec<Arc<[(ImageId, i64)]>>,
    /// The nodes that have holds, and how many holds there are.
    pub(in crate::cluster) held: Shared<NodeSet>,
    pub(in crate::cluster) hold_count: usize,
    /// The leaves whose reservations the present asker passes.
    pub(in crate::cluster) passed: Vec<QueueId>,

    pub(in crate::cluster) pods: CowVec<PodSlot>,
    pub(in crate::cluster) shapes: CowVec<ShapeSlot>,
    /// The keys of the pod labels that selectors read. Other labels are no part of a shape.
    pub(in crate::cluster) read_keys: Arc<BTreeSet<Name>>,
    pub(in crate::cluster) namespaces: CowMap<Name, Labels>,
    /// By pod. Only those that are not empty.
    pub(in crate::cluster) assignments: CowVec<Option<Arc<Assignment>>>,
}

/// An absent node keeps only its name and UID. A free slot has neither.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Node {
    pub(in crate::cluster) name: Name,
    pub(in crate::cluster) uid: Uid,
    pub(in crate::cluster) labels: Labels,
    pub(in crate::cluster) cordoned: bool,
    pub(in crate::cluster) features: Vec<Name>,
    pub(in crate::cluster) allocatable: Size,
    /// Of every source, sorted and distinct.
    pub(in crate::cluster) taints: Vec<Taint>,
    pub(in crate::cluster) taints_by_source: Vec<(Name, Vec<Taint>)>,
}

/// What is on a node. The lists are sorted.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeInfo {
    pub(in crate::cluster) used: Totals,
    /// The sum of its pods' [`Rules::stand_in`].
    pub(in crate::cluster) stand_in: [i64; 2],
    pub(in crate::cluster) pods: Vec<PodId>,
    /// `None` while it has none.
    pub(in crate::cluster) holds: Option<Box<NodeHolds>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PodSlot {
    /// `None` in a free slot.
    pub(in crate::cluster) profile: Option<Arc<Profile>>,
    pub(in crate::cluster) shape: ShapeId,
    pub(in crate::cluster) placement: Placement,
    pub(in crate::cluster) terminating: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Placement {
    #[default]
    Nowhere,
    Held(NodeId, Rank),
    On(NodeId),
}

/// The label under which a shape carries its pods' owner. No pod can have it.
pub(crate) static REPLICA_OF: Name = Name::new_static("#replica-of");

/// Pods that every rule treats alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(in crate::cluster) size: Size,
    pub(in crate::cluster) priority: i32,
    pub(in crate::cluster) namespace: Name,
    /// Only those that some selector reads, and [`REPLICA_OF`].
    pub(in crate::cluster) labels: Labels,
    pub(in crate::cluster) rules: Arc<Rules>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ShapeSlot {
    pub(in crate::cluster) shape: Option<Arc<Shape>>,
    pub(in crate::cluster) pods: u32,
}

impl ClusterState {
    pub(crate) fn resources(&self) -> &ResourceTable {
        &self.resources
    }

    /// The sum over present nodes.
    pub(crate) fn capacity(&self) -> &Totals {
        &self.capacity
    }

    /// Rises whenever a node or a shared object changes: while it stands still, so do `candidates`.
    pub(crate) fn layout_version(&self) -> u64 {
        self.layout_version
    }

    /// Present nodes, by id.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        members(&self.present)
    }

    pub(crate) fn present_count(&self) -> usize {
        self.present.count_ones(..)
    }

    pub(crate) fn is_present(&self, node: NodeId) -> bool {
        self.present.contains(node.index())
    }

    pub(crate) fn node_name(&self, node: NodeId) -> &Name {
        &self.node(node).name
    }

    pub(crate) fn node_uid(&self, node: NodeId) -> &Uid {
        &self.node(node).uid
    }

    /// Gives what the node itself says that it has.
    pub(crate) fn listed(&self, node: NodeId, resource: ResourceId) -> i64 {
        self.node(node).allocatable.get(resource)
    }

    /// The same, but unbounded where devices decide: for a served resource that the node does not list.
    pub(crate) fn allocatable(&self, node: NodeId, resource: ResourceId) -> i64 {
        match self.listed(node, resource) {
            0 if self.is_served(resource) => UNBOUNDED,
            listed => listed,
        }
    }

    pub(crate) fn is_served(&self, resource: ResourceId) -> bool {
        self.served.binary_search(&resource).is_ok()
    }

    /// Allocatable less placed pods, ignoring holds. Negative when overcommitted.
    pub(crate) fn free(&self, node: NodeId, resource: ResourceId) -> i64 {
        let allocatable = i128::from(self.allocatable(node, resource));
        saturate(allocatable - self.node_info(node).used.get(resource))
    }

    pub(crate) fn pods_on(&self, node: NodeId) -> &[PodId] {
        &self.node_info(node).pods
    }

    pub(crate) fn holds_on(&self, node: NodeId) -> &[PodId] {
        self.node_info(node).holds.as_ref().map_or(&[], |holds| &holds.owners)
    }

    pub(crate) fn shape_of(&self, pod: PodId) -> ShapeId {
        self.pods[pod.index()].shape
    }

    pub(crate) fn profile_of(&self, pod: PodId) -> &Arc<Profile> {
        self.pods[pod.index()].profile.as_ref().expect("the pod is registered")
    }

    pub(crate) fn size_of(&self, pod: PodId) -> &Size {
        &self.pod_shape(pod).size
    }

    #[inline]
    pub(crate) fn asks_for_devices(&self, pod: PodId) -> bool {
        self.has_devices(self.pod_shape(pod))
    }

    /// Whether the shape has claims, or asks for a resource that devices serve.
    #[inline]
    pub(in crate::cluster) fn has_devices(&self, shape: &Shape) -> bool {
        let is_served = |(it, _)| it > ResourceId::PODS && self.is_served(it);
        !shape.rules.device_claims.is_empty()
            || (!self.served.is_empty() && shape.size.iter().any(is_served))
    }

    pub(crate) fn node_of(&self, pod: PodId) -> Option<NodeId> {
        match self.pods.get(pod.index())?.placement {
            Placement::On(node) => Some(node),
            _ => None,
        }
    }

    pub(crate) fn unplaced(&self) -> impl Iterator<Item = PodId> + '_ {
        self.live_pods()
            .filter(|(_, pod)| !matches!(pod.placement, Placement::On(_)))
            .map(|(id, _)| id)
    }

    pub(crate) fn hold_of(&self, pod: PodId) -> Option<NodeId> {
        match self.pods.get(pod.index())?.placement {
            Placement::Held(node, _) => Some(node),
            _ => None,
        }
    }

    pub(crate) fn assignment_of(&self, pod: PodId) -> Assignment {
        self.assigned(pod).cloned().unwrap_or_default()
    }

    /// `None` if it is empty.
    pub(crate) fn shared_assignment(&self, pod: PodId) -> Option<Arc<Assignment>> {
        self.assignments.get(pod.index())?.clone()
    }

    #[inline]
    pub(in crate::cluster) fn assigned(&self, pod: PodId) -> Option<&Assignment> {
        self.assignments.get(pod.index())?.as_deref()
    }

    pub(in crate::cluster) fn node(&self, node: NodeId) -> &Node {
        &self.nodes[node.index()]
    }

    pub(in crate::cluster) fn node_info(&self, node: NodeId) -> &NodeInfo {
        &self.node_infos[node.index()]
    }

    pub(in crate::cluster) fn shape(&self, shape: ShapeId) -> &Arc<Shape> {
        self.shapes[shape.index()].shape.as_ref().expect("a shape lives as long as its pods")
    }

    pub(in crate::cluster) fn pod_shape(&self, pod: PodId) -> &Shape {
        self.shape(self.shape_of(pod))
    }

    pub(in crate::cluster) fn live_shapes(&self) -> impl Iterator<Item = (ShapeId, &Arc<Shape>)> {
        (0..)
            .map(ShapeId)
            .zip(self.shapes.iter())
            .filter_map(|(id, slot)| Some((id, slot.shape.as_ref()?)))
    }

    pub(in crate::cluster) fn live_pods(&self) -> impl Iterator<Item = (PodId, &PodSlot)> {
        let live = self.pods.iter().enumerate().filter(|(_, pod)| pod.profile.is_some());
        live.map(|(index, pod)| (PodId(index as u32), pod))
    }

    /// An empty set with room for every node.
    pub(in crate::cluster) fn no_nodes(&self) -> NodeSet {
        NodeSet::with_capacity(self.present.len())
    }

    pub(crate) fn all_nodes(&self) -> NodeSet {
        NodeSet::clone(&self.present)
    }

    /// Finds the present nodes that are not in the set.
    pub(in crate::cluster) fn nodes_outside(&self, nodes: &NodeSet) -> NodeSet {
        let mut others = self.all_nodes();
        others.difference_with(nodes);
        others
    }

    pub(in crate::cluster) fn sorted_names(&self, nodes: &NodeSet) -> Vec<Name> {
        let mut names: Vec<_> = members(nodes).map(|node| self.node_name(node).clone()).collect();
        names.sort();
        names
    }
}

/// Some of the pods on each node, for a filter that cares about few of them.
#[derive(Clone, Default)]
pub(crate) struct PodsByNode(CowVec<Shared<Vec<PodId>>>);

impl PodsByNode {
    pub(crate) fn on(&self, node: NodeId) -> &[PodId] {
        self.0.get(node.index()).map_or(&[], |pods| pods)
    }

    pub(crate) fn insert(&mut self, node: NodeId, pod: PodId) {
        unshare(self.0.entry(node.index())).push(pod);
    }

    pub(crate) fn remove(&mut self, node: NodeId, pod: PodId) {
        unshare(self.0.entry(node.index())).retain(|other| *other != pod);
    }
}
