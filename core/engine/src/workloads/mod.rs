//! The scheduler's own records: each pod's progress, gangs and disruption budgets.

mod budgets;
mod gang;
mod group_tree;
mod job;
mod pod;
mod run_time;
mod sums;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use budgets::Budgets;
pub(crate) use gang::{Declaration, Demand, GangId, GangRecord, Mending, Oversize, Phase};
pub(crate) use group_tree::{GroupTree, Scope};
pub(crate) use job::JobKey;
pub(crate) use pod::{Departure, Owner, PodRecord, PodState, Refusal, Role};
pub(crate) use run_time::{End, Evidence};
pub(crate) use sums::QueueSums;

use crate::cluster::Cluster;
use crate::cow_vec::CowMap;
use crate::cow_vec::CowVec;
use crate::ids::{NodeId, PodId, QueueId};
use crate::model::{Options, Time};
use crate::queue::Limit;
use crate::resource::Size;

/// What takes one place in line and is placed whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Unit {
    Pod(PodId),
    Gang(GangId),
}

/// The pods of a unit, as a plan needs them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    /// Stands for the unit in its queue.
    pub(crate) lead: PodId,
    /// Largest first.
    pub(crate) members: Vec<PodId>,
    /// Members above the minimum, which may replace one that fits nowhere.
    pub(crate) spares: Vec<PodId>,
    /// What the members are charged wherever they go.
    pub(crate) size: Size,
}

/// Cloning costs what changes afterwards.
#[derive(Clone, Default)]
pub(crate) struct Workloads {
    pub(crate) options: Options,
    pub(crate) now: Time,
    pub(crate) state_complete: bool,
    pods: CowVec<PodRecord>,
    gangs: CowVec<Arc<GangRecord>>,
    pub(crate) budgets: Budgets,
    /// Per queue, the usage of pods that are on their way out.
    pub(crate) departing: QueueSums,
    /// Per queue, the quota kept for pods that wait for their victims.
    pub(crate) claimed: QueueSums,
    /// Pods whose eviction was refused, and when they may be victims again.
    pub(crate) spared: CowMap<PodId, Time>,
    pub(crate) reservations: imbl::OrdMap<Unit, Arc<Reservation>>,
    /// By leaf, the unit for which its max is kept as it comes free.
    pub(crate) quota_holds: imbl::OrdMap<QueueId, Arc<Request>>,
    /// The places in line that a limit held at the last count, by pod and its sequence number.
    pub(crate) limited: Arc<rustc_hash::FxHashMap<PodId, (u64, Limit)>>,
    /// The lowest priority among placed pods.
    pub(crate) lowest_priority: Option<i32>,
    /// How many placed pods are expendable, and how many movable.
    pub(crate) expendable: u32,
    pub(crate) movable: u32,
    /// When each pod that was lent reserved room on the word of its limit is to be gone.
    pub(crate) loans: CowMap<PodId, Time>,
    /// How many placed pods are past their soft limit or their loan.
    pub(crate) overrun: u32,
}

/// Nodes set aside, as they drain, for the unit at the head of a queue.
#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub(crate) leaf: QueueId,
    /// An older reservation has a lower one.
    pub(crate) number: u64,
    pub(crate) request: Arc<Request>,
    pub(crate) members: Vec<PodId>,
    pub(crate) planned: Time,
    /// How long it stays on a node where nothing ends.
    pub(crate) patience: Duration,
    /// What it was planned on. It is planned again once they differ.
    pub(crate) versions: [u64; 2],
    /// The arrival numbers of the pods that were on its nodes when it came. Only they set its due time.
    pub(crate) awaited: rustc_hash::FxHashSet<u64>,
}

impl Reservation {
    pub(crate) fn nodes(&self, cluster: &Cluster) -> impl Iterator<Item = NodeId> {
        self.members.iter().filter_map(|pod| cluster.hold_of(*pod))
    }

    pub(crate) fn placements(&self, cluster: &Cluster) -> Vec<(PodId, NodeId)> {
        self.members.iter().filter_map(|pod| Some((*pod, cluster.hold_of(*pod)?))).collect()
    }
}

impl Workloads {
    pub(crate) fn new(options: Options) -> Self {
        Self { state_complete: !options.policy.replays_state, options, ..Self::default() }
    }

    pub(crate) fn pod(&self, id: PodId) -> &PodRecord {
        &self.pods[id.index()]
    }

    #[inline]
    pub(crate) fn prefetch(&self, id: PodId) {
        self.pods.prefetch(id.index());
    }

    #[inline]
    pub(crate) fn pod_mut(&mut self, id: PodId) -> &mut PodRecord {
        self.pods.entry(id.index())
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = (PodId, &PodRecord)> {
        (0..).map(PodId).zip(self.pods.iter()).filter(|(_, pod)| pod.state != PodState::Vacant)
    }

    pub(crate) fn gang(&self, id: GangId) -> &GangRecord {
        &self.gangs[id.index()]
    }

    pub(crate) fn gang_mut(&mut self, id: GangId) -> &mut GangRecord {
        Arc::make_mut(self.gangs.entry(id.index()))
    }

    pub(crate) fn first_unused_gang(&self) -> GangId {
        GangId(self.gangs.len() as u32)
    }

    pub(crate) fn members(&self, id: GangId) -> impl Iterator<Item = (PodId, &PodRecord)> {
        self.gang(id).members.iter().map(|pod| (*pod, self.pod(*pod)))
    }

    /// The leaves that have a reservation.
    pub(crate) fn reserving_leaves(&self) -> Vec<QueueId> {
        self.reservations.values().map(|held| held.leaf).collect()
    }

    /// The limit that held this place in line when those ahead of it were last counted.
    pub(crate) fn limit_on(&self, lead: PodId) -> Option<Limit> {
        self.limited
            .get(&lead)
            .filter(|(sequence, _)| *sequence == self.pod(lead).sequence)
            .map(|(_, limit)| *limit)
    }

    /// The unit that the pod is scheduled with: its gang, until the gang's minimum is placed.
    pub(crate) fn unit_of(&self, id: PodId) -> Unit {
        let pod = self.pod(id);
        match pod.gang {
            Some(gang) if pod.state == PodState::InGang || pod.in_minimum => Unit::Gang(gang),
            _ => Unit::Pod(id),
        }
    }

    /// The pod under whose id this pod's unit is in line.
    pub(crate) fn lead_of(&self, id: PodId) -> PodId {
        let Unit::Gang(gang) = self.unit_of(id) else { return id };
        self.gang(gang).request.as_ref().map_or(id, |request| request.lead)
    }

    /// The pod that events about a unit regard.
    pub(crate) fn event_pod(&self, unit: Unit, request: &Request) -> PodId {
        match unit {
            Unit::Gang(gang) if self.pod(request.lead).role != Role::Real => {
                let real = self.members(gang).find(|(_, pod)| pod.role == Role::Real);
                real.map_or(request.lead, |(id, _)| id)
            }
            _ => request.lead,
        }
    }
}
