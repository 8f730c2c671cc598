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

use crate::cow::slot;
use crate::ids::NodeId;
use crate::resource::ResourceTable;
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
    /// A private overlay on a snapshot, for what-if and for counting room.
    pub(crate) fn from_state(state: ClusterState) -> Self {
        Self { state, peers: peers::Peers::inheriting(), ..Self::default() }
    }

    pub(crate) fn freeze(&mut self) -> ClusterState {
        self.state.clone()
    }

    pub(crate) fn resources_mut(&mut self) -> &mut ResourceTable {
        &mut self.state.resources
    }
}
