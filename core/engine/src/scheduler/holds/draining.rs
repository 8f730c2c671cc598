//! Which nodes are draining: where pods have lately ended that a reservation could wait for.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::cluster::NodeSet;
use crate::ids::{NodeId, PodId};
use crate::model::Time;
use crate::scheduler::state::State;

/// Kept only while there are reservations.
#[derive(Default)]
pub(super) struct Draining(FxHashMap<NodeId, Progress>);

#[derive(Default)]
struct Progress {
    last: Time,
    held_since: Time,
}

impl Draining {
    /// Notes that a hold has come to the node, which gets a full spell to show progress.
    pub(super) fn note_hold(&mut self, node: NodeId, now: Time) {
        self.0.insert(node, Progress { last: now, held_since: now });
    }

    /// Notes that a pod leaves the node. One that came after a hold there brings that no nearer.
    pub(super) fn note_leaving(&mut self, state: &State, pod: PodId, node: NodeId) {
        let progress = self.0.entry(node).or_default();
        if state.pod(pod).started <= progress.held_since || state.cluster.holds_on(node).is_empty()
        {
            progress.last = state.now();
        }
    }

    /// The nodes that have made progress within `patience`.
    pub(super) fn nodes(&self, patience: Duration, now: Time) -> NodeSet {
        let recent = self.0.iter().filter(|(_, progress)| progress.last + patience > now);
        recent.map(|(node, _)| node.index()).collect()
    }

    pub(super) fn clear(&mut self) {
        if !self.0.is_empty() {
            self.0.clear();
        }
    }
}
