//! Who is far enough ahead of a reservation's holder to use its room.
//!
//! Shares and age order the line too, but they pass nobody: each small pod that came later would
//! have the lower share, and large work would never start. Past usage does, since it grows with each
//! pod that passes, and stops counting against a holder that has waited a half-life.

use std::cmp::Ordering;

use super::Planner;
use crate::ids::{PodId, QueueId};
use crate::model::Time;
use crate::resource::{Size, Totals};
use crate::workloads::{PodState, Request, Reservation};

impl Planner<'_> {
    /// The leaves whose reservations the request passes.
    pub(crate) fn passed_by(&mut self, request: &Request) -> Vec<QueueId> {
        let all = self.workloads.reservations.values();
        self.work += all.len();
        all.filter(|held| self.passes(request.lead, &request.size, held))
            .map(|held| held.leaf)
            .collect()
    }

    /// Runs `look` with the reservations of these leaves keeping nobody out.
    pub(super) fn passing<T>(
        &mut self,
        leaves: Vec<QueueId>,
        look: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = self.cluster.set_passed(leaves);
        let outcome = look(self);
        self.cluster.set_passed(before);
        outcome
    }

    /// Whether the pod, on its own, may use the reservation's room.
    pub(crate) fn pod_passes(&self, pod: PodId, held: &Reservation) -> bool {
        self.passes(pod, &self.cluster.least_charge(pod), held)
    }

    /// Whether the unit of this lead and size may use the reservation's room.
    fn passes(&self, lead: PodId, size: &Size, held: &Reservation) -> bool {
        let (pod, holder) = (self.pod(lead), self.pod(held.request.lead));
        let Some(leaf) = self.leaf_of(pod).filter(|_| lead != held.request.lead) else {
            return false;
        };
        if pod.critical || holder.critical {
            return !holder.critical;
        }
        let order = self.compare_priorities(lead, held);
        let own =
            self.fits_guarantees(&self.side(leaf, held.leaf), size).filter(|_| !pod.expendable);
        let theirs = self.fits_guarantees(&self.side(held.leaf, leaf), &held.request.size);
        let reclaims = [leaf, held.leaf].iter().all(|leaf| self.queues.reclaims_any(*leaf));
        let is_pinned = pod.required_node().is_some() && holder.required_node().is_none();
        match (own, theirs) {
            _ if is_pinned && self.workloads.options.policy.trusts_required_node => true,
            (Some(true), Some(false)) if reclaims => true,
            (Some(false), Some(true)) if reclaims => false,
            (_, Some(true)) => order.is_gt(),
            (Some(true), _) => order.is_ge(),
            _ if is_pinned && holder.gang.is_none() => order.is_ge(),
            _ => self.is_ahead(lead, held),
        }
    }

    /// Finds the larger unit for which the quota that the request needs is held, unless the request
    /// passes it.
    pub(crate) fn quota_holder_against(&self, request: &Request) -> Option<PodId> {
        if self.workloads.quota_holds.is_empty() {
            return None;
        }
        let pod = self.pod(request.lead);
        let leaf = self.leaf_of(pod)?;
        let held = self.workloads.quota_holds.get(&leaf)?;
        let holder = self.pod(held.lead);
        let competes = self.queues.max(leaf).iter().any(|&(resource, max)| {
            let [own, theirs] = [request, held].map(|it| i128::from(it.size.get(resource)));
            (1..theirs).contains(&own)
                && self.projected(leaf, resource, &[]) + own + theirs > max.into()
        });
        let has_started = |gang| self.workloads.members(gang).any(|it| it.1.state.is_placed());
        let passes = || {
            (pod.is_front, pod.priority) > (holder.is_front, holder.priority)
                || pod.critical
                || pod.required_node().is_some()
                || pod.state == PodState::Nominated
                || pod.gang.is_some_and(has_started)
        };
        (competes && !holder.state.is_placed() && !passes()).then_some(held.lead)
    }

    /// Sums what a queue is charged for the pods that are not expected to end. Those include the
    /// pods of a leaf that had started by the time given with it.
    pub(crate) fn lasting_usage(&mut self, queue: QueueId, old: Option<(QueueId, Time)>) -> Totals {
        let mut usage = Totals::default();
        for id in self.pods_under(queue) {
            let pod = self.pod(id);
            let is_old = |(leaf, time)| self.leaf_of(pod) == Some(leaf) && pod.started <= time;
            if pod.is_endless() || old.is_some_and(is_old) {
                usage.add(self.charge_of(id));
            }
        }
        usage
    }

    /// Whether the request passes the holder by priority or past usage, and so is to be held for before it.
    pub(crate) fn outranks(&self, request: &Request, held: &Reservation) -> bool {
        self.is_ahead(request.lead, held) && self.passes(request.lead, &request.size, held)
    }

    /// Whether the pod has a higher priority than the holder, or the same and clearly less past usage.
    fn is_ahead(&self, lead: PodId, held: &Reservation) -> bool {
        let job = |id: PodId| Some((self.pod(id).app()?, self.pod(id).created));
        let has_used_less = || {
            let jobs = job(lead).zip(job(held.request.lead)).filter(|_| !self.pod(lead).is_front);
            jobs.is_some_and(|(own, holder)| self.queues.goes_before_by_usage(own, holder))
        };
        let order = self.compare_priorities(lead, held);
        order.is_gt() || (order.is_eq() && has_used_less())
    }

    /// Compares a pod's priority with the holder's where their ways up the tree meet, as the line does.
    fn compare_priorities(&self, lead: PodId, held: &Reservation) -> Ordering {
        let (pod, holder) = (self.pod(lead), self.pod(held.request.lead));
        if pod.is_front != holder.is_front {
            return pod.is_front.cmp(&holder.is_front);
        }
        let leaf = self.leaf_of(pod).unwrap_or(held.leaf);
        let (own_side, far_side) = (self.side(leaf, held.leaf), self.side(held.leaf, leaf));
        let shared = self.queues.ancestors(leaf).nth(own_side.len()).unwrap_or(leaf);
        if self.queues.properties(shared).priority_second && pod.app() != holder.app() {
            return Ordering::Equal;
        }
        self.priority_above(&own_side, pod.priority)
            .cmp(&self.priority_above(&far_side, holder.priority))
    }
}
