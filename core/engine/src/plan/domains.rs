//! The one search over topology domains, for placing, preempting and explaining.

use super::{Placements, Planner};
use crate::ids::{NodeId, PodId};
use crate::workloads::Request;

/// Which domains are tried first, by their free room.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DomainOrder {
    Tightest,
    Roomiest,
}

impl Planner<'_> {
    /// Runs `attempt` on the nodes of each domain that the request may use, until `enough` succeed.
    /// It gets `None`, for all nodes, if there is no topology, or a preferred one that always failed.
    pub(super) fn search_domains<T>(
        &mut self,
        request: &Request,
        order: DomainOrder,
        enough: usize,
        mut attempt: impl FnMut(&mut Self, Option<&[NodeId]>) -> Option<T>,
    ) -> Vec<T> {
        let mut found = Vec::new();
        if let Some(topology) = &request.topology {
            let domains = self.domains(request, &topology.key, order);
            found.extend(domains.iter().filter_map(|it| attempt(self, Some(it))).take(enough));
        }
        if found.is_empty() && request.topology.as_ref().is_none_or(|it| it.preferred) {
            found.extend(attempt(self, None));
        }
        found
    }

    /// Whether these nodes, chosen earlier, are still in one domain that the request may use.
    pub(super) fn keeps_to_domain(&self, request: &Request, placements: &Placements) -> bool {
        let Some(topology) = request.topology.as_ref().filter(|it| !it.preferred) else {
            return true;
        };
        let value = |node| self.cluster.node_view(node).labels.get(&topology.key).cloned();
        let first = request.domain.clone().or_else(|| value(placements.first()?.1));
        first.is_some() && placements.iter().all(|(_, node)| value(*node) == first)
    }

    fn domains(&mut self, request: &Request, key: &str, order: DomainOrder) -> Vec<Vec<NodeId>> {
        let largest = request.members[0];
        let usable = self.cluster.candidates(largest);
        let mut domains = self.cluster.domains(key);
        domains.retain(|(value, _)| request.domain.as_ref().is_none_or(|settled| settled == value));
        self.work += usable.len();
        domains.sort_by_cached_key(|(_, nodes)| {
            let usable = nodes.iter().filter(|node| usable.contains(node.index()));
            usable.map(|node| i128::from(self.copies_that_fit(largest, *node))).sum::<i128>()
        });
        if order == DomainOrder::Roomiest {
            domains.reverse();
        }
        domains.into_iter().map(|(_, nodes)| nodes).collect()
    }

    fn copies_that_fit(&self, pod: PodId, node: NodeId) -> i64 {
        let size = self.cluster.size_of(pod).iter();
        let copies = size.map(|(resource, amount)| self.cluster.free(node, resource) / amount);
        copies.min().unwrap_or(0).max(0)
    }
}
