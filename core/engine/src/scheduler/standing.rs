//! The moves of one pod, each keeping the cluster, the queues and the ledger in step.

use super::Engine;
use crate::cluster::Rank;
use crate::ids::{NodeId, PodId, ShapeId};
use crate::ledger::{Departure, Owner, PodState};
use crate::queue::{Class, Entry};

impl Class {
    const SOLO: u64 = 1 << 63;
    const MAY_PREEMPT: u64 = 1 << 32;
    const REQUIRES_NODE: u64 = 1 << 33;

    /// For a unit that is like no other, by its lead's arrival number.
    pub(super) fn solo(sequence: u64) -> Self {
        Self(Self::SOLO | sequence)
    }

    pub(super) fn is_solo(self) -> bool {
        self.0 & Self::SOLO != 0
    }

    pub(super) fn all_of(shape: ShapeId) -> impl Iterator<Item = Self> {
        (0..4).map(move |rights| Self(rights * Self::MAY_PREEMPT + u64::from(shape.0)))
    }
}

impl Engine {
    pub(super) fn set_state(&mut self, id: PodId, state: PodState) {
        self.ledger.pod_mut(id).state = state;
        self.reports.note_state(id, state);
        self.binding.note_state(id, state);
    }

    /// Has an idle pod wait in whichever way suits it.
    pub(super) fn await_turn(&mut self, id: PodId) {
        let pod = self.ledger.pod(id);
        let state = match &pod.owner {
            Owner::Foreign => return self.hold_for_foreign_nominee(id),
            _ if pod.gated || pod.is_departing() => return,
            Owner::Unadmitted(_) => PodState::Rejected,
            _ if !self.cluster.profile_of(id).rules.unsupported.is_empty() => PodState::Unsupported,
            _ if pod.gang.is_some() => PodState::InGang,
            Owner::App(_) => return self.line_up(id),
        };
        self.ledger.pod_mut(id).essential = false;
        self.set_state(id, state);
        self.touch_gang_of(id);
    }

    /// Puts the pod in its queue's line on its own, or moves it to the class that now suits it.
    pub(super) fn line_up(&mut self, id: PodId) {
        let pod = self.ledger.pod(id);
        let Some(app) = pod.app() else { return };
        let keeps_to_domain =
            pod.gang.is_some_and(|gang| self.ledger.gang(gang).topology.is_some());
        let class = if keeps_to_domain || self.cluster.hold_of(id).is_some() {
            Class::solo(pod.sequence)
        } else {
            let rights = u64::from(pod.may_preempt) * Class::MAY_PREEMPT
                + u64::from(pod.required_node().is_some()) * Class::REQUIRES_NODE;
            Class(rights + u64::from(self.cluster.shape_of(id).0))
        };
        let (priority, created, sequence) = (pod.priority, pod.created, pod.sequence);
        let size = self.cluster.size_of(id);
        self.queues.enqueue(Entry { pod: id, app, class, size, priority, created, sequence });
        self.ledger.pod_mut(id).essential = false;
        self.set_state(id, PodState::InLine(class));
    }

    /// Makes the pod idle, wherever it stood.
    pub(super) fn stand_down(&mut self, id: PodId) {
        self.touch_gang_of(id);
        match self.ledger.pod(id).state {
            PodState::InLine(_) => {
                self.pass_on_contention(id);
                self.leave_line(id);
            }
            PodState::InGang => {
                self.ledger.pod(id).gang.into_iter().for_each(|gang| self.withdraw_request(gang))
            }
            PodState::Nominated => {
                self.abandon_nomination(self.ledger.unit_of(id));
                return self.stand_down(id);
            }
            PodState::Replacing(placeholder) => _ = self.gangs.take_swap(placeholder),
            PodState::Idle => self.cluster.unhold(id),
            PodState::Kept | PodState::Decided { .. } | PodState::Bound => self.vacate(id),
            _ => {}
        }
        self.changes += 1;
        self.set_state(id, PodState::Idle);
    }

    /// For the lead of a unit in line.
    pub(super) fn leave_line(&mut self, lead: PodId) {
        self.queues.dequeue(lead);
        self.stop_contending(lead);
    }

    /// Charges a pod that the cluster has just been told is on a node.
    pub(super) fn occupy(&mut self, id: PodId, state: PodState) {
        self.changes += 1;
        self.set_state(id, state);
        let (now, pod) = (self.now(), self.ledger.pod(id));
        let Some(app) = pod.app() else { return };
        let (priority, is_departing) = (pod.priority, pod.is_departing());
        self.queues.charge(app, self.cluster.size_of(id), now);
        *self.priorities.entry(priority).or_default() += 1;
        if self.ledger.lowest_priority.is_none_or(|lowest| priority < lowest) {
            self.ledger.lowest_priority = Some(priority);
            self.wake_those_above(priority);
        }
        if is_departing {
            self.count_departure(id, 1);
        }
    }

    fn vacate(&mut self, id: PodId) {
        self.note_room_leaving(id);
        self.cluster.unplace(id);
        let (now, pod) = (self.now(), self.ledger.pod(id));
        let Some(app) = pod.app() else { return };
        let (priority, is_departing) = (pod.priority, pod.is_departing());
        self.queues.refund(app, self.cluster.size_of(id), now);
        let count = self.priorities.entry(priority).or_default();
        *count = count.saturating_sub(1);
        if *count == 0 {
            self.priorities.remove(&priority);
            self.ledger.lowest_priority = self.priorities.keys().next().copied();
        }
        if is_departing {
            self.count_departure(id, -1);
        }
    }

    /// For room that was the pod's before anyone's hold.
    pub(super) fn fits_despite_holds(&mut self, id: PodId, node: NodeId) -> bool {
        self.cluster.begin();
        self.cluster.unhold_all_on(node);
        let fits = self.cluster.is_present(node) && self.cluster.fits(id, node);
        self.cluster.rollback();
        fits
    }

    pub(super) fn set_departure(&mut self, id: PodId, departure: Departure) {
        let pod = self.ledger.pod(id);
        if pod.departure == departure {
            return;
        }
        let (was_departing, is_departing) = (pod.is_departing(), departure != Departure::Staying);
        if !pod.state.is_placed() {
            self.stand_down(id);
        } else if was_departing != is_departing {
            self.count_departure(id, if is_departing { 1 } else { -1 });
        }
        self.ledger.pod_mut(id).departure = departure;
        if departure == Departure::Terminating {
            self.cluster.set_terminating(id);
        }
        self.changes += 1;
        self.touch_gang_of(id);
    }

    fn count_departure(&mut self, id: PodId, sign: i128) {
        if let Some(app) = self.ledger.pod(id).app() {
            self.ledger.departing.adjust(&self.queues, app, self.cluster.size_of(id), sign);
        }
    }

    /// Another scheduler's nominee keeps its room against pods of no higher priority, as it does there.
    fn hold_for_foreign_nominee(&mut self, id: PodId) {
        let pod = self.ledger.pod(id);
        if let Some(name) = pod.nominated_node().filter(|_| !pod.is_departing()) {
            let node = self.cluster.node_slot(name);
            self.cluster.hold(id, node, Rank::of_priority(pod.priority));
        }
    }
}
