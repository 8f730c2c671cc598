//! When resource names are forgotten, and what becomes of pods whose names found no room.

use std::time::Duration;

use super::Engine;
use crate::ids::NodeId;
use crate::model::{Input, Time};
use crate::resource::{ResourceSet, Totals};

/// A sweep visits every shape, queue and application, so tenants cannot cause them more often.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Sweeps {
    last: Time,
}

impl Engine {
    /// Called between inputs, when every id in use is in the records.
    #[inline]
    pub(super) fn sweep_resource_names_before(&mut self, input: &Input) {
        let table = self.cluster.resources();
        if (table.has_grown() || table.is_full_for_pods())
            && (self.now().since(self.sweeps.last) >= SWEEP_INTERVAL
                || (table.has_grown() && matches!(input, Input::Node(_))))
        {
            self.sweep_resource_names();
        }
    }

    #[cold]
    fn sweep_resource_names(&mut self) {
        self.sweeps.last = self.now();
        let mut used = ResourceSet::default();
        self.queues.list_bounded_resources(&mut used);
        self.cluster.sweep_resources(&mut used);
        self.queues.retain_peaks(&used);
    }

    /// The cluster's capacity, if a request is waiting for a name that a node may be about to bring.
    pub(super) fn capacity_if_any_unlisted(&self) -> Option<Totals> {
        self.cluster.resources().unlisted().map(|_| self.cluster.capacity().clone())
    }

    /// Gives their true size to the pods that ask for what this node is the first to offer.
    pub(super) fn list_newly_offered(&mut self, node: NodeId, capacity_before: &Totals) {
        for id in self.cluster.take_unlisted_pods_asking(node, capacity_before) {
            let profile = self.cluster.profile_of(id).clone();
            self.rewrite(id, |engine| engine.reshape(id, &profile));
        }
    }
}
