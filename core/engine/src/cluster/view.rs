//! What readers see of nodes, and of a pod against them.

use crate::model::{Labels, Name, Resources, Taint};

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
}

/// One pod judged against the nodes, ignoring quota, gangs, holds and other pending pods.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NodeReport {
    pub total_nodes: u32,
    /// Sorted.
    pub feasible_nodes: Vec<Name>,
    /// kube-scheduler's tally. Empty if a node fits.
    pub summary: String,
    pub diagnosis: String,
    pub remedies: Vec<Remedy>,
    pub funnel: Vec<FunnelStep>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Remedy {
    pub change: String,
    /// Sorted.
    pub nodes: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FunnelStep {
    pub rule: String,
    pub nodes_left: u32,
}
