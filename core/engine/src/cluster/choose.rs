//! Which nodes take a pod, and which is best: the most points from preferences, then the node order.

use std::sync::Arc;

use super::Cluster;
use super::filter::Checks;
use super::framework::ClusterEvent;
use super::score::{self, Stranding};
use super::state::{Holds, NodeSet, keep, members};
use crate::config::NodeOrder;
use crate::ids::{NodeId, PodId, ShapeId};

impl Cluster {
    pub(crate) fn set_node_order(&mut self, order: &NodeOrder) {
        if *self.state.node_order != *order {
            self.state.node_order = Arc::new(order.clone());
            self.order.invalidate();
        }
    }

    /// Finds the best node that passes every filter, holds included; among `within` if given.
    pub(crate) fn choose(&mut self, pod: PodId, within: Option<&NodeSet>) -> Option<NodeId> {
        let allowed = self.within_flavors(pod, within);
        self.best_node(self.state.shape_of(pod), Holds::Except(pod), allowed.as_ref().or(within))
    }

    /// Whether the node passes every filter, holds included.
    pub(crate) fn fits(&mut self, pod: PodId, node: NodeId) -> bool {
        self.flavors_allow(pod, node)
            && self.checks(self.state.shape_of(pod), Holds::Except(pod)).fits(node)
    }

    /// Finds the nodes that the rules about the node alone admit.
    pub(crate) fn admitted(&mut self, pod: PodId) -> &NodeSet {
        &self.admitted.of(self.index.over(&self.state), self.state.shape_of(pod)).nodes
    }

    /// Finds the present nodes that could take the pod if every other pod left them.
    pub(crate) fn candidates(&mut self, pod: PodId) -> NodeSet {
        let mut nodes = self.admitted(pod).clone();
        self.checks(self.state.shape_of(pod), Holds::Ignored).keep_candidates(&mut nodes);
        self.within_flavors(pod, Some(&nodes)).unwrap_or(nodes)
    }

    /// Names the rules besides free resources that decide the fit among the admitted nodes.
    pub(crate) fn other_rules(&mut self, pod: PodId) -> Vec<&'static str> {
        self.checks(self.state.shape_of(pod), Holds::Ignored).unindexed().collect()
    }

    /// Finds every node that takes the shape.
    pub(super) fn feasible(&mut self, id: ShapeId, holds: Holds) -> NodeSet {
        let size = &self.state.shape(id).size;
        self.order.prepare(&self.state, size);
        let mut nodes = self.admitted.of(self.index.over(&self.state), id).nodes.clone();
        self.order.keep_with_room(size, &mut nodes);
        let checks = self.checks(id, holds);
        if !checks.is_indexed() {
            keep(&mut nodes, |node| checks.passes_dynamic(node));
        }
        nodes
    }

    pub(super) fn checks(&mut self, shape: ShapeId, holds: Holds) -> Checks<'_> {
        self.shed_topologies();
        self.filters.prepare(self.index.over(&self.state), shape, holds)
    }

    /// Keeps the index within its bound. Call it before the filters are prepared.
    pub(super) fn shed_topologies(&mut self) {
        if self.index.shed() {
            self.notify(ClusterEvent::TopologiesDropped);
        }
    }

    pub(super) fn best_node(
        &mut self,
        id: ShapeId,
        holds: Holds,
        within: Option<&NodeSet>,
    ) -> Option<NodeId> {
        self.shed_topologies();
        let Self { state, index, admitted, filters, order, .. } = self;
        let (cx, size) = (index.over(state), &state.shape(id).size);
        order.prepare(state, size);
        let (admitted, tiers) = (admitted.of(cx, id), score::tiers(cx, filters, id));
        let checks = filters.prepare(cx, id, holds);
        let mut within = within.cloned();
        checks.bounds(|bound| narrow(&mut within, bound));

        let (is_indexed, stranding) = (checks.is_indexed(), Stranding::of(state, size));
        let accepts = |node| is_indexed || checks.passes_dynamic(node);
        let mut best_within = |within: Option<&NodeSet>| {
            let is_ideal = |node| stranding.on(node) == 0 && accepts(node);
            let first = order.first(size, admitted, within, &is_ideal);
            if first.is_some() || !stranding.matters() {
                return first;
            }
            let mut nodes =
                within.map_or_else(|| admitted.nodes.clone(), |it| it & &admitted.nodes);
            order.keep_with_room(size, &mut nodes);
            let nodes = members(&nodes).filter(|node| accepts(*node));
            nodes.min_by_key(|node| (stranding.on(*node), order.key(*node)))
        };
        if tiers.is_empty() {
            return best_within(within.as_ref());
        }
        tiers.into_iter().find_map(|mut tier| {
            within.iter().for_each(|within| tier.intersect_with(within));
            best_within(Some(&tier))
        })
    }
}

/// Narrows `within`, where `None` is every node.
fn narrow(within: &mut Option<NodeSet>, bound: NodeSet) {
    match within {
        Some(within) => within.intersect_with(&bound),
        None => *within = Some(bound),
    }
}
