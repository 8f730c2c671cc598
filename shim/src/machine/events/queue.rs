//! Events waiting to be written: bounded, rate-limited, and with repeats folded into series.

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::Metrics;
use crate::backend::{Outcome, Time};
use crate::events::{KubeEvent, Reference, Series};
use crate::machine::fair_queue::FairQueue;
use crate::rate::{RateLimit, SECOND};

/// Of each lane. It is the most pods that Kubernetes supports, so a whole cluster's burst fits.
const MAX_WAITING: usize = 150_000;
/// What a namespace may have waiting even in a lane that others have filled.
const SHARE: usize = 100;
/// Written events that are remembered, so that a repeat can join their series.
const MAX_REMEMBERED: usize = 8_192;
/// The API server keeps an event for an hour; a repeat much later than the last is news again.
const SERIES_GAP: Time = 30 * 60 * SECOND;
const MAX_ATTEMPTS: u32 = 5;
/// `Scheduled` events follow binds one for one, so their limit is above any API server's bind rate.
const SCHEDULED_PER_SECOND: u32 = 5_000;

type Topic = (Reference, SmolStr);

/// An event on its way to the API server.
#[derive(Debug)]
pub(crate) struct Posting {
    pub event: Box<KubeEvent>,
    attempts: u32,
}

enum Turn {
    Newest(Topic),
    /// One that a newer event of its topic does not make worthless.
    Earlier(Box<KubeEvent>),
}

pub(crate) struct EventQueue {
    /// Events that never repeat (`Scheduled`) and second attempts. They cannot be crowded out by the rest.
    direct: FairQueue<Posting>,
    direct_limit: RateLimit,
    order: FairQueue<Turn>,
    /// The newest event of each object and reason.
    waiting: HashMap<Topic, Box<KubeEvent>>,
    limit: RateLimit,
    /// Two generations, so that forgetting the older half is one swap.
    written: [HashMap<Topic, Box<KubeEvent>>; 2],
    paused_until: Time,
    bound: usize,
    metrics: Metrics,
}

impl EventQueue {
    /// Makes an empty queue. A rate of 0 lifts the limits.
    pub fn new(per_second: u32, metrics: Metrics) -> Self {
        let direct_rate = if per_second == 0 { 0 } else { SCHEDULED_PER_SECOND };
        Self {
            direct: FairQueue::default(),
            direct_limit: RateLimit::new(direct_rate, direct_rate),
            order: FairQueue::default(),
            waiting: HashMap::default(),
            limit: RateLimit::smooth(per_second),
            written: Default::default(),
            paused_until: Time::MIN,
            bound: MAX_WAITING,
            metrics,
        }
    }

    pub fn lift_bound(&mut self) {
        self.bound = usize::MAX;
    }

    pub fn len(&self) -> usize {
        self.direct.len() + self.order.len()
    }

    pub fn push(&mut self, event: KubeEvent) {
        let mut event = Box::new(event);
        if event.reason == "Scheduled" {
            return self.push_direct(Posting { event, attempts: 0 });
        }
        let topic = topic(&event);
        let mut earlier = std::iter::once(&self.waiting).chain(&self.written);
        if let Some(first) = earlier.find_map(|events| events.get(&topic))
            && let Some(series) = continued(first, &event)
        {
            event.clone_from(first);
            event.series = Some(series);
        }
        let namespace = event.metadata.namespace.clone();
        match self.waiting.get_mut(&topic) {
            Some(waiting) if waiting.metadata == event.metadata || supersedes(&event) => {
                *waiting = event;
            }
            _ if is_full(&self.order, &namespace, self.bound) => {
                self.metrics.events_dropped.inc();
            }
            Some(waiting) => {
                self.order.push(&namespace, Turn::Earlier(std::mem::replace(waiting, event)))
            }
            None => {
                self.order.push(&namespace, Turn::Newest(topic.clone()));
                self.waiting.insert(topic, event);
            }
        }
    }

    fn push_direct(&mut self, posting: Posting) {
        let namespace = posting.event.metadata.namespace.clone();
        if is_full(&self.direct, &namespace, self.bound) {
            self.metrics.events_dropped.inc();
        } else {
            self.direct.push(&namespace, posting);
        }
    }

    /// When [`Self::pop`] next has something.
    pub fn ready_at(&self) -> Option<Time> {
        let direct = (self.direct.len() > 0).then(|| self.direct_limit.ready_at());
        let other = (self.order.len() > 0).then(|| self.limit.ready_at());
        Some(direct.into_iter().chain(other).min()?.max(self.paused_until))
    }

    pub fn pop(&mut self, now: Time) -> Option<Posting> {
        if now < self.paused_until {
            return None;
        }
        if self.limit.is_ready(now)
            && let Some(turn) = self.order.pop()
        {
            self.limit.spend(now);
            let topic = match turn {
                Turn::Newest(topic) => topic,
                Turn::Earlier(event) => return Some(Posting { event, attempts: 0 }),
            };
            let event = self.waiting.remove(&topic)?;
            if self.written[0].len() >= MAX_REMEMBERED {
                self.written.swap(0, 1);
                self.written[0].clear();
            }
            self.written[0].insert(topic, event.clone());
            return Some(Posting { event, attempts: 0 });
        }
        let posting = self.direct_limit.is_ready(now).then(|| self.direct.pop())??;
        self.direct_limit.spend(now);
        Some(posting)
    }

    pub fn written(&mut self, mut posting: Posting, outcome: Outcome, now: Time) {
        match outcome {
            // A conflict means that an earlier attempt arrived after all.
            Outcome::Done { .. } | Outcome::Refused { code: 409, .. } => {
                self.metrics.events_written.inc();
            }
            _ if outcome.may_pass(&[]) && posting.attempts + 1 < MAX_ATTEMPTS => {
                posting.attempts += 1;
                self.paused_until = now.saturating_add(SECOND / 4);
                self.push_direct(posting);
            }
            Outcome::Refused { message, .. } | Outcome::Unknown { message } => {
                let dropped = self.metrics.events_dropped.inc() + 1;
                if dropped.is_power_of_two() {
                    tracing::warn!(dropped, error = ?message, "an event could not be written");
                }
            }
        }
    }
}

fn is_full<T>(lane: &FairQueue<T>, namespace: &str, bound: usize) -> bool {
    lane.len() >= bound && lane.len_in(namespace) >= SHARE
}

fn topic(event: &KubeEvent) -> Topic {
    (event.regarding.clone(), event.reason.clone())
}

/// Whether the event states a condition, so that only the newest is worth writing.
fn supersedes(event: &KubeEvent) -> bool {
    matches!(event.reason.as_str(), "FailedScheduling" | "FailedBinding" | "Reserved")
}

/// The series that `event` makes of `first`, if it says the same again.
fn continued(first: &KubeEvent, event: &KubeEvent) -> Option<Series> {
    let (count, last) = first
        .series
        .map_or((1, first.event_time), |series| (series.count, series.last_observed_time));
    let repeats = first.note == event.note
        && first.related == event.related
        && event.event_time.saturating_sub(last) < SERIES_GAP;
    repeats.then(|| Series { count: count.saturating_add(1), last_observed_time: event.event_time })
}
