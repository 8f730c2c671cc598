//! Where a pod may run.

use std::collections::BTreeMap;

use berth_engine::model::*;

use super::labels::{selects, tolerates};
use super::{Node, World};

impl World {
    pub(super) fn filter<'a>(&self, pod: &Profile, mut nodes: Vec<&'a Node>) -> Vec<&'a Node> {
        nodes.retain(|node| {
            self.passes_alone(pod, node) && self.has_ports(pod, node) && self.has_volumes(pod, node)
        });
        self.keep_spread(pod, &mut nodes);
        self.keep_near(pod, &mut nodes);
        self.keep_apart(pod, &mut nodes);
        nodes
    }

    /// By the node's own properties and its free resources.
    pub(super) fn passes_alone(&self, pod: &Profile, node: &Node) -> bool {
        let rules = &*pod.rules;
        let cordon = Taint {
            key: "node.kubernetes.io/unschedulable".into(),
            value: Name::default(),
            effect: TaintEffect::NoSchedule,
        };
        (!node.cordoned || tolerates(rules, &cordon))
            && node.is_selected_by(rules)
            && node.is_tolerated_by(rules)
            && rules.node_features.iter().all(|it| node.features.contains(it))
            && self.has_room(pod, node)
    }

    fn has_room(&self, pod: &Profile, node: &Node) -> bool {
        pod.request.iter().all(|(resource, amount)| {
            amount == 0
                || self.used(node, resource) + amount <= node.allocatable.get(resource).unwrap_or(0)
        })
    }

    fn has_ports(&self, pod: &Profile, node: &Node) -> bool {
        pod.rules.ports.iter().all(|ours| {
            self.pods_on(node).flat_map(|other| &other.rules.ports).all(|theirs| {
                let any_address = [ours, theirs].iter().any(|port| port.ip == "0.0.0.0");
                ours.port != theirs.port
                    || ours.protocol != theirs.protocol
                    || (ours.ip != theirs.ip && !any_address)
            })
        })
    }

    pub(super) fn spreads_over(&self, pod: &Profile, rule: &Spread, node: &Node) -> bool {
        let mut same_kind = pod.rules.spread.iter().filter(|it| it.preferred == rule.preferred);
        same_kind.all(|other| node.labels.get(&other.topology_key).is_some())
            && (rule.ignore_node_affinity || node.is_selected_by(&pod.rules))
            && (!rule.honor_taints || node.is_tolerated_by(&pod.rules))
    }

    /// The matching pods in each domain that the constraint counts.
    pub(super) fn spread_counts(&self, pod: &Profile, rule: &Spread) -> BTreeMap<Name, i64> {
        let domain = |node: &Node| node.labels.get(&rule.topology_key).unwrap().clone();
        let nodes = self.nodes.values().filter(|node| self.spreads_over(pod, rule, node));
        let mut counts: BTreeMap<Name, i64> = nodes.map(|node| (domain(node), 0)).collect();
        let selector = rule.selector.as_ref().filter(|it| !it.requirements.is_empty());
        for (other, node) in self.running() {
            if !other.terminating
                && other.profile.namespace == pod.namespace
                && selector.is_some_and(|selector| selects(selector, &other.profile.labels))
                && self.spreads_over(pod, rule, node)
            {
                *counts.get_mut(&domain(node)).unwrap() += 1;
            }
        }
        counts
    }

    fn keep_spread(&self, pod: &Profile, nodes: &mut Vec<&Node>) {
        for rule in pod.rules.spread.iter().filter(|rule| !rule.preferred) {
            let counts = self.spread_counts(pod, rule);
            let enough_domains = counts.len() >= rule.min_domains as usize;
            let fewest = counts.values().copied().min().filter(|_| enough_domains).unwrap_or(0);
            let itself = rule.selector.as_ref().is_some_and(|it| selects(it, &pod.labels));
            nodes.retain(|node| {
                let count = node.labels.get(&rule.topology_key).and_then(|it| counts.get(it));
                count.is_some_and(|n| n + i64::from(itself) - fewest <= rule.max_skew.into())
            });
        }
    }

    fn keep_near(&self, pod: &Profile, nodes: &mut Vec<&Node>) {
        let terms = &pod.rules.affinity;
        let attracts =
            |other: &Profile| terms.iter().all(|term| self.own_term_selects(term, other));
        let labelled = |node: &Node| terms.iter().any(|term| node.shares(&term.topology_key, node));
        let hosts: Vec<&Node> = (self.running())
            .filter(|(other, node)| labelled(node) && attracts(&other.profile))
            .map(|(_, node)| node)
            .collect();
        let starts_a_group = hosts.is_empty() && attracts(pod);
        nodes.retain(|node| {
            terms.iter().map(|term| &term.topology_key).all(|key| match starts_a_group {
                true => node.labels.get(key).is_some(),
                false => hosts.iter().any(|host| node.shares(key, host)),
            })
        });
    }

    fn keep_apart(&self, pod: &Profile, nodes: &mut Vec<&Node>) {
        for (other, host) in self.running() {
            let ours = pod.rules.anti_affinity.iter();
            let ours = ours.filter(|term| self.own_term_selects(term, &other.profile));
            let theirs = other.profile.rules.anti_affinity.iter();
            for term in ours.chain(theirs.filter(|term| self.term_selects(term, pod))) {
                nodes.retain(|node| !node.shares(&term.topology_key, host));
            }
        }
    }
}
