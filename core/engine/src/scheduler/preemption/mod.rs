//! Makes room for a unit that does not fit: plans, nominates and evicts.

mod eviction;
mod quota_cuts;

use std::time::Duration;

use rustc_hash::FxHashMap;

use self::eviction::evict;
pub(super) use self::eviction::{eviction_refused, set_budget};
pub(super) use self::quota_cuts::QuotaCuts;
use super::holds::is_room_coming;
use super::pods::Pods;
use super::state::{Retries, State, Timer, pause_for};
use crate::event::Cause;
use crate::ids::{PodId, QueueId};
use crate::model::Time;
use crate::plan::{PreemptionCause, PreemptionPlan, VictimCostCache};
use crate::queue::SchedulingKey;
use crate::workloads::{Request, Unit};

/// A pod waits this long for one of higher priority to gain a cause, which might else evict it in turn.
const DEFERENCE: Duration = Duration::from_secs(1);
/// Past this many, the caches of costs are all dropped. Each has an entry per node.
const MAX_CACHES: usize = 64;
/// Costs that took less work are found afresh after any input, so small clusters get exact plans.
const WORTH_KEEPING: usize = 10_000;
/// A cache that is kept must outlast its own making on a slow machine too, or each plan makes another.
const SHORTEST_CACHE_LIFE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Preemption {
    retries: Retries,
    /// The highest priority that is about to gain a cause, and when it does.
    imminent: Option<(i32, Time)>,
    caches: FxHashMap<(SchedulingKey, QueueId, PreemptionCause), KeptCosts>,
    inputs: u64,
}

struct KeptCosts {
    costs: VictimCostCache,
    inputs: u64,
    expires: Time,
}

impl Preemption {
    pub fn note_input(&mut self) {
        self.inputs += 1;
    }

    pub fn forget_costs(&mut self) {
        self.caches.clear();
    }

    pub fn next_due(&self, state: &State) -> Option<Time> {
        self.retries.next_due(state.changes)
    }

    /// Wakes the keys whose plans failed, as far as the pace allows. Returns whether there were any.
    pub fn retry(&mut self, state: &mut State) -> bool {
        let due = self.retries.take_due(state.changes, state.now());
        due.iter().for_each(|key| state.queues.wake(*key));
        !due.is_empty()
    }

    /// Wakes a key for which only the time has changed.
    pub fn reconsider(&mut self, state: &mut State, key: SchedulingKey) {
        self.retries.allow_retry(key);
        state.queues.wake(key);
    }

    /// Preempts for a unit in line that has just failed to fit. Returns whether it has left the line.
    pub fn preempt_for(&mut self, pods: &mut Pods, lead: PodId, key: SchedulingKey) -> bool {
        let (unit, leaf, now) = (pods.workloads.unit_of(lead), pods.leaf_of(lead), pods.now());
        let Some(request) = pods.request_for(unit) else { return false };
        let Some(cause) = self.cause_for(pods, &request, key) else { return false };
        if !self.retries.admit(key, leaf, pods.changes, now) {
            return false;
        }
        let work = pods.work;
        let plan = self.plan(pods, &request, key, cause);
        if plan.is_some_and(|plan| carry_out(pods, unit, &request, cause, plan)) {
            return true;
        }
        self.retries.fail(key, leaf, pods.work - work, pods.changes, now);
        false
    }

    /// The request's cause to preempt now. Without one, its key is woken when it may have one.
    fn cause_for(
        &mut self,
        state: &mut State,
        request: &Request,
        key: SchedulingKey,
    ) -> Option<PreemptionCause> {
        let (now, priority) = (state.now(), state.pod(request.lead).priority);
        let ([ever, current], next) = state.plan(|planner| {
            let with_hope = |cause| (cause, !planner.nobody_is_lower(request, cause));
            let causes = [Time(i64::MAX), now].map(|at| planner.cause(request, at).ok());
            (causes.map(|cause| cause.map(with_hope)), planner.next_cause(request))
        });
        let (_, could_help) = ever?;
        let next = next.filter(|_| could_help);
        next.into_iter().for_each(|next| state.timers.set(next, Timer::Preempt(key)));
        let is_outranked = !could_help || current.is_some_and(|(_, could_help)| !could_help);
        if is_outranked && !key.is_ungrouped() {
            state.outranked.entry(priority).or_default().insert(key);
        }
        let imminent = self.imminent.filter(|(_, due)| *due > now);
        if let Some(due) = next.filter(|due| current.is_none() && *due <= now + DEFERENCE) {
            self.imminent = imminent.max(Some((priority, due)));
        }
        let cause = current.and_then(|(cause, could_help)| could_help.then_some(cause))?;
        match imminent {
            Some((above, due)) if above > priority && cause != PreemptionCause::RequiredNode => {
                state.timers.set(due, Timer::Preempt(key));
                None
            }
            _ => Some(cause),
        }
    }

    fn plan(
        &mut self,
        state: &mut State,
        request: &Request,
        key: SchedulingKey,
        cause: PreemptionCause,
    ) -> Option<PreemptionPlan> {
        let (now, inputs) = (state.now(), self.inputs);
        let askers = (key, state.leaf_of(request.lead), cause);
        let kept = self.caches.remove(&askers).filter(|it| it.inputs == inputs || now < it.expires);
        // Old costs may lack the very node that could be cleared, so their failure proves nothing.
        for kept in kept.into_iter().map(Some).chain([None]) {
            let (expires, before) = (kept.as_ref().map(|kept| kept.expires), state.work);
            let mut costs = kept.map(|kept| kept.costs).unwrap_or_default();
            let (plan, eligible_at) = state.plan(|planner| {
                (planner.plan_preemption(request, cause, &mut costs), planner.eligible_at)
            });
            if plan.is_none() {
                eligible_at.into_iter().for_each(|at| state.timers.set(at, Timer::Preempt(key)));
                continue;
            }
            let expires = expires.unwrap_or(match state.work - before {
                ..WORTH_KEEPING => now,
                work => now + pause_for(work).max(SHORTEST_CACHE_LIFE),
            });
            if self.caches.len() >= MAX_CACHES {
                self.forget_costs();
            }
            if !key.is_ungrouped() {
                self.caches.insert(askers, KeptCosts { costs, inputs, expires });
            }
            return plan;
        }
        None
    }
}

/// Nominates the unit and evicts its victims, or places it if it needs none. Returns whether it did.
fn carry_out(
    pods: &mut Pods,
    unit: Unit,
    request: &Request,
    cause: PreemptionCause,
    PreemptionPlan { placements, victims }: PreemptionPlan,
) -> bool {
    let (lead, nodes) = (request.lead, || placements.iter().map(|(_, node)| *node));
    pods.reservations.displace(&mut pods.state, &placements, |state, holder| {
        holder != lead
            && (state.pod(holder).priority < state.pod(lead).priority
                || state.plan(|planner| planner.overrides_reservation(request, cause, holder)))
    });
    if victims.is_empty() {
        if pods.limit_on(request).is_none() && pods.place_unit(unit, request) {
            return true;
        }
        if !is_room_coming(pods, request, nodes()) {
            return false;
        }
    }
    pods.dequeue(unit);
    pods.nominations.add(&mut pods.state, unit, request, &placements);
    let Some(first) = victims.first() else { return true };

    let queue = pods.queues.path(pods.leaf_of(lead));
    let why = match cause {
        PreemptionCause::RequiredNode => "it can run on no other node".to_owned(),
        PreemptionCause::Queues { guarantee: false, .. } => "it has a higher priority".to_owned(),
        PreemptionCause::Queues { priority: false, .. } => {
            format!("queue {queue} is under its guarantee")
        }
        _ => format!("it has a higher priority, or queue {queue} is under its guarantee"),
    };
    let (asker, why) = (pods.workloads.event_pod(unit, request), why.into());
    let node = pods.plan(|planner| planner.node_list(nodes())).into();
    let first_victim = Box::new(pods.reference(first.pod));
    pods.raise(asker, Cause::Preempting { first_victim, victims: victims.len() as u32, node });
    victims.iter().for_each(|victim| evict(pods, victim.pod, Some((unit, asker)), &why));
    true
}
