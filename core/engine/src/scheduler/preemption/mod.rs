//! Makes room for a unit that does not fit: plans, nominates and evicts.

mod eviction;
mod grace;
mod moves;
mod quota_cuts;

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;

use self::eviction::{cancel_successions, evict, note_stand_ins};
pub(super) use self::eviction::{eviction_refused, set_budget};
use self::grace::BudgetWarnings;
use self::moves::Moves;
pub(super) use self::quota_cuts::QuotaCuts;
use super::holds::is_room_coming;
use super::pods::Pods;
use super::state::{Pace, Retries, State, Timer, pause_for};
use crate::event::{Cause, Grounds};
use crate::ids::{PodId, QueueId};
use crate::model::{Name, Time};
use crate::plan::{Basis, PreemptionCause, PreemptionPlan, VictimCostCache};
use crate::queue::SchedulingKey;
use crate::resource::Size;
use crate::workloads::{PodState, Request, Role, Unit};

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
    /// When the present unbroken run of those began.
    deferring_since: Time,
    /// In each leaf, the first unit that waits only for its delay to end: its lead, and until when.
    upcoming: BTreeMap<QueueId, (PodId, Time)>,
    upcoming_pace: Pace,
    warnings: BudgetWarnings,
    moves: Moves,
    caches: FxHashMap<Askers, KeptCosts>,
    inputs: u64,
}

/// Units that pay alike to clear a place: by size, count of members, priority, leaf and cause.
type Askers = (Size, usize, i32, QueueId, PreemptionCause);

struct KeptCosts {
    costs: VictimCostCache,
    /// Until the next input, they are as good as new for single pods of this key.
    fresh_for: (SchedulingKey, u64),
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
        self.retries.next_due(state.changes).into_iter().chain(self.moves.next_due()).min()
    }

    /// Notes a new pending pod, which may replace one that was moved or that ran too long.
    pub fn note_arrival(&mut self, state: &mut State, id: PodId) {
        let app = state.pod(id).limit().and(state.pod(id).app());
        if app.is_some_and(|app| state.queues.follows_overrun(app, state.now())) {
            state.workloads.pod_mut(id).follows_overrun = true;
        }
        self.moves.note_arrival(state, id);
    }

    pub fn review_moves(&mut self, pods: &mut Pods) {
        self.moves.review(pods);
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
        let cause = self.cause_for(pods, &request, key);
        let may_move = self.moves.is_due(pods, &request, key, cause.is_some());
        if !(may_move || cause.is_some()) || !self.retries.admit(key, leaf, pods.changes, now) {
            return false;
        }
        let work = pods.work;
        if may_move {
            let (moves, eligible_at) = pods.plan(|it| (it.plan_moves(&request), it.eligible_at));
            if let Some(moves) = moves {
                self.moves.start(pods, &moves.destinations);
                return carry_out(pods, unit, &request, moves.plan);
            }
            eligible_at.into_iter().for_each(|at| pods.timers.set(at, Timer::Preempt(key)));
        }
        let mut plan = cause.and_then(|cause| self.plan(pods, &request, key, cause));
        if plan.is_some() && self.hold_for_upcoming(pods, lead) {
            plan = cause.and_then(|cause| self.plan(pods, &request, key, cause));
        }
        if let Some(plan) = plan {
            let asker = pods.workloads.event_pod(unit, &request);
            let due = self.warnings.warn(pods, asker, &plan.victims);
            if due > now {
                pods.timers.set(due, Timer::Preempt(key));
            } else if carry_out(pods, unit, &request, plan) {
                return true;
            }
        }
        self.retries.fail(key, leaf, pods.work - work, pods.changes, now);
        false
    }

    /// Does `hold_for_upcoming` before `pod` takes free room. Returns whether the line must be read again.
    pub fn hold_ahead_of(&mut self, pods: &mut Pods, pod: PodId) -> bool {
        let now = pods.now();
        while self
            .upcoming
            .first_entry()
            .filter(|it| it.get().1 <= now)
            .map(|it| it.remove())
            .is_some()
        {}
        if self.upcoming.is_empty() || pods.cluster.choose(pod, None).is_none() {
            return false;
        }
        self.hold_for_upcoming(pods, pod);
        true
    }

    /// Reserves what other units are about to preempt for, so that `pod` is not bound only to be
    /// evicted. Returns whether it reserved anything.
    fn hold_for_upcoming(&mut self, pods: &mut Pods, pod: PodId) -> bool {
        let (now, mut has_reserved) = (pods.now(), false);
        for (lead, due) in std::mem::take(&mut self.upcoming).into_values() {
            let is_in_line = matches!(pods.pod(lead).state, PodState::Queued(_) | PodState::InGang);
            if due <= now || lead == pod || !is_in_line || !self.upcoming_pace.is_ready(now) {
                continue;
            }
            let (work, state) = (pods.state.work, &mut pods.state);
            if let Some(request) = state.request_for(state.workloads.unit_of(lead))
                && pods.reservations.has_vacancy_for(state, &request)
                && let Some(plan) = state.plan(|planner| {
                    let cause = planner.cause(&request, Time(i64::MAX))?;
                    planner.plan_preemption(&request, cause, &mut VictimCostCache::default())
                })
                && plan.displaced.is_empty()
            {
                pods.reservations.reserve(state, request, &plan.placements);
                has_reserved = true;
            }
            self.upcoming_pace.charge(state.work - work, now);
        }
        has_reserved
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
            let causes = [Time(i64::MAX), now].map(|at| planner.cause(request, at));
            (causes.map(|cause| cause.map(with_hope)), planner.next_cause(request))
        });
        let could_help = |cause: Option<(PreemptionCause, bool)>| cause.is_some_and(|it| it.1);
        let is_outranked = !could_help(ever) || current.is_some_and(|(_, could_help)| !could_help);
        if is_outranked && !key.is_ungrouped() {
            state.outranked.entry(priority).or_default().insert(key);
        }
        let imminent = self.imminent.filter(|(_, due)| *due > now);
        if let Some(due) = next.filter(|_| could_help(ever)) {
            state.timers.set(due, Timer::Preempt(key));
            let first =
                self.upcoming.entry(state.leaf_of(request.lead)).or_insert((request.lead, due));
            if first.1 <= now {
                *first = (request.lead, due);
            }
            if current.is_none() && due <= now + DEFERENCE {
                if self.imminent.is_none_or(|(_, last)| last + DEFERENCE < now) {
                    self.deferring_since = now;
                }
                self.imminent = imminent.max(Some((priority, due)));
            }
        }
        let (cause, _) = current.filter(|_| could_help(current))?;
        // A stream of new pods, which may be hopeless, must not hold the others up for good.
        let defers = matches!(cause, PreemptionCause::Queues { .. })
            && now < self.deferring_since + DEFERENCE;
        match imminent {
            Some((above, due)) if above > priority && defers => {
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
        let (now, fresh_for) = (state.now(), (key, self.inputs));
        let (priority, leaf) = (state.pod(request.lead).priority, state.leaf_of(request.lead));
        let askers = (request.size.clone(), request.members.len(), priority, leaf, cause);
        let kept = self.caches.remove(&askers);
        let kept = kept
            .filter(|it| now < it.expires || (it.fresh_for == fresh_for && !key.is_ungrouped()));
        // Old costs may lack the very node that could be cleared, so their failure proves nothing.
        for kept in kept.into_iter().map(Some).chain([None]) {
            let (expires, before) = (kept.as_ref().map(|kept| kept.expires), state.work);
            let mut costs = kept.map(|kept| kept.costs).unwrap_or_default();
            let (plan, eligible_at) = state.plan(|planner| {
                (planner.plan_preemption(request, cause, &mut costs), planner.eligible_at)
            });
            if plan
                .as_ref()
                .is_none_or(|plan| plan.victims.iter().any(|it| it.past_budget.is_some()))
            {
                eligible_at.into_iter().for_each(|at| state.timers.set(at, Timer::Preempt(key)));
            }
            if plan.is_none() {
                continue;
            }
            let expires = expires.unwrap_or(match state.work - before {
                ..WORTH_KEEPING => now,
                work => now + pause_for(work).max(SHORTEST_CACHE_LIFE),
            });
            if self.caches.len() >= MAX_CACHES {
                self.forget_costs();
            }
            self.caches.insert(askers, KeptCosts { costs, fresh_for, expires });
            return plan;
        }
        None
    }
}

/// Nominates the unit and evicts its victims, or places it if it needs none. Returns whether it did.
fn carry_out(pods: &mut Pods, unit: Unit, request: &Request, plan: PreemptionPlan) -> bool {
    let PreemptionPlan { placements, victims, displaced, charges } = plan;
    if victims.is_empty() && pods.reservations.quota.keeps_out(&mut pods.state, request.lead) {
        return false;
    }
    for nominee in displaced {
        if pods.pod(nominee).state == PodState::Nominated {
            let unit = pods.workloads.unit_of(nominee);
            pods.nominations.abandon(&mut pods.state, unit);
        }
    }
    if victims.is_empty() {
        if pods.limit_on(request).is_none() && pods.place_unit(unit, request) {
            return true;
        }
        if !is_room_coming(pods, request, &placements) {
            return false;
        }
    }
    pods.dequeue(unit);
    charges.into_iter().for_each(|(pod, it)| pods.workloads.pod_mut(pod).charge = Some(it.into()));
    pods.nominations.add(&mut pods.state, unit, request, &placements);

    let asker = pods.workloads.event_pod(unit, request);
    let real: Vec<_> = victims.iter().filter(|it| pods.pod(it.pod).role != Role::Absent).collect();
    if let Some(first) = real.first() {
        pods.nominations.announce(&mut pods.state, unit);
        let nodes = placements.iter().map(|(_, node)| *node);
        let node = pods.plan(|planner| planner.node_list(nodes)).into();
        let first_victim = Box::new(pods.reference(first.pod));
        pods.raise(asker, Cause::Preempting { first_victim, victims: real.len() as u32, node });
    }
    let queue = pods.queues.path(pods.leaf_of(request.lead)).clone();
    note_stand_ins(pods, &victims);
    for victim in &victims {
        evict(pods, victim, Some((unit, asker)), grounds(victim.basis, &queue));
    }
    cancel_successions(pods, &victims);
    true
}

/// Gives what a victim is told, when the asker is of this queue.
fn grounds(basis: Basis, queue: &Name) -> Grounds {
    Grounds::Other(match basis {
        Basis::Guarantee => return Grounds::Guarantee(Some(queue.clone())),
        Basis::Expendable => "pods of a priority this low are expendable",
        Basis::Overrun => {
            "this pod has run past its berth.dev/max-runtime, or past the limit on which it was lent reserved room"
        }
        Basis::Moved => "this pod is movable, and room is held for its replacement on another node",
        Basis::Critical => "it is system-critical",
        Basis::RequiredNode => "it can run on no other node",
        Basis::Priority | Basis::QuotaCut | Basis::Draining => "it has a higher priority",
    })
}
