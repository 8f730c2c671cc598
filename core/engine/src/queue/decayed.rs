//! Resource-seconds that halve with each half-life.

use std::f64::consts::LN_2;
use std::time::Duration;

use super::quota::Quota;
use smallvec::SmallVec;

use crate::ids::ResourceId;
use crate::model::Time;
use crate::resource::{ResourceSet, Totals};

/// The usage of one queue, or of one user in a leaf. Only what is above the guarantee counts.
#[derive(Clone, Default)]
pub(super) struct DecayedUsage {
    /// By resource, as of `at`.
    pub(super) past: SmallVec<[f64; 4]>,
    pub(super) at: Time,
    /// What it has held since then.
    pub(super) allocated: Totals,
    pub(super) half_life: Duration,
    pub(super) guaranteed: Quota,
    /// When a job of it last started by being overdue, and when that job was created.
    pub(super) relieved: Option<(Time, Time)>,
}

impl DecayedUsage {
    /// Brings the past up to `now`. It must precede any change to the other fields.
    pub(super) fn settle(&mut self, now: Time) {
        if now > self.at {
            (self.past, self.at) = (self.projected(now, Duration::ZERO), now);
        }
    }

    /// The usage at `now`, by resource, with what it holds counted for `ahead` more.
    pub(super) fn projected(&self, now: Time, ahead: Duration) -> SmallVec<[f64; 4]> {
        let lifetime = self.lifetime();
        let lost = -(-now.since(self.at).as_secs_f64() / lifetime).exp_m1();
        let mut usage: SmallVec<[f64; 4]> =
            self.past.iter().map(|past| past * (1.0 - lost)).collect();
        let (seconds, (over, held)) = (lifetime * lost + ahead.as_secs_f64(), self.borrowed_part());
        for (resource, amount) in self.allocated.iter() {
            usage.resize(usage.len().max(resource.index() + 1), 0.0);
            usage[resource.index()] += amount as f64 * over / held * seconds;
        }
        usage
    }

    /// What holding one unit for ever adds up to, in seconds.
    pub(super) fn lifetime(&self) -> f64 {
        self.half_life.as_secs_f64().max(f64::EPSILON) / LN_2
    }

    /// The part of what it holds that is over its guarantee, in the resource that is furthest over.
    /// It is left as a fraction, so that queues that borrow alike come out exactly equal.
    fn borrowed_part(&self) -> (f64, f64) {
        let parts = self.guaranteed.amounts().iter().filter_map(|&(resource, guarantee)| {
            let held = Some(self.allocated.get(resource) as f64).filter(|held| *held > 0.0)?;
            Some(((held - guarantee as f64).max(0.0), held))
        });
        parts.max_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1))).unwrap_or((1.0, 1.0))
    }

    /// Whether its job that was created at this time goes first, whatever the usage. One job does
    /// in each half-life, or a long backlog would be served by age alone.
    pub(super) fn is_overdue(&self, created: Time, now: Time) -> bool {
        let has_right = |(at, served): (Time, Time)| at + self.half_life <= now || created < served;
        created + self.half_life <= now && self.relieved.is_none_or(has_right)
    }

    pub(super) fn note_start(&mut self, created: Time, now: Time) {
        if self.is_overdue(created, now) && self.relieved.is_none_or(|(_, last)| created >= last) {
            self.relieved = Some((now, created));
        }
    }

    pub(super) fn retain(&mut self, kept: &ResourceSet) {
        let all = (0..).map(ResourceId).zip(&mut self.past);
        all.filter(|(id, _)| !kept.contains(*id)).for_each(|(_, past)| *past = 0.0);
    }
}
