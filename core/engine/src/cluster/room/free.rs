//! Every node's free resources, in columns that the compiler vectorises.

use std::sync::Arc;

use crate::cluster::state::{Load, Node};
use crate::cluster::{ClusterState, NodeSet};
use crate::cow::{CowVec, Shared};
use crate::ids::{NodeId, ResourceId};
use crate::model::Name;
use crate::resource::Size;

/// Up to here a float's quotient has the same whole part as an integer's, and is much quicker.
const MAX_EXACT: i128 = 1 << 52;
/// Resources followed at once. Templates ask for a handful.
const MAX_COLUMNS: usize = 32;

#[derive(Default)]
pub(crate) struct FreeRoom {
    /// By name, since an overlay's ids for resources that no node has do not last.
    columns: Vec<(Name, Vec<f64>)>,
    nodes: CowVec<Arc<Node>>,
    loads: CowVec<Shared<Load>>,
    fewest: Vec<f64>,
}

impl FreeRoom {
    /// How many pods of this size these nodes hold, less what is held for other pods.
    pub(crate) fn copies(&mut self, state: &ClusterState, size: &Size, nodes: &NodeSet) -> u64 {
        self.follow(state, size);
        self.fewest.clear();
        self.fewest.resize(state.nodes.len(), u32::MAX.into());
        for (resource, amount) in size.iter() {
            let amount = amount as f64;
            for (fewest, free) in self.fewest.iter_mut().zip(column(&self.columns, state, resource))
            {
                let copies = free / amount;
                *fewest = if copies < *fewest { copies } else { *fewest };
            }
        }
        nodes.ones().map(|node| u64::from(self.fewest[node] as u32)).sum()
    }

    /// After [`Self::copies`]: the resource that runs out first on the most nodes.
    pub(crate) fn scarcest(
        &self,
        state: &ClusterState,
        size: &Size,
        nodes: &NodeSet,
    ) -> Option<ResourceId> {
        let binds_on = |&(resource, amount): &(ResourceId, i64)| {
            let free = column(&self.columns, state, resource);
            nodes.ones().filter(|node| free[*node] / amount as f64 <= self.fewest[*node]).count()
        };
        size.iter().max_by_key(binds_on).map(|(resource, _)| resource)
    }

    fn follow(&mut self, state: &ClusterState, size: &Size) {
        if self.columns.len() > MAX_COLUMNS {
            self.columns.clear();
        }
        let differs = |node: &usize| {
            let same_node = self.nodes.get(*node).zip(state.nodes.get(*node));
            let same_load = self.loads.get(*node).zip(state.loads.get(*node));
            *node < state.nodes.len()
                && !(same_node.is_some_and(|(old, new)| Arc::ptr_eq(old, new))
                    && same_load.is_some_and(|(old, new)| Shared::ptr_eq(old, new)))
        };
        let unshared = state.nodes.unshared(&self.nodes).chain(state.loads.unshared(&self.loads));
        let changed: Vec<usize> = unshared.filter(differs).collect();
        for (name, column) in &mut self.columns {
            column.resize(state.nodes.len(), 0.0);
            let resource = state.resources.find(name);
            changed.iter().for_each(|node| column[*node] = free(state, *node, resource));
        }
        if !changed.is_empty() || self.nodes.len() != state.nodes.len() {
            (self.nodes, self.loads) = (state.nodes.clone(), state.loads.clone());
        }
        for (resource, _) in size.iter() {
            let name = state.resources.name(resource);
            if self.columns.iter().all(|(known, _)| known != name) {
                let column = (0..state.nodes.len()).map(|node| free(state, node, Some(resource)));
                self.columns.push((name.clone(), column.collect()));
            }
        }
    }
}

fn column<'a>(columns: &'a [(Name, Vec<f64>)], state: &ClusterState, id: ResourceId) -> &'a [f64] {
    let name = state.resources.name(id);
    columns.iter().find(|(known, _)| known == name).map_or(&[], |(_, column)| column)
}

fn free(state: &ClusterState, node: usize, resource: Option<ResourceId>) -> f64 {
    let Some(resource) = resource else { return 0.0 };
    let node = NodeId(node as u32);
    let held = state.holds_on(node).iter().map(|pod| i128::from(state.size_of(*pod).get(resource)));
    (i128::from(state.free(node, resource)) - held.sum::<i128>()).clamp(0, MAX_EXACT) as i64 as f64
}
