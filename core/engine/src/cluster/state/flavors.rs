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
use crate::resource::Size;

#[derive(Clone)]
pub(crate) struct Flavor {
    pub(crate) id: ResourceId,
    pub(crate) resource: ResourceId,
    /// `None` for the names that a device class brings with it.
    pub(crate) config: Option<FlavorConfig>,
    /// The present nodes that have it, if it is a flavor of nodes.
    pub(in crate::cluster) nodes: NodeSet,
}

impl Flavor {
    fn labels(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.config.iter().flat_map(|it| it.node_selector.iter())
    }
}

/// A bit for each flavor, by its place among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FlavorSet(pub(in crate::cluster) u64);

impl FlavorSet {
    pub(in crate::cluster) fn contains(self, position: usize) -> bool {
        self.0 >> position & 1 == 1
    }
}

impl ClusterState {
    pub(crate) fn flavors(&self) -> &[Flavor] {
        &self.flavors
    }

    /// Lists those that count a resource on some nodes. The others count devices.
    pub(crate) fn node_flavors(&self) -> &[Flavor] {
        &self.flavors[..self.node_flavors]
    }

    /// Sets the flavors: those of the queue file, and then the names that device classes bring.
    pub(in crate::cluster) fn define_flavors(
        &mut self,
        configs: &[FlavorConfig],
        of_classes: &[ResourceId],
    ) {
        let define = |config: &FlavorConfig| {
            let id = self.resources.bounded(&config.name)?;
            let resource = if config.device_class.is_empty() {
                self.resources.bounded(&config.resource)?
            } else {
                id
            };
            Some(Flavor { id, resource, config: Some(config.clone()), nodes: NodeSet::new() })
        };
        let mut flavors = Vec::from_iter(configs.iter().filter_map(define));
        flavors.sort_by_key(|it| it.id == it.resource);
        flavors.extend(of_classes.iter().map(|&id| Flavor {
            id,
            resource: id,
            config: None,
            nodes: NodeSet::new(),
        }));
        flavors.truncate(MAX_FLAVORS);
        self.node_flavors = flavors.partition_point(|it| it.id != it.resource);
        self.flavors = Arc::new(flavors);
        members(&self.all_nodes()).for_each(|node| self.match_flavors(node));
    }

    /// Notes which flavors a node has, now that it has come, changed or gone.
    pub(in crate::cluster) fn match_flavors(&mut self, node: NodeId) {
        for position in 0..self.node_flavors {
            let (flavor, labels) = (&self.flavors[position], &self.node(node).labels);
            let has = self.is_present(node)
                && flavor.labels().all(|(key, it)| labels.get(key) == Some(it));
            if has != flavor.nodes.contains(node.index()) {
                let nodes = &mut Arc::make_mut(&mut self.flavors)[position].nodes;
                nodes.grow(node.index() + 1);
                nodes.set(node.index(), has);
            }
        }
    }

    fn flavors_where(&self, test: impl Fn(&Flavor) -> bool) -> FlavorSet {
        let bit = |(position, flavor)| u64::from(test(flavor)) << position;
        FlavorSet(self.node_flavors().iter().enumerate().map(bit).sum())
    }

    /// Whether the pod's charge depends on what it gets: it asks for devices, or for a resource that
    /// has flavors.
    #[inline]
    pub(crate) fn has_flavors(&self, pod: PodId) -> bool {
        !self.flavors.is_empty() && (self.has_node_flavors(pod) || self.asks_for_devices(pod))
    }

    pub(in crate::cluster) fn has_node_flavors(&self, pod: PodId) -> bool {
        self.node_flavors().iter().any(|flavor| self.size_of(pod).get(flavor.resource) > 0)
    }

    /// Gives a pod's request, and the node's flavors of that.
    pub(in crate::cluster) fn request_on(&self, pod: PodId, node: NodeId) -> Cow<'_, Size> {
        self.flavored(self.size_of(pod), self.flavors_where(|it| it.nodes.contains(node.index())))
    }

    /// Gives a pod's request, and the flavors that it selects.
    #[inline]
    pub(in crate::cluster) fn request_anywhere(&self, pod: PodId) -> Cow<'_, Size> {
        let shape = self.pod_shape(pod);
        if self.node_flavors == 0 {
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
        let selected = self.flavors_where(|it| it.labels().all(is_required));
        self.flavored(&shape.size, selected)
    }

    /// Gives each of these flavors the amount that `size` has of its resource.
    pub(in crate::cluster) fn flavored<'a>(
        &self,
        size: &'a Size,
        flavors: FlavorSet,
    ) -> Cow<'a, Size> {
        let mut charge = Cow::Borrowed(size);
        for (_, flavor) in
            self.node_flavors().iter().enumerate().filter(|it| flavors.contains(it.0))
        {
            let missing = size.get(flavor.resource) - size.get(flavor.id);
            if missing > 0 {
                charge.to_mut().add(flavor.id, missing);
            }
        }
        charge
    }

    /// Lists the distinct sets of flavors that `size` would be charged on these nodes, if they offer it.
    pub(in crate::cluster) fn node_flavor_choices(
        &self,
        size: &Size,
        nodes: &NodeSet,
    ) -> Vec<FlavorSet> {
        let asked = |flavor: &Flavor| size.get(flavor.resource) > 0;
        let offers = |node: &NodeId| {
            self.node_flavors()
                .iter()
                .any(|it| asked(it) && self.allocatable(*node, it.resource) > 0)
        };
        let mut kinds = vec![both(nodes, &self.present)];
        for flavor in self.node_flavors().iter().filter(|it| asked(it)) {
            let halves = |mut outside: NodeSet| {
                let inside = both(&outside, &flavor.nodes);
                outside.difference_with(&inside);
                [inside, outside]
            };
            kinds = kinds.into_iter().flat_map(halves).filter(|it| !it.is_clear()).collect();
        }
        let choice =
            |node: NodeId| self.flavors_where(|it| asked(it) && it.nodes.contains(node.index()));
        let choices = kinds.iter().filter_map(|kind| members(kind).find(offers).map(choice));
        BTreeSet::from_iter(choices).into_iter().collect()
    }

    /// Sums what a flavor's nodes have of its resource, and what all pods on them use.
    pub(in crate::cluster) fn node_flavor_totals(&self, flavor: &Flavor) -> [i128; 2] {
        let listing = members(&flavor.nodes).filter(|node| self.listed(*node, flavor.resource) > 0);
        listing.fold([0, 0], |[all, used], node| {
            let allocatable = i128::from(self.listed(node, flavor.resource));
            [all + allocatable, used + self.node_info(node).used.get(flavor.resource)]
        })
    }
}
