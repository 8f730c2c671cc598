//! Shapes that fit nowhere, and the changes that make one worth another look.
//!
//! A change only names suspects. A suspect is woken when the filters find it a node, so nothing wakes
//! in vain.

mod room;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use rustc_hash::FxHashSet;

use super::judge::Holds;
use super::pods::Shape;
use super::storage::{Storage, Topic};
use super::{Cluster, ClusterState, slot};
use crate::ids::{NodeId, PodId, ShapeId};
use crate::resource::{Size, Totals};
use room::{RoomWatch, Watch};

/// With more changed nodes than this, a search per sleeper is quicker than trying each node.
const MAX_NODES_TO_TRY: usize = 32;
/// A longer list of changes is dropped, and every sleeper is looked at instead.
const MAX_CHANGES: usize = 1 << 16;

enum Change {
    /// The node is new, or its own properties differ.
    Node(NodeId),
    /// A port, a volume or a hold has left the node.
    Eased(NodeId),
    Freed(NodeId, Size),
    Topic(Topic),
    Suspect(ShapeId),
}

struct Sleeper {
    watch: Watch,
    topics: Vec<Topic>,
}

#[derive(Default)]
pub(super) struct Sleepers {
    sleepers: Vec<Option<Box<Sleeper>>>,
    count: usize,
    room: RoomWatch,
    by_topic: HashMap<Topic, FxHashSet<ShapeId>>,
    changes: Vec<Change>,
}

impl Sleepers {
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn get(&self, shape: ShapeId) -> Option<&Sleeper> {
        self.sleepers.get(shape.index())?.as_deref()
    }

    #[cfg(test)]
    pub(super) fn has(&self, shape: ShapeId) -> bool {
        self.get(shape).is_some()
    }

    fn all(&self) -> Vec<ShapeId> {
        (0..self.sleepers.len() as u32)
            .map(ShapeId)
            .filter(|shape| self.get(*shape).is_some())
            .collect()
    }

    pub(super) fn remove(&mut self, shape: ShapeId) {
        let Some(sleeper) = self.sleepers.get_mut(shape.index()).and_then(Option::take) else {
            return;
        };
        self.count -= 1;
        self.room.remove(shape, &sleeper.watch);
        for topic in &sleeper.topics {
            if self
                .by_topic
                .get_mut(topic)
                .is_some_and(|shapes| shapes.remove(&shape) && shapes.is_empty())
            {
                self.by_topic.remove(topic);
            }
        }
    }

    fn note(&mut self, change: impl FnOnce() -> Change) {
        if !self.is_empty() && self.changes.len() < MAX_CHANGES {
            self.changes.push(change());
        }
    }

    pub(super) fn node_changed(&mut self, node: NodeId) {
        self.note(|| Change::Node(node));
    }

    pub(super) fn node_eased(&mut self, node: NodeId) {
        self.note(|| Change::Eased(node));
    }

    pub(super) fn room_freed(&mut self, node: NodeId, size: &Size) {
        self.note(|| Change::Freed(node, size.clone()));
    }

    pub(super) fn topic_changed(&mut self, topic: Topic) {
        if self.by_topic.contains_key(&topic) {
            self.note(|| Change::Topic(topic));
        }
    }

    /// A placed pod has begun or is about to stop using its claims.
    pub(super) fn claims_changed(&mut self, storage: &Storage, pod: PodId, shape: &Shape) {
        if !self.by_topic.is_empty() {
            storage.topics_of(pod, shape).for_each(|topic| self.topic_changed(topic));
        }
    }

    pub(super) fn claims_on_changed(&mut self, state: &ClusterState, node: NodeId) {
        for pod in &state.load(node).attached {
            self.claims_changed(&state.storage, *pod, state.pod_shape(*pod));
        }
    }

    pub(super) fn suspect(&mut self, shapes: Vec<ShapeId>) {
        for shape in shapes {
            if self.get(shape).is_some() {
                self.note(|| Change::Suspect(shape));
            }
        }
    }

    pub(super) fn changes_noted(&self) -> usize {
        self.changes.len()
    }

    pub(super) fn forget_changes_after(&mut self, count: usize) {
        self.changes.truncate(count);
    }
}

impl Cluster {
    /// `choose` has just failed for this shape: report it from `take_woken` once a change could help.
    /// A shape that loses its last pod is forgotten.
    pub(crate) fn sleep(&mut self, id: ShapeId) {
        let Self { state, index, classes, volume_plan, ranking, sleepers, .. } = self;
        sleepers.remove(id);
        let shape = state.shape(id);
        let mut nodes = classes.of(state, index, id).admitted.nodes.clone();
        let mut topics = Vec::new();
        if shape.has_volumes() {
            let plan = volume_plan.of(state, shape);
            plan.bounds(state, index).iter().for_each(|bound| nodes.intersect_with(bound));
            topics.clone_from(&plan.topics);
        }
        for topic in &topics {
            sleepers.by_topic.entry(topic.clone()).or_default().insert(id);
        }
        ranking.prepare(state, &shape.size);
        let watch = sleepers.room.add(id, &shape.size, nodes, ranking);
        *slot(&mut sleepers.sleepers, id.index()) = Some(Box::new(Sleeper { watch, topics }));
        sleepers.count += 1;
    }

    /// Cheap when nothing that could help has changed. Called after every placement too.
    pub(crate) fn take_woken(&mut self) -> Vec<ShapeId> {
        self.reap_vacated();
        if self.sleepers.changes.is_empty() || self.journal.is_open() {
            return Vec::new();
        }
        let changes = std::mem::take(&mut self.sleepers.changes);
        let overflowed = changes.len() >= MAX_CHANGES;
        let (mut changed, mut suspects, mut refile) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        // What has left each node. `None` if more than resources has.
        let mut freed = BTreeMap::<NodeId, Option<Totals>>::new();
        let mut topics = foldhash::HashSet::default();
        for change in changes {
            match change {
                Change::Node(node) => _ = changed.insert(node),
                Change::Eased(node) => _ = freed.insert(node, None),
                Change::Freed(node, size) => {
                    freed
                        .entry(node)
                        .or_insert(Some(Totals::default()))
                        .iter_mut()
                        .for_each(|sum| sum.add(&size));
                }
                Change::Topic(topic) => _ = topics.insert(topic),
                Change::Suspect(shape) => _ = suspects.insert(shape),
            }
        }
        refile
            .extend(topics.iter().filter_map(|topic| self.sleepers.by_topic.get(topic)).flatten());
        if overflowed || changed.len() > MAX_NODES_TO_TRY {
            refile.extend(self.sleepers.all());
            changed.clear();
        }
        suspects.extend(&refile);

        let mut woken = Vec::new();
        for shape in suspects {
            self.wake_if(shape, &mut woken, |cluster| {
                cluster.best_node(shape, Holds::ExceptOneOf(shape), None).is_some()
            });
        }
        for node in changed {
            for shape in self.sleepers.all() {
                if self.is_present(node)
                    && self.state.node(node).admits(&self.state.shape(shape).rules)
                {
                    self.wake_if_fits(shape, node, &mut woken);
                    let unwatched = |sleeper: &Sleeper| !sleeper.watch.covers(node);
                    refile.extend(self.sleepers.get(shape).is_some_and(unwatched).then_some(shape));
                }
            }
        }
        for (node, freed) in freed {
            let freed = freed.filter(|_| self.holds_on(node).is_empty());
            for shape in self.sleepers.room.helped_by(&self.state, node, freed.as_ref()) {
                self.wake_if_fits(shape, node, &mut woken);
            }
        }
        for shape in refile {
            if self.sleepers.get(shape).is_some() {
                self.sleep(shape);
            }
        }
        woken.sort_unstable();
        woken
    }

    fn wake_if_fits(&mut self, shape: ShapeId, node: NodeId, woken: &mut Vec<ShapeId>) {
        self.wake_if(shape, woken, |cluster| {
            cluster.judge(shape, Holds::ExceptOneOf(shape)).fits(node)
        });
    }

    fn wake_if(
        &mut self,
        shape: ShapeId,
        woken: &mut Vec<ShapeId>,
        fits: impl FnOnce(&mut Self) -> bool,
    ) {
        if self.sleepers.get(shape).is_some() && fits(self) {
            self.sleepers.remove(shape);
            woken.push(shape);
        }
    }
}
