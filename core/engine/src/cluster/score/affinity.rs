//! Preferred affinity, to nodes and to pods.

use super::contract::{MAX_SCORE, Score, Strength, by_highest};
use crate::cluster::filter::pod_topology::RuleKind;

pub(super) const NODE_AFFINITY: Score = Score {
    name: "node affinity",
    weight: 2,
    award: |pod, award| {
        for preferred in &pod.shape.rules.preferred_nodes {
            award(preferred.weight.into(), pod.cx.matching(&preferred.term));
        }
    },
    normalise: |scores, _| by_highest(scores),
    strength: Strength::Attracts,
};

/// Running pods' terms that match the newcomer count as its own do.
pub(super) const POD_AFFINITY: Score = Score {
    name: "pod affinity",
    weight: 2,
    award: |pod, award| {
        for rule in &pod.topology {
            let RuleKind::Preference(weight) = rule.kind else { continue };
            for (count, nodes) in rule.nodes_by_count(pod.cx.state) {
                award(weight * i64::from(count), nodes);
            }
        }
    },
    normalise: |scores, _| {
        let lowest = scores.iter().copied().min().unwrap_or(0);
        let range = scores.iter().map(|score| score - lowest).fold(1, i64::max);
        scores.iter_mut().for_each(|score| *score = MAX_SCORE * (*score - lowest) / range);
    },
    strength: Strength::Attracts,
};
