//! The writes under way. Each lane has its own share of requests, so none can hold up a bind.

use foldhash::HashMap;

use super::cache::{Cache, Uid};
use super::context::{Context, Mode};
use super::events::Posting;
use super::task::Preparation;
use crate::backend::{Time, WriteId};
use crate::objects::Kind;
use crate::rate::{MILLISECOND, RateLimit};

/// While binds are queueing, statuses and events get only this, so that they cannot starve.
const TRICKLE_PER_SECOND: u32 = 10;
/// By default, room for what kube-scheduler's 50 binds a second leave with a webhook's 10 s timeout.
const SLOW_BINDS_PER_BIND: usize = 8;
const LONGEST_GATHERING: Time = 10 * MILLISECOND;

pub(super) struct Lanes {
    pub trickle: RateLimit,
    is_status_turn: bool,
    pending: HashMap<WriteId, (Lane, Purpose, Time)>,
    /// Of the last bind to be answered.
    round_trip: Time,
    /// By lane.
    in_flight: [usize; 6],
    next_id: WriteId,
    first_id_of_session: WriteId,
}

#[derive(Clone, Copy)]
pub(super) enum Lane {
    Bind,
    /// Binds that wait for a webhook or are throttled, and so no longer keep others waiting.
    SlowBind,
    Preparation,
    Report,
    History,
    Refresh,
}

pub(super) enum Purpose {
    Bind(Uid),
    Prepare(Preparation),
    Event(Posting),
    KeepQueues,
    History,
    Refresh { began: Time },
}

impl Lanes {
    pub fn new() -> Self {
        Self {
            trickle: RateLimit::new(TRICKLE_PER_SECOND, 1),
            is_status_turn: true,
            pending: HashMap::default(),
            round_trip: 0,
            in_flight: [0; 6],
            next_id: WriteId(0),
            first_id_of_session: WriteId(0),
        }
    }

    pub fn is_open(&self, lane: Lane, cache: &Cache, cx: &Context) -> bool {
        let (limits, in_flight) = (&cx.options.limits, self.in_flight[lane as usize]);
        // A list means that changes were missed, and the core may withdraw decisions when it hears them.
        let is_behind = || {
            cache.is_behind(Kind::Pod)
                || cache.is_behind(Kind::Node)
                || (cache.is_behind(Kind::ResourceClaim) && cache.devices.has_slices())
        };
        let may_act = || cx.is_live && cx.now < cx.may_write_until && !is_behind();
        cx.mode == Mode::Schedule
            && match lane {
                Lane::Bind => in_flight < limits.binds_in_flight && may_act(),
                Lane::SlowBind => in_flight < limits.binds_in_flight * SLOW_BINDS_PER_BIND,
                Lane::Preparation => {
                    in_flight < limits.preparations_in_flight && may_act() && !cx.is_stopping
                }
                Lane::Report => in_flight < limits.reports_in_flight,
                Lane::History => may_act(),
                Lane::Refresh => true,
            }
    }

    /// How long replies may gather before they are read, which costs less than a waking for each.
    /// That is only while the API server has a full lane of binds to get on with.
    pub fn gathering(&self, cx: &Context) -> Time {
        let is_full = self.in_flight[Lane::Bind as usize] >= cx.options.limits.binds_in_flight;
        if is_full { (self.round_trip / 4).min(LONGEST_GATHERING) } else { 0 }
    }

    pub fn is_idle(&self, lane: Lane) -> bool {
        self.in_flight[lane as usize] == 0
    }

    /// Lets statuses and events take turns. Returns whether this one is a status's.
    pub fn take_status_turn(&mut self) -> bool {
        self.is_status_turn ^= true;
        self.is_status_turn
    }

    pub fn next_id(&self) -> WriteId {
        self.next_id
    }

    pub fn start(&mut self, lane: Lane, purpose: Purpose, now: Time) -> WriteId {
        let id = self.next_id;
        self.next_id.0 += 1;
        self.in_flight[lane as usize] += 1;
        self.pending.insert(id, (lane, purpose, now));
        id
    }

    /// Frees the place of a slow bind, if there is room among the slow ones.
    pub fn set_aside(&mut self, id: WriteId, cache: &Cache, cx: &Context) {
        if self.is_open(Lane::SlowBind, cache, cx)
            && let Some((lane, ..)) = self.pending.get_mut(&id)
        {
            self.in_flight[std::mem::replace(lane, Lane::SlowBind) as usize] -= 1;
            self.in_flight[Lane::SlowBind as usize] += 1;
        }
    }

    pub fn finish(&mut self, id: WriteId, now: Time) -> Option<Purpose> {
        let (lane, purpose, started) = self.pending.remove(&id)?;
        if matches!(lane, Lane::Bind) {
            self.round_trip = now.saturating_sub(started);
        }
        self.in_flight[lane as usize] -= 1;
        Some(purpose)
    }

    pub fn is_of_earlier_session(&self, id: WriteId) -> bool {
        id < self.first_id_of_session
    }

    pub fn close_session(&mut self) {
        self.first_id_of_session = self.next_id;
    }
}
