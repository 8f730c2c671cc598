//! Places a whole unit by taking other pods off nodes: for preemption, and to choose nodes to reserve.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::domains::DomainOrder;
use super::eligibility::{PreemptionCause, PreemptorContext, Shortfall};
use super::victims::{Cost, Victim};
use super::{Placements, Planner, node_set};
use crate::cluster;
use crate::cluster::NodeSet;
use crate::ids::{NodeId, PodId, QueueId, ShapeId};
use crate::workloads::Request;

/// A gang that must stay in one domain compares plans in this many of the domains that can be cleared.
const DOMAINS_COMPARED: usize = 8;

pub(crate) struct PreemptionPlan {
    pub(crate) placements: Placements,
    pub(crate) victims: Vec<Victim>,
}

/// Per shape, the nodes by what clearing them was last reckoned to cost. Each is checked again
/// before it is used, so an old cache can pick a dearer node but never a wrong one.
#[derive(Default)]
pub(crate) struct VictimCostCache(FxHashMap<ShapeId, BinaryHeap<Reverse<(Cost, NodeId)>>>);

impl Planner<'_> {
    /// Finds nodes and victims for the whole unit, changing nothing. `costs` may be kept for other
    /// requests of the same shape, leaf and cause.
    pub(crate) fn plan_preemption(
        &mut self,
        request: &Request,
        cause: PreemptionCause,
        costs: &mut VictimCostCache,
    ) -> Option<PreemptionPlan> {
        self.dry_run(|planner| {
            planner.drop_holds(request);
            let open = planner.open_nodes(request, cause);
            let attempt = |planner: &mut Self, domain: Option<&[NodeId]>| {
                let Some(mut nodes) = domain.map(node_set) else {
                    return planner.preempt_within(request, cause, open.as_ref(), costs);
                };
                open.iter().for_each(|open| nodes.intersect_with(open));
                let costs = &mut VictimCostCache::default();
                planner.dry_run(|it| it.preempt_within(request, cause, Some(&nodes), costs))
            };
            let plans =
                planner.search_domains(request, DomainOrder::Roomiest, DOMAINS_COMPARED, attempt);
            plans.into_iter().min_by_key(|plan| planner.cost(cause, &plan.victims))
        })
    }

    /// The nodes that the plan may use: for a reservation those that nobody holds, and else all.
    fn open_nodes(&mut self, request: &Request, cause: PreemptionCause) -> Option<NodeSet> {
        if cause == PreemptionCause::Draining {
            let free = self.cluster.nodes().filter(|node| self.cluster.holds_on(*node).is_empty());
            return Some(free.map(NodeId::index).collect());
        }
        for reservation in self.workloads.reservations.values() {
            if self.overrides_reservation(request, cause, reservation.lead) {
                reservation.members.iter().for_each(|pod| self.cluster.unhold(*pod));
            }
        }
        None
    }

    fn preempt_within(
        &mut self,
        request: &Request,
        cause: PreemptionCause,
        within: Option<&NodeSet>,
        costs: &mut VictimCostCache,
    ) -> Option<PreemptionPlan> {
        let mut context = self.context(request, cause);
        let mut plan = PreemptionPlan { placements: Placements::new(), victims: Vec::new() };
        let mut unplaced = request.members.clone();
        // A member that must be near another fits only after it, so passes repeat while they gain.
        while !unplaced.is_empty() {
            let before = unplaced.len();
            unplaced.retain(|&pod| {
                let free = self.cluster.choose(pod, within);
                let Some(node) = free.or_else(|| {
                    self.clear_cheapest(&mut context, pod, within, costs, &mut plan.victims)
                }) else {
                    return true;
                };
                self.cluster.place(pod, node);
                plan.placements.push((pod, node));
                false
            });
            if unplaced.len() == before {
                return None;
            }
        }
        if cause == PreemptionCause::Draining {
            return Some(plan);
        }
        let for_nodes = plan.victims.len();
        self.free_quota(&mut context, request, &mut plan.victims)?;
        if plan.victims.len() > for_nodes || plan.placements.len() > 1 {
            let placements = &plan.placements;
            self.reprieve(&mut plan.victims, 0, |planner, back, rest| {
                planner.quota_shortfall(&context, request, rest).is_empty()
                    && planner.still_placed(placements, back)
            });
        }
        // A later member's victim may be the very pod that an earlier one had to be near.
        let needs_company = |pod: &PodId| self.cluster.coupling(*pod).needs_near.is_some();
        let fragile: Placements =
            plan.placements.iter().copied().filter(|(pod, _)| needs_company(pod)).collect();
        fragile.into_iter().all(|(pod, node)| self.fits_again(pod, node)).then_some(plan)
    }

    fn still_placed(&mut self, placements: &Placements, returned: &[Victim]) -> bool {
        // Those beside a returning pod are the likeliest to fail, so they go first.
        let near = |node: NodeId| returned.iter().any(|victim| victim.node == node);
        let (local, remote): (Placements, Placements) =
            placements.iter().partition(|(_, node)| near(*node));
        local.into_iter().chain(remote).all(|(pod, node)| self.fits_again(pod, node))
    }

    fn fits_again(&mut self, pod: PodId, node: NodeId) -> bool {
        self.work += 1;
        self.dry_run(|planner| {
            planner.cluster.unplace(pod);
            planner.cluster.fits(pod, node)
        })
    }

    /// Clears for the pod the node where that costs least.
    fn clear_cheapest(
        &mut self,
        context: &mut PreemptorContext,
        pod: PodId,
        within: Option<&NodeSet>,
        costs: &mut VictimCostCache,
        victims: &mut Vec<Victim>,
    ) -> Option<NodeId> {
        let before = victims.len();
        let heap = costs.0.entry(self.cluster.shape_of(pod)).or_insert_with(|| {
            let candidates = self.cluster.candidates(pod);
            let nodes = cluster::members(&candidates)
                .filter(|node| within.is_none_or(|set| set.contains(node.index())));
            let estimates = nodes.filter_map(|node| {
                let covered = self.cover_resources(context, pod, node, victims);
                let cost = covered.then(|| self.cost(context.cause, &victims[before..]));
                victims.truncate(before);
                cost.map(|cost| Reverse((cost, node)))
            });
            estimates.collect()
        });
        while let Some(Reverse((_, node))) = heap.pop() {
            let cleared = self.attempt(|planner| {
                planner.clear_node(context, pod, node, victims)?;
                let cost = planner.cost(context.cause, &victims[before..]);
                let cheapest = heap.peek().is_none_or(|Reverse((next, _))| cost <= *next);
                // What this pod leaves free may suit the next, so a node just used is looked at first.
                heap.push(Reverse((if cheapest { Cost::default() } else { cost }, node)));
                cheapest.then_some(node)
            });
            if cleared.is_some() {
                return cleared;
            }
            victims.truncate(before);
        }
        None
    }

    /// Adds the victims that free enough resources on the node, counting pods that are leaving anyway.
    fn cover_resources(
        &mut self,
        context: &mut PreemptorContext,
        pod: PodId,
        node: NodeId,
        victims: &mut Vec<Victim>,
    ) -> bool {
        let (cluster, workloads) = (&*self.cluster, self.workloads);
        let holders = cluster.holders_against(node, cluster.asker(pod));
        let needs = cluster.size_of(pod).iter().map(|(resource, amount)| {
            let held = holders.iter().map(|held| cluster.size_of(*held).get(resource));
            let wanted = held.fold(amount, i64::saturating_add);
            (resource, wanted.saturating_sub(cluster.free(node, resource)))
        });
        let mut shortfall: Shortfall = needs.filter(|(_, needed)| *needed > 0).collect();
        let residents = self.residents(node);
        residents
            .iter()
            .filter(|pod| workloads.pod(**pod).is_departing())
            .for_each(|pod| self.deduct(&mut shortfall, *pod));
        shortfall.is_empty() || {
            let candidates = self.candidates_among(context, residents, victims);
            self.cover(context, &shortfall, &candidates, victims)
        }
    }

    /// The pods on a node, less those that only this plan has put there.
    fn residents(&self, node: NodeId) -> Vec<PodId> {
        let pods = self.cluster.pods_on(node).iter().copied();
        pods.filter(|pod| self.pod(*pod).state.is_placed()).collect()
    }

    /// Takes pods off until every filter passes.
    fn clear_node(
        &mut self,
        context: &mut PreemptorContext,
        pod: PodId,
        node: NodeId,
        victims: &mut Vec<Victim>,
    ) -> Option<()> {
        if !self.cluster.is_present(node) {
            return None;
        }
        for resident in self.residents(node) {
            if self.pod(resident).is_departing() {
                self.cluster.unplace(resident);
            }
        }
        let before = victims.len();
        if !self.cover_resources(context, pod, node, victims) {
            return None;
        }
        let enough = self.attempt(|planner| {
            victims[before..].iter().for_each(|victim| planner.cluster.unplace(victim.pod));
            planner.cluster.fits(pod, node).then_some(())
        });
        if enough.is_none() {
            // A filter other than resources is in the way.
            victims.truncate(before);
            let mut candidates =
                self.candidates_among(context, self.residents(node), victims).into_iter();
            while !self.cluster.fits(pod, node) {
                let (candidate, mark) = (candidates.next()?.pod, victims.len());
                if self.cluster.node_of(candidate).is_some()
                    && self.take(context, candidate, victims)
                {
                    victims[mark..].iter().for_each(|victim| self.cluster.unplace(victim.pod));
                    self.work += 8;
                }
            }
        }
        if victims.len() - before > 1 {
            self.reprieve(victims, before, |planner, _, _| planner.cluster.fits(pod, node));
        }
        Some(())
    }

    fn quota_shortfall(
        &self,
        context: &PreemptorContext,
        request: &Request,
        victims: &[Victim],
    ) -> Shortfall {
        let mut shortfalls =
            context.path().iter().map(|queue| self.over_max(*queue, &request.size, victims));
        shortfalls.find(|shortfall| !shortfall.is_empty()).unwrap_or_default()
    }

    /// Adds victims from any node until every maximum above the asker has room for it.
    fn free_quota(
        &mut self,
        context: &mut PreemptorContext,
        request: &Request,
        victims: &mut Vec<Victim>,
    ) -> Option<()> {
        for queue in context.path().to_vec() {
            let shortfall = self.over_max(queue, &request.size, victims);
            if shortfall.is_empty() {
                continue;
            }
            let before = victims.len();
            let pods = self.pods_under(queue);
            let candidates = self.candidates_among(context, pods, victims);
            if context.cause == PreemptionCause::RequiredNode
                || !self.cover(context, &shortfall, &candidates, victims)
            {
                return None;
            }
            victims[before..].iter().for_each(|victim| self.cluster.unplace(victim.pod));
        }
        Some(())
    }

    /// The placed pods of a queue's subtree that the plan has not set aside.
    pub(super) fn pods_under(&mut self, queue: QueueId) -> Vec<PodId> {
        let placed = self.workloads.pods().filter(|(_, pod)| pod.state.is_placed());
        let placed = placed.map(|(id, _)| id).filter(|id| self.cluster.node_of(*id).is_some());
        let mut pods: Vec<_> = placed.collect();
        self.work += pods.len();
        pods.retain(|pod| self.is_under(*pod, queue));
        pods
    }
}
