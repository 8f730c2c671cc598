//! Which nodes take a pod.

use super::Cluster;
use super::filter::Checks;
use super::framework::ClusterEvent;
use super::index::Key;
use super::state::{Holds, NodeSet, keep};
use crate::ids::{NodeId, PodId, ShapeId};
use crate::resource::Size;

impl Cluster {
    /// Whether the node passes every filter, holds included.
    pub(crate) fn fits(&mut self, pod: PodId, node: NodeId) -> bool {
        self.flavors_allow(pod, node)
            && self.checks(self.state.shape_of(pod), Holds::Except(pod)).fits(node)
    }

    /// Finds the nodes that the rules about the node alone admit.
    pub(crate) fn admitted(&mut self, pod: PodId) -> &NodeSet {
        &self.admitted.of(self.index.over(&self.state), self.state.shape_of(pod)).nodes
    }

    /// Whether some admitted node has the pod's resources free, whatever holds and other rules say.
    pub(crate) fn has_node_with_room(&mut self, pod: PodId) -> bool {
        let Self { state, index, admitted, order, .. } = self;
        let id = state.shape_of(pod);
        let (query, mask) =
            (order.query(state, state.shape(id)), admitted.of(index.over(state), id));
        order.least_cost(&query, (mask, None), Key::MAX, &|_| true).is_some()
    }

    /// Whether all nodes together have this much free, flavors aside.
    pub(crate) fn is_free_in_total(&mut self, size: &Size) -> bool {
        self.order.prepare(&self.state, size);
        let is_flavor = |resource| self.flavors().iter().any(|it| it.id == resource);
        size.iter().filter(|(resource, _)| !is_flavor(*resource)).all(|(resource, mut left)| {
            let free = self.order.free(resource);
            self.nodes().any(|node| {
                left -= free[node.index()].max(0);
                left <= 0
            })
        })
    }

    /// Whether the pod needs a free volume, and no node has one that is large enough.
    pub(crate) fn lacks_free_volume(&mut self, pod: PodId) -> bool {
        self.filters.volumes.are_exhausted(self.index.over(&self.state), self.state.shape_of(pod))
    }

    /// Finds the present nodes that could take the pod if every other pod left them.
    pub(crate) fn candidates(&mut self, pod: PodId) -> NodeSet {
        let mut nodes = self.admitted(pod).clone();
        let size = self.state.size_of(pod);
        self.order.prepare(&self.state, size);
        for (resource, amount) in size.iter() {
            nodes.difference_with(&self.order.smaller_than(&self.state, resource, amount));
        }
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
}
