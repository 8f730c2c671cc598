//! Serves the line until nobody in it is awake, or the budget is spent.

use std::sync::Arc;

use super::Engine;
use super::pace::WORK_PER_ALLOCATION;
use crate::ids::{PodId, QueueId};
use crate::ledger::{PodState, Request, Unit};
use crate::plan::{Planner, Seating};
use crate::queue::{Class, Limit, Pick};

impl Engine {
    /// Returns whether work is left.
    pub(super) fn take_turn(&mut self, budget: usize) -> bool {
        let allowance = budget.max(1).saturating_mul(WORK_PER_ALLOCATION);
        self.work = 0;
        self.run_timers();
        self.withdraw_conflicts();
        self.review_gangs();
        self.restore_nominations();
        // Gangs wake before the line moves, so that smaller pods behind them do not get the room first.
        self.retry_solos();
        loop {
            self.catch_up();
            if self.work >= allowance {
                return true;
            }
            if let Some(pick) = self.queues.next() {
                self.serve(pick);
            } else if !(self.retry_solos() || self.retry_preemptors() || self.review_reservations())
            {
                return self.report_waiting(allowance);
            }
        }
    }

    /// Acts on what the last step made possible. Cheap when that is nothing.
    fn catch_up(&mut self) {
        self.review_gangs();
        self.land_nominees();
        for pod in self.cluster.take_reshaped() {
            if matches!(self.ledger.pod(pod).state, PodState::InLine(_)) {
                self.line_up(pod);
            }
        }
        for shape in self.cluster.take_woken() {
            Class::all_of(shape).for_each(|class| self.queues.wake(class));
        }
    }

    fn retry_solos(&mut self) -> bool {
        let due = self.solos.take_due(self.changes, self.now());
        for &class in &due {
            self.queues.wake(class);
            self.recheck_nominee(class);
        }
        !due.is_empty()
    }

    fn serve(&mut self, Pick { pod, limit }: Pick) {
        self.work += WORK_PER_ALLOCATION;
        let class = match self.ledger.pod(pod).state {
            PodState::InLine(class) => class,
            _ => Class::solo(self.ledger.pod(pod).sequence),
        };
        let is_placed = limit.is_none()
            && if class.is_solo() { self.place_solo(pod, class) } else { self.place_pod(pod) };
        if is_placed {
            return;
        }
        let may_preempt = matches!(limit, None | Some(Limit::QueueMax(_)));
        if may_preempt && self.preempt_for(pod, class) {
            return;
        }
        self.queues.park(pod, limit);
        match limit {
            Some(_) => self.stop_contending(pod),
            None => self.contend(pod),
        }
    }

    fn place_pod(&mut self, pod: PodId) -> bool {
        let Some(node) = self.cluster.choose(pod, None) else {
            self.cluster.sleep(self.cluster.shape_of(pod));
            return false;
        };
        self.cluster.place(pod, node);
        self.leave_line(pod);
        self.decide(pod, node, 0);
        true
    }

    fn place_solo(&mut self, lead: PodId, class: Class) -> bool {
        let (unit, work) = (self.ledger.unit_of(lead), self.work);
        if self.request_for(unit).is_some_and(|request| self.place_unit(unit, &request)) {
            return true;
        }
        if let Unit::Gang(gang) = unit {
            self.note_gang_blocked(gang);
        }
        let (work, now) = (self.work - work, self.now());
        self.solos.fail(class, self.leaf_of(lead), work, self.changes, now);
        false
    }

    /// Places a unit that is in line, whole or not at all.
    pub(super) fn place_unit(&mut self, unit: Unit, request: &Request) -> bool {
        let Some(seating) = self.seat(request) else { return false };
        self.leave_line(request.lead);
        self.commit(unit, &seating);
        true
    }

    /// On success the cluster has the members on their nodes, and `commit` must follow.
    pub(super) fn seat(&mut self, request: &Request) -> Option<Seating> {
        self.seat_by(request, |planner| {
            planner.seat_on_holds(request).or_else(|| planner.seat(request))
        })
    }

    /// As `seat`, but only where the members hold room.
    pub(super) fn seat_on_holds(&mut self, request: &Request) -> Option<Seating> {
        self.seat_by(request, |planner| planner.seat_on_holds(request))
    }

    fn seat_by(
        &mut self,
        request: &Request,
        plan: impl FnOnce(&mut Planner<'_>) -> Option<Seating>,
    ) -> Option<Seating> {
        self.cluster.begin();
        let (seating, _) = self.plan(|planner| {
            plan(planner).filter(|seating| planner.limit_on_seating(request, seating).is_none())
        });
        if seating.is_some() {
            self.cluster.commit()
        } else {
            self.cluster.rollback()
        }
        seating
    }

    pub(super) fn commit(&mut self, unit: Unit, seating: &Seating) {
        self.work += seating.len() * WORK_PER_ALLOCATION;
        match unit {
            Unit::Gang(gang) => self.commit_gang(gang, seating),
            Unit::Pod(_) => seating.iter().for_each(|&(pod, node)| self.decide(pod, node, 0)),
        }
    }

    /// `None` for a gang that is not in line.
    pub(super) fn request_for(&mut self, unit: Unit) -> Option<Arc<Request>> {
        match unit {
            Unit::Gang(gang) => self.ledger.gang(gang).request.clone(),
            Unit::Pod(pod) => Some(Arc::new(self.plan(|planner| planner.request_of(pod)).0)),
        }
    }

    /// For a pod that a queue has admitted.
    pub(super) fn leaf_of(&self, pod: PodId) -> QueueId {
        self.ledger.pod(pod).app().map(|app| self.queues.leaf_of(app)).unwrap_or_default()
    }

    /// The limit that holds the request back as things stand.
    pub(super) fn limit_on(&self, request: &Request) -> Option<Limit> {
        self.queues.limit_for(self.ledger.pod(request.lead).app()?, &request.size)
    }
}
