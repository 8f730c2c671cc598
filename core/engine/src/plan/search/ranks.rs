//! Swaps alike members, so that consecutive ranks share a node or the narrowest domain.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ids::{NodeId, PodId};
use crate::model::Name;
use crate::plan::{Placements, Planner};
use crate::workloads::{GroupTree, Request};

impl Planner<'_> {
    /// Orders members by group, then by rank, and then by what does not depend on arrival.
    pub(super) fn rank_of(&self, tree: &GroupTree, id: PodId) -> impl Ord + use<> {
        let pod = self.pod(id);
        (tree.leaf(pod.task_group()), pod.rank(), pod.role, pod.name.clone(), pod.sequence)
    }

    /// Deals the nodes of each group's alike members out again in order of rank, if that fits.
    pub(super) fn order_ranks(&mut self, request: &Request, placements: &mut Placements) {
        let Some(tree) = self.tree_of(request).filter(|_| placements.len() > 1) else { return };
        if tree.levels().is_empty() && placements.iter().all(|it| self.pod(it.0).rank() == u32::MAX)
        {
            return;
        }
        let position = self.neighbours_in_a_row(placements, tree.levels());
        let mut alike = FxHashMap::<_, Vec<usize>>::default();
        for (slot, (pod, _)) in placements.iter().enumerate() {
            let kind = (tree.leaf(self.pod(*pod).task_group()), self.cluster.shape_of(*pod));
            alike.entry(kind).or_default().push(slot);
        }
        let mut dealt = placements.clone();
        for mut slots in alike.into_values() {
            let mut pods: Vec<_> = slots.iter().map(|slot| placements[*slot].0).collect();
            pods.sort_by_cached_key(|pod| self.rank_of(tree, *pod));
            slots.sort_by_key(|slot| position[&placements[*slot].1]);
            slots.into_iter().zip(pods).for_each(|(slot, pod)| dealt[slot].0 = pod);
        }
        let moves = dealt.iter().filter(|(pod, node)| self.cluster.node_of(*pod) != Some(*node));
        let moves: Placements = moves.copied().collect();
        self.work += moves.len();
        self.attempt(|planner| {
            moves.iter().for_each(|(pod, _)| planner.cluster.unplace(*pod));
            for (pod, node) in moves {
                planner.cluster.fits(pod, node).then(|| planner.cluster.place(pod, node))?;
            }
            *placements = dealt;
            Some(())
        });
    }

    /// Numbers the nodes so that each domain's are consecutive, and otherwise as they were first used.
    fn neighbours_in_a_row(
        &self,
        placements: &Placements,
        levels: &[Name],
    ) -> FxHashMap<NodeId, usize> {
        let mut seen = FxHashSet::default();
        let nodes = placements.iter().map(|(_, node)| *node).filter(|node| seen.insert(*node));
        let mut domains = vec![Vec::from_iter(nodes)];
        for key in levels {
            let splits = domains.iter().map(|it| self.cluster.split(it, std::slice::from_ref(key)));
            let narrower = splits.flat_map(|it| it.domains.into_iter().chain([it.unlabelled]));
            domains = narrower.filter(|nodes| !nodes.is_empty()).collect();
        }
        domains.into_iter().flatten().zip(0..).collect()
    }
}
