//! Pods as they go.

use super::Engine;
use crate::ids::PodId;
use crate::ledger::{Departure, Pod, PodState, Role};
use crate::model::{Name, Output, ReleaseKind};

impl Engine {
    pub(super) fn release(&mut self, application: &Name, key: &Name, kind: ReleaseKind) {
        if key.is_empty() {
            return self.remove_pods(self.pods_of(application), "stopped by the resource manager");
        }
        let Some(id) = self.directory.find(&self.ledger, key) else { return };
        if self.is_si() && self.application_of(id) != *application {
            return;
        }
        match kind {
            ReleaseKind::Stopped => self.remove_pods([id], "stopped by the resource manager"),
            ReleaseKind::BindFailed if self.ledger.pod(id).state.is_placed() => {
                self.bind_refused(id, "the resource manager could not bind it".to_owned());
            }
            ReleaseKind::BindFailed => {}
            _ => self.remove_pod(id),
        }
    }

    /// In si.v1, says of each allocation that it is freed.
    pub(super) fn remove_pods(&mut self, pods: impl IntoIterator<Item = PodId>, why: &str) {
        for id in pods {
            let pod = self.ledger.pod(id);
            if pod.state == PodState::Vacant {
                continue;
            }
            if self.is_si() && pod.state == PodState::Bound && pod.app().is_some() {
                self.send_release(id, ReleaseKind::Stopped, why.to_owned());
            }
            self.remove_pod(id);
        }
    }

    pub(super) fn remove_pod(&mut self, id: PodId) {
        let node = self.cluster.node_of(id);
        self.stand_down(id);
        self.forget_victim(id);
        let successor = self.gangs.take_swap(id);
        self.leave_gang(id);
        self.leave_owner(id);
        self.cluster.remove_pod(id);
        self.reports.forget(id);
        let Pod { key, .. } = std::mem::take(self.ledger.pod_mut(id));
        self.directory.remove(id, &key);
        if let Some(member) = successor {
            self.take_spot(member, node);
        }
    }

    /// The pod stays charged until the cluster says that it is gone.
    pub(super) fn ask_to_leave(&mut self, id: PodId, kind: ReleaseKind, message: String) {
        let pod = self.ledger.pod(id);
        if pod.role == Role::Absent {
            return self.remove_pod(id);
        }
        if pod.is_departing() || self.ledger.options.observe_only {
            return;
        }
        // si.v1 confirms only the release of an allocation.
        let is_over = self.is_si() && pod.state != PodState::Bound;
        self.send_release(id, kind, message);
        if is_over { self.remove_pod(id) } else { self.set_departure(id, Departure::Asked) }
    }

    fn send_release(&mut self, id: PodId, kind: ReleaseKind, message: String) {
        let (application, key) = (self.application_of(id), self.ledger.pod(id).key.clone());
        self.outputs.push(Output::Release { application, key, kind, message });
    }
}
