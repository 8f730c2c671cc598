//! What becomes of each pod of a simulation, as read off its session.

use berth_proto::berth::v1::{self as pb, reply::Reply, update::Update};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smol_str::SmolStr;

use crate::backend::Time;
use crate::machine::Batch;

/// With more pods than this waiting for a first estimate, a new one is too far back to get one.
const LONG_LINE: usize = 256;
/// Half of a forecast's depth, so that no pod passes through it unseen.
const BINDS_PER_ESTIMATE: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodFate {
    /// The full path, or empty if no queue admits it.
    pub queue: SmolStr,
    /// Why it last waited. Both are empty if it was bound.
    pub reason: &'static str,
    pub message: SmolStr,
    /// The first time at which it was expected to start.
    pub estimated_start: Option<Time>,
    /// Its position in `Fates::queues`.
    application: u32,
    awaits_estimate: bool,
}

#[derive(Default)]
pub(super) struct Fates {
    pods: IndexMap<SmolStr, PodFate, RandomState>,
    /// By application.
    queues: IndexMap<String, SmolStr, RandomState>,
    /// The last for each reason, which pods that wait alike share.
    messages: HashMap<&'static str, SmolStr>,
    /// How many pods wait and have never had an estimate.
    unestimated: usize,
    /// Since estimates were last asked for: whether a pod has come, and how many were bound.
    has_arrival: bool,
    binds: usize,
}

impl Fates {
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

    pub fn sent(&mut self, batch: &Batch) {
        for update in batch.decode_updates() {
            match update {
                Update::Ask(pb::Ask { allocation: Some(pod), gated, .. })
                    if pod.node_id.is_empty() =>
                {
                    let fate = self.pods.entry(pod.allocation_key.as_str().into()).or_default();
                    let application = self.queues.entry(pod.application_id);
                    fate.application = application.index() as u32;
                    application.or_default();
                    if fate.estimated_start.is_none() && !fate.awaits_estimate {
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

    /// Gives the fates by UID.
    pub fn finish(mut self) -> IndexMap<SmolStr, PodFate, RandomState> {
        for fate in self.pods.values_mut() {
            fate.queue = self.queues[fate.application as usize].clone();
        }
        self.pods
    }

    fn estimated(&mut self, uid: &str, start: Option<Time>) {
        if let Some(fate) = self.pods.get_mut(uid) {
            fate.estimated_start = fate.estimated_start.or(start);
            self.unestimated -= usize::from(std::mem::take(&mut fate.awaits_estimate));
        }
    }

    fn explain(&mut self, uid: &str, reason: &'static str, message: &str) {
        let last = self.messages.entry(reason).or_default();
        if last != message {
            *last = message.into();
        }
        if let Some(fate) = self.pods.get_mut(uid) {
            (fate.reason, fate.message) = (reason, last.clone());
        }
    }
}
