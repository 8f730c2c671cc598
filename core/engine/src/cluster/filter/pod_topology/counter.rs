//! A count of certain pods in each domain of one topology.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cluster::index::{Context, DomainId, TopologyId};
use crate::cluster::state::{ClusterState, NodeSet, Shape, members};
use crate::ids::{NodeId, ShapeId, slot};
use crate::model::{Labels, Name, NodeSelector, PodTerm, Toleration};

/// What a counter counts. Equal subjects share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// Pods that match every term, by the topology of the first.
    Attracting(Vec<PodTerm>),
    /// Pods that match the term.
    Matching(PodTerm),
    /// Pods that match the term and are not terminating, on the nodes in scope.
    Spreading(PodTerm, Scope),
    /// Pods that themselves have the term: as required anti-affinity, or as a preference of some weight.
    Declaring(PodTerm, Option<i32>),
}

/// The nodes that a spread constraint counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Scope {
    pub(super) key: Name,
    /// A node must have every one of these labels.
    pub(super) all_keys: Vec<Name>,
    pub(super) selectors: Option<(Labels, Option<NodeSelector>)>,
    pub(super) tolerations: Option<Vec<Toleration>>,
}

/// A scope, worked out.
pub(super) struct EligibleDomains {
    pub(super) nodes: NodeSet,
    pub(super) domain_ids: FixedBitSet,
    pub(super) domains: usize,
}

impl Scope {
    pub(super) fn eligible_domains(&self, cx: Context) -> EligibleDomains {
        let mut nodes = match &self.selectors {
            Some((labels, required)) => cx.selected(labels, required.as_ref()),
            None => cx.state.all_nodes(),
        };
        if let Some(tolerations) = &self.tolerations {
            nodes.difference_with(&cx.tainted(tolerations));
        }
        for key in &self.all_keys {
            nodes.intersect_with(cx.topology(key).labelled());
        }
        let topology = cx.topology(&self.key);
        let mut domain_ids = FixedBitSet::new();
        for domain in members(&nodes).filter_map(|node| topology.domain_of(node)) {
            domain_ids.grow_and_insert(domain as usize);
        }
        EligibleDomains { nodes, domains: domain_ids.count_ones(..), domain_ids }
    }
}

pub(super) fn term_matches(state: &ClusterState, term: &PodTerm, pod: &Shape) -> bool {
    let namespace_selected = || {
        term.namespace_selector.as_ref().is_some_and(|selector| {
            selector.matches(state.namespaces.get(&pod.namespace).unwrap_or(&Labels::default()))
        })
    };
    term.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
        && (term.namespaces.contains(&pod.namespace) || namespace_selected())
}

impl Subject {
    pub(super) fn term(&self) -> &PodTerm {
        match self {
            Self::Attracting(terms) => &terms[0],
            Self::Matching(term) | Self::Spreading(term, _) | Self::Declaring(term, _) => term,
        }
    }

    /// Whether the subject's selectors pick this pod.
    pub(super) fn selects(&self, state: &ClusterState, pod: &Shape) -> bool {
        match self {
            Self::Attracting(terms) => terms.iter().all(|term| term_matches(state, term, pod)),
            // In kube-scheduler an empty spread selector counts no pod.
            Self::Spreading(PodTerm { selector: Some(it), .. }, _)
                if it.requirements.is_empty() =>
            {
                false
            }
            _ => term_matches(state, self.term(), pod),
        }
    }
}

pub(super) struct Counter {
    pub(super) subject: Arc<Subject>,
    /// The shapes whose rules name the subject. The counter goes with the last of them.
    pub(super) users: FxHashSet<ShapeId>,
    /// `None` until a pod is checked by it.
    pub(super) counts: Option<Counts>,
}

pub(super) struct Counts {
    pub(super) topology: TopologyId,
    /// Only domains that have a pod.
    pub(super) by_domain: FxHashMap<DomainId, u32>,
    pub(super) spread: Option<Levels>,
    /// The nodes of those domains by their count. Kept once a score has asked about many domains.
    pub(super) by_count: OnceLock<BTreeMap<u32, NodeSet>>,
}

/// Follows the emptiest domain in scope without searching for it.
pub(super) struct Levels {
    pub(super) eligible: Arc<EligibleDomains>,
    /// How many domains have each count.
    domains_at: Vec<usize>,
    lowest: u32,
}

impl Levels {
    pub(super) fn new(eligible: Arc<EligibleDomains>) -> Self {
        Self { domains_at: vec![eligible.domains], lowest: 0, eligible }
    }

    pub(super) fn lowest(&self) -> u32 {
        self.lowest
    }

    /// Gives the lowest count if one domain went from `from` up to `to`.
    pub(super) fn lowest_if(&self, from: u32, to: u32) -> u32 {
        let others_at = |level: u32| {
            self.domains_at.get(level as usize).is_some_and(|n| *n > usize::from(level == from))
        };
        (self.lowest..to).find(|level| others_at(*level)).unwrap_or(to)
    }

    fn step(&mut self, from: u32, to: u32) {
        self.domains_at[from as usize] -= 1;
        *slot(&mut self.domains_at, to as usize) += 1;
        if to < self.lowest || self.domains_at[self.lowest as usize] == 0 {
            self.lowest = to;
        }
    }
}

impl Counts {
    pub(super) fn of(&self, domain: DomainId) -> u32 {
        self.by_domain.get(&domain).copied().unwrap_or(0)
    }

    /// Files a domain's nodes under its new count.
    fn refile(&mut self, cx: Context, domain: DomainId, from: u32, to: u32) {
        let Some(by_count) = self.by_count.get_mut() else { return };
        let nodes = cx.topology_by_id(self.topology).domain(domain);
        by_count.entry(from).and_modify(|set| nodes.remove_from(set));
        by_count.retain(|count, set| *count != from || !set.is_clear());
        if to > 0 {
            nodes.add_to(by_count.entry(to).or_insert_with(|| cx.state.no_nodes()));
        }
    }

    /// Finds the domain in which a pod on `node` counts, if it does.
    pub(super) fn home(&self, cx: Context, node: NodeId, terminating: bool) -> Option<DomainId> {
        let left_out = self
            .spread
            .as_ref()
            .is_some_and(|levels| terminating || !levels.eligible.nodes.contains(node.index()));
        cx.topology_by_id(self.topology).domain_of(node).filter(|_| !left_out)
    }
}

impl Counter {
    /// Counts one pod more. Returns whether that could let a waiting pod in.
    pub(super) fn add(&mut self, cx: Context, node: NodeId, terminating: bool) -> bool {
        let Some(counts) = &mut self.counts else { return false };
        let Some(domain) = counts.home(cx, node, terminating) else { return false };
        let count = *counts.by_domain.entry(domain).and_modify(|it| *it += 1).or_insert(1);
        counts.refile(cx, domain, count - 1, count);
        match &mut counts.spread {
            Some(levels) => {
                let before = levels.lowest;
                levels.step(count - 1, count);
                levels.lowest > before
            }
            None => count == 1 && matches!(*self.subject, Subject::Attracting(_)),
        }
    }

    /// Counts one pod less. Returns whether that could let a waiting pod in.
    pub(super) fn subtract(&mut self, cx: Context, node: NodeId, terminating: bool) -> bool {
        let Some(counts) = &mut self.counts else { return false };
        let Some(domain) = counts.home(cx, node, terminating) else { return false };
        let left = counts.of(domain) - 1;
        match left {
            0 => counts.by_domain.remove(&domain),
            _ => counts.by_domain.insert(domain, left),
        };
        counts.refile(cx, domain, left + 1, left);
        if let Some(levels) = &mut counts.spread {
            levels.step(left + 1, left);
        }
        match *self.subject {
            Subject::Attracting(_) => counts.by_domain.is_empty(),
            Subject::Spreading(..) => true,
            Subject::Matching(_) | Subject::Declaring(_, None) => left == 0,
            Subject::Declaring(_, Some(_)) => false,
        }
    }
}
