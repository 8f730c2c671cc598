//! Bulk counts over nodes and pods, for counting room.
//!
//! Each follows a state by what differs from the last that it saw, so that a new snapshot of a
//! busy cluster costs what changed in it.

mod free;
mod roll;

use std::sync::Arc;

use super::{Cluster, ClusterState, NodeSet, members};
use crate::ids::PodId;
use crate::resource::Size;
pub(crate) use free::FreeRoom;
pub(crate) use roll::Roll;

impl ClusterState {
    pub(crate) fn present_count(&self) -> usize {
        self.present.count_ones(..)
    }

    /// No pod has this id or a higher one.
    pub(crate) fn first_unused_pod(&self) -> PodId {
        PodId(self.pods.len() as u32)
    }

    /// How many pods of this size these nodes would hold if they were empty.
    pub(crate) fn copies_on_empty(&self, size: &Size, nodes: &NodeSet) -> u64 {
        let on = |node| {
            let allocatable = &self.node(node).allocatable;
            let copies = size.iter().map(|(resource, amount)| allocatable.get(resource) / amount);
            copies.min().map_or(u64::MAX, |copies| copies.max(0) as u64)
        };
        members(nodes).map(on).fold(0, u64::saturating_add)
    }
}

impl Cluster {
    /// Starts an overlay afresh, keeping its index of labels and taints if no node has changed.
    pub(crate) fn restart_from(&mut self, state: ClusterState) {
        let old = std::mem::replace(self, Self::from_state(state));
        // The shared set shows that both versions count the same engine's changes.
        if Arc::ptr_eq(&old.present, &self.present) && old.layout_version == self.layout_version {
            self.index = old.index;
        }
    }

    /// The nodes that the pod's selectors and tolerations admit.
    pub(crate) fn admitted(&mut self, pod: PodId) -> &NodeSet {
        let shape = self.shape_of(pod);
        &self.classes.of(&self.state, &mut self.index, shape).admitted.nodes
    }
}
