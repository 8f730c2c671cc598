//! Plans tried on the cluster inside a trial, which the caller then commits or drops.
//!
//! Scheduling and explaining run the same planner, on the live cluster and on a snapshot's overlay.

mod backfill;
mod cause;
mod costs;
mod draining;
mod eligibility;
mod expected;
mod flavors;
mod gang_status;
mod guarantees;
mod moving;
mod outlook;
mod overruns;
mod packing;
mod passing;
mod preemption;
mod quota_cut;
mod remedies;
mod resorts;
mod search;
mod status;
mod taking;
mod victims;

pub(crate) use cause::PreemptionCause;
pub(crate) use costs::VictimCostCache;
pub(crate) use preemption::PreemptionPlan;
pub(crate) use remedies::{Advice, Advisor};
pub(crate) use status::{Detail, WaitStatus};
pub(crate) use victims::{Basis, DrainingNodes, Victim};

use std::sync::Arc;

use self::eligibility::PreemptorContext;
use self::resorts::{Protections, Resort, Waiver};
use crate::cluster::{Cluster, NodeSet};
use crate::ids::{NodeId, PodId, QueueId};
use crate::model::{Name, Time};
use crate::queue::{Limit, QueueState};
use crate::workloads::{PodRecord, PodState, Request, Unit, Workloads};

/// Where each member of a unit goes.
pub(crate) type Placements = Vec<(PodId, NodeId)>;

pub(crate) struct Planner<'a> {
    cluster: &'a mut Cluster,
    queues: &'a QueueState,
    workloads: &'a Workloads,
    /// Pods and nodes looked at so far, by which the caller paces retries.
    pub(crate) work: usize,
    device_work_before: usize,
    /// When a pod that was too young, or was spared, first becomes a possible victim.
    pub(crate) eligible_at: Option<Time>,
    pub(crate) detail: Detail,
    /// The namespace whose tenant reads the words, and is told no name from another.
    pub(crate) reader: Option<Name>,
    resort: Resort,
    waiver: Option<Waiver>,
    protections: Protections,
    /// The time as of which victims' work is weighed.
    costs_at: Time,
    /// Set while a reservation is planned again.
    draining: Option<DrainingNodes>,
    /// Set while pods' ends are read for a unit that waits for their room.
    waiter: Option<Box<PreemptorContext>>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(
        cluster: &'a mut Cluster,
        queues: &'a QueueState,
        workloads: &'a Workloads,
    ) -> Self {
        Self {
            device_work_before: cluster.device_work(),
            cluster,
            queues,
            workloads,
            work: 0,
            eligible_at: None,
            detail: Detail::Full,
            reader: None,
            resort: Resort::Plain,
            waiver: None,
            protections: Protections::default(),
            costs_at: workloads.now,
            draining: None,
            waiter: None,
        }
    }

    /// Gives its work with that of the searches for devices, which one look at a node can set off.
    pub(crate) fn all_work(&self) -> usize {
        self.work + (self.cluster.device_work() - self.device_work_before)
    }

    fn pod(&self, id: PodId) -> &'a PodRecord {
        self.workloads.pod(id)
    }

    /// A single pod as a unit.
    pub(crate) fn request_of(&self, pod: PodId) -> Request {
        let size = self.cluster.least_charge(pod).into_owned();
        Request { lead: pod, members: vec![pod], spares: Vec::new(), size }
    }

    /// What a unit asks for. `None` if it is not in line.
    pub(crate) fn request_in_line(&self, unit: Unit) -> Option<Arc<Request>> {
        match unit {
            Unit::Gang(gang) => self.workloads.gang(gang).request.clone(),
            Unit::Pod(pod) => matches!(self.pod(pod).state, PodState::Queued(_))
                .then(|| Arc::new(self.request_of(pod))),
        }
    }

    /// The limit that the members as placed would pass together. The line checks only the lead's
    /// limits, which says too little if a spare was used, or the members are of several applications.
    fn limit_on_placements(&self, request: &Request, placements: &Placements) -> Option<Limit> {
        let app_of = |pod: PodId| self.pod(pod).app();
        if request.spares.is_empty()
            && placements.iter().all(|(pod, _)| app_of(*pod) == app_of(request.lead))
        {
            return None;
        }
        let charges = placements.iter().map(|(pod, node)| self.cluster.charge_on(*pod, *node));
        let charges = Vec::from_iter(charges);
        let members = placements.iter().zip(&charges);
        let members = members.filter_map(|((pod, _), charge)| Some((app_of(*pod)?, &**charge)));
        self.queues.limit_on_all(&members.collect::<Vec<_>>())
    }

    /// Runs `attempt` in a nested trial that is kept only if it succeeds.
    fn attempt<T>(&mut self, attempt: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.cluster.begin();
        let outcome = attempt(self);
        if outcome.is_some() {
            self.cluster.commit();
        } else {
            self.cluster.rollback();
        }
        outcome
    }

    /// Runs `look` in a nested trial that is always dropped.
    fn dry_run<T>(&mut self, look: impl FnOnce(&mut Self) -> T) -> T {
        self.cluster.begin();
        let outcome = look(self);
        self.cluster.rollback();
        outcome
    }

    fn leaf_of(&self, pod: &PodRecord) -> Option<QueueId> {
        pod.app().map(|app| self.queues.leaf_of(app))
    }

    fn is_under(&self, pod: PodId, queue: QueueId) -> bool {
        self.leaf_of(self.pod(pod)).is_some_and(|leaf| self.queues.is_within(leaf, queue))
    }

    /// `namespace/name`.
    fn pod_name(&self, pod: PodId) -> String {
        format!("{}/{}", self.cluster.profile_of(pod).namespace, self.pod(pod).name)
    }
}

fn node_set(nodes: &[NodeId]) -> NodeSet {
    nodes.iter().map(|node| node.index()).collect()
}
