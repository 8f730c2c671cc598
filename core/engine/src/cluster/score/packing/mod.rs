//! Packing accelerators so as to strand the least.
//!
//! A free accelerator is stranded, for pods of one size, if the node lacks the CPU, the memory or the
//! other free accelerators that such a pod needs with it. A node's fragmentation is that number,
//! averaged over the sizes that the cluster's pods have now. A pod goes where it rises least. The idea
//! is that of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023).

mod demand;
mod groups;
mod units;

use std::sync::Arc;

use demand::Demand;
use groups::{Group, Groups};
use smallvec::SmallVec;

use crate::cluster::filter::devices::Prospects;
use crate::cluster::index::Carriers;
use crate::cluster::state::{ClusterState, NodeSet, Shape, keep};
use crate::config::NodePolicy;
use crate::ids::{NodeId, ResourceId};
use crate::resource::Size;

/// CPU, memory, and then each accelerator.
type Amounts = SmallVec<[i64; 4]>;
const FIRST_ACCELERATOR: usize = 2;

/// Stranding is counted in thousandths of an accelerator.
const STEPS: i128 = 1000;
/// The sizes that have been seen weigh this much together.
const SEEN_WEIGHT: i128 = 1024;
/// Two more stand for work that has not been seen yet: a pod that needs one accelerator and its even
/// part of the node, and one that needs the whole node.
const EVEN_WEIGHT: i128 = SEEN_WEIGHT / 8;
const WHOLE_WEIGHT: i128 = SEEN_WEIGHT / 16;

/// The cluster's accelerators, for as long as no node comes, goes or changes in size.
pub(crate) struct Accelerators {
    /// In the order of [`Amounts`].
    resources: Vec<ResourceId>,
    /// Those that have any.
    pub(crate) nodes: NodeSet,
    /// Those whose accelerators are claimed as devices.
    pub(crate) with_devices: Arc<NodeSet>,
    /// Built when a pod is first packed.
    packing: Option<(Groups, Demand)>,
}

/// How good a node is to pack a pod on. Less is better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stranding {
    rise: i128,
    /// Of equals, the tightest fit wins: by accelerators, then CPU, then memory.
    free: [i64; 3],
}

impl Stranding {
    /// Gives the rise in fragmentation, in accelerators. It falls if the pod uses stranded ones.
    pub(crate) fn accelerators(self) -> f64 {
        self.rise as f64 / (STEPS * SEEN_WEIGHT) as f64
    }
}

impl Accelerators {
    pub(crate) fn of(state: &ClusterState, with_devices: &Arc<NodeSet>) -> Self {
        let cares =
            matches!(state.node_order.policy(), NodePolicy::Auto | NodePolicy::Fragmentation);
        let accelerators = state.accelerators();
        let mut nodes = NodeSet::new();
        if cares && !(accelerators.is_empty() && with_devices.is_clear()) {
            nodes = state.all_nodes();
            keep(&mut nodes, |node| accelerators.iter().any(|it| state.listed(node, *it) > 0));
            nodes.union_with(with_devices);
        }
        let resources = [ResourceId::VCORE, ResourceId::MEMORY].into_iter().chain(accelerators);
        Self {
            resources: resources.collect(),
            nodes,
            with_devices: with_devices.clone(),
            packing: None,
        }
    }

    /// Whether there are some, and the node order takes care of them.
    pub(crate) fn matter(&self) -> bool {
        !self.nodes.is_empty()
    }

    #[inline]
    pub(crate) fn are_in(&self, size: &Size) -> bool {
        self.resources[FIRST_ACCELERATOR..].iter().any(|it| size.get(*it) > 0)
    }

    /// Counts a pod that has come, or with -1 one that has gone.
    #[inline]
    pub(crate) fn count(&mut self, size: &Size, pods: i64) {
        if self.are_in(size)
            && let Some((groups, demand)) = &mut self.packing
        {
            demand.count(amounts(&self.resources, size), pods, groups);
        }
    }

    #[inline]
    pub(crate) fn load_changed(&mut self, node: NodeId) {
        if let Some((groups, _)) =
            self.packing.as_mut().filter(|_| self.nodes.contains(node.index()))
        {
            groups.touch(node);
        }
    }

    /// Lists the groups of alike nodes that have room and meet `nodes`, best first. Each says whether
    /// it was measured by its devices. One that was not stands only for its nodes that have none.
    pub(crate) fn rank<'a>(
        &'a mut self,
        state: &ClusterState,
        shape: &Shape,
        (nodes, devices): (&NodeSet, Option<&'a Prospects>),
    ) -> Vec<(Stranding, &'a Carriers, bool)> {
        let by_devices = devices.into_iter().flat_map(|it| units::rank(it, shape, nodes));
        let mut ranked =
            Vec::from_iter(by_devices.map(|(stranding, nodes)| (stranding, nodes, true)));
        if devices.is_none() || !nodes.is_subset(&self.with_devices) {
            ranked.extend(
                self.by_resources(state, shape, nodes).map(|(it, nodes)| (it, nodes, false)),
            );
        }
        ranked.sort_unstable_by_key(|(stranding, ..)| *stranding);
        ranked
    }

    fn by_resources<'a>(
        &'a mut self,
        state: &ClusterState,
        shape: &Shape,
        nodes: &NodeSet,
    ) -> impl Iterator<Item = (Stranding, &'a Carriers)> {
        let (is_tight, resources) = (self.are_in(&shape.size), &self.resources);
        let (groups, demand) = self.packing.get_or_insert_with(|| {
            let groups = Groups::of(state, resources);
            let demand = Demand::of(state, resources, &groups);
            (groups, demand)
        });
        groups.refresh(state, resources);
        let (size, sizes) = (amounts(resources, &shape.size), demand.commonest());
        let needs = size.clone();
        let stranding = move |group: &Group| {
            let (total, before) = (&group.allocatable, &group.free);
            if total.is_empty() {
                return Stranding::default();
            }
            let after: Amounts = before.iter().zip(&size).map(|(free, need)| free - need).collect();
            if state.node_order.policy() == NodePolicy::Fragmentation {
                let rise = short_of_even(&after, total) - short_of_even(before, total);
                return Stranding { rise: rise.max(0) * SEEN_WEIGHT, ..Stranding::default() };
            }
            let rise = fragmentation(&after, total, sizes) - fragmentation(before, total, sizes);
            let accelerators =
                after[FIRST_ACCELERATOR..].iter().fold(0, |a, b| b.saturating_add(a));
            Stranding {
                rise,
                free: if is_tight { [accelerators, after[0], after[1]] } else { [0; 3] },
            }
        };
        let has_room =
            move |group: &&Group| group.free.iter().zip(&needs).all(|(free, need)| need <= free);
        let open = groups.iter().filter(has_room).filter(|group| group.nodes.meet(nodes));
        open.map(move |group| (stranding(group), &group.nodes))
    }
}

fn amounts(resources: &[ResourceId], size: &Size) -> Amounts {
    resources.iter().map(|resource| size.get(*resource)).collect()
}

fn fragmentation(free: &[i64], total: &[i64], sizes: &[(i128, Amounts)]) -> i128 {
    let mut stranded = 0;
    for (weight, size) in sizes {
        let wanted = free.iter().zip(size).filter(|(_, need)| **need > 0);
        let copies = wanted.map(|(free, need)| free / need).min().unwrap_or(0);
        let accelerators = free.iter().zip(size).skip(FIRST_ACCELERATOR);
        let left = accelerators.filter(|it| *it.1 > 0).map(|(free, need)| free - copies * need);
        stranded += weight * left.map(i128::from).sum::<i128>();
    }
    let opened = free.iter().zip(total).skip(FIRST_ACCELERATOR).filter(|(free, all)| free < all);
    stranded += WHOLE_WEIGHT * opened.map(|(free, _)| i128::from(*free)).sum::<i128>();
    stranded * STEPS + EVEN_WEIGHT * short_of_even(free, total)
}

/// Counts the free accelerators that lack their even part of the node's CPU or memory.
fn short_of_even(free: &[i64], total: &[i64]) -> i128 {
    let stranded = |accelerator: usize| {
        let steps = i128::from(total[accelerator]) * STEPS;
        let enough_for = |resource: usize| {
            let part = i128::from(free[resource]).saturating_mul(steps);
            quotient(part, total[resource]).unwrap_or(steps)
        };
        (i128::from(free[accelerator]) * STEPS - enough_for(0).min(enough_for(1))).max(0)
    };
    (FIRST_ACCELERATOR..free.len()).filter(|it| free[*it] > 0).map(stranded).sum()
}

/// Divides in 64 bits where that will do, which is several times as fast.
fn quotient(dividend: i128, divisor: i64) -> Option<i128> {
    match i64::try_from(dividend) {
        Ok(dividend) => dividend.checked_div(divisor).map(i128::from),
        Err(_) => dividend.checked_div(divisor.into()),
    }
}
