//! Nodes, what runs on them, and the one evaluator of where a pod may go.
//!
//! [`ClusterState`] holds the facts, and is what a snapshot shares. Everything else in [`Cluster`]
//! is derived from them on first use and then kept up to date, so an overlay starts out empty.
//!
//! | Module | Decides |
//! |---|---|
//! | `nodes` | The rules that depend on the node alone: cordon, taints, selectors |
//! | `pods` | Which pods are alike, and the books of placements, holds and trials |
//! | `peers` | Pod affinity and topology spread |
//! | `storage` | Volumes |
//! | `judge` | Whether one node takes one shape, by all of the above |
//! | `rank` | Which of the nodes that do is best |
//! | `sleep` | When a shape that fitted nowhere is worth another try |
//! | `room` | How many more pods of a shape the nodes hold, and how many they have |
//! | `explain` | Why it fitted nowhere, and what would change that |

mod anchored;
mod explain;
mod holds;
mod judge;
mod nodes;
mod obstacle;
mod peers;
mod pods;
mod rank;
mod room;
mod scan;
mod sleep;
mod state;
mod storage;
#[cfg(test)]
mod tests;
pub(crate) mod view;

use crate::ids::{NodeId, PodId, slot};
use crate::model::Name;
use crate::resource::ResourceTable;
pub(crate) use holds::Rank;
pub(crate) use room::{FreeRoom, Roll};
pub(crate) use state::ClusterState;

/// A bit per `NodeId`.
pub(crate) type NodeSet = fixedbitset::FixedBitSet;

pub(crate) fn members(set: &NodeSet) -> impl Iterator<Item = NodeId> + '_ {
    set.ones().map(|index| NodeId(index as u32))
}

/// Owned by the engine's thread. Derefs to the state that a snapshot shares.
#[derive(Default)]
pub(crate) struct Cluster {
    state: ClusterState,
    index: nodes::NodeIndex,
    classes: nodes::Classes,
    audit: nodes::TaintAudit,
    /// Absent nodes that may have nothing left on them.
    vacated: Vec<NodeId>,
    shapes: pods::ShapeIndex,
    journal: pods::Journal,
    peers: peers::Peers,
    volume_plan: storage::LastPlan,
    ranking: rank::Ranking,
    sleepers: sleep::Sleepers,
}

impl std::ops::Deref for Cluster {
    type Target = ClusterState;

    fn deref(&self) -> &ClusterState {
        &self.state
    }
}

impl Cluster {
    pub(crate) fn freeze(&mut self) -> FrozenCluster {
        FrozenCluster(self.state.clone())
    }

    pub(crate) fn coupling(&self, pod: PodId) -> Coupling<'_> {
        let rules = &self.profile_of(pod).rules;
        let needs_near = rules.affinity.first().map(|term| &term.topology_key);
        Coupling { needs_near, bars_other_nodes: !rules.anti_affinity.is_empty() }
    }

    pub(crate) fn resources_mut(&mut self) -> &mut ResourceTable {
        &mut self.state.resources
    }
}

/// How a pod's fit is tied to pods on other nodes.
pub(crate) struct Coupling<'a> {
    /// It fits only beside certain pods, in the same domain of this node label.
    pub(crate) needs_near: Option<&'a Name>,
    /// It and pods on other nodes can rule each other out.
    pub(crate) bars_other_nodes: bool,
}

/// What a snapshot shares.
#[derive(Clone)]
pub(crate) struct FrozenCluster(ClusterState);

impl std::ops::Deref for FrozenCluster {
    type Target = ClusterState;

    fn deref(&self) -> &ClusterState {
        &self.0
    }
}

impl FrozenCluster {
    /// A private copy to try things on.
    pub(crate) fn overlay(&self) -> Cluster {
        Cluster { state: self.0.clone(), peers: peers::Peers::inheriting(), ..Cluster::default() }
    }
}
