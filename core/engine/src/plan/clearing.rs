//! Seats a whole unit by taking other pods off nodes: for preemption, and to choose nodes to reserve.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::laws::{Grounds, Laws, Shortfall};
use super::victims::{Cost, Victim};
use super::{Planner, Seating, ancestry, node_set};
use crate::cluster;
use crate::cluster::NodeSet;
use crate::ids::{NodeId, PodId, ShapeId};
use crate::ledger::Request;

/// A gang that must stay in one domain compares plans in this many of the domains that can be cleared.
const DOMAINS_COMPARED: usize = 8;

pub(crate) struct Clearance {
    pub(crate) seating: Seating,
    pub(crate) victims: Vec<Victim>,
}

/// Per shape, the nodes by what clearing them was last reckoned to cost. Each is checked again
/// before it is used, so an old ranking can pick a dearer node but never a wrong one.
#[derive(Default)]
pub(crate) struct Ranking(FxHashMap<ShapeId, BinaryHeap<Reverse<(Cost, NodeId)>>>);

impl Planner<'_> {
    /// Changes nothing. `ranking` may be kept for other requests of the same shape, leaf and grounds.
    pub(crate) fn clear(
        &mut self,
        request: &Request,
        grounds: Grounds,
        ranking: &mut Ranking,
    ) -> Option<Clearance> {
        self.dry_run(|planner| {
            planner.drop_holds(request);
            let open = planner.open_nodes(request, grounds);
            let Some(topology) = &request.topology else {
                return planner.clear_within(request, grounds, open.as_ref(), ranking);
            };
            let mut plans = Vec::new();
            for mut nodes in planner.domains_for(request, &topology.key).into_iter().rev() {
                nodes.retain(|node| open.as_ref().is_none_or(|open| open.contains(node.index())));
                let within = node_set(nodes);
                plans.extend(planner.dry_run(|p| {
                    p.clear_within(request, grounds, Some(&within), &mut Ranking::default())
                }));
                if plans.len() == DOMAINS_COMPARED {
                    break;
                }
            }
            let mut anywhere =
                |planner: &mut Self| planner.clear_within(request, grounds, open.as_ref(), ranking);
            let cheapest =
                plans.into_iter().min_by_key(|plan| planner.cost(grounds, &plan.victims));
            cheapest.or_else(|| topology.preferred.then(|| anywhere(planner)).flatten())
        })
    }

    /// A new reservation keeps off nodes that anyone else holds. A preemptor may use any node.
    fn open_nodes(&mut self, request: &Request, grounds: Grounds) -> Option<NodeSet> {
        if grounds == Grounds::Draining {
            return Some(node_set(
                self.cluster.nodes().filter(|node| self.cluster.holds_on(*node).is_empty()),
            ));
        }
        for reservation in self.ledger.reservations.values() {
            if self.overrides_reservation(request, grounds, reservation.lead) {
                reservation.members.iter().for_each(|pod| self.cluster.unhold(*pod));
            }
        }
        None
    }

    fn clear_within(
        &mut self,
        request: &Request,
        grounds: Grounds,
        within: Option<&NodeSet>,
        ranking: &mut Ranking,
    ) -> Option<Clearance> {
        let mut laws = self.laws(request, grounds);
        let mut plan = Clearance { seating: Seating::new(), victims: Vec::new() };
        let mut unseated = request.members.clone();
        // A member that must be near another fits only after it, so passes repeat while they gain.
        while !unseated.is_empty() {
            let before = unseated.len();
            unseated.retain(|&pod| {
                let free = self.cluster.choose(pod, within);
                let Some(node) = free.or_else(|| {
                    self.clear_cheapest(&mut laws, pod, within, ranking, &mut plan.victims)
                }) else {
                    return true;
                };
                self.cluster.place(pod, node);
                plan.seating.push((pod, node));
                false
            });
            if unseated.len() == before {
                return None;
            }
        }
        if grounds == Grounds::Draining {
            return Some(plan);
        }
        let for_nodes = plan.victims.len();
        self.free_quota(&mut laws, request, &mut plan.victims)?;
        if plan.victims.len() > for_nodes || plan.seating.len() > 1 {
            let seating = &plan.seating;
            self.reprieve(&mut plan.victims, 0, |planner, back, rest| {
                planner.quota_shortfall(&laws, request, rest).is_empty()
                    && planner.still_seated(seating, back)
            });
        }
        // A later member's victim may be the very pod that an earlier one had to be near.
        let needs_company = |pod: &PodId| self.cluster.coupling(*pod).needs_near.is_some();
        let fragile: Seating =
            plan.seating.iter().copied().filter(|(pod, _)| needs_company(pod)).collect();
        fragile.into_iter().all(|(pod, node)| self.fits_again(pod, node)).then_some(plan)
    }

    fn still_seated(&mut self, seating: &Seating, returned: &[Victim]) -> bool {
        // Those beside a returning pod are the likeliest to fail, so they go first.
        let near = |node: NodeId| returned.iter().any(|victim| victim.node == node);
        let (local, remote): (Seating, Seating) = seating.iter().partition(|(_, node)| near(*node));
        local.into_iter().chain(remote).all(|(pod, node)| self.fits_again(pod, node))
    }

    fn fits_again(&mut self, pod: PodId, node: NodeId) -> bool {
        self.work += 1;
        self.dry_run(|planner| {
            planner.cluster.unplace(pod);
            planner.cluster.fits(pod, node)
        })
    }

    /// Leaves the chosen node cleared for the pod.
    fn clear_cheapest(
        &mut self,
        laws: &mut Laws,
        pod: PodId,
        within: Option<&NodeSet>,
        ranking: &mut Ranking,
        victims: &mut Vec<Victim>,
    ) -> Option<NodeId> {
        let before = victims.len();
        let heap = ranking.0.entry(self.cluster.shape_of(pod)).or_insert_with(|| {
            let candidates = self.cluster.candidates(pod);
            let nodes = cluster::members(&candidates)
                .filter(|node| within.is_none_or(|set| set.contains(node.index())));
            let estimates = nodes.filter_map(|node| {
                let covered = self.cover_resources(laws, pod, node, victims);
                let cost = covered.then(|| self.cost(laws.grounds, &victims[before..]));
                victims.truncate(before);
                cost.map(|cost| Reverse((cost, node)))
            });
            estimates.collect()
        });
        while let Some(Reverse((_, node))) = heap.pop() {
            let cleared = self.attempt(|planner| {
                planner.clear_node(laws, pod, node, victims)?;
                let cost = planner.cost(laws.grounds, &victims[before..]);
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
        laws: &mut Laws,
        pod: PodId,
        node: NodeId,
        victims: &mut Vec<Victim>,
    ) -> bool {
        let (cluster, ledger) = (&*self.cluster, self.ledger);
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
            .filter(|pod| ledger.pod(**pod).is_departing())
            .for_each(|pod| self.deduct(&mut shortfall, *pod));
        shortfall.is_empty() || {
            let candidates = self.candidates_among(laws, residents, victims);
            self.cover(laws, &shortfall, &candidates, victims)
        }
    }

    /// The pods on a node, less those that only this plan has put there.
    fn residents(&self, node: NodeId) -> Vec<PodId> {
        self.cluster
            .pods_on(node)
            .iter()
            .copied()
            .filter(|pod| self.ledger.pod(*pod).state.is_placed())
            .collect()
    }

    /// Takes pods off until every filter passes.
    fn clear_node(
        &mut self,
        laws: &mut Laws,
        pod: PodId,
        node: NodeId,
        victims: &mut Vec<Victim>,
    ) -> Option<()> {
        if !self.cluster.is_present(node) {
            return None;
        }
        for resident in self.residents(node) {
            if self.ledger.pod(resident).is_departing() {
                self.cluster.unplace(resident);
            }
        }
        let before = victims.len();
        if !self.cover_resources(laws, pod, node, victims) {
            return None;
        }
        let enough = self.attempt(|planner| {
            victims[before..].iter().for_each(|victim| planner.cluster.unplace(victim.pod));
            planner.cluster.fits(pod, node).then_some(())
        });
        if enough.is_none() {
            // Something besides resources is in the way: a port, a volume, or a rule about other pods.
            victims.truncate(before);
            let mut candidates =
                self.candidates_among(laws, self.residents(node), victims).into_iter();
            while !self.cluster.fits(pod, node) {
                let (candidate, mark) = (candidates.next()?.pod, victims.len());
                if self.cluster.node_of(candidate).is_some() && self.take(laws, candidate, victims)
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

    fn quota_shortfall(&self, laws: &Laws, request: &Request, victims: &[Victim]) -> Shortfall {
        let mut shortfalls =
            laws.path().iter().map(|queue| self.over_max(*queue, &request.size, victims));
        shortfalls.find(|shortfall| !shortfall.is_empty()).unwrap_or_default()
    }

    /// Adds victims from any node until every maximum above the asker has room for it.
    fn free_quota(
        &mut self,
        laws: &mut Laws,
        request: &Request,
        victims: &mut Vec<Victim>,
    ) -> Option<()> {
        for queue in laws.path().to_vec() {
            let shortfall = self.over_max(queue, &request.size, victims);
            if shortfall.is_empty() {
                continue;
            }
            let before = victims.len();
            let pods = self.pods_under(queue);
            let candidates = self.candidates_among(laws, pods, victims);
            if laws.grounds == Grounds::RequiredNode
                || !self.cover(laws, &shortfall, &candidates, victims)
            {
                return None;
            }
            victims[before..].iter().for_each(|victim| self.cluster.unplace(victim.pod));
        }
        Some(())
    }

    /// The placed pods of a queue's subtree that the plan has not set aside.
    pub(super) fn pods_under(&mut self, queue: crate::ids::QueueId) -> Vec<PodId> {
        let placed = self
            .ledger
            .pods()
            .filter(|(id, pod)| pod.state.is_placed() && self.cluster.node_of(*id).is_some());
        let mut seen = 0;
        let inside = placed.inspect(|_| seen += 1).filter(|(_, pod)| {
            self.leaf_of(pod)
                .is_some_and(|leaf| ancestry(self.books, leaf).any(|ancestor| ancestor == queue))
        });
        let pods = inside.map(|(id, _)| id).collect();
        self.work += seen;
        pods
    }
}
