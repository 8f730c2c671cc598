//! Takes one victim, or its whole gang, if guarantees and disruption budgets allow it.

use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::eligibility::PreemptorContext;
use super::guarantees::{Side, Stake};
use super::resorts::Resort;
use super::victims::{Basis, Victim};
use super::{Planner, PreemptionCause};
use crate::ids::{PodId, QueueId, ResourceId};
use crate::model::Name;
use crate::resource::is_standard;
use crate::workloads::{GangId, Phase, PodRecord, Role};

/// How long a disruption budget that blocks a guarantee is obeyed, unless a queue says otherwise.
const BUDGET_GRACE: Duration = Duration::from_secs(10 * 60);

impl Planner<'_> {
    /// Adds a pod to the victims, with the rest of its gang if it is not above the minimum, unless
    /// one of them is not eligible, or a guarantee or a budget forbids it.
    pub(super) fn take(
        &mut self,
        context: &mut PreemptorContext,
        id: PodId,
        victims: &mut Vec<Victim>,
    ) -> bool {
        let before = victims.len();
        let taken = self.try_take(context, id, victims).is_some();
        if !taken {
            victims.truncate(before);
        }
        taken
    }

    fn try_take(
        &mut self,
        context: &mut PreemptorContext,
        id: PodId,
        victims: &mut Vec<Victim>,
    ) -> Option<()> {
        let basis = self.eligibility(context, id, victims)?;
        let whole_gang = self.takes_whole_gang(context, id, victims);
        let mut pods: SmallVec<[PodId; 1]> = smallvec![id];
        if let Some(gang) = whole_gang {
            let placed = self
                .workloads
                .members(gang)
                .filter(|(_, pod)| pod.state.is_placed() && pod.has_room());
            pods = placed
                .map(|(id, _)| id)
                .filter(|id| victims.iter().all(|it| it.pod != *id))
                .collect();
            self.work += pods.len();
            pods.iter()
                .all(|pod| self.goes_with(context, *pod, id, basis, victims))
                .then_some(())?;
        }
        let straddles = self.check_guarantees(context, basis, &pods, victims)?;
        for pod in pods {
            let past_budget = self.check_budgets(context, basis, pod, victims)?;
            let (node, assignment) = (self.cluster.node_of(pod)?, self.cluster.assignment_of(pod));
            victims.push(Victim {
                pod,
                node,
                basis,
                past_budget,
                assignment,
                whole_gang,
                straddles,
            });
        }
        Some(())
    }

    /// Whether a member may be evicted along with `first`, which takes its whole gang.
    fn goes_with(
        &mut self,
        context: &mut PreemptorContext,
        id: PodId,
        first: PodId,
        basis: Basis,
        victims: &[Victim],
    ) -> bool {
        let (pod, leaf) = (self.pod(id), self.leaf_of(self.pod(first)));
        let is_trusted = self.workloads.options.policy.trusts_required_node;
        if basis == Basis::RequiredNode && !is_trusted && pod.priority >= context.priority {
            return false;
        }
        // A gang that borrows is not shielded by one member, such as a launcher with no GPU.
        let shared = leaf.filter(|_| basis == Basis::Guarantee && self.leaf_of(pod) == leaf);
        let bound = shared.map(|leaf| context.bound(self, leaf));
        if bound.is_some_and(|it| !it.reclaimable.is_empty() && !it.guarded.is_empty()) {
            return self.is_evictable(id);
        }
        self.eligibility(context, id, victims).is_some()
    }

    /// The gang that could not go on without this pod, after `victims`.
    pub(super) fn takes_whole_gang(
        &mut self,
        context: &mut PreemptorContext,
        id: PodId,
        victims: &[Victim],
    ) -> Option<GangId> {
        let (workloads, pod) = (self.workloads, self.pod(id));
        let gang_id = pod
            .gang
            .filter(|_| context.cause != PreemptionCause::Draining && !pod.is_departing())?;
        let gang = workloads.gang(gang_id);
        if gang.phase == Phase::Dissolved {
            return None;
        }
        if gang.groups().is_empty() {
            return pod.in_minimum.then_some(gang_id);
        }
        let group = gang.group_of(pod);
        let minimum = gang.minimum(group?);
        let alike = |other: &PodRecord| other.gang == pod.gang && gang.group_of(other) == group;
        let (surplus, first_elastic_rank) =
            *context.surplus.entry((gang_id, group)).or_insert_with(|| {
                self.work += gang.members.len();
                let runs = |pod: &PodRecord| {
                    pod.state.is_placed() && pod.role != Role::Absent && pod.has_room()
                };
                let running = workloads.members(gang_id).filter(|(_, pod)| alike(pod) && runs(pod));
                let mut ranks: Vec<_> = running.map(|(_, pod)| pod.rank()).collect();
                ranks.sort_unstable();
                (ranks.len().saturating_sub(minimum), ranks.get(minimum).copied().unwrap_or(0))
            });
        let taken = victims.iter().filter(|victim| alike(workloads.pod(victim.pod))).count();
        (taken >= surplus || pod.rank() < first_elastic_rank).then_some(gang_id)
    }

    /// Checks that each guarantee that the pods draw on is exceeded in something that the asker needs.
    /// `None` if they must stay, and otherwise whether their going takes a queue below its guarantee.
    fn check_guarantees(
        &mut self,
        context: &mut PreemptorContext,
        basis: Basis,
        pods: &[PodId],
        victims: &[Victim],
    ) -> Option<bool> {
        if matches!(
            basis,
            Basis::Critical | Basis::Expendable | Basis::Overrun | Basis::Moved | Basis::Draining
        ) {
            return Some(false);
        }
        let (mut guarded, mut reclaimable) = (Side::new(), SmallVec::<[ResourceId; 2]>::new());
        for leaf in pods.iter().filter_map(|pod| self.leaf_of(self.pod(*pod))) {
            let bound = context.bound(self, leaf);
            for queue in &bound.guarded {
                guarded.extend((!guarded.contains(queue)).then_some(*queue));
            }
            reclaimable.clone_from(&bound.reclaimable);
        }
        if guarded.is_empty() {
            return Some(false);
        }
        let is_for_room = !matches!(basis, Basis::QuotaCut | Basis::RequiredNode);
        let asked = context.size.iter().map(|(resource, _)| resource);
        let contested = asked.filter(|it| is_for_room && self.is_contested(context, *it));
        let contested: SmallVec<[ResourceId; 4]> = contested.collect();
        let is_contested = |it: ResourceId| contested.contains(&it);
        let mut straddles = false;
        for queue in guarded {
            let stakes: SmallVec<[Stake; 2]> = self.stakes(queue, pods, victims).collect();
            let has_contested = stakes.iter().any(|it| is_contested(it.resource));
            // A guarantee of CPUs shields no GPU that is another queue's due.
            let is_borrowed = |it: &ResourceId| {
                is_contested(*it)
                    && self.usage(pods.iter().copied(), queue, *it) > 0
                    && !is_standard(self.cluster.resources().name(*it))
            };
            if basis == Basis::Guarantee && !has_contested && reclaimable.iter().any(is_borrowed) {
                continue;
            }
            let is_needed = |it: &Stake| match has_contested {
                true => is_contested(it.resource),
                false => !is_for_room || context.size.get(it.resource) > 0,
            };
            let mut exceeded = stakes.iter().filter(|it| it.excess > 0 && is_needed(it));
            if !stakes.iter().any(Stake::straddles) {
                (stakes.is_empty() || exceeded.next().is_some()).then_some(())?;
                continue;
            }
            // Such work could not preempt back, so the queues cannot take turns. But where the
            // cluster is too small for its guarantee beside the asker, a single pod that came first stays.
            let both_fit = |it: &Stake| {
                let own_side = self.side(context.path[0], queue);
                let own = self.guarantee_of(&own_side, it.resource).unwrap_or(0);
                let used = own_side.last().map_or(0, |top| self.projected(*top, it.resource, &[]));
                let wanted = used + i128::from(context.size.get(it.resource));
                wanted.min(own.into()) + i128::from(it.guarantee)
                    <= self.queues.capacity().get(it.resource)
            };
            let may_go = basis == Basis::Guarantee
                && self.workloads.options.policy.reclaims_borrowed_room
                && exceeded.any(|it| pods.len() > 1 || both_fit(it));
            straddles = true;
            (may_go && self.resorts_to(Resort::Straddling)).then_some(())?;
        }
        Some(straddles)
    }

    /// Whether the asker is short of the resource where it is making room. A flavor is short with
    /// its resource, and devices, which only queues count, are taken to be.
    fn is_contested(&self, context: &PreemptorContext, resource: ResourceId) -> bool {
        let flavor = self.cluster.flavors().iter().find(|it| it.id == resource);
        let base = flavor.map_or(resource, |it| it.resource);
        self.workloads.options.policy.reclaims_borrowed_room
            && (context.shortfall.iter().any(|it| it.0 == resource || it.0 == base)
                || self.cluster.capacity().get(base) == 0)
    }

    /// Checks the pod's disruption budget. `None` if it must stay, and otherwise the budget that its
    /// going would break, if any.
    fn check_budgets(
        &mut self,
        context: &PreemptorContext,
        basis: Basis,
        id: PodId,
        victims: &[Victim],
    ) -> Option<Option<Name>> {
        let Some(budget) = self.objection(id, victims).filter(|_| basis != Basis::Draining) else {
            return Some(None);
        };
        let namespace = &self.cluster.profile_of(id).namespace;

        let has_grace = matches!(basis, Basis::Guarantee | Basis::Expendable | Basis::Overrun);
        let is_never = has_grace && self.budget_grace(id, context.path[0]) == Duration::MAX;
        self.protections
            .budget
            .get_or_insert_with(|| (namespace.clone(), budget.clone(), is_never));
        let may_break = basis == Basis::Critical || (has_grace && !is_never);
        (may_break && self.resorts_to(Resort::PastBudgets)).then_some(Some(budget))
    }

    /// The name of the budget that would refuse to evict the pod along with the other `victims`.
    pub(super) fn objection(&self, id: PodId, victims: &[Victim]) -> Option<Name> {
        let subject = |id: PodId| {
            Some((&**self.cluster.profile_of(id), self.pod(id).health))
                .filter(|_| self.pod(id).role != Role::Absent)
        };
        let others = victims.iter().filter(|it| it.pod != id).filter_map(|it| subject(it.pod));
        self.workloads.budgets.objection(subject(id)?, others).cloned()
    }

    /// How long the victim's budget is obeyed after a warning: as its queue says, or else the asker's.
    pub(crate) fn budget_grace(&self, victim: PodId, asker: QueueId) -> Duration {
        let mut leaves = self.leaf_of(self.pod(victim)).into_iter().chain([asker]);
        leaves.find_map(|leaf| self.queues.properties(leaf).budget_grace).unwrap_or(BUDGET_GRACE)
    }
}
