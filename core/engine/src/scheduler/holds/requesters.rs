//! The units that ask for a hold, in each leaf's order.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::ids::{PodId, QueueId};
use crate::model::Time;
use crate::queue::PlaceInLeaf;
use crate::scheduler::state::State;

#[derive(Default)]
pub(super) struct Requesters {
    by_lead: FxHashMap<PodId, Requester>,
    /// Those that draining might help.
    lines: FxHashMap<QueueId, BTreeSet<(PlaceInLeaf, PodId)>>,
    /// The leaf that was last put in order by shares, and `changes` and the time of usage then.
    sorted: Option<(QueueId, u64, Time)>,
}

#[derive(Clone, Copy)]
pub(super) struct Requester {
    pub(super) lead: PodId,
    pub(super) leaf: QueueId,
    /// Nothing is held for it before this.
    pub(super) due: Time,
    place: PlaceInLeaf,
}

impl Requesters {
    pub(super) fn get(&self, lead: PodId) -> Option<Requester> {
        if self.by_lead.is_empty() { None } else { self.by_lead.get(&lead).copied() }
    }

    pub(super) fn leads(&self) -> impl Iterator<Item = PodId> {
        self.by_lead.keys().copied()
    }

    pub(super) fn add(&mut self, state: &State, lead: PodId, due: Time) {
        let (leaf, place) = (state.leaf_of(lead), place_of(state, lead));
        self.by_lead.insert(lead, Requester { lead, leaf, due, place });
        self.revive(lead);
    }

    pub(super) fn remove(&mut self, lead: PodId) {
        self.set_aside(lead);
        self.by_lead.remove(&lead);
    }

    /// Takes a requester out of its leaf's line, until it is revived.
    pub(super) fn set_aside(&mut self, lead: PodId) {
        let Requester { leaf, place, .. } = self.by_lead[&lead];
        if self.lines.get_mut(&leaf).is_some_and(|it| it.remove(&(place, lead)) && it.is_empty()) {
            self.lines.remove(&leaf);
        }
    }

    /// Puts a requester in its leaf's line, and returns that leaf.
    pub(super) fn revive(&mut self, lead: PodId) -> QueueId {
        let Requester { leaf, place, .. } = self.by_lead[&lead];
        self.lines.entry(leaf).or_default().insert((place, lead));
        leaf
    }

    pub(super) fn first(&self, leaf: QueueId) -> Option<Requester> {
        self.get(self.lines.get(&leaf)?.first()?.1)
    }

    /// Brings the order of a leaf up to date with its applications' shares or its users' past usage.
    pub(super) fn sort(&mut self, state: &mut State, leaf: QueueId) {
        let version = Some((leaf, state.changes, state.queues.usage_ordered_at()));
        if !state.queues.properties(leaf).orders_by_usage()
            || std::mem::replace(&mut self.sorted, version) == version
        {
            return;
        }
        for (_, lead) in self.lines.remove(&leaf).unwrap_or_default() {
            state.work += 4;
            self.add(state, lead, self.by_lead[&lead].due);
        }
    }
}

fn place_of(state: &State, lead: PodId) -> PlaceInLeaf {
    let pod = state.pod(lead);
    state.queues.place_in_leaf(
        pod.app().unwrap_or_default(),
        pod.is_front,
        pod.priority,
        (pod.created, pod.sequence),
    )
}
