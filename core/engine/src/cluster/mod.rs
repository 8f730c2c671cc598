//! Nodes, what runs on them, and the one evaluator of where a pod may go.
//!
//! Each folder uses only those above it, and the files beside this one drive them all.
//!
//! | Folder | Holds |
//! |---|---|
//! | `state` | The facts: nodes, pods, shapes and holds |
//! | `index` | Nodes by label, by taint, and by their order and free resources |
//! | `sleepers` | The shapes that fit nowhere, and the changes that could help them |
//! | `capacity` | Bulk counts of free room and of replicas |
//! | `framework` | The contract of a filter |
//! | `explain` | The tally, diagnosis and remedies that any filter's reasons add up to |
//! | `filter` | The rules about where a pod may run |
//! | `score` | The preferences among those nodes |

mod capacity;
mod charges;
mod copies;
mod devices;
mod domains;
mod explain;
mod feasible;
mod feasible_sets;
mod filter;
mod flavor_quota;
mod framework;
mod index;
mod mirror;
mod nodes;
mod pods;
mod prefetch;
mod rank;
mod report;
mod resource_names;
mod score;
mod shapes;
mod sleepers;
mod state;
mod taint_audit;
#[cfg(test)]
mod tests;
mod trial;
pub(crate) mod view;
mod wake;
mod what_if;

pub(crate) use capacity::ReplicaIndex;
pub(crate) use devices::Accelerator;
use filter::Filters;
pub(crate) use filter::is_transient;
pub(crate) use flavor_quota::{FlavorChoice, FlavorQuota};
pub(crate) use framework::{Change, Edit, Hidden, words};
use framework::{ClusterEvent, Coupling};
pub(crate) use mirror::{Mirror, Moves};
pub(crate) use state::{ClusterState, FlavorSet, NodeSet, Rank, members};

use crate::ids::{NodeId, PodId};
use crate::model::{ObjectBody, SharedObject};
use crate::resource::ResourceTable;

/// Owned by the engine's thread. Besides the state and the filters, all is derived on first use.
#[derive(Default)]
pub(crate) struct Cluster {
    state: ClusterState,
    filters: Filters,
    index: index::NodeIndex,
    order: index::NodeOrderIndex,
    admitted: feasible_sets::StaticFeasibleSets,
    splits: domains::WholeSplits,
    images: score::ImageIndex,
    accelerators: Option<score::Accelerators>,
    shapes: shapes::ShapeIndex,
    sleepers: sleepers::Sleepers,
    journal: trial::Journal,
    flavor_quota: Option<FlavorQuota>,
    audit: taint_audit::TaintAudit,
    /// Absent nodes that may have nothing left on them.
    vacated: Vec<NodeId>,
}

/// What a snapshot shares. Making one costs what changes afterwards, not the cluster's size.
pub(crate) struct FrozenCluster {
    state: ClusterState,
    filters: Filters,
}

impl Cluster {
    pub(crate) fn freeze(&mut self) -> FrozenCluster {
        FrozenCluster { state: self.state.clone(), filters: self.filters.fork() }
    }

    pub(crate) fn resources_mut(&mut self) -> &mut ResourceTable {
        &mut self.state.resources
    }

    pub(crate) fn coupling(&self, pod: PodId) -> Coupling<'_> {
        Filters::coupling(&self.profile_of(pod).rules)
    }

    /// Takes in a namespace, or an object that some filter reads.
    pub(crate) fn update_object(&mut self, object: SharedObject) {
        let is_class = matches!(object.body, ObjectBody::DeviceClass(_));
        let is_changed = if let ObjectBody::Namespace(labels) = object.body {
            let labels = (!object.deleted).then_some(labels);
            let is_changed = self.state.namespaces.get(&object.name) != labels.as_ref();
            if is_changed {
                self.notify(ClusterEvent::NamespaceChanging(&object.name));
                self.state.namespaces = self.state.namespaces.alter(|_| labels, object.name);
            }
            is_changed
        } else {
            self.filters.store(self.index.over(&self.state), &object, &mut self.sleepers)
        };
        if is_changed && is_class {
            self.follow_classes();
        }
        self.state.layout_version += u64::from(is_changed);
        self.rekey_stale();
    }

    #[inline]
    fn notify(&mut self, event: ClusterEvent) {
        self.filters.observe(self.index.over(&self.state), event, &mut self.sleepers);
    }
}

impl FrozenCluster {
    /// Makes a private copy to try things on.
    pub(crate) fn overlay(&self) -> Cluster {
        Cluster { state: self.state.clone(), filters: self.filters.fork(), ..Cluster::default() }
    }
}

impl std::ops::Deref for Cluster {
    type Target = ClusterState;

    fn deref(&self) -> &ClusterState {
        &self.state
    }
}

impl std::ops::Deref for FrozenCluster {
    type Target = ClusterState;

    fn deref(&self) -> &ClusterState {
        &self.state
    }
}
