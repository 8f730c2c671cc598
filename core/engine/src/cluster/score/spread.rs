//! Topology spread that is only preferred: `ScheduleAnyway`, and the default for replicas.

use super::contract::{MAX_SCORE, Preferences, Score, Strength};
use crate::cluster::filter::pod_topology::{HOSTNAME, Rule, RuleKind};
use crate::cluster::state::{NodeSet, Shape};

pub(super) const TOPOLOGY_SPREAD: Score =
    Score { name: "topology spread", weight: 2, award, normalise, strength: Strength::Strong };

/// Raw scores are fractions until they are summed.
const ONE: i64 = 1 << 16;
/// Marks a node that lacks a label which the pod's own constraints need.
const IGNORED: i64 = -(1 << 52);

fn award(pod: &mut Preferences, award: &mut dyn FnMut(i64, NodeSet)) {
    let (rules, state) = (std::mem::take(&mut pod.topology), pod.cx.state);
    for rule in &rules {
        let (RuleKind::SoftSpread { max_skew, is_default }, Some(scope)) =
            (rule.kind, rule.scope())
        else {
            continue;
        };
        let by_count = rule.nodes_by_count(state);
        if is_default && pod.uses_accelerators {
            // Two nodes keep a service up. More would only scatter the accelerators.
            let is_on_one_node = rule.key() == HOSTNAME && rule.occupied_domains() == 1;
            by_count.into_values().filter(|_| is_on_one_node).for_each(|nodes| award(ONE, nodes));
            continue;
        }
        let roomy = pod.roomy();
        // A topology of many domains weighs more, or its low counts would be drowned out.
        let weight = (domains(rule, roomy, scope, is_default) as f64 + 2.0).ln() * ONE as f64;
        for (count, nodes) in by_count {
            award((f64::from(count) * weight) as i64, nodes);
        }
        if !is_default && !roomy.is_subset(scope) {
            award(IGNORED, state.nodes_outside(scope));
        }
        award((i64::from(max_skew) - 1) * ONE, scope.clone());
    }
    pod.topology = rules;
}

/// Counts the domains that have room. By default, the nodes without the label are one more.
fn domains(rule: &Rule, roomy: &NodeSet, scope: &NodeSet, is_default: bool) -> usize {
    if rule.key() == HOSTNAME {
        return if is_default { roomy.count_ones(..) } else { roomy.intersection_count(scope) };
    }
    let unlabelled = usize::from(is_default && !roomy.is_subset(scope));
    rule.topology.domains_among(&crate::cluster::state::both(roomy, scope)) + unlabelled
}

fn normalise(scores: &mut [i64], _: &Shape) {
    let counted =
        scores.iter().filter(|score| **score > IGNORED / 2).map(|it| (it + ONE / 2) / ONE);
    let (lowest, highest) = (counted.clone().min().unwrap_or(0), counted.max().unwrap_or(0));
    for score in scores {
        *score = match highest {
            _ if *score <= IGNORED / 2 => 0,
            0 => MAX_SCORE,
            _ => MAX_SCORE * (highest + lowest - (*score + ONE / 2) / ONE) / highest,
        };
    }
}
