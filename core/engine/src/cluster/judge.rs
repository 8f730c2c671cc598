//! Whether one node takes one shape. Scheduling, preemption, waking and explanation all ask here.

use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::holds::{Asker, Rank};
use super::nodes::NodeIndex;
use super::obstacle::{Obstacle, Verdict, stop_at_first};
use super::peers::{PeerRules, Peers};
use super::pods::Shape;
use super::storage::{LastPlan, VolumePlan};
use super::{Cluster, ClusterState, NodeSet};
use crate::ids::{NodeId, PodId, ShapeId};
use crate::model::HostPort;

/// Which holds count against a shape, among those that cover its priority.
#[derive(Clone, Copy, Debug)]
pub(super) enum Holds {
    Ignored,
    Except(PodId),
    /// All but one of the shape's own, since some pod of the shape is the holder.
    ExceptOneOf(ShapeId),
}

pub(super) struct Judge<'a> {
    pub(super) state: &'a ClusterState,
    pub(super) shape: &'a Shape,
    pub(super) peers: PeerRules<'a>,
    pub(super) volumes: Option<&'a VolumePlan>,
    holds: Holds,
}

pub(super) fn ports_clash(ours: &HostPort, theirs: &HostPort) -> bool {
    const ANY_ADDRESS: &str = "0.0.0.0";
    (ours.port, &ours.protocol) == (theirs.port, &theirs.protocol)
        && (ours.ip == theirs.ip || ours.ip == ANY_ADDRESS || theirs.ip == ANY_ADDRESS)
}

impl<'a> Judge<'a> {
    /// Call [`Cluster::prepare`] first. The parts come apart so that a search can update its own.
    pub(super) fn new(
        state: &'a ClusterState,
        index: &'a NodeIndex,
        peers: &'a Peers,
        plans: &'a mut LastPlan,
        id: ShapeId,
        holds: Holds,
    ) -> Self {
        let shape = state.shape(id);
        let volumes = shape.has_volumes().then(|| plans.of(state, shape));
        let holds = if state.hold_count == 0 { Holds::Ignored } else { holds };
        Self { state, shape, peers: peers.rules(state, index, id), volumes, holds }
    }

    /// Whether only the node's own properties and its free resources matter.
    pub(super) fn is_plain(&self) -> bool {
        self.peers.require_nothing()
            && !self.shape.is_attached()
            && matches!(self.holds, Holds::Ignored)
    }

    /// Every filter.
    pub(super) fn fits(&self, node: NodeId) -> bool {
        self.state.is_present(node)
            && self
                .shape
                .size
                .iter()
                .all(|(resource, amount)| amount <= self.state.free(node, resource))
            && self.state.node(node).admits(&self.shape.rules)
            && self.volumes.is_none_or(|plan| plan.fault.is_none())
            && self.passes_the_rest(node)
    }

    pub(super) fn passes_the_rest(&self, node: NodeId) -> bool {
        self.check_the_rest(node, &mut stop_at_first).is_continue()
    }

    /// The filters other than cordon, taints, selectors and free resources, which are indexed.
    pub(super) fn check_the_rest(
        &self,
        node: NodeId,
        verdict: &mut impl Verdict,
    ) -> ControlFlow<()> {
        let (state, held) = (self.state, self.held_on(node));
        if !held.is_empty() {
            for (resource, amount) in self.shape.size.iter() {
                let kept: i128 =
                    held.iter().map(|pod| i128::from(state.size_of(*pod).get(resource))).sum();
                let left = i128::from(state.free(node, resource)) - kept;
                verdict.fail_if(left < amount.into(), Obstacle::Insufficient(resource))?;
            }
        }
        self.peers.check(state, node, &held, verdict)?;
        let ports = &self.shape.rules.ports;
        if !ports.is_empty() {
            let neighbours = state.load(node).attached.iter().chain(&held);
            let mut taken = neighbours.flat_map(|pod| &state.pod_shape(*pod).rules.ports);
            verdict.fail_if(
                taken.any(|theirs| ports.iter().any(|ours| ports_clash(ours, theirs))),
                Obstacle::Port,
            )?;
        }
        self.volumes.map_or(ControlFlow::Continue(()), |plan| {
            plan.check(state, self.shape, node, &held, verdict)
        })
    }

    fn held_on(&self, node: NodeId) -> SmallVec<[PodId; 4]> {
        let state = self.state;
        let own = match self.holds {
            Holds::Ignored => return SmallVec::new(),
            Holds::Except(pod) => Some(pod),
            Holds::ExceptOneOf(shape) => {
                state.holds_on(node).iter().copied().find(|pod| state.shape_of(*pod) == shape)
            }
        };
        state
            .holders_against(node, Asker { pod: own, rank: Rank::of_priority(self.shape.priority) })
    }
}

impl Cluster {
    /// Brings the caches that judge `shape` up to date.
    pub(super) fn prepare(&mut self, shape: ShapeId) {
        if self.index.shed() {
            self.forget_counts();
        }
        self.peers.prepare(&self.state, &mut self.index, shape);
    }

    pub(super) fn judge(&mut self, shape: ShapeId, holds: Holds) -> Judge<'_> {
        self.prepare(shape);
        Judge::new(&self.state, &self.index, &self.peers, &mut self.volume_plan, shape, holds)
    }

    /// Every filter, holds included (never the pod's own).
    pub(crate) fn fits(&mut self, pod: PodId, node: NodeId) -> bool {
        self.judge(self.state.shape_of(pod), Holds::Except(pod)).fits(node)
    }

    /// The present nodes that could take the pod if every other pod left them.
    pub(crate) fn candidates(&mut self, pod: PodId) -> NodeSet {
        let id = self.shape_of(pod);
        let Self { state, index, classes, volume_plan, .. } = self;
        let (shape, mut nodes) = (state.shape(id), state.no_nodes());
        let large_enough = |node: &NodeId| {
            let allocatable = &state.node(*node).allocatable;
            shape.size.iter().all(|(resource, amount)| amount <= allocatable.get(resource))
        };
        let admitted = super::members(&classes.of(state, index, id).admitted.nodes);
        nodes.extend(admitted.filter(large_enough).map(NodeId::index));
        if shape.has_volumes() {
            let plan = volume_plan.of(state, shape);
            plan.bounds(state, index).iter().for_each(|bound| nodes.intersect_with(bound));
            plan.keep_in_zone(state, &mut nodes);
        }
        self.judge(id, Holds::Ignored).peers.keep_labelled(&mut nodes);
        nodes
    }

    /// True when, among `candidates`, free resources alone decide the fit as things stand.
    /// Holds then matter only by the resources that they keep.
    pub(crate) fn only_resources_decide(&mut self, pod: PodId) -> bool {
        self.judge(self.state.shape_of(pod), Holds::Ignored).is_plain()
    }
}
