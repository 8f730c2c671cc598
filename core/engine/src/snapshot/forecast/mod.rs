//! When the jobs near the front of the line are expected to start.

mod front;
mod new_jobs;
mod rehearsal;

use rustc_hash::FxHashMap;

pub use self::new_jobs::{NewJob, NewPods};
use self::rehearsal::Rehearsal;
use super::{PodView, Snapshot};
use crate::ids::QueueId;
use crate::model::{Name, Resources, Time};
use crate::queue::{Queues, SchedulingKey};
use crate::workloads::{Evidence, PodState, Unit};

/// How many jobs, from the front of the line, get an estimate. A job is a pod, or a gang's minimum.
pub const FORECAST_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EstimateBasis {
    /// There is room already.
    Now,
    /// Every pod in its way has a time limit.
    Limits,
    /// Some pod in its way is judged by its owner's recent jobs.
    Predictions,
    /// It evicts the pods in its way.
    Preemption,
    #[default]
    Unknown,
}

impl EstimateBasis {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Now => "Now",
            Self::Limits => "Limits",
            Self::Predictions => "Predictions",
            Self::Preemption => "Preemption",
            Self::Unknown => "Unknown",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StartEstimate {
    /// `None` if it is unknown.
    pub start: Option<Time>,
    pub basis: EstimateBasis,
    /// What it rests on, or why it is unknown.
    pub message: String,
}

impl StartEstimate {
    fn at(start: Time, basis: EstimateBasis) -> Self {
        let message = match basis {
            EstimateBasis::Limits => {
                "This rests on the time limits of the pods in its way. It starts sooner if they end early, and later if work arrives that goes before it."
            }
            EstimateBasis::Predictions => {
                "This rests on how long recent jobs ran, since some pods in its way have no time limit or have outrun it."
            }
            EstimateBasis::Preemption => {
                "This rests on preemption, and on the pods that it evicts going promptly."
            }
            EstimateBasis::Now | EstimateBasis::Unknown => "There is room for it now.",
        };
        Self { start: Some(start), basis, message: message.to_owned() }
    }

    pub fn unknown(why: impl std::fmt::Display) -> Self {
        let message = format!("Its start is unknown: {why}.");
        Self { start: None, basis: EstimateBasis::Unknown, message }
    }

    fn beyond_depth() -> Self {
        Self::unknown(format!("only the first {FORECAST_DEPTH} jobs in line are estimated"))
    }
}

/// One job of a forecast.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlannedStart {
    /// These two are of one of its pods.
    pub namespace: Name,
    pub name: Name,
    pub gang: Option<Name>,
    pub queue: Name,
    pub user: Name,
    pub created: Time,
    pub pods: usize,
    /// Those of its pods that exist.
    pub keys: Vec<Name>,
    /// Where it is expected to run, sorted.
    pub nodes: Vec<Name>,
    /// Of all its pods.
    pub request: Resources,
    pub estimate: StartEstimate,
    pub end: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExpectedEnd {
    pub at: Time,
    /// Otherwise it is a prediction.
    pub is_limit: bool,
}

/// The entries of one key in one leaf.
type Kind = (SchedulingKey, QueueId);

#[derive(Default)]
pub struct Forecast {
    starts: Vec<PlannedStart>,
    positions: FxHashMap<Unit, usize>,
    /// How many of `starts` follow each other in line. The rest are from further back.
    depth: usize,
    /// Why the entries of a kind were passed over.
    skipped: FxHashMap<Kind, StartEstimate>,
}

impl Forecast {
    /// In the order of the line.
    pub fn starts(&self) -> &[PlannedStart] {
        &self.starts
    }

    /// The estimate for a pod, of the same snapshot, that is on no node.
    pub fn of_pod(&self, pod: PodView<'_>) -> StartEstimate {
        let Snapshot { workloads, queues, .. } = pod.snapshot;
        let unit = workloads.unit_of(pod.id);
        if let Some(position) = self.positions.get(&unit) {
            return self.starts[*position].estimate.clone();
        }
        let lead = workloads.pod(workloads.lead_of(pod.id));
        let key = match (lead.state, unit) {
            (PodState::Queued(key), _) => Some(key),
            (_, Unit::Gang(gang)) => workloads.gang(gang).request.as_ref().map(|_| lead.own_key()),
            _ => None,
        };
        match key.zip(lead.app().map(|app| queues.leaf_of(app))) {
            Some(kind) => {
                self.skipped.get(&kind).cloned().unwrap_or_else(StartEstimate::beyond_depth)
            }
            None => StartEstimate::unknown("it is not in line"),
        }
    }
}

impl Snapshot {
    /// The same state at a later time on the wall clock. An engine with nothing to do is not told the
    /// time, so its last snapshot may be hours old and still be true.
    pub fn as_of(&self, now: Time) -> Snapshot {
        let (mut queues, mut workloads) = (Queues::thaw(&self.queues), self.workloads.clone());
        if !workloads.options.virtual_clock {
            workloads.now = workloads.now.max(now);
        }
        queues.set_clock(workloads.now);
        Snapshot::new(self.cluster.overlay().freeze(), (*queues).clone(), workloads)
    }

    /// Plays the expected ends and the front of the line forward from `now`, as `as_of` takes it, with no new arrivals.
    /// It costs a look at every pod, and a bounded amount beyond that.
    pub fn forecast(&self, now: Time) -> Forecast {
        if !self.has_line() {
            return Forecast::default();
        }
        Rehearsal::new(self, now).forecast(&[])
    }

    /// The estimate for a pod that is on no node, as of the snapshot's own time. The first call makes
    /// a forecast, which the rest share.
    pub fn estimate_of(&self, pod: PodView<'_>) -> StartEstimate {
        self.forecast.get_or_init(|| self.forecast(self.time())).of_pod(pod)
    }

    /// Whether any pod is in line or waits for victims, and so whether a forecast could hold anything.
    fn has_line(&self) -> bool {
        self.cluster.unplaced().any(|pod| self.workloads.pod(pod).state.is_waiting())
    }
}

impl PodView<'_> {
    /// When a placed pod is expected to end. `None` if neither a limit nor a history says.
    pub fn expected_end(self) -> Option<ExpectedEnd> {
        let Snapshot { workloads, queues, .. } = self.snapshot;
        let end = self.placed().and_then(|_| workloads.expected_end(self.id, queues, || true))?;
        let is_limit = end.evidence == Evidence::Limit;
        (end.evidence != Evidence::Age).then_some(ExpectedEnd { at: end.at, is_limit })
    }
}
