//! The `fragmentation` order: how many GPUs a pod would leave without the CPU or memory to use them.

use smallvec::SmallVec;

use crate::cluster::state::ClusterState;
use crate::config::NodePolicy;
use crate::ids::{NodeId, ResourceId};
use crate::resource::Size;

/// Amounts are in thousandths of a GPU.
const STEPS_PER_GPU: i128 = 1000;

pub(crate) struct Stranding<'a> {
    state: &'a ClusterState,
    size: &'a Size,
    /// Empty under any other order.
    gpus: SmallVec<[ResourceId; 2]>,
}

impl<'a> Stranding<'a> {
    pub(crate) fn of(state: &'a ClusterState, size: &'a Size) -> Self {
        let mut gpus = SmallVec::new();
        if state.node_order.policy == NodePolicy::Fragmentation {
            let resources = state.capacity.iter().map(|(resource, _)| resource);
            gpus.extend(resources.filter(|id| state.resources.name(*id).ends_with("gpu")));
        }
        Self { state, size, gpus }
    }

    pub(crate) fn matters(&self) -> bool {
        !self.gpus.is_empty()
    }

    /// What the pod would strand beyond what is stranded already. Each GPU is taken to need an equal
    /// part of its node's CPU and memory.
    pub(crate) fn on(&self, node: NodeId) -> i128 {
        if !self.matters() {
            return 0;
        }
        let (allocatable, used) =
            (&self.state.node(node).allocatable, &self.state.node_info(node).used);
        let newly_stranded = |gpu: &ResourceId| {
            let steps = i128::from(allocatable.get(*gpu)) * STEPS_PER_GPU;
            // The GPUs that a resource's free amount is enough for: before the pod, and after it.
            let enough_for = |resource| {
                let total = i128::from(allocatable.get(resource));
                let free = total - used.get(resource);
                [free, free - i128::from(self.size.get(resource))].map(|free| {
                    free.max(0).saturating_mul(steps).checked_div(total).unwrap_or(steps)
                })
            };
            let [gpus, cpu, memory] = [*gpu, ResourceId::VCORE, ResourceId::MEMORY].map(enough_for);
            let [before, after] = [0, 1].map(|at| (gpus[at] - cpu[at].min(memory[at])).max(0));
            (after - before).max(0)
        };
        self.gpus.iter().filter(|gpu| allocatable.get(**gpu) > 0).map(newly_stranded).sum()
    }
}
