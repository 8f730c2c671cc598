//! The rules that look at other pods: affinity, anti-affinity and topology spread.
//!
//! Each is judged from a counter of pods per topology domain. A counter is filled when a pod first
//! needs it and then follows every placement, until a change of node or namespace labels empties it.

mod census;
mod counter;
mod levelling;
mod rules;

use std::sync::Arc;

use foldhash::HashMap;
use rustc_hash::FxHashSet;

use super::anchored::Anchored;
use super::nodes::NodeIndex;
use super::pods::Shape;
use super::{Cluster, ClusterState, slot};
use crate::ids::{IdPool, NodeId, PodId, ShapeId};
use census::Census;
use counter::{Counter, Counts, Levels, Reach, Scope, Subject};
pub(super) use rules::PeerRules;
use rules::Role;

/// Scopes remembered for counters still to come. Those in use are kept alive by their counters.
const MAX_SCOPES: usize = 1024;

/// Declaring a term costs about as much as testing it this many times.
const SEARCHES_BEFORE_DECLARING_ALL: u32 = 16;

type CounterId = usize;

/// How one shape is tied to the counters.
#[derive(Default)]
struct Ties {
    /// For the shape's own rules. `None` until one of its pods is judged.
    own: Option<Vec<(Role, CounterId)>>,
    /// Of the pods that have the same terms as this shape.
    declared: Vec<CounterId>,
    /// The counters whose selectors pick this shape, as of `Peers::generation`.
    selecting: Vec<CounterId>,
    generation: u64,
}

#[derive(Default)]
pub(super) struct Peers {
    counters: Vec<Option<Counter>>,
    ids: IdPool,
    by_subject: HashMap<Arc<Subject>, CounterId>,
    by_selector: Anchored<CounterId>,
    filled: FxHashSet<CounterId>,
    reaches: HashMap<Scope, Arc<Reach>>,
    ties: Vec<Ties>,
    /// Rises when the counters that pick a shape may have changed.
    generation: u64,
    /// While this is above zero, some inherited shapes' terms are not declared. For that many more
    /// shapes to be judged, an overlay looks for just the terms that pick them.
    searches_left: u32,
    /// `None` until a counter is filled, so that a cluster without these rules pays nothing for them.
    census: Option<Census>,
}

impl Peers {
    /// For an overlay, whose state has shapes that were never added here.
    pub(super) fn inheriting() -> Self {
        Self { searches_left: SEARCHES_BEFORE_DECLARING_ALL, ..Self::default() }
    }

    pub(super) fn add_shape(&mut self, id: ShapeId, shape: &Shape) {
        self.declare(id, shape);
        if let Some(census) = &mut self.census {
            census.add_shape(id, shape);
        }
    }

    pub(super) fn remove_shape(&mut self, id: ShapeId, shape: &Shape) {
        if let Some(census) = &mut self.census {
            census.remove_shape(id, shape);
        }
        let Some(ties) = self.ties.get_mut(id.index()).map(std::mem::take) else { return };
        let own = ties.own.into_iter().flatten().map(|(_, counter)| counter);
        own.chain(ties.declared).for_each(|counter| self.release(counter, id));
    }

    /// For a placed pod whose new shape differs only in labels that no counter reads yet.
    pub(super) fn move_member(&mut self, pod: PodId, from: ShapeId, to: ShapeId) {
        if let Some(census) = &mut self.census {
            census.remove_member(from, pod);
            census.add_member(to, pod);
        }
    }

    /// Fills every counter that judges `shape`.
    pub(super) fn prepare(&mut self, state: &ClusterState, index: &mut NodeIndex, id: ShapeId) {
        if slot(&mut self.ties, id.index()).own.is_none() {
            self.declare_those_picking(state, state.shape(id));
            let own = rules::subjects(state, state.shape(id)).into_iter();
            self.ties[id.index()].own =
                Some(own.map(|(role, subject)| (role, self.acquire(subject, id))).collect());
        }
        if self.by_subject.is_empty() {
            return;
        }
        self.refresh(state, id);
        while let Some(counter) = self.first_unfilled(id) {
            self.fill(state, index, counter);
        }
    }

    fn first_unfilled(&self, shape: ShapeId) -> Option<CounterId> {
        self.judging(shape)
            .map(|(_, counter)| counter)
            .find(|id| self.counter(*id).counts.is_none())
    }

    /// The shape's own rules, then those of other pods that concern it.
    fn judging(&self, shape: ShapeId) -> impl Iterator<Item = (Role, CounterId)> + '_ {
        let ties = &self.ties[shape.index()];
        let selecting =
            if ties.generation == self.generation { ties.selecting.as_slice() } else { &[] };
        let felt = selecting.iter().filter_map(|id| match *self.counter(*id).subject {
            Subject::Declaring(_, None) => Some((Role::Repelled, *id)),
            Subject::Declaring(_, Some(weight)) => Some((Role::Preference(weight.into()), *id)),
            _ => None,
        });
        ties.own.iter().flatten().copied().chain(felt)
    }

    fn counter(&self, id: CounterId) -> &Counter {
        self.counters[id].as_ref().expect("a counter lives as long as its users")
    }

    pub(super) fn declare_all(&mut self, state: &ClusterState) {
        if std::mem::take(&mut self.searches_left) > 0 {
            state.live_shapes().for_each(|(id, shape)| self.declare(id, shape));
        }
    }

    fn declare_those_picking(&mut self, state: &ClusterState, judged: &Shape) {
        if self.searches_left <= 1 {
            return self.declare_all(state);
        }
        self.searches_left -= 1;
        for (id, shape) in state.live_shapes() {
            let preferred = shape.rules.preferred_pods.iter().map(|rule| &rule.term);
            let mut terms = shape.rules.anti_affinity.iter().chain(preferred);
            if terms.any(|term| counter::term_matches(state, term, judged)) {
                self.declare(id, shape);
            }
        }
    }

    fn declare(&mut self, id: ShapeId, shape: &Shape) {
        let required = shape.rules.anti_affinity.iter().map(|term| (term, None));
        let preferred =
            shape.rules.preferred_pods.iter().map(|rule| (&rule.term, Some(rule.weight)));
        for (term, weight) in required.chain(preferred) {
            let counter = self.acquire(Subject::Declaring(term.clone(), weight), id);
            let declared = &mut slot(&mut self.ties, id.index()).declared;
            if !declared.contains(&counter) {
                declared.push(counter);
            }
        }
    }

    fn acquire(&mut self, subject: Subject, user: ShapeId) -> CounterId {
        let id = self.by_subject.get(&subject).copied().unwrap_or_else(|| {
            let (id, subject) = (self.ids.take() as usize, Arc::new(subject));
            self.by_selector.insert(subject.requirements(), id);
            self.by_subject.insert(subject.clone(), id);
            *slot(&mut self.counters, id) =
                Some(Counter { subject, users: FxHashSet::default(), counts: None });
            self.generation += 1;
            id
        });
        if let Some(counter) = &mut self.counters[id] {
            counter.users.insert(user);
        }
        id
    }

    fn release(&mut self, id: CounterId, user: ShapeId) {
        let unused =
            |counter: &mut Counter| counter.users.remove(&user) && counter.users.is_empty();
        if let Some(counter) = self.counters[id].take_if(unused) {
            self.by_selector.remove(counter.subject.requirements(), id);
            self.by_subject.remove(&counter.subject);
            self.filled.remove(&id);
            self.ids.give_back(id as u32);
            self.generation += 1;
        }
    }

    fn refresh(&mut self, state: &ClusterState, id: ShapeId) {
        if slot(&mut self.ties, id.index()).generation != self.generation {
            let shape = state.shape(id);
            let mut selecting = std::mem::take(&mut self.ties[id.index()].selecting);
            selecting.clear();
            let near = self.by_selector.near(&shape.labels);
            selecting.extend(
                near.filter(|counter| self.counter(*counter).subject.selects(state, shape)),
            );
            let ties = &mut self.ties[id.index()];
            (ties.selecting, ties.generation) = (selecting, self.generation);
        }
    }

    fn fill(&mut self, state: &ClusterState, index: &mut NodeIndex, id: CounterId) {
        let Some(counter) = &mut self.counters[id] else { return };
        let census = self.census.get_or_insert_with(|| Census::of(state));
        let spread = match &*counter.subject {
            Subject::Spreading(_, scope) => {
                if self.reaches.len() >= MAX_SCOPES {
                    self.reaches.clear();
                }
                let reach = self
                    .reaches
                    .entry(scope.clone())
                    .or_insert_with(|| Arc::new(scope.reach(state, index)));
                Some(Levels::new(reach.clone()))
            }
            _ => None,
        };
        let topology = index.topology_id(state, &counter.subject.term().topology_key);
        counter.counts = Some(Counts { topology, by_domain: Default::default(), spread });
        let shapes: Vec<_> = match *counter.subject {
            Subject::Declaring(..) => counter.users.iter().copied().collect(),
            _ => census.selected_by(state, &counter.subject),
        };
        for pod in census.members(state, &shapes) {
            if let Some(node) = state.node_of(pod) {
                counter.add(index, node, state.pods[pod.index()].terminating);
            }
        }
        self.filled.insert(id);
    }

    /// The shapes that a counter judges.
    fn judged_by(&self, state: &ClusterState, id: CounterId) -> Vec<ShapeId> {
        let counter = self.counter(id);
        match (&*counter.subject, &self.census) {
            (Subject::Declaring(..), Some(census)) => census.selected_by(state, &counter.subject),
            _ => counter.users.iter().copied().collect(),
        }
    }
}

impl Cluster {
    pub(super) fn count_peer(&mut self, pod: PodId, node: NodeId) {
        if let Some(census) = &mut self.peers.census {
            census.add_member(self.state.shape_of(pod), pod);
            self.step_counters(pod, node, Counter::add);
        }
    }

    pub(super) fn uncount_peer(&mut self, pod: PodId, node: NodeId) {
        if let Some(census) = &mut self.peers.census {
            census.remove_member(self.state.shape_of(pod), pod);
            self.step_counters(pod, node, Counter::subtract);
        }
    }

    fn step_counters(
        &mut self,
        pod: PodId,
        node: NodeId,
        step: impl Fn(&mut Counter, &NodeIndex, NodeId, bool) -> bool,
    ) {
        let Self { state, peers, index, sleepers, .. } = self;
        if peers.filled.is_empty() {
            return;
        }
        let pod = &state.pods[pod.index()];
        peers.refresh(state, pod.shape);
        let ties = &peers.ties[pod.shape.index()];
        let selecting = ties.selecting.iter().map(|id| (*id, false));
        for (id, declared) in selecting.chain(ties.declared.iter().map(|id| (*id, true))) {
            let Some(counter) = &mut peers.counters[id] else { continue };
            let counts_pod = declared == matches!(*counter.subject, Subject::Declaring(..));
            if counts_pod && step(counter, index, node, pod.terminating) && !sleepers.is_empty() {
                sleepers.suspect(peers.judged_by(state, id));
            }
        }
    }

    /// Empties every counter, for when the domains or the namespaces have changed under them.
    pub(super) fn forget_counts(&mut self) {
        for id in std::mem::take(&mut self.peers.filled) {
            if !self.sleepers.is_empty() {
                self.sleepers.suspect(self.peers.judged_by(&self.state, id));
            }
            if let Some(counter) = &mut self.peers.counters[id] {
                counter.counts = None;
            }
        }
        self.peers.reaches.clear();
        self.peers.generation += 1;
    }
}
