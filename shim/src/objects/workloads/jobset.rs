//! JobSet. Each replicated Job is a role, ranked by Job and then by completion index.

use smol_str::{SmolStr, ToSmolStr, format_smolstr};

use super::job::{INDEX, Job};
use super::role::claim_domain;
use super::{Adapter, Position, Role, Slice, Traits, Until, holds_any, name_and_own, number};
use crate::objects::{Condition, Kind, ObjectMeta, Pod, objects};

pub(super) const NAME: &str = "jobset.sigs.k8s.io/jobset-name";
const ROLE: &str = "jobset.sigs.k8s.io/replicatedjob-name";
const JOB_INDEX: &str = "jobset.sigs.k8s.io/job-index";
const JOB_KEY: &str = "jobset.sigs.k8s.io/job-key";
const ATTEMPT: &str = "jobset.sigs.k8s.io/restart-attempt";
const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
/// With it, nodes were labelled beforehand, and the webhook holds no pod back.
const BY_NODE_SELECTOR: &str = "alpha.jobset.sigs.k8s.io/node-selector";

objects! {
    pub struct JobSet {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: JobSetSpec,
        "status" => status: JobSetStatus,
    }

    pub struct JobSetSpec {
        "replicatedJobs" => jobs: Vec<ReplicatedJob>,
        "startupPolicy" => startup_policy: StartupPolicy,
        "suspend" => suspend: bool,
    }

    pub struct ReplicatedJob {
        "name" => name: SmolStr,
        "replicas" => replicas: Option<u32>,
        "template" => template: Job,
        "dependsOn" => depends_on: Vec<Dependency>,
    }

    pub struct Dependency {
        "name" => name: SmolStr,
        "status" => status: SmolStr,
    }

    pub struct StartupPolicy {
        "startupPolicyOrder" => order: SmolStr,
    }

    pub struct JobSetStatus {
        "conditions" => conditions: Vec<Condition>,
        "restarts" => restarts: u32,
        "replicatedJobsStatus" => jobs: Vec<ReplicatedJobStatus>,
    }

    pub struct ReplicatedJobStatus {
        "name" => name: SmolStr,
        "succeeded" => succeeded: u32,
    }
}

impl JobSet {
    fn annotation<'a>(&'a self, job: &'a ReplicatedJob, key: &str) -> Option<&'a str> {
        job.template.metadata.annotations.text(key).or(self.metadata.annotations.text(key))
    }
}

impl Adapter for JobSet {
    fn roles(&self) -> Result<Vec<Role<'_>>, String> {
        let mut roles: Vec<Role> = Vec::new();
        for (index, job) in self.spec.jobs.iter().enumerate() {
            let field = format!("spec.replicatedJobs[{index}].template.spec.template");
            let (template, width) =
                (job.template.spec.template_at(&field)?, job.template.spec.width());
            let until = |status| if status == "Complete" { Until::Complete } else { Until::Ready };
            let mut after: Vec<_> =
                job.depends_on.iter().map(|it| (it.name.clone(), until(&it.status))).collect();
            if self.spec.startup_policy.order == "InOrder" {
                after.extend(roles.iter().map(|earlier| (earlier.name.clone(), Until::Ready)));
            }
            let status = self.status.jobs.iter().find(|status| status.name == job.name);
            let domain = self.annotation(job, EXCLUSIVE);
            let domain = domain.filter(|_| self.annotation(job, BY_NODE_SELECTOR).is_none());
            let (size, count) = (width.max(1), job.replicas.unwrap_or(1).saturating_mul(width));
            roles.push(Role {
                succeeded: status.map_or(0, |status| status.succeeded.saturating_mul(width)),
                after,
                leader_every: domain.map(|_| size),
                slice: Some(Slice {
                    name: job.name.clone(),
                    size,
                    offset: 0,
                    domain: domain.map(SmolStr::from),
                }),
                ..Role::new(&job.name, count, template, field)
            });
        }
        Ok(roles)
    }

    fn position(&self, pod: &Pod) -> Option<Position> {
        let labels = &pod.metadata.labels;
        let job = self.spec.jobs.iter().find(|job| labels.get(ROLE) == Some(&job.name))?;
        let width = job.template.spec.width().max(1);
        let index = number(pod, INDEX).or((width == 1).then_some(0));
        let rank = index.and_then(|index| {
            number(pod, JOB_INDEX).unwrap_or(0).checked_mul(width)?.checked_add(index % width)
        });
        let attempt = labels.text(ATTEMPT).filter(|it| *it != "0").unwrap_or_default().into();
        Some(Position { role: job.name.clone(), rank, attempt, ..Default::default() })
    }

    fn stamp(&self, _: u32, role: &Role, rank: u32, pod: &mut Pod) {
        let Some(Slice { size, domain, .. }) = &role.slice else { return };
        let (job_index, index) = (rank / size, rank % size);
        let job = format_smolstr!("{}-{}-{job_index}", self.metadata.name, role.name);
        name_and_own(pod, format_smolstr!("{job}-{index}"), Some((Kind::Job, &job)));
        let labels = &mut pod.metadata.labels;
        labels.insert(NAME, self.metadata.name.clone());
        labels.insert(ROLE, role.name.clone());
        labels.insert(JOB_INDEX, job_index.to_smolstr());
        labels.insert(INDEX, index.to_smolstr());
        labels.insert(ATTEMPT, self.status.restarts.to_smolstr());
        if let Some(domain) = domain.as_ref().filter(|_| index == 0) {
            claim_domain(pod, domain, JOB_KEY, job);
        }
    }

    fn traits(&self) -> Traits<'_> {
        Traits {
            is_suspended: self.spec.suspend,
            has_ended: holds_any(&self.status.conditions, &["Completed", "Failed"]),
            ..Default::default()
        }
    }
}
