//! What each namespace may know: its queues' allowances, and where its waiting jobs stand.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{PodView, Snapshot, StartEstimate};
use crate::cluster::view::Remedy;
use crate::ids::{AppId, PodId};
use crate::model::Name;
use crate::plan::{Advisor, Detail, Planner};
use crate::queue::view::Allowance;
use crate::workloads::JobKey;

/// In each namespace, the jobs that are listed, and those of them that get remedies.
const JOBS_LISTED: usize = 1_000;
const JOBS_ADVISED: usize = 50;
const ALLOWANCES_LISTED: usize = 200;
/// A gang's pods need share no owner, so a reader knows it only by these.
const MEMBERS_NAMED: usize = 64;

const JOB_NAME: &str = "batch.kubernetes.io/job-name";

/// One namespace's view. It holds no name from another.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tenant {
    pub namespace: Name,
    pub allowances: Vec<Allowance>,
    /// By place in line, in turns with those that have none.
    pub jobs: Vec<WaitingJob>,
}

/// A gang, a Job, a workload's replicas or a lone pod, as the first of its pods in line stands.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WaitingJob {
    /// That pod, and for a gang some more.
    pub pods: Vec<Name>,
    pub gang: Option<Name>,
    pub queue: Name,
    pub place_in_line: Option<u32>,
    pub estimate: StartEstimate,
    /// These three are as in an [`Explanation`](super::Explanation), or empty if it was not looked into.
    pub verdict: String,
    pub remedies: Vec<Remedy>,
    pub no_remedy: String,
    id: PodId,
}

/// One namespace's applications, and its waiting pods by job.
#[derive(Default)]
struct Census<'a> {
    apps: BTreeSet<AppId>,
    jobs: FxHashMap<JobKey<'a>, Vec<PodView<'a>>>,
}

impl Snapshot {
    /// Gives the view of each namespace that has pods of Berth's, sorted. One that has none is given
    /// the queues that `earlier` lists for it, so that it goes on seeing them.
    pub fn tenants(&self, earlier: &BTreeMap<Name, Vec<Name>>) -> Vec<Tenant> {
        let mut census = BTreeMap::from_iter(earlier.keys().map(|it| (it, Census::default())));
        for pod in self.pods().filter(|pod| pod.application().is_some()) {
            let (own, profile) =
                (census.entry(&pod.profile().namespace).or_default(), pod.profile());
            own.apps.extend(self.workloads.pod(pod.id).app());
            if (pod.reason().is_some() || pod.is_gated()) && !pod.is_placeholder() {
                let job = match self.workloads.job_of(&self.cluster, pod.id) {
                    JobKey::Alone(_) if !profile.rules.replica_of.is_empty() => {
                        JobKey::Job(&profile.namespace, &profile.rules.replica_of)
                    }
                    job => job,
                };
                own.jobs.entry(job).or_default().push(pod);
            }
        }
        let mut tenants =
            Vec::from_iter(census.into_iter().map(|(namespace, Census { apps, jobs })| {
                let known =
                    earlier.get(namespace).into_iter().flatten().filter(|_| apps.is_empty());
                let known = known.filter_map(|path| self.queues.find_queue(path));
                let mut allowances =
                    self.queues.allowances(namespace, &apps, known, self.cluster.resources());
                allowances.truncate(ALLOWANCES_LISTED);
                let mut jobs =
                    Vec::from_iter(jobs.into_values().map(|pods| self.waiting_job(pods)));
                jobs.sort_by_cached_key(|job| (job.place_in_line, job.pods[0].clone()));
                // Those in line and those kept out of it take turns, so that neither crowds out the other.
                let kept_out = jobs.partition_point(|job| job.place_in_line.is_none());
                let mut jobs = Vec::from_iter(jobs.into_iter().enumerate());
                jobs.sort_by_key(|(position, _)| {
                    position.checked_sub(kept_out).unwrap_or(*position)
                });
                let jobs = jobs.into_iter().map(|(_, job)| job).take(JOBS_LISTED).collect();

                Tenant { namespace: namespace.clone(), allowances, jobs }
            }));
        self.advise(&mut tenants);
        tenants
    }

    fn waiting_job(&self, mut pods: Vec<PodView<'_>>) -> WaitingJob {
        let place = |pod: &PodView| self.queues.place_in_line(self.workloads.lead_of(pod.id));
        pods.sort_by_cached_key(|pod| (place(pod).unwrap_or(u32::MAX), pod.name()));
        let first = pods[0];
        let named = pods.iter().take(if first.gang().is_some() { MEMBERS_NAMED } else { 1 });
        WaitingJob {
            pods: named.map(|pod| pod.name().clone()).collect(),
            gang: first.gang().cloned(),
            queue: first.queue().cloned().unwrap_or_default(),
            place_in_line: place(&first),
            estimate: self.estimate_of(first),
            id: first.id,
            ..WaitingJob::default()
        }
    }

    /// Looks into each namespace's first job, then each one's second, for as long as the advisor may.
    fn advise(&self, tenants: &mut [Tenant]) {
        if tenants.iter().all(|tenant| tenant.jobs.is_empty()) {
            return;
        }
        let mut advisor = Advisor::new(&self.cluster, &self.queues, &self.workloads);
        let mut cluster = self.cluster.overlay();
        for position in 0..JOBS_ADVISED {
            for Tenant { namespace, jobs, .. } in &mut *tenants {
                let Some(job) = jobs.get_mut(position) else { continue };
                let mut advice = advisor.advise(job.id, Some(namespace));
                let Some(remedies) = advice.remedies.take() else { return };
                let mut planner = Planner::new(&mut cluster, &self.queues, &self.workloads);
                (planner.detail, planner.reader) = (Detail::Brief, Some(namespace.clone()));
                let status = planner.status(job.id, self.limit_on(job.id));
                job.verdict = self.verdict(job.id, status.as_ref(), &advice, None);
                (job.remedies, job.no_remedy) = (remedies, advice.no_remedy);
            }
        }
    }

    /// Lists the keys of a waiting pod and of those that wait with it, in its gang or else in its Job.
    pub fn waiting_with(&self, pod: PodView<'_>) -> Vec<Name> {
        let job = self.workloads.job_of(&self.cluster, pod.id);
        let waiting = self.pods().filter(|it| self.workloads.pod(it.id).state.is_waiting());
        let own = waiting.filter(|it| self.workloads.job_of(&self.cluster, it.id) == job);
        own.map(|pod| pod.key().into()).collect()
    }
}

impl<'a> PodView<'a> {
    /// The names by which its job may be asked about: its gang's, its Job's and its application's.
    pub fn job_names(self) -> impl Iterator<Item = &'a str> {
        // A gang is named `NAMESPACE/KIND/NAME`, with more after that if its workload has several.
        let gang = self.gang().map(|gang| gang.split('/').nth(2).unwrap_or(gang));
        let others = [self.profile().labels.get(JOB_NAME), self.application()];
        gang.into_iter().chain(others.into_iter().flatten().map(Name::as_str))
    }
}
