//! Waiting pods, grouped by what they wait for.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{PodView, Snapshot};
use crate::ids::{PodId, ShapeId};
use crate::model::{Name, Resources, Time, WaitReason};
use crate::plan::Planner;
use crate::queue::Limit;
use crate::resource::Totals;
use crate::workloads::{GangId, Owner, PodState};

/// Each diagnosis looks at every node, so only this many kinds of pod, the most numerous, get one.
const MAX_DIAGNOSED: usize = 64;

const UNDIAGNOSED: &str =
    "Pods of many kinds that have found no node. Each one's explanation says why.";
const UNTRIED: &str = "These pods fit, and wait for their turn.";

/// The pods of one queue that wait for the same thing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WaitingGroup {
    /// The same from one snapshot to the next, while the cause is.
    pub id: u64,
    pub reason: WaitReason,
    /// Empty if no queue admits them.
    pub queue: Name,
    pub requested: Resources,
    /// When the oldest was created.
    pub since: Time,
    /// Oldest first.
    pods: Vec<PodId>,
    diagnosis: Option<String>,
}

impl WaitingGroup {
    pub fn count(&self) -> usize {
        self.pods.len()
    }
}

/// What a pod waits for, as far as can be told without checking a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum WaitKey<'a> {
    Refusal(&'a str),
    Fields(&'a [Name]),
    Limit(Limit),
    Members(GangId),
    Victims(PodId),
    RoomForGang(GangId),
    /// With what tells apart users whose limits on flavors differ.
    Room(ShapeId, Option<u32>),
}

impl WaitKey<'_> {
    pub(super) fn reason(self) -> WaitReason {
        match self {
            Self::Refusal(_) => WaitReason::Rejected,
            Self::Fields(_) => WaitReason::Unsupported,
            Self::Limit(_) => WaitReason::QuotaExceeded,
            Self::Members(_) => WaitReason::WaitingForGang,
            Self::Victims(_) | Self::RoomForGang(_) | Self::Room(..) => WaitReason::Unschedulable,
        }
    }
}

impl Snapshot {
    /// Groups the waiting pods, the largest group first.
    pub fn waiting(&self) -> Vec<WaitingGroup> {
        let mut kinds = FxHashMap::<_, Vec<PodId>>::default();
        for pod in self.pods() {
            if let Some(wait_key) = self.wait_key(pod.id) {
                kinds.entry((pod.queue(), wait_key)).or_default().push(pod.id);
            }
        }
        let mut kinds = Vec::from_iter(kinds);
        kinds.sort_unstable_by_key(|(_, pods)| (Reverse(pods.len()), pods[0]));

        let mut cluster = self.cluster.overlay();
        let mut planner = Planner::new(&mut cluster, &self.queues, &self.workloads);
        let mut groups = FxHashMap::<u64, WaitingGroup>::default();
        let mut diagnosed = 0;
        for ((queue, wait_key), pods) in kinds {
            let reason = wait_key.reason();
            // Pods of different shapes often fail for one cause, which only a diagnosis shows.
            let (reason, cause, diagnosis) = if reason != WaitReason::Unschedulable {
                (reason, FxBuildHasher.hash_one(wait_key), None)
            } else if diagnosed < MAX_DIAGNOSED {
                diagnosed += 1;
                match planner.status(pods[0], None) {
                    Some(status) => (status.reason, status.cause, Some(status.message())),
                    None => (WaitReason::WaitingInLine, 0, Some(UNTRIED.into())),
                }
            } else {
                (reason, 1, Some(UNDIAGNOSED.into()))
            };
            let id = FxBuildHasher.hash_one((queue, reason, cause));
            let group = groups.entry(id).or_insert_with(|| WaitingGroup {
                id,
                reason,
                queue: queue.cloned().unwrap_or_default(),
                requested: Resources::default(),
                since: Time::default(),
                pods: Vec::new(),
                diagnosis,
            });
            group.pods.extend(pods);
        }
        let mut groups: Vec<_> = groups.into_values().map(|group| self.summed(group)).collect();
        groups.sort_unstable_by_key(|group| (Reverse(group.count()), group.id));
        groups
    }

    /// Oldest first. The group must be one of this snapshot's.
    pub fn pods_in<'a>(&'a self, group: &'a WaitingGroup) -> impl Iterator<Item = PodView<'a>> {
        group.pods.iter().map(|id| self.pod(*id))
    }

    /// Why the group waits, in the words of one of its pods' status.
    pub fn describe(&self, group: &WaitingGroup) -> String {
        group.diagnosis.clone().unwrap_or_else(|| {
            let (pod, mut cluster) = (group.pods[0], self.cluster.overlay());
            let mut planner = Planner::new(&mut cluster, &self.queues, &self.workloads);
            let status = planner.status(pod, self.limit_on(pod));
            status.map_or_else(|| UNTRIED.into(), |status| status.message())
        })
    }

    pub(super) fn wait_key(&self, id: PodId) -> Option<WaitKey<'_>> {
        let pod = self.workloads.pod(id);
        let limit = || self.limit_on(id).map(WaitKey::Limit);
        match (pod.state, &pod.owner, pod.gang) {
            (PodState::Rejected, ..) if let Some(fault) = pod.fault(&self.queues) => {
                Some(WaitKey::Refusal(fault))
            }
            (PodState::Rejected, Owner::Unadmitted(refusal), _) => {
                Some(WaitKey::Refusal(&refusal.reason))
            }
            (PodState::Unsupported, ..) => {
                Some(WaitKey::Fields(&self.cluster.profile_of(id).rules.unsupported))
            }
            (PodState::Nominated, _, Some(gang)) => Some(WaitKey::RoomForGang(gang)),
            (PodState::Nominated, ..) => Some(WaitKey::Victims(id)),
            (PodState::Queued(key), ..) => {
                limit().or(Some(WaitKey::Room(self.cluster.shape_of(id), key.accounts())))
            }
            (PodState::InGang, _, Some(gang)) => match self.workloads.gang(gang).request {
                Some(_) => limit().or(Some(WaitKey::RoomForGang(gang))),
                None => Some(WaitKey::Members(gang)),
            },
            _ => None,
        }
    }

    fn summed(&self, mut group: WaitingGroup) -> WaitingGroup {
        group.pods.sort_by_cached_key(|id| {
            let pod = self.workloads.pod(*id);
            (pod.created, pod.sequence)
        });
        let mut requested = Totals::default();
        group.pods.iter().for_each(|id| requested.add(self.cluster.size_of(*id)));
        group.requested = self.cluster.resources().named(requested.iter());
        group.since = self.workloads.pod(group.pods[0]).created;
        group
    }
}
