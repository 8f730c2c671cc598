//! How long a pod is expected to run, and so when it is expected to end.

use std::time::Duration;

use super::{PodRecord, Request, Role, Workloads};
use crate::config::properties::PreemptionPolicy;
use crate::ids::PodId;
use crate::model::{RunLimit, Time};
use crate::queue::QueueState;

/// Kubernetes gives a pod's start in whole seconds, so a pod that keeps to its limit may seem not to.
const LEEWAY: Duration = Duration::from_secs(2);

/// What an expectation rests on, the surest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Evidence {
    #[default]
    Limit,
    Prediction,
    /// Only how long the pod has run so far.
    Age,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct End {
    /// Never in the past. A pod that has overrun is given as long again as it has overrun.
    pub(crate) at: Time,
    pub(crate) evidence: Evidence,
    /// The time from which `at` recedes. `None` if the pod can be made to go.
    pub(crate) overruns_at: Option<Time>,
}

impl PodRecord {
    pub(crate) fn limit(&self) -> Option<RunLimit> {
        self.extras.as_ref()?.limit
    }
}

impl Workloads {
    /// The pod's limit, or else a prediction. `None` with neither, or if it is not expected to end.
    pub(crate) fn expected_run(
        &self,
        id: PodId,
        queues: &QueueState,
    ) -> Option<(Duration, Evidence)> {
        let pod = Some(self.pod(id)).filter(|pod| !pod.is_endless())?;
        // A stand-in lasts as long as the member that it stands in for.
        let of_member = || {
            let mut members = self.members(pod.gang.filter(|_| pod.role != Role::Real)?);
            members.find(|(_, member)| member.role == Role::Real)?.1.limit()
        };
        match pod.limit().or_else(of_member) {
            Some(limit) => Some((limit.duration, Evidence::Limit)),
            None => Some((queues.predicted_run(pod.app()?)?, Evidence::Prediction)),
        }
    }

    /// The same for the last of a unit's pods to end.
    pub(crate) fn expected_run_of(
        &self,
        request: &Request,
        queues: &QueueState,
    ) -> Option<Duration> {
        let mut pods = request.members.iter().chain(&request.spares);
        pods.try_fold(Duration::ZERO, |longest, pod| {
            Some(longest.max(self.expected_run(*pod, queues)?.0))
        })
    }

    /// When a placed pod is expected to end. `None` if it is not.
    /// `yields` says whether whoever waits for its room may evict it past a soft limit.
    pub(crate) fn expected_end(
        &self,
        id: PodId,
        queues: &QueueState,
        yields: impl FnOnce() -> bool,
    ) -> Option<End> {
        let (pod, now) = (Some(self.pod(id)).filter(|pod| !pod.is_endless())?, self.now);
        let certain =
            |at: Time| End { at: at.max(now), evidence: Evidence::Limit, overruns_at: None };
        if pod.is_leaving() {
            return Some(certain(
                pod.extras.as_ref().and_then(|it| it.deletion_due).unwrap_or(now),
            ));
        }
        let (run, evidence) =
            self.expected_run(id, queues).unwrap_or((Duration::ZERO, Evidence::Age));
        let end = pod.started + run;
        if self.has_enforceable_limit(pod, queues) && yields() {
            return Some(certain(end));
        }
        let (at, evidence) = match end < now {
            true => (now + now.since(end), evidence.max(Evidence::Prediction)),
            false => (end, evidence),
        };
        Some(End { at, evidence, overruns_at: Some(end).filter(|_| !self.options.pods_never_end) })
    }

    /// From when a placed pod is past its soft limit, and from when past its loan.
    pub(crate) fn overrun_times(&self, id: PodId) -> [Option<Time>; 2] {
        let pod = self.pod(id);
        let soft = pod.limit().filter(|limit| limit.is_soft && pod.app().is_some());
        let ends = [soft.map(|limit| pod.started + limit.duration), self.loans.get(&id).copied()];
        let comes = |end: &Time| *end <= self.now || !self.options.pods_never_end;
        ends.map(|end| Some(end.filter(comes)? + LEEWAY))
    }

    /// Whether the pod has a soft limit, and nothing is set that would keep it from being evicted then.
    fn has_enforceable_limit(&self, pod: &PodRecord, queues: &QueueState) -> bool {
        let policy = |app| queues.properties(queues.leaf_of(app)).preemption_policy;
        pod.limit().is_some_and(|limit| limit.is_soft)
            && !(pod.critical || self.options.disable_eviction)
            && queues.config().preemption
            && pod.app().is_some_and(|app| policy(app) != PreemptionPolicy::Disabled)
    }
}
