//! Who may evict a pod that is past its soft limit or its loan.

use super::Planner;
use super::eligibility::PreemptorContext;
use crate::config::properties::PreemptionPolicy;
use crate::ids::{PodId, QueueId};
use crate::workloads::Request;

impl Planner<'_> {
    /// Whether the unit has any claim on the room of pods that pass a soft limit. One that replaces
    /// such a pod has none, or two jobs whose limits are too short would take turns for ever.
    pub(super) fn claims_overruns(&self, request: &Request) -> bool {
        let lead = self.pod(request.lead);
        lead.may_preempt && !(lead.expendable || lead.follows_overrun)
    }

    /// Whether the asker may evict a pod of this leaf now, for having run too long.
    pub(super) fn has_overrun(&self, asker: &PreemptorContext, id: PodId, leaf: QueueId) -> bool {
        let (pod, now) = (self.pod(id), self.workloads.now);
        let [soft, loan] =
            self.workloads.overrun_times(id).map(|at| at.is_some_and(|at| at <= now));
        // A holder takes back its own room, which no fence is meant to keep from it.
        let is_owed = loan && asker.holder_created.is_some_and(|created| created <= pod.started);
        !self.has_policy(leaf, PreemptionPolicy::Disabled)
            && (is_owed || (soft && self.yields_at_limit(asker, id)))
    }

    /// Whether the pod's room is the asker's to take once the pod passes its soft limit.
    pub(super) fn yields_at_limit(&self, asker: &PreemptorContext, id: PodId) -> bool {
        self.leaf_of(self.pod(id)).is_some_and(|leaf| {
            asker.claims_overruns
                && asker.fence.is_none_or(|fence| self.queues.is_within(leaf, fence))
                && !self.would_come_back(asker, id, leaf)
        })
    }

    /// Whether the pod has come back once already, and its next replacement could evict the asker
    /// by its priority or its queue's guarantee.
    fn would_come_back(&self, asker: &PreemptorContext, id: PodId, leaf: QueueId) -> bool {
        let (pod, Some(&own)) = (self.pod(id), asker.path.first()) else { return false };
        let (own_side, far_side) = (self.side(own, leaf), self.side(leaf, own));
        if !(pod.follows_overrun && pod.may_preempt)
            || self.has_policy(own, PreemptionPolicy::Disabled)
            || far_side.iter().any(|it| self.has_policy(*it, PreemptionPolicy::Fence))
            || self.fits_guarantees(&own_side, &asker.size) == Some(true)
        {
            return false;
        }
        let is_higher = self.queues.properties(leaf).priority_preemption
            && pod.priority > asker.priority
            && self.priority_above(&far_side, pod.priority)
                >= self.priority_above(&own_side, asker.priority);
        let pods = [id];
        let stakes = far_side.iter().flat_map(|queue| self.stakes(*queue, &pods, &[]));
        is_higher || stakes.map(|it| it.excess <= 0).min() == Some(true)
    }
}
