//! Requests against what nodes have free. The node order's index keeps the free amounts in columns,
//! and the sleepers are filed by what they are short of, so neither runs this check node by node.

use std::sync::Arc;

use crate::cluster::framework::words::{list, plural, quantity, sentence};
use crate::cluster::framework::*;
use crate::cluster::index::Context;
use crate::cluster::sleepers::{Sleepers, Topic};
use crate::cluster::state::{NodeSet, both};
use crate::ids::{NodeId, PodId, ResourceId, ShapeId};
use crate::model::{Amount, Assignment, Name, Profile, Rules, SharedObject, kubernetes_name};
use crate::resource::{Size, Totals};

#[derive(Default)]
pub(crate) struct NodeResources;

impl Filter for NodeResources {
    type Check<'a> = Requests<'a>;

    fn node_rule(_: &Rules) -> impl NodeRule {}

    fn coupling(_: &Rules) -> Coupling<'_> {
        Coupling::default()
    }

    fn generalise(&self, _: &Profile, _: &mut Arc<Rules>) {}

    fn fork(&self) -> Self {
        Self
    }

    #[inline]
    fn observe(&mut self, _: Context, event: ClusterEvent, sleepers: &mut Sleepers) {
        if let ClusterEvent::Removed(it) = event {
            sleepers.room_freed(it.node, &it.shape.size);
        }
    }

    fn store(&mut self, _: Context, _: &SharedObject, _: &mut Sleepers) -> bool {
        false
    }

    fn prepare<'a>(&'a mut self, cx: Context<'a>, shape: ShapeId) -> Option<Requests<'a>> {
        Some(Requests(&cx.state.shape(shape).size))
    }

    fn assign(&mut self, _: Context, _: PodId, _: NodeId, _: &mut Assignment) {}
}

pub(crate) struct Requests<'a>(&'a Size);

impl<'a> Check<'a> for Requests<'_> {
    const SUBJECT: &'static str = "resources";
    const CONSULTED: Consulted = Consulted::WhereHeld;

    fn passes(&self, cx: Context, node: NodeId, held: &[PodId]) -> bool {
        self.0.iter().all(|(resource, amount)| amount <= cx.state.free_beside(node, resource, held))
    }

    fn bounds(&self, _: Context, _: impl FnMut(NodeSet)) {}

    fn keep_candidates(&self, _: Context, _: &mut NodeSet) {}

    fn watch(&self, _: Context, _: &mut NodeSet, _: &mut Vec<Topic>) {}

    fn limit_copies(&mut self, _: Context<'a>, _: u32) -> CopyLimit<'a> {
        CopyLimit::None
    }
}

impl Explain for Requests<'_> {
    /// The resource that is insufficient.
    type Reason = ResourceId;

    fn survey(&self, case: Case) -> Failing<ResourceId> {
        let short =
            |(resource, amount)| (resource, case.order.short_of(case.state, resource, amount));
        let mut failing: Failing<_> = self.0.iter().map(short).collect();
        for (node, held) in case.holds.on_each(case.state, case.shape) {
            for ((resource, amount), short) in self.0.iter().zip(failing.values_mut()) {
                short.set(node.index(), case.state.free_beside(node, resource, &held) < amount);
            }
        }
        failing
    }

    fn wording(&self, case: Case, resource: ResourceId) -> Wording {
        let name = kubernetes_name(case.state.resources.name(resource));
        let (tally, advice) = match resource == ResourceId::PODS {
            true => ("Too many pods".to_owned(), "Wait for pods to finish, or add a node."),
            false => (
                format!("Insufficient {name}"),
                "Wait for pods to finish, lower the request, or add a node.",
            ),
        };
        Wording::new(tally, Nature::passing(format!("free {name}"), advice))
            .counted(Counted::Together)
    }

    fn clauses(&self, case: Case, resource: ResourceId, nodes: &NodeSet) -> Vec<String> {
        if resource == ResourceId::PODS {
            return vec!["the limit on pods per node is reached".to_owned()];
        }
        let lack = Lack { case, resource };
        let value = case.order.most_free(resource, nodes);
        let most = Amount { resource: lack.name(), value };
        let best = plural(nodes.count_ones(..), "the node", "the best");
        vec![format!("the pod needs {} and {best} has {most} free", lack.in_words())]
    }

    fn stages<'a>(&'a self, case: Case<'a>, failing: &'a Failing<ResourceId>) -> Vec<Stage<'a>> {
        let too_small = failing.iter().map(|(&resource, nodes)| {
            let lack = Lack { case, resource };
            let small = case.order.smaller_than(case.state, resource, lack.need());
            (lack, both(nodes, &small))
        });
        let too_small: Vec<_> = too_small.collect();
        vec![Stage {
            kind: StageKind::Capability,
            failing: too_small.iter().fold(NodeSet::new(), |all, (_, nodes)| &all | nodes),
            funnel: None,
            tie: None,
            story: Box::new(move |reached| too_large(case, &too_small, reached.nodes)),
            others: Box::new(|it| format!("{} too small", plural(it.count_ones(..), "is", "are"))),
        }]
    }

    fn fixes<'a>(&'a self, case: Case<'a>, failing: &'a Failing<ResourceId>) -> Vec<Fix<'a>> {
        let fix = |(&resource, nodes): (_, &NodeSet)| {
            let way = Way::Shortage(Box::new(Lack { case, resource }));
            Fix::new(nodes.clone(), Effort::MakeRoom, way)
        };
        failing.iter().map(fix).collect()
    }
}

fn too_large(case: Case, too_small: &[(Lack, NodeSet)], reached: &NodeSet) -> Diagnosis {
    let scope = if case.state.present.is_subset(reached) { "" } else { " that it may use" };
    let (mut beyond_all, mut sentences) = (Vec::new(), Vec::new());
    for (lack, _) in too_small.iter().filter(|(_, small)| reached.is_subset(small)) {
        let but = match case.order.most_allocatable(lack.resource, reached) {
            0 => format!("and no node{scope} has any {}", kubernetes_name(lack.name())),
            value => {
                let largest = Amount { resource: lack.name(), value };
                format!("which is larger than any node{scope}: the largest has {largest}")
            }
        };
        sentences.push(sentence(&format!("the pod needs {}, {but}", lack.in_words())));
        beyond_all.push(lack.resource);
    }
    if beyond_all.is_empty() {
        let together = too_small.iter().filter(|(_, small)| !small.is_disjoint(reached));
        let needs = list(together.map(|(lack, _)| lack.in_words()));
        sentences.push(format!("No node{scope} is large enough for {needs} together."));
    }
    Diagnosis::new(beyond_all, sentences.join(" ") + " Lower the request, or add a larger node.")
}

/// One resource that some nodes have too little of.
struct Lack<'a> {
    case: Case<'a>,
    resource: ResourceId,
}

impl Lack<'_> {
    fn name(&self) -> &Name {
        self.case.state.resources.name(self.resource)
    }

    fn need(&self) -> i64 {
        self.case.shape.size.get(self.resource)
    }

    fn in_words(&self) -> String {
        quantity(self.name(), self.need())
    }

    fn free(&self, node: NodeId) -> i64 {
        self.case.order.free(self.resource)[node.index()]
    }

    fn is_too_small(&self, node: NodeId) -> bool {
        self.case.state.allocatable(node, self.resource) < self.need()
    }

    fn lower_request(&self, value: i64) -> Change {
        let (resource, shown) = (self.name().clone(), kubernetes_name(self.name()));
        let text = match value {
            0 => format!("remove the request for {shown}"),
            _ => format!("lower the {shown} request to {}", Amount { resource: &resource, value }),
        };
        Change::to_pod(text, move |pod| {
            let asked = pod.request.iter().map(|(name, amount)| (name.clone(), amount));
            pod.request = [(resource.clone(), value)].into_iter().chain(asked).collect();
        })
    }

    fn make_room(&self, node: NodeId) -> Change {
        let (resource, name) = (self.resource, self.case.state.node_name(node));
        let amount = self.need().saturating_sub(self.free(node));
        let text = match resource == ResourceId::PODS {
            true => format!("move {amount} {} off {name}", plural(amount as usize, "pod", "pods")),
            false => format!("free {} on {name}", quantity(self.name(), amount)),
        };
        Change::to_nodes(text, [node], move |node| {
            let mut allocatable = Totals::default();
            allocatable.add(&node.allocatable);
            allocatable.adjust(resource, amount.into());
            node.allocatable = allocatable.to_size();
        })
    }
}

impl Shortage for Lack<'_> {
    fn share(&self, node: NodeId) -> f64 {
        self.free(node) as f64 / self.need() as f64
    }

    fn can_meet(&self, approach: Approach, node: NodeId) -> bool {
        // A request goes altogether only if no node has the resource.
        let is_unknown = self.case.state.capacity.get(self.resource) == 0;
        match approach {
            Approach::AskForLess => {
                self.resource != ResourceId::PODS && (self.free(node) > 0 || is_unknown)
            }
            Approach::MakeRoom => !self.is_too_small(node),
        }
    }

    fn meet(&self, approach: Approach, node: NodeId) -> Change {
        match approach {
            Approach::AskForLess => self.lower_request(self.free(node).max(0)),
            Approach::MakeRoom => self.make_room(node),
        }
    }
}
