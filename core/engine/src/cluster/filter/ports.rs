//! Host ports: no two pods on a node share a port, protocol and address.

use std::sync::Arc;

use crate::cluster::framework::words::list;
use crate::cluster::framework::*;
use crate::cluster::index::Context;
use crate::cluster::sleepers::{Sleepers, Topic};
use crate::cluster::state::{NodeSet, PodsByNode, members};
use crate::ids::{NodeId, PodId, ShapeId};
use crate::model::{Assignment, HostPort, Profile, Rules, SharedObject};

const ANY_ADDRESS: &str = "0.0.0.0";

#[derive(Clone, Default)]
pub(crate) struct NodePorts {
    /// The placed pods that have host ports.
    users: PodsByNode,
}

impl Filter for NodePorts {
    type Check<'a> = WantedPorts<'a>;

    fn node_rule(_: &Rules) -> impl NodeRule {}

    fn coupling(_: &Rules) -> Coupling<'_> {
        Coupling::default()
    }

    fn generalise(&self, _: &Profile, _: &mut Arc<Rules>) {}

    fn fork(&self) -> Self {
        self.clone()
    }

    #[inline]
    fn observe(&mut self, _: Context, event: ClusterEvent, sleepers: &mut Sleepers) {
        if let ClusterEvent::Placed(it) = event
            && !it.shape.rules.ports.is_empty()
        {
            self.users.insert(it.node, it.pod);
        } else if let ClusterEvent::Removed(it) = event
            && !it.shape.rules.ports.is_empty()
        {
            self.users.remove(it.node, it.pod);
            sleepers.node_eased(it.node);
        }
    }

    fn store(&mut self, _: Context, _: &SharedObject, _: &mut Sleepers) -> bool {
        false
    }

    fn prepare<'a>(&'a mut self, cx: Context<'a>, shape: ShapeId) -> Option<WantedPorts<'a>> {
        let wanted = &cx.state.shape(shape).rules.ports;
        (!wanted.is_empty()).then_some(WantedPorts { wanted, users: &self.users })
    }

    fn assign(&mut self, _: Context, _: PodId, _: NodeId, _: &mut Assignment) {}
}

pub(crate) struct WantedPorts<'a> {
    wanted: &'a [HostPort],
    users: &'a PodsByNode,
}

impl WantedPorts<'_> {
    fn is_taken(&self, cx: Context, ours: &HostPort, node: NodeId, held: &[PodId]) -> bool {
        let neighbours = self.users.on(node).iter().chain(held);
        neighbours.flat_map(|pod| &cx.state.pod_shape(*pod).rules.ports).any(|theirs| {
            (ours.port, &ours.protocol) == (theirs.port, &theirs.protocol)
                && (ours.ip == theirs.ip || ours.ip == ANY_ADDRESS || theirs.ip == ANY_ADDRESS)
        })
    }
}

impl<'a> Check<'a> for WantedPorts<'_> {
    const SUBJECT: &'static str = "host ports";
    const CONSULTED: Consulted = Consulted::Always;

    fn passes(&self, cx: Context, node: NodeId, held: &[PodId]) -> bool {
        !self.wanted.iter().any(|port| self.is_taken(cx, port, node, held))
    }

    fn bounds(&self, _: Context, _: impl FnMut(NodeSet)) {}

    fn keep_candidates(&self, _: Context, _: &mut NodeSet) {}

    fn watch(&self, _: Context, _: &mut NodeSet, _: &mut Vec<Topic>) {}

    fn limit_copies(&mut self, _: Context<'a>, _: u32) -> CopyLimit<'a> {
        CopyLimit::OnePerNode
    }
}

impl Explain for WantedPorts<'_> {
    type Reason = ();

    fn survey(&self, case: Case) -> Failing<()> {
        case.survey_each(|node, held, mut sink| sink.fail_if(!self.passes(case.cx, node, held), ()))
    }

    fn wording(&self, _: Case, (): ()) -> Wording {
        let nature = Nature::passing("host ports", "Use another host port, or add a node.");
        Wording::new("node(s) didn't have free ports for the requested pod ports", nature)
    }

    fn clauses(&self, case: Case, (): (), nodes: &NodeSet) -> Vec<String> {
        let is_taken = |port: &&_| members(nodes).any(|it| self.is_taken(case.cx, port, it, &[]));
        let taken = self.wanted.iter().filter(is_taken);
        let ports = list(taken.map(|port| format!("{}/{}", port.port, port.protocol)));
        vec![format!("another pod has host port {ports}")]
    }

    fn stages<'a>(&'a self, _: Case<'a>, _: &'a Failing<()>) -> Vec<Stage<'a>> {
        Vec::new()
    }

    fn fixes<'a>(&'a self, _: Case<'a>, failing: &'a Failing<()>) -> Vec<Fix<'a>> {
        let change = Change::to_rules("use no host port", |rules| rules.ports.clear());
        failing.values().map(|nodes| Fix::by(nodes, Effort::Relax, change.clone())).collect()
    }
}
