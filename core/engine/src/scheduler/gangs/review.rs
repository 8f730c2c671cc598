//! Moves a gang between its phases.

use crate::ledger::{Demand, GangId, Phase, Pod, PodState, Role, Unit};
use crate::model::AppState;
use crate::plan::Seating;
use crate::scheduler::Engine;
use crate::scheduler::binding::backoff;
use crate::scheduler::timers::Timer;

/// Has a node, or is about to get its placeholder's.
pub(super) fn has_room(pod: &Pod) -> bool {
    (pod.state.is_placed() && !pod.is_departing()) || matches!(pod.state, PodState::Replacing(_))
}

impl Engine {
    /// A review that changes something marks its gang again. One that changes nothing does not.
    pub(in crate::scheduler) fn review_gangs(&mut self) {
        while let Some(id) = self.gangs.to_review.pop_first() {
            self.work += self.ledger.gang(id).members.len();
            self.review(id);
            self.forget_gang_if_unused(id);
        }
    }

    fn review(&mut self, id: GangId) {
        if self.ledger.gang(id).deadline.is_some_and(|deadline| deadline <= self.now()) {
            self.time_out(id);
        }
        if self.is_nominated(Unit::Gang(id)) {
            return;
        }
        self.follow_application(id);
        self.start_afresh_if_over(id);
        self.rest_if_all_refused(id);
        if !self.is_si()
            && !self.any_member(id, |pod| pod.role == Role::Real && !pod.is_departing())
        {
            self.withdraw_request(id);
            self.drop_absent_members(id);
            self.set_deadline(id, None);
        } else if self.ledger.gang(id).phase != Phase::Failed {
            if self.is_scheduling() {
                self.match_stand_ins(id);
            }
            if self.ledger.gang(id).phase == Phase::Gathering {
                self.gather(id);
            }
            self.line_up_the_rest(id);
            self.stop_clock_if_whole(id);
        }
        self.report_absent(id);
    }

    /// Once nothing of a gang runs, whatever comes next must be whole again.
    fn start_afresh_if_over(&mut self, id: GangId) {
        let runs = self.any_member(id, |pod| pod.role != Role::Absent && has_room(pod));
        let gang = self.ledger.gang(id);
        let is_over = match gang.phase {
            Phase::Placed | Phase::Gathering => gang.has_run && !runs,
            Phase::Failed => !self.is_si() && !self.any_member(id, Pod::is_departing),
            Phase::Dissolved => false,
        };
        if gang.has_run != runs {
            self.ledger.gang_mut(id).has_run = runs;
        }
        if is_over {
            self.regroup(id);
        }
    }

    fn regroup(&mut self, id: GangId) {
        self.ledger.gang_mut(id).phase = Phase::Gathering;
        self.set_deadline(id, None);
        self.drop_absent_members(id);
        for pod in self.members(id) {
            if matches!(
                self.ledger.pod(pod).state,
                PodState::InLine(_) | PodState::Nominated | PodState::Kept
            ) {
                self.start_over(pod);
            }
        }
    }

    /// With no member bound or binding there is nothing to keep room for.
    fn rest_if_all_refused(&mut self, id: GangId) {
        let members = self.ledger.gang(id).members.iter().map(|pod| self.ledger.pod(*pod));
        let refused = members.filter(|pod| pod.state == PodState::Kept && pod.role != Role::Absent);
        let Some(refusals) = refused.map(|pod| pod.refusals).max() else { return };
        if !self
            .any_member(id, |pod| matches!(pod.state, PodState::Bound | PodState::Decided { .. }))
        {
            let until = self.now() + backoff(refusals);
            self.regroup(id);
            self.ledger.gang_mut(id).resting_until = Some(until);
            self.timers.set(until, Timer::Gang(id));
        }
    }

    /// Members that the minimum does not need are ordinary pods.
    fn line_up_the_rest(&mut self, id: GangId) {
        let gang = self.ledger.gang(id);
        // An si.v1 gang is its placeholders. With none, there is nothing to wait for.
        let is_bare = matches!(gang.demand, Demand::Placeholders(_))
            && !self.any_member(id, |pod| pod.role == Role::Placeholder);
        if gang.phase == Phase::Gathering && !is_bare {
            return;
        }
        for pod in self.members_in(id, PodState::InGang) {
            match self.ledger.pod(pod).role {
                Role::Real => self.line_up(pod),
                Role::Placeholder if self.is_si() => self.line_up(pod),
                _ => self.dismiss_stand_in(pod),
            }
        }
    }

    /// The cluster has the members on their nodes.
    pub(in crate::scheduler) fn commit_gang(&mut self, id: GangId, seating: &Seating) {
        if !self.any_member(id, has_room) {
            self.set_deadline(id, Some(self.now() + self.timeout_of(id)));
        }
        let gang = self.ledger.gang_mut(id);
        (gang.request, gang.phase) = (None, Phase::Placed);
        self.gangs.were_reserved.remove(&id);
        let together =
            seating.iter().filter(|(pod, _)| self.ledger.pod(*pod).role != Role::Absent).count()
                as u32;
        for &(pod, node) in seating {
            self.ledger.pod_mut(pod).essential = true;
            self.decide(pod, node, together);
        }
        self.touch_gang(id);
    }

    /// An si.v1 application whose gang timed out moves on once the last placeholder is gone.
    fn follow_application(&mut self, id: GangId) {
        let (gang, now) = (self.ledger.gang(id), self.now());
        let Some(app) = self.queues.find_application(&gang.name).filter(|_| self.is_si()) else {
            return;
        };
        if self.any_member(id, |pod| pod.role == Role::Placeholder) {
            return;
        }
        match self.queues.application_state(app) {
            AppState::Resuming => self.queues.set_state(app, AppState::Accepted, now),
            AppState::Failing => {
                self.queues.set_state(app, AppState::Failed, now);
                self.ledger.gang_mut(id).demand = Demand::Undeclared;
            }
            _ => {}
        }
    }
}
