//! Why, and from when, a unit may preempt.

use std::time::Duration;

use super::Planner;
use crate::model::Time;
use crate::workloads::Request;

const PRIORITY_DELAY: Duration = Duration::from_secs(1);
const GUARANTEE_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PreemptionCause {
    /// A higher priority, a guarantee to restore, or both. With neither, only pods that are
    /// expendable or past their soft limit go.
    Queues { priority: bool, guarantee: bool },
    /// The asker is system-critical.
    Critical,
    /// A DaemonSet pod can run nowhere else.
    RequiredNode,
    /// A queue is over a maximum that was lowered.
    QuotaCut,
    /// Enough is free in total, and the victims have room on other nodes.
    Moving { marked_only: bool },
    /// Nobody is evicted: the plan picks the nodes that will be clear soonest.
    Draining,
}

impl Planner<'_> {
    /// The cause for which the request may preempt at `at`, if any.
    pub(crate) fn cause(&self, request: &Request, at: Time) -> Option<PreemptionCause> {
        let (lead, options) = (self.pod(request.lead), &self.workloads.options);
        let requires_node = lead.required_node().is_some();
        let is_willing = request.members.iter().all(|pod| self.pod(*pod).may_preempt)
            || (requires_node && options.policy.trusts_required_node);
        let is_allowed =
            !options.disable_eviction && (requires_node || self.queues.config().preemption);
        let leaf = self.leaf_of(lead).filter(|_| is_willing && is_allowed)?;
        if request.members.iter().all(|pod| self.pod(*pod).critical) {
            return Some(PreemptionCause::Critical);
        }
        if requires_node {
            return Some(PreemptionCause::RequiredNode);
        }
        let [lower, guarantee] =
            self.ends_of_delays(request).map(|end| end.is_some_and(|end| end <= at));
        let priority = lower && self.queues.properties(leaf).priority_preemption;
        (lower || guarantee).then_some(PreemptionCause::Queues { priority, guarantee })
    }

    /// When the request gains a cause that it lacks now.
    pub(crate) fn next_cause(&self, request: &Request) -> Option<Time> {
        let now = self.cause(request, self.workloads.now);
        let ends = self.ends_of_delays(request).into_iter().flatten();
        ends.filter(|end| *end > self.workloads.now && self.cause(request, *end) != now).min()
    }

    /// When the request may first preempt pods of lower priority, and when for its guarantee.
    fn ends_of_delays(&self, request: &Request) -> [Option<Time>; 2] {
        let lead = self.pod(request.lead);
        let Some(leaf) = self.leaf_of(lead) else { return [None; 2] };
        let properties = self.queues.properties(leaf);
        let end = |default| lead.created + properties.preemption_delay.unwrap_or(default);
        let any_gives_way = self.workloads.expendable > 0 || self.workloads.overrun > 0;
        let lower = properties.priority_preemption || (any_gives_way && !lead.expendable);
        let guarantee =
            self.queues.ancestors(leaf).any(|it| !self.queues.guaranteed(it).is_empty());
        [lower.then(|| end(PRIORITY_DELAY)), guarantee.then(|| end(GUARANTEE_DELAY))]
    }

    /// Whether nobody is lower, and the unit is past its nearest guarantee or has none.
    pub(super) fn has_no_claim(&self, request: &Request, cause: PreemptionCause) -> bool {
        let PreemptionCause::Queues { priority, .. } = cause else { return false };
        let leaf = self.leaf_of(self.pod(request.lead));
        let mut path = leaf.into_iter().flat_map(|it| self.queues.ancestors(it));
        self.nobody_is_lower(request, PreemptionCause::Queues { priority, guarantee: false })
            && path.find_map(|queue| self.fits_guarantees(&[queue], &request.size)) != Some(true)
    }

    /// Whether no pod has overrun, and none that is placed or nominated is lower. It saves looking at any.
    pub(crate) fn nobody_is_lower(&self, request: &Request, cause: PreemptionCause) -> bool {
        let priority = self.pod(request.lead).priority;
        matches!(cause, PreemptionCause::Queues { guarantee: false, .. })
            && self.workloads.overrun == 0
            && self.workloads.lowest_priority.is_none_or(|lowest| lowest >= priority)
    }
}
