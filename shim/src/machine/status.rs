//! Writing what a pending pod's status should say, when it does not say it already.

use std::sync::Arc;

use berth_proto::berth::v1 as pb;
use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::cache::{Cache, Uid};
use super::context::Context;
use super::fair_queue::FairQueue;
use super::task::{Preparation, Task};
use crate::backend::{EstimateCondition, Outcome, StatusPatch, Why, Write};
use crate::events::timestamp;
use crate::objects::{Condition, Pod, is_newer};
use crate::rate::{RateLimit, Time, backoff};

/// Refusals of one patch before it is dropped.
const MAX_REFUSALS: u32 = 3;

pub(super) struct Statuses {
    wanted: HashMap<Uid, Box<Wanted>>,
    /// Pods that the core has said why they wait, in this session.
    explained: HashSet<Uid>,
    /// Pods whose last nomination the API server would not take.
    unnominated: HashSet<Uid>,
    /// Those that are not urgent.
    queue: FairQueue<Uid>,
    limit: RateLimit,
}

#[derive(Default)]
struct Wanted {
    patch: StatusPatch,
    /// A bind or an eviction waits for it, so it is not rate-limited.
    is_urgent: bool,
    /// Whether it is queued, and if so whether as urgent.
    queued: Option<bool>,
    failures: u32,
    refusals: u32,
    not_before: Time,
}

impl Statuses {
    pub fn new(per_second: u32) -> Self {
        let (wanted, explained, unnominated, queue) = Default::default();
        let limit = RateLimit::smooth(per_second);
        Self { wanted, explained, unnominated, queue, limit }
    }

    pub fn close_session(&mut self) {
        (self.wanted, self.explained, self.unnominated, self.queue) = Default::default();
    }

    /// Drops the pod's unwritten patch, since its bind will say all that there is to say.
    pub fn cancel(&mut self, uid: &Uid) {
        self.wanted.remove(uid);
    }

    pub fn forget(&mut self, uid: &Uid) {
        self.wanted.remove(uid);
        self.explained.remove(uid);
        self.unnominated.remove(uid);
    }

    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    pub fn is_nominating(&self, uid: &Uid) -> bool {
        self.wanted.get(uid).is_some_and(|wanted| wanted.patch.nominated_node.is_some())
    }

    pub fn failed_to_nominate(&self, uid: &Uid) -> bool {
        self.unnominated.contains(uid)
    }

    pub fn mark_waiting(&mut self, uid: &Uid, why: Why, cache: &Cache, cx: &mut Context) {
        let Some(record) = cx.options.writes_reasons.then(|| cache.pods.get(uid)).flatten() else {
            return;
        };
        // A new core repeats every pod's status, with counts of nodes and free room that may have moved
        // since it was written. The numbers of any other reason are its cause.
        let words = |text: &str| text.replace(|character: char| character.is_ascii_digit(), "");
        let is_old_news = self.explained.insert(uid.clone())
            && why.reason == "Unschedulable"
            && record.pod.waiting_condition().is_some_and(|it| {
                it.reason == why.reason && words(&it.message) == words(&why.message)
            });
        if !is_old_news {
            self.want(uid, false).waiting = Some(why);
            self.enqueue(uid, cache, cx);
        }
    }

    pub fn mark_estimate(&mut self, message: pb::PodEstimate, cache: &Cache, cx: &mut Context) {
        let (uid, Some(estimate)) = (Uid::from(message.key), message.estimate) else { return };
        let start = estimate.start_unix_nanos.map(timestamp);
        let message = match start {
            Some(start) => format!("Expected to start at {start:.0}. {}", estimate.message).into(),
            None => estimate.message.into(),
        };
        let (is_known, reason) = (start.is_some(), estimate.basis.into());
        self.want(&uid, false).estimate = Some(EstimateCondition { is_known, reason, message });
        self.enqueue(&uid, cache, cx);
    }

    pub fn nominate(&mut self, uid: &Uid, node: SmolStr, cache: &Cache, cx: &mut Context) {
        self.unnominated.remove(uid);
        self.want(uid, true).nominated_node = Some(node);
        self.enqueue(uid, cache, cx);
    }

    pub fn mark_failed(&mut self, uid: &Uid, why: Why, cache: &Cache, cx: &mut Context) {
        self.want(uid, true).failed = Some(why);
        self.enqueue(uid, cache, cx);
    }

    /// Gives the pod a new version, which no bind that is still on its way can match.
    pub fn fence(&mut self, uid: &Uid, node: &str, cache: &Cache, cx: &mut Context) {
        let Some(record) = cache.pods.get(uid).filter(|_| cx.is_live) else { return };
        let node = if cx.options.hide_node_details { "a node" } else { node };
        let message = format!("A bind to {node} was abandoned at version {}", record.version);
        self.want(uid, true).waiting = Some(Why { reason: "SchedulerError", message });
        self.enqueue(uid, cache, cx);
    }

    fn want(&mut self, uid: &Uid, is_urgent: bool) -> &mut StatusPatch {
        let wanted = self.wanted.entry(uid.clone()).or_default();
        wanted.is_urgent |= is_urgent;
        &mut wanted.patch
    }

    /// Queues the pod's patch if it may go now, or drops it if the pod is no longer pending.
    pub fn enqueue(&mut self, uid: &Uid, cache: &Cache, cx: &mut Context) {
        let Some(wanted) = self.wanted.get_mut(uid) else { return };
        let Some(record) = cache.pods.get(uid).filter(|record| record.is_pending()) else {
            return self.cancel(uid);
        };
        if record.patch_in_flight.is_some() || cx.now < wanted.not_before {
            return;
        }
        match (wanted.queued.replace(wanted.is_urgent), wanted.is_urgent) {
            (None, false) => self.queue.push(&record.pod.metadata.namespace, uid.clone()),
            (None | Some(false), true) => {
                cx.preparations.push_back(Preparation::Status(uid.clone()));
            }
            _ => {}
        }
    }

    /// When the next patch that is not urgent may go.
    pub fn next_at(&self, cx: &Context) -> Option<Time> {
        let is_due = self.queue.len() > 0 && cx.now < cx.may_write_until && !cx.is_stopping;
        is_due.then(|| self.limit.ready_at())
    }

    pub fn next_write(&mut self, cache: &mut Cache, cx: &Context) -> Option<(Uid, Write)> {
        while self.next_at(cx)? <= cx.now {
            let uid = self.queue.pop()?;
            if let Some(write) = self.write(&uid, cache, cx.now) {
                self.limit.spend(cx.now);
                return Some((uid, write));
            }
        }
        None
    }

    /// Makes the pod's patch, less what its status says already.
    pub fn write(&mut self, uid: &Uid, cache: &mut Cache, now: Time) -> Option<Write> {
        let (wanted, record) = self.wanted.get_mut(uid).zip(cache.pods.get_mut(uid))?;
        wanted.queued.take()?;
        let (patch, condition) = (&mut wanted.patch, record.pod.waiting_condition());
        patch.waiting.take_if(|why| {
            condition.is_some_and(|it| it.reason == why.reason && it.message == why.message)
        });
        let shown = record.pod.condition(EstimateCondition::TYPE);
        patch.estimate.take_if(|estimate| shown.is_some_and(|it| it.message == estimate.message));
        patch.nominated_node.take_if(|node| *node == record.pod.status.nominated_node_name);
        if *patch == StatusPatch::default() {
            self.cancel(uid);
            return None;
        }
        let waiting_since = (patch.waiting.is_some() && condition.is_none()).then_some(now);
        let generation = record.pod.metadata.generation;
        let patch = StatusPatch { waiting_since, generation, ..patch.clone() };
        record.patch_in_flight = Some(Box::new(patch.clone()));
        Some(Write::Status { pod: record.target(), patch })
    }

    /// Takes a patch's outcome. A fence is tried for as long as its pod `is_binding`.
    pub fn written(
        &mut self,
        uid: &Uid,
        outcome: Outcome,
        is_binding: bool,
        cache: &mut Cache,
        cx: &mut Context,
    ) {
        let Some(record) = cache.pods.get_mut(uid) else { return };
        let Some(sent) = record.patch_in_flight.take() else { return };
        if let Outcome::Done { version } = outcome {
            cx.metrics.status_writes.inc();
            if is_newer(&version, &record.version) {
                record.version = version;
                show(Arc::make_mut(&mut record.pod), &sent);
            }
            if let Some(Wanted { patch, .. }) = self.wanted.get_mut(uid).map(Box::as_mut) {
                patch.waiting.take_if(|why| Some(&*why) == sent.waiting.as_ref());
                patch.failed.take_if(|_| sent.failed.is_some());
                patch.estimate.take_if(|estimate| Some(&*estimate) == sent.estimate.as_ref());
                patch.nominated_node.take_if(|node| Some(&*node) == sent.nominated_node.as_ref());
                if *patch == StatusPatch::default() {
                    self.cancel(uid);
                }
            }
        } else if let Some(wanted) = self.wanted.get_mut(uid) {
            wanted.failures = wanted.failures.saturating_add(1);
            wanted.refusals += u32::from(!outcome.may_pass(&[404, 409]));
            let delay = backoff(wanted.failures);
            wanted.not_before = cx.now.saturating_add(delay);
            // Evictions queue behind a nomination, so that cannot be tried for ever.
            let is_hopeless = wanted.failures > 2 * MAX_REFUSALS || wanted.refusals >= MAX_REFUSALS;
            if wanted.patch.nominated_node.take_if(|_| is_hopeless).is_some() {
                self.unnominated.insert(uid.clone());
            }
            if wanted.refusals == MAX_REFUSALS {
                let (pod, error) = (&record.pod.metadata, outcome.into_message());
                tracing::warn!(namespace = ?pod.namespace, name = ?pod.name, error, "cannot write a status");
            }
            if wanted.refusals >= MAX_REFUSALS && !is_binding {
                return self.cancel(uid);
            }
            cx.after(delay, Task::QueueStatus(uid.clone()));
        }
        self.enqueue(uid, cache, cx);
    }
}

/// Applies our patch to our copy, so that the next is compared with the truth.
fn show(pod: &mut Pod, patch: &StatusPatch) {
    if let Some(why) = &patch.waiting {
        pod.status.conditions.retain(|condition| condition.kind != "PodScheduled");
        pod.status.conditions.push(Condition {
            kind: "PodScheduled".into(),
            status: "False".into(),
            reason: why.reason.into(),
            message: why.message.as_str().into(),
            ..Condition::default()
        });
    }
    patch.estimate.iter().for_each(|estimate| estimate.set_on(pod));
    if let Some(node) = &patch.nominated_node {
        pod.status.nominated_node_name = node.clone();
    }
}
