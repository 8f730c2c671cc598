//! Tells each waiting pod why, once the line has stopped moving, and again when the cause changes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Engine;
use super::directory::PodSet;
use super::pace::{Pace, WORK_PER_ALLOCATION};
use crate::event::Cause;
use crate::ids::{AppId, PodId, QueueId};
use crate::ledger::{GangId, PodState};
use crate::model::{Output, Time, WaitReason};
use crate::plan::Detail;
use crate::queue::{Class, Limit};

/// Past this many, the statuses are worked out afresh.
const MAX_STATUSES: usize = 4_096;

#[derive(Default)]
pub(super) struct Reports {
    waiting: PodSet,
    /// Those that began to wait after limits were last counted.
    arrivals: PodSet,
    /// Counted and not yet told. They go before the sweep, which only refreshes.
    fresh: Vec<PodId>,
    sweep: Vec<PodId>,
    /// `changes` when the last sweep began. `None` if another is needed regardless.
    swept_at: Option<u64>,
    /// The cause that each pod was last told.
    told: FxHashMap<PodId, u64>,
    /// The sweep speaks even if the cause is the same.
    repeating: bool,
    statuses: FxHashMap<Peers, Option<Finding>>,
    statuses_at: u64,
    counting: Pace,
    sweeping: Pace,
    /// Looking for victims, only to say whether there are any.
    wording: Pace,
}

/// Pods with one status.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Peers {
    Class(Class, QueueId),
    /// A limit's description names the user or the application.
    Limited(Class, AppId, Limit),
    Gang(GangId),
}

#[derive(Clone)]
struct Finding {
    reason: WaitReason,
    cause: u64,
    /// `None` until some pod needs the words.
    message: Option<Arc<str>>,
}

impl Reports {
    pub(super) fn note_state(&mut self, id: PodId, state: PodState) {
        self.waiting.set(id, state.is_waiting());
        self.arrivals.set(id, state.is_waiting());
        if state.is_placed() {
            self.forget(id);
        }
    }

    pub(super) fn forget(&mut self, id: PodId) {
        if !self.told.is_empty() {
            self.told.remove(&id);
        }
    }

    pub(super) fn repeat_all(&mut self) {
        self.fresh.clear();
        self.sweep.clear();
        self.statuses.clear();
        (self.swept_at, self.repeating) = (None, true);
        (self.counting, self.sweeping) = Default::default();
    }

    /// A hold changes causes, though it helps nobody.
    pub(super) fn note_holds_changed(&mut self) {
        self.statuses.clear();
        self.swept_at = None;
    }

    fn wants_sweep(&self, changes: u64) -> bool {
        self.sweep.is_empty() && self.swept_at != Some(changes) && !self.waiting.is_empty()
    }

    fn next_count(&self, changes: u64) -> Option<Time> {
        let for_arrivals = (!self.arrivals.is_empty()).then(|| self.counting.ready_at());
        for_arrivals.or_else(|| {
            self.wants_sweep(changes)
                .then(|| self.counting.ready_at().max(self.sweeping.ready_at()))
        })
    }

    pub(super) fn next_due(&self, changes: u64) -> Option<Time> {
        let sweep = (!self.sweep.is_empty()).then(|| self.sweeping.ready_at());
        self.next_count(changes).into_iter().chain(sweep).min()
    }
}

impl Engine {
    /// Returns whether more is due now.
    pub(super) fn report_waiting(&mut self, allowance: usize) -> bool {
        let now = self.now();
        if self.reports.fresh.is_empty()
            && self.reports.next_count(self.changes).is_some_and(|due| due <= now)
        {
            self.count_limits();
        }
        while self.work < allowance {
            let (reports, before) = (&mut self.reports, self.work);
            if let Some(id) = reports.fresh.pop() {
                self.report(id);
            } else if let Some(id) =
                reports.sweep.pop_if(|_| reports.repeating || reports.sweeping.is_ready(now))
            {
                self.report(id);
                self.reports.sweeping.charge(self.work - before, now);
            } else {
                reports.repeating = false;
                return reports.next_due(self.changes).is_some_and(|due| due <= now);
            }
        }
        true
    }

    /// Finds who is held by a limit once those ahead are counted, and lists who is to be told.
    fn count_limits(&mut self) {
        let (now, held) = (self.now(), self.queues.held_by_limits());
        let reports = &mut self.reports;
        // An arrival can push those behind it over a limit.
        if !held.is_empty() && !reports.arrivals.is_empty() {
            reports.swept_at = None;
        }
        if self.queues.has_limits() {
            reports.counting.charge(reports.waiting.iter().count() * WORK_PER_ALLOCATION / 2, now);
        }
        if !(held.is_empty() && self.ledger.limited.is_empty()) {
            let held =
                held.into_iter().map(|(pod, limit)| (pod, (self.ledger.pod(pod).sequence, limit)));
            self.ledger.limited = Arc::new(held.collect());
        }
        if std::mem::replace(&mut reports.statuses_at, self.changes) != self.changes {
            reports.statuses.clear();
        }
        reports.fresh.extend(reports.arrivals.iter());
        reports.fresh.reverse();
        reports.arrivals.clear();
        if reports.wants_sweep(self.changes) && reports.sweeping.is_ready(now) {
            reports.sweep.extend(reports.waiting.iter());
            reports.sweep.reverse();
            reports.swept_at = Some(self.changes);
        }
        if reports.repeating {
            reports.fresh.clear();
        }
    }

    fn report(&mut self, id: PodId) {
        self.work += 2;
        // One that arrived after the count, under an id that was listed, is told after the next.
        if !self.ledger.pod(id).state.is_waiting() || self.reports.arrivals.contains(id) {
            return;
        }
        let told = self.reports.told.get(&id).copied();
        let must_speak = told.is_none() || self.reports.repeating;
        if !must_speak && self.finding(id, false).is_none_or(|finding| Some(finding.cause) == told)
        {
            return;
        }
        let Some(Finding { reason, cause, message: Some(message) }) = self.finding(id, true) else {
            return;
        };
        self.work += WORK_PER_ALLOCATION;
        self.reports.told.insert(id, cause);
        let key = self.ledger.pod(id).key.clone();
        if !self.is_si() && !key.is_empty() {
            self.outputs.push(Output::Waiting { key, reason, message: message.clone() });
        }
        if told != Some(cause) {
            self.raise(id, Cause::Waiting { reason, message });
        }
    }

    fn finding(&mut self, id: PodId, with_words: bool) -> Option<Finding> {
        let pod = self.ledger.pod(id);
        let (peers, limit) = match (pod.state, pod.app(), pod.gang) {
            (PodState::InLine(class), Some(app), _) => match self.ledger.limit_on(id) {
                Some(limit) => (Some(Peers::Limited(class, app, limit)), Some(limit)),
                None => (Some(Peers::Class(class, self.queues.leaf_of(app))), None),
            },
            (PodState::InGang, _, Some(gang)) => {
                let request = self.ledger.gang(gang).request.as_ref();
                (
                    Some(Peers::Gang(gang)),
                    request.and_then(|request| self.ledger.limit_on(request.lead)),
                )
            }
            _ => (None, None),
        };
        match peers.and_then(|peers| self.reports.statuses.get(&peers)) {
            Some(Some(Finding { message: None, .. })) if with_words => {}
            Some(known) => return known.clone(),
            None => {}
        }
        let detail = match with_words {
            false => Detail::Cause,
            true if self.reports.repeating || self.reports.wording.is_ready(self.now()) => {
                Detail::Full
            }
            true => Detail::Brief,
        };
        let (status, work) = self.plan(|planner| {
            planner.detail = detail;
            planner.status(id, limit)
        });
        if detail == Detail::Full {
            self.reports.wording.charge(work, self.now());
        }
        let finding = status.map(|status| Finding {
            reason: status.reason,
            cause: status.cause,
            message: with_words.then(|| status.message().into()),
        });
        if self.reports.statuses.len() >= MAX_STATUSES {
            self.reports.statuses.clear();
        }
        self.reports.statuses.extend(peers.map(|peers| (peers, finding.clone())));
        finding
    }
}
