//! A cluster of manifests in which jobs arrive, run for their time, and end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Poll};

use foldhash::HashMap;
use smol_str::{SmolStr, format_smolstr};

use super::ManifestCluster;
use super::admission::{default_pod, toleration_of};
use crate::backend::{Backend, Report, Time, Write, WriteId};
use crate::objects::workloads::{self, JobSpec};
use crate::objects::{
    Container, Kind, Namespace, Object, ObjectMeta, OwnerReference, Pod, Quantity, ResourceList,
};
use crate::rate::SECOND;
use crate::translate::{APP_ID, QUEUE, USER_INFO};

/// Jobs that overrun their limits can evict each other for ever.
pub const MAX_EVICTIONS: usize = 100;
/// Keeps the clock within 64 bits: no job ends later than 50 years into the run.
const HORIZON: Time = 50 * 365 * 86_400 * SECOND;

/// Equal pods that start together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    /// Unique among the jobs.
    pub id: String,
    /// Empty for none, as is `queue`, a full path.
    pub user: String,
    pub queue: String,
    /// Counted from the start of the run.
    pub submit: Time,
    pub duration: Time,
    pub limit_seconds: Option<i64>,
    pub priority: i32,
    pub pods: u32,
    /// Of each pod.
    pub requests: ResourceList,
}

/// What has become of a job. Times count from the start of the run.
#[derive(Clone, Debug, Default)]
pub struct Course {
    /// The start and end of each run that an eviction cut short.
    pub evicted: Vec<(Time, Time)>,
    pub completed: Option<(Time, Time)>,
    /// The UID of the first pod of each attempt.
    pub leaders: Vec<SmolStr>,
    bound: u32,
    running_since: Option<Time>,
}

pub struct JobCluster<'a> {
    cluster: ManifestCluster,
    start: Time,
    jobs: &'a [Job],
    courses: Vec<Course>,
    /// By the UID of each pod that exists.
    owners: HashMap<SmolStr, usize>,
    agenda: BTreeSet<(Time, Step, usize)>,
}

/// At one instant, ends come before arrivals.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    End,
    Submit,
}

impl<'a> JobCluster<'a> {
    pub fn new(cluster: ManifestCluster, jobs: &'a [Job]) -> Self {
        let start = cluster.options().start;
        let arrivals = jobs.iter().enumerate();
        let agenda = arrivals.map(|(index, job)| (job.submit, Step::Submit, index)).collect();
        let courses = vec![Course::default(); jobs.len()];
        Self { cluster, start, jobs, courses, owners: HashMap::default(), agenda }
    }

    /// In the order of the jobs.
    pub fn into_courses(self) -> Vec<Course> {
        self.courses
    }

    /// The name of the job's present attempt, and the UIDs of its pods.
    fn attempt(&self, index: usize) -> (SmolStr, impl Iterator<Item = SmolStr> + use<>) {
        let (job, number) = (&self.jobs[index], self.courses[index].evicted.len());
        let name = match number {
            0 => format_smolstr!("job-{}", job.id),
            _ => format_smolstr!("retry{number}-{}", job.id),
        };
        (name, (0..job.pods).map(move |rank| format_smolstr!("j{index}.{number}.{rank}")))
    }

    fn submit_job(&mut self, index: usize, now: Time) {
        let (job, (name, uids)) = (&self.jobs[index], self.attempt(index));
        let mut template = template(job, &name);
        let metadata =
            ObjectMeta { name: template.metadata.namespace.clone(), ..Default::default() };
        self.cluster.arrive(Object::Namespace(Arc::new(Namespace { metadata })), now);
        if job.pods > 1 {
            let owner = gang(job, &name, &template);
            template.metadata.owner_references.to_mut().push(OwnerReference {
                api_version: Kind::Job.api_version().into(),
                kind: Kind::Job.name().into(),
                name: name.clone(),
                uid: owner.metadata.uid.clone(),
                controller: true,
            });
            self.cluster.arrive(Object::Job(Arc::new(owner)), now);
        }
        for (rank, uid) in uids.enumerate() {
            let mut pod = template.clone();
            pod.metadata.uid = uid.clone();
            pod.metadata.name =
                if job.pods > 1 { format_smolstr!("{name}-{rank}") } else { name.clone() };
            self.courses[index].leaders.extend((rank == 0).then(|| uid.clone()));
            self.owners.insert(uid, index);
            self.cluster.arrive(Object::Pod(Arc::new(pod)), now);
        }
    }

    /// Takes the job's present attempt out of the cluster.
    fn clear(&mut self, index: usize, are_evicted: bool) {
        let (name, uids) = self.attempt(index);
        for uid in uids {
            self.owners.remove(&uid);
            self.cluster.delete_pod(&uid, are_evicted);
        }
        if self.jobs[index].pods > 1 {
            self.cluster.delete(&(Kind::Job, namespace_of(&self.jobs[index]), name));
        }
        self.courses[index].bound = 0;
    }

    fn end_of(&self, index: usize, start: Time) -> (Time, Step, usize) {
        (start.saturating_add(self.jobs[index].duration).min(HORIZON), Step::End, index)
    }

    fn note_bind(&mut self, index: usize, now: Time) {
        let course = &mut self.courses[index];
        course.bound += 1;
        if course.bound == self.jobs[index].pods {
            course.running_since = Some(now - self.start);
            self.agenda.insert(self.end_of(index, now - self.start));
        }
    }

    fn note_eviction(&mut self, index: usize, now: Time) {
        self.clear(index, true);
        let start = self.courses[index].running_since.take().unwrap_or(now - self.start);
        self.agenda.remove(&self.end_of(index, start));
        self.courses[index].evicted.push((start, now - self.start));
        if self.courses[index].evicted.len() < MAX_EVICTIONS {
            self.submit_job(index, now);
        }
    }
}

impl Backend for JobCluster<'_> {
    fn submit(&mut self, id: WriteId, write: Write, now: Time) {
        let uid = match &write {
            Write::Bind { pod, .. } | Write::Evict { pod, .. } | Write::Delete { pod, .. } => {
                pod.uid.clone()
            }
            _ => return self.cluster.submit(id, write, now),
        };
        let is_bound = |cluster: &ManifestCluster| Some(cluster.pod(&uid)?.node().is_some());
        let before = is_bound(&self.cluster);
        self.cluster.submit(id, write, now);
        match (self.owners.get(&uid), before, is_bound(&self.cluster)) {
            (Some(&index), Some(false), Some(true)) => self.note_bind(index, now),
            (Some(&index), Some(_), None) => self.note_eviction(index, now),
            _ => {}
        }
    }

    fn poll_report(&mut self, context: &mut Context<'_>) -> Poll<Report> {
        self.cluster.poll_report(context)
    }

    fn next_change(&self) -> Option<Time> {
        let own = self.agenda.first().map(|(time, ..)| self.start + time);
        own.into_iter().chain(self.cluster.next_change()).min()
    }

    fn advance_to(&mut self, now: Time) {
        self.cluster.advance_to(now);
        while let Some(&(time, step, index)) =
            self.agenda.first().filter(|(time, ..)| self.start + time <= now)
        {
            self.agenda.pop_first();
            match step {
                Step::Submit => self.submit_job(index, self.start + time),
                Step::End => {
                    self.clear(index, false);
                    let course = &mut self.courses[index];
                    course.completed = course.running_since.take().map(|start| (start, time));
                }
            }
        }
    }
}

/// The last part of the job's queue, so that a queue file which places by namespace finds it too.
fn namespace_of(job: &Job) -> SmolStr {
    job.queue.rsplit('.').next().filter(|it| !it.is_empty()).unwrap_or("default").into()
}

fn template(job: &Job, name: &SmolStr) -> Pod {
    let mut pod = Pod::default();
    let Pod { metadata, spec, status } = &mut pod;
    metadata.namespace = namespace_of(job);
    metadata.annotations.insert(APP_ID, name.clone());
    metadata.annotations.insert(QUEUE, job.queue.as_str());
    if !job.user.is_empty() {
        metadata.annotations.insert(USER_INFO, serde_json::json!({"user": job.user}).to_string());
    }
    if let Some(seconds) = job.limit_seconds {
        metadata.annotations.insert("berth.dev/max-runtime", format_smolstr!("{seconds}s"));
    }
    let mut container = Container { name: "job".into(), ..Default::default() };
    let wanted = job.requests.iter().filter(|(_, amount)| **amount != Quantity::default());
    for (resource, amount) in wanted {
        container.resources.requests.insert(resource, *amount);
        // As the admission plugin ExtendedResourceToleration does.
        spec.tolerations
            .extend(resource.contains('/').then(|| toleration_of(resource, "NoSchedule")));
    }
    (spec.containers, spec.priority) = (vec![container], Some(job.priority));
    status.phase = "Pending".into();
    default_pod(&mut pod);
    pod
}

fn gang(job: &Job, name: &SmolStr, template: &Pod) -> workloads::Job {
    let namespace = template.metadata.namespace.clone();
    let mut metadata =
        ObjectMeta { name: name.clone(), uid: name.clone(), namespace, ..Default::default() };
    metadata.annotations.insert("berth.dev/gang", "true");
    let spec = JobSpec {
        template: Some(Box::new(template.clone())),
        parallelism: Some(job.pods),
        completions: Some(job.pods),
        ..Default::default()
    };
    workloads::Job { metadata, spec, ..Default::default() }
}
