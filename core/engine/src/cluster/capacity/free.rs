//! Every node's free resources, in columns.

use crate::cluster::index::scan;
use crate::cluster::state::{Asker, ClusterState, NodeSet, Rank};
use crate::ids::{NodeId, ResourceId};
use crate::model::Name;
use crate::resource::Size;

/// Up to here a float's quotient has the same whole part as an integer's, and is much quicker.
const MAX_EXACT: i64 = 1 << 52;
/// Resources followed at once. Templates ask for a handful.
const MAX_COLUMNS: usize = 32;

#[derive(Default)]
pub(crate) struct FreeRoom {
    /// By name, since an overlay's ids for resources that no node has do not last.
    columns: Vec<(Name, Vec<f64>)>,
    /// By node, how many pods of the size last counted fit.
    fewest: Vec<f64>,
}

impl FreeRoom {
    pub(crate) fn load_changed(&mut self, state: &ClusterState, node: NodeId) {
        for (name, column) in &mut self.columns {
            column[node.index()] =
                state.resources.find(name).map_or(0.0, |id| free(state, node, id));
        }
    }

    /// Counts the pods of this size that these nodes hold, less what is held for other pods.
    pub(crate) fn copies(&mut self, state: &ClusterState, size: &Size, nodes: &NodeSet) -> u64 {
        self.add_columns(state, size);
        self.fewest.clear();
        self.fewest.resize(state.nodes.len(), i32::MAX.into());
        for (resource, amount) in size.iter() {
            let free = column(&self.columns, state, resource);
            scan::limit_copies(&mut self.fewest, free, amount as f64);
        }
        scan::sum_copies(&self.fewest, nodes.as_slice())
    }

    /// Gives one node's part of the last count.
    pub(crate) fn copies_on(&self, node: NodeId) -> u32 {
        self.fewest[node.index()] as u32
    }

    /// Finds the resource that ran out first on the most nodes in the last count.
    pub(crate) fn scarcest(
        &self,
        state: &ClusterState,
        size: &Size,
        nodes: &NodeSet,
    ) -> Option<ResourceId> {
        let binds_on = |&(resource, amount): &(ResourceId, i64)| {
            let free = column(&self.columns, state, resource);
            scan::count_limited(&self.fewest, free, amount as f64, nodes.as_slice())
        };
        size.iter().max_by_key(binds_on).map(|(resource, _)| resource)
    }

    fn add_columns(&mut self, state: &ClusterState, size: &Size) {
        if self.columns.len() > MAX_COLUMNS {
            self.columns.clear();
        }
        for (resource, _) in size.iter() {
            let name = state.resources.name(resource);
            if self.columns.iter().all(|(known, _)| known != name) {
                let nodes = (0..state.nodes.len() as u32).map(NodeId);
                let column = nodes.map(|node| free(state, node, resource)).collect();
                self.columns.push((name.clone(), column));
            }
        }
    }
}

fn column<'a>(columns: &'a [(Name, Vec<f64>)], state: &ClusterState, id: ResourceId) -> &'a [f64] {
    let name = state.resources.name(id);
    columns.iter().find(|(known, _)| known == name).map_or(&[], |(_, column)| column)
}

fn free(state: &ClusterState, node: NodeId, resource: ResourceId) -> f64 {
    let holders = state.holders_against(node, Asker { pod: None, rank: Rank::LAST });
    state.free_beside(node, resource, &holders).clamp(0, MAX_EXACT) as f64
}
