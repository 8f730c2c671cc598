//! Sets nodes aside, as they drain, for the unit at the head of each leaf's line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Engine;
use super::pace::Pace;
use super::timers::Timer;
use crate::cluster::Rank;
use crate::event::Cause;
use crate::ids::{NodeId, PodId, QueueId};
use crate::ledger::{PodState, Request, Reservation, Unit};
use crate::model::Time;
use crate::plan::{Grounds, Ranking, Seating};

/// A unit is blocked this long before anything is held for it.
const DELAY: Duration = Duration::from_secs(2);
/// By then other nodes may be nearer to empty.
const REPLAN_AFTER: Duration = Duration::from_secs(60);
const MAX_RESERVATIONS: usize = 64;

type Place = (Reverse<i32>, Time, u64, PodId);

#[derive(Default)]
pub(super) struct Reservations {
    /// The leads of units within quota that found no room.
    contenders: FxHashMap<PodId, Contender>,
    /// Those that draining might help, in each leaf's order.
    lines: FxHashMap<QueueId, BTreeSet<Place>>,
    /// Would not fit even on empty nodes, as the nodes were at `layout`.
    impossible: BTreeSet<PodId>,
    layout: u64,
    /// Found too few nodes that nobody else holds.
    crowded_out: BTreeSet<PodId>,
    holders: BTreeMap<QueueId, Unit>,
    to_review: BTreeSet<QueueId>,
    pace: Pace,
}

#[derive(Clone, Copy)]
struct Contender {
    leaf: QueueId,
    place: Place,
    due: Time,
}

impl Reservations {
    pub(super) fn reconsider(&mut self, leaf: QueueId) {
        self.to_review.insert(leaf);
    }

    pub(super) fn next_due(&self) -> Option<Time> {
        (!self.to_review.is_empty()).then(|| self.pace.ready_at())
    }

    fn enter(&mut self, Contender { leaf, place, .. }: Contender) {
        self.lines.entry(leaf).or_default().insert(place);
        self.to_review.insert(leaf);
    }

    fn leave(&mut self, Contender { leaf, place, .. }: Contender) {
        if self.lines.get_mut(&leaf).is_some_and(|line| line.remove(&place) && line.is_empty()) {
            self.lines.remove(&leaf);
        } else {
            self.to_review.insert(leaf);
        }
    }

    fn revive(&mut self, leads: BTreeSet<PodId>) {
        for lead in leads {
            self.contenders
                .get(&lead)
                .copied()
                .into_iter()
                .for_each(|contender| self.enter(contender));
        }
    }
}

impl Engine {
    /// The unit that this pod leads is within quota and has just found no room.
    pub(super) fn contend(&mut self, lead: PodId) {
        if !self.reservations.contenders.contains_key(&lead) {
            self.add_contender(lead, self.now() + DELAY);
        } else if self
            .ledger
            .reservations
            .get(&self.ledger.unit_of(lead))
            .is_some_and(|held| self.is_outdated(held))
        {
            self.reservations.reconsider(self.leaf_of(lead));
        }
    }

    /// For a gang whose members changed: smaller pods get no turn at the room that had drained for it.
    pub(super) fn reserve_at_once(&mut self, lead: PodId) {
        self.add_contender(lead, self.now());
        self.review_leaf(self.leaf_of(lead));
    }

    fn add_contender(&mut self, lead: PodId, due: Time) {
        let pod = self.ledger.pod(lead);
        let place = (Reverse(pod.priority), pod.created, pod.sequence, lead);
        let contender = Contender { leaf: self.leaf_of(lead), place, due };
        self.reservations.contenders.insert(lead, contender);
        self.reservations.enter(contender);
    }

    fn is_outdated(&self, reservation: &Reservation) -> bool {
        reservation.layout_version != self.cluster.layout_version()
            || reservation.planned + REPLAN_AFTER <= self.now()
    }

    pub(super) fn stop_contending(&mut self, lead: PodId) {
        if self.reservations.contenders.is_empty() {
            return;
        }
        let Some(contender) = self.reservations.contenders.remove(&lead) else { return };
        self.reservations.leave(contender);
        self.reservations.impossible.remove(&lead);
        self.reservations.crowded_out.remove(&lead);
        let holder = self.reservations.holders.get(&contender.leaf);
        if holder
            .and_then(|unit| self.ledger.reservations.get(unit))
            .is_some_and(|held| held.lead == lead)
        {
            self.end_reservation(contender.leaf);
        }
    }

    /// The next pod of the lead's class must be served once, to contend in its place.
    pub(super) fn pass_on_contention(&mut self, lead: PodId) {
        if let (PodState::InLine(class), true) =
            (self.ledger.pod(lead).state, self.reservations.contenders.contains_key(&lead))
        {
            self.queues.wake(class);
        }
    }

    fn end_reservation(&mut self, leaf: QueueId) {
        let unit = self.reservations.holders.remove(&leaf);
        let Some(reservation) = unit.and_then(|unit| self.ledger.reservations.remove(&unit)) else {
            return;
        };
        reservation.members.iter().for_each(|pod| self.cluster.unhold(*pod));
        self.changes += 1;
        let crowded_out = std::mem::take(&mut self.reservations.crowded_out);
        self.reservations.revive(crowded_out);
    }

    /// Ends the reservations on these nodes that the preemptor's plan did not allow for.
    pub(super) fn displace_reservations(
        &mut self,
        request: &Request,
        grounds: Grounds,
        seating: &Seating,
    ) {
        let priority = self.ledger.pod(request.lead).priority;
        self.displace(seating, |engine, holder| {
            holder != request.lead
                && (engine.ledger.pod(holder).priority < priority
                    || engine
                        .plan(|planner| planner.overrides_reservation(request, grounds, holder))
                        .0)
        });
    }

    /// Ends the reservations that alone keep the rest of a partly placed gang out.
    pub(super) fn displace_reservations_for_rest(&mut self, request: &Request) {
        let reserved: Vec<_> =
            self.ledger.reservations.values().flat_map(|held| held.members.clone()).collect();
        if reserved.is_empty()
            || self.plan(|planner| planner.dry_run(|planner| planner.seat(request))).0.is_some()
        {
            return;
        }
        let (seating, _) = self.plan(|planner| {
            planner.dry_run(|planner| {
                reserved.iter().for_each(|pod| planner.cluster.unhold(*pod));
                planner.seat(request)
            })
        });
        self.displace(&seating.unwrap_or_default(), |_, _| true);
    }

    fn displace(&mut self, seating: &Seating, yields: impl Fn(&mut Self, PodId) -> bool) {
        for (leaf, unit) in self.reservations.holders.clone() {
            let Some(held) = self.ledger.reservations.get(&unit).cloned() else { continue };
            let is_wanted = |pod: &PodId| {
                self.cluster
                    .hold_of(*pod)
                    .is_some_and(|held| seating.iter().any(|(_, node)| *node == held))
            };
            if held.members.iter().any(is_wanted) && yields(self, held.lead) {
                self.end_reservation(leaf);
                self.reservations.reconsider(leaf);
            }
        }
    }

    /// Reviews one leaf, if one is due.
    pub(super) fn review_reservations(&mut self) -> bool {
        let (now, work, layout) = (self.now(), self.work, self.cluster.layout_version());
        let reservations = &mut self.reservations;
        if std::mem::replace(&mut reservations.layout, layout) != layout {
            let mut set_aside = std::mem::take(&mut reservations.impossible);
            set_aside.append(&mut reservations.crowded_out);
            reservations.revive(set_aside);
        }
        let Some(leaf) =
            reservations.pace.is_ready(now).then(|| reservations.to_review.pop_first()).flatten()
        else {
            return false;
        };
        self.review_leaf(leaf);
        self.reservations.pace.charge(self.work - work, now);
        true
    }

    fn review_leaf(&mut self, leaf: QueueId) {
        let head = self.reservations.lines.get(&leaf).and_then(BTreeSet::first);
        let Some(&contender) = head.and_then(|(.., lead)| self.reservations.contenders.get(lead))
        else {
            return;
        };
        let (.., lead) = contender.place;
        let unit = self.ledger.unit_of(lead);
        if contender.due > self.now() {
            return self.timers.set(contender.due, Timer::Reserve(leaf));
        }
        if self.ledger.reservations.get(&unit).is_some_and(|held| !self.is_outdated(held)) {
            return;
        }
        let Some(request) =
            self.request_for(unit).filter(|request| self.limit_on(request).is_none())
        else {
            return self.stop_contending(lead);
        };
        let (is_possible, _) = self.plan(|planner| planner.would_fit_empty_nodes(&request));
        match is_possible.then(|| self.plan_draining(leaf, &request)).flatten() {
            Some(seating) => self.reserve(leaf, unit, &request, &seating),
            None => {
                if self.ledger.reservations.contains_key(&unit) {
                    self.end_reservation(leaf);
                }
                let reservations = &mut self.reservations;
                reservations.leave(contender);
                if is_possible {
                    &mut reservations.crowded_out
                } else {
                    &mut reservations.impossible
                }
                .insert(lead);
            }
        }
    }

    /// Plans as if the leaf's present reservation had ended. Beside the first, reservations leave half the nodes alone.
    fn plan_draining(&mut self, leaf: QueueId, request: &Request) -> Option<Seating> {
        let own = self.reservations.holders.get(&leaf).copied();
        let others = || self.ledger.reservations.iter().filter(|(unit, _)| Some(**unit) != own);
        let held = others()
            .flat_map(|(_, held)| &held.members)
            .filter_map(|pod| self.cluster.hold_of(*pod));
        let mut nodes: BTreeSet<NodeId> = held.collect();
        let is_first = nodes.is_empty();
        if others().count() >= MAX_RESERVATIONS
            || (!is_first && nodes.len() >= self.surroundings.nodes / 2)
        {
            return None;
        }
        let own = own.and_then(|unit| self.ledger.reservations.get(&unit).cloned());
        let (plan, _) = self.plan(|planner| {
            planner.dry_run(|planner| {
                own.iter()
                    .flat_map(|held| &held.members)
                    .for_each(|pod| planner.cluster.unhold(*pod));
                planner.clear(request, Grounds::Draining, &mut Ranking::default())
            })
        });
        let seating = plan?.seating;
        nodes.extend(seating.iter().map(|(_, node)| *node));
        (is_first || nodes.len() <= self.surroundings.nodes / 2).then_some(seating)
    }

    fn reserve(&mut self, leaf: QueueId, unit: Unit, request: &Request, seating: &Seating) {
        let is_news = seating.iter().any(|(pod, node)| self.cluster.hold_of(*pod) != Some(*node));
        if is_news {
            self.end_reservation(leaf);
            seating.iter().for_each(|&(pod, node)| {
                self.cluster.hold(pod, node, Rank::of_priority(self.ledger.pod(pod).priority))
            });
            let nodes =
                self.plan(|planner| planner.node_list(seating.iter().map(|(_, node)| *node))).0;
            self.raise(self.spokesman(unit, request), Cause::Reserved { nodes: nodes.into() });
            self.reports.note_holds_changed();
        }
        let members = seating.iter().map(|(pod, _)| *pod).collect();
        let (planned, layout_version) = (self.now(), self.cluster.layout_version());
        self.ledger.reservations.insert(
            unit,
            Arc::new(Reservation { lead: request.lead, members, planned, layout_version }),
        );
        self.reservations.holders.insert(leaf, unit);
        if let (Unit::Pod(pod), true) = (unit, is_news) {
            self.line_up(pod);
        }
    }
}
