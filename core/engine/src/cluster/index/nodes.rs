//! Names, labels and taints inverted into sets of nodes. Each part is built on first use.

use std::cell::{OnceCell, RefCell};

use elsa::FrozenVec;
use foldhash::{HashMap, HashMapExt};
use indexmap::IndexSet;
use smallvec::SmallVec;

use crate::cluster::state::{ClusterState, Node, NodeSet, keep, keeps_out};
use crate::ids::{IdPool, NodeId, slot};
use crate::model::{
    Labels, NAME_FIELD, Name, NodeSelector, NodeTerm, Operator, Requirement, Taint, TaintEffect,
    Toleration,
};

/// Label keys indexed at once. Real clusters select on a few dozen.
const MAX_TOPOLOGIES: usize = 256;
/// Above this many nodes, a bitset is quicker to combine than a list.
const MAX_LISTED: usize = 32;

pub(crate) type DomainId = u32;
pub(crate) type TopologyId = usize;

/// The nodes with one label or taint. Most labels, such as a host name, are on very few.
#[derive(Clone, Default)]
pub(crate) struct Carriers {
    listed: SmallVec<[NodeId; 2]>,
    dense: Option<Box<NodeSet>>,
    count: usize,
}

impl Carriers {
    pub(crate) fn insert(&mut self, node: NodeId) {
        self.count += 1;
        if let Some(dense) = &mut self.dense {
            return dense.grow_and_insert(node.index());
        }
        self.listed.push(node);
        if self.listed.len() > MAX_LISTED {
            let dense = self.dense.get_or_insert_default();
            self.listed.drain(..).for_each(|node| dense.grow_and_insert(node.index()));
        }
    }

    /// Returns how many are left.
    pub(crate) fn remove(&mut self, node: NodeId) -> usize {
        self.count -= 1;
        match &mut self.dense {
            Some(dense) => dense.remove(node.index()),
            None => self.listed.retain(|listed| *listed != node),
        }
        self.count
    }

    /// Whether any of them is in the set.
    pub(crate) fn meet(&self, set: &NodeSet) -> bool {
        match &self.dense {
            Some(dense) => !dense.is_disjoint(set),
            None => self.listed.iter().any(|node| set.contains(node.index())),
        }
    }

    pub(crate) fn add_to(&self, set: &mut NodeSet) {
        match &self.dense {
            Some(dense) => set.union_with(dense),
            None => self.listed.iter().for_each(|node| set.insert(node.index())),
        }
    }

    pub(crate) fn remove_from(&self, set: &mut NodeSet) {
        match &self.dense {
            Some(dense) => set.difference_with(dense),
            None => self.listed.iter().for_each(|node| set.remove(node.index())),
        }
    }
}

/// The nodes by their value for one label key. The nodes that share a value are a domain.
#[derive(Default)]
pub(crate) struct Topology {
    by_value: HashMap<Name, DomainId>,
    ids: IdPool,
    domains: Vec<Carriers>,
    domain_of: Vec<Option<DomainId>>,
    labelled: NodeSet,
}

impl Topology {
    pub(crate) fn domain_of(&self, node: NodeId) -> Option<DomainId> {
        *self.domain_of.get(node.index())?
    }

    pub(crate) fn domain(&self, domain: DomainId) -> &Carriers {
        &self.domains[domain as usize]
    }

    pub(crate) fn domain_count(&self) -> usize {
        self.by_value.len()
    }

    /// In no particular order.
    pub(crate) fn domains(&self) -> impl Iterator<Item = (&Name, DomainId)> {
        self.by_value.iter().map(|(value, domain)| (value, *domain))
    }

    /// Counts the domains that have one of these nodes.
    pub(crate) fn domains_among(&self, nodes: &NodeSet) -> usize {
        self.domains.iter().filter(|domain| domain.meet(nodes)).count()
    }

    pub(crate) fn labelled(&self) -> &NodeSet {
        &self.labelled
    }

    fn insert(&mut self, node: NodeId, value: &Name) {
        let domain = match self.by_value.get(value) {
            Some(domain) => *domain,
            None => *self.by_value.entry(value.clone()).or_insert(self.ids.take()),
        };
        slot(&mut self.domains, domain as usize).insert(node);
        *slot(&mut self.domain_of, node.index()) = Some(domain);
        self.labelled.grow_and_insert(node.index());
    }

    fn remove(&mut self, node: NodeId, value: &Name) {
        let Some(domain) = self.domain_of[node.index()].take() else { return };
        self.labelled.remove(node.index());
        let carriers = &mut self.domains[domain as usize];
        if carriers.remove(node) == 0 {
            *carriers = Carriers::default();
            self.by_value.remove(value);
            self.ids.give_back(domain);
        }
    }

    fn add_carriers(&self, value: &str, set: &mut NodeSet) {
        if let Some(domain) = self.by_value.get(value) {
            self.domain(*domain).add_to(set);
        }
    }
}

#[derive(Default)]
struct Marks {
    /// Those that keep pods out, then those that are `PreferNoSchedule`.
    taints: [HashMap<Taint, Carriers>; 2],
    cordoned: NodeSet,
}

impl Marks {
    fn like(&mut self, taint: &Taint) -> &mut HashMap<Taint, Carriers> {
        &mut self.taints[usize::from(taint.effect == TaintEffect::PreferNoSchedule)]
    }

    fn insert(&mut self, id: NodeId, node: &Node) {
        node.taints.iter().for_each(|it| self.like(it).entry(it.clone()).or_default().insert(id));
        self.cordoned.grow(id.index() + 1);
        self.cordoned.set(id.index(), node.cordoned);
    }

    fn remove(&mut self, id: NodeId, node: &Node) {
        for taint in &node.taints {
            if self.like(taint).get_mut(taint).is_some_and(|carriers| carriers.remove(id) == 0) {
                self.like(taint).remove(taint);
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct NodeIndex {
    /// Of present and absent nodes.
    names: OnceCell<HashMap<Name, NodeId>>,
    marks: OnceCell<Marks>,
    keys: RefCell<IndexSet<Name, foldhash::fast::RandomState>>,
    /// In the order of `keys`.
    topologies: FrozenVec<Box<Topology>>,
}

impl NodeIndex {
    pub(crate) fn over<'a>(&'a self, state: &'a ClusterState) -> Context<'a> {
        Context { state, index: self }
    }

    pub(crate) fn name(&mut self, name: &Name, node: NodeId) {
        if let Some(names) = self.names.get_mut() {
            names.insert(name.clone(), node);
        }
    }

    pub(crate) fn unname(&mut self, name: &Name) {
        if let Some(names) = self.names.get_mut() {
            names.remove(name);
        }
    }

    pub(crate) fn replace(&mut self, id: NodeId, old: &Node, new: &Node) {
        if let Some(marks) = self.marks.get_mut() {
            marks.remove(id, old);
            marks.insert(id, new);
        }
        for (key, topology) in self.keys.get_mut().iter().zip(self.topologies.as_mut()) {
            old.labels.get(key).into_iter().for_each(|value| topology.remove(id, value));
            new.labels.get(key).into_iter().for_each(|value| topology.insert(id, value));
        }
    }

    /// Drops every topology if there are too many, and says so: their ids are then void.
    pub(crate) fn shed(&mut self) -> bool {
        let overfull = self.topologies.len() > MAX_TOPOLOGIES;
        if overfull {
            (self.keys, self.topologies) = Default::default();
        }
        overfull
    }
}

/// The state with its index: all that a filter may read besides its own.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) state: &'a ClusterState,
    index: &'a NodeIndex,
}

impl<'a> Context<'a> {
    /// Finds a node, present or absent.
    pub(crate) fn named(self, name: &str) -> Option<NodeId> {
        let names = self.index.names.get_or_init(|| {
            let names = self.state.nodes.iter().map(|it| it.name.clone()).zip((0..).map(NodeId));
            let mut by_name = HashMap::with_capacity(self.state.nodes.len());
            by_name.extend(names.filter(|(name, _)| !name.is_empty()));
            by_name
        });
        names.get(name).copied()
    }

    /// Finds a present node.
    pub(crate) fn find_node(self, name: &str) -> Option<NodeId> {
        self.named(name).filter(|node| self.state.is_present(*node))
    }

    pub(crate) fn topology_id(self, key: &Name) -> TopologyId {
        let mut keys = self.index.keys.borrow_mut();
        keys.get_index_of(key).unwrap_or_else(|| {
            let mut topology = Topology::default();
            for node in self.state.nodes() {
                if let Some(value) = self.state.node(node).labels.get(key) {
                    topology.insert(node, value);
                }
            }
            self.index.topologies.push(Box::new(topology));
            keys.insert_full(key.clone()).0
        })
    }

    pub(crate) fn topology_by_id(self, id: TopologyId) -> &'a Topology {
        &self.index.topologies[id]
    }

    pub(crate) fn topology(self, key: &Name) -> &'a Topology {
        self.topology_by_id(self.topology_id(key))
    }

    fn marks(self) -> &'a Marks {
        self.index.marks.get_or_init(|| {
            let mut marks = Marks::default();
            self.state.nodes().for_each(|node| marks.insert(node, self.state.node(node)));
            marks
        })
    }

    pub(crate) fn cordoned(self) -> &'a NodeSet {
        &self.marks().cordoned
    }

    pub(crate) fn soft_taints(self) -> impl Iterator<Item = (&'a Taint, &'a Carriers)> {
        self.marks().taints[1].iter()
    }

    /// Lists the taints that keep pods out, in no particular order.
    pub(crate) fn taints(self) -> impl Iterator<Item = (&'a Taint, &'a Carriers)> {
        self.marks().taints[0].iter()
    }

    /// Finds the nodes with a taint that keeps out a pod with these tolerations.
    pub(crate) fn tainted(self, tolerations: &[Toleration]) -> NodeSet {
        let mut nodes = self.state.no_nodes();
        let untolerated = self.taints().filter(|(taint, _)| keeps_out(taint, tolerations));
        untolerated.for_each(|(_, carriers)| carriers.add_to(&mut nodes));
        nodes
    }

    /// Finds the nodes that match both a node selector and required node affinity.
    pub(crate) fn selected(self, labels: &Labels, required: Option<&NodeSelector>) -> NodeSet {
        let mut nodes = match required {
            Some(required) => self.any_of(required.terms.iter().map(|term| self.matching(term))),
            None => self.state.all_nodes(),
        };
        for (key, value) in labels.iter() {
            let mut carriers = self.state.no_nodes();
            self.topology(key).add_carriers(value, &mut carriers);
            nodes.intersect_with(&carriers);
        }
        nodes
    }

    pub(crate) fn matching(self, term: &NodeTerm) -> NodeSet {
        if term.is_blank() {
            return self.state.no_nodes();
        }
        let mut nodes = self.meeting_all(&term.labels);
        for rule in &term.fields {
            let listed = rule.values.iter().filter_map(|name| Some(self.named(name)?.index()));
            let accepts = |node| rule.accepts(Some(self.state.node_name(node)));
            match (rule.key.as_str(), rule.operator) {
                (NAME_FIELD, Operator::In) => nodes.intersect_with(&listed.collect()),
                (NAME_FIELD, Operator::NotIn) => nodes.difference_with(&listed.collect()),
                (NAME_FIELD, _) => keep(&mut nodes, accepts),
                _ if rule.accepts(Some("")) => {}
                _ => nodes.clear(),
            }
        }
        nodes
    }

    /// Finds the nodes that a volume's affinity [reaches](crate::cluster::state::reaches).
    pub(crate) fn reached(self, selector: &NodeSelector) -> NodeSet {
        let terms = selector.terms.iter().filter(|term| !term.is_blank());
        self.any_of(terms.map(|term| self.meeting_all(&term.labels)))
    }

    fn any_of(self, sets: impl Iterator<Item = NodeSet>) -> NodeSet {
        let mut nodes = self.state.no_nodes();
        sets.for_each(|set| nodes.union_with(&set));
        nodes
    }

    pub(crate) fn meeting_all(self, rules: &[Requirement]) -> NodeSet {
        let mut nodes = self.state.all_nodes();
        for rule in rules {
            let (topology, mut carriers) = (self.topology(&rule.key), self.state.no_nodes());
            match rule.operator {
                Operator::In | Operator::NotIn => {
                    rule.values.iter().for_each(|it| topology.add_carriers(it, &mut carriers));
                }
                Operator::Exists | Operator::DoesNotExist => {
                    carriers.union_with(&topology.labelled)
                }
                Operator::Gt | Operator::Lt => {
                    let accepted = topology.domains().filter(|it| rule.accepts(Some(it.0)));
                    accepted.for_each(|(_, domain)| topology.domain(domain).add_to(&mut carriers));
                }
            }
            match rule.operator {
                Operator::NotIn | Operator::DoesNotExist => nodes.difference_with(&carriers),
                _ => nodes.intersect_with(&carriers),
            }
        }
        nodes
    }
}
