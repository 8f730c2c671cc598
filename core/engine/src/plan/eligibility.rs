//! Who may be evicted for whom.

use std::time::Duration;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Planner, Victim};
use crate::ids::{PodId, QueueId, ResourceId};
use crate::workloads::{GangId, Phase, PodRecord, PodState, Request, Role};

use crate::config::properties::PreemptionPolicy;
use crate::model::Time;
use crate::resource::{Size, saturate};

const PRIORITY_DELAY: Duration = Duration::from_secs(1);
const GUARANTEE_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PreemptionCause {
    /// A higher priority, a guarantee to restore, or both.
    Queues { priority: bool, guarantee: bool },
    /// A DaemonSet pod can run nowhere else.
    RequiredNode,
    /// A queue is over a maximum that was lowered.
    QuotaCut,
    /// Nobody is evicted: the plan picks the nodes that will be clear soonest.
    Draining,
}

pub(super) type Shortfall = SmallVec<[(ResourceId, i64); 4]>;

/// One asker's rights, with what has been worked out about each leaf and gang so far.
pub(super) struct PreemptorContext {
    pub(super) cause: PreemptionCause,
    priority: i32,
    gang: Option<GangId>,
    size: Size,
    /// From the asker's leaf to the root.
    path: Vec<QueueId>,
    /// Victims come from this queue's subtree.
    fence: Option<QueueId>,
    leaves: FxHashMap<QueueId, VictimBound>,
    /// Members above the minimum, per gang and group.
    surplus: FxHashMap<(GangId, Option<usize>), usize>,
}

/// How far the asker reaches into one leaf.
#[derive(Default)]
struct VictimBound {
    /// The highest priority that may be evicted there.
    ceiling: Option<i64>,
    /// The queues whose guarantees a victim there draws on.
    guarded: SmallVec<[QueueId; 2]>,
}

impl Planner<'_> {
    /// The cause for which the request may preempt at `at`. Otherwise, when it first may, if ever.
    pub(crate) fn cause(
        &self,
        request: &Request,
        at: Time,
    ) -> Result<PreemptionCause, Option<Time>> {
        let lead = self.pod(request.lead);
        let willing = request.members.iter().all(|pod| self.pod(*pod).may_preempt)
            || (lead.required_node().is_some()
                && self.workloads.options.policy.required_node_always_preempts);
        let leaf = self
            .leaf_of(lead)
            .filter(|_| willing && !self.workloads.options.disable_eviction)
            .ok_or(None)?;
        if lead.required_node().is_some() {
            return Ok(PreemptionCause::RequiredNode);
        }
        if !self.queues.config().preemption {
            return Err(None);
        }
        let properties = self.queues.properties(leaf);
        let from = |default| lead.created + properties.preemption_delay.unwrap_or(default);
        let priority = properties.priority_preemption.then(|| from(PRIORITY_DELAY));
        let guaranteed =
            self.queues.ancestors(leaf).any(|queue| !self.queues.guaranteed(queue).is_empty());
        let guarantee = guaranteed.then(|| from(GUARANTEE_DELAY));
        let due = |time: Option<Time>| time.is_some_and(|time| time <= at);
        if due(priority) || due(guarantee) {
            Ok(PreemptionCause::Queues { priority: due(priority), guarantee: due(guarantee) })
        } else {
            Err(priority.into_iter().chain(guarantee).min())
        }
    }

    /// When the request gains a cause that it lacks now.
    pub(crate) fn next_cause(&self, request: &Request) -> Option<Time> {
        let now = self.cause(request, self.workloads.now);
        match (now, self.cause(request, Time(i64::MAX))) {
            (Err(time), _) => time,
            (Ok(now), Ok(ever)) if now != ever => {
                Some(self.pod(request.lead).created + GUARANTEE_DELAY)
            }
            _ => None,
        }
    }

    /// Whether no placed pod has a priority low enough, which saves looking at any.
    pub(crate) fn nobody_is_lower(&self, request: &Request, cause: PreemptionCause) -> bool {
        let priority = self.pod(request.lead).priority;
        cause == PreemptionCause::Queues { priority: true, guarantee: false }
            && self.workloads.lowest_priority.is_none_or(|lowest| lowest >= priority)
    }

    pub(super) fn context(&self, request: &Request, cause: PreemptionCause) -> PreemptorContext {
        let lead = self.pod(request.lead);
        let path: Vec<_> =
            self.leaf_of(lead).into_iter().flat_map(|leaf| self.queues.ancestors(leaf)).collect();
        let fence = path.iter().copied().find(|queue| {
            self.queues.properties(*queue).preemption_policy == PreemptionPolicy::Fence
                || !self.over_max(*queue, &request.size, &[]).is_empty()
        });
        let priority = request
            .members
            .iter()
            .map(|pod| self.pod(*pod).priority)
            .min()
            .unwrap_or(lead.priority);
        PreemptorContext {
            priority,
            gang: lead.gang,
            size: request.size.clone(),
            path,
            fence,
            ..PreemptorContext::new(cause)
        }
    }

    /// A queue's usage once departing pods and `victims` are gone and nominated pods have landed.
    pub(super) fn projected(
        &self,
        queue: QueueId,
        resource: ResourceId,
        victims: &[Victim],
    ) -> i128 {
        let inside = victims.iter().filter(|victim| self.is_under(victim.pod, queue));
        let taken = inside.map(|victim| i128::from(self.cluster.size_of(victim.pod).get(resource)));
        self.queues.allocated(queue).get(resource) + self.workloads.claimed.get(queue, resource)
            - self.workloads.departing.get(queue, resource)
            - taken.sum::<i128>()
    }

    /// By how much `size` would still pass the queue's maximum.
    pub(super) fn over_max(&self, queue: QueueId, size: &Size, victims: &[Victim]) -> Shortfall {
        let asked = self.queues.max(queue).iter().filter(|(resource, _)| size.get(*resource) > 0);
        let excess = asked.map(|&(resource, max)| {
            let after = self.projected(queue, resource, victims) + i128::from(size.get(resource));
            (resource, saturate(after - i128::from(max)))
        });
        excess.filter(|(_, excess)| *excess > 0).collect()
    }

    /// Whether the pod is of a kind, an age and a rank that the asker may evict.
    pub(super) fn is_eligible(&mut self, context: &mut PreemptorContext, id: PodId) -> bool {
        let pod = self.pod(id);
        if pod.is_departing()
            || pod.required_node().is_some()
            || (pod.gang.is_some() && pod.gang == context.gang)
        {
            return false;
        }
        if context.cause == PreemptionCause::Draining {
            return true;
        }
        let Some(leaf) = self.leaf_of(pod).filter(|_| pod.state == PodState::Bound) else {
            return false;
        };
        if context.bound(self, leaf).ceiling.is_none_or(|ceiling| i64::from(pod.priority) > ceiling)
        {
            return false;
        }
        let spared = if self.workloads.spared.is_empty() {
            None
        } else {
            self.workloads.spared.get(&id).copied()
        };
        let min_run_time = self.queues.properties(leaf).min_run_time;
        let eligible = spared.max((!min_run_time.is_zero()).then(|| pod.started + min_run_time));
        match eligible.filter(|eligible| *eligible > self.workloads.now) {
            Some(eligible) => {
                self.eligible_at =
                    Some(self.eligible_at.map_or(eligible, |earliest| earliest.min(eligible)))
            }
            None => return true,
        }
        false
    }

    /// Adds an eligible pod to the victims, with the rest of its gang if it is not above the minimum,
    /// unless a guarantee or a budget forbids it.
    pub(super) fn take(
        &mut self,
        context: &mut PreemptorContext,
        id: PodId,
        victims: &mut Vec<Victim>,
    ) -> bool {
        let before = victims.len();
        let whole_gang = self.takes_whole_gang(context, id, victims);
        let pods: SmallVec<[PodId; 1]> = match whole_gang {
            None => smallvec![id],
            Some(gang) => {
                let members = self.workloads.gang(gang).members.iter().copied();
                let running = members.filter(|pod| is_running(self.pod(*pod)));
                running.filter(|pod| victims.iter().all(|victim| victim.pod != *pod)).collect()
            }
        };
        for pod in pods {
            let allowed = context.cause == PreemptionCause::Draining
                || ((pod == id || self.is_eligible(context, pod))
                    && self.keeps_guarantees(context, pod, victims)
                    && self.keeps_budgets(pod, victims));
            let Some(node) = self.cluster.node_of(pod).filter(|_| allowed) else {
                victims.truncate(before);
                return false;
            };
            let assignment = self.cluster.assignment_of(pod);
            victims.push(Victim { pod, node, assignment, whole_gang });
        }
        true
    }

    /// The gang that could not go on without this pod, after `victims`.
    pub(super) fn takes_whole_gang(
        &mut self,
        context: &mut PreemptorContext,
        id: PodId,
        victims: &[Victim],
    ) -> Option<GangId> {
        let (workloads, pod) = (self.workloads, self.pod(id));
        let gang_id = pod.gang.filter(|_| context.cause != PreemptionCause::Draining)?;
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
        let surplus = *context.surplus.entry((gang_id, group)).or_insert_with(|| {
            self.work += gang.members.len();
            let members = gang.members.iter().map(|member| workloads.pod(*member));
            members
                .filter(|member| alike(member) && is_running(member))
                .count()
                .saturating_sub(minimum)
        });
        (victims.iter().filter(|victim| alike(workloads.pod(victim.pod))).count() >= surplus)
            .then_some(gang_id)
    }

    /// Whether each guarded queue is over its guarantee in something that the asker needs, and stays at or
    /// above it in everything in which it was.
    fn keeps_guarantees(
        &self,
        context: &mut PreemptorContext,
        id: PodId,
        victims: &[Victim],
    ) -> bool {
        let Some(leaf) = self.leaf_of(self.pod(id)) else { return false };
        let size = self.cluster.size_of(id);
        context.bound(self, leaf).guarded.clone().into_iter().all(|queue| {
            let (mut contested, mut over) = (false, false);
            for &(resource, guarantee) in self.queues.guaranteed(queue) {
                let amount = i128::from(size.get(resource));
                if amount == 0 {
                    continue;
                }
                let excess = self.projected(queue, resource, victims) - i128::from(guarantee);
                if (0..amount).contains(&excess) {
                    return false;
                }
                contested = true;
                over |= excess > 0
                    && (context.size.get(resource) > 0
                        || context.cause == PreemptionCause::QuotaCut);
            }
            over || !contested
        })
    }

    fn keeps_budgets(&mut self, id: PodId, victims: &[Victim]) -> bool {
        let profile = self.cluster.profile_of(id);
        let others = victims.iter().map(|victim| &**self.cluster.profile_of(victim.pod));
        let Some(budget) = self.workloads.budgets.objection(profile, others) else { return true };
        self.blocking_budget
            .get_or_insert_with(|| (profile.namespace.clone(), budget.name.clone()));
        false
    }

    /// Whether, below the ancestor shared with the victim, the asker has a guarantee and fits every one it has.
    fn is_under_guarantee(&self, own_side: &[QueueId], size: &Size) -> bool {
        let guarantees = own_side
            .iter()
            .flat_map(|queue| self.queues.guaranteed(*queue).iter().map(move |g| (*queue, g)));
        let mut relevant =
            guarantees.filter(|(_, (resource, _))| size.get(*resource) > 0).peekable();
        relevant.peek().is_some()
            && relevant.all(|(queue, &(resource, guarantee))| {
                self.projected(queue, resource, &[]) + i128::from(size.get(resource))
                    <= guarantee.into()
            })
    }

    /// Whether room that is only reserved for `holder` is the asker's to take.
    pub(crate) fn overrides_reservation(
        &self,
        request: &Request,
        cause: PreemptionCause,
        holder: PodId,
    ) -> bool {
        let leaf_of = |pod| self.leaf_of(self.pod(pod));
        match (cause, leaf_of(request.lead), leaf_of(holder)) {
            (PreemptionCause::RequiredNode, ..) => true,
            (PreemptionCause::Queues { guarantee: true, .. }, Some(own), Some(other)) => {
                let apart = |queue: &QueueId| !self.queues.is_within(other, *queue);
                let own_side: Vec<_> = self.queues.ancestors(own).take_while(apart).collect();
                self.is_under_guarantee(&own_side, &request.size)
            }
            _ => false,
        }
    }

    /// The asker's priority as the victim's leaf sees it, through every offset and fence between them.
    fn relative_priority(
        &self,
        priority: i32,
        own_side: &[QueueId],
        far_side: &[QueueId],
    ) -> Option<i64> {
        let mut priority = i64::from(priority);
        for properties in own_side.iter().map(|queue| self.queues.properties(*queue)) {
            priority = i64::from(properties.priority_offset)
                + if properties.priority_fence { 0 } else { priority };
        }
        for properties in far_side.iter().rev().map(|queue| self.queues.properties(*queue)) {
            if properties.priority_fence {
                return (i64::from(properties.priority_offset) <= priority).then_some(i64::MAX);
            }
            priority -= i64::from(properties.priority_offset);
        }
        Some(priority)
    }

    fn bound_in(&self, context: &PreemptorContext, leaf: QueueId) -> VictimBound {
        let (priority, guarantee) = match context.cause {
            PreemptionCause::RequiredNode => {
                return VictimBound {
                    ceiling: Some(context.priority.into()),
                    ..VictimBound::default()
                };
            }
            _ if self.queues.properties(leaf).preemption_policy == PreemptionPolicy::Disabled => {
                return VictimBound::default();
            }
            PreemptionCause::Queues { priority, guarantee } => (priority, guarantee),
            PreemptionCause::QuotaCut | PreemptionCause::Draining => (false, false),
        };
        let far_side: Vec<_> =
            self.queues.ancestors(leaf).take_while(|queue| !context.path.contains(queue)).collect();
        let guarded = far_side
            .iter()
            .copied()
            .filter(|queue| !self.queues.guaranteed(*queue).is_empty())
            .collect();
        if context.cause == PreemptionCause::QuotaCut {
            return VictimBound { ceiling: Some(i64::MAX), guarded };
        }
        if context.fence.is_some_and(|fence| !self.queues.is_within(leaf, fence)) {
            return VictimBound::default();
        }
        let shared = self.queues.ancestors(leaf).nth(far_side.len());
        let own_side =
            context.path.split(|queue| Some(*queue) == shared).next().unwrap_or_default();
        let relative = self.relative_priority(context.priority, own_side, &far_side);
        let by_guarantee =
            relative.filter(|_| guarantee && self.is_under_guarantee(own_side, &context.size));
        let by_priority = relative
            .filter(|_| priority)
            .map(|relative| relative.min(i64::from(context.priority) - 1));
        VictimBound { ceiling: by_guarantee.max(by_priority), guarded }
    }
}

impl PreemptorContext {
    /// Makes a context with no asker.
    pub(super) fn new(cause: PreemptionCause) -> Self {
        Self {
            cause,
            priority: 0,
            gang: None,
            size: Size::default(),
            path: Vec::new(),
            fence: None,
            leaves: FxHashMap::default(),
            surplus: FxHashMap::default(),
        }
    }

    pub(super) fn path(&self) -> &[QueueId] {
        &self.path
    }

    fn bound(&mut self, planner: &Planner<'_>, leaf: QueueId) -> &VictimBound {
        if !self.leaves.contains_key(&leaf) {
            let bound = planner.bound_in(self, leaf);
            self.leaves.insert(leaf, bound);
        }
        &self.leaves[&leaf]
    }
}

fn is_running(pod: &PodRecord) -> bool {
    pod.state.is_placed() && pod.role != Role::Absent && !pod.is_departing()
}
