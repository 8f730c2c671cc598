//! The clock that runs from a gang's first allocation until it is whole.

use std::time::Duration;

use super::review::has_room;
use crate::event::Cause;
use crate::ledger::{Demand, GangId, Phase, Pod, PodState, Role, Unit};
use crate::model::{AppState, ReleaseKind, Time};
use crate::scheduler::Engine;
use crate::scheduler::timers::Timer;

const DEFAULT: Duration = Duration::from_secs(15 * 60);
pub(super) const SHORTEST: Duration = Duration::from_millis(1);

/// Is part of the minimum, has its node, and is not yet known to be bound there.
fn is_unbound(pod: &Pod) -> bool {
    pod.role == Role::Real
        && pod.essential
        && matches!(pod.state, PodState::Kept | PodState::Decided { .. })
}

impl Engine {
    pub(super) fn timeout_of(&self, id: GangId) -> Duration {
        self.ledger.gang(id).timeout.unwrap_or(DEFAULT).max(SHORTEST)
    }

    pub(super) fn set_deadline(&mut self, id: GangId, deadline: Option<Time>) {
        let old = self.ledger.gang(id).deadline;
        if old != deadline {
            old.into_iter().for_each(|due| self.timers.cancel(due, Timer::Gang(id)));
            deadline.into_iter().for_each(|due| self.timers.set(due, Timer::Gang(id)));
            self.ledger.gang_mut(id).deadline = deadline;
        }
    }

    /// For a gang found partly on nodes, as after a restart. If its first member is older than the
    /// timeout, the gang got going once, and whatever is missing has left since. Otherwise the clock is set.
    pub(super) fn started_long_ago(&mut self, id: GangId) -> bool {
        let gang = self.ledger.gang(id);
        let placed = gang
            .members
            .iter()
            .map(|pod| self.ledger.pod(*pod))
            .filter(|pod| pod.state.is_placed() && has_room(pod));
        let is_unseen = gang.deadline.is_none() && gang.demand != Demand::Undeclared;
        let Some(first) = placed.map(|pod| pod.started).min().filter(|_| is_unseen) else {
            return false;
        };
        let deadline = first + self.timeout_of(id);
        let has_placeholders = self.any_member(id, |pod| pod.role == Role::Placeholder);
        if deadline > self.now() || has_placeholders {
            self.set_deadline(id, Some(deadline.max(self.now() + SHORTEST)));
        }
        deadline <= self.now()
    }

    /// YuniKorn's clock starts with the first placeholder placed. Here none is placed until all are,
    /// so a declared timeout starts when one could have been. Gangs declared by count wait for ever.
    pub(in crate::scheduler) fn note_gang_blocked(&mut self, id: GangId) {
        let gang = self.ledger.gang(id);
        if gang.deadline.is_some()
            || gang.timeout.is_none()
            || gang.is_by_count()
            || !self.is_scheduling()
            || gang.demand == Demand::Undeclared
        {
            return;
        }
        let mut waiting = self.members_in(id, PodState::InGang);
        waiting.dedup_by_key(|pod| self.cluster.shape_of(*pod));
        if waiting.into_iter().any(|pod| self.cluster.choose(pod, None).is_some()) {
            self.set_deadline(id, Some(self.now() + self.timeout_of(id)));
        }
    }

    pub(super) fn stop_clock_if_whole(&mut self, id: GangId) {
        let gang = self.ledger.gang(id);
        let is_starting =
            |pod: &Pod| is_unbound(pod) || (pod.role != Role::Real && !pod.is_departing());
        if gang.deadline.is_some()
            && gang.phase != Phase::Gathering
            && !self.any_member(id, is_starting)
        {
            self.set_deadline(id, None);
        }
    }

    pub(super) fn time_out(&mut self, id: GangId) {
        self.set_deadline(id, None);
        self.abandon_nomination(Unit::Gang(id));
        self.withdraw_request(id);
        let gang = self.ledger.gang(id);
        let (name, is_gathering) = (gang.name.clone(), gang.phase == Phase::Gathering);
        // Giving up a running member is an eviction.
        let is_bound = |pod: &Pod| pod.role == Role::Real && pod.state == PodState::Bound;
        let hard =
            gang.hard && !(self.ledger.options.disable_eviction && self.any_member(id, is_bound));
        // Stand-ins for members that never came are no failure, and are only let go.
        let waits = |pod: &Pod| {
            matches!(pod.state, PodState::InGang | PodState::BackingOff)
                && (pod.role == Role::Real || self.is_si())
        };
        let has_failed = self.any_member(id, is_unbound)
            || (is_gathering && (gang.is_by_count() || self.any_member(id, waits)));
        let (phase, state) = match (has_failed, hard) {
            (false, _) => (Phase::Placed, None),
            (true, false) => (Phase::Dissolved, Some(AppState::Resuming)),
            (true, true) => (Phase::Failed, Some(AppState::Failing)),
        };
        self.ledger.gang_mut(id).phase = phase;
        self.changes += 1;
        if let Some((app, state)) =
            self.queues.find_application(&name).filter(|_| self.is_si()).zip(state)
        {
            self.queues.set_state(app, state, self.ledger.now);
        }
        let message =
            format!("gang {name} was not whole within {}s", self.timeout_of(id).as_secs());
        // Those on no node go first, so that no placeholder's room is handed on.
        let mut members = self.members(id);
        members.sort_by_key(|pod| self.ledger.pod(*pod).state.is_placed());
        for member in members {
            let pod = self.ledger.pod(member);
            let (role, state) = (pod.role, pod.state);
            if has_failed && (role == Role::Real || self.is_si()) {
                self.raise(member, Cause::GangTimedOut { gang: name.clone(), hard });
            }
            if role != Role::Real || phase == Phase::Failed {
                self.ask_to_leave(member, ReleaseKind::Timeout, message.clone());
            } else if state == PodState::Kept {
                self.start_over(member);
            } else {
                self.ledger.pod_mut(member).essential &= !has_failed;
            }
        }
    }
}
