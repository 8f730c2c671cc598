//! The contract that every filter keeps. No method has a default, so a missing part does not compile.
//!
//! A filter that reads only the node implements [`NodeFilter`], and gets the rest for nothing: its
//! answer is cached, a change to a node wakes its pods, and it admits any number of copies. Any other
//! implements [`Filter`] and [`Check`]. Both put their reasons into words through [`Explain`].

mod explain;
mod remedy;
pub(crate) mod words;

use std::hash::Hash;
use std::sync::Arc;

pub(crate) use explain::*;
pub(crate) use remedy::*;

use crate::cluster::index::Context;
use crate::cluster::sleepers::{Sleepers, Topic};
use crate::cluster::state::{Node, NodeSet, Shape};
use crate::ids::{NodeId, PodId, ShapeId};
use crate::model::{Assignment, Name, Profile, Rules, SharedObject};

/// One rule about where a pod may run, with whatever it must remember of the cluster.
pub(crate) trait Filter: Default {
    type Check<'a>: Check<'a> + Explain
    where
        Self: 'a;

    /// Returns the part of the rule that the node alone decides, or `()`.
    fn node_rule(rules: &Rules) -> impl NodeRule;

    fn coupling(rules: &Rules) -> Coupling<'_>;

    /// Rewrites the rules by which a pod's shape is found, so that pods which name different objects
    /// but ask for the same thing share one. [`Sleepers::rekey`] has it done again.
    fn generalise(&self, profile: &Profile, rules: &mut Arc<Rules>);

    /// Copies the filter for a snapshot, cheaply. What can be derived again is left out.
    fn fork(&self) -> Self;

    /// Follows a change, and tells `sleepers` whom it could help.
    fn observe(&mut self, cx: Context, event: ClusterEvent, sleepers: &mut Sleepers);

    /// Keeps the object if it is of a kind that the filter reads. Returns whether anything changed.
    fn store(&mut self, cx: Context, object: &SharedObject, sleepers: &mut Sleepers) -> bool;

    /// Works out what checking this shape takes. `None` if the rule does not bear on it.
    fn prepare<'a>(&'a mut self, cx: Context<'a>, shape: ShapeId) -> Option<Self::Check<'a>>;

    /// Chooses what the pod takes on the node, besides resources.
    fn assign(&mut self, cx: Context, pod: PodId, node: NodeId, assignment: &mut Assignment);
}

/// On which nodes the search consults a check. On the others an index has met the rule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Consulted {
    Never,
    WhereHeld,
    Always,
}

/// One filter as it bears on one shape, as things stand.
pub(crate) trait Check<'a> {
    /// What the rule is about, as in "the rules on host ports".
    const SUBJECT: &'static str;
    const CONSULTED: Consulted;

    /// Whether the node passes, both with the `held` pods on it and without them.
    fn passes(&self, cx: Context, node: NodeId, held: &[PodId]) -> bool;

    /// Names sets outside which no node passes now. They only speed a search up.
    fn bounds(&self, cx: Context, bound: impl FnMut(NodeSet));

    /// Drops the nodes that would fail even if every other pod left. The index does it for an indexed check.
    fn keep_candidates(&self, cx: Context, nodes: &mut NodeSet);

    /// For a shape that is going to sleep: drops the nodes where freed room cannot help it, and adds
    /// the topics that [`Filter::observe`] and [`Filter::store`] announce.
    fn watch(&self, cx: Context, nodes: &mut NodeSet, topics: &mut Vec<Topic>);

    /// Says how copies of the pod limit each other. From then on, `passes` leaves that part out.
    fn limit_copies(&mut self, cx: Context<'a>, enough: u32) -> CopyLimit<'a>;
}

/// A filter that reads nothing but the pod's rules and the node.
pub(crate) trait NodeFilter: Default {
    type Rule<'a>: NodeRule + Explain;

    fn rule(rules: &Rules) -> Self::Rule<'_>;
}

/// What a pod asks of the node alone. Pods for which it is equal share one answer.
pub(crate) trait NodeRule: Eq + Hash {
    fn admits(&self, node: &Node) -> bool;

    /// Does the same for all nodes at once.
    fn keep_admitted(&self, cx: Context, nodes: &mut NodeSet);
}

/// What has just happened.
#[derive(Clone, Copy)]
pub(crate) enum ClusterEvent<'a> {
    Placed(PlacedPod<'a>),
    Removed(PlacedPod<'a>),
    /// A pod has moved or has been removed, and no trial can take that back.
    Settled(PodId),
    /// A placed pod has begun to terminate.
    Terminating(PodId, NodeId),
    /// A placed pod has left this shape for one that the rules about other pods treat alike.
    Reshaped(PodId, ShapeId),
    /// A pod on no node has joined a gang, or left one.
    InGang(PodId, bool),
    PodAdded(PodId, &'a Profile),
    PodRemoved(&'a Profile),
    /// Or it has gained labels that no selector has read yet.
    ShapeAdded(ShapeId, &'a Shape),
    ShapeRemoved(ShapeId, &'a Shape),
    /// The node came, went or changed in more than its size.
    NodeChanged {
        node: NodeId,
        came_or_went: bool,
    },
    /// Only the node's size has changed.
    NodeResized(NodeId),
    /// A namespace's labels are about to change.
    NamespaceChanging(&'a Name),
    /// The index has dropped its topologies, so their ids are void.
    TopologiesDropped,
}

#[derive(Clone, Copy)]
pub(crate) struct PlacedPod<'a> {
    pub(crate) pod: PodId,
    pub(crate) shape: &'a Shape,
    pub(crate) node: NodeId,
    pub(crate) assignment: &'a Assignment,
}

/// How a pod's fit is tied to pods on other nodes.
#[derive(Default)]
pub(crate) struct Coupling<'a> {
    /// It fits only beside certain pods, in the same domain of this node label.
    pub(crate) needs_near: Option<&'a Name>,
    /// It and pods on other nodes can rule each other out.
    pub(crate) bars_other_nodes: bool,
}

/// How copies of one pod limit each other, besides by the resources that they take.
pub(crate) enum CopyLimit<'a> {
    None,
    OnePerNode,
    AcrossNodes(Box<dyn CopyCounter + 'a>),
    /// Only placing them one by one can tell.
    Unknown,
}

/// Counts copies of a pod from the room that each node has for them.
pub(crate) trait CopyCounter {
    /// Whether no more room could change the count.
    fn is_done(&self) -> bool;

    /// Whether room on this node could change it.
    fn wants(&self, node: NodeId) -> bool;

    /// Adds a node that it wants. `None` if the copies cannot be counted this way after all.
    fn add(&mut self, node: NodeId, copies: u32) -> Option<()>;

    fn copies(&self) -> u32;
}

impl NodeRule for () {
    fn admits(&self, _: &Node) -> bool {
        true
    }

    fn keep_admitted(&self, _: Context, _: &mut NodeSet) {}
}

impl<F: NodeFilter> Filter for F {
    type Check<'a>
        = F::Rule<'a>
    where
        F: 'a;

    fn node_rule(rules: &Rules) -> impl NodeRule {
        F::rule(rules)
    }

    fn coupling(_: &Rules) -> Coupling<'_> {
        Coupling::default()
    }

    fn generalise(&self, _: &Profile, _: &mut Arc<Rules>) {}

    fn fork(&self) -> Self {
        Self::default()
    }

    fn observe(&mut self, _: Context, _: ClusterEvent, _: &mut Sleepers) {}

    fn store(&mut self, _: Context, _: &SharedObject, _: &mut Sleepers) -> bool {
        false
    }

    fn prepare<'a>(&'a mut self, cx: Context<'a>, shape: ShapeId) -> Option<F::Rule<'a>> {
        Some(F::rule(&cx.state.shape(shape).rules))
    }

    fn assign(&mut self, _: Context, _: PodId, _: NodeId, _: &mut Assignment) {}
}

/// The shape's cached set of admitted nodes stands in for all but `passes`.
impl<'a, R: NodeRule> Check<'a> for R {
    const SUBJECT: &'static str = "nodes";
    const CONSULTED: Consulted = Consulted::Never;

    fn passes(&self, cx: Context, node: NodeId, _: &[PodId]) -> bool {
        self.admits(cx.state.node(node))
    }

    fn bounds(&self, _: Context, _: impl FnMut(NodeSet)) {}

    fn keep_candidates(&self, _: Context, _: &mut NodeSet) {}

    fn watch(&self, _: Context, _: &mut NodeSet, _: &mut Vec<Topic>) {}

    fn limit_copies(&mut self, _: Context<'a>, _: u32) -> CopyLimit<'a> {
        CopyLimit::None
    }
}
