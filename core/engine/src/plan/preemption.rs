//! Places a whole unit by taking other pods off nodes: for preemption, and to choose nodes to reserve.

use super::costs::{NodeCosts, VictimCostCache};
use super::eligibility::PreemptorContext;
use super::resorts::Resort;
use super::victims::{Cost, Shortfall, Victim};
use super::{Placements, Planner, PreemptionCause};
use crate::cluster::{self, NodeSet};
use crate::ids::{NodeId, PodId, QueueId, slot};
use crate::resource::Size;
use crate::workloads::{PodRecord, PodState, Request};

/// Advice on which pods to move looks at this many domains, the roomiest first.
const DOMAINS_DIAGNOSED: usize = 8;

#[derive(Default)]
pub(crate) struct PreemptionPlan {
    pub(crate) placements: Placements,
    pub(crate) victims: Vec<Victim>,
    /// Nominees that must give up their room to it.
    pub(crate) displaced: Vec<PodId>,
    /// What the members that ask for devices would be charged, which a hold alone cannot tell.
    pub(crate) charges: Vec<(PodId, Size)>,
}

/// One plan's rights, and its victims so far.
pub(super) struct Clearing<'c> {
    request: &'c Request,
    context: PreemptorContext,
    /// The nodes that it may use, if not all.
    open: Option<&'c NodeSet>,
    pub(super) costs: &'c mut NodeCosts,
    pub(super) victims: Vec<Victim>,
}

impl Clearing<'_> {
    /// How many domains are worth trying to clear.
    pub(super) fn domains_to_try(&self) -> usize {
        let is_advice = self.context.cause == PreemptionCause::Moving { marked_only: false };
        if is_advice { DOMAINS_DIAGNOSED } else { usize::MAX }
    }
}

impl Planner<'_> {
    /// Finds nodes and victims for a unit whose request is its whole charge.
    pub(super) fn plan_victims(
        &mut self,
        request: &Request,
        cause: PreemptionCause,
        cache: &mut VictimCostCache,
    ) -> Option<PreemptionPlan> {
        self.costs_at = *cache.made.get_or_insert(self.workloads.now);
        (self.resort, self.protections) = (Resort::Plain, cache.protections.clone());
        if self.has_no_claim(request, cause) {
            return None;
        }
        let passed = self.passed_by(request);
        let plan = self.passing(passed, |planner| {
            loop {
                let plan =
                    planner.dry_run(|it| it.plan_at_resort(request, cause, &mut cache.nodes));
                let further = planner.protections.resorts.iter().filter(|it| **it > planner.resort);
                match further.min() {
                    Some(&resort) if plan.is_none() => planner.resort = resort,
                    _ => break plan,
                }
            }
        });
        cache.protections = self.protections.clone();
        let used = plan.iter().flat_map(|plan| {
            plan.placements
                .iter()
                .map(|(_, node)| *node)
                .chain(plan.victims.iter().map(|it| it.node))
        });
        cache.nodes.end_plan(used);
        plan
    }

    fn plan_at_resort(
        &mut self,
        request: &Request,
        cause: PreemptionCause,
        costs: &mut NodeCosts,
    ) -> Option<PreemptionPlan> {
        let mut lifted = Placements::new();
        if self.resort >= Resort::Displacing {
            let mut context = self.context(request, cause);
            for node in self.cluster.nodes() {
                let holders = self.cluster.holds_on(node).iter();
                lifted.extend(
                    holders.filter(|it| self.would_evict(&mut context, **it)).map(|it| (*it, node)),
                );
            }
            lifted.iter().for_each(|(pod, _)| self.cluster.unhold(*pod));
        }
        let mut plan = self.cheapest_plan(request, cause, None, costs)?;
        lifted.retain(|(_, node)| plan.placements.iter().any(|(_, used)| used == node));
        plan.displaced.extend(lifted.iter().map(|(pod, _)| pod));
        if self.resort == Resort::PastBudgets {
            // Deleting one pod of a budget would get the eviction of the others refused.
            let budgets: Vec<_> =
                plan.victims.iter().map(|it| self.objection(it.pod, &plan.victims)).collect();
            plan.victims.iter_mut().zip(budgets).for_each(|(it, budget)| it.past_budget = budget);
        }
        Some(plan)
    }

    /// Compares the plans of all the domains that the request may use, on the nodes of `open`.
    pub(super) fn cheapest_plan(
        &mut self,
        request: &Request,
        cause: PreemptionCause,
        open: Option<&NodeSet>,
        costs: &mut NodeCosts,
    ) -> Option<PreemptionPlan> {
        self.drop_holds(request);
        // Once one of them is placed, their claim narrows what the others would find.
        for pod in self.by_shared_claim(&request.members).into_iter().flat_map(|it| it.0).flatten()
        {
            let known = costs.candidates.entry(self.cluster.shape_of(pod));
            known.or_insert_with(|| self.cluster.candidates(pod));
        }
        let context = self.context(request, cause);
        let mut clearing = Clearing { request, context, open, costs, victims: Vec::new() };
        self.cluster.count_devices_coming_free(true);
        let placements = self.place_by_clearing(request, &mut clearing);
        let plan = placements.and_then(|placements| self.finish(&mut clearing, placements));
        self.cluster.count_devices_coming_free(false);
        plan
    }

    /// Places these members in this domain, adding victims where there is no free room.
    pub(super) fn clear_for(
        &mut self,
        Clearing { context, open, costs, victims, .. }: &mut Clearing<'_>,
        members: &[PodId],
        mut domain: Option<NodeSet>,
    ) -> Option<Placements> {
        domain.iter_mut().zip(*open).for_each(|(domain, open)| domain.intersect_with(open));
        // A domain's costs list only its own nodes.
        let elsewhere = domain.as_ref().map(|_| std::mem::take(&mut costs.by_cost));
        let within = domain.as_ref().or(*open);
        let (mut placements, mut unplaced) = (Placements::new(), members.to_vec());
        // A member that must be near another fits only after it, so passes repeat while they gain.
        loop {
            let before = unplaced.len();
            unplaced.retain(|&pod| {
                let free = self.cluster.choose(pod, within);
                let node =
                    free.or_else(|| self.clear_cheapest(context, pod, within, costs, victims));
                let Some(node) = node else { return true };
                self.cluster.place(pod, node);
                placements.push((pod, node));
                false
            });
            if unplaced.is_empty() || unplaced.len() == before {
                elsewhere.into_iter().for_each(|by_cost| costs.by_cost = by_cost);
                return unplaced.is_empty().then_some(placements);
            }
        }
    }

    /// What the victims from this position on cost. A plan that is complete is finished first, in the
    /// caller's trial, and may fail there.
    pub(super) fn cost_from(
        &mut self,
        clearing: &mut Clearing<'_>,
        first: usize,
        placements: &Placements,
    ) -> Option<Cost> {
        let cause = clearing.context.cause;
        if first > 0 || placements.len() < clearing.request.members.len() {
            return Some(self.cost(cause, &clearing.victims[first..]));
        }
        let plan = self.finish(clearing, placements.clone())?;
        Some(self.cost(cause, &plan.victims))
    }

    /// Takes the victims, adds those that quota needs, and puts back those that the plan can do without.
    fn finish(
        &mut self,
        Clearing { request, context, victims, .. }: &mut Clearing<'_>,
        placements: Placements,
    ) -> Option<PreemptionPlan> {
        let victims = std::mem::take(victims);
        let mut plan = PreemptionPlan { placements, victims, ..PreemptionPlan::default() };
        if context.cause == PreemptionCause::Draining {
            return Some(plan);
        }
        let for_nodes = plan.victims.len();
        self.free_quota(context, request, &mut plan.victims)?;
        if plan.victims.len() > for_nodes || plan.placements.len() > 1 {
            let placements = &plan.placements;
            self.reprieve(&mut plan.victims, 0, |planner, back, rest| {
                planner.quota_shortfall(context, request, rest).is_empty()
                    && planner.still_placed(placements, back)
            });
        }
        let with_devices = plan.placements.iter().filter(|it| self.cluster.asks_for_devices(it.0));
        let charge = |&(pod, node)| (pod, self.cluster.charge_on(pod, node).into_owned());
        plan.charges = with_devices.map(charge).collect();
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
        self.choose_devices_again(placements)
            && local.into_iter().chain(remote).all(|(pod, node)| self.fits_again(pod, node))
    }

    /// A pod that has returned has its devices back. Members that share a claim keep it while any one
    /// is placed, so all are taken off before the first chooses.
    fn choose_devices_again(&mut self, placements: &Placements) -> bool {
        let asking = placements.iter().filter(|it| self.cluster.asks_for_devices(it.0));
        let asking = Vec::from_iter(asking);
        let again = |planner: &mut Self| {
            asking.iter().for_each(|it| planner.cluster.unplace(it.0));
            asking.iter().try_for_each(|&&(pod, node)| {
                planner.cluster.fits(pod, node).then(|| planner.cluster.place(pod, node))
            })
        };
        asking.is_empty() || self.attempt(again).is_some()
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
        costs: &mut NodeCosts,
        victims: &mut Vec<Victim>,
    ) -> Option<NodeId> {
        let before = victims.len();
        let (shape, is_first) = (self.cluster.shape_of(pod), victims.is_empty());
        let size = (self.resort, self.cluster.size_of(pod).clone());
        // What a plan has taken already bears on the rest, so only its first step is shared.
        let mut shared = is_first.then(|| costs.estimates.entry(size).or_default());
        let heap = costs.by_cost.entry((self.resort, shape)).or_insert_with(|| {
            let mut nodes = costs
                .candidates
                .entry(shape)
                .or_insert_with(|| self.cluster.candidates(pod))
                .clone();
            within.iter().for_each(|within| nodes.intersect_with(within));
            let estimates = cluster::members(&nodes).filter_map(|node| {
                let mut unshared = None;
                let known = shared.as_mut().map_or(&mut unshared, |it| slot(it, node.index()));
                let cost = known.get_or_insert_with(|| self.estimate(context, pod, node, victims));
                cost.map(|cost| (cost, node))
            });
            estimates.collect()
        });
        while let Some((known, node)) = heap.pop() {
            self.cluster.prefetch_node(node);
            // It may turn out dearer than was thought, which the next shape need not find out again.
            shared.iter_mut().for_each(|it| *slot(it, node.index()) = None);
            // A node that was just used is seldom the cheapest again, and an estimate shows that.
            if known == Cost::default()
                && let Some(cost) = self.estimate(context, pod, node, victims)
                && heap.least().is_some_and(|next| cost > next)
            {
                heap.push(cost, node);
                continue;
            }
            let cleared = self.attempt(|planner| {
                planner.clear_node(context, pod, node, victims)?;
                let cost = planner.cost(context.cause, &victims[before..]);
                let cheapest = heap.least().is_none_or(|next| cost <= next);
                // What this pod leaves free may suit the next, so a node just used is looked at first.
                heap.push(if cheapest { Cost::default() } else { cost }, node);
                cheapest.then_some(node)
            });
            if cleared.is_some() {
                return cleared;
            }
            victims.truncate(before);
        }
        None
    }

    /// What freeing enough resources on the node would add to the cost. `None` if that cannot be done.
    fn estimate(
        &mut self,
        context: &mut PreemptorContext,
        pod: PodId,
        node: NodeId,
        victims: &mut Vec<Victim>,
    ) -> Option<Cost> {
        let before = victims.len();
        let covered = self.cover_resources(context, pod, node, victims);
        let cost = covered.then(|| self.cost(context.cause, &victims[before..]));
        victims.truncate(before);
        cost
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
            (resource, amount.saturating_sub(cluster.free_beside(node, resource, &holders)))
        });
        let mut shortfall: Shortfall = needs.filter(|(_, needed)| *needed > 0).collect();
        let priority = self.pod(pod).priority;
        let is_lower = |it: &PodRecord| it.state == PodState::Nominated && it.priority < priority;
        if holders.iter().any(|holder| is_lower(self.pod(*holder))) {
            self.resorts_to(Resort::Displacing);
        }
        let residents = self.residents(node);
        residents
            .iter()
            .filter(|pod| workloads.pod(**pod).is_leaving())
            .for_each(|pod| self.deduct(&mut shortfall, *pod));
        context.shortfall.clone_from(&shortfall);
        shortfall.is_empty() || {
            let candidates = self.candidates_among(context, residents, victims);
            self.cover(context, &shortfall, &candidates, victims)
        }
    }

    /// The pods on a node, less those that only this plan has put there.
    fn residents(&self, node: NodeId) -> Vec<PodId> {
        let pods = self.cluster.pods_on(node).iter().copied();
        for pod in pods.clone() {
            self.workloads.prefetch(pod);
            self.cluster.prefetch_pod(pod);
        }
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
        let mut remote = match context.cause {
            PreemptionCause::Draining | PreemptionCause::Moving { .. } => Vec::new(),
            _ => self.cluster.remote_device_holders(pod, node),
        };
        remote.retain(|holder| self.pod(*holder).state.is_placed());
        for other in self.residents(node).into_iter().chain(remote.iter().copied()) {
            if self.pod(other).is_leaving() {
                self.cluster.unplace(other);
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
            remote.retain(|holder| self.cluster.node_of(*holder).is_some());
            let in_the_way = [self.residents(node), remote].concat();
            let mut candidates = self.candidates_among(context, in_the_way, victims).into_iter();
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
        let is_moving = matches!(context.cause, PreemptionCause::Moving { .. });
        (!is_moving || self.leaves_destinations(pod, node, victims)).then_some(())
    }

    fn quota_shortfall(
        &self,
        context: &PreemptorContext,
        request: &Request,
        victims: &[Victim],
    ) -> Shortfall {
        let mut shortfalls =
            context.path.iter().map(|queue| self.over_max(*queue, &request.size, victims));
        shortfalls.find(|shortfall| !shortfall.is_empty()).unwrap_or_default()
    }

    /// Adds victims from any node until every maximum above the asker has room for it.
    fn free_quota(
        &mut self,
        context: &mut PreemptorContext,
        request: &Request,
        victims: &mut Vec<Victim>,
    ) -> Option<()> {
        for queue in context.path.clone() {
            let shortfall = self.over_max(queue, &request.size, victims);
            if shortfall.is_empty() {
                continue;
            }
            context.shortfall.clone_from(&shortfall);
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
