//! Writing what a pending pod's status should say, when it does not say it already.

use std::sync::Arc;

use smol_str::SmolStr;

use super::writes::Preparation;
use super::{Shim, Timer, Uid, is_newer};
use crate::backend::{Outcome, StatusPatch, Time, Why, Write};
use crate::objects::{Condition, Pod};
use crate::rate::backoff;

/// Refusals of one patch before it is dropped.
const MAX_REFUSALS: u32 = 3;

#[derive(Default)]
pub(super) struct StatusWrites {
    wanted: Option<Box<Wanted>>,
    pub in_flight: bool,
    /// The core has said why the pod waits, in this session.
    has_heard: bool,
    /// The API server would not take the last nomination.
    pub nomination_refused: bool,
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

impl StatusWrites {
    pub fn forget_session(&mut self) {
        *self = Self { in_flight: self.in_flight, ..Self::default() };
    }

    /// The bind will say all that there is to say.
    pub fn decided(&mut self) {
        self.wanted = None;
    }

    pub fn is_nominating(&self) -> bool {
        self.wanted.as_ref().is_some_and(|wanted| wanted.patch.nominated_node.is_some())
    }
}

impl Shim {
    pub(super) fn mark_waiting(&mut self, uid: &Uid, why: Why) {
        let Some(record) = self.pods.records.get_mut(uid).filter(|it| it.flight.is_none()) else {
            return;
        };
        // A new core repeats every pod's status, with counts that may have moved since it was written.
        let is_first = !std::mem::replace(&mut record.status.has_heard, true);
        let words = |text: &str| text.replace(|character: char| character.is_ascii_digit(), "");
        let is_old_news = is_first
            && waiting(&record.pod).is_some_and(|it| {
                it.reason == why.reason && words(&it.message) == words(&why.message)
            });
        if !is_old_news {
            self.want(uid, false, |patch| patch.waiting = Some(why));
        }
    }

    pub(super) fn mark_nominated(&mut self, uid: &Uid, node: SmolStr) {
        if let Some(record) = self.pods.records.get_mut(uid) {
            record.status.nomination_refused = false;
        }
        self.want(uid, true, |patch| patch.nominated_node = Some(node));
    }

    pub(super) fn mark_failed(&mut self, uid: &Uid, why: Why) {
        self.want(uid, true, |patch| patch.failed = Some(why));
    }

    /// Gives the pod a new version, which no bind that is still on its way can match.
    pub(super) fn fence(&mut self, uid: &Uid, node: &str) {
        let Some(record) = self.pods.records.get(uid).filter(|_| self.is_live()) else { return };
        let node = if self.options.hide_node_details { "a node" } else { node };
        let message = format!("A bind to {node} was abandoned at version {}", record.version);
        self.want(uid, true, |patch| {
            patch.waiting = Some(Why { reason: "SchedulerError", message })
        });
    }

    fn want(&mut self, uid: &Uid, is_urgent: bool, change: impl FnOnce(&mut StatusPatch)) {
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        let wanted = record.status.wanted.get_or_insert_default();
        change(&mut wanted.patch);
        wanted.is_urgent |= is_urgent;
        self.queue_status(uid);
    }

    pub(super) fn queue_status(&mut self, uid: &Uid) {
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        if !record.is_pending() {
            record.status.wanted = None;
        }
        let Some(wanted) = record.status.wanted.as_mut() else { return };
        if record.status.in_flight || self.now < wanted.not_before {
            return;
        }
        match (wanted.queued.replace(wanted.is_urgent), wanted.is_urgent) {
            (None, false) => self.writes.statuses.push_back(uid.clone()),
            (None | Some(false), true) => {
                self.writes.preparations.push_back(Preparation::Status(uid.clone()));
            }
            _ => {}
        }
    }

    pub(super) fn status_write(&mut self, uid: &Uid) -> Option<(StatusPatch, Write)> {
        let record = self.pods.records.get_mut(uid)?;
        let wanted = record.status.wanted.as_mut()?;
        wanted.queued.take()?;
        let (patch, condition) = (&mut wanted.patch, waiting(&record.pod));
        patch.waiting.take_if(|why| {
            condition.is_some_and(|it| it.reason == why.reason && it.message == why.message)
        });
        patch.nominated_node.take_if(|node| *node == record.pod.status.nominated_node_name);
        if *patch == StatusPatch::default() {
            record.status.wanted = None;
            return None;
        }
        let waiting_since = (patch.waiting.is_some() && condition.is_none()).then_some(self.now);
        let patch = StatusPatch { waiting_since, ..patch.clone() };
        record.status.in_flight = true;
        Some((patch.clone(), Write::Status { pod: record.target(), patch }))
    }

    pub(super) fn status_written(&mut self, uid: &Uid, patch: StatusPatch, outcome: Outcome) {
        let Some(record) = self.pods.records.get_mut(uid) else { return };
        record.status.in_flight = false;
        if let Outcome::Done { version } = outcome {
            self.metrics.status_writes.inc();
            if is_newer(&version, &record.version) {
                record.version = version;
                show(Arc::make_mut(&mut record.pod), &patch);
            }
            record.status.wanted.take_if(|wanted| {
                wanted.patch.waiting.take_if(|why| Some(&*why) == patch.waiting.as_ref());
                wanted.patch.failed.take_if(|_| patch.failed.is_some());
                wanted
                    .patch
                    .nominated_node
                    .take_if(|node| Some(&*node) == patch.nominated_node.as_ref());
                wanted.patch == StatusPatch::default()
            });
        } else if let Some(wanted) = &mut record.status.wanted {
            let may_pass = outcome.is_transient()
                || matches!(outcome, Outcome::Refused { code: 404 | 409, .. });
            wanted.failures = wanted.failures.saturating_add(1);
            wanted.refusals += u32::from(!may_pass);
            let delay = backoff(wanted.failures);
            wanted.not_before = self.now.saturating_add(delay);
            // Evictions queue behind a nomination, so that cannot be tried for ever.
            if wanted.failures > 2 * MAX_REFUSALS || wanted.refusals >= MAX_REFUSALS {
                record.status.nomination_refused |= wanted.patch.nominated_node.take().is_some();
            }
            if wanted.refusals == MAX_REFUSALS {
                let (pod, error) = (&record.pod.metadata, outcome.into_message());
                tracing::warn!(namespace = ?pod.namespace, name = ?pod.name, error, "cannot write a status");
            }
            // A fence is tried for as long as its bind is in doubt.
            if wanted.refusals >= MAX_REFUSALS && record.flight.is_none() {
                record.status.wanted = None;
            } else {
                self.after(delay, Timer::RetryStatus(uid.clone()));
            }
        }
        self.advance_flight(uid);
        self.queue_status(uid);
    }
}

pub(super) fn waiting(pod: &Pod) -> Option<&Condition> {
    pod.scheduled_condition().filter(|condition| condition.status == "False")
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
    if let Some(node) = &patch.nominated_node {
        pod.status.nominated_node_name = node.clone();
    }
}
