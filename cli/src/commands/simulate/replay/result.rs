//! What one replay came to, in the shape of its JSON.

use std::collections::BTreeMap;

use berth_shim::Simulation;
use berth_shim::manifest::jobs::{Course, MAX_EVICTIONS};
use serde::Serialize;

use super::workload::Workload;
use crate::prose::count;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Replay<'a> {
    /// The queue file.
    #[serde(rename = "queueFile")]
    pub name: String,
    pub jobs: Vec<JobResult<'a>>,
    pub summary: Summary,
}

/// Times are on the file's clock.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct JobResult<'a> {
    pub id: &'a str,
    pub user: &'a str,
    pub queue: String,
    #[serde(serialize_with = "plain")]
    pub submit_seconds: f64,
    /// Of its last run.
    #[serde(serialize_with = "plain_or_null")]
    pub start_seconds: Option<f64>,
    #[serde(serialize_with = "plain_or_null")]
    pub end_seconds: Option<f64>,
    #[serde(serialize_with = "plain_or_null")]
    pub estimated_start_seconds: Option<f64>,
    pub evictions: usize,
    /// Why it never ran to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<String>,
    #[serde(skip)]
    pub gpus: i64,
    #[serde(skip)]
    pub size: f64,
    /// The start and end of each run.
    #[serde(skip)]
    pub runs: Vec<(f64, f64)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub jobs: usize,
    pub finished: usize,
    /// From the first submission to the last end.
    pub span_seconds: f64,
    pub resource: String,
    /// From 0 to 1.
    pub utilisation: f64,
    pub evictions: usize,
    /// In hours of the resource.
    pub lost_hours: f64,
    pub wait_seconds: Spread,
    /// How far the first estimates were from the first starts, early or late.
    pub estimate_error_seconds: Spread,
    pub wait_seconds_by_size: Vec<Group>,
    pub wait_seconds_by_user: Vec<Group>,
    pub wait_seconds_by_queue: Vec<Group>,
}

#[derive(Serialize)]
pub(super) struct Group {
    pub name: String,
    #[serde(flatten)]
    pub waits: Spread,
}

/// The figures are `None` over no jobs.
#[derive(Serialize)]
pub(super) struct Spread {
    pub jobs: usize,
    pub mean: Option<f64>,
    pub median: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
}

impl<'a> Replay<'a> {
    /// `start` is where the virtual clock began.
    pub fn new(
        name: String,
        workload: &'a Workload,
        courses: Vec<Course>,
        simulation: &Simulation,
        start: i64,
    ) -> Self {
        let seconds =
            |time: i64| ((workload.origin * 1e3).round() + (time / 1_000_000) as f64) / 1e3;
        let jobs = workload.entries.iter().zip(&workload.jobs).zip(courses);
        let jobs = jobs.map(|((entry, job), course)| {
            let fates = || course.leaders.iter().filter_map(|uid| simulation.fate(uid));
            let runs = course.evicted.iter().chain(&course.completed);
            let runs: Vec<_> = runs.map(|&(start, end)| (seconds(start), seconds(end))).collect();
            let why = || match fates().next_back() {
                Some(fate) if course.evicted.len() < MAX_EVICTIONS => {
                    format!("{}: {}", fate.reason, fate.message)
                }
                _ => format!("Evicted {MAX_EVICTIONS} times, and not submitted again."),
            };
            let estimate = fates().next().and_then(|fate| fate.estimated_start);
            JobResult {
                id: &entry.id,
                user: if entry.user.is_empty() { "nobody" } else { &entry.user },
                queue: fates().next_back().map(|fate| fate.queue.to_string()).unwrap_or_default(),
                submit_seconds: seconds(job.submit),
                start_seconds: runs.last().map(|run| run.0),
                end_seconds: runs.last().map(|run| run.1),
                estimated_start_seconds: estimate.map(|time| seconds(time - start)),
                evictions: course.evicted.len(),
                unfinished: course.completed.is_none().then(why),
                gpus: entry.gpus,
                size: workload.size(job),
                runs,
            }
        });
        let jobs: Vec<_> = jobs.collect();
        Self { name, summary: Summary::new(&jobs, workload), jobs }
    }

    /// A note on the jobs that the queue file put somewhere other than where they asked.
    pub fn misplaced(&self, workload: &Workload) -> Option<String> {
        let mut jobs = self.jobs.iter().zip(&workload.entries).filter(|(job, entry)| {
            !entry.queue.is_empty() && !job.queue.is_empty() && job.queue != entry.queue
        });
        let (job, entry) = jobs.next()?;
        let (name, jobs) = (&self.name, count(jobs.count() + 1, "job"));
        let (id, asked, got) = (job.id, &entry.queue, &job.queue);
        Some(format!("{name} puts {jobs} in another queue: {id} names {asked}, and goes to {got}"))
    }
}

impl JobResult<'_> {
    pub fn wait(&self) -> Option<f64> {
        Some(self.start_seconds? - self.submit_seconds)
    }

    fn hours(&self, runs: usize) -> f64 {
        self.runs[..runs].iter().fold(0.0, |sum, (start, end)| sum + (end - start) * self.size)
            / 3_600.0
    }
}

impl Summary {
    fn new(jobs: &[JobResult], workload: &Workload) -> Self {
        let end = jobs.iter().filter_map(|job| job.end_seconds).fold(workload.origin, f64::max);
        let available = workload.capacity * (end - workload.origin) / 3_600.0;
        let used: f64 = jobs.iter().map(|job| job.hours(job.runs.len())).sum();
        let error =
            |job: &JobResult| Some((job.estimated_start_seconds? - job.runs.first()?.0).abs());
        Self {
            jobs: jobs.len(),
            finished: jobs.iter().filter(|job| job.unfinished.is_none()).count(),
            span_seconds: end - workload.origin,
            resource: workload.resource.clone(),
            utilisation: if available > 0.0 { used / available } else { 0.0 },
            evictions: jobs.iter().map(|job| job.evictions).sum(),
            lost_hours: jobs.iter().map(|job| job.hours(job.evictions)).sum(),
            wait_seconds: Spread::of(jobs.iter().filter_map(JobResult::wait).collect()),
            estimate_error_seconds: Spread::of(jobs.iter().filter_map(error).collect()),
            wait_seconds_by_size: groups(jobs, |job| size_class(job.gpus)),
            wait_seconds_by_user: groups(jobs, |job| (0, job.user.to_owned())),
            wait_seconds_by_queue: groups(jobs, |job| (0, job.queue.clone())),
        }
    }
}

/// Groups the waits by a rank and a name.
fn groups(jobs: &[JobResult], key: impl Fn(&JobResult) -> (u64, String)) -> Vec<Group> {
    let mut waits = BTreeMap::<_, Vec<f64>>::new();
    for (job, wait) in jobs.iter().filter_map(|job| Some((job, job.wait()?))) {
        waits.entry(key(job)).or_default().push(wait);
    }
    waits.into_iter().map(|((_, name), waits)| Group { name, waits: Spread::of(waits) }).collect()
}

/// Classes end at powers of two.
fn size_class(gpus: i64) -> (u64, String) {
    match gpus.unsigned_abs() {
        gpus @ 0..=2 => (gpus, gpus.to_string()),
        gpus => {
            let top = gpus.next_power_of_two();
            (top, format!("{}-{top}", top / 2 + 1))
        }
    }
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let jobs = values.len();
        let rank =
            |percent: usize| values.get((jobs * percent).div_ceil(100).checked_sub(1)?).copied();
        let mean = (jobs > 0).then(|| values.iter().sum::<f64>() / jobs as f64);
        Self { jobs, mean, median: rank(50), p95: rank(95), p99: rank(99), max: rank(100) }
    }
}

/// Writes a whole number without `.0`.
fn plain<S: serde::Serializer>(number: &f64, out: S) -> Result<S::Ok, S::Error> {
    if number.fract() == 0.0 {
        out.serialize_i64(*number as i64)
    } else {
        out.serialize_f64(*number)
    }
}

fn plain_or_null<S: serde::Serializer>(number: &Option<f64>, out: S) -> Result<S::Ok, S::Error> {
    match number {
        Some(number) => plain(number, out),
        None => out.serialize_none(),
    }
}
