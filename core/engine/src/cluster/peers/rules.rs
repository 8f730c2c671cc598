//! What the counters mean for one shape on one node.

use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::Peers;
use super::counter::{Counter, Counts, Scope, Subject, term_matches};
use crate::cluster::nodes::{DomainId, NodeIndex, Topology};
use crate::cluster::obstacle::{Obstacle, Verdict};
use crate::cluster::pods::Shape;
use crate::cluster::{ClusterState, NodeSet};
use crate::ids::{NodeId, PodId, ShapeId};
use crate::model::{Labels, PodTerm, Selector, Spread};

/// What each matching pod in a domain costs under `ScheduleAnyway`: half of the heaviest preferred term.
const SOFT_SPREAD_POINTS: i64 = -50;
/// Puts a node without the topology label behind every node that has it.
const UNLABELLED_POINTS: i64 = -(1 << 40);
/// With more domains than this, gathering the open ones costs more than trying nodes in turn.
const MAX_DOMAINS_TO_GATHER: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// `slack` is the skew allowed, less one if the pod counts itself.
    Spread {
        rule: usize,
        slack: i64,
        min_domains: usize,
    },
    /// `may_be_first`: the pod matches its own terms, so it may start a group.
    Affinity {
        may_be_first: bool,
    },
    AntiAffinity,
    Repelled,
    Preference(i64),
    SoftSpread,
}

/// The counters that a shape's own rules need.
pub(super) fn subjects(state: &ClusterState, shape: &Shape) -> Vec<(Role, Subject)> {
    let rules = &shape.rules;
    let mut subjects = Vec::new();
    for (position, rule) in rules.spread.iter().enumerate() {
        let (term, scope) = spreading(shape, rule);
        let slack = i64::from(rule.max_skew) - i64::from(term_matches(state, &term, shape));
        let hard = Role::Spread { rule: position, slack, min_domains: rule.min_domains as usize };
        subjects.push((
            if rule.preferred { Role::SoftSpread } else { hard },
            Subject::Spreading(term, scope),
        ));
    }
    for first in 0..rules.affinity.len() {
        let mut terms: Vec<PodTerm> = rules.affinity.iter().map(as_own).collect();
        terms.swap(0, first);
        subjects.push((Role::Affinity { may_be_first: false }, Subject::Attracting(terms)));
    }
    for term in &rules.anti_affinity {
        subjects.push((Role::AntiAffinity, Subject::Matching(as_own(term))));
    }
    for rule in &rules.preferred_pods {
        subjects
            .push((Role::Preference(rule.weight.into()), Subject::Matching(as_own(&rule.term))));
    }
    subjects
}

/// For the pod that it is placing, kube-scheduler also tries the namespace selector on no labels at
/// all. So one that only excludes (`NotIn`, `DoesNotExist`) selects every namespace.
fn as_own(term: &PodTerm) -> PodTerm {
    let mut term = term.clone();
    if term.namespace_selector.as_ref().is_some_and(|it| it.matches(&Labels::default())) {
        term.namespace_selector = Some(Selector::default());
    }
    term
}

fn spreading(shape: &Shape, rule: &Spread) -> (PodTerm, Scope) {
    let rules = &shape.rules;
    let term = PodTerm {
        selector: rule.selector.clone(),
        namespaces: vec![shape.namespace.clone()],
        namespace_selector: None,
        topology_key: rule.topology_key.clone(),
    };
    let same_kind = rules.spread.iter().filter(|other| other.preferred == rule.preferred);
    let scope = Scope {
        key: rule.topology_key.clone(),
        all_keys: same_kind.map(|other| other.topology_key.clone()).collect(),
        selectors: (!rule.ignore_node_affinity)
            .then(|| (rules.node_selector.clone(), rules.required_nodes.clone())),
        tolerations: rule.honor_taints.then(|| rules.tolerations.clone()),
    };
    (term, scope)
}

pub(super) struct Rule<'a> {
    pub(super) role: Role,
    pub(super) counter: &'a Counter,
    pub(super) counts: &'a Counts,
    pub(super) topology: &'a Topology,
}

/// The rules about other pods that bear on one shape, as things stand.
#[derive(Default)]
pub(in crate::cluster) struct PeerRules<'a> {
    pub(super) required: SmallVec<[Rule<'a>; 2]>,
    preferred: Vec<Rule<'a>>,
}

impl Peers {
    /// Call [`Peers::prepare`] first.
    pub(in crate::cluster) fn rules<'a>(
        &'a self,
        state: &ClusterState,
        index: &'a NodeIndex,
        shape: ShapeId,
    ) -> PeerRules<'a> {
        let mut rules = PeerRules::default();
        for (role, id) in self.judging(shape) {
            let counter = self.counter(id);
            let Some(counts) = &counter.counts else { continue };
            let rule = Rule { role, counter, counts, topology: index.topology(counts.topology) };
            match role {
                Role::Preference(_) | Role::SoftSpread => rules.preferred.push(rule),
                _ => rules.required.push(rule),
            }
        }
        let is_affinity = |rule: &Rule| matches!(rule.role, Role::Affinity { .. });
        let mut affinity = rules.required.iter().filter(|rule| is_affinity(rule));
        let may_be_first = affinity.all(|rule| {
            rule.counts.by_domain.is_empty()
                && rule.counter.subject.selects(state, state.shape(shape))
        });
        for rule in rules.required.iter_mut().filter(|rule| is_affinity(rule)) {
            rule.role = Role::Affinity { may_be_first };
        }
        rules
    }
}

impl Rule<'_> {
    /// Whether a domain passes, with `extra` more of the counted pods in it.
    fn allows(&self, domain: DomainId, extra: u32) -> bool {
        let count = self.counts.of(domain);
        match (self.role, &self.counts.spread) {
            (Role::Spread { slack, min_domains, .. }, Some(levels)) => {
                let lowest = match extra {
                    _ if levels.reach.domains < min_domains => 0,
                    0 => levels.lowest(),
                    _ => levels.lowest_if(count, count + extra),
                };
                i64::from(count + extra) - i64::from(lowest) <= slack
            }
            (Role::Affinity { may_be_first }, _) => count > 0 || may_be_first,
            _ => count + extra == 0,
        }
    }

    /// How many of the pods held on `node` the counter would count if they were there.
    pub(super) fn held_count(&self, state: &ClusterState, node: NodeId, held: &[PodId]) -> u32 {
        let counted = |pod: &&PodId| match &*self.counter.subject {
            Subject::Declaring(..) => self.counter.users.contains(&state.shape_of(**pod)),
            subject => subject.selects(state, state.pod_shape(**pod)),
        };
        let in_scope = || {
            self.counts
                .spread
                .as_ref()
                .is_none_or(|levels| levels.reach.nodes.contains(node.index()))
        };
        if held.is_empty() || !in_scope() { 0 } else { held.iter().filter(counted).count() as u32 }
    }

    fn needs_label(&self) -> bool {
        matches!(self.role, Role::Spread { .. } | Role::Affinity { .. })
    }

    fn obstacle(&self, unlabelled: bool) -> Obstacle {
        match self.role {
            Role::Spread { rule, .. } => Obstacle::Spread { rule, unlabelled },
            Role::Affinity { .. } => Obstacle::Affinity,
            Role::AntiAffinity => Obstacle::AntiAffinity,
            _ => Obstacle::Repelled,
        }
    }

    fn points(&self, domain: Option<DomainId>) -> i64 {
        let count = domain.map(|domain| i64::from(self.counts.of(domain)));
        match self.role {
            Role::Preference(weight) => weight.saturating_mul(count.unwrap_or(0)),
            _ => count.map_or(UNLABELLED_POINTS, |count| SOFT_SPREAD_POINTS * count),
        }
    }

    /// No node gets more than this, unless a spread constraint leaves it out of its scope.
    fn most_points(&self, state: &ClusterState) -> i64 {
        let counts = || self.counts.by_domain.values().map(|count| i64::from(*count));
        let everywhere = || {
            self.counts.by_domain.len() == self.topology.domain_count()
                && state.present.is_subset(self.topology.labelled())
        };
        match (self.role, &self.counts.spread) {
            (Role::Preference(weight), _) if weight > 0 => {
                weight.saturating_mul(counts().max().unwrap_or(0))
            }
            (Role::Preference(weight), _) if everywhere() => {
                weight.saturating_mul(counts().min().unwrap_or(0))
            }
            (_, Some(levels)) if levels.reach.domains == 0 => UNLABELLED_POINTS,
            (_, Some(levels)) => SOFT_SPREAD_POINTS * i64::from(levels.lowest()),
            _ => 0,
        }
    }

    fn points_on(&self, node: NodeId) -> i64 {
        let in_scope = self
            .counts
            .spread
            .as_ref()
            .is_none_or(|levels| levels.reach.nodes.contains(node.index()));
        self.points(self.topology.domain_of(node).filter(|_| in_scope))
    }

    /// The nodes of the domains that pass `open`, if those are quick to list.
    fn gather(
        &self,
        state: &ClusterState,
        needs_pods: bool,
        open: impl Fn(DomainId) -> bool,
    ) -> Option<NodeSet> {
        let few = self.topology.domain_count() <= MAX_DOMAINS_TO_GATHER;
        if !few && !needs_pods {
            return None;
        }
        let mut nodes = state.no_nodes();
        let add = |domain: DomainId| {
            if open(domain) {
                self.topology.domain(domain).add_to(&mut nodes);
            }
        };
        match needs_pods {
            true => self.counts.by_domain.keys().copied().for_each(add),
            false => self.topology.domains().map(|(_, domain)| domain).for_each(add),
        }
        Some(nodes)
    }
}

impl PeerRules<'_> {
    pub(in crate::cluster) fn require_nothing(&self) -> bool {
        self.required.is_empty()
    }

    pub(in crate::cluster) fn prefer_nothing(&self) -> bool {
        self.preferred.is_empty()
    }

    /// The node must pass both with the `held` pods on it and without them.
    pub(in crate::cluster) fn check(
        &self,
        state: &ClusterState,
        node: NodeId,
        held: &[PodId],
        verdict: &mut impl Verdict,
    ) -> ControlFlow<()> {
        for rule in &self.required {
            match rule.topology.domain_of(node) {
                None => verdict.fail_if(rule.needs_label(), rule.obstacle(true))?,
                Some(domain) => {
                    let allowed = rule.allows(domain, rule.held_count(state, node, held));
                    verdict.fail_if(!allowed, rule.obstacle(false))?;
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Drops the nodes that lack a label which a rule needs.
    pub(in crate::cluster) fn keep_labelled(&self, nodes: &mut NodeSet) {
        let needed = self.required.iter().filter(|rule| rule.needs_label());
        needed.for_each(|rule| nodes.intersect_with(rule.topology.labelled()));
    }

    /// Sets outside which no node passes. They spare a search from trying a closed zone node by node.
    pub(in crate::cluster) fn bounds<'s>(
        &'s self,
        state: &'s ClusterState,
    ) -> impl Iterator<Item = NodeSet> + 's {
        self.required.iter().filter_map(|rule| {
            let needs_pods = rule.role == Role::Affinity { may_be_first: false };
            if rule.needs_label() {
                return rule.gather(state, needs_pods, |domain| rule.allows(domain, 0));
            }
            let mut nodes = rule.gather(state, false, |domain| !rule.allows(domain, 0))?;
            nodes.toggle_range(..);
            Some(nodes)
        })
    }

    pub(in crate::cluster) fn points(&self, node: NodeId) -> i64 {
        self.preferred.iter().fold(0, |sum, rule| sum.saturating_add(rule.points_on(node)))
    }

    /// The most points that any node can have, and sets outside which no node has them.
    pub(in crate::cluster) fn ideal(&self, state: &ClusterState) -> (i64, Vec<NodeSet>) {
        let (mut total, mut bounds) = (0i64, Vec::new());
        for rule in &self.preferred {
            let most = rule.most_points(state);
            total = total.saturating_add(most);
            if rule.points(None) < most {
                bounds.extend(
                    rule.gather(state, most > 0, |domain| rule.points(Some(domain)) == most),
                );
            }
        }
        (total, bounds)
    }

    /// The terms by which running pods keep this shape off some of `nodes`.
    pub(in crate::cluster) fn blocking_terms(
        &self,
        obstacle: Obstacle,
        nodes: &NodeSet,
    ) -> Vec<PodTerm> {
        let blocks = |rule: &&Rule| {
            let mut domains =
                crate::cluster::members(nodes).filter_map(|node| rule.topology.domain_of(node));
            rule.obstacle(false) == obstacle && domains.any(|domain| !rule.allows(domain, 0))
        };
        self.required
            .iter()
            .filter(blocks)
            .map(|rule| rule.counter.subject.term().clone())
            .collect()
    }
}
