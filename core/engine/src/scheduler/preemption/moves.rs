//! Pods that are being moved, and the room that is held for their replacements.

use std::time::Duration;

use crate::cluster::Rank;
use crate::ids::PodId;
use crate::model::Time;
use crate::plan::Placements;
use crate::queue::SchedulingKey;
use crate::scheduler::pods::Pods;
use crate::scheduler::state::{State, Timer};
use crate::workloads::{PodRecord, PodState, Request, Role};

/// A unit waits this long before pods are moved for it, unless it would otherwise preempt.
const DELAY: Duration = Duration::from_secs(30);
/// Each pod that is moved puts the next move off by this much, which makes ten a minute.
const PAUSE_PER_POD: Duration = Duration::from_secs(6);
/// How long room is held for a replacement once the pod itself has gone.
const REPLACEMENT_WAIT: Duration = Duration::from_secs(2 * 60);

#[derive(Default)]
pub(super) struct Moves {
    under_way: Vec<Move>,
    paused_until: Time,
}

/// A pod by its id and its arrival number, since ids are reused.
type Arrival = (PodId, u64);

struct Move {
    victim: Arrival,
    /// An absent copy of the victim, which holds the room.
    holder: PodId,
    replacement: Option<Arrival>,
    expires: Option<Time>,
}

impl Moves {
    /// Whether pods may be moved for the request now. If only later, its key is woken then.
    pub(super) fn is_due(
        &self,
        state: &mut State,
        request: &Request,
        key: SchedulingKey,
        would_preempt: bool,
    ) -> bool {
        let lead = state.pod(request.lead);
        if state.workloads.movable == 0
            || state.workloads.options.disable_eviction
            || !state.queues.config().preemption
            || lead.expendable
            || request.members.iter().any(|pod| !state.pod(*pod).may_preempt)
            || state.limit_on(request).is_some()
        {
            return false;
        }
        let delay = state.queues.properties(state.leaf_of(request.lead)).preemption_delay;
        let ready = if would_preempt { state.now() } else { lead.created + delay.unwrap_or(DELAY) };
        let due = ready.max(self.paused_until);
        if due > state.now() {
            state.timers.set(due, Timer::Preempt(key));
        }
        due <= state.now()
    }

    /// Holds room for the replacements of pods that are about to be evicted.
    pub(super) fn start(&mut self, pods: &mut Pods, destinations: &Placements) {
        self.paused_until = pods.now() + PAUSE_PER_POD * destinations.len() as u32;
        for &(id, node) in destinations {
            let PodRecord { priority, sequence, .. } = *pods.pod(id);
            let profile = pods.cluster.profile_of(id).clone();
            let copy = PodRecord { role: Role::Absent, priority, ..PodRecord::default() };
            let holder = pods.add(copy, profile);
            pods.cluster.hold(holder, node, Rank::FIRST);
            self.under_way.push(Move {
                victim: (id, sequence),
                holder,
                replacement: None,
                expires: None,
            });
        }
        pods.waiting.holds_changed = true;
    }

    /// Takes a new movable pod for the replacement of one that asked for the same.
    pub(super) fn note_arrival(&mut self, state: &mut State, id: PodId) {
        let is_alike = |holder| {
            let [ours, theirs] = [id, holder].map(|pod| state.cluster.profile_of(pod));
            state.cluster.shape_of(holder) == state.cluster.shape_of(id)
                && ours.namespace == theirs.namespace
        };
        let awaiting =
            self.under_way.iter_mut().find(|it| it.replacement.is_none() && is_alike(it.holder));
        if let Some(awaiting) = awaiting.filter(|_| state.pod(id).movable) {
            awaiting.replacement = Some((id, state.pod(id).sequence));
            state.workloads.pod_mut(id).was_moved = true;
        }
    }

    pub(super) fn next_due(&self) -> Option<Time> {
        self.under_way.iter().filter_map(|it| it.expires).min()
    }

    /// Gives each replacement that is in line its room, and frees the room of moves that are over.
    pub(super) fn review(&mut self, pods: &mut Pods) {
        self.under_way.retain_mut(|it| {
            let live =
                |(id, sequence): Arrival| Some(pods.pod(id)).filter(|pod| pod.sequence == sequence);
            let (victim, now) = (live(it.victim), pods.now());
            if victim.is_none_or(|pod| !pod.is_leaving()) {
                it.expires.get_or_insert(now + REPLACEMENT_WAIT);
            }
            let replacement = it.replacement.and_then(live).map(|pod| pod.state);
            let is_in_line = matches!(replacement, Some(PodState::Queued(_)));
            let is_over = is_in_line
                || replacement.is_some_and(PodState::is_placed)
                || victim.is_some_and(|pod| !pod.is_departing())
                || it.expires.is_some_and(|expires| expires <= now);
            if is_over {
                let node = pods.cluster.hold_of(it.holder);
                pods.remove(it.holder);
                if let Some((id, _)) = it.replacement.filter(|_| is_in_line) {
                    pods.take_over(id, node);
                }
            }
            !is_over
        });
    }
}
