//! What readers see of nodes, and of a pod against them.

use std::collections::BTreeSet;

use super::ClusterState;
use crate::ids::NodeId;
use crate::model::{Labels, Name, Resources, Taint, TaintEffect};

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NodeView {
    pub name: Name,
    pub uid: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub allocatable: Resources,
    /// By every pod on the node, other schedulers' too.
    pub used: Resources,
    pub pods: u32,
    pub held: bool,
    /// For whom, as `NAMESPACE/POD` or `gang NAME`. Sorted.
    pub held_for: Vec<String>,
    /// Those that it reaches, sorted by class.
    pub devices: Vec<DeviceCount>,
}

/// A device counts in each class that selects it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct DeviceCount {
    pub class: Name,
    pub total: u32,
    /// Held by a claim, whole or in part.
    pub allocated: u32,
    /// Neither allocated, tainted nor short of counters.
    pub free: u32,
}

impl NodeView {
    /// Whether a taint keeps pods off because the node is not ready, is starting or is leaving.
    pub fn is_unreachable(&self) -> bool {
        let barring = self.taints.iter().filter(|it| it.effect != TaintEffect::PreferNoSchedule);
        let is_cordon = |it: &Taint| self.cordoned && it.key == "node.kubernetes.io/unschedulable";
        barring.filter(|it| !is_cordon(it)).any(super::is_transient)
    }
}

impl ClusterState {
    pub(crate) fn node_view(&self, id: NodeId) -> NodeView {
        let (node, load) = (self.node(id), self.node_info(id));
        NodeView {
            name: node.name.clone(),
            uid: node.uid.as_str().into(),
            labels: node.labels.clone(),
            taints: node.taints.clone(),
            cordoned: node.cordoned,
            allocatable: self.resources.named(node.allocatable.iter()),
            used: self.resources.named(load.used.iter()),
            pods: load.pods.len() as u32,
            held: load.holds.is_some(),
            ..NodeView::default()
        }
    }
}

/// One pod checked against the nodes, ignoring quota, gangs, holds and other pending pods.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NodeReport {
    pub total_nodes: u32,
    /// Sorted.
    pub feasible_nodes: Vec<Name>,
    /// The best few of those, best first.
    pub best_nodes: Vec<NodeScore>,
    /// kube-scheduler's tally. Empty if a node fits.
    pub summary: String,
    pub diagnosis: String,
    /// Those that open a node to it, whoever else waits.
    pub remedies: Vec<Remedy>,
    pub funnel: Vec<FunnelStep>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Remedy {
    /// Its steps, in words.
    pub change: String,
    /// Who can make them.
    pub who: BTreeSet<Actor>,
    /// The nodes that take the pod once every step is made, or that its gang gets. Sorted.
    pub nodes: Vec<Name>,
    /// The running pods that a step ends, each as `namespace/name`.
    pub pods: Vec<String>,
}

impl Remedy {
    pub(crate) fn new(
        steps: impl Iterator<Item = String>,
        who: BTreeSet<Actor>,
        nodes: Vec<Name>,
    ) -> Self {
        Self { change: Vec::from_iter(steps).join(", and "), who, nodes, pods: Vec::new() }
    }

    /// As in `the job's owner and a queue administrator`.
    pub fn who_in_words(&self) -> String {
        super::words::list(self.who.iter().map(|actor| match actor {
            Actor::Owner => "the job's owner",
            Actor::OwnersOfRunningPods => "the owners of the running pods",
            Actor::QueueAdministrator => "a queue administrator",
            Actor::ClusterAdministrator => "a cluster administrator",
        }))
    }
}

/// Who can make one step of a remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Actor {
    Owner,
    OwnersOfRunningPods,
    /// Keeps the queue file, and namespaces' quotas.
    QueueAdministrator,
    /// Keeps the nodes, and may run `berth front`.
    ClusterAdministrator,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FunnelStep {
    pub rule: String,
    pub nodes_left: u32,
}

/// Why a node ranks where it does.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NodeScore {
    pub node: Name,
    /// Each score's points, already weighed.
    pub parts: Vec<(&'static str, i64)>,
    /// Where accelerators are packed, how many more the pod would strand there.
    pub stranded: Option<f64>,
}
