//! Who may be evicted for whom.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::guarantees::{Side, Stake};
use super::resorts::Waiver;
use super::victims::{Basis, Shortfall, Victim};
use super::{Planner, PreemptionCause};
use crate::config::properties::PreemptionPolicy;
use crate::ids::{NodeId, PodId, QueueId, ResourceId, ShapeId};
use crate::model::Time;
use crate::resource::Size;
use crate::workloads::{GangId, PodRecord, PodState, Request, Role};

/// One asker's rights, with what has been worked out about each leaf and gang so far.
pub(super) struct PreemptorContext {
    pub(super) cause: PreemptionCause,
    pub(super) priority: i32,
    expendable: bool,
    pub(super) claims_overruns: bool,
    gang: Option<GangId>,
    pub(super) size: Size,
    /// From the asker's leaf to the root.
    pub(super) path: Side,
    /// Victims come from this queue's subtree.
    pub(super) fence: Option<QueueId>,
    /// Set if the asker has a reservation.
    pub(super) holder_created: Option<Time>,
    /// What the victims that are being picked are to free, on a node or under a maximum.
    pub(super) shortfall: Shortfall,
    leaves: FxHashMap<QueueId, VictimBound>,
    /// How many members are above the minimum, and the lowest of their ranks, per gang and group.
    pub(super) surplus: FxHashMap<(GangId, Option<usize>), (usize, u32)>,
    /// Two nodes with room for each shape that might be moved.
    pub(super) other_nodes: FxHashMap<ShapeId, [Option<NodeId>; 2]>,
}

/// How far the asker reaches into one leaf.
#[derive(Default)]
pub(super) struct VictimBound {
    /// The highest priority that may be evicted there for the asker's priority, node or quota.
    by_priority: Option<i64>,
    /// The same for its guarantee. `None` unless it is under that.
    by_guarantee: Option<i64>,
    /// Priority shields nothing that a guarded queue holds of these beyond its guarantee.
    pub(super) reclaimable: SmallVec<[ResourceId; 2]>,
    /// The queues whose guarantees a victim there draws on.
    pub(super) guarded: Side,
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
            claims_overruns: false,
            gang: None,
            size: Size::default(),
            path: Side::new(),
            fence: None,
            holder_created: None,
            shortfall: Shortfall::new(),
            leaves: FxHashMap::default(),
            surplus: FxHashMap::default(),
            other_nodes: FxHashMap::default(),
        }
    }

    pub(super) fn bound(&mut self, planner: &Planner<'_>, leaf: QueueId) -> &VictimBound {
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
        let is_holder =
            self.workloads.reservations.contains_key(&self.workloads.unit_of(request.lead));
        let priorities = request.members.iter().map(|pod| self.pod(*pod).priority);
        PreemptorContext {
            priority: priorities.min().unwrap_or(lead.priority),
            expendable: lead.expendable,
            claims_overruns: self.claims_overruns(request),
            gang: lead.gang,
            size: request.size.clone(),
            path,
            fence,
            holder_created: is_holder.then_some(lead.created),
            ..PreemptorContext::new(cause)
        }
    }

    pub(super) fn has_policy(&self, queue: QueueId, policy: PreemptionPolicy) -> bool {
        self.waiver != Some(Waiver::QueuePolicy)
            && self.queues.properties(queue).preemption_policy == policy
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
    pub(super) fn is_evictable(&mut self, id: PodId) -> bool {
        let (pod, spared) = (self.pod(id), &self.workloads.spared);
        if pod.critical || !(pod.state == PodState::Bound || pod.role == Role::Absent) {
            return false;
        }
        let now = self.workloads.now;
        // A pod that asked for less time than that is not owed more.
        let least = self
            .leaf_of(pod)
            .filter(|_| !pod.overrun)
            .map(|leaf| self.queues.properties(leaf).min_run_time);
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
            PreemptionCause::QuotaCut
            | PreemptionCause::Moving { .. }
            | PreemptionCause::Draining => None,
            _ if pod.expendable && !context.expendable => Some(Basis::Expendable),
            _ if pod.required_node().is_some() => None,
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
        // A DaemonSet's pod comes straight back, so it goes only for an asker that it cannot evict.
        let is_pinned = pod.required_node().is_some();
        if pod.expendable && !is_expendable && cause != PreemptionCause::QuotaCut {
            return (!self.has_policy(leaf, PreemptionPolicy::Disabled))
                .then_some(Basis::Expendable);
        }
        if pod.overrun && !(is_pinned || is_expendable) && self.has_overrun(context, id, leaf) {
            return Some(Basis::Overrun);
        }
        let bound = context.bound(self, leaf);
        let reaches = |ceiling: i64| i64::from(pod.priority) <= ceiling;
        // An expendable asker would be evicted in its turn by any pod that is not.
        if let Some(ceiling) = bound.by_guarantee.filter(|_| pod.expendable || !is_expendable) {
            let is_reclaimed =
                |it: Stake| it.excess > 0 && bound.reclaimable.contains(&it.resource);
            let borrows = |queue: &QueueId| self.stakes(*queue, &[id], victims).any(is_reclaimed);
            let holds_what_is_owed =
                || bound.reclaimable.iter().any(|it| self.charge_of(id).get(*it) > 0);
            if (!is_pinned || holds_what_is_owed())
                && (reaches(ceiling)
                    || bound.guarded.iter().any(borrows)
                    || self.waives(Waiver::Priority))
            {
                return Some(Basis::Guarantee);
            }
        }
        if bound.is_closed {
            self.waives(Waiver::QueuePolicy);
        }
        (!is_pinned && bound.by_priority.is_some_and(reaches)).then_some(match cause {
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
}
