//! Branch and bound for the first node in the order that a pod accepts.

use super::order::{Key, NO_NODE, NodeOrderIndex};
use super::scan::BLOCK;
use crate::cluster::state::{NodeSet, members};
use crate::ids::NodeId;
use crate::resource::Size;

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
        let few = nodes.ones().nth(MAX_FEW).is_none().then(|| members(&nodes).collect());
        Self { id, nodes, few }
    }
}

/// What earlier searches learnt for one mask and size: under each position, no node of the mask with
/// room has a better key. It holds until something there improves. Without it, an idle pool that the
/// pod may not use, or full nodes under `binpacking`, would make every block look promising.
pub(super) type Floors = Vec<Floor>;

#[derive(Clone, Copy, Default)]
pub(super) struct Floor {
    key: Key,
    learnt: u64,
}

struct Search<'a> {
    order: &'a mut NodeOrderIndex,
    size: &'a Size,
    mask: &'a [usize],
    within: Option<&'a [usize]>,
    accepts: &'a dyn Fn(NodeId) -> bool,
    floors: Floors,
    best: Key,
}

impl NodeOrderIndex {
    /// Finds the first node of `mask` and `within` that has room and is accepted. Call [`NodeOrderIndex::prepare`] first.
    pub(crate) fn first(
        &mut self,
        size: &Size,
        mask: &Mask,
        within: Option<&NodeSet>,
        accepts: &dyn Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        let passes = |node: NodeId| {
            within.is_none_or(|within| within.contains(node.index()))
                && self.has_room(size, node.index())
                && accepts(node)
        };
        if let Some(few) = &mask.few {
            let mut best = NO_NODE;
            for node in few {
                if self.key(*node) < best && passes(*node) {
                    best = self.key(*node);
                }
            }
            return (best != NO_NODE).then(|| self.node_with(best));
        }
        let leader = self.node_with(self.keys[1]);
        if mask.nodes.contains(leader.index()) && passes(leader) {
            return Some(leader);
        }

        let positions = 2 * self.blocks;
        if self.floors.len() * positions.max(16) * size_of::<Floor>() > MAX_FLOOR_BYTES {
            self.floors.clear();
        }
        // A size that is searched for only once is not worth the memory.
        let subject = (mask.id, size.clone());
        let floors = match self.floors.get_mut(&subject) {
            Some(floors) if floors.is_empty() => vec![Floor::default(); positions],
            Some(floors) => std::mem::take(floors),
            None => Floors::new(),
        };
        let (mask, within) = (mask.nodes.as_slice(), within.map(NodeSet::as_slice));
        let mut search = Search { order: self, size, mask, within, accepts, floors, best: NO_NODE };
        search.visit(1, search.bound(1));
        let Search { floors, best, .. } = search;
        self.floors.insert(subject, floors);
        (best != NO_NODE).then(|| self.node_with(best))
    }
}

impl Search<'_> {
    fn bound(&self, at: usize) -> Key {
        let floor = self.floors.get(at).filter(|floor| floor.learnt >= self.order.improved[at]);
        self.order.keys[at].max(floor.map_or(0, |floor| floor.key))
    }

    /// Looks under `at` for a better node. Returns the position's floor.
    fn visit(&mut self, at: usize, bound: Key) -> Key {
        if bound >= self.best {
            return bound;
        }
        let columns = &self.order.columns;
        let floor = if self
            .size
            .iter()
            .any(|(resource, amount)| columns[resource.index()].most[at] < amount)
        {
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
        let (order, first) = (&*self.order, block * BLOCK);
        let keys = &order.keys[order.blocks * BLOCK + first..][..BLOCK];

        // Nodes outside `within` go unseen, so nothing is learnt about them.
        let mut floor = if untried == admitted { NO_NODE } else { bound };
        let (mut crowded, before) = (false, self.best);
        while untried != 0 {
            let offset = untried.trailing_zeros() as usize % BLOCK;
            untried &= untried - 1;
            let key = keys[offset];
            if key < self.best {
                if !order.has_room(self.size, first + offset) {
                    crowded = true;
                    continue;
                }
                if (self.accepts)(NodeId((first + offset) as u32)) {
                    self.best = key;
                    if key == bound {
                        return bound;
                    }
                }
            }
            floor = floor.min(key);
        }
        if crowded && self.best == before {
            self.size
                .iter()
                .for_each(|(resource, _)| self.order.columns[resource.index()].tighten(block));
        }
        floor
    }
}
