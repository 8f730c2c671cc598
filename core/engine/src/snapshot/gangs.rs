//! Gangs, as readers see them.

use std::collections::BTreeSet;

use super::{PodPhase, Snapshot};
use crate::model::{Name, Time};
use crate::workloads::{GangRecord, Phase, Role};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GangView {
    pub name: Name,
    /// Both are empty if no queue admits it.
    pub application: Name,
    pub queue: Name,
    /// `Gathering`, `Placed`, `Dissolved` (timed out as Soft) or `Failed` (as Hard).
    pub phase: &'static str,
    pub hard: bool,
    /// How many members must be placed together. Zero if it is not declared by count.
    pub minimum: usize,
    pub members: usize,
    pub placed: usize,
    pub deadline: Option<Time>,
    /// The namespace and name of a member that waits, whose explanation is the gang's.
    pub waiting_member: Option<(Name, Name)>,
}

impl Snapshot {
    /// Those that have a member, in no particular order.
    pub fn gangs(&self) -> impl Iterator<Item = GangView> + '_ {
        let gangs: BTreeSet<_> = self.workloads.pods().filter_map(|(_, pod)| pod.gang).collect();
        gangs.into_iter().map(|gang| self.gang_view(self.workloads.gang(gang)))
    }

    fn gang_view(&self, gang: &GangRecord) -> GangView {
        let real = gang.members.iter().filter(|id| self.workloads.pod(**id).role != Role::Absent);
        let members: Vec<_> = real.map(|id| self.pod(*id)).collect();
        let admitted = members.iter().find_map(|pod| pod.application().zip(pod.queue()));
        let waiting = members.iter().find(|pod| pod.phase() == PodPhase::Waiting);
        GangView {
            name: gang.name.clone(),
            application: admitted.map(|(application, _)| application.clone()).unwrap_or_default(),
            queue: admitted.map(|(_, queue)| queue.clone()).unwrap_or_default(),
            phase: match gang.phase {
                Phase::Gathering | Phase::Restarting => "Gathering",
                Phase::Placed => "Placed",
                Phase::Dissolved => "Dissolved",
                Phase::Failed => "Failed",
            },
            hard: gang.hard,
            minimum: gang.total_minimum(),
            members: members.len(),
            placed: members.iter().filter(|pod| pod.node().is_some()).count(),
            deadline: gang.deadline,
            waiting_member: waiting
                .map(|pod| (pod.profile().namespace.clone(), pod.name().clone())),
        }
    }
}
