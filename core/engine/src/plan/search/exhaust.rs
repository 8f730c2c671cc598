//! Tries every arrangement of a few members, under their required levels.

use super::parts::{Anchors, Part};
use super::{Search, Within};
use crate::cluster::NodeSet;
use crate::ids::{NodeId, PodId};
use crate::plan::node_set;

/// These keep one part's try to a few milliseconds. Larger parts get the greedy passes only.
const MAX_MEMBERS: usize = 24;
const STEPS_PER_PART: usize = 4_000;
pub(super) const STEPS_PER_SEARCH: usize = 16 * STEPS_PER_PART;

impl Search<'_, '_, '_> {
    /// Places all of the part on these nodes, or changes nothing.
    pub(super) fn exhaust(&mut self, part: &Part, within: Within) -> bool {
        if self.clearing.is_some() || part.all.len() > MAX_MEMBERS || self.exhaustive_steps == 0 {
            return false;
        }
        // The greedy pass has missed nothing if the members are all alike.
        if part.all.windows(2).all(|pair| self.are_twins(pair[0], pair[1])) {
            return false;
        }
        let nodes = node_set(&self.nodes_of(within));
        let domain = within.map(|_| &nodes);
        let Some(members) = self.planner.choosiest_first(&part.all, domain) else { return false };
        let granted = self.exhaustive_steps.min(STEPS_PER_PART);
        let scopes = members.iter().flat_map(|pod| self.planner.levels_on(self.tree, *pod));
        let anchors = scopes.filter_map(|(it, _)| Some((it, *self.anchors.get(&it)?))).collect();
        let mut steps = granted;
        let is_placed = self.arrange(&members, &nodes, &nodes, &anchors, &mut steps);
        self.exhaustive_steps -= granted - steps;
        is_placed
    }

    /// Whether either could take the other's node.
    fn are_twins(&self, a: PodId, b: PodId) -> bool {
        let kind = |pod| {
            let innermost = self.planner.levels_on(self.tree, pod).next();
            (self.planner.cluster.shape_of(pod), innermost.and_then(|(scope, _)| scope))
        };
        kind(a) == kind(b)
    }

    /// Searches depth-first over each member's nodes. `open` is where the next member may still be
    /// tried: a node that failed one member also fails its twins further down.
    fn arrange(
        &mut self,
        members: &[PodId],
        all: &NodeSet,
        open: &NodeSet,
        anchors: &Anchors,
        steps: &mut usize,
    ) -> bool {
        let Some((&pod, rest)) = members.split_first() else { return true };
        let twin_next = rest.first().is_some_and(|next| self.are_twins(pod, *next));
        let (mut open, mut unsettled) = (open.clone(), Vec::new());
        for (scope, level) in self.planner.levels_on(self.tree, pod).filter(|it| !it.1.preferred) {
            let cluster = &*self.planner.cluster;
            match anchors.get(&scope) {
                Some(it) => {
                    open.intersect_with(&cluster.domain_around(*it, self.tree.path(&level.key)))
                }
                None => {
                    open.intersect_with(cluster.labelled(&level.key));
                    unsettled.push(scope);
                }
            }
        }
        let mut anchors = anchors.clone();
        while let Some(node) = self.next_node(pod, &open, steps) {
            anchors.extend(unsettled.iter().map(|scope| (*scope, node)));
            if self.attempt(|search| {
                search.put(pod, node);
                search.arrange(rest, all, if twin_next { &open } else { all }, &anchors, steps)
            }) {
                return true;
            }
            open.remove(node.index());
        }
        false
    }

    fn next_node(&mut self, pod: PodId, open: &NodeSet, steps: &mut usize) -> Option<NodeId> {
        let left = steps.checked_sub(1)?;
        let node = self.planner.cluster.choose(pod, Some(open))?;
        *steps = left;
        self.planner.work += 1;
        Some(node)
    }
}
