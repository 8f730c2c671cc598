//! Sets nodes aside, as they drain, for the unit at the head of each leaf's line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::cluster::Rank;
use crate::event::Cause;
use crate::ids::{NodeId, PodId, QueueId};
use crate::model::Time;
use crate::plan::{Placements, PreemptionCause, VictimCostCache};
use crate::scheduler::state::{Pace, State, Timer};
use crate::workloads::{GangId, PodState, Request, Reservation, Unit};

/// A unit is blocked this long before anything is held for it.
const DELAY: Duration = Duration::from_secs(2);
/// By then other nodes may be nearer to empty.
const REPLAN_AFTER: Duration = Duration::from_secs(60);
const MAX_RESERVATIONS: usize = 64;

type Place = (Reverse<i32>, Time, u64, PodId);

#[derive(Default)]
pub(crate) struct Reservations {
    /// The leads of units within quota that found no room.
    requesters: FxHashMap<PodId, Requester>,
    /// Those that draining might help, in each leaf's order.
    lines: FxHashMap<QueueId, BTreeSet<Place>>,
    /// Would not fit even on empty nodes, as the nodes were at `layout`.
    impossible: BTreeSet<PodId>,
    layout: u64,
    /// Found too few nodes that nobody else holds.
    crowded_out: BTreeSet<PodId>,
    holders: BTreeMap<QueueId, Unit>,
    /// Lost a reservation only because their members changed.
    interrupted: FxHashSet<GangId>,
    to_review: BTreeSet<QueueId>,
    pace: Pace,
}

#[derive(Clone, Copy)]
struct Requester {
    leaf: QueueId,
    place: Place,
    due: Time,
}

impl Reservations {
    pub fn reconsider(&mut self, leaf: QueueId) {
        self.to_review.insert(leaf);
    }

    pub fn next_due(&self) -> Option<Time> {
        (!self.to_review.is_empty()).then(|| self.pace.ready_at())
    }

    /// Asks for a reservation for the lead's unit, which is within quota and has just found no room.
    pub fn request(&mut self, state: &State, lead: PodId) {
        let held = || state.workloads.reservations.get(&state.workloads.unit_of(lead));
        if !self.requesters.contains_key(&lead) {
            self.add_requester(state, lead, state.now() + DELAY);
        } else if held().is_some_and(|held| is_outdated(state, held)) {
            self.reconsider(state.leaf_of(lead));
        }
    }

    /// Reserves again at once for a gang whose members changed, so that smaller pods get no turn
    /// at the room that had drained for it.
    pub fn resume(&mut self, state: &mut State, gang: GangId, lead: PodId) {
        if self.interrupted.remove(&gang) {
            self.add_requester(state, lead, state.now());
            self.review(state, state.leaf_of(lead));
        }
    }

    /// Drops the gang's right to `resume`.
    pub fn forget_gang(&mut self, gang: GangId) {
        self.interrupted.remove(&gang);
    }

    /// Withdraws the lead's request, and ends its reservation.
    pub fn cancel(&mut self, state: &mut State, lead: PodId) {
        if self.requesters.is_empty() {
            return;
        }
        let Some(requester) = self.requesters.remove(&lead) else { return };
        self.leave(requester);
        self.impossible.remove(&lead);
        self.crowded_out.remove(&lead);
        let holder = self.holders.get(&requester.leaf);
        let held = holder.and_then(|unit| state.workloads.reservations.get(unit));
        if held.is_some_and(|held| held.lead == lead) {
            self.end(state, requester.leaf);
        }
    }

    /// Takes a unit out of line, if it is in it, and cancels its request.
    pub fn dequeue_unit(&mut self, state: &mut State, unit: Unit) {
        let lead = match unit {
            Unit::Pod(pod) => pod,
            Unit::Gang(gang) => {
                let Some(request) = state.workloads.gang(gang).request.clone() else { return };
                if state.workloads.reservations.contains_key(&unit) {
                    self.interrupted.insert(gang);
                }
                state.workloads.gang_mut(gang).request = None;
                request.lead
            }
        };
        state.queues.dequeue(lead);
        self.cancel(state, lead);
    }

    /// Has the next pod with the lead's key served once, so that it makes a request in its place.
    pub fn pass_on(&self, state: &mut State, lead: PodId) {
        if let PodState::Queued(key) = state.pod(lead).state
            && self.requesters.contains_key(&lead)
        {
            state.queues.wake(key);
        }
    }

    /// Ends the reservations on the nodes of `wanted` whose lead `yields`.
    pub fn displace(
        &mut self,
        state: &mut State,
        wanted: &Placements,
        yields: impl Fn(&mut State, PodId) -> bool,
    ) {
        for (leaf, unit) in self.holders.clone() {
            let Some(held) = state.workloads.reservations.get(&unit).cloned() else { continue };
            let is_wanted = |node| wanted.iter().any(|(_, other)| *other == node);
            if held.nodes(&state.cluster).any(is_wanted) && yields(state, held.lead) {
                self.end(state, leaf);
                self.reconsider(leaf);
            }
        }
    }

    /// Ends the reservations that alone keep the rest of a partly placed gang out.
    pub fn displace_for_rest(&mut self, state: &mut State, request: &Request) {
        let held = state.workloads.reservations.values();
        let reserved: Vec<_> = held.flat_map(|held| held.members.clone()).collect();
        let mut place_without = |holds: &[PodId]| {
            state.plan(|planner| planner.without_holds(holds, |planner| planner.place(request)))
        };
        if !reserved.is_empty() && place_without(&[]).is_none() {
            let wanted = place_without(&reserved).unwrap_or_default();
            self.displace(state, &wanted, |_, _| true);
        }
    }

    /// Reviews one leaf, if one is due.
    pub fn review_next(&mut self, state: &mut State) -> bool {
        let (now, work, layout) = (state.now(), state.work, state.cluster.layout_version());
        if std::mem::replace(&mut self.layout, layout) != layout {
            let mut set_aside = std::mem::take(&mut self.impossible);
            set_aside.append(&mut self.crowded_out);
            self.revive(set_aside);
        }
        let Some(leaf) = self.pace.is_ready(now).then(|| self.to_review.pop_first()).flatten()
        else {
            return false;
        };
        self.review(state, leaf);
        self.pace.charge(state.work - work, now);
        true
    }

    fn review(&mut self, state: &mut State, leaf: QueueId) {
        let Some(&(.., lead)) = self.lines.get(&leaf).and_then(BTreeSet::first) else { return };
        let (requester, unit) = (self.requesters[&lead], state.workloads.unit_of(lead));
        if requester.due > state.now() {
            return state.timers.set(requester.due, Timer::Reserve(leaf));
        }
        if state.workloads.reservations.get(&unit).is_some_and(|held| !is_outdated(state, held)) {
            return;
        }
        let Some(request) = state.request_for(unit).filter(|it| state.limit_on(it).is_none())
        else {
            return self.cancel(state, lead);
        };
        let is_possible = state.plan(|planner| planner.would_fit_empty_nodes(&request));
        if is_possible && let Some(placements) = self.plan(state, leaf, &request) {
            return self.reserve(state, unit, &request, &placements);
        }
        if state.workloads.reservations.contains_key(&unit) {
            self.end(state, leaf);
        }
        self.leave(requester);
        if is_possible { &mut self.crowded_out } else { &mut self.impossible }.insert(lead);
    }

    /// Picks nodes to drain, as if the leaf's present reservation had ended. Beside the first,
    /// reservations leave half the nodes alone.
    fn plan(&self, state: &mut State, leaf: QueueId, request: &Request) -> Option<Placements> {
        let (all, own) = (&state.workloads.reservations, self.holders.get(&leaf));
        let others = || all.iter().filter(|(unit, _)| Some(*unit) != own);
        let mut nodes: BTreeSet<NodeId> =
            others().flat_map(|(_, held)| held.nodes(&state.cluster)).collect();
        let most = if nodes.is_empty() { usize::MAX } else { state.cluster.present_count() / 2 };
        if others().count() >= MAX_RESERVATIONS || nodes.len() >= most {
            return None;
        }
        let own = own.and_then(|unit| all.get(unit)).map(|held| held.members.clone());
        let plan = state.plan(|planner| {
            planner.without_holds(&own.unwrap_or_default(), |planner| {
                let costs = &mut VictimCostCache::default();
                planner.plan_preemption(request, PreemptionCause::Draining, costs)
            })
        })?;
        nodes.extend(plan.placements.iter().map(|(_, node)| *node));
        (nodes.len() <= most).then_some(plan.placements)
    }

    fn reserve(&mut self, state: &mut State, unit: Unit, request: &Request, to: &Placements) {
        let leaf = state.leaf_of(request.lead);
        let is_news = to.iter().any(|(pod, node)| state.cluster.hold_of(*pod) != Some(*node));
        if is_news {
            self.end(state, leaf);
            for &(pod, node) in to {
                state.cluster.hold(pod, node, Rank::of_priority(state.pod(pod).priority));
            }
            let nodes = state.plan(|planner| planner.node_list(to.iter().map(|it| it.1))).into();
            state.raise(state.workloads.event_pod(unit, request), Cause::Reserved { nodes });
            state.waiting.holds_changed = true;
        }
        let reservation = Reservation {
            lead: request.lead,
            members: to.iter().map(|(pod, _)| *pod).collect(),
            planned: state.now(),
            layout_version: state.cluster.layout_version(),
        };
        state.workloads.reservations.insert(unit, Arc::new(reservation));
        self.holders.insert(leaf, unit);
        if let (Unit::Pod(pod), true) = (unit, is_news) {
            state.enqueue(pod);
        }
    }

    fn end(&mut self, state: &mut State, leaf: QueueId) {
        let unit = self.holders.remove(&leaf);
        let Some(held) = unit.and_then(|unit| state.workloads.reservations.remove(&unit)) else {
            return;
        };
        held.members.iter().for_each(|pod| state.cluster.unhold(*pod));
        state.changes += 1;
        let crowded_out = std::mem::take(&mut self.crowded_out);
        self.revive(crowded_out);
    }

    fn add_requester(&mut self, state: &State, lead: PodId, due: Time) {
        let pod = state.pod(lead);
        let place = (Reverse(pod.priority), pod.created, pod.sequence, lead);
        let requester = Requester { leaf: state.leaf_of(lead), place, due };
        self.requesters.insert(lead, requester);
        self.enter(requester);
    }

    fn enter(&mut self, Requester { leaf, place, .. }: Requester) {
        self.lines.entry(leaf).or_default().insert(place);
        self.to_review.insert(leaf);
    }

    fn leave(&mut self, Requester { leaf, place, .. }: Requester) {
        if self.lines.get_mut(&leaf).is_some_and(|line| line.remove(&place) && line.is_empty()) {
            self.lines.remove(&leaf);
        } else {
            self.to_review.insert(leaf);
        }
    }

    fn revive(&mut self, leads: BTreeSet<PodId>) {
        leads.iter().for_each(|lead| self.enter(self.requesters[lead]));
    }
}

fn is_outdated(state: &State, reservation: &Reservation) -> bool {
    reservation.layout_version != state.cluster.layout_version()
        || reservation.planned + REPLAN_AFTER <= state.now()
}
