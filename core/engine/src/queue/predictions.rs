//! Predicts how long a pod will run from its owner's last two jobs.
//!
//! An owner is a user in a namespace. The mean of two follows a change of habit at once, and is
//! Tsafrir, Etsion and Feitelson's predictor for backfill.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Queues;
use super::state::QueueState;
use crate::ids::{AppId, RecordId};
use crate::model::{Name, PastRun, Time};

/// A Job replaces a pod within its longest back-off, of 6 minutes, once the pod has gone.
const REPLACED_WITHIN: Duration = Duration::from_secs(10 * 60);

/// Tells the members of one run of a gang from other pods: the gang's id, and when they were placed.
pub(crate) type GangRun = (u32, Time);

#[derive(Clone, Copy, Default)]
pub(super) struct RecentRuns {
    /// The latest first.
    runs: [Option<(Duration, Option<GangRun>)>; 2],
    ended: Time,
    /// When a pod was last evicted for running too long.
    cut_short: Option<Time>,
}

impl RecentRuns {
    /// Adds a run. A gang's lasts as long as its last member.
    fn add(&mut self, duration: Duration, gang: Option<GangRun>, now: Time) {
        match self.runs.iter_mut().flatten().find(|run| gang.is_some() && run.1 == gang) {
            Some(run) => run.0 = duration,
            None => self.runs = [Some((duration, gang)), self.runs[0]],
        }
        self.ended = now;
    }
}

impl QueueState {
    /// `None` until a job of the application's owner has ended.
    pub(crate) fn predicted_run(&self, app: AppId) -> Option<Duration> {
        let [latest, before] = self.recent_runs[self.app(app).owner].runs.map(|run| Some(run?.0));
        latest.map(|latest| latest.saturating_add(before.unwrap_or(latest)) / 2)
    }

    /// Whether a pod of the application that arrives now may replace one that ran too long.
    pub(crate) fn follows_overrun(&self, app: AppId, now: Time) -> bool {
        self.recent_runs[self.app(app).owner]
            .cut_short
            .is_some_and(|at| now <= at + REPLACED_WITHIN)
    }

    pub(super) fn owner_named(&mut self, namespace: Name, user: Name) -> RecordId {
        if self.recent_runs.is_full() {
            let in_use = self.live_apps().map(|(_, app)| app.owner).collect();
            self.recent_runs.shed(&in_use, |recent| recent.ended);
        }
        self.recent_runs.find_or_add((namespace, user))
    }
}

impl Queues {
    /// Notes that a pod of the application has run to its own end.
    pub(crate) fn note_run(&mut self, app: AppId, duration: Duration, gang: Option<GangRun>) {
        let (owner, now) = (self.state.app(app).owner, self.state.clock);
        self.state.recent_runs[owner].add(duration, gang, now);
    }

    /// Notes that a pod of the application is evicted for running too long.
    pub(crate) fn note_overrun(&mut self, app: AppId, now: Time) {
        let owner = self.state.app(app).owner;
        self.state.recent_runs[owner].cut_short = Some(now);
    }

    /// Replaces the recent runs of these runs' owners.
    pub(crate) fn restore_runs(&mut self, runs: Vec<PastRun>) {
        let (mut seen, now) = (FxHashSet::default(), self.state.clock);
        for PastRun { namespace, user, duration } in runs {
            let owner = self.state.owner_named(namespace, user);
            if seen.insert(owner) {
                self.state.recent_runs[owner] = RecentRuns::default();
            }
            self.state.recent_runs[owner].add(duration, None, now);
        }
    }
}
