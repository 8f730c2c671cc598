//! The filters, and the one list that names them.

mod declared_features;
pub(super) mod devices;
mod node_affinity;
pub(super) mod pod_topology;
mod ports;
mod resources;
mod taints;
mod volumes;

use std::sync::Arc;

pub(crate) use self::taints::is_transient;
use crate::cluster::explain::{Survey, survey};
use crate::cluster::framework::{
    Case, Check, ClusterEvent, Consulted, CopyLimit, Coupling, Filter, NodeRule,
};
use crate::cluster::index::Context;
use crate::cluster::sleepers::{Sleepers, Topic};
use crate::cluster::state::{Holds, Node, NodeSet, Shape};
use crate::ids::{NodeId, PodId, ShapeId};
use crate::model::{Assignment, Profile, Rules, SharedObject};

/// Defines [`Filters`] and [`Checks`], whose methods run the same method of each filter in turn.
macro_rules! filters {
    ($($name:ident: $filter:ty,)*) => {
        #[derive(Default)]
        pub(crate) struct Filters {
            $(pub(crate) $name: $filter,)*
        }

        /// Every filter as it bears on one shape.
        pub(crate) struct Checks<'a> {
            cx: Context<'a>,
            shape: &'a Shape,
            holds: Holds,
            $($name: Option<<$filter as Filter>::Check<'a>>,)*
        }

        impl Filters {
            /// Returns what is equal for rules that admit the same nodes.
            pub(crate) fn node_rules(rules: &Rules) -> impl Eq + std::hash::Hash {
                ($(<$filter>::node_rule(rules),)*)
            }

            pub(crate) fn admits(rules: &Rules, node: &Node) -> bool {
                $(<$filter>::node_rule(rules).admits(node))&&*
            }

            pub(crate) fn admitted(cx: Context, rules: &Rules) -> NodeSet {
                let mut nodes = cx.state.all_nodes();
                $(<$filter>::node_rule(rules).keep_admitted(cx, &mut nodes);)*
                nodes
            }

            pub(crate) fn coupling(rules: &Rules) -> Coupling<'_> {
                let each = [$(<$filter>::coupling(rules),)*];
                Coupling {
                    needs_near: each.iter().find_map(|it| it.needs_near),
                    bars_other_nodes: each.iter().any(|it| it.bars_other_nodes),
                }
            }

            pub(crate) fn generalise(&self, profile: &Profile, rules: &mut Arc<Rules>) {
                $(self.$name.generalise(profile, rules);)*
            }

            pub(crate) fn fork(&self) -> Self {
                Self { $($name: self.$name.fork(),)* }
            }

            #[inline]
            pub(crate) fn observe(&mut self, cx: Context, event: ClusterEvent, sleepers: &mut Sleepers) {
                $(self.$name.observe(cx, event, sleepers);)*
            }

            pub(crate) fn store(&mut self, cx: Context, object: &SharedObject, sleepers: &mut Sleepers) -> bool {
                $(self.$name.store(cx, object, sleepers))|*
            }

            #[inline]
            pub(crate) fn prepare<'a>(&'a mut self, cx: Context<'a>, id: ShapeId, holds: Holds) -> Checks<'a> {
                let (shape, holds) = (cx.state.shape(id), holds.if_any(cx.state));
                Checks { cx, shape, holds, $($name: self.$name.prepare(cx, id),)* }
            }

            #[inline]
            pub(crate) fn assign(&mut self, cx: Context, pod: PodId, node: NodeId) -> Assignment {
                let mut assignment = Assignment::default();
                $(self.$name.assign(cx, pod, node, &mut assignment);)*
                assignment
            }
        }

        impl<'a> Checks<'a> {
            /// Lists the subjects of the rules that must be checked node by node.
            pub(crate) fn unindexed(&self) -> impl Iterator<Item = &'static str> + use<> {
                [$(self.$name.as_ref().and_then(subject_if_unindexed),)*].into_iter().flatten()
            }

            fn passes(&self, node: NodeId, skip_indexed: bool) -> bool {
                let held = self.holds.on(self.cx.state, self.shape, node);
                $(self.$name.as_ref().is_none_or(|check| {
                    skip_indexed && is_met_by_index(check, &held) || check.passes(self.cx, node, &held)
                }))&&*
            }

            pub(crate) fn bounds(&self, mut bound: impl FnMut(NodeSet)) {
                $(self.$name.iter().for_each(|check| check.bounds(self.cx, &mut bound));)*
            }

            pub(crate) fn keep_candidates(&self, nodes: &mut NodeSet) {
                $(self.$name.iter().for_each(|check| check.keep_candidates(self.cx, nodes));)*
            }

            pub(crate) fn watch(&self, nodes: &mut NodeSet, topics: &mut Vec<Topic>) {
                $(self.$name.iter().for_each(|check| check.watch(self.cx, nodes, topics));)*
            }

            pub(crate) fn limit_copies(&mut self, enough: u32) -> Vec<CopyLimit<'a>> {
                let each = [$(self.$name.as_mut().map(|it| it.limit_copies(self.cx, enough)),)*];
                each.into_iter().flatten().collect()
            }

            pub(crate) fn survey<'s>(&'s self, case: Case<'s>) -> Vec<Box<dyn Survey + 's>> {
                let each = [$(self.$name.as_ref().map(|check| survey(check, case)),)*];
                each.into_iter().flatten().collect()
            }
        }
    };
}

// In the order of kube-scheduler's plugins, which its tally follows.
filters! {
    taints: taints::TaintToleration,
    node_affinity: node_affinity::NodeAffinity,
    ports: ports::NodePorts,
    resources: resources::NodeResources,
    volumes: volumes::Volumes,
    pod_topology: pod_topology::PodTopology,
    devices: devices::Devices,
    declared_features: declared_features::NodeDeclaredFeatures,
}

fn subject_if_unindexed<'a, C: Check<'a>>(_: &C) -> Option<&'static str> {
    (C::CONSULTED == Consulted::Always).then_some(C::SUBJECT)
}

fn is_met_by_index<'a, C: Check<'a>>(_: &C, held: &[PodId]) -> bool {
    match C::CONSULTED {
        Consulted::Never => true,
        Consulted::WhereHeld => held.is_empty(),
        Consulted::Always => false,
    }
}

impl Checks<'_> {
    /// Whether the node passes every filter.
    pub(crate) fn fits(&self, node: NodeId) -> bool {
        self.cx.state.is_present(node) && self.passes(node, false)
    }

    /// Whether a node that the indexes found passes the other filters too.
    pub(crate) fn passes_dynamic(&self, node: NodeId) -> bool {
        self.passes(node, true)
    }

    /// Whether the indexes alone decide.
    pub(crate) fn is_indexed(&self) -> bool {
        matches!(self.holds, Holds::Ignored) && self.unindexed().next().is_none()
    }
}
