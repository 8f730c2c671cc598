//! `PreferNoSchedule` taints that the pod does not tolerate.

use super::contract::{MAX_SCORE, Preferences, Score, Strength, by_highest};
use crate::cluster::state::{NodeSet, is_tolerated};
use crate::model::Name;

pub(super) const TAINT_TOLERATION: Score = Score {
    name: "taint toleration",
    weight: 3,
    award,
    normalise: |scores, _| {
        by_highest(scores);
        scores.iter_mut().for_each(|score| *score = MAX_SCORE - *score);
    },
    strength: Strength::Strong,
};

fn award(pod: &mut Preferences, award: &mut dyn FnMut(i64, NodeSet)) {
    // A node has one such taint for each key, and an autoscaler's has another value on every node.
    let mut by_key = std::collections::BTreeMap::<&Name, NodeSet>::new();
    for (taint, carriers) in pod.cx.soft_taints() {
        if !is_tolerated(taint, &pod.shape.rules.tolerations) {
            carriers.add_to(by_key.entry(&taint.key).or_insert_with(|| pod.cx.state.no_nodes()));
        }
    }
    by_key.into_values().for_each(|nodes| award(1, nodes));
}
