//! How used a node is, and how unevenly: what the node order compares.
//!
//! A node's cost for a pod is its usage plus its imbalance once the pod is there. That is the larger
//! of two sums, usage plus skew and usage less skew, and each of those is the node's part plus the
//! pod's. So a tree of the nodes' parts bounds the cost for any pod.

use smallvec::SmallVec;

use crate::cluster::state::{ClusterState, Shape};
use crate::config::NodePolicy;
use crate::ids::{NodeId, ResourceId};
use crate::resource::saturate;

/// The usage of a full node. One step is 16 bytes in 256 GiB.
pub(crate) const FULL: i64 = 1 << 34;
/// A node that is overcommitted more than this counts as that.
const MAX_LOAD: i64 = 4 * FULL;

/// Usage is negative under an order that packs. Skew is CPU's share less memory's, weighed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) usage: i64,
    pub(crate) skew: i64,
}

impl Load {
    pub(super) fn sides(self) -> [i64; 2] {
        [self.usage + self.skew, self.usage - self.skew]
    }
}

/// What a unit of each resource adds to a node's load.
#[derive(Default)]
pub(super) struct Rates {
    weights: Vec<(ResourceId, f64)>,
    /// By node: for usage, one for each weight; then for skew, CPU's and memory's.
    by_node: Vec<f64>,
    /// The least and the greatest of each rate.
    least: Vec<f64>,
    greatest: Vec<f64>,
}

/// A pod's amounts, in the order of the rates.
pub(super) type Amounts = SmallVec<[f64; 4]>;

impl Rates {
    pub(super) fn new(state: &ClusterState) -> Self {
        let weights = weights(state);
        let width = weights.len() + 2;
        let (least, greatest) = (vec![f64::MAX; width], vec![f64::MIN; width]);
        let by_node = vec![0.0; state.present.len() * width];
        let mut rates = Self { weights, by_node, least, greatest };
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
        let total: f64 = self.weights.iter().filter(|it| has(it.0)).map(|it| it.1).sum();
        let usage = (self.weights.iter())
            .map(|&(id, weight)| if has(id) { sign * weight / total * per_unit(id) } else { 0.0 });
        let is_balanced =
            !state.orders_as_yunikorn && has(ResourceId::VCORE) && has(ResourceId::MEMORY);
        let skew = [(ResourceId::VCORE, 0.5), (ResourceId::MEMORY, -0.5)]
            .map(|(id, half)| if is_balanced { balance * half * per_unit(id) } else { 0.0 });
        for (position, rate) in usage.chain(skew).enumerate() {
            self.by_node[node.index() * self.least.len() + position] = rate;
            self.least[position] = self.least[position].min(rate);
            self.greatest[position] = self.greatest[position].max(rate);
        }
    }

    /// Usage counts stand-in requests, and skew does not, as in kube-scheduler.
    fn amounts(
        &self,
        amount: impl Fn(ResourceId) -> i64,
        stand_in: [i64; 2],
    ) -> impl Iterator<Item = f64> {
        let skew = [ResourceId::VCORE, ResourceId::MEMORY].map(|id| amount(id) as f64);
        let usage = self.weights.iter().map(move |&(id, _)| {
            amount(id) as f64 + stand_in.get(id.index()).map_or(0.0, |it| *it as f64)
        });
        usage.chain(skew)
    }

    /// YuniKorn looks at the nodes as they are, so to it every pod is empty.
    pub(super) fn amounts_of(&self, state: &ClusterState, shape: &Shape) -> Amounts {
        match state.orders_as_yunikorn {
            true => Amounts::new(),
            false => self.amounts(|id| shape.size.get(id), shape.rules.stand_in).collect(),
        }
    }

    pub(super) fn of_node(&self, state: &ClusterState, node: NodeId) -> Load {
        let info = state.node_info(node);
        load(self.on(node), self.amounts(|id| saturate(info.used.get(id)), info.stand_in))
    }

    pub(super) fn of_pod(&self, amounts: &Amounts, node: NodeId) -> Load {
        load(self.on(node), amounts.iter().copied())
    }

    /// Bounds the pod's sides on any node. The bound is exact when the nodes are of one size.
    pub(super) fn least_sides(&self, amounts: &Amounts) -> [i64; 2] {
        let [least, greatest] =
            [&self.least, &self.greatest].map(|it| load(it, amounts.iter().copied()));
        [least.usage + least.skew, least.usage - greatest.skew]
    }

    fn on(&self, node: NodeId) -> &[f64] {
        &self.by_node[node.index() * self.least.len()..][..self.least.len()]
    }
}

#[inline]
fn load(rates: &[f64], amounts: impl Iterator<Item = f64>) -> Load {
    let (mut usage, mut skew) = (0.0, 0.0);
    for (position, (rate, amount)) in rates.iter().zip(amounts).enumerate() {
        *if position + 2 < rates.len() { &mut usage } else { &mut skew } += rate * amount;
    }
    let usage = (usage as i64).clamp(-MAX_LOAD, MAX_LOAD);
    Load { usage, skew: (skew as i64).clamp(-MAX_LOAD / 2, MAX_LOAD / 2) }
}

fn weights(state: &ClusterState) -> Vec<(ResourceId, f64)> {
    if state.node_order.weights.is_empty() {
        return vec![(ResourceId::VCORE, 1.0), (ResourceId::MEMORY, 1.0)];
    }
    let weighted = state.node_order.weights.iter().filter(|(_, weight)| *weight > 0.0);
    weighted.filter_map(|(name, weight)| Some((state.resources.find(name)?, *weight))).collect()
}
