//! The rules that look at other pods: affinity, anti-affinity and topology spread.
//!
//! Each is answered by a counter of pods per topology domain. A counter is filled when a pod first
//! needs it and then follows every placement, until a change of node or namespace labels empties it.

mod copies;
mod counter;
mod counters;
mod explain;
mod filing;
mod pods_by_shape;
mod rules;

use std::sync::Arc;

use counters::Counters;
use rules::TopologyCheck;
pub(crate) use rules::{HOSTNAME, Rule, RuleKind};
use smallvec::SmallVec;

use crate::cluster::framework::*;
use crate::cluster::index::Context;
use crate::cluster::sleepers::{Sleepers, Topic};
use crate::cluster::state::NodeSet;
use crate::ids::{NodeId, PodId, ShapeId};
use crate::model::{Assignment, Profile, Rules, SharedObject};

#[derive(Default)]
pub(crate) struct PodTopology(Counters);

impl PodTopology {
    /// Lists the preferred rules that bear on the shape: its own, and those of running pods.
    pub(crate) fn preferences<'a>(
        &'a mut self,
        cx: Context<'a>,
        shape: ShapeId,
    ) -> impl Iterator<Item = Rule<'a>> {
        let rules = (!self.0.spare(shape)).then(|| self.0.rules(cx, shape));
        rules.into_iter().flatten().filter(|rule| rule.kind.is_preference())
    }
}

impl Filter for PodTopology {
    type Check<'a> = TopologyCheck<'a>;

    fn node_rule(_: &Rules) -> impl NodeRule {}

    fn coupling(rules: &Rules) -> Coupling<'_> {
        let needs_near = rules.affinity.first().map(|term| &term.topology_key);
        Coupling { needs_near, bars_other_nodes: !rules.anti_affinity.is_empty() }
    }

    fn generalise(&self, _: &Profile, _: &mut Arc<Rules>) {}

    fn fork(&self) -> Self {
        Self(Counters::inheriting())
    }

    #[inline]
    fn observe(&mut self, cx: Context, event: ClusterEvent, sleepers: &mut Sleepers) {
        let (counters, state) = (&mut self.0, cx.state);
        match event {
            ClusterEvent::Placed(it) => counters.add_pod(cx, it.pod, it.node, sleepers),
            ClusterEvent::Removed(it) => {
                let terminating = state.pods[it.pod.index()].terminating;
                counters.remove_pod(cx, (it.pod, it.node), terminating, sleepers);
            }
            // Topology spread leaves terminating pods out, so the pod is counted afresh.
            ClusterEvent::Terminating(pod, node) => {
                counters.remove_pod(cx, (pod, node), false, sleepers);
                counters.add_pod(cx, pod, node, sleepers);
            }
            ClusterEvent::Reshaped(pod, old) => counters.move_member(pod, old, state.shape_of(pod)),
            ClusterEvent::ShapeAdded(id, shape) => counters.add_shape(state, id, shape),
            ClusterEvent::ShapeRemoved(id, shape) => counters.remove_shape(state, id, shape),
            ClusterEvent::NamespaceChanging(name) => counters.relabel(state, name, sleepers),
            ClusterEvent::NodeChanged { .. } | ClusterEvent::TopologiesDropped => {
                counters.forget_counts(state, sleepers);
            }
            ClusterEvent::InGang(..)
            | ClusterEvent::Settled(_)
            | ClusterEvent::NodeResized(_)
            | ClusterEvent::PodAdded(..)
            | ClusterEvent::PodRemoved(_) => {}
        }
    }

    fn store(&mut self, _: Context, _: &SharedObject, _: &mut Sleepers) -> bool {
        false
    }

    fn prepare<'a>(&'a mut self, cx: Context<'a>, id: ShapeId) -> Option<TopologyCheck<'a>> {
        if self.0.spare(id) {
            return None;
        }
        let mut rules = self.0.rules(cx, id).filter(|rule| !rule.kind.is_preference()).peekable();
        rules.peek()?;
        let (shape, mut required): (_, SmallVec<_>) = (cx.state.shape(id), rules.collect());
        let is_affinity = |rule: &Rule| matches!(rule.kind, RuleKind::Affinity { .. });
        let may_be_first = required.iter().filter(|rule| is_affinity(rule)).all(|rule: &Rule| {
            rule.counts.by_domain.is_empty() && rule.counter.subject.selects(cx.state, shape)
        });
        for rule in required.iter_mut().filter(|rule| is_affinity(rule)) {
            rule.kind = RuleKind::Affinity { may_be_first };
        }
        Some(TopologyCheck { shape, required })
    }

    fn assign(&mut self, _: Context, _: PodId, _: NodeId, _: &mut Assignment) {}
}

impl<'a> Check<'a> for TopologyCheck<'a> {
    const SUBJECT: &'static str = "pod affinity or spread";
    const CONSULTED: Consulted = Consulted::Always;

    fn passes(&self, cx: Context, node: NodeId, held: &[PodId]) -> bool {
        self.check(cx.state, node, held, &mut stop_at_first).is_continue()
    }

    fn bounds(&self, cx: Context, bound: impl FnMut(NodeSet)) {
        self.required.iter().filter_map(|rule| rule.bound(cx.state)).for_each(bound);
    }

    fn keep_candidates(&self, _: Context, nodes: &mut NodeSet) {
        let needed = self.required.iter().filter(|rule| rule.needs_label());
        needed.for_each(|rule| nodes.intersect_with(rule.topology.labelled()));
    }

    /// The counters name the sleepers that they could help.
    fn watch(&self, _: Context, _: &mut NodeSet, _: &mut Vec<Topic>) {}

    fn limit_copies(&mut self, cx: Context<'a>, enough: u32) -> CopyLimit<'a> {
        self.copy_limit(cx, enough)
    }
}
