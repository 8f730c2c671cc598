//! Tells each waiting pod why, once the line has stopped moving, and again when the cause changes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cached_status::CachedStatus;
use super::state::{Pace, State, WORK_PER_ALLOCATION};
use crate::event::Cause;
use crate::ids::{AppId, PodId, QueueId};
use crate::model::{Output, Time, WaitReason};
use crate::plan::{Detail, WaitStatus};
use crate::queue::{Limit, SchedulingKey};
use crate::workloads::{GangId, PodState};

/// Past this many, the statuses are worked out afresh.
const MAX_STATUSES: usize = 4_096;

#[derive(Default)]
pub(super) struct Reports {
    /// Counted and not yet told. They go before the sweep, which only refreshes.
    fresh: Vec<PodId>,
    sweep: Vec<PodId>,
    /// `changes` when the last sweep began. `None` if another is needed regardless.
    swept_at: Option<u64>,
    /// The sweep speaks even if the cause is the same.
    repeating: bool,
    /// Nobody is told anything for now.
    pub is_deferred: bool,
    statuses: FxHashMap<StatusKey, Option<CachedStatus>>,
    statuses_at: u64,
    /// The cause and the words that each gang was last told, so that its members all say the same.
    gangs_told: FxHashMap<GangId, (u64, Arc<str>)>,
    counting: Pace,
    sweeping: Pace,
    /// Looking for victims, only to say whether there are any.
    wording: Pace,
}

/// Pods with one status.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum StatusKey {
    Alike(SchedulingKey, QueueId),
    /// A limit's description names the user or the application.
    Limited(SchedulingKey, AppId, Limit),
    Gang(GangId),
}

impl Reports {
    pub fn repeat_all(&mut self) {
        self.fresh.clear();
        self.sweep.clear();
        self.statuses.clear();
        self.gangs_told.clear();
        (self.swept_at, self.repeating) = (None, true);
        (self.counting, self.sweeping) = Default::default();
    }

    fn wants_sweep(&self, state: &State) -> bool {
        self.sweep.is_empty()
            && self.swept_at != Some(state.changes)
            && !state.waiting.all.is_empty()
    }

    fn next_count(&self, state: &State) -> Option<Time> {
        let counting = self.counting.ready_at();
        let for_sweep = || self.wants_sweep(state).then(|| counting.max(self.sweeping.ready_at()));
        (!state.waiting.arrivals.is_empty()).then_some(counting).or_else(for_sweep)
    }

    pub fn next_due(&self, state: &State) -> Option<Time> {
        let sweep = (!self.sweep.is_empty()).then(|| self.sweeping.ready_at());
        self.next_count(state).into_iter().chain(sweep).min().filter(|_| !self.is_deferred)
    }

    /// Tells pods why they wait until the turn's work reaches `allowance`. Returns whether more is due.
    pub fn report_waiting(&mut self, state: &mut State, allowance: usize) -> bool {
        if self.is_deferred {
            return false;
        }
        let now = state.now();
        if std::mem::take(&mut state.waiting.holds_changed) {
            self.statuses.clear();
            self.swept_at = None;
        }
        if self.fresh.is_empty() && self.next_count(state).is_some_and(|due| due <= now) {
            self.count_limits(state);
        }
        while state.work < allowance {
            let before = state.work;
            if let Some(id) = self.fresh.pop() {
                self.report(state, id);
            } else if let Some(id) =
                self.sweep.pop_if(|_| self.repeating || self.sweeping.is_ready(now))
            {
                self.report(state, id);
                self.sweeping.charge(state.work - before, now);
            } else {
                self.repeating = false;
                return self.next_due(state).is_some_and(|due| due <= now);
            }
        }
        true
    }

    /// Finds who is held by a limit once those ahead are counted, and lists who is to be told.
    fn count_limits(&mut self, state: &mut State) {
        let (now, held) = (state.now(), state.queues.held_by_limits());
        // An arrival can push those behind it over a limit.
        if !held.is_empty() && !state.waiting.arrivals.is_empty() {
            self.swept_at = None;
        }
        // It can also change what the rest of its gang was told.
        if state.waiting.arrivals.iter().any(|pod| state.pod(pod).gang.is_some()) {
            self.statuses.retain(|key, _| !matches!(key, StatusKey::Gang(_)));
            self.swept_at = None;
        }
        if state.queues.has_limits() {
            self.counting.charge(state.waiting.all.iter().count() * WORK_PER_ALLOCATION / 2, now);
        }
        if !(held.is_empty() && state.workloads.limited.is_empty()) {
            let held = held.into_iter().map(|(pod, limit)| (pod, (state.pod(pod).sequence, limit)));
            state.workloads.limited = Arc::new(held.collect());
        }
        if std::mem::replace(&mut self.statuses_at, state.changes) != state.changes {
            self.statuses.clear();
        }
        self.fresh.extend(state.waiting.arrivals.iter());
        self.fresh.reverse();
        state.waiting.arrivals.clear();
        if self.wants_sweep(state) && self.sweeping.is_ready(now) {
            self.sweep.extend(state.waiting.all.iter());
            self.sweep.reverse();
            self.swept_at = Some(state.changes);
        }
        if self.repeating {
            self.fresh.clear();
        }
    }

    fn report(&mut self, state: &mut State, id: PodId) {
        state.work += 2;
        // One that arrived after the count, under an id that was listed, is told after the next.
        if !state.pod(id).state.is_waiting() || state.waiting.arrivals.contains(id) {
            return;
        }
        let told = state.waiting.told(id);
        let must_speak = told.is_none() || self.repeating;
        if !must_speak && self.status(state, id, false).is_none_or(|it| Some(it.cause) == told) {
            return;
        }
        let Some(CachedStatus { reason, cause, message: Some(message), .. }) =
            self.status(state, id, true)
        else {
            return;
        };
        state.work += WORK_PER_ALLOCATION;
        state.waiting.tell(id, cause);
        if state.pod(id).behind_reservation != (reason == WaitReason::WaitingInLine) {
            state.workloads.pod_mut(id).behind_reservation ^= true;
        }
        let key = state.pod(id).key.clone();
        if state.policy().reports_status && !key.is_empty() {
            let fits_nowhere =
                reason == WaitReason::Unschedulable && state.pod(id).state != PodState::Nominated;
            let pinning_claims =
                if fits_nowhere { state.cluster.pinning_claims(id) } else { Vec::new() };
            state.outputs.push(Output::Waiting {
                key,
                reason,
                message: message.clone(),
                pinning_claims,
            });
        }
        if told != Some(cause) {
            state.raise(id, Cause::Waiting { reason, message });
        }
    }

    fn status(&mut self, state: &mut State, id: PodId, with_words: bool) -> Option<CachedStatus> {
        let pod = state.pod(id);
        let limit = state.workloads.limit_on(state.workloads.lead_of(id));
        let key = match (pod.state, pod.app(), limit) {
            (PodState::Queued(key), Some(app), Some(it)) => Some(StatusKey::Limited(key, app, it)),
            (PodState::Queued(key), ..) => Some(StatusKey::Alike(key, state.leaf_of(id))),
            (PodState::InGang, ..) => pod.gang.map(StatusKey::Gang),
            _ => None,
        };
        let is_alike = matches!(key, Some(StatusKey::Alike(..)));
        let claims = state.cluster.profile_of(id).rules.claim_names().filter(|_| is_alike);
        let (claims, mut guess) = (Vec::from_iter(claims.cloned()), None);
        match key.and_then(|key| self.statuses.get(&key)) {
            Some(Some(CachedStatus { message: None, .. })) if with_words => {}
            Some(Some(known)) if known.claims != claims => {
                guess = Some(known.for_claims(&claims));
                if known.is_pattern {
                    return guess;
                }
            }
            Some(known) => return known.clone(),
            None => {}
        }
        let with_words = with_words || guess.as_ref().is_some_and(|it| it.message.is_some());
        let detail = match with_words {
            false => Detail::Cause,
            true if self.repeating || self.wording.is_ready(state.now()) => Detail::Full,
            true => Detail::Brief,
        };
        let before = state.work;
        let reader = state.workloads.options.hide_other_tenants;
        let reader = reader.then(|| state.cluster.profile_of(id).namespace.clone());
        let status = state.plan(|planner| {
            (planner.detail, planner.reader) = (detail, reader);
            planner.status(id, limit)
        });
        if detail == Detail::Full {
            self.wording.charge(state.work - before, state.now());
        }
        let status = status.map(|status| {
            let (reason, cause) = (status.reason, status.cause);
            let message = with_words.then(|| self.words(state, id, &status));
            let is_pattern = guess.is_some_and(|it| it.cause == cause && it.message == message);
            CachedStatus { reason, cause, message, claims, is_pattern }
        });
        if self.statuses.len() >= MAX_STATUSES {
            self.statuses.clear();
        }
        self.statuses.extend(key.map(|key| (key, status.clone())));
        status
    }

    /// Gives the status in words: for a gang's member, those that the others have for the same cause.
    fn words(&mut self, state: &State, id: PodId, status: &WaitStatus) -> Arc<str> {
        let fresh = || (status.cause, status.message().into());
        let Some(gang) = state.pod(id).gang.filter(|_| state.pod(id).state == PodState::InGang)
        else {
            return fresh().1;
        };
        let told = self.gangs_told.entry(gang).or_insert_with(fresh);
        let is_still_said = |member: &PodId| state.waiting.told(*member) == Some(status.cause);
        if told.0 != status.cause || !state.workloads.gang(gang).members.iter().any(is_still_said) {
            *told = fresh();
        }
        told.1.clone()
    }
}
