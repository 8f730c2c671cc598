//! Plays a few jobs forward on a private copy of the partition, by the scheduler's own plans.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use super::{EstimateBasis, StartEstimate};
use crate::cluster::{Cluster, NodeSet, Rank};
use crate::ids::{PodId, QueueId};
use crate::model::Time;
use crate::plan::{Placements, Planner, PreemptionCause, VictimCostCache};
use crate::queue::{Limit, Queues};
use crate::snapshot::Snapshot;
use crate::workloads::{Evidence, PodState, Request, Reservation, Unit, Workloads};

/// In pods and nodes looked at. It is about half a second.
const MAX_WORK: usize = 10_000_000;
/// After this many steps in a row that start nothing, each takes twice as many ends.
const STEPS_PER_DOUBLING: usize = 64;

pub(super) struct Job {
    pub(super) unit: Unit,
    pub(super) request: Arc<Request>,
    /// Both are set once it has started.
    pub(super) estimate: Option<StartEstimate>,
    pub(super) placements: Placements,
    /// The cause with which it last found no victims, and the step from which it looks again.
    no_victims: Option<(PreemptionCause, usize)>,
    /// It found no nodes to reserve, and no reservation has ended since.
    is_crowded_out: bool,
}

impl Job {
    pub(super) fn new(unit: Unit, request: Arc<Request>) -> Self {
        let (estimate, placements, no_victims, is_crowded_out) = Default::default();
        Self { unit, request, estimate, placements, no_victims, is_crowded_out }
    }
}

pub(super) struct Rehearsal {
    pub(super) cluster: Cluster,
    pub(super) queues: Queues,
    pub(super) workloads: Workloads,
    /// With whether the time rests on a prediction.
    ends: BinaryHeap<Reverse<(Time, PodId, bool)>>,
    /// The nodes whose room came free by a prediction, and whether the present step came by one.
    predicted: NodeSet,
    is_step_predicted: bool,
    step: usize,
    work: usize,
}

impl Rehearsal {
    pub(super) fn new(snapshot: &Snapshot, now: Time) -> Self {
        let snapshot = snapshot.as_of(now);
        let (queues, mut workloads) = (Queues::thaw(&snapshot.queues), snapshot.workloads.clone());
        // Pods that are leaving, or are nominated, are played out here like the rest.
        (workloads.departing, workloads.claimed) = Default::default();
        let (ends, predicted, is_step_predicted, step, work) = Default::default();
        let cluster = snapshot.cluster.overlay();
        Self { cluster, queues, workloads, ends, predicted, is_step_predicted, step, work }
    }

    pub(super) fn plan<T>(&mut self, plan: impl FnOnce(&mut Planner<'_>) -> T) -> T {
        let mut planner = Planner::new(&mut self.cluster, &self.queues, &self.workloads);
        let answer = plan(&mut planner);
        self.work += planner.all_work() + 20 + self.cluster.present_count() / 64;
        answer
    }

    /// Runs until every job has started, nothing more is expected to happen, or the work is spent.
    pub(super) fn run(&mut self, jobs: &mut [Job]) {
        if jobs.is_empty() {
            return;
        }
        let workloads = self.workloads.clone();
        let placed = workloads.pods().filter(|(_, pod)| pod.state.is_placed());
        placed.for_each(|(pod, _)| self.expect_end(pod, false));
        let (mut waiting, mut idle_steps) = (Vec::from_iter(jobs), 0);
        loop {
            let (count, holders) = (waiting.len(), self.workloads.reservations.len());
            waiting.retain_mut(|job| !self.serve(job));
            if self.workloads.reservations.len() < holders {
                waiting.iter_mut().for_each(|job| job.is_crowded_out = false);
            }
            waiting.iter_mut().for_each(|job| self.reserve(job));
            if waiting.iter().any(|job| !self.workloads.reservations.contains_key(&job.unit)) {
                self.backfill(&mut waiting);
            }
            idle_steps = if waiting.len() < count { 0 } else { idle_steps + 1 };
            let instants = 1 << (idle_steps / STEPS_PER_DOUBLING).min(20);
            if waiting.is_empty() || self.work >= MAX_WORK || !self.advance(&waiting, instants) {
                return;
            }
        }
    }

    /// Starts the job in free room, or by preemption. Returns whether it did.
    fn serve(&mut self, job: &mut Job) -> bool {
        let request = job.request.clone();
        if self.workloads.pod(request.lead).state == PodState::Nominated {
            return self.land(job);
        }
        let limit = self.limit_on(&request);
        if limit.is_none()
            && let Some(placements) = self.plan(|it| it.place_in_quota(&request))
        {
            self.start(job, placements, None);
            return true;
        }
        if matches!(limit, None | Some(Limit::QueueMax(_))) && self.preempt(job) {
            return true;
        }
        // As in the scheduler, a job with a limit has its hold before those behind it are served.
        if self.workloads.pod(request.lead).limit().is_some() {
            self.reserve(job);
        }
        false
    }

    /// Starts a nominee once the pods that are leaving its nodes have gone.
    fn land(&mut self, job: &mut Job) -> bool {
        let Self { cluster, workloads, queues, .. } = self;
        let held =
            job.request.members.iter().filter_map(|pod| Some((*pod, cluster.hold_of(*pod)?)));
        let placements = Placements::from_iter(held);
        let mut residents = placements.iter().flat_map(|(_, node)| cluster.pods_on(*node));
        if residents.any(|pod| workloads.pod(*pod).is_leaving()) {
            return false;
        }
        for &(id, node) in &placements {
            let pod = workloads.pod(id);
            pod.app()
                .into_iter()
                .for_each(|app| queues.unclaim(app, pod.charged(cluster.size_of(id))));
            cluster.place(id, node);
        }
        self.start(job, placements, Some(EstimateBasis::Preemption));
        true
    }

    fn preempt(&mut self, job: &mut Job) -> bool {
        let (request, now, step) = (job.request.clone(), self.workloads.now, self.step);
        let cause = self.plan(|it| {
            it.cause(&request, now).filter(|cause| !it.nobody_is_lower(&request, *cause))
        });
        let is_due =
            |cause: &_| job.no_victims.is_none_or(|(last, from)| last != *cause || from <= step);
        let Some(cause) = cause.filter(is_due) else { return false };
        let plan =
            self.plan(|it| it.plan_preemption(&request, cause, &mut VictimCostCache::default()));
        // When a budget's grace ends is not known here.
        let plan = plan.filter(|plan| {
            !plan.victims.is_empty() && plan.victims.iter().all(|it| it.past_budget.is_none())
        });
        let Some(plan) = plan else {
            job.no_victims = Some((cause, step + step / 8));
            return false;
        };
        plan.victims.iter().for_each(|victim| self.end(victim.pod, false));
        plan.placements.iter().for_each(|&(pod, node)| self.cluster.place(pod, node));
        self.start(job, plan.placements, Some(EstimateBasis::Preemption));
        true
    }

    /// Reserves nodes for the job, if its leaf has no holder.
    fn reserve(&mut self, job: &mut Job) {
        let (request, leaf) = (job.request.clone(), self.leaf_of(&job.request));
        if job.is_crowded_out
            || self.workloads.pod(request.lead).state == PodState::Nominated
            || self.workloads.reserving_leaves().contains(&leaf)
            || self.limit_on(&request).is_some()
        {
            return;
        }
        let Some(to) = self.plan(|it| it.plan_draining((&request, u64::MAX), &[], None)) else {
            return job.is_crowded_out = true;
        };
        let held = Reservation {
            leaf,
            number: 0,
            request,
            members: to.iter().map(|(pod, _)| *pod).collect(),
            planned: self.workloads.now,
            patience: Duration::MAX,
            versions: [0; 2],
            awaited: self.plan(|planner| planner.awaited(&to, None)),
        };
        to.iter().for_each(|&(pod, node)| self.cluster.hold(pod, node, Rank::Reserved(leaf)));
        self.workloads.reservations.insert(job.unit, Arc::new(held));
    }

    fn backfill(&mut self, waiting: &mut Vec<&mut Job>) {
        let windows = self.plan(|planner| planner.windows());
        waiting.retain_mut(|job| {
            let request = job.request.clone();
            let is_in_line = self.workloads.pod(request.lead).state != PodState::Nominated;
            let may_start = is_in_line && !windows.is_empty() && self.limit_on(&request).is_none();
            let placements = may_start.then(|| self.plan(|it| it.backfill(&request, &windows)));
            placements.flatten().map(|(placements, _)| self.start(job, placements, None)).is_none()
        });
    }

    /// Charges a job whose members the cluster has on their nodes, and gives it its estimate.
    fn start(&mut self, job: &mut Job, placements: Placements, basis: Option<EstimateBasis>) {
        let now = self.workloads.now;
        let is_predicted = self.is_step_predicted
            || placements.iter().any(|(_, node)| self.predicted.contains(node.index()));
        if let Some(held) = self.workloads.reservations.remove(&job.unit) {
            held.members.iter().for_each(|pod| self.cluster.unhold(*pod));
        }
        for &(id, node) in &placements {
            let charge = Arc::new(self.cluster.charge_on(id, node).into_owned());
            let pod = self.workloads.pod_mut(id);
            pod.app().into_iter().for_each(|app| self.queues.charge(app, &charge));
            (pod.state, pod.started, pod.charge) = (PodState::Bound, now, Some(charge));
            self.expect_end(id, is_predicted);
        }
        let basis = match basis {
            _ if is_predicted => EstimateBasis::Predictions,
            Some(basis) => basis,
            None if self.step == 0 => EstimateBasis::Now,
            None => EstimateBasis::Limits,
        };
        (job.estimate, job.placements) = (Some(StartEstimate::at(now, basis)), placements);
    }

    /// Has a placed pod end in time, unless nothing says when it will.
    fn expect_end(&mut self, pod: PodId, is_start_predicted: bool) {
        // One that has overrun is evicted by a job that may, as in the scheduler.
        let end =
            self.workloads.expected_end(pod, &self.queues, || !self.workloads.pod(pod).overrun);
        if let Some(end) = end.filter(|end| end.evidence != Evidence::Age) {
            let is_predicted = is_start_predicted || end.evidence == Evidence::Prediction;
            self.ends.push(Reverse((end.at, pod, is_predicted)));
        }
    }

    /// Moves to when a job gains a cause to preempt, or through this many instants at which pods
    /// end. Returns whether anything was left to happen.
    fn advance(&mut self, waiting: &[&mut Job], instants: usize) -> bool {
        let cause =
            self.plan(|it| waiting.iter().filter_map(|job| it.next_cause(&job.request)).min());
        (self.step, self.is_step_predicted) = (self.step + 1, false);
        let mut reached = None;
        for _ in 0..instants {
            let next = self.ends.peek().map(|Reverse((at, ..))| *at);
            let Some(next) = next.filter(|next| cause.is_none_or(|cause| *next <= cause)) else {
                break;
            };
            while let Some(&Reverse((_, pod, is_predicted))) =
                self.ends.peek().filter(|it| it.0.0 == next)
            {
                self.ends.pop();
                self.end(pod, is_predicted);
            }
            reached = Some(next);
        }
        let Some(now) = reached.or(cause) else { return false };
        self.workloads.now = now;
        self.queues.set_clock(now);
        true
    }

    fn end(&mut self, id: PodId, is_predicted: bool) {
        let Some(node) = self.cluster.node_of(id) else { return };
        let pod = self.workloads.pod_mut(id);
        pod.state = PodState::Idle;
        if let Some(app) = pod.app() {
            self.queues.refund_in_thawed(app, pod.charged(self.cluster.size_of(id)));
        }
        self.cluster.unplace(id);
        self.work += 8;
        if is_predicted {
            self.predicted.grow_and_insert(node.index());
            self.is_step_predicted = true;
        }
    }

    fn leaf_of(&self, request: &Request) -> QueueId {
        self.queues.leaf_of(self.workloads.pod(request.lead).app().unwrap_or_default())
    }

    fn limit_on(&self, request: &Request) -> Option<Limit> {
        self.queues.limit_for(self.workloads.pod(request.lead).app()?, &request.size)
    }

    /// Says why a job had not started when the rehearsal ended.
    pub(super) fn why_unknown(&self, request: &Request) -> StartEstimate {
        StartEstimate::unknown(match self.limit_on(request) {
            _ if self.work >= MAX_WORK => "it lies further ahead than a forecast looks",
            Some(_) => {
                "it would be over a quota even once every pod with an expected end had ended"
            }
            None => {
                "it waits for pods that have no time limit, and either are not expected to end or have no history to go by"
            }
        })
    }
}
