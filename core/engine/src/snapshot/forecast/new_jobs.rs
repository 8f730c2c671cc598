//! Estimates for jobs that have not been submitted.

use std::sync::Arc;
use std::time::Duration;

use super::rehearsal::Rehearsal;
use super::{EstimateBasis, FORECAST_DEPTH, Kind, StartEstimate};
use crate::ids::AppId;
use crate::model::{AskExtras, Gang, Name, RunLimit, SharedObject, TaskGroup, Time};
use crate::resource::Totals;
use crate::snapshot::{Snapshot, Template};
use crate::workloads::{Declaration, GroupTree, Owner, PodRecord, PodState, Request, Unit};

/// The pods of one call, each of which takes a record.
const MAX_NEW_PODS: u64 = 200_000;

/// Pods that would be placed together or not at all.
#[derive(Clone, Debug, Default)]
pub struct NewJob {
    /// The first says who submits the job, and to which queue.
    pub pods: Vec<NewPods>,
    pub priority: i32,
    /// Its pods have `preemptionPolicy: Never`.
    pub never_preempts: bool,
    pub limit: Option<Duration>,
    /// Its topology, if it has one.
    pub gang: Option<Gang>,
    /// The claims that are created with it.
    pub objects: Vec<SharedObject>,
}

/// The pods of one kind.
#[derive(Clone, Debug, Default)]
pub struct NewPods {
    pub template: Template,
    pub count: u32,
    /// Their task group in the job's gang.
    pub group: Name,
}

impl Snapshot {
    /// Estimates when each job would start if all were submitted now, in this order.
    pub fn estimate_starts(&self, now: Time, jobs: &[NewJob]) -> Vec<StartEstimate> {
        let counts = jobs.iter().flat_map(|job| &job.pods).map(|pods| u64::from(pods.count));
        if counts.sum::<u64>() > MAX_NEW_PODS {
            let why = format!("no more than {MAX_NEW_PODS} pods are estimated at once");
            return vec![StartEstimate::unknown(why); jobs.len()];
        }
        let mut rehearsal = Rehearsal::new(self, now);
        let units = rehearsal.submit(jobs);
        let extra =
            Vec::from_iter(units.iter().flatten().map(|(unit, _)| *unit).take(FORECAST_DEPTH));
        let forecast = rehearsal.forecast(&extra);
        let estimate = |unit: Result<(Unit, Kind), String>| {
            let (unit, kind) = match unit {
                Ok(submitted) => submitted,
                Err(why) => return StartEstimate::unknown(why),
            };
            let planned =
                forecast.positions.get(&unit).map(|at| (*at, &forecast.starts[*at].estimate));
            // Those between it and the front were left out, so only room that is free now counts.
            let is_sound = |(at, it): &(usize, &StartEstimate)| {
                *at < forecast.depth || it.basis == EstimateBasis::Now
            };
            let known =
                planned.filter(is_sound).map(|(_, it)| it).or_else(|| forecast.skipped.get(&kind));
            known.cloned().unwrap_or_else(StartEstimate::beyond_depth)
        };
        units.into_iter().map(estimate).collect()
    }
}

impl Rehearsal {
    /// Puts each job in line, or says why it cannot be.
    fn submit(&mut self, jobs: &[NewJob]) -> Vec<Result<(Unit, Kind), String>> {
        let first = jobs.iter().map(|job| Some(job.pods.first()?.template.to_application()));
        let applications = Vec::from_iter(first.map(Option::unwrap_or_default));
        let (resources, now) = (self.cluster.resources_mut(), self.workloads.now);
        let apps = self.queues.admit_in_thawed(&applications, resources, now);
        let mut sequence = self.workloads.pods().map(|(_, pod)| pod.sequence).fold(0, u64::max);
        let submit = |(job, app): (&NewJob, Result<AppId, String>)| {
            let app = app.map_err(|why| format!("no queue would admit it: {why}"))?;
            self.add_gang(job, app, &mut sequence)
        };
        jobs.iter().zip(apps).map(submit).collect()
    }

    fn add_gang(
        &mut self,
        job: &NewJob,
        app: AppId,
        sequence: &mut u64,
    ) -> Result<(Unit, Kind), String> {
        let mut rules = job.pods.iter().map(|pods| &pods.template.profile.rules);
        if let Some(field) = rules.find_map(|rules| rules.unsupported.first()) {
            return Err(format!("it uses {field}, which Berth does not implement"));
        }
        let by_count = || Gang {
            groups: vec![TaskGroup { min_members: 1, ..TaskGroup::default() }],
            ..Gang::default()
        };
        let tree = GroupTree::new(job.gang.clone().unwrap_or_else(by_count))?;
        job.objects.iter().for_each(|object| self.cluster.update_object(object.clone()));
        let (gang, mut size) = (self.workloads.first_unused_gang(), Totals::default());
        let mut members = Vec::new();
        for NewPods { template, count, group } in &job.pods {
            let limit = job.limit.map(|duration| RunLimit { duration, is_soft: false });
            let extras = Some(Arc::new(AskExtras {
                task_group: group.clone(),
                limit,
                ..AskExtras::default()
            }));
            for _ in 0..*count {
                let id = self.cluster.first_unused_pod();
                self.cluster.add_pod(id, template.copy(id.0.into()), job.priority);
                *sequence += 1;
                *self.workloads.pod_mut(id) = PodRecord {
                    owner: Owner::App(app),
                    state: PodState::InGang,
                    priority: job.priority,
                    created: self.workloads.now,
                    sequence: *sequence,
                    preemptible: true,
                    may_preempt: !job.never_preempts,
                    gang: Some(gang),
                    extras: extras.clone(),
                    ..PodRecord::default()
                };
                size.add(&self.cluster.least_charge(id));
                members.push(id);
            }
        }
        let lead = *members.first().ok_or("it has no pods")?;
        let record = self.workloads.gang_mut(gang);
        record.declaration = Declaration::Groups(Arc::new(tree));
        record.members = members.iter().copied().collect();
        record.request =
            Some(Arc::new(Request { lead, members, spares: Vec::new(), size: size.to_size() }));
        Ok((Unit::Gang(gang), (self.workloads.pod(lead).own_key(), self.queues.leaf_of(app))))
    }
}
