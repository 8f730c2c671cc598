//! How many copies of a pod its own spread or anti-affinity lets in, worked out without placing any.

use fixedbitset::FixedBitSet;

use super::counter::Levels;
use super::rules::{Rule, RuleKind, TopologyCheck};
use crate::cluster::framework::{CopyCounter, CopyLimit};
use crate::cluster::index::{Context, DomainId, Topology};
use crate::cluster::state::ClusterState;
use crate::ids::{NodeId, slot};
use crate::model::PodTerm;

impl<'a> TopologyCheck<'a> {
    /// Counts by the one rule that selects the pod itself, if no more than one does.
    pub(super) fn copy_limit(&mut self, cx: Context<'a>, enough: u32) -> CopyLimit<'a> {
        let (shape, state) = (self.shape, cx.state);
        let is_own = |term: &&PodTerm| term.selector.iter().any(|it| it.matches(&shape.labels));
        let apart: Vec<_> = shape.rules.anti_affinity.iter().filter(is_own).collect();
        let own_spread =
            |(position, rule): (usize, &Rule<'a>)| match (rule.kind, &rule.counts.spread) {
                (RuleKind::Spread { slack, min_domains, .. }, Some(levels))
                    if rule.counter.subject.selects(state, shape) =>
                {
                    Some((position, levels, (slack + 1).max(0) as u64, min_domains))
                }
                _ => None,
            };
        let spread: Vec<_> = self.required.iter().enumerate().filter_map(own_spread).collect();
        match (&apart[..], &spread[..]) {
            _ if shape.rules.affinity.iter().any(|term| is_own(&term)) => CopyLimit::Unknown,
            ([], []) => CopyLimit::None,
            ([term], []) if term.namespaces.contains(&shape.namespace) => {
                let (topology, taken) = (cx.topology(&term.topology_key), FixedBitSet::new());
                CopyLimit::AcrossNodes(Box::new(OnePerDomain {
                    topology,
                    taken,
                    copies: 0,
                    enough,
                }))
            }
            ([], &[(position, levels, max_skew, min_domains)]) => {
                CopyLimit::AcrossNodes(Box::new(SpreadCapacity {
                    state,
                    rule: self.required.remove(position),
                    levels,
                    max_skew,
                    min_domains,
                    room: Vec::new(),
                    enough,
                    domains_with_enough: 0,
                }))
            }
            _ => CopyLimit::Unknown,
        }
    }
}

/// A pod that keeps away from its own kind. Nodes without the label take any number.
struct OnePerDomain<'a> {
    topology: &'a Topology,
    taken: FixedBitSet,
    copies: u32,
    enough: u32,
}

impl CopyCounter for OnePerDomain<'_> {
    fn is_done(&self) -> bool {
        self.copies >= self.enough
    }

    fn wants(&self, node: NodeId) -> bool {
        self.topology.domain_of(node).is_none_or(|domain| !self.taken.contains(domain as usize))
    }

    fn add(&mut self, node: NodeId, copies: u32) -> Option<()> {
        let domain = self.topology.domain_of(node);
        domain.into_iter().for_each(|domain| self.taken.grow_and_insert(domain as usize));
        self.copies = self.copies.saturating_add(if domain.is_some() { 1 } else { copies });
        Some(())
    }

    fn copies(&self) -> u32 {
        self.copies
    }
}

/// A required spread constraint that counts the pod itself, and the room found in its domains.
struct SpreadCapacity<'a> {
    state: &'a ClusterState,
    rule: Rule<'a>,
    levels: &'a Levels,
    max_skew: u64,
    min_domains: usize,
    /// By domain, up to `enough`.
    room: Vec<u32>,
    enough: u32,
    domains_with_enough: usize,
}

impl CopyCounter for SpreadCapacity<'_> {
    fn is_done(&self) -> bool {
        self.domains_with_enough == self.levels.eligible.domains
    }

    fn wants(&self, node: NodeId) -> bool {
        self.domain_of(node).is_some_and(|domain| self.room_in(domain) < self.enough)
    }

    fn add(&mut self, node: NodeId, copies: u32) -> Option<()> {
        let (state, domain) = (self.state, self.domain_of(node)?);
        let room = slot(&mut self.room, domain as usize);
        *room = room.saturating_add(copies).min(self.enough);
        self.domains_with_enough += usize::from(*room == self.enough);
        // A pod that holds room counts on its own node alone, which no sum over domains can show.
        (state.hold_count == 0 || self.rule.held_count(state, node, state.holds_on(node)) == 0)
            .then_some(())
    }

    /// In whatever order copies are placed, the domain that ends lowest is full, and each of the
    /// others is full or the whole skew above it.
    fn copies(&self) -> u32 {
        let eligible = &self.levels.eligible;
        let domains = || eligible.domain_ids.ones().map(|domain| domain as DomainId);
        let count = |domain| u64::from(self.rule.counts.of(domain));
        let when_full = domains().map(|domain| count(domain) + u64::from(self.room_in(domain)));
        let lowest = when_full.min().filter(|_| eligible.domains >= self.min_domains).unwrap_or(0);
        let taken = |domain| {
            (lowest + self.max_skew).saturating_sub(count(domain)).min(self.room_in(domain).into())
        };
        domains().map(taken).sum::<u64>().min(self.enough.into()) as u32
    }
}

impl SpreadCapacity<'_> {
    fn domain_of(&self, node: NodeId) -> Option<DomainId> {
        let is_in_scope = self.levels.eligible.nodes.contains(node.index());
        self.rule.topology.domain_of(node).filter(|_| is_in_scope)
    }

    fn room_in(&self, domain: DomainId) -> u32 {
        self.room.get(domain as usize).copied().unwrap_or(0)
    }
}
