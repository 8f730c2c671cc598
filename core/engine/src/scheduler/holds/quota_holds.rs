//! Keeps a leaf's max, as it comes free, for a large unit that smaller ones have long been passing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::requesters::Requesters;
use super::reservations::{FIRST_PATIENCE, REPLAN_AFTER, versions};
use crate::ids::{PodId, QueueId};
use crate::model::Time;
use crate::queue::Limit;
use crate::resource::Totals;
use crate::scheduler::state::{Pace, State, Timer};
use crate::workloads::Request;

/// Until then smaller work goes first, since quota that is held is not used.
const DELAY: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub(crate) struct QuotaHolds {
    /// The units that their leaf's own max has held back.
    capped: Requesters,
    /// The leaves that have any, or lately had.
    leaves: FxHashMap<QueueId, Leaf>,
    pace: Pace,
}

#[derive(Default)]
struct Leaf {
    /// Too young for a hold, or would not start even once all that can end had ended.
    set_aside: BTreeSet<PodId>,
    /// What the pods that are not expected to end use of this leaf and of those above it.
    lasting: FxHashMap<QueueId, Totals>,
    /// Those two are dropped at this time, or when the versions change.
    expires: Time,
    versions: [u64; 2],
    progress: Option<Progress>,
    /// The pods that had started by then have outlasted a hold, and so are not expected to end.
    /// They may be waiting for the very pods that the hold kept out.
    outlasted: Option<Time>,
    /// After such a hold there is none until a pod ends, since its unit may be short of nodes and not quota.
    is_resting: bool,
    /// By lead, how many of its holds were outlasted. Each doubles its patience.
    stalls: FxHashMap<PodId, u32>,
    /// When a holder last left the line. A gang is back at once if only its members changed, so
    /// `progress` is kept a while.
    vacated: Time,
}

#[derive(Clone, Copy)]
struct Progress {
    held_since: Time,
    /// When a pod that ran then last ended.
    last_end: Time,
}

impl QuotaHolds {
    /// Notes the limit that holds the lead's unit back.
    pub fn note_limit(&mut self, state: &mut State, lead: PodId, limit: Limit) {
        let leaf = state.leaf_of(lead);
        if limit != Limit::QueueMax(leaf) || !state.policy().holds_quota {
            self.cancel(state, lead);
        } else if self.capped.get(lead).is_none() {
            self.capped.add(state, lead, state.pod(lead).created);
            self.leaves.entry(leaf).or_default();
        }
    }

    /// Notes a pod that is being removed.
    pub fn note_end(&mut self, state: &State, pod: PodId) {
        if self.leaves.is_empty()
            || state.pod(pod).app().is_none()
            || !state.pod(pod).state.is_placed()
        {
            return;
        }
        let Some(leaf) = self.leaves.get_mut(&state.leaf_of(pod)) else { return };
        leaf.is_resting = false;
        let started = state.pod(pod).started;
        if let Some(progress) = leaf.progress.as_mut().filter(|it| started <= it.held_since) {
            progress.last_end = state.now();
        }
        if leaf.outlasted.is_some_and(|it| started <= it) {
            leaf.expires = state.now();
        }
    }

    /// Forgets the lead's unit, and ends its hold.
    pub fn cancel(&mut self, state: &mut State, lead: PodId) {
        let Some(id) = self.capped.get(lead).map(|it| it.leaf) else { return };
        self.capped.remove(lead);
        let leaf = self.leaves.entry(id).or_default();
        leaf.set_aside.remove(&lead);
        leaf.stalls.remove(&lead);
        if holder(state, id) == Some(lead) {
            leaf.vacated = state.now();
            set_hold(state, id, None);
        }
    }

    /// Whether the quota that the lead's unit needs is held for another. A hold begins only here,
    /// when another unit is about to pass.
    pub fn keeps_out(&mut self, state: &mut State, lead: PodId) -> bool {
        let id = state.leaf_of(lead);
        let Some(leaf) = self.leaves.get_mut(&id) else { return false };
        if holder(state, id).is_none() && leaf.vacated + REPLAN_AFTER <= state.now() {
            leaf.progress = None;
        }
        let first = self.capped.first(id).map(|it| it.lead);
        if leaf.set_aside.is_empty()
            && first.into_iter().chain(holder(state, id)).all(|it| it == lead)
        {
            if first.is_none() && leaf.progress.is_none() {
                self.leaves.remove(&id);
            }
            return false;
        }
        let (now, work) = (state.now(), state.work);
        if self.pace.is_ready(now) {
            leaf.review(state, id, &mut self.capped);
            self.pace.charge(state.work - work, now);
        }
        let request =
            holder(state, id).and_then(|_| state.request_for(state.workloads.unit_of(lead)));
        let is_kept_out = request
            .is_some_and(|it| state.plan(|planner| planner.quota_holder_against(&it).is_some()));
        if is_kept_out {
            state.timers.set(leaf.expires.max(self.pace.ready_at()), Timer::QuotaHold);
        }
        is_kept_out
    }
}

impl Leaf {
    /// Gives the leaf's hold to the first unit that has waited long enough, and could start by it.
    fn review(&mut self, state: &mut State, id: QueueId, capped: &mut Requesters) {
        let now = state.now();
        let lead = holder(state, id);
        let stalls = lead.and_then(|it| self.stalls.get(&it).copied()).unwrap_or(0);
        let patience = FIRST_PATIENCE.saturating_mul(2_u32.saturating_pow(stalls));
        if let Some(stalled) = self.progress.take_if(|it| it.last_end + patience <= now) {
            (self.outlasted, self.expires, self.is_resting) = (Some(stalled.held_since), now, true);
            self.stalls.extend(lead.map(|it| (it, stalls + 1)));
        }
        let before = std::mem::replace(&mut self.versions, versions(state));
        if before != self.versions || self.expires <= now {
            self.lasting.clear();
            state.work += 4 * self.set_aside.len();
            std::mem::take(&mut self.set_aside).into_iter().for_each(|it| _ = capped.revive(it));
        }
        if self.expires <= now {
            self.expires = now + REPLAN_AFTER;
        }
        let delay = state.queues.properties(id).quota_hold_delay.unwrap_or(DELAY);
        let mut hold = None;
        while hold.is_none()
            && !self.is_resting
            && let Some(first) = capped.first(id)
        {
            let due = first.due + delay;
            if now < due {
                self.expires = self.expires.min(due);
            } else {
                let request = state.request_for(state.workloads.unit_of(first.lead));
                hold = request.filter(|it| self.could_start(state, id, it));
            }
            if hold.is_none() {
                capped.set_aside(first.lead);
                self.set_aside.insert(first.lead);
            }
        }
        let fresh = Progress { held_since: now, last_end: now };
        self.progress = hold.as_ref().map(|_| self.progress.unwrap_or(fresh));
        if holder(state, id) != hold.as_ref().map(|it| it.lead) {
            set_hold(state, id, hold);
        }
    }

    fn could_start(&mut self, state: &mut State, id: QueueId, request: &Request) -> bool {
        let outlasted = self.outlasted.map(|time| (id, time));
        // The holder's nodes are sought again only when `review` has dropped the sums.
        let is_judged = holder(state, id) == Some(request.lead) && !self.lasting.is_empty();
        let capped = state.queues.ancestors(id).filter(|it| !state.queues.max(*it).is_empty());
        let fits = Vec::from_iter(capped).into_iter().all(|queue| {
            let sum = || state.plan(|it| it.lasting_usage(queue, outlasted));
            let lasting = self.lasting.entry(queue).or_insert_with(sum);
            state.queues.max(queue).iter().all(|&(resource, max)| {
                let asked = i128::from(request.size.get(resource));
                asked == 0 || lasting.get(resource) + asked <= max.into()
            })
        });
        fits && (is_judged
            || state.plan(|it| it.plan_draining((request, 0), &[id], None)).is_some())
    }
}

fn holder(state: &State, leaf: QueueId) -> Option<PodId> {
    state.workloads.quota_holds.get(&leaf).map(|it| it.lead)
}

fn set_hold(state: &mut State, leaf: QueueId, hold: Option<Arc<Request>>) {
    state.workloads.quota_holds = state.workloads.quota_holds.alter(|_| hold, leaf);
    state.waiting.holds_changed = true;
    state.changes += 1;
}
