//! Names, labels and taints inverted into sets of nodes. Each part is built on first use.

use std::cell::OnceCell;

use foldhash::{HashMap, HashMapExt};
use indexmap::IndexSet;
use smallvec::SmallVec;

use super::matching::{NAME_FIELD, is_blank, keeps_out};
use crate::cluster::state::Node;
use crate::cluster::{ClusterState, NodeSet, slot};
use crate::ids::{IdPool, NodeId};
use crate::model::{
    Labels, Name, NodeSelector, NodeTerm, Operator, Requirement, Taint, Toleration,
};

/// Label keys indexed at once. Real clusters select on a few dozen.
const MAX_TOPOLOGIES: usize = 256;
/// Above this many nodes, a bitset is quicker to combine than a list.
const MAX_LISTED: usize = 32;

pub(in crate::cluster) type DomainId = u32;
pub(in crate::cluster) type TopologyId = usize;

/// The nodes with one label or taint. Most labels, such as a host name, are on very few.
#[derive(Default)]
pub(in crate::cluster) struct Carriers {
    listed: SmallVec<[NodeId; 2]>,
    dense: Option<Box<NodeSet>>,
    count: usize,
}

impl Carriers {
    fn insert(&mut self, node: NodeId) {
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

    fn remove(&mut self, node: NodeId) {
        self.count -= 1;
        match &mut self.dense {
            Some(dense) => dense.remove(node.index()),
            None => self.listed.retain(|listed| *listed != node),
        }
    }

    pub(in crate::cluster) fn add_to(&self, set: &mut NodeSet) {
        match &self.dense {
            Some(dense) => set.union_with(dense),
            None => self.listed.iter().for_each(|node| set.insert(node.index())),
        }
    }
}

/// The nodes by their value for one label key. The nodes that share a value are a domain.
#[derive(Default)]
pub(in crate::cluster) struct Topology {
    by_value: HashMap<Name, DomainId>,
    ids: IdPool,
    domains: Vec<Carriers>,
    domain_of: Vec<Option<DomainId>>,
    labelled: NodeSet,
}

impl Topology {
    pub(in crate::cluster) fn domain_of(&self, node: NodeId) -> Option<DomainId> {
        *self.domain_of.get(node.index())?
    }

    pub(in crate::cluster) fn domain(&self, domain: DomainId) -> &Carriers {
        &self.domains[domain as usize]
    }

    pub(in crate::cluster) fn domain_count(&self) -> usize {
        self.by_value.len()
    }

    /// In no particular order.
    pub(in crate::cluster) fn domains(&self) -> impl Iterator<Item = (&Name, DomainId)> {
        self.by_value.iter().map(|(value, domain)| (value, *domain))
    }

    pub(in crate::cluster) fn labelled(&self) -> &NodeSet {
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
        carriers.remove(node);
        if carriers.count == 0 {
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
    taints: HashMap<Taint, Carriers>,
    cordoned: NodeSet,
}

impl Marks {
    fn insert(&mut self, id: NodeId, node: &Node) {
        node.taints.iter().for_each(|taint| match self.taints.get_mut(taint) {
            Some(carriers) => carriers.insert(id),
            None => self.taints.entry(taint.clone()).or_default().insert(id),
        });
        self.cordoned.grow(id.index() + 1);
        self.cordoned.set(id.index(), node.cordoned);
    }

    fn remove(&mut self, id: NodeId, node: &Node) {
        for taint in &node.taints {
            if let Some(carriers) = self.taints.get_mut(taint) {
                carriers.remove(id);
                if carriers.count == 0 {
                    self.taints.remove(taint);
                }
            }
        }
    }
}

#[derive(Default)]
pub(in crate::cluster) struct NodeIndex {
    /// Of present and absent nodes.
    names: OnceCell<HashMap<Name, NodeId>>,
    marks: OnceCell<Marks>,
    keys: IndexSet<Name, foldhash::fast::RandomState>,
    topologies: Vec<Topology>,
}

impl NodeIndex {
    pub(in crate::cluster) fn named(&self, state: &ClusterState, name: &str) -> Option<NodeId> {
        let names = self.names.get_or_init(|| {
            let names = state.nodes.iter().map(|node| node.name.clone()).zip((0..).map(NodeId));
            let mut by_name = HashMap::with_capacity(state.nodes.len());
            by_name.extend(names.filter(|(name, _)| !name.is_empty()));
            by_name
        });
        names.get(name).copied()
    }

    pub(super) fn name(&mut self, name: &Name, node: NodeId) {
        if let Some(names) = self.names.get_mut() {
            names.insert(name.clone(), node);
        }
    }

    pub(super) fn unname(&mut self, name: &Name) {
        if let Some(names) = self.names.get_mut() {
            names.remove(name);
        }
    }

    pub(super) fn replace(&mut self, id: NodeId, old: &Node, new: &Node) {
        if let Some(marks) = self.marks.get_mut() {
            marks.remove(id, old);
            marks.insert(id, new);
        }
        for (key, topology) in self.keys.iter().zip(&mut self.topologies) {
            old.labels.get(key).into_iter().for_each(|value| topology.remove(id, value));
            new.labels.get(key).into_iter().for_each(|value| topology.insert(id, value));
        }
    }

    /// Drops every topology if there are too many, and says so: their ids are then void.
    pub(in crate::cluster) fn shed(&mut self) -> bool {
        let overfull = self.topologies.len() > MAX_TOPOLOGIES;
        if overfull {
            self.keys.clear();
            self.topologies.clear();
        }
        overfull
    }

    pub(in crate::cluster) fn topology_id(
        &mut self,
        state: &ClusterState,
        key: &Name,
    ) -> TopologyId {
        self.keys.get_index_of(key).unwrap_or_else(|| {
            let mut topology = Topology::default();
            for node in state.nodes() {
                if let Some(value) = state.node(node).labels.get(key) {
                    topology.insert(node, value);
                }
            }
            self.topologies.push(topology);
            self.keys.insert_full(key.clone()).0
        })
    }

    pub(in crate::cluster) fn topology(&self, id: TopologyId) -> &Topology {
        &self.topologies[id]
    }

    pub(in crate::cluster) fn by_key(&mut self, state: &ClusterState, key: &Name) -> &Topology {
        let id = self.topology_id(state, key);
        self.topology(id)
    }

    fn marks(&self, state: &ClusterState) -> &Marks {
        self.marks.get_or_init(|| {
            let mut marks = Marks::default();
            state.nodes().for_each(|node| marks.insert(node, state.node(node)));
            marks
        })
    }

    pub(in crate::cluster) fn cordoned(&self, state: &ClusterState) -> &NodeSet {
        &self.marks(state).cordoned
    }

    /// In no particular order.
    pub(in crate::cluster) fn taints(
        &self,
        state: &ClusterState,
    ) -> impl Iterator<Item = (&Taint, &Carriers)> {
        self.marks(state).taints.iter()
    }

    /// The nodes with a taint that keeps out a pod with these tolerations.
    pub(in crate::cluster) fn tainted(
        &self,
        state: &ClusterState,
        tolerations: &[Toleration],
    ) -> NodeSet {
        let mut nodes = state.no_nodes();
        for (_, carriers) in self.taints(state).filter(|(taint, _)| keeps_out(taint, tolerations)) {
            carriers.add_to(&mut nodes);
        }
        nodes
    }

    /// The nodes that match both a node selector and required node affinity.
    pub(in crate::cluster) fn selected(
        &mut self,
        state: &ClusterState,
        labels: &Labels,
        required: Option<&NodeSelector>,
    ) -> NodeSet {
        let mut nodes = match required {
            Some(required) => {
                let mut nodes = state.no_nodes();
                required
                    .terms
                    .iter()
                    .for_each(|term| nodes.union_with(&self.matching(state, term)));
                nodes
            }
            None => state.all_nodes(),
        };
        for (key, value) in labels.iter() {
            let mut carriers = state.no_nodes();
            self.by_key(state, key).add_carriers(value, &mut carriers);
            nodes.intersect_with(&carriers);
        }
        nodes
    }

    pub(in crate::cluster) fn matching(
        &mut self,
        state: &ClusterState,
        term: &NodeTerm,
    ) -> NodeSet {
        if is_blank(term) {
            return state.no_nodes();
        }
        let mut nodes = self.meeting_all(state, &term.labels);
        for rule in &term.fields {
            let mut listed = state.no_nodes();
            let named = rule.values.iter().filter_map(|name| self.named(state, name));
            listed.extend(named.map(NodeId::index));
            match (rule.key.as_str(), rule.operator) {
                (NAME_FIELD, Operator::In) => nodes.intersect_with(&listed),
                (NAME_FIELD, Operator::NotIn) => nodes.difference_with(&listed),
                (NAME_FIELD, _) => {
                    let refused =
                        state.nodes().filter(|node| !rule.accepts(Some(state.node_name(*node))));
                    refused.for_each(|node| nodes.remove(node.index()));
                }
                _ if rule.accepts(Some("")) => {}
                _ => nodes.clear(),
            }
        }
        nodes
    }

    /// As [`reaches`](super::matching::reaches).
    pub(in crate::cluster) fn reached(
        &mut self,
        state: &ClusterState,
        selector: &NodeSelector,
    ) -> NodeSet {
        let mut nodes = state.no_nodes();
        for term in selector.terms.iter().filter(|term| !is_blank(term)) {
            nodes.union_with(&self.meeting_all(state, &term.labels));
        }
        nodes
    }

    pub(in crate::cluster) fn meeting_all(
        &mut self,
        state: &ClusterState,
        rules: &[Requirement],
    ) -> NodeSet {
        let mut nodes = state.all_nodes();
        for rule in rules {
            let topology = self.by_key(state, &rule.key);
            let mut carriers = state.no_nodes();
            match rule.operator {
                Operator::In | Operator::NotIn => {
                    rule.values
                        .iter()
                        .for_each(|value| topology.add_carriers(value, &mut carriers));
                }
                Operator::Exists | Operator::DoesNotExist => {
                    carriers.union_with(&topology.labelled)
                }
                Operator::Gt | Operator::Lt => {
                    let accepted =
                        topology.domains().filter(|(value, _)| rule.accepts(Some(value)));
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
