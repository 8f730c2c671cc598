//! Which write goes next. Each lane has its own share of requests, so none can hold up a bind.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::evictions::Removal;
use super::placeholders::Creation;
use super::{Mode, Shim, Uid};
use crate::Limits;
use crate::backend::{Outcome, StatusPatch, Target, Time, VictimMark, Write, WriteId};
use crate::events::Posting;
use crate::objects::Kind;
use crate::rate::RateLimit;

/// While binds are queueing, statuses and events get only this, so that they cannot starve.
const TRICKLE_PER_SECOND: u32 = 10;

pub(super) struct Writes {
    pub preparations: VecDeque<Preparation>,
    pub statuses: VecDeque<Uid>,
    pub refresh_wanted: bool,
    status_limit: RateLimit,
    trickle: RateLimit,
    /// Statuses and events take turns.
    is_status_turn: bool,
    pending: HashMap<WriteId, (Lane, u64, Pending)>,
    /// By lane.
    in_flight: [usize; 4],
    /// The Lease allows no write to start after this.
    allowed_until: Time,
}

#[derive(Clone, Copy)]
enum Lane {
    Bind,
    Preparation,
    Report,
    Refresh,
}

/// A write that some bind is waiting for.
pub(super) enum Preparation {
    Volume { uid: Uid, decision: u64, index: usize },
    Status(Uid),
    Removal(Removal),
    Placeholder(Creation),
}

enum Pending {
    Bind(Uid),
    Status(Uid, Box<StatusPatch>),
    Volume { uid: Uid, decision: u64, index: usize },
    Removal(Removal),
    Placeholder(Creation),
    Mark(Uid, u32),
    Event(Posting),
    Refresh { began: Time },
}

impl Writes {
    pub fn new(limits: &Limits) -> Self {
        let rate = limits.statuses_per_second;
        Self {
            preparations: VecDeque::new(),
            statuses: VecDeque::new(),
            refresh_wanted: false,
            status_limit: RateLimit::new(rate, rate.saturating_mul(5)),
            trickle: RateLimit::new(TRICKLE_PER_SECOND, 1),
            is_status_turn: true,
            pending: HashMap::default(),
            in_flight: [0; 4],
            allowed_until: Time::MAX,
        }
    }

    pub fn clear_queues(&mut self) {
        self.preparations.clear();
        self.statuses.clear();
        self.refresh_wanted = false;
    }

    pub fn binds_in_flight(&self) -> usize {
        self.in_flight[Lane::Bind as usize]
    }
}

impl Shim {
    pub fn allow_writes_until(&mut self, time: Time) {
        self.writes.allowed_until = time;
    }

    pub fn poll_write(&mut self) -> Option<(WriteId, Write)> {
        let id = WriteId(self.next_serial());
        let Some((lane, (pending, write))) = self.next_write(id) else {
            let gauge = |length: usize| i64::try_from(length).unwrap_or(i64::MAX);
            self.metrics.bind_backlog.set(gauge(self.binding.queue.len()));
            self.metrics.status_backlog.set(gauge(self.writes.statuses.len()));
            self.metrics.event_backlog.set(gauge(self.events.len()));
            return None;
        };
        self.writes.in_flight[lane as usize] += 1;
        self.writes.pending.insert(id, (lane, self.session.number, pending));
        Some((id, write))
    }

    /// To be called after [`Self::poll_write`], which may find that a gang needs marking.
    pub fn poll_mark(&mut self) -> Option<(WriteId, Target, VictimMark)> {
        let lane = Lane::Preparation;
        let is_due = self.victims.are_being_marked() && self.is_open(lane);
        let (uid, failures, pod, mark) = is_due.then(|| self.next_mark())??;
        let id = WriteId(self.next_serial());
        self.writes.in_flight[lane as usize] += 1;
        self.writes.pending.insert(id, (lane, self.session.number, Pending::Mark(uid, failures)));
        Some((id, pod, mark))
    }

    /// Whether no event is left to write.
    pub fn reports_are_over(&self) -> bool {
        self.events.len() == 0 && self.writes.in_flight[Lane::Report as usize] == 0
    }

    fn next_write(&mut self, id: WriteId) -> Option<(Lane, (Pending, Write))> {
        if std::mem::take(&mut self.writes.refresh_wanted) {
            return Some((Lane::Refresh, (Pending::Refresh { began: self.now }, Write::Refresh)));
        }
        if self.is_open(Lane::Bind)
            && let Some((uid, write)) = self.next_bind(id)
        {
            return Some((Lane::Bind, (Pending::Bind(uid), write)));
        }
        if self.is_open(Lane::Preparation)
            && let Some(next) = self.next_preparation()
        {
            return Some((Lane::Preparation, next));
        }
        if self.next_report_at()? > self.now {
            return None;
        }
        self.writes.is_status_turn ^= true;
        let next = match self.writes.is_status_turn {
            true => self.next_status().or_else(|| self.next_event()),
            false => self.next_event().or_else(|| self.next_status()),
        }?;
        if self.binds_are_queueing() {
            self.writes.trickle.spend(self.now);
        }
        Some((Lane::Report, next))
    }

    fn is_open(&self, lane: Lane) -> bool {
        let (limits, in_flight) = (&self.options.limits, self.writes.in_flight[lane as usize]);
        // A list means that changes were missed, and the core may withdraw decisions when it hears them.
        let may_act = || {
            self.is_live()
                && self.now < self.writes.allowed_until
                && !self.mirror.is_listing(Kind::Pod)
                && !self.mirror.is_listing(Kind::Node)
        };
        self.mode == Mode::Schedule
            && match lane {
                Lane::Bind => in_flight < limits.binds_in_flight && may_act(),
                Lane::Preparation => {
                    in_flight < limits.preparations_in_flight && may_act() && !self.is_stopping()
                }
                Lane::Report => in_flight < limits.reports_in_flight,
                Lane::Refresh => true,
            }
    }

    fn binds_are_queueing(&self) -> bool {
        !self.binding.queue.is_empty() && self.is_live()
    }

    fn next_preparation(&mut self) -> Option<(Pending, Write)> {
        while let Some(preparation) = self.writes.preparations.pop_front() {
            let next = match preparation {
                Preparation::Status(uid) => self.status_of(uid),
                Preparation::Volume { uid, decision, index } => (self
                    .volume_write(&uid, decision, index))
                .map(|write| (Pending::Volume { uid, decision, index }, write)),
                Preparation::Removal(removal) => {
                    self.removal_write(&removal).map(|write| (Pending::Removal(removal), write))
                }
                Preparation::Placeholder(creation) => self
                    .placeholder_write(&creation)
                    .map(|write| (Pending::Placeholder(creation), write)),
            };
            if next.is_some() {
                return next;
            }
        }
        self.next_eviction().map(|(removal, write)| (Pending::Removal(removal), write))
    }

    fn next_status(&mut self) -> Option<(Pending, Write)> {
        while self.next_status_at()? <= self.now {
            let uid = self.writes.statuses.pop_front()?;
            if let Some(next) = self.status_of(uid) {
                self.writes.status_limit.spend(self.now);
                return Some(next);
            }
        }
        None
    }

    fn status_of(&mut self, uid: Uid) -> Option<(Pending, Write)> {
        let (patch, write) = self.status_write(&uid)?;
        Some((Pending::Status(uid, Box::new(patch)), write))
    }

    fn next_event(&mut self) -> Option<(Pending, Write)> {
        let posting = self.events.pop(self.now)?;
        let write = Write::Event(posting.event.clone());
        Some((Pending::Event(posting), write))
    }

    fn next_status_at(&self) -> Option<Time> {
        let is_due = !self.writes.statuses.is_empty() && self.now < self.writes.allowed_until;
        (is_due && !self.is_stopping()).then(|| self.writes.status_limit.ready_at())
    }

    fn next_report_at(&self) -> Option<Time> {
        let ready = self.next_status_at().into_iter().chain(self.events.ready_at()).min()?;
        let turn = if self.binds_are_queueing() { self.writes.trickle.ready_at() } else { ready };
        self.is_open(Lane::Report).then_some(ready.max(turn))
    }

    /// When a rate limit next lets a write through.
    pub(super) fn next_write_at(&self) -> Option<Time> {
        let eviction = self.next_eviction_at().filter(|_| self.is_open(Lane::Preparation));
        eviction.into_iter().chain(self.next_report_at()).min()
    }

    pub(super) fn written(&mut self, id: WriteId, outcome: Outcome) {
        let Some((lane, session, pending)) = self.writes.pending.remove(&id) else { return };
        self.writes.in_flight[lane as usize] -= 1;
        match pending {
            Pending::Bind(uid) => self.bind_written(&uid, id, outcome),
            Pending::Status(uid, patch) => self.status_written(&uid, *patch, outcome),
            Pending::Event(posting) => self.events.written(posting, outcome, self.now),
            _ if session != self.session.number => {}
            Pending::Volume { uid, decision, index } => {
                self.volume_written(&uid, decision, index, outcome)
            }
            Pending::Removal(removal) => self.removal_written(removal, outcome),
            Pending::Placeholder(creation) => self.placeholder_written(creation, outcome),
            Pending::Mark(uid, failures) => self.mark_written(uid, failures, outcome),
            Pending::Refresh { began } => self.refreshed(began),
        }
    }
}
