//! What the counters mean for one shape on one node.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::counter::{Counter, Counts, Scope, Subject, term_matches};
use crate::cluster::framework::ReasonSink;
use crate::cluster::index::{DomainId, Topology};
use crate::cluster::state::{ClusterState, NodeSet, REPLICA_OF, Shape};
use crate::ids::{NodeId, PodId};
use crate::model::{Labels, Name, Operator, PodTerm, Requirement, Selector, Spread};

pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
/// kube-scheduler's default constraints, each with its `maxSkew`.
const DEFAULT_SPREAD: [(&str, u32); 2] = [(HOSTNAME, 3), ("topology.kubernetes.io/zone", 5)];
/// With more domains than this, gathering the open ones costs more than trying nodes in turn.
const MAX_DOMAINS_TO_GATHER: usize = 128;
/// With pods in more domains than this, a counter keeps its nodes grouped, at a bitset for each count.
const MAX_DOMAINS_TO_REGROUP: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RuleKind {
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
    SoftSpread {
        max_skew: u32,
        is_default: bool,
    },
}

/// Lists the counters that a shape's own rules need.
pub(super) fn subjects(state: &ClusterState, shape: &Shape) -> Vec<(RuleKind, Subject)> {
    let rules = &shape.rules;
    let mut subjects = Vec::new();
    for (position, rule) in rules.spread.iter().chain(&default_spread(shape)).enumerate() {
        let (term, scope) = spreading(shape, rule);
        let slack = i64::from(rule.max_skew) - i64::from(term_matches(state, &term, shape));
        let hard =
            RuleKind::Spread { rule: position, slack, min_domains: rule.min_domains as usize };
        let soft =
            RuleKind::SoftSpread { max_skew: rule.max_skew, is_default: rules.spread.is_empty() };
        subjects.push((if rule.preferred { soft } else { hard }, Subject::Spreading(term, scope)));
    }
    for first in 0..rules.affinity.len() {
        let mut terms: Vec<PodTerm> = rules.affinity.iter().map(as_own).collect();
        terms.swap(0, first);
        subjects.push((RuleKind::Affinity { may_be_first: false }, Subject::Attracting(terms)));
    }
    for term in &rules.anti_affinity {
        subjects.push((RuleKind::AntiAffinity, Subject::Matching(as_own(term))));
    }
    for rule in &rules.preferred_pods {
        subjects.push((
            RuleKind::Preference(rule.weight.into()),
            Subject::Matching(as_own(&rule.term)),
        ));
    }
    subjects
}

/// Gives the constraints of a replica that has none of its own.
fn default_spread(shape: &Shape) -> Vec<Spread> {
    let owner = shape.labels.get(&REPLICA_OF).filter(|_| shape.rules.spread.is_empty());
    let Some(owner) = owner else { return Vec::new() };
    let (key, values) = (REPLICA_OF.clone(), vec![owner.clone()]);
    let requirements = vec![Requirement { key, operator: Operator::In, values }];
    let spread = |(key, max_skew)| Spread {
        selector: Some(Selector { requirements: requirements.clone() }),
        topology_key: Name::new_static(key),
        max_skew,
        preferred: true,
        ..Spread::default()
    };
    DEFAULT_SPREAD.map(spread).into()
}

/// Reads a term as the pod's own. For the pod that it is placing, kube-scheduler also tries the namespace selector on no labels at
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
        all_keys: same_kind.chain([rule]).map(|other| other.topology_key.clone()).collect(),
        selectors: (!rule.ignore_node_affinity)
            .then(|| (rules.node_selector.clone(), rules.required_nodes.clone())),
        tolerations: rule.honor_taints.then(|| rules.tolerations.clone()),
    };
    (term, scope)
}

/// One rule, with the counter that answers it.
pub(crate) struct Rule<'a> {
    pub(crate) kind: RuleKind,
    pub(super) counter: &'a Counter,
    pub(super) counts: &'a Counts,
    pub(crate) topology: &'a Topology,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Reason {
    /// `rule` is a position in the pod's spread constraints.
    Spread {
        rule: usize,
        unlabelled: bool,
    },
    Affinity,
    AntiAffinity,
    /// A running pod's anti-affinity.
    Repelled,
}

/// The required rules about other pods that bear on one shape, as things stand.
pub(crate) struct TopologyCheck<'a> {
    pub(super) shape: &'a Shape,
    pub(super) required: SmallVec<[Rule<'a>; 2]>,
}

impl RuleKind {
    pub(super) fn is_preference(self) -> bool {
        matches!(self, Self::Preference(_) | Self::SoftSpread { .. })
    }
}

impl Rule<'_> {
    /// Whether a domain passes, with `extra` more of the counted pods in it.
    pub(super) fn allows(&self, domain: DomainId, extra: u32) -> bool {
        let count = self.counts.of(domain);
        match (self.kind, &self.counts.spread) {
            (RuleKind::Spread { slack, min_domains, .. }, Some(levels)) => {
                let lowest = match extra {
                    _ if levels.eligible.domains < min_domains => 0,
                    0 => levels.lowest(),
                    _ => levels.lowest_if(count, count + extra),
                };
                i64::from(count + extra) - i64::from(lowest) <= slack
            }
            (RuleKind::Affinity { may_be_first }, _) => count > 0 || may_be_first,
            _ => count + extra == 0,
        }
    }

    /// Counts the pods held on `node` that the counter would count if they were there.
    pub(super) fn held_count(&self, state: &ClusterState, node: NodeId, held: &[PodId]) -> u32 {
        let counted = |pod: &&PodId| match &*self.counter.subject {
            Subject::Declaring(..) => self.counter.users.contains(&state.shape_of(**pod)),
            subject => subject.selects(state, state.pod_shape(**pod)),
        };
        let in_scope = || self.scope().is_none_or(|scope| scope.contains(node.index()));
        if held.is_empty() || !in_scope() { 0 } else { held.iter().filter(counted).count() as u32 }
    }

    pub(super) fn needs_label(&self) -> bool {
        matches!(self.kind, RuleKind::Spread { .. } | RuleKind::Affinity { .. })
    }

    pub(super) fn reason(&self, unlabelled: bool) -> Reason {
        match self.kind {
            RuleKind::Spread { rule, .. } => Reason::Spread { rule, unlabelled },
            RuleKind::Affinity { .. } => Reason::Affinity,
            RuleKind::AntiAffinity => Reason::AntiAffinity,
            RuleKind::Repelled | RuleKind::Preference(_) | RuleKind::SoftSpread { .. } => {
                Reason::Repelled
            }
        }
    }

    pub(crate) fn key(&self) -> &str {
        &self.counter.subject.term().topology_key
    }

    pub(crate) fn occupied_domains(&self) -> usize {
        self.counts.by_domain.len()
    }

    /// Gives the nodes that a spread constraint counts.
    pub(crate) fn scope(&self) -> Option<&NodeSet> {
        self.counts.spread.as_ref().map(|levels| &levels.eligible.nodes)
    }

    /// Groups the nodes by how many of the counted pods are in their domain, if any are.
    pub(crate) fn nodes_by_count(&self, state: &ClusterState) -> BTreeMap<u32, NodeSet> {
        let group = || {
            let mut groups = BTreeMap::new();
            for (domain, count) in &self.counts.by_domain {
                let nodes = groups.entry(*count).or_insert_with(|| state.no_nodes());
                self.topology.domain(*domain).add_to(nodes);
            }
            groups
        };
        match self.occupied_domains() {
            ..=MAX_DOMAINS_TO_REGROUP => group(),
            _ => self.counts.by_count.get_or_init(group).clone(),
        }
    }

    /// Finds a set outside which no node passes, if that is quick. It spares a search from trying a
    /// closed zone node by node.
    pub(super) fn bound(&self, state: &ClusterState) -> Option<NodeSet> {
        if self.needs_label() {
            let needs_pods = self.kind == RuleKind::Affinity { may_be_first: false };
            return self.gather(state, needs_pods, |domain| self.allows(domain, 0));
        }
        // Only a domain that has pods is closed.
        let is_quick = self.topology.domain_count() <= MAX_DOMAINS_TO_GATHER;
        let mut nodes = is_quick.then(|| self.gather(state, true, |it| !self.allows(it, 0)))??;
        nodes.toggle_range(..);
        Some(nodes)
    }

    /// Finds the nodes of the domains that pass `open`, if those are quick to list.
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

impl TopologyCheck<'_> {
    pub(super) fn check(
        &self,
        state: &ClusterState,
        node: NodeId,
        held: &[PodId],
        sink: &mut impl ReasonSink<Reason>,
    ) -> ControlFlow<()> {
        for rule in &self.required {
            match rule.topology.domain_of(node) {
                None => sink.fail_if(rule.needs_label(), rule.reason(true))?,
                Some(domain) => {
                    let allowed = rule.allows(domain, rule.held_count(state, node, held));
                    sink.fail_if(!allowed, rule.reason(false))?;
                }
            }
        }
        ControlFlow::Continue(())
    }
}
