//! Fetches the records of pods and nodes that are about to be needed.

use super::Cluster;
use crate::ids::{NodeId, PodId};
use crate::model::Profile;
use crate::prefetch::{prefetch, prefetch_line};

impl Cluster {
    #[inline]
    pub(crate) fn prefetch_pod(&self, pod: PodId) {
        self.state.pods.prefetch(pod.index());
    }

    /// Fetches what adding pods of these profiles reads.
    pub(crate) fn prefetch_profiles<'a>(&self, all: impl Iterator<Item = &'a Profile> + Clone) {
        self.filters.devices.prefetch(all);
    }

    /// Fetches what lies so many pointers from the pod, on the way to its claims for devices.
    #[inline]
    pub(crate) fn prefetch_claims(&self, pod: Option<PodId>, depth: usize) {
        if let Some(pod) = pod {
            self.filters.devices.prefetch_claims(pod, self.profile_of(pod), depth);
        }
    }

    /// Fetches what an event about the pod names: its profile and its node.
    #[inline]
    pub(crate) fn prefetch_names(&self, pod: PodId) {
        prefetch(&**self.profile_of(pod));
        self.node_of(pod).into_iter().for_each(|node| prefetch(self.node_name(node)));
    }

    /// Fetches what changes when a pod comes to the node or leaves it.
    #[inline]
    pub(crate) fn prefetch_load(&self, node: NodeId) {
        let info = &self.state.node_infos[node.index()];
        prefetch_line(info.heap_ptr());
        prefetch(&**info);
        self.order.prefetch(node);
    }

    /// Fetches what lies one pointer beyond `prefetch_names` and `prefetch_load`.
    #[inline]
    pub(crate) fn prefetch_neighbours(&self, pod: PodId) {
        prefetch(&self.profile_of(pod).rules.claims);
        prefetch(&self.pod_shape(pod).size);
        self.node_of(pod).into_iter().for_each(|node| self.prefetch_pods_on(node));
    }

    /// Fetches the node that is first in the order, which the next pod is likely to get.
    #[inline]
    pub(crate) fn prefetch_leader(&self) -> Option<NodeId> {
        let node = self.order.leader()?;
        self.prefetch_load(node);
        prefetch(self.node_name(node));
        prefetch(self.node_uid(node));
        Some(node)
    }

    /// Fetches all that checking a pod against the node reads.
    #[inline]
    pub(crate) fn prefetch_node(&self, node: NodeId) {
        prefetch(self.state.node(node));
        self.prefetch_load(node);
    }

    #[inline]
    pub(crate) fn prefetch_pods_on(&self, node: NodeId) {
        let pods = self.pods_on(node);
        pods.first().into_iter().chain(pods.last()).for_each(prefetch);
    }
}
