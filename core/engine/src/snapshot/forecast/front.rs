//! Picks the jobs at the front of the line, and gathers what becomes of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::rehearsal::{Job, Rehearsal};
use super::{FORECAST_DEPTH, Forecast, PlannedStart, StartEstimate};
use crate::ids::PodId;
use crate::queue::{Limit, Pick, Queues};
use crate::resource::Totals;
use crate::workloads::{PodState, Request, Role, Unit};

/// How many kinds of job that cannot start are passed over in the search for those that can.
const MAX_SKIPPED: usize = 4_096;

impl Rehearsal {
    /// Forecasts the front of the line, and the `extra` units wherever they are in it.
    pub(super) fn forecast(mut self, extra: &[Unit]) -> Forecast {
        let mut forecast = Forecast::default();
        let mut jobs = self.nominees();
        jobs.extend(self.front(&mut forecast));
        forecast.depth = jobs.len();
        // A holder's room is not free for the rest, however far back it is.
        let holders = Vec::from_iter(self.workloads.reservations.keys().copied());
        for unit in holders.into_iter().chain(extra.iter().copied()) {
            let request = self.plan(|planner| planner.request_in_line(unit));
            if let Some(request) = request.filter(|it| !self.is_skipped(&forecast, it.lead))
                && jobs.iter().all(|job| job.unit != unit)
            {
                jobs.push(Job::new(unit, request));
            }
        }
        self.run(&mut jobs);
        forecast
            .positions
            .extend(jobs.iter().enumerate().map(|(position, job)| (job.unit, position)));
        forecast.starts.extend(jobs.into_iter().map(|job| self.planned(job)));
        forecast
    }

    /// The units that wait only for their victims.
    fn nominees(&self) -> Vec<Job> {
        let mut units = BTreeMap::<Unit, Vec<PodId>>::new();
        for pod in self.cluster.unplaced() {
            if self.workloads.pod(pod).state == PodState::Nominated {
                units.entry(self.workloads.unit_of(pod)).or_default().push(pod);
            }
        }
        let job = |(unit, members): (Unit, Vec<PodId>)| {
            Job::new(unit, Arc::new(Request { lead: members[0], members, ..Request::default() }))
        };
        units.into_iter().map(job).collect()
    }

    /// Takes jobs in the order in which they would be served if each started at once.
    fn front(&mut self, forecast: &mut Forecast) -> Vec<Job> {
        let (mut queues, mut jobs) = (Queues::thaw(&self.queues), Vec::new());
        for id in self.cluster.unplaced() {
            let (pod, least) = (self.workloads.pod(id), self.cluster.least_charge(id));
            let request = pod.gang.and_then(|gang| self.workloads.gang(gang).request.as_ref());
            let entry = match (pod.state, request) {
                (PodState::Queued(key), _) => pod.entry(id, key, &least),
                (_, Some(request)) if request.lead == id => {
                    pod.entry(id, pod.own_key(), &request.size)
                }
                _ => None,
            };
            entry.into_iter().for_each(|entry| queues.enqueue(entry));
        }
        while jobs.len() < FORECAST_DEPTH && forecast.skipped.len() < MAX_SKIPPED {
            let Some(Pick { pod, key, limit }) = queues.next() else { break };
            let unit = self.workloads.unit_of(pod);
            let request = self.plan(|planner| planner.request_in_line(unit));
            let Some((request, app)) = request.zip(self.workloads.pod(pod).app()) else { break };
            let obstacle = match limit {
                Some(Limit::Paused(queue)) => {
                    Some(format!("queue {} is paused", queues.path(queue)))
                }
                _ if self.plan(|planner| planner.would_fit_empty_nodes(&request)) => None,
                _ => Some("it would not fit even if every node were empty".to_owned()),
            };
            if let Some(why) = obstacle {
                forecast.skipped.insert((key, queues.leaf_of(app)), StartEstimate::unknown(why));
                queues.park(pod, None);
            } else {
                queues.dequeue(pod);
                queues.charge(app, &request.size);
                jobs.push(Job::new(unit, request));
            }
        }
        jobs
    }

    fn is_skipped(&self, forecast: &Forecast, lead: PodId) -> bool {
        let pod = self.workloads.pod(lead);
        let key = if let PodState::Queued(key) = pod.state { key } else { pod.own_key() };
        pod.app().is_some_and(|app| forecast.skipped.contains_key(&(key, self.queues.leaf_of(app))))
    }

    fn planned(&self, Job { unit, request, estimate, placements, .. }: Job) -> PlannedStart {
        let Self { cluster, queues, workloads, .. } = self;
        let (shown, mut size) = (workloads.event_pod(unit, &request), Totals::default());
        request.members.iter().for_each(|pod| size.add(cluster.size_of(*pod)));
        let mut nodes =
            Vec::from_iter(placements.iter().map(|(_, node)| cluster.node_name(*node).clone()));
        nodes.sort_unstable();
        nodes.dedup();
        let pods = request.members.iter().chain(&request.spares).map(|pod| workloads.pod(*pod));
        let (pod, app) = (workloads.pod(shown), workloads.pod(shown).app().unwrap_or_default());
        let estimate = estimate.unwrap_or_else(|| self.why_unknown(&request));
        let run = workloads.expected_run_of(&request, queues);
        PlannedStart {
            namespace: cluster.profile_of(shown).namespace.clone(),
            name: pod.name.clone(),
            gang: pod.gang.map(|gang| workloads.gang(gang).name.clone()),
            queue: queues.path(queues.leaf_of(app)).clone(),
            user: queues.user_of(app).clone(),
            created: pod.created,
            pods: request.members.len(),
            keys: pods
                .filter(|pod| pod.role == Role::Real)
                .map(|pod| pod.key.as_str().into())
                .collect(),
            nodes,
            request: cluster.resources().named(size.iter()),
            end: estimate.start.zip(run).map(|(start, run)| start + run),
            estimate,
        }
    }
}
