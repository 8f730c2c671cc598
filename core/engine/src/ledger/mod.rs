//! The scheduler's own records: each pod's progress, gangs and disruption budgets.

mod budgets;
mod gang;
mod pod;
mod sums;

use std::sync::Arc;

pub(crate) use budgets::Budgets;
pub(crate) use gang::{Demand, Gang, GangId, Phase};
pub(crate) use pod::{Departure, Owner, Pod, PodState, Refusal, Role};
pub(crate) use sums::QueueSums;

use crate::cow_vec::CowVec;
use crate::ids::PodId;
use crate::model::Options;
use crate::model::{GangTopology, Name, Time};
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
    /// Members above the minimum, which may stand in for one that fits nowhere.
    pub(crate) spares: Vec<PodId>,
    pub(crate) size: Size,
    pub(crate) topology: Option<GangTopology>,
    /// The domain that members already placed have settled.
    pub(crate) domain: Option<Name>,
}

/// Cloning costs what changes afterwards.
#[derive(Clone, Default)]
pub(crate) struct Ledger {
    pub(crate) options: Options,
    pub(crate) now: Time,
    pub(crate) state_complete: bool,
    pods: CowVec<Pod>,
    gangs: CowVec<Arc<Gang>>,
    pub(crate) budgets: Budgets,
    /// Per queue, the usage of pods that are on their way out.
    pub(crate) departing: QueueSums,
    /// Per queue, the quota kept for pods that wait for their victims.
    pub(crate) claimed: QueueSums,
    /// Pods whose eviction was refused, and when they may be victims again.
    pub(crate) spared: imbl::HashMap<PodId, Time>,
    pub(crate) reservations: imbl::OrdMap<Unit, Arc<Reservation>>,
    /// The places in line that a limit held at the last count, by pod and its sequence number.
    pub(crate) limited: Arc<rustc_hash::FxHashMap<PodId, (u64, Limit)>>,
    /// The lowest priority among our placed pods.
    pub(crate) lowest_priority: Option<i32>,
}

/// Nodes set aside, as they drain, for the unit at the head of a queue.
#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub(crate) lead: PodId,
    pub(crate) members: Vec<PodId>,
    pub(crate) planned: Time,
    pub(crate) layout_version: u64,
}

impl Ledger {
    pub(crate) fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    pub(crate) fn pod(&self, id: PodId) -> &Pod {
        &self.pods[id.index()]
    }

    pub(crate) fn pod_mut(&mut self, id: PodId) -> &mut Pod {
        self.pods.entry(id.index())
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = (PodId, &Pod)> {
        (0..).map(PodId).zip(self.pods.iter()).filter(|(_, pod)| pod.state != PodState::Vacant)
    }

    pub(crate) fn gang(&self, id: GangId) -> &Gang {
        &self.gangs[id.index()]
    }

    pub(crate) fn gang_mut(&mut self, id: GangId) -> &mut Gang {
        Arc::make_mut(self.gangs.entry(id.index()))
    }

    pub(crate) fn set_gang(&mut self, id: GangId, gang: Gang) {
        *self.gangs.entry(id.index()) = Arc::new(gang);
    }

    /// The limit that held this place in line when those ahead of it were last counted.
    pub(crate) fn limit_on(&self, lead: PodId) -> Option<Limit> {
        self.limited
            .get(&lead)
            .filter(|(sequence, _)| *sequence == self.pod(lead).sequence)
            .map(|(_, limit)| *limit)
    }

    /// A gang's member is scheduled on its own once the gang's minimum is placed.
    pub(crate) fn unit_of(&self, id: PodId) -> Unit {
        let pod = self.pod(id);
        match pod.gang {
            Some(gang) if pod.state == PodState::InGang || pod.essential => Unit::Gang(gang),
            _ => Unit::Pod(id),
        }
    }
}
