//! Moves a gang between its phases.

use super::GangController;
use crate::model::AppState;
use crate::scheduler::state::{Timer, backoff};
use crate::workloads::{Declaration, Phase, PodRecord, PodState, Role, Unit};

impl GangController<'_> {
    pub(super) fn review(&mut self) {
        if self.gang().deadline.is_some_and(|deadline| deadline <= self.pods.now()) {
            self.time_out();
        }
        if self.pods.nominations.contains(Unit::Gang(self.id)) {
            return;
        }
        self.pods.oversized_gangs_mut().remove(&self.id);
        self.follow_application();
        if self.gang().phase == Phase::Restarting {
            self.give_back();
        }
        self.start_afresh_if_over();
        self.rest_if_all_refused();
        if !self.pods.policy().placeholder_gangs
            && !self.any_member(|pod| pod.role == Role::Real && !pod.is_departing())
        {
            self.dequeue();
            self.drop_absent_members();
            self.set_deadline(None);
        } else if !matches!(self.gang().phase, Phase::Failed | Phase::Restarting) {
            self.advance();
        }
        let until = self.gang().mending.and_then(|mending| mending.until);
        if let Some(until) = until.filter(|until| *until > self.pods.now()) {
            self.pods.timers.set(until, Timer::Gang(self.id));
        }
        self.note_oversize();
        self.report_absent();
    }

    /// Finds each waiting member its stand-in's room, or its place in line.
    fn advance(&mut self) {
        if self.pods.is_scheduling() {
            self.match_placeholders();
            self.balance_stand_ins();
        }
        if self.gang().phase == Phase::Gathering {
            self.gather();
        }
        let tree = self.gang().tree().filter(|_| self.gang().phase == Phase::Placed).cloned();
        let withheld = tree.map(|tree| self.mend(&tree)).unwrap_or_default();
        if self.gang().phase != Phase::Restarting {
            self.enqueue_the_rest(&withheld);
            self.stop_clock_if_whole();
        }
    }

    /// Has the gang gather again once nothing of it runs, so that whatever comes next is whole.
    fn start_afresh_if_over(&mut self) {
        let runs = self.any_member(|pod| pod.role != Role::Absent && pod.has_room());
        let is_over = match self.gang().phase {
            Phase::Placed | Phase::Gathering => self.gang().has_run && !runs,
            Phase::Failed => {
                !self.pods.policy().placeholder_gangs && !self.any_member(PodRecord::is_departing)
            }
            Phase::Dissolved | Phase::Restarting => false,
        };
        if self.gang().has_run != runs {
            self.gang_mut().has_run = runs;
        }
        if is_over {
            self.regroup();
        }
    }

    pub(super) fn regroup(&mut self) {
        let gang = self.gang_mut();
        (gang.phase, gang.had, gang.mending) = (Phase::Gathering, None, None);
        self.set_deadline(None);
        self.drop_absent_members();
        let waits_alone = |pod: &PodRecord| {
            matches!(pod.state, PodState::Queued(_) | PodState::Nominated | PodState::Assumed)
        };
        self.members_where(waits_alone).into_iter().for_each(|pod| self.pods.start_over(pod));
    }

    /// Gives up the gang's room for a while if binds were refused, and none is bound or binding.
    fn rest_if_all_refused(&mut self) {
        let members = self.members().map(|(_, pod)| pod);
        let refused = members.filter(|it| it.state == PodState::Assumed && it.role != Role::Absent);
        let Some(refusals) = refused.map(|pod| pod.refusals).max() else { return };
        if !self.any_member(|pod| matches!(pod.state, PodState::Bound | PodState::Decided { .. })) {
            let until = self.pods.now() + backoff(refusals);
            self.regroup();
            self.gang_mut().resting_until = Some(until);
            self.pods.timers.set(until, Timer::Gang(self.id));
        }
    }

    /// Puts the members that the minimum does not need in line, as ordinary pods, unless their group
    /// is `withheld`.
    fn enqueue_the_rest(&mut self, withheld: &[bool]) {
        // A gang that is its placeholders, and has none, has nothing to wait for.
        let is_bare = matches!(self.gang().declaration, Declaration::Placeholders(_))
            && !self.any_member(|pod| pod.role == Role::Placeholder);
        if self.gang().phase == Phase::Gathering && !is_bare {
            return;
        }
        for pod in self.members_where(|pod| pod.state == PodState::InGang) {
            let group = self.gang().group_of(self.pods.pod(pod));
            match self.pods.pod(pod).role {
                Role::Real if group.is_some_and(|it| withheld.get(it) == Some(&true)) => {}
                Role::Real => self.pods.enqueue(pod),
                Role::Placeholder if self.pods.policy().placeholder_gangs => self.pods.enqueue(pod),
                _ => self.dismiss(pod),
            }
        }
    }

    /// Moves on an application whose gang timed out, once its last placeholder is gone.
    fn follow_application(&mut self) {
        let (Some(app), now) = (self.application(), self.pods.now()) else { return };
        match self.pods.queues.application_state(app) {
            _ if self.any_member(|pod| pod.role == Role::Placeholder) => {}
            AppState::Resuming => self.pods.queues.set_state(app, AppState::Accepted, now),
            AppState::Failing => {
                self.pods.queues.set_state(app, AppState::Failed, now);
                self.gang_mut().declaration = Declaration::Undeclared;
            }
            _ => {}
        }
    }
}
