//! Branch and bound for the node of least cost that a pod accepts.

use super::order::{Key, MAX_KEY, NO_NODE, NodeOrderIndex};
use super::scan::BLOCK;
use super::usage::{Amounts, Load};
use crate::cluster::state::{ClusterState, NodeSet, Shape, members};
use crate::ids::{NodeId, ResourceId};

/// What all floors together may take before they are dropped.
const MAX_FLOOR_BYTES: usize = 32 << 20;
/// Up to this many nodes are quicker to try one by one than to search for.
const MAX_FEW: usize = 32;

/// A set of nodes that never changes, under an id that is never reused.
pub(crate) struct Mask {
    id: u64,
    pub(crate) nodes: NodeSet,
    /// The same nodes, if they are few.
    few: Option<Vec<NodeId>>,
}

impl Mask {
    pub(crate) fn new(id: u64, nodes: NodeSet) -> Self {
        Self { id, few: is_few(&nodes).then(|| members(&nodes).collect()), nodes }
    }
}

fn is_few(nodes: &NodeSet) -> bool {
    nodes.ones().nth(MAX_FEW).is_none()
}

/// What earlier searches learnt for one mask and size: under each position, no node of the mask with
/// room costs less. It holds until something there improves. Without it, an idle pool that the pod
/// may not use, nodes of several sizes, or full nodes under `binpacking`, would make every block look
/// promising.
pub(super) type Floors = Vec<Floor>;

#[derive(Clone, Copy)]
pub(super) struct Floor {
    key: Key,
    learnt: u64,
}

/// A pod, as the order sees it.
pub(crate) struct Query<'a> {
    shape: &'a Shape,
    amounts: Amounts,
    /// What it adds to each side of a node's key, at least.
    least: [Key; 2],
    /// kube-scheduler skips balanced allocation for a pod that requests no CPU or memory.
    pub(crate) is_balanced: bool,
}

impl Query<'_> {
    #[inline]
    fn combine(&self, [a, b]: [Key; 2], [c, d]: [Key; 2]) -> Key {
        if self.is_balanced { (a + c).max(b + d) } else { (a + c).midpoint(b + d) }
    }
}

struct Search<'a> {
    order: &'a mut NodeOrderIndex,
    query: &'a Query<'a>,
    mask: &'a [usize],
    within: Option<&'a [usize]>,
    accepts: &'a dyn Fn(NodeId) -> bool,
    floors: Floors,
    best: Key,
}

impl NodeOrderIndex {
    /// Readies the index for a shape.
    #[inline]
    pub(crate) fn query<'a>(&mut self, state: &ClusterState, shape: &'a Shape) -> Query<'a> {
        self.prepare(state, &shape.size);
        let amounts = self.rates.amounts_of(state, shape);
        let least = self.rates.least_sides(&amounts, None);
        let is_balanced = shape.size.iter().next().is_some_and(|(id, _)| id <= ResourceId::MEMORY);
        Query { shape, amounts, least, is_balanced }
    }

    /// Gives the node's load once the pod is there.
    pub(crate) fn load_with(&self, state: &ClusterState, query: &Query, node: NodeId) -> Load {
        let (own, added) =
            (self.rates.of_node(state, node), self.rates.of_pod(&query.amounts, node));
        Load { usage: own.usage + added.usage, skew: own.skew + added.skew }
    }

    #[inline]
    fn cost(&self, query: &Query, node: NodeId) -> Key {
        let added = self.rates.of_pod(&query.amounts, node).sides();
        query.combine(self.keys[self.blocks * BLOCK + node.index()], added)
    }

    /// Finds the least cost below `limit`, among the nodes of `mask` and `within` that have room and
    /// are accepted. [`NodeOrderIndex::node_with`] gives its node.
    pub(crate) fn least_cost(
        &mut self,
        query: &Query,
        (mask, within): (&Mask, Option<&NodeSet>),
        limit: Key,
        accepts: &dyn Fn(NodeId) -> bool,
    ) -> Option<Key> {
        let (size, limit) = (&query.shape.size, limit.min(MAX_KEY));
        let (sides, bound) = (self.keys[1], query.combine(self.keys[1], query.least));
        if bound >= limit {
            return None;
        }
        let passes = |node: NodeId| {
            within.is_none_or(|within| within.contains(node.index()))
                && mask.nodes.contains(node.index())
                && self.has_room(size, node.index())
                && accepts(node)
        };
        let least_of = |nodes: &mut dyn Iterator<Item = NodeId>| {
            let mut best = limit;
            for node in nodes.filter(|node| mask.nodes.contains(node.index())) {
                best = Some(self.cost(query, node))
                    .filter(|it| *it < best && passes(node))
                    .unwrap_or(best);
            }
            (best < limit).then_some(best)
        };
        if let Some(few) = &mask.few {
            return least_of(&mut few.iter().copied());
        }
        let side = usize::from(sides[1] + query.least[1] > sides[0] + query.least[0]);
        let leader = self.node_with(sides[side]);
        if self.cost(query, leader) == bound && passes(leader) {
            return Some(bound);
        }
        if let Some(few) = within.filter(|within| is_few(within)) {
            return least_of(&mut members(few));
        }

        let positions = 2 * self.blocks;
        if self.floors.len() * positions.max(16) * size_of::<Floor>() > MAX_FLOOR_BYTES {
            self.floors.clear();
        }
        // A size that is searched for only once is not worth the memory.
        let subject = (mask.id, size.clone(), query.shape.rules.stand_in);
        let floors = match self.floors.get_mut(&subject) {
            Some(floors) if floors.is_empty() => {
                vec![Floor { key: Key::MIN, learnt: 0 }; positions]
            }
            Some(floors) => std::mem::take(floors),
            None => Floors::new(),
        };
        let (mask, within) = (mask.nodes.as_slice(), within.map(NodeSet::as_slice));
        let mut search = Search { order: self, query, mask, within, accepts, floors, best: limit };
        search.visit(1, search.bound(1));
        let Search { floors, best, .. } = search;
        self.floors.insert(subject, floors);
        (best < limit).then_some(best)
    }
}

impl Search<'_> {
    fn bound(&self, at: usize) -> Key {
        let floor = self.floors.get(at).filter(|floor| floor.learnt >= self.order.improved[at]);
        let bound = self.query.combine(self.order.keys[at], self.query.least);
        floor.map_or(bound, |floor| floor.key.max(bound))
    }

    /// Looks under `at` for a better node. Returns the position's floor.
    fn visit(&mut self, at: usize, bound: Key) -> Key {
        if bound >= self.best {
            return bound;
        }
        let (columns, size) = (&self.order.columns, &self.query.shape.size);
        let floor = if size.iter().any(|(id, amount)| columns[id.index()].most[at] < amount) {
            NO_NODE
        } else if at >= self.order.blocks {
            self.scan(at - self.order.blocks, bound)
        } else {
            let (left, right) =
                ((self.bound(2 * at), 2 * at), (self.bound(2 * at + 1), 2 * at + 1));
            let (first, second) = if left.0 <= right.0 { (left, right) } else { (right, left) };
            self.visit(first.1, first.0).min(self.visit(second.1, second.0))
        };
        if let Some(known) = self.floors.get_mut(at) {
            *known = Floor { key: floor, learnt: self.order.clock };
        }
        floor
    }

    fn scan(&mut self, block: usize, bound: Key) -> Key {
        let word = |words: &[usize]| words.get(block).copied().unwrap_or(0);
        let admitted = word(self.mask);
        let mut untried = admitted & self.within.map_or(usize::MAX, word);
        let (order, query, first) = (&*self.order, self.query, block * BLOCK);
        if admitted == 0 {
            return NO_NODE;
        }
        let least = order.rates.least_sides(&query.amounts, Some(block));
        let bound = bound.max(query.combine(order.keys[order.blocks + block], least));
        if bound >= self.best {
            return bound;
        }
        let keys = &order.keys[order.blocks * BLOCK + first..][..BLOCK];

        // Nodes outside `within` go unseen, so nothing is learnt about them.
        let mut floor = if untried == admitted { NO_NODE } else { bound };
        let (mut crowded, before) = (false, self.best);
        while untried != 0 {
            let offset = untried.trailing_zeros() as usize % BLOCK;
            untried &= untried - 1;
            let mut key = query.combine(keys[offset], least);
            if key < self.best {
                if !order.has_room(&query.shape.size, first + offset) {
                    crowded = true;
                    continue;
                }
                let node = NodeId((first + offset) as u32);
                key = order.cost(query, node);
                if key < self.best && (self.accepts)(node) {
                    self.best = key;
                    if key == bound {
                        return bound;
                    }
                }
            }
            floor = floor.min(key);
        }
        if crowded && self.best == before {
            query
                .shape
                .size
                .iter()
                .for_each(|(id, _)| self.order.columns[id.index()].tighten(block));
        }
        floor
    }
}
