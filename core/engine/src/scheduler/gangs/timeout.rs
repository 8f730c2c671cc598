//! The clock that runs from a gang's first allocation until it is whole.

use super::GangController;
use crate::event::Cause;
use crate::ids::AppId;
use crate::model::{AppState, ReleaseKind, Time};
use crate::workloads::{Declaration, GangRecord, Phase, PodRecord, PodState, Role};

/// Whether the pod is part of the minimum, has its node, and is not yet known to be bound there.
pub(super) fn is_unbound(pod: &PodRecord) -> bool {
    pod.role == Role::Real
        && pod.in_minimum
        && matches!(pod.state, PodState::Assumed | PodState::Decided { .. })
}

impl GangController<'_> {
    pub(super) fn set_deadline(&mut self, deadline: Option<Time>) {
        self.pods.set_gang_deadline(self.id, deadline);
    }

    /// The application whose state follows the gang's, under a policy of placeholder gangs.
    pub(super) fn application(&self) -> Option<AppId> {
        let follows = self.pods.policy().placeholder_gangs;
        follows.then(|| self.pods.queues.find_application(&self.gang().name))?
    }

    /// Whether a gang found partly on nodes, as after a restart, has a member older than its timeout.
    /// It then got going once, and whatever is missing has left since. Otherwise this sets its clock.
    pub(super) fn started_long_ago(&mut self) -> bool {
        let (gang, now) = (self.gang(), self.pods.now());
        let placed = self.members().filter(|(_, pod)| pod.state.is_placed() && pod.has_room());
        let is_unseen = gang.deadline.is_none() && gang.declaration != Declaration::Undeclared;
        let Some(first) = placed.map(|(_, pod)| pod.started).min().filter(|_| is_unseen) else {
            return false;
        };
        let deadline = first + gang.timeout();
        if deadline > now || self.any_member(|pod| pod.role == Role::Placeholder) {
            self.set_deadline(Some(deadline.max(now + GangRecord::SHORTEST_TIMEOUT)));
        }
        deadline <= now
    }

    /// Starts a declared timeout once some member could be placed, which is when YuniKorn would have
    /// placed it. Gangs that retry, or are declared by count, wait for ever.
    pub(super) fn start_clock_if_any_fits(&mut self) {
        let gang = self.gang();
        if gang.deadline.is_some()
            || gang.timeout.is_none()
            || gang.retry
            || gang.is_by_count()
            || !self.pods.is_scheduling()
            || gang.declaration == Declaration::Undeclared
        {
            return;
        }
        let mut waiting = self.members_where(|pod| pod.state == PodState::InGang);
        waiting.dedup_by_key(|pod| self.pods.cluster.shape_of(*pod));
        if waiting.into_iter().any(|pod| self.pods.cluster.choose(pod, None).is_some()) {
            self.set_deadline(Some(self.pods.now() + self.gang().timeout()));
        }
    }

    pub(super) fn stop_clock_if_whole(&mut self) {
        let is_starting =
            |pod: &PodRecord| is_unbound(pod) || (pod.role != Role::Real && !pod.is_departing());
        let is_timed = self.gang().deadline.is_some() && self.gang().phase != Phase::Gathering;
        if is_timed && !self.any_member(is_starting) {
            self.set_deadline(None);
        }
    }

    /// Whether the gang is gathering, and a pod that its minimum needs has no node.
    fn has_gathered_in_vain(&self) -> bool {
        let (gang, census) = (self.gang(), self.census());
        let is_needed = |pod: &PodRecord| {
            gang.group_of(pod).is_some_and(|group| census[group].placed < gang.minimum(group))
        };
        let waits = |pod: &PodRecord| matches!(pod.state, PodState::InGang | PodState::BackingOff);
        gang.phase == Phase::Gathering
            && self.any_member(|pod| pod.role == Role::Real && waits(pod) && is_needed(pod))
    }

    pub(super) fn time_out(&mut self) {
        self.set_deadline(None);
        self.leave_line();
        let (gang, now) = (self.gang(), self.pods.now());
        let by_placeholders = self.pods.policy().placeholder_gangs;
        // Giving up a running member is an eviction.
        let is_bound = |pod: &PodRecord| pod.role == Role::Real && pod.state == PodState::Bound;
        let may_evict = !self.pods.workloads.options.disable_eviction;
        let may_give_up = may_evict || !self.any_member(is_bound);
        let (hard, name) = (gang.hard && may_give_up, gang.name.clone());
        let message = format!("gang {name} was not whole within {}s", gang.timeout().as_secs());
        // Replacements have a clock of their own.
        let is_binding = gang.mending.is_none() && self.any_member(is_unbound);
        if gang.retry && may_give_up && (is_binding || self.has_gathered_in_vain()) {
            return self.restart(message);
        }
        // Placeholders for members that never came are no failure, and are only let go.
        let waits = |pod: &PodRecord| {
            matches!(pod.state, PodState::InGang | PodState::BackingOff)
                && (pod.role == Role::Real || by_placeholders)
        };
        let is_incomplete =
            gang.phase == Phase::Gathering && (gang.is_by_count() || self.any_member(waits));
        let has_failed = !gang.retry && (is_binding || is_incomplete);
        let (phase, state) = match (has_failed, hard) {
            (false, _) => (Phase::Placed, None),
            (true, false) => (Phase::Dissolved, Some(AppState::Resuming)),
            (true, true) => (Phase::Failed, Some(AppState::Failing)),
        };
        self.gang_mut().phase = phase;
        self.pods.changes += 1;
        if let Some((app, state)) = self.application().zip(state) {
            self.pods.queues.set_state(app, state, now);
        }

        // Those on no node go first, so that no placeholder's room is handed on.
        let (mut members, pods) = (self.members_where(|_| true), &mut *self.pods);
        members.sort_by_key(|pod| pods.pod(*pod).state.is_placed());
        for member in members {
            let PodRecord { role, state, .. } = *pods.pod(member);
            if has_failed && (role == Role::Real || by_placeholders) {
                pods.raise(member, Cause::GangTimedOut { gang: name.clone(), hard });
            }
            if role != Role::Real || phase == Phase::Failed {
                pods.ask_to_leave(member, ReleaseKind::Timeout, message.clone());
            } else if state == PodState::Assumed {
                pods.start_over(member);
            } else {
                pods.workloads.pod_mut(member).in_minimum &= !has_failed;
            }
        }
    }
}
