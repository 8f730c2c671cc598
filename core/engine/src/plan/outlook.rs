//! Whether preemption would help a waiting unit, and if not, which setting is in the way.

use super::resorts::Waiver;
use super::status::Detail;
use super::victims::{Basis, Victim};
use super::{Planner, PreemptionCause, VictimCostCache};
use crate::config::properties::PreemptionPolicy;
use crate::ids::{PodId, QueueId};
use crate::model::Time;
use crate::workloads::Request;

impl Planner<'_> {
    pub(super) fn preemption_outlook(&mut self, request: &Request) -> String {
        if !self.would_fit_empty_nodes(request) {
            let why = match request.members.len() {
                1 => "no node would take the pod even if it were empty",
                _ => "the gang would not fit even if every node were empty",
            };
            return format!("Preemption cannot help: {why}.");
        }
        self.eviction_outlook(request).unwrap_or_else(|why_not| {
            let moves =
                (self.detail == Detail::Full).then(|| self.moving_outlook(request)).flatten();
            moves.into_iter().fold(why_not, |why_not, moves| format!("{why_not} {moves}"))
        })
    }

    /// Says whom preemption would evict. The error says why it would not help.
    fn eviction_outlook(&mut self, request: &Request) -> Result<String, String> {
        let lead = self.pod(request.lead);
        let Some((cause, leaf)) = self.cause(request, Time(i64::MAX)).zip(self.leaf_of(lead))
        else {
            let why = if self.workloads.options.disable_eviction || !self.queues.config().preemption
            {
                "it is turned off"
            } else if request.members.iter().any(|pod| !self.pod(*pod).may_preempt) {
                "the pod's preemptionPolicy is Never"
            } else {
                "the queue has no guarantee and does not preempt by priority"
            };
            return Err(format!("Preemption is not tried: {why}."));
        };
        if self.nobody_is_lower(request, cause) {
            let why = "no node can be cleared, as no pod has a lower priority";
            return Err(format!("Preemption cannot help: {why}."));
        }
        if self.detail == Detail::Brief {
            return Ok(
                "Preemption is allowed; berth explain says whether it would help.".to_owned()
            );
        }
        match self.plan_preemption(request, cause, &mut VictimCostCache::default()) {
            Some(plan) => Ok(self.describe_plan(leaf, &plan.victims)),
            None => Err(self.describe_failure(request, leaf, cause)),
        }
    }

    fn describe_plan(&self, leaf: QueueId, victims: &[Victim]) -> String {
        if victims.is_empty() {
            return "Pods that are already terminating will make room.".to_owned();
        }
        let real = victims.iter().filter(|victim| !self.pod(victim.pod).key.is_empty());
        let whom = if self.workloads.options.hide_node_details {
            format!("{} of the running pods", real.count())
        } else {
            let names = self.pod_list(real.map(|victim| victim.pod));
            format!("{names} from {}", self.node_list(victims.iter().map(|victim| victim.node)))
        };
        let mut graced = victims.iter().filter(|victim| victim.basis != Basis::Critical);
        let Some((pod, name)) = graced.find_map(|it| Some((it.pod, it.past_budget.as_ref()?)))
        else {
            return format!("Preemption can help, by evicting {whom}.");
        };
        format!(
            "Preemption can help, by evicting {whom}, but {} forbids it. Its owner is warned, and {}s later (preemption.budgetgrace) the budget no longer holds.",
            self.budget_in_words(&self.cluster.profile_of(pod).namespace, name),
            self.budget_grace(pod, leaf).as_secs(),
        )
    }

    /// Names the first protection without which a plan would succeed.
    fn describe_failure(
        &mut self,
        request: &Request,
        leaf: QueueId,
        cause: PreemptionCause,
    ) -> String {
        let protections = self.protections.clone();
        for waiver in protections.waivers {
            self.waiver = Some(waiver);
            let plan = self.plan_preemption(request, cause, &mut VictimCostCache::default());
            self.waiver = None;
            if let Some(why) =
                plan.and_then(|plan| self.describe_waiver(waiver, leaf, &plan.victims))
            {
                return why;
            }
        }
        let Some((namespace, name, never)) = protections.budget else {
            let why = self.describe_spent_guarantee(request, leaf);
            let why =
                why.or_else(|| self.describe_unmet_guarantee(request, leaf)).unwrap_or_default();
            return format!(
                "Preemption cannot help: no node can be cleared of enough pods that it may evict.{why}"
            );
        };
        let setting = if never { " (preemption.budgetgrace is never)" } else { "" };
        let budget = self.budget_in_words(&namespace, &name);
        format!("Preemption cannot help: no node can be cleared within {budget}{setting}.")
    }

    /// Says which guarantee the unit would pass, if it is within another of the same queue.
    fn describe_spent_guarantee(&self, request: &Request, leaf: QueueId) -> Option<String> {
        self.queues.ancestors(leaf).find_map(|queue| {
            let first = |fits: bool| {
                let mut all = self.queues.guaranteed(queue).iter();
                let (resource, _) = all.find(|&&(resource, amount)| {
                    let asked = i128::from(request.size.get(resource));
                    asked > 0 && (self.projected(queue, resource, &[]) + asked <= amount.into()) == fits
                })?;
                Some(self.cluster.resources().name(*resource))
            };
            let (within, past) = first(true).zip(first(false))?;
            Some(format!(
                " It is within the guarantee of {within} of queue {}, but would pass that of {past}, and so is borrowing (resources.guaranteed).",
                self.queues.path(queue)
            ))
        })
    }

    /// Says why being within a guarantee does not help the unit.
    fn describe_unmet_guarantee(&self, request: &Request, leaf: QueueId) -> Option<String> {
        let mut path = self.queues.ancestors(leaf);
        let (queue, fits) =
            path.find_map(|it| Some((it, self.fits_guarantees(&[it], &request.size)?)))?;
        let why = match self.pod(request.lead).expendable {
            true => {
                "a pod below --expendable-pods-priority-cutoff takes room back only from others that are"
            }
            false => {
                "that takes back only what other queues have borrowed of the resources that it names (resources.guaranteed)"
            }
        };
        fits.then(|| {
            format!(" It is within the guarantee of queue {}, but {why}.", self.queues.path(queue))
        })
    }

    fn budget_in_words(&self, namespace: &str, name: &str) -> String {
        match self.reader.as_ref().is_none_or(|reader| reader == namespace) {
            true => format!("disruption budget {namespace}/{name}"),
            false => "a disruption budget of another namespace".to_owned(),
        }
    }

    /// Names a victim's queue, unless the reader, whose queue is `leaf`, has nothing to do with it.
    fn queue_in_words(&self, queue: QueueId, victim: Option<PodId>, leaf: QueueId) -> String {
        match victim.is_none_or(|pod| self.may_name(pod)) || self.queues.is_within(leaf, queue) {
            true => format!("queue {}", self.queues.path(queue)),
            false => "another queue".to_owned(),
        }
    }

    fn describe_waiver(&self, waiver: Waiver, leaf: QueueId, victims: &[Victim]) -> Option<String> {
        let owed = format!("Queue {} is under its guarantee, but", self.queues.path(leaf));
        let mut leaves =
            victims.iter().filter_map(|it| Some((it.pod, self.leaf_of(self.pod(it.pod))?)));
        Some(match waiver {
            Waiver::Priority => {
                let (pod, other) = leaves.max_by_key(|(pod, it)| {
                    self.priority_above(&self.side(*it, leaf), self.pod(*pod).priority)
                })?;
                let why = match [leaf, other].iter().all(|leaf| self.queues.reclaims_any(*leaf)) {
                    true => {
                        "Priority shields them because that queue has no guarantee of its own in what this pod is guaranteed: give it one (resources.guaranteed)"
                    }
                    false => "Priority shields them because preemption.reclaim is lower-priority",
                };
                let other = self.queue_in_words(other, Some(pod), leaf);
                format!("{owed} pods of higher priority in {other} have the room. {why}.")
            }
            Waiver::MinRunTime => {
                let least = |leaf| self.queues.properties(leaf).min_run_time;
                let (pod, other) =
                    leaves.max_by_key(|(pod, it)| self.pod(*pod).started + least(*it))?;
                let (queue, seconds) =
                    (self.queue_in_words(other, Some(pod), leaf), least(other).as_secs());
                format!(
                    "Preemption must wait until pods in {queue} have run for {seconds}s (preemption.minruntime)."
                )
            }
            Waiver::QueuePolicy => {
                let policy = |queue| self.queues.properties(queue).preemption_policy;
                let disabled = leaves.find(|(_, it)| policy(*it) == PreemptionPolicy::Disabled);
                let fence = || {
                    self.queues.ancestors(leaf).find(|it| policy(*it) == PreemptionPolicy::Fence)
                };
                let (queue, value) = match disabled {
                    Some((pod, other)) => (self.queue_in_words(other, Some(pod), leaf), "disabled"),
                    None => (self.queue_in_words(fence()?, None, leaf), "fence"),
                };
                format!(
                    "{owed} the pods that have the room are protected by preemption.policy: {value} on {queue}."
                )
            }
        })
    }
}
