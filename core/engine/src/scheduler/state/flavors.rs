//! Keeps each pod's charge in step with the flavors of its node.

use std::borrow::Cow;
use std::sync::Arc;

use super::State;
use crate::cluster::FlavorQuota;
use crate::ids::PodId;
use crate::model::{Charge, Output};
use crate::workloads::PodState;

impl State {
    /// Records what the pod costs where it is, or where it holds room. A refund gives back just that,
    /// whatever has become of the node's labels since.
    #[inline]
    pub fn note_charge(&mut self, id: PodId) {
        if !self.cluster.has_flavors(id) && self.pod(id).charge.is_none() {
            return;
        }
        // A nominee keeps what its plan found that its devices would cost.
        let is_planned = self.pod(id).state == PodState::Nominated && self.pod(id).charge.is_some();
        if is_planned && self.cluster.asks_for_devices(id) {
            return;
        }
        let charge = match self.cluster.node_of(id).or(self.cluster.hold_of(id)) {
            Some(node) => self.cluster.charge_on(id, node),
            None => self.cluster.least_charge(id),
        };
        let charge = match charge {
            Cow::Borrowed(_) => None,
            Cow::Owned(charge) => {
                if *self.last_charge != charge {
                    self.last_charge = Arc::new(charge);
                }
                Some(self.last_charge.clone())
            }
        };
        let old = std::mem::replace(&mut self.workloads.pod_mut(id).charge, charge);
        if old.is_some() || self.pod(id).charge.is_some() {
            self.report_charge(id);
        }
    }

    /// Tells the caller what one of our pods costs on its node, for accounting.
    fn report_charge(&mut self, id: PodId) {
        let (pod, cluster) = (self.workloads.pod(id), &self.cluster);
        let is_billed = pod.app().is_some() && !pod.key.is_empty() && cluster.node_of(id).is_some();
        if !(is_billed && self.policy().reports_status) {
            return;
        }
        let (size, names) = (pod.charged(cluster.size_of(id)), cluster.resources());
        self.last_reported.take_if(|(last, _)| last != size);
        let (_, charge) = self.last_reported.get_or_insert_with(|| {
            let flavors =
                cluster.flavors().iter().filter(|it| it.config.is_some() && size.get(it.id) > 0);
            let flavors = flavors.map(|flavor| names.name(flavor.id).clone()).collect();
            (size.clone(), Arc::new(Charge { resources: names.named(size.iter()), flavors }))
        });
        self.outputs.push(Output::Charged { key: pod.key.clone(), charge: charge.clone() });
    }

    /// Charges a placed pod for the flavors that its node has now.
    pub fn recharge(&mut self, id: PodId) {
        let (pod, cluster) = (self.pod(id), &self.cluster);
        let Some((app, node)) = pod.app().zip(cluster.node_of(id)) else { return };
        let (old, new) = (pod.charged(cluster.size_of(id)), cluster.charge_on(id, node));
        if *old == *new {
            return;
        }
        let (old, new, leaving) = (old.clone(), new.into_owned(), i128::from(pod.is_leaving()));
        self.count_departure(id, -leaving);
        self.note_charge(id);
        self.count_departure(id, leaving);
        self.queues.recharge(app, &old, &new);
    }

    /// What the pod's application may still use of each flavor, if the pod has any that is bounded.
    #[inline]
    pub fn flavor_quota(&self, id: PodId) -> Option<FlavorQuota> {
        let app = self.cluster.has_flavors(id).then(|| self.pod(id).app())??;
        FlavorQuota::of(self.cluster.flavors(), |flavor| self.queues.left_for(app, flavor.id))
    }

    /// Tells apart the users and groups whose own limits on flavors apply to the pod.
    #[inline]
    pub(super) fn accounts_bounding_flavors(&self, id: PodId) -> Option<u32> {
        let app = self.cluster.has_flavors(id).then(|| self.pod(id).app())??;
        self.queues.accounts_bounding(app, self.cluster.flavors().iter().map(|it| it.id))
    }
}
