//! The node order and the free resources, as trees that a search can prune.
//!
//! The trees are implicit: the root is at 1, and the children of `i` are at `2i` and `2i + 1`. The
//! position `blocks + b` stands for block `b`, one word of a [`NodeSet`].

use foldhash::HashMap;

use super::scan::{self, BLOCK};
use super::search::Floors;
use crate::cluster::state::{ClusterState, NodeSet, keep, members};
use crate::config::NodePolicy;
use crate::ids::{NodeId, ResourceId, slot};
use crate::resource::{Size, saturate};

/// A key is a score above the node's rank by name, which leaves room for 16 million nodes.
const RANK_BITS: u32 = 24;
/// The score of a full node. One step is a byte in 256 GiB.
const FULL: f64 = (1u64 << 38) as f64;
/// A node four times overcommitted has this score, and so does any that is worse.
const MAX_SCORE: u64 = (1 << (64 - RANK_BITS)) - 2;
/// Resources kept as columns at once. Pods seldom ask for more than a handful.
const MAX_COLUMNS: usize = 64;

/// Lower is better.
pub(crate) type Key = u64;
pub(super) const NO_NODE: Key = Key::MAX;

/// How much of one resource each node has free.
#[derive(Default)]
pub(super) struct Column {
    pub(super) free: Vec<i64>,
    allocatable: Vec<i64>,
    /// No node under a position has more. A placement leaves it too high, for a search to correct.
    pub(super) most: Vec<i64>,
    /// The blocks whose `most` may be too high.
    loose: Vec<bool>,
}

impl Column {
    fn new(state: &ClusterState, resource: ResourceId, blocks: usize) -> Self {
        let mut column = Self {
            free: vec![i64::MIN; blocks * BLOCK],
            allocatable: vec![0; blocks * BLOCK],
            most: vec![i64::MIN; 2 * blocks],
            loose: vec![false; blocks],
        };
        for node in state.nodes() {
            column.allocatable[node.index()] = state.allocatable(node, resource);
            column.set(node, state.node_info(node).used.get(resource));
        }
        column
    }

    /// Returns whether the node gained.
    fn set(&mut self, node: NodeId, used: i128) -> bool {
        let free = saturate(i128::from(self.allocatable[node.index()]) - used);
        let block = node.index() / BLOCK;
        let gained = free > std::mem::replace(&mut self.free[node.index()], free);
        self.loose[block] |= !gained;
        let mut at = self.loose.len() + block;
        while gained && at > 0 && self.most[at] < free {
            self.most[at] = free;
            at /= 2;
        }
        gained
    }

    pub(super) fn tighten(&mut self, block: usize) {
        if std::mem::take(&mut self.loose[block]) {
            let mut at = self.loose.len() + block;
            self.most[at] = scan::largest(&self.free[block * BLOCK..][..BLOCK]);
            while at > 1 {
                at /= 2;
                self.most[at] = self.most[2 * at].max(self.most[2 * at + 1]);
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct NodeOrderIndex {
    /// A power of two, or zero while everything here is to be rebuilt.
    pub(super) blocks: usize,
    /// The best key under each position, down to single nodes.
    pub(super) keys: Vec<Key>,
    /// By resource. An unused one is empty.
    pub(super) columns: Vec<Column>,
    columns_built: usize,
    /// When a node under each position last gained room or moved up the order.
    pub(super) improved: Vec<u64>,
    pub(super) clock: u64,
    pub(super) floors: HashMap<(u64, Size), Floors>,
    by_name: Vec<NodeId>,
    weights: Vec<(ResourceId, f64)>,
    /// By node, then by weight. With the columns' own, it spares a placement a visit to the node.
    capacities: Vec<f64>,
}

impl NodeOrderIndex {
    pub(crate) fn invalidate(&mut self) {
        self.blocks = 0;
    }

    pub(crate) fn prepare(&mut self, state: &ClusterState, size: &Size) {
        if self.blocks == 0 {
            self.rebuild(state);
        }
        if self.columns_built > MAX_COLUMNS {
            self.drop_columns();
        }
        for (resource, _) in size.iter() {
            let column = slot(&mut self.columns, resource.index());
            if column.free.is_empty() {
                *column = Column::new(state, resource, self.blocks);
                self.columns_built += 1;
            }
        }
    }

    fn drop_columns(&mut self) {
        self.columns.clear();
        self.columns_built = 0;
        self.floors.clear();
    }

    fn rebuild(&mut self, state: &ClusterState) {
        // Most nodes are in order already, which the stable sort makes use of.
        let mut unranked = state.all_nodes();
        self.by_name.retain(|node| state.is_present(*node));
        self.by_name.iter().for_each(|node| unranked.remove(node.index()));
        self.by_name.extend(members(&unranked));
        self.by_name.sort_by_key(|node| state.node_name(*node));

        self.blocks = state.present.len().div_ceil(BLOCK).next_power_of_two();
        self.weights = weights(state);
        let leaves = self.blocks * BLOCK;
        self.keys = vec![NO_NODE; 2 * leaves];
        self.capacities = vec![0.0; leaves * self.weights.len()];
        state.nodes().for_each(|node| self.note_capacities(state, node));
        for (rank, node) in self.by_name.iter().enumerate() {
            self.keys[leaves + node.index()] = self.score(state, *node) << RANK_BITS | rank as Key;
        }
        for at in (1..leaves).rev() {
            self.keys[at] = self.keys[2 * at].min(self.keys[2 * at + 1]);
        }
        self.improved = vec![0; 2 * self.blocks];
        self.drop_columns();
    }

    fn note_capacities(&mut self, state: &ClusterState, node: NodeId) {
        let capacities = &mut self.capacities[node.index() * self.weights.len()..];
        for (capacity, (resource, _)) in capacities.iter_mut().zip(&self.weights) {
            *capacity = state.allocatable(node, *resource) as f64;
        }
    }

    /// YuniKorn's: the weighted mean of the shares in use, over the weighted resources that the node has.
    fn score(&self, state: &ClusterState, node: NodeId) -> u64 {
        let used = &state.node_info(node).used;
        let capacities = &self.capacities[node.index() * self.weights.len()..];
        let (mut shares, mut total) = (0.0, 0.0);
        for ((resource, weight), capacity) in self.weights.iter().zip(capacities) {
            if *capacity > 0.0 {
                shares += weight * saturate(used.get(*resource)) as f64 / capacity;
                total += weight;
            }
        }
        let usage =
            if total > 0.0 { ((shares / total * FULL + 0.5) as u64).min(MAX_SCORE) } else { 0 };
        match state.node_order.policy {
            NodePolicy::Fair => usage,
            NodePolicy::BinPacking | NodePolicy::Fragmentation => MAX_SCORE - usage,
        }
    }

    pub(crate) fn key(&self, node: NodeId) -> Key {
        self.keys[self.blocks * BLOCK + node.index()]
    }

    pub(super) fn node_with(&self, key: Key) -> NodeId {
        self.by_name[(key % (1 << RANK_BITS)) as usize]
    }

    pub(crate) fn node_changed(&mut self, state: &ClusterState, node: NodeId, was_present: bool) {
        if !was_present || self.weights != weights(state) {
            self.invalidate();
        }
        if self.blocks == 0 {
            return;
        }
        self.note_capacities(state, node);
        for (resource, column) in (0..).map(ResourceId).zip(&mut self.columns) {
            if let Some(allocatable) = column.allocatable.get_mut(node.index()) {
                *allocatable = state.allocatable(node, resource);
            }
        }
        self.refresh(state, node, (0..self.columns.len() as u32).map(ResourceId));
    }

    /// A pod of this size has come or gone.
    pub(crate) fn load_changed(&mut self, state: &ClusterState, node: NodeId, size: &Size) {
        if state.is_present(node) {
            self.refresh(state, node, size.iter().map(|(resource, _)| resource));
        }
    }

    fn refresh(
        &mut self,
        state: &ClusterState,
        node: NodeId,
        resources: impl Iterator<Item = ResourceId>,
    ) {
        if self.blocks == 0 {
            return;
        }
        let (old, present) = (self.key(node), state.is_present(node));
        let mut key = if present {
            (self.score(state, node) << RANK_BITS) | (old % (1 << RANK_BITS))
        } else {
            NO_NODE
        };
        let mut improved = key < old;
        let used = &state.node_info(node).used;
        for resource in resources {
            if let Some(column) =
                self.columns.get_mut(resource.index()).filter(|column| !column.free.is_empty())
            {
                improved |= column.set(node, used.get(resource));
            }
        }
        let mut at = self.blocks * BLOCK + node.index();
        while at > 0 && self.keys[at] != key {
            self.keys[at] = key;
            key = key.min(self.keys[at ^ 1]);
            at /= 2;
        }
        if improved {
            self.clock += 1;
            let mut at = self.blocks + node.index() / BLOCK;
            while at > 0 {
                self.improved[at] = self.clock;
                at /= 2;
            }
        }
    }

    /// The free amount of each node, by id. Call [`NodeOrderIndex::prepare`] first.
    pub(crate) fn free(&self, resource: ResourceId) -> &[i64] {
        &self.columns[resource.index()].free
    }

    pub(super) fn has_room(&self, size: &Size, node: usize) -> bool {
        size.iter().all(|(resource, amount)| amount <= self.columns[resource.index()].free[node])
    }

    pub(crate) fn keep_with_room(&self, size: &Size, nodes: &mut NodeSet) {
        keep(nodes, |node| self.has_room(size, node.index()));
    }

    /// Finds the present nodes that have less than this free.
    pub(crate) fn short_of(
        &self,
        state: &ClusterState,
        resource: ResourceId,
        amount: i64,
    ) -> NodeSet {
        let words = self.free(resource).chunks(BLOCK).map(|block| {
            block.iter().rev().fold(0, |word, free| word << 1 | usize::from(*free < amount))
        });
        let mut short = NodeSet::with_capacity_and_blocks(state.present.len(), words);
        short.intersect_with(&state.present);
        short
    }
}

fn weights(state: &ClusterState) -> Vec<(ResourceId, f64)> {
    if state.node_order.weights.is_empty() {
        return vec![(ResourceId::VCORE, 1.0), (ResourceId::MEMORY, 1.0)];
    }
    let weighted = state.node_order.weights.iter().filter(|(_, weight)| *weight > 0.0);
    weighted.filter_map(|(name, weight)| Some((state.resources.find(name)?, *weight))).collect()
}
