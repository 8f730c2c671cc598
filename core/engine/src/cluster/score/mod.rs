//! The preferences, and the one list that names them.

mod stranding;

use std::collections::BTreeMap;

pub(crate) use stranding::Stranding;

use crate::cluster::filter::Filters;
use crate::cluster::index::Context;
use crate::cluster::state::{NodeSet, is_tolerated};
use crate::ids::ShapeId;
use crate::model::TaintEffect;

/// Outweighs any preferred term, whose weight is at most 100, as it does in kube-scheduler.
const SOFT_TAINT_POINTS: i64 = -300;
/// What each matching pod in a domain costs under `ScheduleAnyway`: half of the heaviest preferred term.
const SOFT_SPREAD_POINTS: i64 = -50;
/// Puts a node without the topology label behind every node that has it.
const UNLABELLED_POINTS: i64 = -(1 << 40);

/// Gives points to sets of nodes.
type Score = fn(Context, &mut Filters, ShapeId, &mut Vec<(i64, NodeSet)>);

const SCORES: [Score; 3] = [node_affinity, soft_taints, pod_topology];

fn node_affinity(cx: Context, _: &mut Filters, shape: ShapeId, awards: &mut Vec<(i64, NodeSet)>) {
    for preferred in &cx.state.shape(shape).rules.preferred_nodes {
        awards.push((preferred.weight.into(), cx.matching(&preferred.term)));
    }
}

fn soft_taints(cx: Context, _: &mut Filters, shape: ShapeId, awards: &mut Vec<(i64, NodeSet)>) {
    let tolerations = &cx.state.shape(shape).rules.tolerations;
    for (taint, carriers) in cx.taints() {
        if taint.effect == TaintEffect::PreferNoSchedule && !is_tolerated(taint, tolerations) {
            let mut nodes = cx.state.no_nodes();
            carriers.add_to(&mut nodes);
            awards.push((SOFT_TAINT_POINTS, nodes));
        }
    }
}

fn pod_topology(cx: Context, it: &mut Filters, shape: ShapeId, awards: &mut Vec<(i64, NodeSet)>) {
    for rule in it.pod_topology.preferences(cx, shape) {
        let (weight, scope) = (rule.weight().unwrap_or(SOFT_SPREAD_POINTS), rule.scope());
        for (count, mut nodes) in rule.nodes_by_count(cx.state) {
            scope.into_iter().for_each(|scope| nodes.intersect_with(scope));
            awards.push((weight.saturating_mul(count.into()), nodes));
        }
        awards.extend(scope.map(|scope| (UNLABELLED_POINTS, cx.state.nodes_outside(scope))));
    }
}

/// Divides the nodes by their points, most first. Empty if the pod prefers none.
pub(crate) fn tiers(cx: Context, filters: &mut Filters, shape: ShapeId) -> Vec<NodeSet> {
    let mut awards = Vec::new();
    SCORES.iter().for_each(|score| score(cx, filters, shape, &mut awards));
    if awards.is_empty() {
        return Vec::new();
    }
    let mut tiers = BTreeMap::from([(0, cx.state.all_nodes())]);
    for (award, awarded) in awards {
        for (points, mut others) in std::mem::take(&mut tiers) {
            let winners = &others & &awarded;
            others.difference_with(&awarded);
            for (points, nodes) in [(points, others), (points + award, winners)] {
                if !nodes.is_clear() {
                    tiers.entry(points).or_default().union_with(&nodes);
                }
            }
        }
    }
    tiers.into_values().rev().collect()
}
