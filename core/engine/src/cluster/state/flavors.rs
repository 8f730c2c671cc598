//! Flavors: which nodes have which, and what a pod is charged for them.
//!
//! A flavor has a resource id, but only queues count it. No node offers it and no pod asks for it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::{ClusterState, NodeSet, both, members};
use crate::config::{FlavorConfig, MAX_FLAVORS};
use crate::ids::{NodeId, PodId, ResourceId};
use crate::model::{Name, NodeTerm, Operator};
use crate::resource::{Size, Totals};

#[derive(Clone)]
pub(crate) struct Flavor {
    pub(crate) id: ResourceId,
    pub(crate) resource: ResourceId,
    config: FlavorConfig,
    /// The present nodes that have it.
    pub(in crate::cluster) nodes: NodeSet,
}

/// A bit for each flavor, by its place in the queue file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FlavorSet(u64);

impl FlavorSet {
    pub(in crate::cluster) fn contains(self, position: usize) -> bool {
        self.0 >> position & 1 == 1
    }
}

impl ClusterState {
    pub(crate) fn flavors(&self) -> &[Flavor] {
        &self.flavors
    }

    pub(in crate::cluster) fn define_flavors(&mut self, configs: &[FlavorConfig]) {
        let define = |config: &FlavorConfig| {
            let id = self.resources.bounded(&config.name)?;
            let resource = self.resources.bounded(&config.resource)?;
            Some(Flavor { id, resource, config: config.clone(), nodes: NodeSet::new() })
        };
        self.flavors = Arc::new(configs.iter().take(MAX_FLAVORS).filter_map(define).collect());
        members(&self.all_nodes()).for_each(|node| self.match_flavors(node));
    }

    /// Notes which flavors a node has, now that it has come, changed or gone.
    pub(in crate::cluster) fn match_flavors(&mut self, node: NodeId) {
        for position in 0..self.flavors.len() {
            let (flavor, labels) = (&self.flavors[position], &self.node(node).labels);
            let has = self.is_present(node)
                && flavor.config.node_selector.iter().all(|(key, it)| labels.get(key) == Some(it));
            if has != flavor.nodes.contains(node.index()) {
                let nodes = &mut Arc::make_mut(&mut self.flavors)[position].nodes;
                nodes.grow(node.index() + 1);
                nodes.set(node.index(), has);
            }
        }
    }

    fn flavors_where(&self, test: impl Fn(&Flavor) -> bool) -> FlavorSet {
        let bit = |(position, flavor)| u64::from(test(flavor)) << position;
        FlavorSet(self.flavors.iter().enumerate().map(bit).sum())
    }

    /// Whether the pod asks for a resource that has flavors.
    pub(crate) fn has_flavors(&self, pod: PodId) -> bool {
        self.flavors.iter().any(|flavor| self.size_of(pod).get(flavor.resource) > 0)
    }

    /// Gives what a queue is charged for a pod on a node: its request, and the node's flavors of that.
    pub(crate) fn charge_on(&self, pod: PodId, node: NodeId) -> Cow<'_, Size> {
        self.flavored(self.size_of(pod), self.flavors_where(|it| it.nodes.contains(node.index())))
    }

    /// Gives what a pod is charged wherever it goes: its request, and the flavors that it selects.
    #[inline]
    pub(crate) fn least_charge(&self, pod: PodId) -> Cow<'_, Size> {
        let shape = self.pod_shape(pod);
        if self.flavors.is_empty() {
            return Cow::Borrowed(&shape.size);
        }
        let is_required = |(key, value): (&Name, &Name)| {
            let requires = |term: &NodeTerm| {
                let mut on_key = term.labels.iter().filter(|it| it.key == *key);
                on_key.any(|it| {
                    it.operator == Operator::In && it.values == std::slice::from_ref(value)
                })
            };
            shape.rules.node_selector.get(key) == Some(value)
                || shape
                    .rules
                    .required_nodes
                    .as_ref()
                    .is_some_and(|it| it.terms.iter().all(requires))
        };
        let selected = self.flavors_where(|it| it.config.node_selector.iter().all(is_required));
        self.flavored(&shape.size, selected)
    }

    /// Gives each of these flavors the amount that `size` has of its resource.
    pub(crate) fn flavored<'a>(&self, size: &'a Size, flavors: FlavorSet) -> Cow<'a, Size> {
        let mut charge = Cow::Borrowed(size);
        for (_, flavor) in self.flavors.iter().enumerate().filter(|it| flavors.contains(it.0)) {
            let missing = size.get(flavor.resource) - size.get(flavor.id);
            if missing > 0 {
                charge.to_mut().add(flavor.id, missing);
            }
        }
        charge
    }

    /// Lists the distinct sets of flavors that `size` would be charged on these nodes, if they offer it.
    pub(crate) fn flavor_choices(&self, size: &Size, nodes: &NodeSet) -> Vec<FlavorSet> {
        let asked = |flavor: &Flavor| size.get(flavor.resource) > 0;
        let offers = |node: &NodeId| {
            self.flavors.iter().any(|it| asked(it) && self.allocatable(*node, it.resource) > 0)
        };
        let choice =
            |node: NodeId| self.flavors_where(|it| asked(it) && it.nodes.contains(node.index()));
        let nodes = both(nodes, &self.present);
        let choices: BTreeSet<_> = members(&nodes).filter(offers).map(choice).collect();
        choices.into_iter().collect()
    }

    /// Sums what a flavor's nodes have of its resource, and what all pods on them use.
    pub(crate) fn flavor_totals(&self, flavor: &Flavor) -> [i128; 2] {
        members(&flavor.nodes).fold([0, 0], |[all, used], node| {
            let allocatable = i128::from(self.allocatable(node, flavor.resource));
            [all + allocatable, used + self.node_info(node).used.get(flavor.resource)]
        })
    }

    /// Gives the cluster's size as queues count it, which is with each flavor.
    pub(crate) fn capacity_with_flavors(&self) -> Totals {
        let mut capacity = self.capacity.clone();
        self.flavors.iter().for_each(|it| capacity.adjust(it.id, self.flavor_totals(it)[0]));
        capacity
    }
}
