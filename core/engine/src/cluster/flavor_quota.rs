//! Keeps the pods of one plan off the nodes whose flavors their queue may not use.

use rustc_hash::FxHashSet;

use super::Cluster;
use super::state::{ClusterState, Flavor, FlavorSet, NodeSet};
use crate::config::FlavorConfig;
use crate::ids::{NodeId, PodId};

/// While one is set, `choose`, `fits` and `candidates` obey it.
pub(crate) enum FlavorQuota {
    /// Only nodes that have exactly these flavors of what a pod asks for.
    Only(FlavorSet),
    Left(Allowance),
}

pub(crate) struct Allowance {
    /// Of each flavor, less what has been placed since.
    left: Vec<i64>,
    /// The pods that have been placed since, or taken off a node. Only the former count.
    placed: FxHashSet<PodId>,
    lifted: FxHashSet<PodId>,
}

impl FlavorQuota {
    /// Allows as much of each flavor as `left` says. `None` if that bounds none of them.
    pub(crate) fn of(flavors: &[Flavor], left: impl FnMut(&Flavor) -> Option<i64>) -> Option<Self> {
        let left = Vec::from_iter(flavors.iter().map(left).map(|it| it.unwrap_or(i64::MAX)));
        let (placed, lifted) = Default::default();
        left.iter().any(|it| *it < i64::MAX).then_some(Self::Left(Allowance {
            left,
            placed,
            lifted,
        }))
    }

    /// Notes that a pod has come to a node, or has left it.
    #[cold]
    pub(super) fn note(&mut self, state: &ClusterState, pod: PodId, node: NodeId, has_come: bool) {
        let Self::Left(Allowance { left, placed, lifted }) = self else { return };
        let counts = match has_come {
            true => !lifted.remove(&pod) && placed.insert(pod),
            false => placed.remove(&pod) || !lifted.insert(pod),
        };
        for (flavor, left) in state.flavors().iter().zip(left) {
            if counts && *left < i64::MAX && flavor.nodes.contains(node.index()) {
                let amount = state.size_of(pod).get(flavor.resource);
                *left = left.saturating_add(if has_come { -amount } else { amount });
            }
        }
    }

    /// Lists the flavors whose nodes the pod must keep to (true), or keep off (false).
    fn rules<'a>(
        &'a self,
        state: &'a ClusterState,
        pod: PodId,
    ) -> impl Iterator<Item = (&'a NodeSet, bool)> {
        state.flavors().iter().enumerate().filter_map(move |(position, flavor)| {
            let amount = Some(state.size_of(pod).get(flavor.resource)).filter(|it| *it > 0)?;
            match self {
                Self::Only(flavors) => Some((&flavor.nodes, flavors.contains(position))),
                Self::Left(it) => (it.left[position] < amount).then_some((&flavor.nodes, false)),
            }
        })
    }
}

impl Cluster {
    pub(crate) fn set_flavors(&mut self, flavors: &[FlavorConfig]) {
        self.state.define_flavors(flavors);
    }

    /// Puts a quota in force, and returns the one that was.
    pub(crate) fn set_flavor_quota(&mut self, quota: Option<FlavorQuota>) -> Option<FlavorQuota> {
        std::mem::replace(&mut self.flavor_quota, quota)
    }

    pub(super) fn flavors_allow(&self, pod: PodId, node: NodeId) -> bool {
        self.flavor_quota.as_ref().is_none_or(|quota| {
            quota.rules(&self.state, pod).all(|(nodes, must)| nodes.contains(node.index()) == must)
        })
    }

    /// Narrows `within`, where `None` is every node. `None` if no quota is in force.
    #[inline]
    pub(super) fn within_flavors(&self, pod: PodId, within: Option<&NodeSet>) -> Option<NodeSet> {
        let quota = self.flavor_quota.as_ref()?;
        let mut allowed = within.cloned().unwrap_or_else(|| self.state.all_nodes());
        quota.rules(&self.state, pod).for_each(|(nodes, must)| match must {
            true => allowed.intersect_with(nodes),
            false => allowed.difference_with(nodes),
        });
        Some(allowed)
    }
}
