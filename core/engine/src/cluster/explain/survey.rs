//! Every rule on every node, and kube-scheduler's tally of the result.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::case::Case;
use crate::cluster::judge::Holds;
use crate::cluster::nodes::matching::{CORDON, NAME_FIELD, tolerated};
use crate::cluster::obstacle::Obstacle;
use crate::cluster::storage::ClaimFault;
use crate::cluster::{Cluster, ClusterState, NodeSet, members};
use crate::ids::{NodeId, ResourceId, ShapeId};
use crate::model::{Name, NodeTerm, Operator, Rules, kubernetes_name};

pub(super) struct Survey {
    /// The nodes that each obstacle keeps the pod from. No set is empty.
    pub(super) failing: BTreeMap<Obstacle, NodeSet>,
    pub(super) fault: Option<ClaimFault>,
    pub(super) feasible: NodeSet,
}

impl Cluster {
    /// As a survey would find them, without asking why the others fail.
    pub(super) fn feasible(&mut self, id: ShapeId) -> NodeSet {
        let mut nodes = self.all_nodes();
        self.indexed_obstacles(id).values().for_each(|failing| nodes.difference_with(failing));
        let judge = self.judge(id, Holds::Ignored);
        if judge.volumes.is_some_and(|plan| plan.fault.is_some()) {
            nodes.clear();
        }
        let passes = |node: &NodeId| judge.is_plain() || judge.passes_the_rest(*node);
        members(&nodes).filter(passes).map(NodeId::index).collect()
    }

    /// Those that are found for all nodes at once.
    fn indexed_obstacles(&mut self, id: ShapeId) -> BTreeMap<Obstacle, NodeSet> {
        let Self { state, index, ranking, .. } = self;
        let shape = state.shape(id);
        let rules = &shape.rules;
        let mut unselected = state.all_nodes();
        unselected.difference_with(&index.selected(
            state,
            &rules.node_selector,
            rules.required_nodes.as_ref(),
        ));
        let mut failing = BTreeMap::from([
            (Obstacle::Taint, index.tainted(state, &rules.tolerations)),
            (Obstacle::Selector, unselected),
        ]);
        if !tolerated(&rules.tolerations, &CORDON) {
            failing.insert(Obstacle::Cordon, index.cordoned(state).clone());
        }
        ranking.prepare(state, &shape.size);
        for (resource, amount) in shape.size.iter() {
            let words = ranking.free(resource).chunks(usize::BITS as usize);
            let words = words.map(|block| {
                block.iter().rev().fold(0, |word, free| word << 1 | usize::from(*free < amount))
            });
            let mut short = NodeSet::with_capacity_and_blocks(state.present.len(), words);
            short.intersect_with(&state.present);
            failing.insert(Obstacle::Insufficient(resource), short);
        }
        failing
    }

    pub(super) fn survey(&mut self, id: ShapeId, holds: Holds) -> Survey {
        let mut failing = self.indexed_obstacles(id);
        let judge = self.judge(id, holds);
        let state = judge.state;
        for node in state.nodes().take_while(|_| !judge.is_plain()) {
            _ = judge.check_the_rest(node, &mut |obstacle| {
                failing.entry(obstacle).or_insert_with(|| state.no_nodes()).insert(node.index());
                ControlFlow::Continue(())
            });
        }
        failing.retain(|_, nodes| !nodes.is_clear());
        let fault = judge.volumes.and_then(|plan| plan.fault.clone());
        let mut feasible = if fault.is_some() { state.no_nodes() } else { state.all_nodes() };
        failing.values().for_each(|nodes| feasible.difference_with(nodes));
        Survey { failing, fault, feasible }
    }
}

impl Case<'_> {
    /// kube-scheduler's text, which counts each node under the first filter that it fails.
    pub(super) fn tally(&self, survey: &Survey) -> String {
        let total = self.state.present.count_ones(..);
        if total == 0 {
            return "no nodes available to schedule pods".to_owned();
        }
        let named = named_nodes(&self.shape.rules);
        let reasons = match &survey.fault {
            _ if named.as_ref().is_some_and(Vec::is_empty) => {
                "pod affinity terms conflict".to_owned()
            }
            Some(fault) => fault.to_string(),
            None => self.count_reasons(survey, named).join(", "),
        };
        format!("0/{total} nodes are available: {reasons}.")
    }

    fn count_reasons(&self, survey: &Survey, named: Option<Vec<&Name>>) -> Vec<String> {
        let mut counts = BTreeMap::<String, usize>::new();
        let mut left = self.state.all_nodes();
        if let Some(names) = named {
            let tried: NodeSet = names
                .iter()
                .filter_map(|name| {
                    self.index.named(self.state, name).filter(|node| self.state.is_present(*node))
                })
                .map(NodeId::index)
                .collect();
            counts.insert(
                "node(s) didn't satisfy plugin(s) [NodeAffinity]".to_owned(),
                left.difference_count(&tried),
            );
            left.intersect_with(&tried);
        }
        let failing: Vec<_> = survey.failing.iter().collect();
        for filter in failing.chunk_by(|a, b| reported_together(*a.0, *b.0)) {
            for (obstacle, nodes) in filter {
                *counts.entry(reason(self.state, **obstacle)).or_default() +=
                    left.intersection_count(nodes);
            }
            filter.iter().for_each(|(_, nodes)| left.difference_with(nodes));
        }
        let counted = counts.into_iter().filter(|(_, count)| *count > 0);
        let mut reasons: Vec<String> =
            counted.map(|(reason, count)| format!("{count} {reason}")).collect();
        reasons.sort();
        reasons
    }
}

/// The only nodes that kube-scheduler tries, when every term of the node affinity names some.
fn named_nodes(rules: &Rules) -> Option<Vec<&Name>> {
    fn named_by(term: &NodeTerm) -> Option<Vec<&Name>> {
        let lists = || {
            term.fields
                .iter()
                .filter(|rule| rule.key == NAME_FIELD && rule.operator == Operator::In)
        };
        Some(
            lists()
                .next()?
                .values
                .iter()
                .filter(|name| lists().all(|rule| rule.values.contains(name)))
                .collect(),
        )
    }
    let terms = &rules.required_nodes.as_ref().filter(|required| !required.terms.is_empty())?.terms;
    Some(terms.iter().map(named_by).collect::<Option<Vec<_>>>()?.concat())
}

/// Whether one filter gives both reasons for a node, and does not stop at the first.
fn reported_together(a: Obstacle, b: Obstacle) -> bool {
    use Obstacle::{
        Insufficient, NoStorageCapacity, NoVolumeToBind, VolumeAffinity, VolumeMissing,
    };
    let binding = |obstacle| {
        matches!(obstacle, VolumeAffinity | NoVolumeToBind | NoStorageCapacity | VolumeMissing)
    };
    matches!((a, b), (Insufficient(_), Insufficient(_))) || binding(a) && binding(b)
}

fn reason(state: &ClusterState, obstacle: Obstacle) -> String {
    let text = match obstacle {
        Obstacle::Cordon => "node(s) were unschedulable",
        Obstacle::Taint => "node(s) had untolerated taint(s)",
        Obstacle::Selector => "node(s) didn't match Pod's node affinity/selector",
        Obstacle::Port => "node(s) didn't have free ports for the requested pod ports",
        Obstacle::Insufficient(ResourceId::PODS) => "Too many pods",
        Obstacle::Insufficient(resource) => {
            return format!("Insufficient {}", kubernetes_name(state.resources.name(resource)));
        }
        Obstacle::DiskInUse => "node(s) had no available disk",
        Obstacle::ClaimInUse => {
            "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
        }
        Obstacle::AttachLimit => "node(s) exceed max volume count",
        Obstacle::VolumeAffinity => "node(s) didn't match PersistentVolume's node affinity",
        Obstacle::NoVolumeToBind => "node(s) didn't find available persistent volumes to bind",
        Obstacle::NoStorageCapacity => "node(s) did not have enough free storage",
        Obstacle::VolumeMissing => {
            "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
        }
        Obstacle::VolumeZone => "node(s) had no available volume zone",
        Obstacle::Spread { unlabelled: false, .. } => {
            "node(s) didn't match pod topology spread constraints"
        }
        Obstacle::Spread { unlabelled: true, .. } => {
            "node(s) didn't match pod topology spread constraints (missing required label)"
        }
        Obstacle::Affinity => "node(s) didn't match pod affinity rules",
        Obstacle::AntiAffinity => "node(s) didn't match pod anti-affinity rules",
        Obstacle::Repelled => "node(s) didn't satisfy existing pods anti-affinity rules",
    };
    text.to_owned()
}
