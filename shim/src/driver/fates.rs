//! What becomes of each pod of a simulation, as read off its session.

use std::sync::Arc;

use berth_proto::berth::v1::{self as pb, reply::Reply, update::Update};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smol_str::SmolStr;

use crate::backend::{Report, Time, Why};
use crate::machine::Batch;
use crate::objects::{ByUid, Object};

/// With more pods than this waiting for a first estimate, a new one is too far back to get one.
const LONG_LINE: usize = 256;
/// Half of a forecast's depth, so that no pod passes through it unseen.
const BINDS_PER_ESTIMATE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodFate<'a> {
    /// The full path, or empty if no queue admits it.
    pub queue: &'a str,
    /// Why it last waited. Both are empty if it was bound.
    pub reason: &'static str,
    pub message: &'a str,
    /// The first time at which it was expected to start.
    pub estimated_start: Option<Time>,
}

#[derive(Default)]
struct Entry {
    /// Its position in `Fates::queues`, once the core has heard of it.
    application: Option<u32>,
    why: Option<Arc<Why>>,
    /// It waits, and has never had an estimate.
    awaits_estimate: bool,
}

#[derive(Default)]
pub(super) struct Fates {
    pods: ByUid<Entry>,
    /// By application.
    queues: IndexMap<String, SmolStr, RandomState>,
    /// The last for each reason, which pods that wait alike share.
    whys: HashMap<&'static str, Arc<Why>>,
    /// The first estimate of each pod that has had one.
    starts: HashMap<SmolStr, Time>,
    /// How many pods await one.
    unestimated: usize,
    /// Since estimates were last asked for: whether a pod has come, and how many were bound.
    has_arrival: bool,
    binds: usize,
}

impl Fates {
    pub fn with_capacity(pods: usize) -> Self {
        let mut fates = Self::default();
        fates.pods.reserve(pods);
        fates
    }

    /// Whether estimates are worth asking for: as a pod arrives, or in a long line as it moves up.
    pub fn take_estimate_turn(&mut self) -> bool {
        let waiting = self.unestimated;
        let is_due = waiting > 0
            && ((self.has_arrival && waiting <= LONG_LINE) || self.binds >= BINDS_PER_ESTIMATE);
        if is_due {
            (self.has_arrival, self.binds) = (false, 0);
        }
        is_due
    }

    pub fn reported(&mut self, report: &Report) {
        if let Report::Applied(Object::Pod(pod)) = report
            && pod.node().is_none()
        {
            self.pods.entry(pod.metadata.uid.clone()).or_default();
        }
    }

    pub fn sent(&mut self, batch: &Batch) {
        for update in batch.decode_updates() {
            match update {
                Update::Ask(pb::Ask { allocation: Some(pod), gated, .. })
                    if pod.node_id.is_empty() =>
                {
                    let Some(fate) = self.pods.get_mut(&pod.allocation_key) else { continue };
                    let application = self.queues.entry(pod.application_id);
                    fate.application = Some(application.index() as u32);
                    application.or_default();
                    if !fate.awaits_estimate && !self.starts.contains_key(&*pod.allocation_key) {
                        (fate.awaits_estimate, self.has_arrival) = (true, true);
                        self.unestimated += 1;
                    }
                    if gated {
                        self.explain(&pod.allocation_key, "SchedulingGated", "");
                    }
                }
                Update::BindResult(result)
                    if result.outcome() == pb::bind_result::Outcome::Bound =>
                {
                    self.explain(&result.key, "", "");
                    self.estimated(&result.key, None);
                    self.binds += 1;
                }
                _ => {}
            }
        }
    }

    pub fn received(&mut self, replies: &pb::Replies) {
        for reply in replies.replies.iter().filter_map(|reply| reply.reply.as_ref()) {
            match reply {
                Reply::Waiting(it) => {
                    self.explain(&it.key, it.reason().condition_reason(), &it.message);
                }
                Reply::Estimate(pb::PodEstimate { key, estimate: Some(estimate) }) => {
                    self.estimated(key, estimate.start_unix_nanos);
                }
                Reply::Rejection(rejection) if rejection.kind() == pb::rejection::Kind::Ask => {
                    let reason = pb::waiting::Reason::Unsupported.condition_reason();
                    self.explain(&rejection.id, reason, &rejection.reason);
                }
                Reply::Application(pb::ApplicationStatus { update: Some(update), queue })
                    if !queue.is_empty() =>
                {
                    self.queues.insert(update.application_id.clone(), queue.into());
                }
                _ => {}
            }
        }
    }

    pub fn of(&self, uid: &str) -> Option<PodFate<'_>> {
        let Entry { application, why, .. } = self.pods.get(uid)?;
        let (reason, message) = why.as_ref().map_or(("", ""), |why| (why.reason, &why.message));
        let estimated_start = self.starts.get(uid).copied();
        Some(PodFate {
            queue: &self.queues[(*application)? as usize],
            reason,
            message,
            estimated_start,
        })
    }

    fn estimated(&mut self, uid: &str, start: Option<Time>) {
        let Some(fate) = self.pods.get_mut(uid) else { return };
        self.unestimated -= usize::from(std::mem::take(&mut fate.awaits_estimate));
        if let Some(start) = start {
            self.starts.entry(uid.into()).or_insert(start);
        }
    }

    fn explain(&mut self, uid: &str, reason: &'static str, message: &str) {
        let new = || Arc::new(Why { reason, message: message.into() });
        let last = self.whys.entry(reason).or_insert_with(new);
        if last.message != message {
            *last = new();
        }
        if let Some(fate) = self.pods.get_mut(uid) {
            fate.why = Some(last.clone());
        }
    }
}
