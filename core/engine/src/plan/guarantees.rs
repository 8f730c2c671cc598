//! Where queues stand against their guarantees and maxima, once a plan's victims are gone.

use smallvec::SmallVec;

use super::Planner;
use super::victims::{Shortfall, Victim};
use crate::ids::{PodId, QueueId, ResourceId};
use crate::resource::{Size, saturate};

/// Some of the queues between a leaf and the root, lowest first.
pub(super) type Side = SmallVec<[QueueId; 4]>;

impl Planner<'_> {
    /// The queues from `leaf` up to, but without, the first that `other` is in too.
    pub(super) fn side(&self, leaf: QueueId, other: QueueId) -> Side {
        self.queues.ancestors(leaf).take_while(|it| !self.queues.is_within(other, *it)).collect()
    }

    /// A queue's usage once departing pods and `victims` are gone and nominated pods have landed.
    pub(super) fn projected(
        &self,
        queue: QueueId,
        resource: ResourceId,
        victims: &[Victim],
    ) -> i128 {
        self.queues.allocated(queue).get(resource) + self.workloads.claimed.get(queue, resource)
            - self.workloads.departing.get(queue, resource)
            - self.usage(victims.iter().map(|victim| victim.pod), queue, resource)
    }

    /// How much of a resource these pods are charged in a queue's subtree.
    pub(super) fn usage(
        &self,
        pods: impl Iterator<Item = PodId>,
        queue: QueueId,
        resource: ResourceId,
    ) -> i128 {
        let inside = pods.filter(|pod| self.is_under(*pod, queue));
        inside.map(|pod| i128::from(self.charge_of(pod).get(resource))).sum()
    }

    /// By how much `size` would still pass the queue's maximum.
    pub(super) fn over_max(&self, queue: QueueId, size: &Size, victims: &[Victim]) -> Shortfall {
        let asked = self.queues.max(queue).iter().filter(|(resource, _)| size.get(*resource) > 0);
        let excess = asked.map(|&(resource, max)| {
            let after = self.projected(queue, resource, victims) + i128::from(size.get(resource));
            (resource, saturate(after - i128::from(max)))
        });
        excess.filter(|(_, excess)| *excess > 0).collect()
    }

    /// Whether `size` fits every guarantee of these queues. `None` if none covers what it asks for.
    pub(super) fn fits_guarantees(&self, side: &[QueueId], size: &Size) -> Option<bool> {
        let fits =
            |&queue| self.queues.fits_guarantee(queue, size, |it| self.projected(queue, it, &[]));
        side.iter().filter_map(fits).min()
    }

    /// The largest guarantee of the resource among these queues.
    pub(super) fn guarantee_of(&self, side: &[QueueId], resource: ResourceId) -> Option<i64> {
        let guarantees = side.iter().flat_map(|queue| self.queues.guaranteed(*queue));
        guarantees.filter(|(id, _)| *id == resource).map(|(_, amount)| *amount).max()
    }

    /// What `pods` mean to each guarantee of the queue that they draw on.
    pub(super) fn stakes(
        &self,
        queue: QueueId,
        pods: &[PodId],
        victims: &[Victim],
    ) -> impl Iterator<Item = Stake> {
        self.queues.guaranteed(queue).iter().filter_map(move |&(resource, guarantee)| {
            let used =
                Some(self.usage(pods.iter().copied(), queue, resource)).filter(|it| *it > 0)?;
            // A nominee may yet lose its room, and must not have cost a running pod its guarantee.
            let claimed = self.workloads.claimed.get(queue, resource);
            let excess = self.projected(queue, resource, victims) - claimed - i128::from(guarantee);
            Some(Stake { resource, guarantee, excess, used })
        })
    }
}

/// What some pods mean to one guarantee.
pub(super) struct Stake {
    pub(super) resource: ResourceId,
    pub(super) guarantee: i64,
    /// Negative if the queue is under its guarantee.
    pub(super) excess: i128,
    pub(super) used: i128,
}

impl Stake {
    /// Whether the queue has its guarantee with these pods, and not without them.
    pub(super) fn straddles(&self) -> bool {
        (0..self.used).contains(&self.excess)
    }
}
