//! Lanes that cannot be placed, and what wakes them.
//!
//! A busy cluster is full, with a long line and a trickle of releases, so a wake must not touch
//! every sleeper. Lanes that wait for the same thing form a *group*, ordered by rank. A closed
//! group has no lane awake. An open one has exactly its first, its *delegate*: if that cannot be
//! placed, the group closes again, and if it empties or falls behind, the next takes over.

use rustc_hash::FxHashMap;

use super::forest::{Forest, Heap};
use super::{LaneId, Line, store};
use crate::ids::{AppId, IdPool, PodId, QueueId};
use crate::queue::Class;
use crate::queue::books::Books;
use crate::queue::limits::Gate;
use crate::queue::rank::Rank;

/// A change of rank reorders each of these, so an application with more sleeps alone for the rest.
const MAX_RANKED_LANES: usize = 256;

pub(super) type GroupId = u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Obstacle {
    Nodes,
    Limit(Gate),
}

impl Obstacle {
    /// The limit, unless this holds every lane of a class in a leaf alike.
    fn selective(self) -> Option<Gate> {
        match self {
            Self::Nodes | Self::Limit(Gate::QueueMax(_)) => None,
            Self::Limit(gate) => Some(gate),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct GroupKey {
    leaf: QueueId,
    class: Class,
    /// A selective limit that applies to every member.
    subject_to: Option<Gate>,
    /// Set for a lane that sleeps alone.
    only: Option<AppId>,
}

#[derive(Clone)]
struct Group {
    key: GroupKey,
    members: Heap,
    /// `None` while it is open.
    closed_by: Option<Obstacle>,
    delegate: Option<LaneId>,
}

#[derive(Clone, Default)]
pub(super) struct Sleepers {
    groups: Vec<Group>,
    ids: IdPool,
    index: FxHashMap<GroupKey, GroupId>,
    members: Forest<Rank>,
    by_class: Register<Class>,
    by_gate: Register<Gate>,
    /// Limits with sleepers that have gained room since they were last looked at.
    eased: indexmap::IndexSet<Gate, rustc_hash::FxBuildHasher>,
}

/// Closed groups, by what opens them.
#[derive(Clone)]
struct Register<K> {
    sets: FxHashMap<K, Heap>,
    links: Forest<()>,
}

impl<K> Default for Register<K> {
    fn default() -> Self {
        Self { sets: FxHashMap::default(), links: Forest::default() }
    }
}

impl<K: Copy + Eq + std::hash::Hash> Register<K> {
    fn set(&mut self, key: K, group: GroupId, listed: bool) {
        let set = self.sets.entry(key).or_default();
        self.links.set(set, group, listed.then_some(()));
        if set.is_empty() {
            self.sets.remove(&key);
        }
    }

    fn groups(&self, key: K) -> Vec<GroupId> {
        self.sets.get(&key).map(|set| self.links.items(*set).collect()).unwrap_or_default()
    }
}

impl Sleepers {
    fn find_or_add(&mut self, key: GroupKey) -> GroupId {
        *self.index.entry(key).or_insert_with(|| {
            let id = self.ids.take();
            let group = Group { key, members: Heap::default(), closed_by: None, delegate: None };
            store(&mut self.groups, id, group);
            id
        })
    }

    fn set_obstacle(&mut self, id: GroupId, obstacle: Option<Obstacle>) {
        let group = &mut self.groups[id as usize];
        let old = std::mem::replace(&mut group.closed_by, obstacle);
        for (obstacle, listed) in [(old, false), (obstacle, true)] {
            let Some(obstacle) = obstacle else { continue };
            if obstacle.selective().is_none() {
                self.by_class.set(group.key.class, id, listed);
            }
            if let Obstacle::Limit(gate) = obstacle {
                self.by_gate.set(gate, id, listed);
            }
        }
    }
}

impl Line {
    /// With no gate, the entry waits for nodes.
    pub(in crate::queue) fn park(&mut self, pod: PodId, gate: Option<Gate>) {
        if let Some(Some(lane)) = self.lane_of.get(pod.index()) {
            self.park_lane(*lane, gate.map_or(Obstacle::Nodes, Obstacle::Limit));
        }
    }

    pub(in crate::queue) fn wake(&mut self, class: Class) {
        for group in self.sleepers.by_class.groups(class) {
            self.open(group);
        }
    }

    pub(in crate::queue) fn wake_all(&mut self) {
        for group in 0..self.sleepers.groups.len() {
            self.open(group as GroupId);
        }
    }

    /// These limits have more room than they had.
    pub(in crate::queue) fn ease(&mut self, gates: impl Iterator<Item = Gate>) {
        let Sleepers { by_gate, eased, .. } = &mut self.sleepers;
        if !by_gate.sets.is_empty() {
            eased.extend(gates.filter(|gate| by_gate.sets.contains_key(gate)));
        }
    }

    /// The application now counts as running, so no limit on applications holds it any more.
    pub(in crate::queue) fn exempt_from_counts(&mut self, app: AppId) {
        let Some(app) = self.apps.get(app.index()) else { return };
        let held = |lane: &LaneId| {
            let group = self.lanes[*lane as usize].group;
            let gate = group.and_then(|id| self.sleepers.groups[id as usize].key.subject_to);
            gate.is_some_and(Gate::counts_applications)
        };
        for lane in self.waiting_lanes.items(app.waiting_lanes).filter(held).collect::<Vec<_>>() {
            self.leave_group(lane);
            self.set_awake(lane, true);
        }
    }

    pub(super) fn wake_eased(&mut self, books: &Books) {
        while let Some(gate) = self.sleepers.eased.pop() {
            for group in self.sleepers.by_gate.groups(gate) {
                let first = self.sleepers.groups[group as usize].members.top();
                if first.is_some_and(|lane| books.has_room(gate, &self.lanes[lane as usize].size)) {
                    self.open(group);
                }
            }
        }
    }

    /// What is already known to hold lanes like this awake one, which `gate` limits.
    pub(super) fn known_obstacle(&self, id: LaneId, gate: Option<Gate>) -> Option<Obstacle> {
        let Sleepers { index, groups, .. } = &self.sleepers;
        if index.is_empty() {
            return None;
        }
        let closed = |subject_to| groups[*index.get(&self.key(id, subject_to))? as usize].closed_by;
        let selective = gate.and_then(|gate| Obstacle::Limit(gate).selective());
        selective.and_then(|gate| closed(Some(gate))).or_else(|| closed(None))
    }

    pub(super) fn park_lane(&mut self, id: LaneId, obstacle: Obstacle) {
        let subject_to = obstacle.selective();
        // What holds every lane alike closes the group that the lane is in. Moving the lane instead
        // would move all its fellows in turn, and back again when the other obstacle returned.
        let suits = |group: &GroupId| {
            subject_to.is_none()
                || self.sleepers.groups[*group as usize].key.subject_to == subject_to
        };
        let group = match self.lanes[id as usize].group.filter(suits) {
            Some(group) => group,
            None => {
                self.leave_group(id);
                self.join_group(id, subject_to)
            }
        };
        if self.sleepers.groups[group as usize].closed_by != Some(obstacle) {
            self.sleepers.set_obstacle(group, Some(obstacle));
        }
        self.choose_delegate(group);
        self.set_awake(id, false);
    }

    /// Leaves the lane as awake or asleep as it was.
    pub(super) fn leave_group(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id as usize];
        let Some(group_id) = lane.group.take() else { return };
        let group = &mut self.sleepers.groups[group_id as usize];
        if group.key.only.is_none() {
            self.apps[lane.app.index()].ranked_lanes.retain(|ranked| *ranked != id);
        }
        self.sleepers.members.set(&mut group.members, id, None);
        group.delegate.take_if(|delegate| *delegate == id);
        if group.members.is_empty() {
            self.sleepers.index.remove(&group.key);
            self.sleepers.set_obstacle(group_id, None);
            self.sleepers.ids.give_back(group_id);
        } else {
            self.choose_delegate(group_id);
        }
    }

    pub(super) fn reorder_in_groups(&mut self, app: AppId) {
        let rank = self.apps[app.index()].rank;
        for position in 0..self.apps[app.index()].ranked_lanes.len() {
            let lane = self.apps[app.index()].ranked_lanes[position];
            if let Some(group) = self.lanes[lane as usize].group {
                let members = &mut self.sleepers.groups[group as usize].members;
                self.sleepers.members.set(members, lane, Some(rank));
                self.choose_delegate(group);
            }
        }
    }

    fn key(&self, id: LaneId, subject_to: Option<Gate>) -> GroupKey {
        let lane = &self.lanes[id as usize];
        let leaf = self.apps[lane.app.index()].leaf;
        GroupKey { leaf, class: lane.class, subject_to, only: None }
    }

    fn join_group(&mut self, id: LaneId, subject_to: Option<Gate>) -> GroupId {
        let mut key = self.key(id, subject_to);
        let lane = &mut self.lanes[id as usize];
        let app = &mut self.apps[lane.app.index()];
        if app.ranked_lanes.len() < MAX_RANKED_LANES {
            app.ranked_lanes.push(id);
        } else {
            key.only = Some(lane.app);
        }
        let group = self.sleepers.find_or_add(key);
        let members = &mut self.sleepers.groups[group as usize].members;
        self.sleepers.members.set(members, id, Some(app.rank));
        lane.group = Some(group);
        group
    }

    fn open(&mut self, group: GroupId) {
        self.sleepers.set_obstacle(group, None);
        self.choose_delegate(group);
    }

    fn choose_delegate(&mut self, group: GroupId) {
        let group = &mut self.sleepers.groups[group as usize];
        let new = group.members.top().filter(|_| group.closed_by.is_none());
        let old = std::mem::replace(&mut group.delegate, new);
        if old != new {
            old.into_iter().for_each(|lane| self.set_awake(lane, false));
            new.into_iter().for_each(|lane| self.set_awake(lane, true));
        }
    }
}
