//! How many copies of a pod a spread constraint lets in, worked out without placing any.

use super::counter::Levels;
use super::rules::{PeerRules, Role, Rule};
use crate::cluster::nodes::DomainId;
use crate::cluster::pods::Shape;
use crate::cluster::{ClusterState, slot};
use crate::ids::NodeId;

/// A required spread constraint that counts the pod itself, and the room found in its domains.
pub(in crate::cluster) struct Levelling<'a> {
    rule: Rule<'a>,
    levels: &'a Levels,
    max_skew: u64,
    min_domains: usize,
    /// By domain, up to `enough`.
    room: Vec<u32>,
    enough: u32,
    domains_with_enough: usize,
}

impl<'a> PeerRules<'a> {
    /// Takes out one such constraint, if any is left.
    pub(in crate::cluster) fn take_own_spread(
        &mut self,
        state: &ClusterState,
        shape: &Shape,
        enough: u32,
    ) -> Option<Levelling<'a>> {
        let own = |(position, rule): (usize, &Rule<'a>)| match (rule.role, &rule.counts.spread) {
            (Role::Spread { slack, min_domains, .. }, Some(levels))
                if rule.counter.subject.selects(state, shape) =>
            {
                Some((position, levels, (slack + 1).max(0) as u64, min_domains))
            }
            _ => None,
        };
        let (position, levels, max_skew, min_domains) =
            self.required.iter().enumerate().find_map(own)?;
        Some(Levelling {
            rule: self.required.remove(position),
            levels,
            max_skew,
            min_domains,
            room: Vec::new(),
            enough,
            domains_with_enough: 0,
        })
    }
}

impl Levelling<'_> {
    /// Whether more room on this node could change the count.
    pub(in crate::cluster) fn wants(&self, node: NodeId) -> bool {
        self.domain_of(node).is_some_and(|domain| self.room_in(domain) < self.enough)
    }

    pub(in crate::cluster) fn is_satisfied(&self) -> bool {
        self.domains_with_enough == self.levels.reach.domains
    }

    /// A pod that holds room counts on its own node alone, which no sum over domains can show.
    pub(in crate::cluster) fn counts_holders(&self, state: &ClusterState, node: NodeId) -> bool {
        state.hold_count > 0 && self.rule.held_count(state, node, state.holds_on(node)) > 0
    }

    /// For a node that it [wants](Self::wants).
    pub(in crate::cluster) fn add_room(&mut self, node: NodeId, copies: u32) {
        let Some(domain) = self.domain_of(node) else { return };
        let room = slot(&mut self.room, domain as usize);
        *room = room.saturating_add(copies).min(self.enough);
        self.domains_with_enough += usize::from(*room == self.enough);
    }

    /// In whatever order copies are placed, the domain that ends lowest is full, and each of the
    /// others is full or the whole skew above it.
    pub(in crate::cluster) fn copies(&self) -> u32 {
        let reach = &self.levels.reach;
        let domains = || reach.domain_ids.ones().map(|domain| domain as DomainId);
        let count = |domain| u64::from(self.rule.counts.of(domain));
        let when_full = domains().map(|domain| count(domain) + u64::from(self.room_in(domain)));
        let lowest = when_full.min().filter(|_| reach.domains >= self.min_domains).unwrap_or(0);
        let taken = |domain| {
            (lowest + self.max_skew).saturating_sub(count(domain)).min(self.room_in(domain).into())
        };
        domains().map(taken).sum::<u64>().min(self.enough.into()) as u32
    }

    fn domain_of(&self, node: NodeId) -> Option<DomainId> {
        let is_in_scope = self.levels.reach.nodes.contains(node.index());
        self.rule.topology.domain_of(node).filter(|_| is_in_scope)
    }

    fn room_in(&self, domain: DomainId) -> u32 {
        self.room.get(domain as usize).copied().unwrap_or(0)
    }
}
