//! Undoes fragmentation: finds pods whose move to other nodes would make room for a unit.

use std::cmp::Reverse;

use super::costs::NodeCosts;
use super::eligibility::PreemptorContext;
use super::{Placements, Planner, PreemptionCause, PreemptionPlan, Victim};
use crate::cluster::{self, NodeSet};
use crate::ids::{NodeId, PodId};
use crate::workloads::Request;

/// No more pods are moved for one unit.
const MAX_MOVED: usize = 16;
/// A diagnosis for a single pod looks at this many nodes, those that are nearest to taking it.
const NODES_DIAGNOSED: usize = 64;

pub(crate) struct MovePlan {
    pub(crate) plan: PreemptionPlan,
    /// Where each victim's replacement has room.
    pub(crate) destinations: Placements,
}

impl Planner<'_> {
    /// Finds the fewest movable pods that are in the unit's way and have room elsewhere.
    pub(crate) fn plan_moves(&mut self, request: &Request) -> Option<MovePlan> {
        self.is_free_in_total(request).then(|| self.find_moves(request, true, None))?
    }

    /// Names the pods, movable or not, whose move would let the unit run.
    pub(super) fn moving_outlook(&mut self, request: &Request) -> Option<String> {
        if !(self.workloads.options.policy.reports_status && self.is_free_in_total(request)) {
            return None;
        }
        let nearest = (request.members.len() == 1).then(|| self.nearest_nodes(request.lead));
        let mut victims = self.find_moves(request, false, nearest.as_ref())?.plan.victims;
        victims.sort_by_key(|victim| self.cluster.node_name(victim.node));
        let whom = match self.workloads.options.hide_node_details {
            true => format!("{} of the running pods", victims.len()),
            false => self.pod_list(victims.iter().map(|victim| victim.pod)),
        };
        let nodes = self.node_list(victims.iter().map(|victim| victim.node));
        let how = match victims.iter().all(|victim| self.pod(victim.pod).movable) {
            true => "",
            false => " Berth moves only pods annotated berth.dev/movable: \"true\".",
        };
        Some(format!("Enough is free in total: moving {whom} from {nodes} would make room.{how}"))
    }

    fn find_moves(
        &mut self,
        request: &Request,
        marked_only: bool,
        open: Option<&NodeSet>,
    ) -> Option<MovePlan> {
        let (cause, passed) = (PreemptionCause::Moving { marked_only }, self.passed_by(request));
        let plan = self.passing(passed, |planner| {
            let plan =
                |it: &mut Self| it.cheapest_plan(request, cause, open, &mut NodeCosts::default());
            planner.within_flavors(request.lead, |it| it.dry_run(plan))
        });
        let plan = plan.filter(|plan| (1..=MAX_MOVED).contains(&plan.victims.len()))?;
        let destinations = self.dry_run(|planner| {
            planner.drop_holds(request);
            plan.victims.iter().for_each(|victim| planner.cluster.unplace(victim.pod));
            plan.placements.iter().for_each(|&(pod, node)| planner.cluster.place(pod, node));
            planner.destinations(&plan.victims)
        })?;
        Some(MovePlan { plan, destinations })
    }

    fn is_free_in_total(&mut self, request: &Request) -> bool {
        if request.members.iter().any(|pod| self.cluster.lacks_free_volume(*pod)) {
            return false;
        }
        self.work += self.cluster.present_count();
        self.cluster.is_free_in_total(&request.size)
    }

    /// The nodes that have free the largest part of what the pod lacks most there.
    fn nearest_nodes(&mut self, pod: PodId) -> NodeSet {
        let candidates = self.cluster.candidates(pod);
        let percent_free = |node| {
            let size = self.cluster.size_of(pod).iter();
            size.map(|(id, amount)| self.cluster.free(node, id).saturating_mul(100) / amount).min()
        };
        let mut nodes =
            Vec::from_iter(cluster::members(&candidates).map(|it| (Reverse(percent_free(it)), it)));
        if nodes.len() > NODES_DIAGNOSED {
            nodes.select_nth_unstable(NODES_DIAGNOSED);
        }
        nodes.iter().take(NODES_DIAGNOSED).map(|(_, node)| node.index()).collect()
    }

    /// Whether the pod is of a kind that can be moved, and a copy of it has quota and another node.
    pub(super) fn can_move(&mut self, context: &mut PreemptorContext, id: PodId) -> bool {
        let pod = self.pod(id);
        let is_single = pod.gang.is_none() && pod.required_node().is_none();
        let Some(app) = pod.app().filter(|_| is_single && !pod.was_moved && !pod.is_departing())
        else {
            return false;
        };
        let nodes = context.other_nodes.entry(self.cluster.shape_of(id)).or_insert_with(|| {
            self.work += 20;
            self.within_flavors(id, |it| {
                let first = it.cluster.choose(id, None);
                [first, first.and_then(|first| it.cluster.choose(id, Some(&it.nodes_but([first]))))]
            })
        });
        nodes.iter().any(|node| node.is_some() && *node != self.cluster.node_of(id))
            && self.queues.limit_for(app, self.cluster.size_of(id)).is_none()
    }

    /// Whether every victim so far has somewhere to go once the pod is on the node.
    pub(super) fn leaves_destinations(
        &mut self,
        pod: PodId,
        node: NodeId,
        victims: &[Victim],
    ) -> bool {
        victims.len() <= MAX_MOVED
            && self.dry_run(|planner| {
                planner.cluster.place(pod, node);
                planner.passing(Vec::new(), |planner| planner.destinations(victims)).is_some()
            })
    }

    /// Places the victims, the largest first, on nodes that none of them is leaving.
    fn destinations(&mut self, victims: &[Victim]) -> Option<Placements> {
        let open = self.nodes_but(victims.iter().map(|victim| victim.node));
        let mut pods = Vec::from_iter(victims.iter().map(|victim| victim.pod));
        pods.sort_by_cached_key(|pod| Reverse(self.largest_share(*pod)));
        self.work += 20 * pods.len();
        let place = |pod| {
            let node = self.within_flavors(pod, |it| it.cluster.choose(pod, Some(&open)))?;
            self.cluster.place(pod, node);
            Some((pod, node))
        };
        pods.into_iter().map(place).collect()
    }

    fn nodes_but(&self, left_out: impl IntoIterator<Item = NodeId>) -> NodeSet {
        let mut nodes = self.cluster.all_nodes();
        left_out.into_iter().for_each(|node| nodes.remove(node.index()));
        nodes
    }
}
