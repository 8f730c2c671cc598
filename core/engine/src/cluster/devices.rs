//! What the scheduler and readers need of devices, besides the filter's answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::filter::devices::DeviceChanges;
use super::state::Holds;
use super::view::DeviceCount;
use super::{Cluster, FrozenCluster};
use crate::ids::{NodeId, PodId, ResourceId};
use crate::model::{Name, Profile};

impl Cluster {
    /// Gives what all searches for devices have cost so far, in pods and nodes looked at.
    pub(crate) fn device_work(&self) -> usize {
        self.filters.devices.work()
    }

    /// Follows a change of device classes, which serve extended resources and are flavors.
    pub(super) fn follow_classes(&mut self) {
        let classes = self.filters.devices.classes();
        let names =
            classes.flat_map(|(_, implicit, named)| [Some(implicit), named.cloned()]).flatten();
        let mut served =
            Vec::from_iter(names.filter_map(|name| self.state.resources.bounded(&name)));
        served.sort_unstable();
        served.dedup();
        let before = std::mem::replace(&mut self.state.served, served.into());
        if before != self.served {
            self.order.invalidate();
            // Sleepers are filed by what they are short of.
            self.state.nodes().for_each(|node| self.sleepers.node_changed(node));
        }
        let configs = Vec::from_iter(self.flavors().iter().filter_map(|it| it.config.clone()));
        if self.set_flavors(&configs) {
            let pods = self.state.live_pods().map(|(pod, _)| pod);
            let with_devices = pods.filter(|pod| self.state.asks_for_devices(*pod));
            self.filters.devices.changes.recharged.extend(with_devices);
        }
    }

    #[inline]
    pub(crate) fn take_device_changes(&mut self) -> Option<DeviceChanges> {
        let DeviceChanges { freed, overtaken, recharged } = &self.filters.devices.changes;
        let has_any = !(freed.is_empty() && overtaken.is_empty() && recharged.is_empty());
        has_any.then(|| std::mem::take(&mut self.filters.devices.changes))
    }

    /// Whether the node reaches a device whose pods have gone, and whose claim is about to lose it.
    pub(crate) fn are_devices_coming_free(&self, node: NodeId) -> bool {
        self.filters.devices.is_any_coming_free(node)
    }

    /// Whether the pod could do with other devices than it prefers.
    pub(crate) fn has_device_alternatives(&mut self, pod: PodId) -> bool {
        self.asks_for_devices(pod)
            && self.filters.devices.has_alternatives(self.index.over(&self.state), pod)
    }

    /// Lists the pods on other nodes that have devices which the pod could use on this one.
    pub(crate) fn remote_device_holders(&mut self, pod: PodId, node: NodeId) -> Vec<PodId> {
        match self.asks_for_devices(pod) {
            true => self.filters.devices.remote_holders(self.index.over(&self.state), pod, node),
            false => Vec::new(),
        }
    }

    /// Has the devices that are coming free count as free, or as taken again. It is set only within a trial that is dropped.
    pub(crate) fn count_devices_coming_free(&mut self, as_free: bool) {
        self.filters.devices.look_ahead(self.index.over(&self.state), as_free, &mut self.sleepers);
    }

    /// Lists the pod's claims that no other pod has, and whose allocation keeps it off a node that
    /// passes every other filter.
    pub(crate) fn pinning_claims(&mut self, pod: PodId) -> Vec<Name> {
        let mut claims =
            self.filters.devices.claims_that_may_pin(self.index.over(&self.state), pod);
        if !claims.is_empty() {
            let mut profile = Profile::clone(self.profile_of(pod));
            Arc::make_mut(&mut profile.rules).device_claims.clear();
            let priority = self.pod_shape(pod).priority;
            let open = self.with_shape(profile, priority, |it, id| it.feasible(id, Holds::Ignored));
            claims.retain(|(_, reached)| !open.is_subset(reached));
        }
        claims.into_iter().map(|(name, _)| name).collect()
    }
}

impl FrozenCluster {
    /// Counts by class the devices that one node reaches or, with `None`, that any does.
    pub(crate) fn device_counts(&self, node: Option<NodeId>) -> Vec<DeviceCount> {
        self.filters.devices.counts(node)
    }
}

/// One kind of accelerator.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Accelerator {
    Resource(ResourceId),
    /// The devices of one DRA driver. All the cuts or shares of one count as one.
    Driver(Name),
}

impl Cluster {
    /// Gives for each kind how many there are, and how many are wholly free on each node that has such.
    pub(crate) fn accelerator_stock(&self) -> BTreeMap<Accelerator, (i64, BTreeMap<NodeId, i64>)> {
        let mut stock = BTreeMap::new();
        for resource in self.state.accelerators() {
            let listing = self.nodes().filter(|node| self.listed(*node, resource) > 0);
            let free = listing.map(|node| (node, self.free(node, resource))).filter(|it| it.1 > 0);
            let total = crate::resource::saturate(self.capacity().get(resource));
            stock.insert(Accelerator::Resource(resource), (total, free.collect()));
        }
        for node in self.nodes() {
            for (driver, is_free) in self.filters.devices.accelerators_on(node) {
                let (total, free): &mut (i64, BTreeMap<_, _>) =
                    stock.entry(Accelerator::Driver(driver.clone())).or_default();
                *total += 1;
                if is_free {
                    *free.entry(node).or_default() += 1;
                }
            }
        }
        stock
    }

    pub(crate) fn accelerators_asked(&mut self, pod: PodId, kind: &Accelerator) -> i64 {
        match kind {
            Accelerator::Resource(resource) => self.size_of(pod).get(*resource),
            Accelerator::Driver(_) => {
                self.filters.devices.accelerators_asked(self.index.over(&self.state), pod)
            }
        }
    }

    /// Whether the devices that the pod needs are free on the node.
    pub(crate) fn has_devices_for(&mut self, pod: PodId, node: NodeId) -> bool {
        self.filters.devices.copy_bound(self.index.over(&self.state), pod, false)(node, 1) > 0
    }
}
