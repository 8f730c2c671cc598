//! Serves the line until nobody in it is awake, or the budget is spent.

use super::pods::Pods;
use super::state::{Timer, WORK_PER_ALLOCATION};
use super::{Engine, binding, devices, gangs};
use crate::ids::PodId;
use crate::model::Uid;
use crate::queue::{Limit, Pick, SchedulingKey};
use crate::workloads::{PodState, Unit};

impl Engine {
    /// Runs one turn, and returns whether work is left.
    pub(super) fn take_turn(&mut self, budget: usize) -> bool {
        let allowance = budget.max(1).saturating_mul(WORK_PER_ALLOCATION);
        self.pods.work = 0;
        self.run_timers();
        self.conflicts.withdraw(&mut self.pods);
        self.preemption.review_moves(&mut self.pods);
        gangs::review_marked(&mut self.pods);
        self.pods.nominations.restore(&mut self.pods.state, &mut self.pods.reservations);
        self.pods.reservations.follow_usage(&mut self.pods.state);
        // Gangs wake before the line moves, so that smaller pods behind them do not get the room first.
        retry_ungrouped(&mut self.pods);
        loop {
            let pods = &mut self.pods;
            catch_up(pods);
            if pods.work >= allowance {
                return true;
            }
            pods.reservations.reserve_at_once(&mut pods.state);
            if let Some(pick) = pods.queues.next() {
                self.serve(pick);
            } else if !(retry_ungrouped(pods)
                || gangs::retry_oversized(pods)
                || self.preemption.retry(pods)
                || pods.reservations.review_next(&mut pods.state)
                || self.backfill.run(pods))
            {
                return self.reports.report_waiting(pods, allowance);
            }
        }
    }

    fn run_timers(&mut self) {
        let (now, pods) = (self.pods.now(), &mut self.pods);
        while let Some(timer) = pods.timers.pop_due(now) {
            match timer {
                Timer::Preempt(key) => self.preemption.reconsider(pods, key),
                Timer::Rebind(pod, sequence) => binding::rebind(pods, pod, sequence),
                Timer::Overrun(pod) => pods.watch_limit(pod),
                Timer::Gang(gang) => pods.mark_gang(gang),
                Timer::Reserve(leaf) => pods.reservations.reconsider(leaf),
                Timer::QuotaHold => pods.changes += 1,
                Timer::QuotaCut(path) => self.quota_cuts.cut(pods, &path),
            }
        }
    }

    /// Places the unit that is first in line, or preempts for it, or parks it.
    fn serve(&mut self, Pick { pod, key, limit }: Pick) {
        let pods = &mut self.pods;
        pods.work += WORK_PER_ALLOCATION;
        if limit.is_none() && pods.reservations.quota.keeps_out(&mut pods.state, pod) {
            pods.retry_later(key, pod, WORK_PER_ALLOCATION);
            pods.queues.park(pod, None);
            return pods.reservations.cancel(&mut pods.state, pod);
        }
        if limit.is_none() && self.preemption.hold_ahead_of(pods, pod) {
            return;
        }
        let is_placed = limit.is_none()
            && if key.is_ungrouped() || pods.flavor_quota(pod).is_some() {
                place_unit(pods, pod, key)
            } else {
                place_pod(pods, pod) || pass_reservations(pods, pod, key)
            };
        let may_preempt = matches!(limit, None | Some(Limit::QueueMax(_)));
        if is_placed || (may_preempt && self.preemption.preempt_for(pods, pod, key)) {
            return;
        }
        pods.queues.park(pod, limit);
        let Some(limit) = limit else { return pods.reservations.request(&mut pods.state, pod) };
        pods.reservations.cancel(&mut pods.state, pod);
        pods.reservations.quota.note_limit(&mut pods.state, pod, limit);
    }
}

/// Files the pods whose shapes or charges have changed under their new ones.
pub(super) fn requeue_reshaped(pods: &mut Pods) {
    devices::follow(pods, &Uid::default());
    for pod in pods.cluster.take_reshaped() {
        let gang = pods.pod(pod).gang.map(|gang| pods.workloads.gang(gang));
        match pods.pod(pod).state {
            // A member of a gang that is starting may now be fit for a stand-in's room.
            PodState::Queued(_) if gang.is_some_and(|gang| gang.deadline.is_some()) => {
                pods.make_idle(pod);
                pods.make_pending(pod);
            }
            PodState::Queued(_) => pods.enqueue(pod),
            _ => {}
        }
    }
}

/// Acts on what the last step made possible. Cheap when that is nothing.
fn catch_up(pods: &mut Pods) {
    gangs::review_marked(pods);
    pods.land_nominees();
    requeue_reshaped(pods);
    for shape in pods.cluster.take_woken() {
        SchedulingKey::all_of(shape).into_iter().for_each(|key| pods.queues.wake(key));
    }
}

fn retry_ungrouped(pods: &mut Pods) -> bool {
    let (changes, now) = (pods.changes, pods.now());
    let due = pods.ungrouped.take_due(changes, now);
    for &key in &due {
        pods.queues.wake(key);
        pods.nominations.search_again(key);
    }
    !due.is_empty()
}

fn place_pod(pods: &mut Pods, pod: PodId) -> bool {
    let claimant = pods.look_behind(pod).filter(|_| pods.cluster.asks_for_devices(pod));
    let cluster = &mut pods.cluster;
    let Some(node) = cluster.choose(pod, None) else {
        cluster.sleep(cluster.shape_of(pod));
        return false;
    };
    cluster.prefetch_node(node);
    cluster.prefetch_claims(claimant, 1);
    cluster.place(pod, node);
    cluster.prefetch_claims(claimant, 2);
    let leader = cluster.prefetch_leader();
    pods.dequeue(Unit::Pod(pod));
    pods.decide(pod, node, 0);
    pods.cluster.prefetch_claims(claimant, 3);
    leader.into_iter().for_each(|node| pods.cluster.prefetch_pods_on(node));
    true
}

/// Places a pod that fits nowhere else in room that is reserved for work behind it.
fn pass_reservations(pods: &mut Pods, pod: PodId, key: SchedulingKey) -> bool {
    if pods.workloads.reservations.is_empty() {
        return false;
    }
    let work = pods.work;
    let (request, passed) = pods.plan(|planner| {
        let request = planner.request_of(pod);
        let passed = planner.passed_by(&request);
        (request, passed)
    });
    if passed.is_empty() {
        return false;
    }
    let is_placed = pods.place_unit(Unit::Pod(pod), &request);
    if !is_placed {
        // The cluster wakes nobody for room that is held.
        let work = pods.work - work;
        pods.retry_later(key, pod, work);
    }
    is_placed
}

fn place_unit(pods: &mut Pods, lead: PodId, key: SchedulingKey) -> bool {
    let (unit, work) = (pods.workloads.unit_of(lead), pods.work);
    if pods.request_for(unit).is_some_and(|request| pods.place_unit(unit, &request)) {
        return true;
    }
    if let Unit::Gang(gang) = unit {
        gangs::note_blocked(pods, gang);
    }
    let work = pods.work - work;
    pods.retry_later(key, lead, work);
    false
}
