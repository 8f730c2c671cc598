//! Sets nodes aside, as they drain, for the unit at the head of each leaf's line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::draining::Draining;
use super::quota_holds::QuotaHolds;
use super::requesters::Requesters;
use crate::cluster::Rank;
use crate::event::Cause;
use crate::ids::{NodeId, PodId, QueueId};
use crate::model::Time;
use crate::plan::{DrainingNodes, Placements};
use crate::scheduler::state::{Pace, State, Timer};
use crate::workloads::{GangId, PodRecord, PodState, Request, Reservation, Unit};

/// A unit is blocked this long before anything is held for it, since most blocks pass by themselves.
/// One with a time limit is held for at once: its start is a promise that limits can keep.
const DELAY: Duration = Duration::from_secs(2);
/// By then other nodes may be nearer to empty.
pub(super) const REPLAN_AFTER: Duration = Duration::from_secs(60);
/// A hold leaves a node on which nothing has ended for this long. It doubles with each such move,
/// so that in the end the hold outlasts the longest job.
pub(super) const FIRST_PATIENCE: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub(crate) struct Reservations {
    pub quota: QuotaHolds,
    requesters: Requesters,
    /// Would not fit even on empty nodes.
    impossible: BTreeSet<PodId>,
    /// Found too few nodes that can drain and that nobody else holds.
    crowded_out: BTreeSet<PodId>,
    /// As when those two sets were last revived.
    versions: [u64; 2],
    holders: BTreeMap<QueueId, Unit>,
    /// The time of the past usage by which the holders were last reviewed.
    usage_at: Time,
    /// Lost a reservation only because their members changed. They keep its number.
    interrupted: FxHashMap<GangId, u64>,
    draining: Draining,
    to_review: BTreeSet<QueueId>,
    /// Those of them that are reviewed before the line moves on.
    at_once: Vec<QueueId>,
    /// Taken from `to_review` together, with the one that is first in line last.
    reviewing: Vec<QueueId>,
    pace: Pace,
}

impl Reservations {
    pub fn reconsider(&mut self, leaf: QueueId) {
        self.to_review.insert(leaf);
    }

    pub fn next_due(&self) -> Option<Time> {
        (!(self.to_review.is_empty() && self.reviewing.is_empty())).then(|| self.pace.ready_at())
    }

    /// Asks for a reservation for the lead's unit, which is within quota and has just found no room.
    pub fn request(&mut self, state: &mut State, lead: PodId) {
        let leaf = state.leaf_of(lead);
        let has_limit = state.pod(lead).limit().is_some();
        self.at_once.extend((has_limit && !self.holders.contains_key(&leaf)).then_some(leaf));
        if self.requesters.get(lead).is_none() {
            let delay = if has_limit { Duration::ZERO } else { DELAY };
            self.requesters.add(state, lead, state.now() + delay);
            return self.reconsider(leaf);
        }
        // What it may use of each flavor changes with no change to the nodes.
        if state.flavor_quota(lead).is_some() && self.crowded_out.remove(&lead) {
            self.requesters.revive(lead);
            return self.reconsider(leaf);
        }
        match self.held_in(state, leaf).filter(|held| held.request.lead == lead) {
            Some(held) if is_outdated(state, &held) => self.reconsider(leaf),
            Some(held) => state.timers.set(held.planned + REPLAN_AFTER, Timer::Reserve(leaf)),
            None => {}
        }
    }

    /// Reserves again at once for a gang whose members changed, so that smaller pods get no turn
    /// at the room that had drained for it.
    pub fn resume(&mut self, state: &mut State, gang: GangId, lead: PodId) {
        if self.interrupted.contains_key(&gang) {
            self.requesters.add(state, lead, state.now());
            self.reconsider(state.leaf_of(lead));
            if !self.holders.contains_key(&state.leaf_of(lead)) {
                self.try_to_reserve(state, lead);
            }
            self.forget_gang(gang);
        }
    }

    /// Drops the gang's right to `resume`.
    pub fn forget_gang(&mut self, gang: GangId) {
        self.interrupted.remove(&gang);
    }

    /// Withdraws the lead's request, and ends its reservation.
    pub fn cancel(&mut self, state: &mut State, lead: PodId) {
        let Some(leaf) = self.requesters.get(lead).map(|it| it.leaf) else { return };
        self.requesters.remove(lead);
        self.impossible.remove(&lead);
        self.crowded_out.remove(&lead);
        self.to_review.extend(self.requesters.first(leaf).map(|_| leaf));
        if self.held_in(state, leaf).is_some_and(|held| held.request.lead == lead) {
            self.end(state, leaf);
            // A gang is tried again in its turn and asks then, but a pod that sleeps is not.
            let next = self.requesters.first(leaf).map(|next| state.pod(next.lead));
            let sleeps =
                |pod: &PodRecord| matches!(pod.state, PodState::Queued(key) if !key.is_ungrouped());
            self.at_once
                .extend(next.filter(|pod| sleeps(pod) && pod.limit().is_some()).map(|_| leaf));
        }
    }

    /// Takes a unit out of line, if it is in it, and cancels its request.
    pub fn dequeue_unit(&mut self, state: &mut State, unit: Unit) {
        let lead = match unit {
            Unit::Pod(pod) => pod,
            Unit::Gang(gang) => {
                let Some(request) = state.workloads.gang(gang).request.clone() else { return };
                let held = state.workloads.reservations.get(&unit);
                self.interrupted.extend(held.map(|held| (gang, held.number)));
                state.workloads.gang_mut(gang).request = None;
                request.lead
            }
        };
        state.queues.dequeue(lead);
        self.quota.cancel(state, lead);
        self.cancel(state, lead);
    }

    /// Has the next pod with the lead's key served once, so that it makes a request in its place.
    pub fn pass_on(&self, state: &mut State, lead: PodId) {
        if let PodState::Queued(key) = state.pod(lead).state
            && self.requesters.get(lead).is_some()
        {
            state.queues.wake(key);
        }
    }

    /// Notes that the pod is about to leave the node.
    pub fn note_leaving(&mut self, state: &State, pod: PodId, node: NodeId) {
        if !self.holders.is_empty() {
            self.draining.note_leaving(state, pod, node);
        }
    }

    /// Ends the reservations of these leaves that are on the nodes of `wanted`.
    fn displace(&mut self, state: &mut State, leaves: &[QueueId], wanted: &Placements) {
        let wanted: BTreeSet<NodeId> = wanted.iter().map(|(_, node)| *node).collect();
        for &leaf in leaves {
            let held = self.held_in(state, leaf);
            if held.is_some_and(|held| held.nodes(&state.cluster).any(|it| wanted.contains(&it))) {
                self.end(state, leaf);
            }
        }
    }

    /// Ends the reservations that alone keep the rest of a partly placed gang out.
    pub fn displace_for_rest(&mut self, state: &mut State, request: &Request) {
        let all: Vec<_> = self.holders.keys().copied().collect();
        let mut place_past = |leaves| state.plan(|planner| planner.would_place(request, leaves));
        if !all.is_empty() && place_past(Vec::new()).is_none() {
            let wanted = place_past(all.clone()).unwrap_or_default();
            self.displace(state, &all, &wanted);
        }
    }

    /// Whether `reserve` may be called for this request without a review.
    pub fn has_vacancy_for(&self, state: &mut State, request: &Request) -> bool {
        let Some(requester) = self.requesters.get(request.lead) else { return false };
        match self.held_in(state, requester.leaf) {
            Some(held) => state.plan(|planner| planner.outranks(request, &held)),
            None => state.plan(|planner| planner.has_vacancy(self.holders.len())),
        }
    }

    /// Reserves for the units that are not to wait for the line to stop, as far as the pace allows.
    #[inline]
    pub fn reserve_at_once(&mut self, state: &mut State) {
        while let Some(leaf) = self.at_once.pop() {
            let (now, work) = (state.now(), state.work);
            if self.pace.is_ready(now) && !self.holders.contains_key(&leaf) {
                self.review(state, leaf);
                self.pace.charge(state.work - work, now);
            }
        }
    }

    /// Once past usage has put the line in a new order, has the holders reviewed, and those that now
    /// pass one tried and held for again. It comes before the line moves, which might start the holder.
    pub fn follow_usage(&mut self, state: &mut State) {
        if std::mem::replace(&mut self.usage_at, state.queues.usage_ordered_at()) == self.usage_at {
            return;
        }
        self.to_review.extend(self.holders.keys());
        let holds = state.workloads.reservations.clone();
        for lead in holds.values().flat_map(|held| self.passing(state, held)).collect::<Vec<_>>() {
            if let PodState::Queued(key) = state.pod(lead).state {
                state.queues.wake(key);
            }
            if self.crowded_out.remove(&lead) {
                self.to_review.insert(self.requesters.revive(lead));
            }
        }
    }

    /// Reviews one leaf, if one is due. Of several, the one that is first in line goes first.
    pub fn review_next(&mut self, state: &mut State) -> bool {
        let (now, work) = (state.now(), state.work);
        let [layout, endless] = std::mem::replace(&mut self.versions, versions(state));
        if layout != self.versions[0] {
            self.crowded_out.append(&mut self.impossible);
        }
        if [layout, endless] != self.versions {
            self.revive_crowded_out();
        }
        if self.holders.is_empty() {
            self.draining.clear();
        }
        if !self.pace.is_ready(now) {
            return false;
        }
        if self.reviewing.is_empty() {
            let leaves = std::mem::take(&mut self.to_review).into_iter();
            let mut heads: Vec<_> = leaves.filter_map(|leaf| self.requesters.first(leaf)).collect();
            heads.sort_by_cached_key(|it| Reverse(state.place_of_leaf(it.lead)));
            self.reviewing.extend(heads.iter().map(|head| head.leaf));
        }
        let Some(leaf) = self.reviewing.pop() else { return false };
        self.review(state, leaf);
        self.pace.charge(state.work - work, now);
        true
    }

    /// Reserves for the leaf's first requester. A holder gives way only to one that outranks it.
    fn review(&mut self, state: &mut State, leaf: QueueId) {
        let held = self.held_in(state, leaf);
        if held.is_none() || state.queues.properties(leaf).half_life.is_some() {
            self.requesters.sort(state, leaf);
        }
        let Some(first) = self.requesters.first(leaf) else { return };
        let takes_over = held.as_ref().is_none_or(|held| {
            let request = state.request_for(state.workloads.unit_of(first.lead));
            request.is_some_and(|request| state.plan(|planner| planner.outranks(&request, held)))
        });
        if takes_over && first.due <= state.now() {
            return self.try_to_reserve(state, first.lead);
        }
        if takes_over {
            state.timers.set(first.due, Timer::Reserve(leaf));
        }
        if let Some(held) = held.filter(|held| is_outdated(state, held)) {
            self.try_to_reserve(state, held.request.lead);
        }
    }

    fn try_to_reserve(&mut self, state: &mut State, lead: PodId) {
        let (leaf, unit) = (state.leaf_of(lead), state.workloads.unit_of(lead));
        let Some(request) = state.request_for(unit).filter(|it| state.limit_on(it).is_none())
        else {
            return self.cancel(state, lead);
        };
        let is_possible = state.plan(|planner| planner.would_fit_empty_nodes(&request));
        if is_possible && let Some(placements) = self.find_nodes(state, leaf, &request) {
            return self.reserve(state, request, &placements);
        }
        if state.workloads.reservations.contains_key(&unit) {
            self.end(state, leaf);
        }
        self.quota.cancel(state, lead);
        self.requesters.set_aside(lead);
        self.reconsider(leaf);
        if is_possible { &mut self.crowded_out } else { &mut self.impossible }.insert(lead);
    }

    /// Picks nodes to drain. If no others will do, it takes them from holders that the request outranks.
    fn find_nodes(
        &mut self,
        state: &mut State,
        leaf: QueueId,
        request: &Request,
    ) -> Option<Placements> {
        if let Some(placements) = self.plan(state, request, &[leaf]) {
            return Some(placements);
        }
        let others = state.workloads.reservations.clone();
        let mut outranked: Vec<_> = state.plan(|planner| {
            others.values().filter(|it| it.leaf != leaf && planner.outranks(request, it)).collect()
        });
        // The last in line is the first to lose its place, since it could take it from none of the rest.
        outranked.sort_by_cached_key(|it| state.place_of_leaf(it.request.lead));
        let yielding = Vec::from_iter(outranked.iter().map(|held| held.leaf));
        if yielding.is_empty() {
            return None;
        }
        let placements = self.plan(state, request, &[&yielding[..], &[leaf]].concat())?;
        self.displace(state, &yielding, &placements);
        let number = self.number_for(state, request);
        // Only older reservations count against this one.
        outranked.retain(|held| held.number < number);
        while !state.plan(|planner| planner.may_reserve(number, &[leaf], &placements)) {
            self.end(state, outranked.pop()?.leaf);
        }
        Some(placements)
    }

    /// Gives the number that the unit's reservation has, or would get.
    fn number_for(&self, state: &State, request: &Request) -> u64 {
        let unit = state.workloads.unit_of(request.lead);
        let earlier = if let Unit::Gang(gang) = unit { self.interrupted.get(&gang) } else { None };
        let own = state.workloads.reservations.get(&unit).map(|own| &own.number);
        *own.or(earlier).unwrap_or(&state.holds_made)
    }

    /// Picks nodes as if the reservations of the leaves in `ended` were over.
    fn plan(&self, state: &mut State, request: &Request, ended: &[QueueId]) -> Option<Placements> {
        let own = state.workloads.reservations.get(&state.workloads.unit_of(request.lead)).cloned();
        let nodes = own.as_ref().map(|own| DrainingNodes {
            active: self.draining.nodes(own.patience, state.now()),
            own: own.nodes(&state.cluster).map(NodeId::index).collect(),
        });
        let number = self.number_for(state, request);
        let new = state.plan(|planner| planner.plan_draining((request, number), ended, nodes))?;
        // The search is greedy, and must not put off a start that limits have promised.
        let kept = own.filter(|own| {
            own.versions == versions(state)
                && state.flavor_quota(request.lead).is_none()
                && state.plan(|planner| planner.is_clear_sooner(own, &new))
        });
        Some(kept.map_or(new, |own| own.placements(&state.cluster)))
    }

    /// Holds room for a requester, in place of whatever its leaf held.
    pub fn reserve(&mut self, state: &mut State, request: Arc<Request>, to: &Placements) {
        let (lead, now) = (request.lead, state.now());
        let (leaf, unit) = (state.leaf_of(lead), state.workloads.unit_of(lead));
        let own = state.workloads.reservations.get(&unit).cloned();
        let number = self.number_for(state, &request);
        let nodes: BTreeSet<_> = to.iter().map(|(_, node)| *node).collect();
        let before: BTreeSet<_> = own.iter().flat_map(|own| own.nodes(&state.cluster)).collect();
        let patience = own.as_ref().map_or(FIRST_PATIENCE, |own| {
            let active = self.draining.nodes(own.patience, now);
            let gave_up = before.difference(&nodes).any(|node| !active.contains(node.index()));
            own.patience.saturating_mul(1 + u32::from(gave_up))
        });
        let awaited = state.plan(|planner| planner.awaited(to, own.as_deref()));
        let is_news = to.iter().any(|(pod, node)| state.cluster.hold_of(*pod) != Some(*node));
        if is_news {
            self.end(state, leaf);
            to.iter().for_each(|&(pod, node)| state.cluster.hold(pod, node, Rank::Reserved(leaf)));
            state.waiting.holds_changed = true;
            state.holds_made += 1;
        }
        if nodes != before {
            nodes.difference(&before).for_each(|node| self.draining.note_hold(*node, now));
            let nodes = state.plan(|planner| planner.node_list(nodes)).into();
            state.raise(state.workloads.event_pod(unit, &request), Cause::Reserved { nodes });
        }
        let (members, versions) = (to.iter().map(|(pod, _)| *pod).collect(), versions(state));
        let held = Arc::new(Reservation {
            leaf,
            number,
            request,
            members,
            planned: now,
            patience,
            versions,
            awaited,
        });
        state.workloads.reservations.insert(unit, held.clone());
        self.holders.insert(leaf, unit);
        if own.is_none() {
            self.retry_those_that_pass(state, &held);
            self.impossible.remove(&lead);
            self.crowded_out.remove(&lead);
            self.requesters.revive(lead);
        }
        if let (Unit::Pod(pod), true) = (unit, is_news) {
            self.pass_on(state, pod);
            state.enqueue(pod);
        }
    }

    /// Has the pods that pass a new reservation retried on any change, since the cluster wakes
    /// nobody for room that is held.
    fn retry_those_that_pass(&self, state: &mut State, held: &Reservation) {
        for lead in self.passing(state, held) {
            if let PodState::Queued(key) = state.pod(lead).state {
                state.retry_later(key, lead, 0);
            }
        }
    }

    /// The requesters that may use the reservation's room.
    fn passing(&self, state: &mut State, held: &Reservation) -> Vec<PodId> {
        state.plan(|planner| {
            planner.work += self.requesters.leads().count();
            self.requesters.leads().filter(|lead| planner.pod_passes(*lead, held)).collect()
        })
    }

    fn held_in(&self, state: &State, leaf: QueueId) -> Option<Arc<Reservation>> {
        state.workloads.reservations.get(self.holders.get(&leaf)?).cloned()
    }

    fn end(&mut self, state: &mut State, leaf: QueueId) {
        let unit = self.holders.remove(&leaf);
        let Some(held) = unit.and_then(|unit| state.workloads.reservations.remove(&unit)) else {
            return;
        };
        held.members.iter().for_each(|pod| state.cluster.unhold(*pod));
        state.timers.cancel(held.planned + REPLAN_AFTER, Timer::Reserve(leaf));
        state.changes += 1;
        self.to_review.extend(self.requesters.first(leaf).map(|_| leaf));
        self.revive_crowded_out();
    }

    fn revive_crowded_out(&mut self) {
        for lead in std::mem::take(&mut self.crowded_out) {
            self.to_review.insert(self.requesters.revive(lead));
        }
    }
}

/// Counters that stand still while the choice of nodes that can drain does.
pub(super) fn versions(state: &State) -> [u64; 2] {
    [state.cluster.layout_version(), state.endless_changes]
}

fn is_outdated(state: &State, held: &Reservation) -> bool {
    held.versions != versions(state) || held.planned + REPLAN_AFTER <= state.now()
}
