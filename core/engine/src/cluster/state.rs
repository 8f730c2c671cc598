//! The facts: nodes, pods and shared objects.

use std::collections::BTreeSet;
use std::collections::btree_map::BTreeMap;
use std::sync::Arc;

use super::pods::Shape;
use super::storage::Storage;
use super::view::NodeView;
use super::{NodeSet, members};
use crate::config::NodeOrder;
use crate::cow_vec::{CowVec, Shared};
use crate::ids::{IdPool, NodeId, PodId, ResourceId, ShapeId};
use crate::model::{Assignment, Labels, Name, Profile, Taint};
use crate::resource::{ResourceTable, Size, Totals, saturate};

/// Cloning costs what changes afterwards, not the cluster's size.
#[derive(Clone, Default)]
pub(crate) struct ClusterState {
    pub(super) resources: ResourceTable,
    pub(super) order: Arc<NodeOrder>,
    pub(super) capacity: Totals,
    pub(super) layout_version: u64,

    pub(super) nodes: CowVec<Arc<Node>>,
    pub(super) node_ids: Arc<IdPool>,
    pub(super) present: Arc<NodeSet>,
    pub(super) loads: CowVec<Shared<Load>>,
    pub(super) hold_count: usize,

    pub(super) pods: CowVec<Pod>,
    pub(super) shapes: CowVec<ShapeSlot>,
    /// The keys of the pod labels that selectors read. Other labels are no part of a shape.
    pub(super) read_keys: Arc<BTreeSet<Name>>,
    pub(super) namespaces: imbl::HashMap<Name, Labels>,
    pub(super) storage: Storage,
}

/// An absent node keeps only its name and UID. A free slot has neither.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Node {
    pub(super) name: Name,
    pub(super) uid: Name,
    pub(super) labels: Labels,
    pub(super) cordoned: bool,
    pub(super) allocatable: Size,
    /// Of every source, sorted and distinct.
    pub(super) taints: Vec<Taint>,
    pub(super) taints_by_source: Vec<(Name, Vec<Taint>)>,
}

/// What is on a node. The lists are sorted.
#[derive(Clone, Debug, Default)]
pub(super) struct Load {
    pub(super) used: Totals,
    pub(super) pods: Vec<PodId>,
    /// Those of `pods` that have host ports or volumes.
    pub(super) attached: Vec<PodId>,
    /// How many claims and disks they name, repeats included.
    pub(super) volumes: usize,
    pub(super) holds: Vec<PodId>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Pod {
    /// `None` in a free slot.
    pub(super) profile: Option<Arc<Profile>>,
    pub(super) shape: ShapeId,
    pub(super) spot: Spot,
    pub(super) terminating: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Spot {
    #[default]
    Nowhere,
    Held(NodeId, super::Rank),
    On(NodeId),
}

#[derive(Clone, Debug, Default)]
pub(super) struct ShapeSlot {
    pub(super) shape: Option<Arc<Shape>>,
    pub(super) pods: u32,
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

    pub(crate) fn is_present(&self, node: NodeId) -> bool {
        self.present.contains(node.index())
    }

    pub(crate) fn node_name(&self, node: NodeId) -> &Name {
        &self.node(node).name
    }

    pub(crate) fn node_uid(&self, node: NodeId) -> &Name {
        &self.node(node).uid
    }

    pub(crate) fn node_view(&self, id: NodeId) -> NodeView {
        let (node, load) = (self.node(id), self.load(id));
        NodeView {
            name: node.name.clone(),
            uid: node.uid.clone(),
            labels: node.labels.clone(),
            taints: node.taints.clone(),
            cordoned: node.cordoned,
            allocatable: self.resources.named(node.allocatable.iter()),
            used: self.resources.named(load.used.iter()),
            pods: load.pods.len() as u32,
            held: !load.holds.is_empty(),
        }
    }

    pub(crate) fn allocatable(&self, node: NodeId, resource: ResourceId) -> i64 {
        self.node(node).allocatable.get(resource)
    }

    /// Allocatable less placed pods, ignoring holds. Negative when overcommitted.
    pub(crate) fn free(&self, node: NodeId, resource: ResourceId) -> i64 {
        let allocatable = i128::from(self.node(node).allocatable.get(resource));
        saturate(allocatable - self.load(node).used.get(resource))
    }

    pub(crate) fn pods_on(&self, node: NodeId) -> &[PodId] {
        &self.load(node).pods
    }

    pub(crate) fn holds_on(&self, node: NodeId) -> &[PodId] {
        &self.load(node).holds
    }

    /// Each value of a node label, sorted, with the present nodes that carry it.
    pub(crate) fn domains(&self, key: &str) -> Vec<(Name, Vec<NodeId>)> {
        let mut domains = BTreeMap::<&Name, Vec<NodeId>>::new();
        for node in self.nodes() {
            if let Some(value) = self.node(node).labels.get(key) {
                domains.entry(value).or_default().push(node);
            }
        }
        domains.into_iter().map(|(value, nodes)| (value.clone(), nodes)).collect()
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

    pub(crate) fn node_of(&self, pod: PodId) -> Option<NodeId> {
        match self.pods.get(pod.index())?.spot {
            Spot::On(node) => Some(node),
            _ => None,
        }
    }

    pub(crate) fn unplaced(&self) -> impl Iterator<Item = PodId> + '_ {
        self.live_pods().filter(|(_, pod)| !matches!(pod.spot, Spot::On(_))).map(|(id, _)| id)
    }

    pub(crate) fn hold_of(&self, pod: PodId) -> Option<NodeId> {
        match self.pods.get(pod.index())?.spot {
            Spot::Held(node, _) => Some(node),
            _ => None,
        }
    }

    pub(crate) fn assignment_of(&self, pod: PodId) -> Assignment {
        Assignment { volumes: self.storage.choices_of(pod).to_vec() }
    }

    pub(super) fn node(&self, node: NodeId) -> &Node {
        &self.nodes[node.index()]
    }

    pub(super) fn load(&self, node: NodeId) -> &Load {
        &self.loads[node.index()]
    }

    pub(super) fn shape(&self, shape: ShapeId) -> &Arc<Shape> {
        self.shapes[shape.index()].shape.as_ref().expect("a shape lives as long as its pods")
    }

    pub(super) fn pod_shape(&self, pod: PodId) -> &Shape {
        self.shape(self.shape_of(pod))
    }

    pub(super) fn live_shapes(&self) -> impl Iterator<Item = (ShapeId, &Arc<Shape>)> {
        (0..)
            .map(ShapeId)
            .zip(self.shapes.iter())
            .filter_map(|(id, slot)| Some((id, slot.shape.as_ref()?)))
    }

    pub(super) fn live_pods(&self) -> impl Iterator<Item = (PodId, &Pod)> {
        let live = self.pods.iter().enumerate().filter(|(_, pod)| pod.profile.is_some());
        live.map(|(index, pod)| (PodId(index as u32), pod))
    }

    /// An empty set with room for every node.
    pub(super) fn no_nodes(&self) -> NodeSet {
        NodeSet::with_capacity(self.present.len())
    }

    pub(super) fn all_nodes(&self) -> NodeSet {
        NodeSet::clone(&self.present)
    }

    pub(super) fn layout_changed(&mut self) {
        self.layout_version += 1;
    }
}
