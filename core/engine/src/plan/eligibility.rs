//! Who may be evicted for whom.

use std::time::Duration;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::guarantees::{Side, Stake};
use super::victims::{Basis, Victim};
use super::{Planner, PreemptionCause};
use crate::config::properties::PreemptionPolicy;
use crate::ids::{NodeId, PodId, QueueId, ResourceId, ShapeId};
use crate::model::Name;
use crate::resource::Size;
use crate::workloads::{GangId, Phase, PodRecord, PodState, Request, Role};

/// How long a disruption budget that blocks a guarantee is obeyed, unless a queue says otherwise.
const BUDGET_GRACE: Duration = Duration::from_secs(10 * 60);

/// How far a plan goes. Each is tried only if those before it fail, and includes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Resort {
    #[default]
    Plain,
    /// Takes the room of nominees that the asker could evict once they had landed.
    Displacing,
    /// Takes work that is partly inside its queue's guarantee.
    Straddling,
    PastBudgets,
}

/// A protection that is set aside, only to learn whether it is what keeps the asker waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiver {
    Priority,
    MinRunTime,
    QueuePolicy,
}

/// What has kept pods off a plan so far.
#[derive(Clone, Default)]
pub(super) struct Protections {
    /// The resorts that would get past some of it.
    pub(super) resorts: SmallVec<[Resort; 3]>,
    /// A disruption budget: its namespace and name, and whether its grace is `never`.
    pub(super) budget: Option<(Name, Name, bool)>,
    pub(super) waivers: SmallVec<[Waiver; 3]>,
}

/// One asker's rights, with what has been worked out about each leaf and gang so far.
pub(super) struct PreemptorContext {
    pub(super) cause: PreemptionCause,
    priority: i32,
    expendable: bool,
    gang: Option<GangId>,
    size: Size,
    /// From the asker's leaf to the root.
    pub(super) path: Side,
    /// Victims come from this queue's subtree.
    fence: Option<QueueId>,
    leaves: FxHashMap<QueueId, VictimBound>,
    /// How many members are above the minimum, and the lowest of their ranks, per gang and group.
    surplus: FxHashMap<(GangId, Option<usize>), (usize, u32)>,
    /// Two nodes with room for each shape that might be moved.
    pub(super) other_nodes: FxHashMap<ShapeId, [Option<NodeId>; 2]>,
}

/// How far the asker reaches into one leaf.
#[derive(Default)]
struct VictimBound {
    /// The highest priority that may be evicted there for the asker's priority, node or quota.
    by_priority: Option<i64>,
    /// The same for its guarantee. `None` unless it is under that.
    by_guarantee: Option<i64>,
    /// Priority shields nothing that a guarded queue holds of these beyond its guarantee.
    reclaimable: SmallVec<[ResourceId; 2]>,
    /// The queues whose guarantees a victim there draws on.
    guarded: Side,
    /// A fence, or the leaf's own policy, keeps an asker out that has a claim there.
    is_closed: bool,
}

impl PreemptorContext {
    /// Makes a context with no asker.
    pub(super) fn new(cause: PreemptionCause) -> Self {
        Self {
            cause,
            priority: 0,
            expendable: false,
            gang: None,
            size: Size::default(),
            path: Side::new(),
            fence: None,
            leaves: FxHashMap::default(),
            surplus: FxHashMap::default(),
            other_nodes: FxHashMap::default(),
        }
    }

    fn bound(&mut self, planner: &Planner<'_>, leaf: QueueId) -> &VictimBound {
        if !self.leaves.contains_key(&leaf) {
            self.leaves.insert(leaf, planner.bound_in(self, leaf));
        }
        &self.leaves[&leaf]
    }
}

impl Planner<'_> {
    pub(super) fn context(&self, request: &Request, cause: PreemptionCause) -> PreemptorContext {
        let lead = self.pod(request.lead);
        let path: Side =
            self.leaf_of(lead).into_iter().flat_map(|it| self.queues.ancestors(it)).collect();
        let fence = path.iter().copied().find(|queue| {
            self.has_policy(*queue, PreemptionPolicy::Fence)
                || !self.over_max(*queue, &request.size, &[]).is_empty()
        });
        let priorities = request.members.iter().map(|pod| self.pod(*pod).priority);
        PreemptorContext {
            priority: priorities.min().unwrap_or(lead.priority),
            expendable: lead.expendable,
            gang: lead.gang,
            size: request.size.clone(),
            path,
            fence,
            ..PreemptorContext::new(cause)
        }
    }

    fn has_policy(&self, queue: QueueId, policy: PreemptionPolicy) -> bool {
        self.waiver != Some(Waiver::QueuePolicy)
            && self.queues.properties(queue).preemption_policy == policy
    }

    /// Whether this plan goes as far as `resort`. If not, a later one may.
    pub(super) fn resorts_to(&mut self, resort: Resort) -> bool {
        if self.resort < resort && !self.protections.resorts.contains(&resort) {
            self.protections.resorts.push(resort);
        }
        self.resort >= resort
    }

    /// Whether this protection is set aside. If not, it is noted as one that has mattered.
    fn waives(&mut self, waiver: Waiver) -> bool {
        if !self.protections.waivers.contains(&waiver) {
            self.protections.waivers.push(waiver);
        }
        self.waiver == Some(waiver)
    }

    /// On what basis the asker may evict the pod after `victims`, guarantees and budgets aside.
    pub(super) fn eligibility(
        &mut self,
        context: &mut PreemptorContext,
        id: PodId,
        victims: &[Victim],
    ) -> Option<Basis> {
        let pod = self.pod(id);
        if !pod.can_be_asked_to_go() || (pod.gang.is_some() && pod.gang == context.gang) {
            return None;
        }
        if context.cause == PreemptionCause::Draining {
            return (!pod.is_endless()).then_some(Basis::Draining);
        }
        let basis = match self.leaf_of(pod) {
            _ if let PreemptionCause::Moving { marked_only } = context.cause => {
                ((pod.movable || !marked_only) && self.can_move(context, id))
                    .then_some(Basis::Moved)
            }
            Some(leaf) => self.basis_in_queue(context, id, leaf, victims),
            None => self.basis_outside_queues(context, pod),
        };
        basis.filter(|_| self.is_evictable(id))
    }

    /// Whether the pod is of a kind, in a state and of an age to be a victim of anyone's.
    fn is_evictable(&mut self, id: PodId) -> bool {
        let (pod, spared) = (self.pod(id), &self.workloads.spared);
        if pod.critical || !(pod.state == PodState::Bound || pod.role == Role::Absent) {
            return false;
        }
        let now = self.workloads.now;
        let least = self.leaf_of(pod).map(|leaf| self.queues.properties(leaf).min_run_time);
        let of_age = least.filter(|least| !least.is_zero()).map(|least| pod.started + least);
        let of_age = of_age.filter(|of_age| *of_age > now && !self.waives(Waiver::MinRunTime));
        let spared = if spared.is_empty() { None } else { spared.get(&id).copied() };
        let Some(eligible) = spared.max(of_age).filter(|eligible| *eligible > now) else {
            return true;
        };
        self.eligible_at = Some(self.eligible_at.map_or(eligible, |first| first.min(eligible)));
        false
    }

    /// The basis against a pod that is charged to no queue, such as another scheduler's.
    fn basis_outside_queues(&self, context: &PreemptorContext, pod: &PodRecord) -> Option<Basis> {
        let is_lower = pod.priority < context.priority && context.fence.is_none();
        match context.cause {
            _ if !self.workloads.options.policy.preempts_foreign => None,
            PreemptionCause::Critical => Some(Basis::Critical),
            _ if pod.required_node().is_some() => None,
            PreemptionCause::QuotaCut
            | PreemptionCause::Moving { .. }
            | PreemptionCause::Draining => None,
            _ if pod.expendable && !context.expendable => Some(Basis::Expendable),
            PreemptionCause::RequiredNode => is_lower.then_some(Basis::RequiredNode),
            PreemptionCause::Queues { priority, .. } => {
                (priority && is_lower).then_some(Basis::Priority)
            }
        }
    }

    fn basis_in_queue(
        &mut self,
        context: &mut PreemptorContext,
        id: PodId,
        leaf: QueueId,
        victims: &[Victim],
    ) -> Option<Basis> {
        let (pod, cause, is_expendable) = (self.pod(id), context.cause, context.expendable);
        if cause == PreemptionCause::Critical {
            return Some(Basis::Critical);
        }
        // A DaemonSet's pod comes straight back, so it goes only if it is borrowing.
        let is_pinned = pod.required_node().is_some();
        if pod.expendable && !is_expendable && !is_pinned && cause != PreemptionCause::QuotaCut {
            return (!self.has_policy(leaf, PreemptionPolicy::Disabled))
                .then_some(Basis::Expendable);
        }
        let bound = context.bound(self, leaf);
        let reaches = |ceiling: i64| !is_pinned && i64::from(pod.priority) <= ceiling;
        // An expendable asker would be evicted in its turn by any pod that is not.
        if let Some(ceiling) = bound.by_guarantee.filter(|_| pod.expendable || !is_expendable) {
            let is_reclaimed =
                |it: Stake| it.excess > 0 && bound.reclaimable.contains(&it.resource);
            let borrows = |queue: &QueueId| self.stakes(*queue, &[id], victims).any(is_reclaimed);
            if reaches(ceiling)
                || bound.guarded.iter().any(borrows)
                || (!is_pinned && self.waives(Waiver::Priority))
            {
                return Some(Basis::Guarantee);
            }
        }
        if bound.is_closed {
            self.waives(Waiver::QueuePolicy);
        }
        bound.by_priority.is_some_and(reaches).then_some(match cause {
            PreemptionCause::RequiredNode => Basis::RequiredNode,
            PreemptionCause::QuotaCut => Basis::QuotaCut,
            _ => Basis::Priority,
        })
    }

    fn bound_in(&self, context: &PreemptorContext, leaf: QueueId) -> VictimBound {
        let (asker, mut bound) = (i64::from(context.priority), VictimBound::default());
        let requires_node = context.cause == PreemptionCause::RequiredNode;
        if requires_node && self.workloads.options.policy.trusts_required_node {
            return VictimBound { by_priority: Some(asker), ..bound };
        }
        let (own_side, mut far_side) = match context.path.first() {
            Some(&own) => (self.side(own, leaf), self.side(leaf, own)),
            None => (Side::new(), self.queues.ancestors(leaf).collect()),
        };
        let is_owed = self.fits_guarantees(&own_side, &context.size) == Some(true);
        if self.has_policy(leaf, PreemptionPolicy::Disabled)
            || context.fence.is_some_and(|fence| !self.queues.is_within(leaf, fence))
        {
            return VictimBound { is_closed: is_owed, ..bound };
        }
        match context.cause {
            PreemptionCause::Queues { priority, guarantee } => {
                let relative = self.relative_priority(context.priority, &own_side, &far_side);
                bound.by_priority = relative.filter(|_| priority).map(|it| it.min(asker - 1));
                bound.by_guarantee = (guarantee && is_owed).then(|| relative.unwrap_or(i64::MIN));
                if [leaf, context.path[0]].iter().all(|leaf| self.queues.reclaims_any(*leaf)) {
                    let asked = context.size.iter().map(|(resource, _)| resource);
                    bound
                        .reclaimable
                        .extend(asked.filter(|it| self.guarantee_of(&own_side, *it).is_some()));
                }
            }
            PreemptionCause::RequiredNode => {
                bound.by_priority = Some(asker);
                far_side.extend(far_side.is_empty().then_some(leaf));
            }
            _ => bound.by_priority = Some(i64::MAX),
        }
        far_side.retain(|queue| !self.queues.guaranteed(*queue).is_empty());
        VictimBound { guarded: far_side, ..bound }
    }

    /// The asker's priority as the victim's leaf sees it, through every offset and fence between them.
    fn relative_priority(
        &self,
        priority: i32,
        own_side: &[QueueId],
        far_side: &[QueueId],
    ) -> Option<i64> {
        let mut priority = self.priority_above(own_side, priority);
        for properties in far_side.iter().rev().map(|queue| self.queues.properties(*queue)) {
            if properties.priority_fence {
                return (i64::from(properties.priority_offset) <= priority).then_some(i64::MAX);
            }
            priority -= i64::from(properties.priority_offset);
        }
        Some(priority)
    }

    /// A pod's priority as the parent of the last of these queues sees it.
    pub(super) fn priority_above(&self, side: &[QueueId], priority: i32) -> i64 {
        side.iter()
            .map(|queue| self.queues.properties(*queue))
            .fold(priority.into(), |below, it| {
                i64::from(it.priority_offset) + if it.priority_fence { 0 } else { below }
            })
    }

    /// Whether the asker could evict this nominee by priority as soon as it had landed.
    pub(super) fn would_evict(&self, context: &mut PreemptorContext, id: PodId) -> bool {
        let pod = self.pod(id);
        let Some(leaf) = self.leaf_of(pod).filter(|_| pod.state == PodState::Nominated) else {
            return false;
        };
        let cause = context.cause;
        let bound = context.bound(self, leaf);
        let is_lower = bound.by_priority.is_some_and(|ceiling| i64::from(pod.priority) <= ceiling);
        match cause {
            PreemptionCause::Critical => !pod.critical,
            PreemptionCause::Queues { .. }
                if is_lower && !pod.critical && pod.required_node().is_none() =>
            {
                bound.guarded.iter().all(|it| self.stakes(*it, &[id], &[]).all(|it| it.excess >= 0))
            }
            _ => false,
        }
    }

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
        match (basis, leaf) {
            (Basis::RequiredNode, _) if !is_trusted && pod.priority >= context.priority => false,
            // A gang that borrows is not shielded by one member, such as a launcher with no GPU.
            (Basis::Guarantee, Some(leaf))
                if self.leaf_of(pod) == Some(leaf)
                    && !context.bound(self, leaf).reclaimable.is_empty()
                    && !context.bound(self, leaf).guarded.is_empty() =>
            {
                self.is_evictable(id)
            }
            _ => self.eligibility(context, id, victims).is_some(),
        }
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
        if matches!(basis, Basis::Critical | Basis::Expendable | Basis::Moved | Basis::Draining) {
            return Some(false);
        }
        let mut guarded = Side::new();
        for leaf in pods.iter().filter_map(|pod| self.leaf_of(self.pod(*pod))) {
            for queue in &context.bound(self, leaf).guarded {
                guarded.extend((!guarded.contains(queue)).then_some(*queue));
            }
        }
        let is_needed = |it: &Stake| {
            context.size.get(it.resource) > 0
                || matches!(basis, Basis::QuotaCut | Basis::RequiredNode)
        };
        let mut straddles = false;
        for queue in guarded {
            let stakes: SmallVec<[Stake; 2]> = self.stakes(queue, pods, victims).collect();
            let mut exceeded = stakes.iter().filter(|it| it.excess > 0 && is_needed(it));
            if !stakes.iter().any(Stake::straddles) {
                (stakes.is_empty() || exceeded.next().is_some()).then_some(())?;
                continue;
            }
            // Such work could not preempt back, so the queues cannot take turns. But where the
            // cluster is too small for both guarantees, a single pod that came first stays.
            let both_fit = |it: &Stake| {
                let own_side = self.side(context.path[0], queue);
                let own = self.guarantee_of(&own_side, it.resource).unwrap_or(0);
                i128::from(own) + i128::from(it.guarantee)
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

        let has_grace = matches!(basis, Basis::Guarantee | Basis::Expendable);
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
