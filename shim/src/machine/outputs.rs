//! Collects the parts' batches and writes, and brings each write's outcome back to its part.

use super::lanes::{Lane, Purpose};
use super::task::Preparation;
use super::{Batch, Disagreement, Shim, evictions};
use crate::backend::{Outcome, Time, Write, WriteId};
use crate::rate::nanos;

impl Shim {
    /// When there is next something to do, if nothing is reported before then.
    pub fn next_deadline(&self) -> Option<Time> {
        let eviction = self.evictions.next_at(&self.statuses);
        let eviction = eviction.filter(|_| self.is_open(Lane::Preparation));
        [self.cx.next_task_at(), eviction, self.next_report_at()].into_iter().flatten().min()
    }

    pub fn poll_batch(&mut self) -> Option<Batch> {
        self.cx.outbox.pop()
    }

    /// How many batches wait for the core.
    pub fn backlog(&self) -> usize {
        self.cx.outbox.len()
    }

    pub fn poll_disagreement(&mut self) -> Option<Disagreement> {
        self.shadow.found.pop_front()
    }

    /// Whether every bind and claim write that was sent has landed or never will.
    pub fn binds_are_over(&self) -> bool {
        [Lane::Bind, Lane::SlowBind].into_iter().all(|lane| self.lanes.is_idle(lane))
            && !self.binds.may_yet_land(self.cx.now)
            && !self.claims.may_yet_land(nanos(self.cx.options.limits.write_deadline), self.cx.now)
    }

    /// Whether no event is left to write.
    pub fn reports_are_over(&self) -> bool {
        self.events.queue.len() == 0 && self.lanes.is_idle(Lane::Report)
    }

    pub fn poll_write(&mut self) -> Option<(WriteId, Write)> {
        let next = loop {
            let next = self.next_write();
            if let Some((_, _, write)) = &next {
                self.claims.sending(self.lanes.next_id(), write, &mut self.cache, &mut self.cx);
            }
            // A write that turned out not to be needed may have cleared the way for another.
            let has_tasks = self.cx.next_task_at().is_some_and(|due| due <= self.cx.now);
            self.run_tasks();
            if next.is_some() || !has_tasks {
                break next;
            }
        };
        let Some((lane, purpose, write)) = next else {
            let gauge = |length: usize| i64::try_from(length).unwrap_or(i64::MAX);
            self.cx.metrics.bind_backlog.set(gauge(self.binds.backlog()));
            self.cx.metrics.status_backlog.set(gauge(self.statuses.backlog()));
            self.cx.metrics.event_backlog.set(gauge(self.events.queue.len()));
            self.cx.metrics.gathering.set(self.lanes.gathering(&self.cx));
            return None;
        };
        Some((self.lanes.start(lane, purpose, self.cx.now), write))
    }

    fn next_write(&mut self) -> Option<(Lane, Purpose, Write)> {
        if std::mem::take(&mut self.cx.wants_refresh) {
            return Some((Lane::Refresh, Purpose::Refresh { began: self.cx.now }, Write::Refresh));
        }
        if self.is_open(Lane::Bind)
            && let Some((uid, mut write)) =
                self.binds.next_write(self.lanes.next_id(), &self.cache, &mut self.cx)
        {
            self.runs.add_cost(&mut write);
            // A nomination for its prebind may be unwritten still.
            self.statuses.cancel(&uid);
            return Some((Lane::Bind, Purpose::Bind(uid), write));
        }
        if self.is_open(Lane::Preparation)
            && let Some((preparation, write)) = self.next_preparation()
        {
            return Some((Lane::Preparation, Purpose::Prepare(preparation), write));
        }
        if self.is_open(Lane::Preparation)
            && let Some(write) = self.config.next_write(&self.cache, &self.cx)
        {
            return Some((Lane::Preparation, Purpose::KeepQueues, write));
        }
        if self.is_open(Lane::History)
            && let Some(write) = self.history.next_write(&self.cx)
        {
            return Some((Lane::History, Purpose::History, write));
        }
        if self.next_report_at()? > self.cx.now {
            return None;
        }
        let (purpose, write) = match self.lanes.take_status_turn() {
            true => self.next_status().or_else(|| self.next_event()),
            false => self.next_event().or_else(|| self.next_status()),
        }?;
        if self.binds_are_queueing() {
            self.lanes.trickle.spend(self.cx.now);
        }
        Some((Lane::Report, purpose, write))
    }

    fn is_open(&self, lane: Lane) -> bool {
        self.lanes.is_open(lane, &self.cache, &self.cx)
    }

    /// Whether binds, or the writes that they wait for, are queueing.
    fn binds_are_queueing(&self) -> bool {
        let is_preparing = !self.cx.preparations.is_empty() && !self.cx.is_stopping;
        (self.binds.backlog() > 0 || is_preparing) && self.cx.is_live
    }

    fn next_preparation(&mut self) -> Option<(Preparation, Write)> {
        let Self { cx, cache, gangs, binds, claims, evictions, statuses, .. } = self;
        loop {
            // An eviction that is due may first queue its gang's marks.
            if cx.preparations.is_empty()
                && let Some((removal, write)) = evictions.next(statuses, gangs, binds, cache, cx)
            {
                return Some((Preparation::Removal(removal), write));
            }
            let preparation = cx.preparations.pop_front()?;
            let write = match &preparation {
                Preparation::Prebind(step) => binds.prebinds.write(step, cache, cx),
                Preparation::UndoClaim(key) => claims.write(key, binds, cache, cx),
                Preparation::Status(uid) => statuses.write(uid, cache, cx.now),
                Preparation::Removal(removal) => evictions::write(removal, cache, cx),
                Preparation::MarkVictim { uid, .. } => evictions.victims.write(uid, cache),
                Preparation::Placeholder(new) => gangs.placeholder_write(new, cache, cx),
                Preparation::GroupStatus(key) => gangs.statuses.write(key, cache, cx.now),
            };
            if let Some(write) = write {
                return Some((preparation, write));
            }
        }
    }

    fn next_status(&mut self) -> Option<(Purpose, Write)> {
        let (uid, write) = self.statuses.next_write(&mut self.cache, &self.cx)?;
        Some((Purpose::Prepare(Preparation::Status(uid)), write))
    }

    fn next_event(&mut self) -> Option<(Purpose, Write)> {
        let posting = self.events.queue.pop(self.cx.now)?;
        let write = Write::Event(posting.event.clone());
        Some((Purpose::Event(posting), write))
    }

    fn next_report_at(&self) -> Option<Time> {
        let status = self.statuses.next_at(&self.cx);
        let ready = status.into_iter().chain(self.events.queue.ready_at()).min()?;
        let turn = if self.binds_are_queueing() { self.lanes.trickle.ready_at() } else { ready };
        self.is_open(Lane::Report).then_some(ready.max(turn))
    }

    pub(super) fn written(&mut self, id: WriteId, outcome: Outcome) {
        let Self { cx, cache, gangs, binds, evictions, statuses, lanes, .. } = self;
        let Some(purpose) = lanes.finish(id, cx.now) else { return };
        self.claims.written(id, &outcome, cache, cx);
        match purpose {
            Purpose::Bind(uid) => binds.written(&uid, id, outcome, cache, cx),
            Purpose::Prepare(Preparation::Status(uid)) => {
                statuses.written(&uid, outcome, binds.has_attempt(&uid), cache, cx);
                binds.advance(&uid, cache, cx);
            }
            Purpose::Event(posting) => self.events.queue.written(posting, outcome, cx.now),
            Purpose::KeepQueues => self.config.written(&outcome, cx.now),
            Purpose::Prepare(Preparation::UndoClaim(_)) => {}
            Purpose::History => self.history.written(outcome, cx),
            _ if lanes.is_of_earlier_session(id) => {}
            Purpose::Prepare(Preparation::Prebind(step)) => {
                binds.prebinds.written(step, outcome, cx)
            }
            Purpose::Prepare(Preparation::Removal(removal)) => {
                evictions.written(removal, outcome, cx)
            }
            Purpose::Prepare(Preparation::MarkVictim { uid, failures }) => {
                evictions.victims.written(uid, failures, outcome, cx)
            }
            Purpose::Prepare(Preparation::Placeholder(new)) => {
                gangs.placeholder_written(new, outcome, cx)
            }
            Purpose::Prepare(Preparation::GroupStatus(key)) => {
                gangs.statuses.written(key, outcome, cx)
            }
            Purpose::Refresh { began } => self.session.refreshed(began, cache, cx),
        }
    }
}
