//! One shape's survey, sorted into the questions that a person would ask in turn.

use std::collections::BTreeMap;

use super::both;
use super::survey::Survey;
use crate::cluster::judge::{Holds, Judge};
use crate::cluster::nodes::NodeIndex;
use crate::cluster::nodes::matching::{CORDON, NAME_FIELD, keeps_out};
use crate::cluster::obstacle::Obstacle;
use crate::cluster::pods::Shape;
use crate::cluster::rank::Ranking;
use crate::cluster::view::FunnelStep;
use crate::cluster::{Cluster, ClusterState, NodeSet, members};
use crate::ids::{ResourceId, ShapeId};
use crate::model::{Name, Operator, Requirement, Taint, kubernetes_name};

/// Keys, or their beginnings, of taints that mark a node as starting, broken or leaving.
/// Tolerating one is never advised.
const TRANSIENT_TAINTS: [&str; 15] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/uninitialized",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/",
    "node.cilium.io/agent-not-ready",
    "ebs.csi.aws.com/agent-not-ready",
    "efs.csi.aws.com/agent-not-ready",
];

/// How alike, from 0 to 1, a label must be to the one asked for to be suggested in its place.
const MIN_LIKENESS: f64 = 0.5;

/// The tests that make a node one that is meant for the pod, whatever runs there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Gate {
    Selector,
    Volumes,
    Taints,
    Health,
    /// The node would be too small even if it were empty.
    Size,
}

impl Gate {
    /// `None` for an obstacle that comes and goes with other pods.
    pub(super) fn of(obstacle: Obstacle) -> Option<Self> {
        use Obstacle::*;
        match obstacle {
            Selector => Some(Self::Selector),
            VolumeAffinity | VolumeZone | VolumeMissing | NoVolumeToBind | NoStorageCapacity => {
                Some(Self::Volumes)
            }
            Taint => Some(Self::Taints),
            Cordon => Some(Self::Health),
            _ => None,
        }
    }
}

/// The untolerated taints that share a key.
pub(super) struct TaintGroup {
    /// Sorted.
    pub(super) taints: Vec<Taint>,
    pub(super) nodes: NodeSet,
    pub(super) transient: bool,
}

/// What the pod requires of one node label.
pub(super) struct Demand {
    pub(super) rule: Requirement,
    pub(super) failing: NodeSet,
    /// When no node meets the rule: the label most like the one asked for, as key and value.
    pub(super) nearest: Option<(Name, Name)>,
}

pub(super) struct Case<'a> {
    pub(super) state: &'a ClusterState,
    pub(super) index: &'a NodeIndex,
    pub(super) ranking: &'a Ranking,
    pub(super) shape: &'a Shape,
    pub(super) judge: Judge<'a>,
    pub(super) survey: Survey,
    pub(super) hide_node_details: bool,
    pub(super) gates: BTreeMap<Gate, NodeSet>,
    pub(super) taints: BTreeMap<Name, TaintGroup>,
    /// From the node selector and the first term of the node affinity.
    pub(super) demands: Vec<Demand>,
    pub(super) too_small: BTreeMap<ResourceId, NodeSet>,
}

impl Cluster {
    pub(super) fn case(&mut self, id: ShapeId, hide_node_details: bool) -> Case<'_> {
        let survey = self.survey(id, Holds::Ignored);
        let Self { state, index, peers, volume_plan, ranking, .. } = self;
        let shape = state.shape(id);
        let demands = demands(state, index, shape, &survey);
        let taints = taint_groups(state, index, shape);

        let mut gates = BTreeMap::<Gate, NodeSet>::new();
        let mut too_small = BTreeMap::new();
        for (obstacle, nodes) in &survey.failing {
            if let Obstacle::Insufficient(resource) = *obstacle {
                let (mut small, amount) = (state.no_nodes(), shape.size.get(resource));
                let lacking = members(nodes)
                    .filter(|node| state.node(*node).allocatable.get(resource) < amount);
                lacking.for_each(|node| small.insert(node.index()));
                gates.entry(Gate::Size).or_default().union_with(&small);
                too_small.insert(resource, small);
            } else if let Some(gate) = Gate::of(*obstacle).filter(|gate| *gate != Gate::Taints) {
                gates.entry(gate).or_default().union_with(nodes);
            }
        }
        for group in taints.values() {
            gates
                .entry(if group.transient { Gate::Health } else { Gate::Taints })
                .or_default()
                .union_with(&group.nodes);
        }
        gates.retain(|_, nodes| !nodes.is_clear());
        let judge = Judge::new(state, index, peers, volume_plan, id, Holds::Ignored);
        Case {
            state,
            index,
            ranking,
            shape,
            judge,
            survey,
            hide_node_details,
            gates,
            taints,
            demands,
            too_small,
        }
    }
}

fn taint_groups(
    state: &ClusterState,
    index: &NodeIndex,
    shape: &Shape,
) -> BTreeMap<Name, TaintGroup> {
    let mut groups = BTreeMap::<Name, TaintGroup>::new();
    for (taint, carriers) in
        index.taints(state).filter(|(taint, _)| keeps_out(taint, &shape.rules.tolerations))
    {
        let group = groups.entry(taint.key.clone()).or_insert_with(|| TaintGroup {
            taints: Vec::new(),
            nodes: state.no_nodes(),
            transient: TRANSIENT_TAINTS.iter().any(|known| taint.key.starts_with(known)),
        });
        group.taints.push(taint.clone());
        carriers.add_to(&mut group.nodes);
    }
    // A cordon brings its own taint, which is no second obstacle.
    if let Some(group) = groups.get_mut(&CORDON.key) {
        group.nodes.difference_with(index.cordoned(state));
    }
    groups.values_mut().for_each(|group| group.taints.sort());
    groups
}

fn demands(
    state: &ClusterState,
    index: &mut NodeIndex,
    shape: &Shape,
    survey: &Survey,
) -> Vec<Demand> {
    if !survey.failing.contains_key(&Obstacle::Selector) {
        return Vec::new();
    }
    let rules = &shape.rules;
    let mut demands = Vec::new();
    let mut add = |index: &mut NodeIndex, rule: Requirement, is_field: bool, excused: &NodeSet| {
        let mut term = crate::model::NodeTerm::default();
        if is_field { &mut term.fields } else { &mut term.labels }.push(rule.clone());
        let (meeting, mut failing) = (index.matching(state, &term), state.all_nodes());
        failing.difference_with(&meeting);
        failing.difference_with(excused);
        let nearest = meeting.is_clear().then(|| nearest_label(state, index, &rule)).flatten();
        demands.push(Demand { rule, failing, nearest });
    };
    for (key, value) in rules.node_selector.iter() {
        let rule =
            Requirement { key: key.clone(), operator: Operator::In, values: vec![value.clone()] };
        add(index, rule, false, &state.no_nodes());
    }
    if let Some(required) = &rules.required_nodes
        && let Some(term) =
            required.terms.iter().find(|term| !term.labels.is_empty() || !term.fields.is_empty())
    {
        let matching = index.selected(state, &Default::default(), Some(required));
        term.labels.iter().for_each(|rule| add(index, rule.clone(), false, &matching));
        term.fields.iter().for_each(|rule| add(index, rule.clone(), true, &matching));
    }
    demands
}

/// The nearest value for the key or, if no node has the key, the nearest key with the value.
fn nearest_label(
    state: &ClusterState,
    index: &mut NodeIndex,
    rule: &Requirement,
) -> Option<(Name, Name)> {
    fn most_like<'a>(
        wanted: &str,
        others: impl Iterator<Item = &'a Name>,
    ) -> Option<(f64, &'a Name)> {
        let wanted = wanted.to_lowercase();
        let scored = others.map(|other| {
            (strsim::normalized_damerau_levenshtein(&wanted, &other.to_lowercase()), other)
        });
        scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1)))
    }
    /// Comparing with every host name of a large cluster would be slow, and of no help.
    const MAX_VALUES: usize = 512;

    let wanted =
        rule.values.first().filter(|_| rule.operator == Operator::In && rule.key != NAME_FIELD)?;
    let topology = index.by_key(state, &rule.key);
    match topology.domain_count() {
        0 => {
            let labels = state.nodes().flat_map(|node| state.node(node).labels.iter());
            let keys: std::collections::BTreeSet<&Name> =
                labels.filter(|(_, value)| *value == wanted).map(|(key, _)| key).collect();
            let (likeness, key) = most_like(&rule.key, keys.into_iter().take(MAX_VALUES))?;
            (likeness >= MIN_LIKENESS).then(|| (key.clone(), wanted.clone()))
        }
        1..=MAX_VALUES => Some((
            rule.key.clone(),
            most_like(wanted, topology.domains().map(|(value, _)| value))?.1.clone(),
        )),
        _ => None,
    }
}

impl Case<'_> {
    /// Those of `nodes` that the obstacle keeps the pod from.
    pub(super) fn failing(&self, obstacle: Obstacle, nodes: &NodeSet) -> NodeSet {
        self.survey.failing.get(&obstacle).map_or_else(NodeSet::new, |failing| both(failing, nodes))
    }

    /// The nodes left after each rule that excludes some.
    pub(super) fn funnel(&self) -> Vec<FunnelStep> {
        let everywhere =
            self.survey.fault.as_ref().map(|_| ("volume claims".to_owned(), &*self.state.present));
        let gates = self.gates.iter().filter_map(|(gate, nodes)| {
            let rule = match gate {
                Gate::Selector => "node selector and affinity",
                Gate::Volumes => "volume placement",
                Gate::Taints => "taints",
                Gate::Health => "cordoned, not ready or leaving",
                Gate::Size => return None,
            };
            Some((rule.to_owned(), nodes))
        });
        let others = self.survey.failing.iter().filter_map(|(obstacle, nodes)| {
            let rule = match *obstacle {
                Obstacle::Insufficient(resource) => {
                    format!("free {}", kubernetes_name(self.state.resources.name(resource)))
                }
                Obstacle::Spread { rule, unlabelled } => {
                    let kind = if unlabelled { "label" } else { "spread over" };
                    format!("{kind} {}", self.shape.rules.spread[rule].topology_key)
                }
                Obstacle::Port => "host ports".to_owned(),
                Obstacle::DiskInUse => "disk conflicts".to_owned(),
                Obstacle::ClaimInUse => "ReadWriteOncePod".to_owned(),
                Obstacle::AttachLimit => "volume attach limit".to_owned(),
                Obstacle::Affinity => "pod affinity".to_owned(),
                Obstacle::AntiAffinity => "pod anti-affinity".to_owned(),
                Obstacle::Repelled => "running pods' anti-affinity".to_owned(),
                _ => return None,
            };
            Some((rule, nodes))
        });
        let mut left = self.state.all_nodes();
        let step = |(rule, failing): (String, &NodeSet)| {
            left.difference_with(failing);
            FunnelStep { rule, nodes_left: left.count_ones(..) as u32 }
        };
        everywhere.into_iter().chain(gates).chain(others).map(step).collect()
    }
}
