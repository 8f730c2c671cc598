//! Which counters exist, and which shapes each counts and checks.

use std::sync::Arc;

use foldhash::HashMap;
use rustc_hash::FxHashSet;

use super::counter::{self, Counter, Counts, EligibleDomains, Levels, Scope, Subject};
use super::filing;
use super::pods_by_shape::PodsByShape;
use super::rules::{self, Rule, RuleKind};
use crate::cluster::index::{Context, SelectorIndex};
use crate::cluster::sleepers::Sleepers;
use crate::cluster::state::{ClusterState, Shape};
use crate::ids::{IdPool, NodeId, PodId, ShapeId, slot};
use crate::model::{Name, PodTerm};

/// A running pod's required affinity draws the pods that it names this much, as in kube-scheduler.
const HARD_AFFINITY_WEIGHT: i32 = 1;
/// Scopes remembered for counters still to come. Those in use are kept alive by their counters.
const MAX_SCOPES: usize = 1024;

/// Declaring a term costs about as much as testing it this many times.
const SEARCHES_BEFORE_DECLARING_ALL: u32 = 16;

type CounterId = usize;

/// How one shape is tied to the counters.
#[derive(Default)]
struct ShapeCounters {
    /// For the shape's own rules. `None` until one of its pods is checked.
    own: Option<Vec<(RuleKind, CounterId)>>,
    /// Of the pods that have the same terms as this shape.
    declared: Vec<CounterId>,
    /// The counters whose selectors pick this shape, as of `Counters::generation`.
    selecting: Vec<CounterId>,
    generation: u64,
}

#[derive(Default)]
pub(super) struct Counters {
    counters: Vec<Option<Counter>>,
    ids: IdPool,
    by_subject: HashMap<Arc<Subject>, CounterId>,
    by_selector: SelectorIndex<CounterId>,
    filled: FxHashSet<CounterId>,
    eligible: HashMap<Scope, Arc<EligibleDomains>>,
    by_shape: Vec<ShapeCounters>,
    /// Rises when the counters that pick a shape may have changed.
    generation: u64,
    /// While this is above zero, some inherited shapes' terms are not declared. For that many more
    /// shapes to be checked, an overlay looks for just the terms that pick them.
    searches_left: u32,
    /// `None` until a counter is filled, so that a cluster without these rules pays nothing for them.
    pods_by_shape: Option<PodsByShape>,
}

impl Counters {
    /// Makes the counters of an overlay, whose state has shapes that were never added here.
    pub(super) fn inheriting() -> Self {
        Self { searches_left: SEARCHES_BEFORE_DECLARING_ALL, ..Self::default() }
    }

    pub(super) fn add_shape(&mut self, state: &ClusterState, id: ShapeId, shape: &Shape) {
        self.declare(id, shape);
        if let Some(pods_by_shape) = &mut self.pods_by_shape {
            pods_by_shape.add_shape(state, id, shape);
        }
    }

    pub(super) fn remove_shape(&mut self, state: &ClusterState, id: ShapeId, shape: &Shape) {
        if let Some(pods_by_shape) = &mut self.pods_by_shape {
            pods_by_shape.remove_shape(state, id, shape);
        }
        let Some(by_shape) = self.by_shape.get_mut(id.index()).map(std::mem::take) else { return };
        let own = by_shape.own.into_iter().flatten().map(|(_, counter)| counter);
        own.chain(by_shape.declared).for_each(|counter| self.release(counter, id));
    }

    /// Moves a placed pod whose new shape differs only in labels that no counter reads yet.
    pub(super) fn move_member(&mut self, pod: PodId, from: ShapeId, to: ShapeId) {
        if let Some(pods_by_shape) = &mut self.pods_by_shape {
            pods_by_shape.remove_member(from, pod);
            pods_by_shape.add_member(to, pod);
        }
    }

    /// Lists the rules that bear on the shape, with their counters filled.
    pub(super) fn rules<'a>(
        &'a mut self,
        cx: Context<'a>,
        id: ShapeId,
    ) -> impl Iterator<Item = Rule<'a>> {
        self.prepare(cx, id);
        let this = &*self;
        this.checking(id).filter_map(move |(kind, id)| {
            let counter = this.counter(id);
            let counts = counter.counts.as_ref()?;
            Some(Rule { kind, counter, counts, topology: cx.topology_by_id(counts.topology) })
        })
    }

    /// Whether it is known already that no rule concerns the shape.
    #[inline]
    pub(super) fn spare(&self, id: ShapeId) -> bool {
        self.by_subject.is_empty()
            && self.by_shape.get(id.index()).is_some_and(|it| it.own.is_some())
    }

    fn prepare(&mut self, cx: Context, id: ShapeId) {
        let state = cx.state;
        if slot(&mut self.by_shape, id.index()).own.is_none() {
            self.declare_those_picking(state, state.shape(id));
            let own = rules::subjects(state, state.shape(id)).into_iter();
            self.by_shape[id.index()].own =
                Some(own.map(|(kind, subject)| (kind, self.acquire(subject, id))).collect());
        }
        if self.by_subject.is_empty() {
            return;
        }
        self.refresh(state, id);
        while let Some(counter) = self.first_unfilled(id) {
            self.fill(cx, counter);
        }
    }

    fn first_unfilled(&self, shape: ShapeId) -> Option<CounterId> {
        self.checking(shape)
            .map(|(_, counter)| counter)
            .find(|id| self.counter(*id).counts.is_none())
    }

    /// Lists the shape's own rules, then those of other pods that concern it.
    fn checking(&self, shape: ShapeId) -> impl Iterator<Item = (RuleKind, CounterId)> + '_ {
        let by_shape = &self.by_shape[shape.index()];
        let selecting = if by_shape.generation == self.generation {
            by_shape.selecting.as_slice()
        } else {
            &[]
        };
        let felt = selecting.iter().filter_map(|id| match *self.counter(*id).subject {
            Subject::Declaring(_, None) => Some((RuleKind::Repelled, *id)),
            Subject::Declaring(_, Some(weight)) => Some((RuleKind::Preference(weight.into()), *id)),
            _ => None,
        });
        by_shape.own.iter().flatten().copied().chain(felt)
    }

    fn counter(&self, id: CounterId) -> &Counter {
        self.counters[id].as_ref().expect("a counter lives as long as its users")
    }

    fn declare_all(&mut self, state: &ClusterState) {
        if std::mem::take(&mut self.searches_left) > 0 {
            state.live_shapes().for_each(|(id, shape)| self.declare(id, shape));
        }
    }

    fn declare_those_picking(&mut self, state: &ClusterState, checked: &Shape) {
        if self.searches_left <= 1 {
            return self.declare_all(state);
        }
        self.searches_left -= 1;
        for (id, shape) in state.live_shapes() {
            if declared_terms(shape).any(|(term, _)| counter::term_matches(state, term, checked)) {
                self.declare(id, shape);
            }
        }
    }

    fn declare(&mut self, id: ShapeId, shape: &Shape) {
        for (term, weight) in declared_terms(shape) {
            let counter = self.acquire(Subject::Declaring(term.clone(), weight), id);
            let declared = &mut slot(&mut self.by_shape, id.index()).declared;
            if !declared.contains(&counter) {
                declared.push(counter);
            }
        }
    }

    fn acquire(&mut self, subject: Subject, user: ShapeId) -> CounterId {
        let id = self.by_subject.get(&subject).copied().unwrap_or_else(|| {
            let (id, subject) = (self.ids.take() as usize, Arc::new(subject));
            self.by_selector.insert(&filing::requirements_of(subject.term()), id);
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
            self.by_selector.remove(&filing::requirements_of(counter.subject.term()), id);
            self.by_subject.remove(&counter.subject);
            self.filled.remove(&id);
            self.ids.give_back(id as u32);
            self.generation += 1;
        }
    }

    fn refresh(&mut self, state: &ClusterState, id: ShapeId) {
        if slot(&mut self.by_shape, id.index()).generation != self.generation {
            let shape = state.shape(id);
            let mut selecting = std::mem::take(&mut self.by_shape[id.index()].selecting);
            selecting.clear();
            let near = self.by_selector.near(filing::labels_of(state, shape));
            selecting.extend(
                near.filter(|counter| self.counter(*counter).subject.selects(state, shape)),
            );
            let by_shape = &mut self.by_shape[id.index()];
            (by_shape.selecting, by_shape.generation) = (selecting, self.generation);
        }
    }

    fn fill(&mut self, cx: Context, id: CounterId) {
        let state = cx.state;
        let Some(counter) = &mut self.counters[id] else { return };
        let pods_by_shape = self.pods_by_shape.get_or_insert_with(|| PodsByShape::of(state));
        let spread = match &*counter.subject {
            Subject::Spreading(_, scope) => {
                if self.eligible.len() >= MAX_SCOPES {
                    self.eligible.clear();
                }
                let eligible = self
                    .eligible
                    .entry(scope.clone())
                    .or_insert_with(|| Arc::new(scope.eligible_domains(cx)));
                Some(Levels::new(eligible.clone()))
            }
            _ => None,
        };
        let topology = cx.topology_id(&counter.subject.term().topology_key);
        let (by_domain, by_count) = Default::default();
        counter.counts = Some(Counts { topology, by_domain, spread, by_count });
        let shapes: Vec<_> = match *counter.subject {
            Subject::Declaring(..) => counter.users.iter().copied().collect(),
            _ => pods_by_shape.selected_by(state, &counter.subject),
        };
        for pod in pods_by_shape.members(state, &shapes) {
            if let Some(node) = state.node_of(pod) {
                counter.add(cx, node, state.pods[pod.index()].terminating);
            }
        }
        self.filled.insert(id);
    }

    /// Finds the shapes that a counter checks.
    fn checked_by(&self, state: &ClusterState, id: CounterId) -> Vec<ShapeId> {
        let counter = self.counter(id);
        match (&*counter.subject, &self.pods_by_shape) {
            (Subject::Declaring(..), Some(pods_by_shape)) => {
                pods_by_shape.selected_by(state, &counter.subject)
            }
            _ => counter.users.iter().copied().collect(),
        }
    }

    /// Counts a pod that has come to a node.
    pub(super) fn add_pod(
        &mut self,
        cx: Context,
        pod: PodId,
        node: NodeId,
        sleepers: &mut Sleepers,
    ) {
        if let Some(pods_by_shape) = &mut self.pods_by_shape {
            let it = &cx.state.pods[pod.index()];
            pods_by_shape.add_member(it.shape, pod);
            self.step(cx, it.shape, sleepers, |counter| counter.add(cx, node, it.terminating));
        }
    }

    /// Stops counting a pod, which was counted as `terminating` or not.
    pub(super) fn remove_pod(
        &mut self,
        cx: Context,
        (pod, node): (PodId, NodeId),
        terminating: bool,
        sleepers: &mut Sleepers,
    ) {
        if let Some(pods_by_shape) = &mut self.pods_by_shape {
            let shape = cx.state.shape_of(pod);
            pods_by_shape.remove_member(shape, pod);
            self.step(cx, shape, sleepers, |counter| counter.subtract(cx, node, terminating));
        }
    }

    /// Steps each counter that counts the shape. `step` says whether that could let a pod in.
    fn step(
        &mut self,
        cx: Context,
        shape: ShapeId,
        sleepers: &mut Sleepers,
        step: impl Fn(&mut Counter) -> bool,
    ) {
        if self.filled.is_empty() {
            return;
        }
        self.refresh(cx.state, shape);
        let ShapeCounters { selecting, declared, .. } = &self.by_shape[shape.index()];
        let selecting = selecting.iter().map(|id| (*id, false));
        for (id, declared) in selecting.chain(declared.iter().map(|id| (*id, true))) {
            let Some(counter) = &mut self.counters[id] else { continue };
            let counts_pod = declared == matches!(*counter.subject, Subject::Declaring(..));
            if counts_pod && step(counter) && !sleepers.is_empty() {
                sleepers.suspect(self.checked_by(cx.state, id));
            }
        }
    }

    /// Readies the counters for a change in a namespace's labels. One with no pods costs nothing.
    pub(super) fn relabel(&mut self, state: &ClusterState, name: &Name, sleepers: &mut Sleepers) {
        // The selectors still pick the pods that they have been keeping out.
        self.declare_all(state);
        if self.pods_by_shape.as_ref().is_none_or(|it| it.has_namespace(name)) {
            self.forget_counts(state, sleepers);
            self.pods_by_shape = None;
        }
    }

    /// Empties every counter, for when the domains or the namespaces change under them.
    pub(super) fn forget_counts(&mut self, state: &ClusterState, sleepers: &mut Sleepers) {
        for id in std::mem::take(&mut self.filled) {
            if !sleepers.is_empty() {
                sleepers.suspect(self.checked_by(state, id));
            }
            if let Some(counter) = &mut self.counters[id] {
                counter.counts = None;
            }
        }
        self.eligible.clear();
        self.generation += 1;
    }
}

/// Lists the terms by which a running pod bears on others: those that repel have no weight.
fn declared_terms(shape: &Shape) -> impl Iterator<Item = (&PodTerm, Option<i32>)> {
    let rules = &shape.rules;
    let preferred = rules.preferred_pods.iter().map(|rule| (&rule.term, Some(rule.weight)));
    let attracting = rules.affinity.iter().map(|term| (term, Some(HARD_AFFINITY_WEIGHT)));
    rules.anti_affinity.iter().map(|term| (term, None)).chain(preferred).chain(attracting)
}
