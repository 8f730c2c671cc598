//! What clearing each node or domain was last reckoned to cost.
//!
//! Each is checked again before it is used, so an old cache can pick a dearer place but never a wrong one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::resorts::{Protections, Resort};
use super::victims::Cost;
use crate::cluster::{FlavorSet, NodeSet};
use crate::ids::{NodeId, ShapeId};
use crate::model::Time;
use crate::resource::Size;

/// Past this many shapes, their lists of nodes are dropped. Each has an entry per node.
const MAX_SHAPES: usize = 16;

/// It may be kept for other units of the same size, priority, leaf and cause.
#[derive(Default)]
pub(crate) struct VictimCostCache {
    pub(super) nodes: NodeCosts,
    pub(super) protections: Protections,
    pub(super) made: Option<Time>,
    pub(super) by_flavors: FxHashMap<FlavorSet, Self>,
}

/// By the domain's position. `None` if it cannot be cleared.
pub(super) type DomainCosts = FxHashMap<usize, Option<Cost>>;

/// What freeing enough resources costs, by node, which holds for pods of any rules. The inner `None`
/// is for a node where they cannot be freed.
type Estimates = Vec<Option<Option<Cost>>>;

/// Nodes by cost, and then by id.
pub(super) struct CheapestFirst {
    /// Those that cost nothing. A node that was just used passes through here, which spares the
    /// large heap two trips from end to end.
    free: BinaryHeap<Reverse<NodeId>>,
    others: BinaryHeap<Reverse<(Cost, NodeId)>>,
}

impl FromIterator<(Cost, NodeId)> for CheapestFirst {
    fn from_iter<I: IntoIterator<Item = (Cost, NodeId)>>(nodes: I) -> Self {
        let (free, others): (Vec<_>, Vec<_>) =
            nodes.into_iter().map(Reverse).partition(|it| it.0.0 == Cost::default());
        Self { free: free.iter().map(|it| Reverse(it.0.1)).collect(), others: others.into() }
    }
}

impl CheapestFirst {
    pub(super) fn push(&mut self, cost: Cost, node: NodeId) {
        match cost == Cost::default() {
            true => self.free.push(Reverse(node)),
            false => self.others.push(Reverse((cost, node))),
        }
    }

    pub(super) fn least(&self) -> Option<Cost> {
        self.free.peek().map(|_| Cost::default()).or_else(|| Some(self.others.peek()?.0.0))
    }

    pub(super) fn pop(&mut self) -> Option<(Cost, NodeId)> {
        let free = self.free.pop().map(|it| (Cost::default(), it.0));
        free.or_else(|| Some(self.others.pop()?.0))
    }
}

#[derive(Default)]
pub(super) struct NodeCosts {
    pub(super) estimates: FxHashMap<(Resort, Size), Estimates>,
    pub(super) by_cost: FxHashMap<(Resort, ShapeId), CheapestFirst>,
    pub(super) by_domain: FxHashMap<u64, DomainCosts>,
    /// Worked out once for all the domains of one plan.
    pub(super) candidates: FxHashMap<ShapeId, NodeSet>,
}

impl NodeCosts {
    /// Drops what one plan alone needed, and what it has outdated by using these nodes.
    pub(super) fn end_plan(&mut self, used: impl Iterator<Item = NodeId>) {
        for node in used {
            let known = self.estimates.values_mut().filter_map(|it| it.get_mut(node.index()));
            known.for_each(|estimate| *estimate = None);
        }
        self.candidates.clear();
        if self.by_cost.len() > MAX_SHAPES {
            self.by_cost.clear();
        }
        if self.by_domain.len() > MAX_SHAPES {
            self.by_domain.clear();
        }
    }
}
