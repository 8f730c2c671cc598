//! Chooses the nodes to reserve, and says when they will be clear.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::costs::NodeCosts;
use super::{DrainingNodes, Placements, Planner, PreemptionCause, PreemptionPlan};
use crate::cluster::{self, NodeSet, Rank};
use crate::ids::{NodeId, PodId, QueueId};
use crate::model::Time;
use crate::workloads::{End, Evidence, PodRecord, Request, Reservation};

const MAX_RESERVATIONS: usize = 64;
/// The members of a gang are bound, and so reach their limits, within about this much of each other.
const GANG_SKEW: Duration = Duration::from_secs(5);

/// When some nodes are expected to have room for a unit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clearance {
    pub(super) at: Time,
    /// The least sure of those that it rests on.
    pub(super) evidence: Evidence,
    /// The earliest time from which one of the ends that it rests on recedes.
    pub(super) overruns_at: Option<Time>,
}

impl Clearance {
    fn after(self, end: End) -> Self {
        let overruns_at = self.overruns_at.into_iter().chain(end.overruns_at).min();
        Self { at: self.at.max(end.at), evidence: self.evidence.max(end.evidence), overruns_at }
    }
}

impl Planner<'_> {
    pub(super) fn end_of(&self, pod: PodId) -> Option<End> {
        let yields = || self.waiter.as_ref().is_none_or(|it| self.yields_at_limit(it, pod));
        self.workloads.expected_end(pod, self.queues, yields)
    }

    /// Runs `look` in a trial that is dropped, with pods' ends as this unit can count on them.
    fn waiting_as<T>(&mut self, request: &Request, look: impl FnOnce(&mut Self) -> T) -> T {
        let waiter = Box::new(self.context(request, PreemptionCause::Draining));
        let before = self.waiter.replace(waiter);
        let outcome = self.dry_run(look);
        self.waiter = before;
        outcome
    }

    /// Whether the reservation of this number is allowed once those of `ended` are over. Beside the
    /// first, reservations leave half the nodes alone, and only older ones count against one.
    pub(crate) fn may_reserve(&self, number: u64, ended: &[QueueId], new: &Placements) -> bool {
        let counts = |it: &&Arc<Reservation>| it.number < number && !ended.contains(&it.leaf);
        let others = || self.workloads.reservations.values().filter(counts);
        let mut nodes: BTreeSet<_> = others().flat_map(|held| held.nodes(self.cluster)).collect();
        let is_first = nodes.is_empty();
        nodes.extend(new.iter().map(|(_, node)| *node));
        let wanted = nodes.len() + usize::from(new.is_empty());
        self.has_vacancy(others().count())
            && (is_first || wanted <= self.cluster.present_count() / 2)
    }

    /// Whether a reservation may be added to this many.
    pub(crate) fn has_vacancy(&self, reservations: usize) -> bool {
        reservations < MAX_RESERVATIONS
    }

    /// Picks the nodes that will be clear soonest, among its own and those that nobody holds, as if
    /// the reservations of the leaves in `ended` were over. `None` too if it may not reserve so many.
    pub(crate) fn plan_draining(
        &mut self,
        (request, number): (&Request, u64),
        ended: &[QueueId],
        seen: Option<DrainingNodes>,
    ) -> Option<Placements> {
        self.may_reserve(number, ended, &Placements::new()).then_some(())?;
        let own = seen.as_ref().map(|it| it.own.count_ones(..));
        self.draining = seen;
        let plan = |planner: &mut Self, may_move| {
            let placements = planner.plan_among(request, ended, may_move);
            placements.filter(|it| planner.may_reserve(number, ended, it))
        };
        let anywhere = plan(self, true);
        // The search is greedy. A holder stays where it is before it crowds out a younger one.
        let spares_others = |new: &Placements| {
            Some(BTreeSet::from_iter(new.iter().map(|it| it.1)).len()) <= own
                || self.may_reserve(u64::MAX, ended, new)
        };
        let placements = match own.is_none() || anywhere.as_ref().is_some_and(spares_others) {
            true => anywhere,
            false => plan(self, false).or(anywhere),
        };
        self.draining = None;
        placements
    }

    /// Plans on the unit's own nodes and, if it `may_move`, on those that nobody holds.
    fn plan_among(
        &mut self,
        request: &Request,
        ended: &[QueueId],
        may_move: bool,
    ) -> Option<Placements> {
        let plan = |planner: &mut Self| {
            let ended =
                planner.workloads.reservations.values().filter(|it| ended.contains(&it.leaf));
            ended.flat_map(|held| &held.members).for_each(|pod| planner.cluster.unhold(*pod));
            let others = planner.cluster.nodes().take_while(|_| may_move);
            let open = others.filter(|it| planner.cluster.holds_on(*it).is_empty());
            let own = planner.draining.iter().flat_map(|seen| seen.own.ones());
            let open = open.map(NodeId::index).chain(own).collect();
            let soonest = planner.drain_within(request, &open)?;
            Some(planner.leave_spare_nodes(request, &soonest, &open).unwrap_or(soonest).placements)
        };
        self.within_flavors(request.lead, |it| it.waiting_as(request, plan))
    }

    fn drain_within(&mut self, request: &Request, nodes: &NodeSet) -> Option<PreemptionPlan> {
        let (cause, costs) = (PreemptionCause::Draining, &mut NodeCosts::default());
        self.dry_run(|planner| planner.cheapest_plan(request, cause, Some(nodes), costs))
    }

    /// Plans again if the last pods to end free more nodes than the plan takes, as a large gang does.
    /// Those are then held in place of the ones that clear first, which other work may have for good.
    fn leave_spare_nodes(
        &mut self,
        request: &Request,
        soonest: &PreemptionPlan,
        open: &NodeSet,
    ) -> Option<PreemptionPlan> {
        let last_of = |planner: &Self, plan: &PreemptionPlan| {
            plan.victims.iter().filter_map(|it| Some((planner.end_of(it.pod)?, it.pod))).max()
        };
        let mut clear_at = BTreeMap::from_iter(soonest.placements.iter().map(|it| (it.1, None)));
        let wanted = Some(clear_at.len()).filter(|count| *count > 1)?;
        let (last, pod) = last_of(self, soonest)?;
        for victim in &soonest.victims {
            let at = clear_at.entry(victim.node).or_default();
            *at = self.end_of(victim.pod).map(|end| end.at).max(*at);
        }
        let (gang, mut by) = (self.pod(pod).gang, last.at);
        let mut others = self.cluster.candidates(request.members[0]);
        others.intersect_with(open);
        for node in cluster::members(&others) {
            let pods = self.cluster.pods_on(node);
            self.work += pods.len();
            let latest = pods.iter().filter_map(|pod| Some((self.end_of(*pod)?, *pod))).max();
            let ends_with_last = |(end, pod): &(End, PodId)| match gang {
                Some(_) if self.pod(*pod).gang == gang => end.at <= last.at + GANG_SKEW,
                _ => end.at == last.at && end.evidence.max(last.evidence) == Evidence::Limit,
            };
            if let Some((end, _)) = latest.filter(ends_with_last) {
                clear_at.entry(node).or_insert(Some(last.at));
                by = by.max(end.at);
            }
        }
        let is_own =
            |node: NodeId| self.draining.as_ref().is_some_and(|it| it.own.contains(node.index()));
        let mut nodes = Vec::from_iter(clear_at);
        nodes.sort_by_key(|(node, at)| Reverse((*at, is_own(*node))));
        let latest = nodes.get(..=wanted)?[..wanted].iter().map(|(node, _)| node.index()).collect();
        let plan = self.drain_within(request, &latest)?;
        last_of(self, &plan).is_none_or(|(end, _)| end.at <= by).then_some(plan)
    }

    /// Whether limits show that the reservation's nodes will be clear before these.
    pub(crate) fn is_clear_sooner(&mut self, held: &Reservation, other: &Placements) -> bool {
        let own = held.placements(self.cluster);
        own != *other && {
            let own = self.clearance(held, own, |_| true);
            own.evidence == Evidence::Limit
                && own.at < self.clearance(held, other.clone(), |_| true).at
        }
    }

    /// Finds when the pods that `count` will have left room for these placements. The other pods
    /// that are expected to end are taken to be gone.
    pub(super) fn clearance(
        &mut self,
        held: &Reservation,
        mut placements: Placements,
        counts: impl Fn(&PodRecord) -> bool,
    ) -> Clearance {
        placements.sort_unstable_by_key(|(pod, node)| (*node, *pod));
        let mut all =
            Clearance { at: self.workloads.now, evidence: Evidence::Limit, overruns_at: None };
        self.waiting_as(&held.request, |planner| {
            for &(pod, node) in &placements {
                planner.cluster.hold(pod, node, Rank::Reserved(held.leaf));
            }
            for members in placements.chunk_by(|a, b| a.1 == b.1) {
                let unsure = Clearance { evidence: Evidence::Age, ..all };
                all = planner.drain(members, all, &counts).unwrap_or(unsure);
            }
        });
        all
    }

    /// Takes pods off one node, in the order of their ends, until these members fit there.
    fn drain(
        &mut self,
        members: &[(PodId, NodeId)],
        mut clearance: Clearance,
        counts: impl Fn(&PodRecord) -> bool,
    ) -> Option<Clearance> {
        let mut leaving = Vec::new();
        for pod in self.cluster.pods_on(members[0].1).to_vec() {
            self.work += 8;
            match self.end_of(pod) {
                Some(end) if counts(self.pod(pod)) => leaving.push(Reverse((end, pod))),
                Some(_) => self.cluster.unplace(pod),
                None => {}
            }
        }
        leaving.sort_unstable();
        for &(member, node) in members {
            while !self.cluster.fits(member, node) {
                let Reverse((end, pod)) = leaving.pop()?;
                self.cluster.unplace(pod);
                clearance = clearance.after(end);
            }
        }
        Some(clearance)
    }
}
