//! How used a node is, and how unevenly: what the node order compares.
//!
//! A node's cost for a pod is its usage plus its imbalance once the pod is there. That is the larger
//! of two sums, usage plus skew and usage less skew, and each of those is the node's part plus the
//! pod's. So a tree of the nodes' parts bounds the cost for any pod.

use super::scan::BLOCK;
use crate::cluster::state::{ClusterState, Shape};
use crate::config::NodePolicy;
use crate::ids::{NodeId, ResourceId};
use crate::resource::saturate;

/// The usage of a full node. One step is 16 bytes in 256 GiB.
pub(crate) const FULL: i64 = 1 << 34;
/// A key is a cost above the node's rank by name, which leaves room for 16 million nodes.
pub(crate) const RANK_BITS: u32 = 24;
/// A node that is overcommitted more than this counts as that.
const MAX_LOAD: i64 = 4 * FULL;

/// Usage is negative under an order that packs. Skew is CPU's share less memory's, weighed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) usage: i64,
    pub(crate) skew: i64,
}

impl Load {
    /// Gives the two sums, with room below each for a rank.
    #[inline]
    pub(super) fn sides(self) -> [i64; 2] {
        [(self.usage + self.skew) << RANK_BITS, (self.usage - self.skew) << RANK_BITS]
    }
}

/// CPU and memory with their stand-in requests, for usage; then without, for skew.
type Terms = [f64; 4];

/// The least and the greatest rates that some nodes have had.
#[derive(Clone, Copy)]
struct Span {
    least: Terms,
    greatest: Terms,
}

impl Default for Span {
    fn default() -> Self {
        Self { least: [f64::MAX; 4], greatest: [f64::MIN; 4] }
    }
}

impl Span {
    fn include(&mut self, rates: Terms) {
        self.least = std::array::from_fn(|at| self.least[at].min(rates[at]));
        self.greatest = std::array::from_fn(|at| self.greatest[at].max(rates[at]));
    }
}

/// What a unit of each resource adds to a node's load.
#[derive(Default)]
pub(super) struct Rates {
    weights: Vec<(ResourceId, f64)>,
    by_node: Vec<Terms>,
    by_block: Vec<Span>,
    all: Span,
    /// The other resources that have a weight, each with its rates by node and the least of them.
    others: Vec<(ResourceId, Vec<f64>, f64)>,
}

/// What a pod, or all the pods on a node, request.
#[derive(Default)]
pub(super) struct Amounts {
    terms: Terms,
    others: Vec<f64>,
}

impl Rates {
    pub(super) fn new(state: &ClusterState) -> Self {
        let (weights, nodes) = (weights(state), state.present.len());
        let others = weights.iter().filter(|(id, _)| *id > ResourceId::MEMORY);
        let mut rates = Self {
            others: others.map(|(id, _)| (*id, vec![0.0; nodes], f64::MAX)).collect(),
            weights,
            by_node: vec![Terms::default(); nodes],
            by_block: vec![Span::default(); nodes.div_ceil(BLOCK)],
            all: Span::default(),
        };
        state.nodes().for_each(|node| rates.set(state, node));
        rates
    }

    /// Whether a resource that has a weight has become known, or been forgotten.
    pub(super) fn are_outdated(&self, state: &ClusterState) -> bool {
        self.weights != weights(state)
    }

    /// Usage is YuniKorn's: the weighted mean of the shares, over the resources that the node has.
    pub(super) fn set(&mut self, state: &ClusterState, node: NodeId) {
        let (sign, balance) = match state.node_order.policy() {
            NodePolicy::Auto => (1.0, 1.0),
            // At full weight, balance would cancel the order that was asked for.
            NodePolicy::Fair => (1.0, 0.5),
            NodePolicy::BinPacking | NodePolicy::Fragmentation => (-1.0, 0.5),
        };
        let has = |resource| state.allocatable(node, resource) > 0;
        let per_unit = |resource| FULL as f64 / state.allocatable(node, resource) as f64;
        let weights = || self.weights.iter().filter(|(id, _)| has(*id));
        let total: f64 = weights().map(|(_, weight)| weight).sum();
        let usage = |id| {
            let weight = weights().find(|(other, _)| *other == id);
            weight.map_or(0.0, |(_, weight)| sign * weight / total * per_unit(id))
        };
        let (cpu, memory) = (ResourceId::VCORE, ResourceId::MEMORY);
        let is_balanced = !state.orders_as_yunikorn && has(cpu) && has(memory);
        let skew = |id, half: f64| if is_balanced { balance * half * per_unit(id) } else { 0.0 };
        let terms = [usage(cpu), usage(memory), skew(cpu, 0.5), skew(memory, -0.5)];
        self.all.include(terms);
        self.by_block[node.index() / BLOCK].include(terms);
        self.by_node[node.index()] = terms;
        for (id, rates, least) in &mut self.others {
            rates[node.index()] = usage(*id);
            *least = least.min(rates[node.index()]);
        }
    }

    #[inline]
    pub(super) fn prefetch(&self, node: NodeId) {
        crate::prefetch::prefetch_at(&self.by_node, node.index());
    }

    /// Usage counts stand-in requests, and skew does not, as in kube-scheduler.
    #[inline]
    fn amounts(&self, amount: impl Fn(ResourceId) -> i64, stand_in: [i64; 2]) -> Amounts {
        let (cpu, memory) = (amount(ResourceId::VCORE) as f64, amount(ResourceId::MEMORY) as f64);
        let terms = [cpu + stand_in[0] as f64, memory + stand_in[1] as f64, cpu, memory];
        let mut others = Vec::new();
        self.others.iter().for_each(|(id, ..)| others.push(amount(*id) as f64));
        Amounts { terms, others }
    }

    /// YuniKorn looks at the nodes as they are, so to it every pod is empty.
    #[inline]
    pub(super) fn amounts_of(&self, state: &ClusterState, shape: &Shape) -> Amounts {
        match state.orders_as_yunikorn {
            true => Amounts::default(),
            false => self.amounts(|id| shape.size.get(id), shape.rules.stand_in),
        }
    }

    #[inline]
    pub(super) fn of_node(&self, state: &ClusterState, node: NodeId) -> Load {
        let info = state.node_info(node);
        self.of_pod(&self.amounts(|id| saturate(info.used.get(id)), info.stand_in), node)
    }

    #[inline]
    pub(super) fn of_pod(&self, amounts: &Amounts, node: NodeId) -> Load {
        amounts.load(&self.by_node[node.index()], self.others.iter().map(|it| it.1[node.index()]))
    }

    /// Bounds the pod's sides on any node, or on any of a block that has nodes. The bound is exact when
    /// those are of one size, as a pool's are.
    #[inline]
    pub(super) fn least_sides(&self, amounts: &Amounts, block: Option<usize>) -> [i64; 2] {
        let span = block.map_or(&self.all, |block| &self.by_block[block]);
        let least = amounts.load(&span.least, self.others.iter().map(|(.., least)| *least));
        let greatest = amounts.load(&span.greatest, std::iter::empty());
        [least.sides()[0], Load { skew: greatest.skew, ..least }.sides()[1]]
    }
}

impl Amounts {
    #[inline]
    fn load(&self, rates: &Terms, other_rates: impl Iterator<Item = f64>) -> Load {
        let term = |at: usize| rates[at] * self.terms[at];
        let others = other_rates.zip(&self.others);
        let usage = others.fold(term(0) + term(1), |sum, (rate, amount)| sum + rate * amount);
        let skew = ((term(2) + term(3)) as i64).clamp(-MAX_LOAD / 2, MAX_LOAD / 2);
        Load { usage: (usage as i64).clamp(-MAX_LOAD, MAX_LOAD), skew }
    }
}

fn weights(state: &ClusterState) -> Vec<(ResourceId, f64)> {
    if state.node_order.weights.is_empty() {
        return vec![(ResourceId::VCORE, 1.0), (ResourceId::MEMORY, 1.0)];
    }
    let weighted = state.node_order.weights.iter().filter(|(_, weight)| *weight > 0.0);
    weighted.filter_map(|(name, weight)| Some((state.resources.find(name)?, *weight))).collect()
}
