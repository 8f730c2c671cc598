//! Which of the nodes that take a pod is best: the most points from preferences, then the node order.

mod order;
mod search;
mod stranding;

use std::cmp::Reverse;
use std::sync::Arc;

use super::judge::{Holds, Judge};
use super::nodes::{Class, Mask};
use super::{Cluster, NodeSet};
use crate::config::NodeOrder;
use crate::ids::{NodeId, PodId, ShapeId};
pub(super) use order::Ranking;
use stranding::Stranding;

/// Narrows `within`, where `None` is every node.
fn narrow(within: &mut Option<NodeSet>, bound: NodeSet) {
    match within {
        Some(within) => within.intersect_with(&bound),
        None => *within = Some(bound),
    }
}

impl Cluster {
    pub(crate) fn set_node_order(&mut self, order: &NodeOrder) {
        if *self.state.order != *order {
            self.state.order = Arc::new(order.clone());
            self.ranking.invalidate();
        }
    }

    /// The best node that passes every filter, holds included; among `within` if given.
    pub(crate) fn choose(&mut self, pod: PodId, within: Option<&NodeSet>) -> Option<NodeId> {
        self.best_node(self.state.shape_of(pod), Holds::Except(pod), within)
    }

    pub(super) fn best_node(
        &mut self,
        id: ShapeId,
        holds: Holds,
        within: Option<&NodeSet>,
    ) -> Option<NodeId> {
        self.prepare(id);
        let Self { state, index, classes, peers, volume_plan, ranking, .. } = self;
        let shape = state.shape(id);
        ranking.prepare(state, &shape.size);
        let class = classes.of(state, index, id);

        let mut within = within.cloned();
        if shape.has_volumes() {
            let bounds = volume_plan.of(state, shape).bounds(state, index);
            bounds.into_iter().for_each(|bound| narrow(&mut within, bound));
        }
        let judge = Judge::new(state, index, peers, volume_plan, id, holds);
        judge.peers.bounds(state).for_each(|bound| narrow(&mut within, bound));
        let stranding = Stranding::of(state, &shape.size);
        if !judge.peers.prefer_nothing() || stranding.matters() {
            return most_preferred(ranking, class, &judge, &stranding, within);
        }
        let plain = judge.is_plain();
        let accepts = |node| plain || judge.passes_the_rest(node);
        tiers(class)
            .find_map(|(_, tier)| ranking.first(&shape.size, tier, within.as_ref(), &accepts))
    }
}

fn tiers(class: &Class) -> impl Iterator<Item = (i64, &Mask)> {
    let only = class.tiers.is_empty().then_some((0, &class.admitted));
    class.tiers.iter().map(|(points, tier)| (*points, tier)).chain(only)
}

/// For a pod whose ranking of the nodes depends on what it would strand, or on where other pods are.
fn most_preferred(
    ranking: &mut Ranking,
    class: &Class,
    judge: &Judge,
    stranding: &Stranding,
    within: Option<NodeSet>,
) -> Option<NodeId> {
    let size = &judge.shape.size;
    // Usually some node meets every preference, and the search finds it without scoring the rest.
    let (ideal, bounds) = judge.peers.ideal(judge.state);
    let mut promising = within.clone();
    bounds.into_iter().for_each(|bound| narrow(&mut promising, bound));
    let is_ideal = |node| {
        judge.peers.points(node) == ideal && stranding.on(node) == 0 && judge.passes_the_rest(node)
    };
    let (_, top) = tiers(class).next()?;
    if let Some(node) = ranking.first(size, top, promising.as_ref(), &is_ideal) {
        return Some(node);
    }
    let mut best = None;
    for (points, tier) in tiers(class) {
        for node in ranking.with_room(size, &tier.nodes, within.as_ref()) {
            let points = points.saturating_add(judge.peers.points(node));
            let rank = (Reverse(points), stranding.on(node), ranking.key(node));
            if best.is_none_or(|(best, _)| rank < best) && judge.passes_the_rest(node) {
                best = Some((rank, node));
            }
        }
    }
    best.map(|(_, node)| node)
}
