//! What readers see of nodes, and of a pod against them.

use crate::model::{Labels, Name, Resources, Taint, Toleration};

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
    /// All of `steps`, in words.
    pub change: String,
    /// The nodes that take the pod once every step is made. Sorted.
    pub nodes: Vec<Name>,
    pub steps: Vec<Change>,
}

/// One edit to the pod, or to some nodes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Change {
    Tolerate(Toleration),
    /// Selects this value wherever the node selector or the node affinity lists values for the key.
    Select {
        key: Name,
        value: Name,
    },
    /// Removes the key from the node selector and from every term of the required node affinity.
    Unselect {
        key: Name,
    },
    /// Lowers a request. Zero removes it.
    Request {
        resource: Name,
        amount: i64,
    },
    DropHostPorts,
    DropDisks,
    DropClaim(Name),
    DropAffinity,
    DropAntiAffinity,
    DropLabel(Name),
    /// Makes the spread constraints on this topology key `ScheduleAnyway`.
    RelaxSpread(Name),
    /// Gives the node this much more of a resource to hand out.
    FreeRoom {
        node: Name,
        resource: Name,
        amount: i64,
    },
    /// Clears the cordon, and the taint that Kubernetes adds with it.
    Uncordon(Vec<Name>),
    /// The nodes lose the taints with these keys, which mark a node as starting, broken or leaving.
    Heal {
        nodes: Vec<Name>,
        taints: Vec<Name>,
    },
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FunnelStep {
    pub rule: String,
    pub nodes_left: u32,
}
