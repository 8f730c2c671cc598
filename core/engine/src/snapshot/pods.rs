//! Pods, as readers see them.

use super::Snapshot;
use crate::ids::PodId;
use crate::model::{Name, Profile, Time, WaitReason};
use crate::workloads::{Departure, PodRecord, PodState, Role};

/// A handle on one pod. It copies nothing, so that going through every pod stays cheap.
#[derive(Clone, Copy)]
pub struct PodView<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) id: PodId,
    pod: &'a PodRecord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodPhase {
    /// Gated, terminating, or another scheduler's to place.
    Idle,
    Waiting,
    /// Its bind was refused, and is tried again after a delay.
    Retrying,
    /// Has its node, and waits for its gang or for a placeholder to go.
    Holding,
    Binding,
    Bound,
}

impl PodPhase {
    pub const ALL: [Self; 6] =
        [Self::Idle, Self::Waiting, Self::Retrying, Self::Holding, Self::Binding, Self::Bound];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "Idle",
            Self::Waiting => "Waiting",
            Self::Retrying => "Retrying",
            Self::Holding => "Holding",
            Self::Binding => "Binding",
            Self::Bound => "Bound",
        }
    }
}

impl Snapshot {
    /// In no particular order. Other schedulers' pods are among them; absent gang members are not.
    pub fn pods(&self) -> impl Iterator<Item = PodView<'_>> {
        let real = self.workloads.pods().filter(|(_, pod)| pod.role != Role::Absent);
        real.map(|(id, pod)| PodView { snapshot: self, id, pod })
    }

    pub(super) fn pod(&self, id: PodId) -> PodView<'_> {
        PodView { snapshot: self, id, pod: self.workloads.pod(id) }
    }
}

impl<'a> PodView<'a> {
    pub fn key(self) -> &'a str {
        &self.pod.key
    }

    pub fn name(self) -> &'a Name {
        &self.pod.name
    }

    /// Its namespace, labels, request and rules.
    pub fn profile(self) -> &'a Profile {
        self.snapshot.cluster.profile_of(self.id)
    }

    /// `None` for another scheduler's pod.
    pub fn application(self) -> Option<&'a Name> {
        self.pod.application(&self.snapshot.queues)
    }

    pub fn queue(self) -> Option<&'a Name> {
        let queues = &self.snapshot.queues;
        self.pod.app().map(|app| queues.path(queues.leaf_of(app)))
    }

    pub fn user(self) -> Option<&'a Name> {
        self.pod.app().map(|app| self.snapshot.queues.user_of(app))
    }

    pub fn phase(self) -> PodPhase {
        match self.pod.state {
            state if state.is_waiting() => PodPhase::Waiting,
            PodState::BackingOff => PodPhase::Retrying,
            PodState::Assumed | PodState::Replacing(_) => PodPhase::Holding,
            PodState::Decided { .. } => PodPhase::Binding,
            PodState::Bound => PodPhase::Bound,
            _ => PodPhase::Idle,
        }
    }

    /// Why it waits. This checks no node, so a pod that the engine has yet to try counts as `Unschedulable`.
    pub fn reason(self) -> Option<WaitReason> {
        Some(match self.snapshot.wait_key(self.id)?.reason() {
            WaitReason::Unschedulable if self.pod.behind_reservation && !self.is_preempting() => {
                WaitReason::WaitingInLine
            }
            reason => reason,
        })
    }

    /// Sums the pod up in one word: its reason if it waits, else `Terminating`, `Gated` or its phase.
    pub fn status(self) -> &'static str {
        match self.reason() {
            Some(reason) => reason.as_str(),
            None if self.pod.departure.is_terminating() => "Terminating",
            None if self.is_gated() => "Gated",
            None => self.phase().as_str(),
        }
    }

    /// Only its scheduling gates keep it out of line.
    pub fn is_gated(self) -> bool {
        self.pod.gated && self.phase() == PodPhase::Idle && !self.pod.departure.is_terminating()
    }

    pub fn node(self) -> Option<&'a Name> {
        let cluster = &self.snapshot.cluster;
        cluster.node_of(self.id).map(|node| cluster.node_name(node))
    }

    /// Where room is set aside for it, while it has no node.
    pub fn reserved_node(self) -> Option<&'a Name> {
        let cluster = &self.snapshot.cluster;
        cluster.hold_of(self.id).map(|node| cluster.node_name(node))
    }

    pub fn required_node(self) -> Option<&'a Name> {
        self.pod.required_node()
    }

    pub fn priority(self) -> i32 {
        self.pod.priority
    }

    pub fn created(self) -> Time {
        self.pod.created
    }

    pub fn placed(self) -> Option<Time> {
        self.pod.state.is_placed().then_some(self.pod.started)
    }

    pub fn gang(self) -> Option<&'a Name> {
        self.pod.gang.map(|gang| &self.snapshot.workloads.gang(gang).name)
    }

    pub fn task_group(self) -> &'a str {
        self.pod.task_group()
    }

    pub fn is_placeholder(self) -> bool {
        self.pod.role == Role::Placeholder
    }

    pub fn is_originator(self) -> bool {
        self.pod.originator
    }

    /// It waits for its victims to go.
    pub fn is_preempting(self) -> bool {
        self.pod.state == PodState::Nominated
    }

    /// Berth has asked for it to go, and has not seen it start to.
    pub fn is_being_evicted(self) -> bool {
        self.pod.departure == Departure::Asked
    }
}
