//! The node order and the free resources, as trees that a search can prune.
//!
//! The trees are implicit: the root is at 1, and the children of `i` are at `2i` and `2i + 1`. The
//! position `blocks + b` stands for block `b`, one word of a [`NodeSet`].

use foldhash::HashMap;

use super::scan::{self, BLOCK};
use super::search::Floors;
use super::usage::{FULL, RANK_BITS, Rates};
use crate::cluster::state::{ClusterState, NodeSet, members};
use crate::ids::{NodeId, ResourceId, slot};
use crate::prefetch::prefetch_at;
use crate::resource::{Size, saturate};

const RANK: Key = (1 << RANK_BITS) - 1;
/// Resources kept as columns at once. Pods seldom ask for more than a handful.
const MAX_COLUMNS: usize = 64;

/// CPU, memory and pods.
const USUAL_COLUMNS: usize = 3;
/// The levels of the tree above these are visited often enough to stay in the cache.
const UNCACHED_LEVELS: usize = 4;

/// Lower is better.
pub(crate) type Key = i64;
/// Above any node's cost, and below that of no node, whatever a pod adds to either.
pub(super) const MAX_KEY: Key = (14 * FULL) << RANK_BITS;
pub(super) const NO_NODE: Key = (22 * FULL) << RANK_BITS;

/// How much of one resource each node has free.
#[derive(Default)]
pub(super) struct Column {
    pub(super) free: Vec<i64>,
    allocatable: Vec<i64>,
    /// No node under a position has more. A placement leaves it too high, for a search to correct.
    pub(super) most: Vec<i64>,
    /// No node in a block has less. A release leaves it too low, for a scan to correct.
    least: Vec<i64>,
    /// The blocks whose `most` may be too high.
    loose: Vec<bool>,
}

impl Column {
    fn new(state: &ClusterState, resource: ResourceId, blocks: usize) -> Self {
        let mut column = Self {
            free: vec![i64::MIN; blocks * BLOCK],
            allocatable: vec![0; blocks * BLOCK],
            most: vec![i64::MIN; 2 * blocks],
            least: vec![i64::MIN; blocks],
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
        self.least[block] = self.least[block].min(free);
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
    /// The least of each side under each position, down to single nodes.
    pub(super) keys: Vec<[Key; 2]>,
    /// By resource. An unused one is empty.
    pub(super) columns: Vec<Column>,
    columns_built: usize,
    /// When a node under each position last gained room or moved up the order.
    pub(super) improved: Vec<u64>,
    pub(super) clock: u64,
    pub(super) floors: HashMap<(u64, Size, [i64; 2]), Floors>,
    by_name: Vec<NodeId>,
    pub(super) rates: Rates,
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
        self.rates = Rates::new(state);
        let leaves = self.blocks * BLOCK;
        self.keys = vec![[NO_NODE; 2]; 2 * leaves];
        for (rank, node) in (0..).zip(&self.by_name) {
            self.keys[leaves + node.index()] = self.keys_of(state, *node, rank);
        }
        for at in (1..leaves).rev() {
            self.keys[at] = lower(self.keys[2 * at], self.keys[2 * at + 1]);
        }
        self.improved = vec![0; 2 * self.blocks];
        self.drop_columns();
    }

    #[inline]
    fn keys_of(&self, state: &ClusterState, node: NodeId, rank: Key) -> [Key; 2] {
        let [plus, minus] = self.rates.of_node(state, node).sides();
        [plus | rank, minus | rank]
    }

    pub(crate) fn node_with(&self, key: Key) -> NodeId {
        self.by_name[(key & RANK) as usize]
    }

    pub(crate) fn node_changed(&mut self, state: &ClusterState, node: NodeId, was_present: bool) {
        if !was_present || self.rates.are_outdated(state) {
            self.invalidate();
        }
        if self.blocks == 0 {
            return;
        }
        if state.is_present(node) {
            self.rates.set(state, node);
        }
        for (resource, column) in (0..).map(ResourceId).zip(&mut self.columns) {
            if let Some(allocatable) = column.allocatable.get_mut(node.index()) {
                *allocatable = state.allocatable(node, resource);
            }
        }
        self.refresh(state, node, true, (0..self.columns.len() as u32).map(ResourceId));
    }

    /// Fetches what `load_changed` will need.
    #[inline]
    pub(crate) fn prefetch(&self, node: NodeId) {
        let leaf = self.blocks * BLOCK + node.index();
        (0..UNCACHED_LEVELS).for_each(|level| prefetch_at(&self.keys, leaf >> level));
        self.rates.prefetch(node);
        for Column { free, allocatable, .. } in self.columns.iter().take(USUAL_COLUMNS) {
            prefetch_at(free, node.index());
            prefetch_at(allocatable, node.index());
        }
    }

    /// The node that is first on one side of the order.
    #[inline]
    pub(crate) fn leader(&self) -> Option<NodeId> {
        let [key, _] = *self.keys.get(1).filter(|_| self.blocks > 0)?;
        (key < MAX_KEY).then(|| self.node_with(key))
    }

    /// Follows a pod of this size that has come or gone.
    pub(crate) fn load_changed(&mut self, state: &ClusterState, node: NodeId, size: &Size) {
        if state.is_present(node) {
            self.refresh(state, node, false, size.iter().map(|(resource, _)| resource));
        }
    }

    fn refresh(
        &mut self,
        state: &ClusterState,
        node: NodeId,
        is_resized: bool,
        resources: impl Iterator<Item = ResourceId>,
    ) {
        if self.blocks == 0 {
            return;
        }
        let mut at = self.blocks * BLOCK + node.index();
        let old = self.keys[at];
        let mut keys = match state.is_present(node) {
            true => self.keys_of(state, node, old[0] & RANK),
            false => [NO_NODE; 2],
        };
        let mut improved = is_resized || lower(keys, old) != old;
        let used = &state.node_info(node).used;
        for resource in resources {
            if let Some(column) =
                self.columns.get_mut(resource.index()).filter(|column| !column.free.is_empty())
            {
                improved |= column.set(node, used.get(resource));
            }
        }
        // Stopping where nothing changes costs more in mispredictions than it saves.
        while at > 0 {
            self.keys[at] = keys;
            keys = lower(keys, self.keys[at ^ 1]);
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

    /// Gives the free amount of each node, by id. Call [`NodeOrderIndex::prepare`] first.
    pub(crate) fn free(&self, resource: ResourceId) -> &[i64] {
        &self.columns[resource.index()].free
    }

    pub(super) fn has_room(&self, size: &Size, node: usize) -> bool {
        size.iter().all(|(resource, amount)| amount <= self.columns[resource.index()].free[node])
    }

    /// Drops the nodes without room. Most blocks are all or nothing, and take one comparison.
    pub(crate) fn keep_with_room(&mut self, size: &Size, nodes: &mut NodeSet) {
        for (resource, amount) in size.iter() {
            let Column { free, least, most, .. } = &mut self.columns[resource.index()];
            for (block, (word, least)) in nodes.as_mut_slice().iter_mut().zip(least).enumerate() {
                if *least >= amount || *word == 0 {
                    continue;
                } else if most[self.blocks + block] < amount {
                    *word = 0;
                } else {
                    let roomy;
                    (roomy, *least) = scan::with_room(&free[block * BLOCK..][..BLOCK], amount);
                    *word &= roomy;
                }
            }
        }
    }

    /// Finds the present nodes that have less than this free.
    pub(crate) fn short_of(
        &self,
        state: &ClusterState,
        resource: ResourceId,
        amount: i64,
    ) -> NodeSet {
        present_below(state, self.free(resource), amount)
    }

    /// Finds those that would have less even if they were empty.
    pub(crate) fn smaller_than(
        &self,
        state: &ClusterState,
        resource: ResourceId,
        amount: i64,
    ) -> NodeSet {
        present_below(state, &self.columns[resource.index()].allocatable, amount)
    }

    /// Gives the most that any of these nodes has free, or 0.
    pub(crate) fn most_free(&self, resource: ResourceId, nodes: &NodeSet) -> i64 {
        scan::largest_among(self.free(resource), nodes.as_slice())
    }

    /// Gives the most that any of these nodes has, or 0.
    pub(crate) fn most_allocatable(&self, resource: ResourceId, nodes: &NodeSet) -> i64 {
        scan::largest_among(&self.columns[resource.index()].allocatable, nodes.as_slice())
    }
}

fn present_below(state: &ClusterState, amounts: &[i64], bound: i64) -> NodeSet {
    let mut nodes = state.all_nodes();
    scan::keep_below(amounts, bound, nodes.as_mut_slice());
    nodes
}

fn lower([a, b]: [Key; 2], [c, d]: [Key; 2]) -> [Key; 2] {
    [a.min(c), b.min(d)]
}
