//! Keeps a leaf's max, as it comes free, for a large unit that smaller ones have long been passing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::requesters::Requesters;
use super::reservations::versions;
use crate::ids::{PodId, QueueId};
use crate::queue::Limit;
use crate::resource::Totals;
use crate::scheduler::state::{Pace, State};
use crate::workloads::Request;

/// Until then smaller work goes first, since quota that is held is not used.
const DELAY: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub(crate) struct QuotaHolds {
    /// The units that their leaf's own max has held back.
    capped: Requesters,
    /// Those that would not start even once all that can end had ended.
    hopeless: BTreeSet<PodId>,
    /// By leaf, what the pods that are not expected to end use.
    lasting: FxHashMap<QueueId, Totals>,
    /// As when those two were last dropped.
    versions: [u64; 2],
    pace: Pace,
}

impl QuotaHolds {
    /// Notes the limit that holds the lead's unit back.
    pub fn note_limit(&mut self, state: &mut State, lead: PodId, limit: Limit) {
        let leaf = state.leaf_of(lead);
        if limit != Limit::QueueMax(leaf) || !state.policy().holds_quota {
            self.cancel(state, lead);
        } else if self.capped.get(lead).is_none() {
            self.capped.add(state, lead, state.pod(lead).created);
        }
    }

    /// Forgets the lead's unit, and ends its hold.
    pub fn cancel(&mut self, state: &mut State, lead: PodId) {
        let Some(leaf) = self.capped.get(lead).map(|it| it.leaf) else { return };
        self.capped.remove(lead);
        self.hopeless.remove(&lead);
        if holder(state, leaf) == Some(lead) {
            set_hold(state, leaf, None);
        }
    }

    /// Whether the quota that the lead's unit needs is held for another. A hold begins only here,
    /// when another unit is about to pass.
    pub fn keeps_out(&mut self, state: &mut State, lead: PodId) -> bool {
        let leaf = state.leaf_of(lead);
        if self.capped.first(leaf).is_none_or(|it| it.lead == lead) && self.hopeless.is_empty() {
            return false;
        }
        let (now, work) = (state.now(), state.work);
        if self.pace.is_ready(now) {
            self.review(state, leaf);
            self.pace.charge(state.work - work, now);
        }
        let request =
            holder(state, leaf).and_then(|_| state.request_for(state.workloads.unit_of(lead)));
        request.is_some_and(|it| state.plan(|planner| planner.quota_holder_against(&it).is_some()))
    }

    /// Gives the leaf's hold to the first unit that has waited long enough, and could start by it.
    fn review(&mut self, state: &mut State, leaf: QueueId) {
        if std::mem::replace(&mut self.versions, versions(state)) != self.versions {
            self.lasting.clear();
            std::mem::take(&mut self.hopeless)
                .into_iter()
                .for_each(|it| _ = self.capped.revive(it));
        }
        let delay = state.queues.properties(leaf).quota_hold_delay.unwrap_or(DELAY);
        let mut hold = None;
        while hold.is_none()
            && let Some(first) = self.capped.first(leaf)
            && state.now().since(first.due) >= delay
        {
            let request = state.request_for(state.workloads.unit_of(first.lead));
            hold = request.filter(|it| self.could_start(state, leaf, it));
            if hold.is_none() {
                self.capped.set_aside(first.lead);
                self.hopeless.insert(first.lead);
            }
        }
        if holder(state, leaf) != hold.as_ref().map(|it| it.lead) {
            set_hold(state, leaf, hold);
        }
    }

    fn could_start(&mut self, state: &mut State, leaf: QueueId, request: &Request) -> bool {
        let lasting =
            self.lasting.entry(leaf).or_insert_with(|| state.plan(|it| it.lasting_usage(leaf)));
        let fits = state.queues.max(leaf).iter().all(|&(resource, max)| {
            let asked = i128::from(request.size.get(resource));
            asked == 0 || lasting.get(resource) + asked <= max.into()
        });
        fits && (holder(state, leaf) == Some(request.lead)
            || state.plan(|it| it.plan_draining((request, 0), &[leaf], None)).is_some())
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
