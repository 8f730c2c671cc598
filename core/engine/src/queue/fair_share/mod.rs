//! Orders sibling queues, and the users of a leaf, by what they have used lately.

mod describe;
mod restore;

use std::time::Duration;

use super::Queues;
use super::decayed::DecayedUsage;
use super::quota::Quota;
use super::records::RecordKey;
use super::state::{Queue, QueueState};
use crate::ids::{AppId, QueueId, RecordId, ResourceId};
use crate::model::{Name, Time};
use crate::resource::{ResourceSet, Totals};

/// What is held counts as if it had run this much longer, so that a burst cannot outrun its usage.
const LOOK_AHEAD: Duration = Duration::from_secs(5 * 60);
/// Usage grows with no event to mark it, so the line is put in order again once this has passed.
const REORDER_AFTER: Duration = Duration::from_secs(5);
/// A holder gives way only to usage that is this much lower, or near equals would trade places.
const CLEARLY_LESS: f64 = 0.9;

/// The place that past usage gives a job among those of its priority.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    /// Within its queue's guarantee, of which the queue has this share.
    Owed(f64),
    /// It has waited a half-life, since this time.
    Overdue(Time),
    /// Decayed usage, as a share of the cluster, over the weight.
    Used(f64),
}

impl Standing {
    /// The least goes first.
    pub(super) fn key(self) -> u64 {
        // The bits of a number that is not negative are in its order, and start with a 0.
        match self {
            Self::Owed(share) => share.to_bits() >> 1,
            Self::Overdue(created) => 1 << 62 | created.0.max(0).cast_unsigned() >> 1,
            Self::Used(usage) => 1 << 63 | usage.to_bits(),
        }
    }

    fn is_clearly_before(self, other: Self) -> bool {
        match (self, other) {
            (Self::Used(own), Self::Used(other)) => own < other * CLEARLY_LESS,
            (Self::Overdue(_), Self::Used(_)) => true,
            _ => false,
        }
    }
}

impl QueueState {
    /// The standing of a user's job in its leaf. `None` if the leaf has no half-life.
    pub(super) fn user_standing(&self, app: AppId, created: Time) -> Option<Standing> {
        Some(self.standing(self.app(app).usage?, 1.0, created))
    }

    /// The standing of a queue's job among the queue's siblings. `None` if its parent has no half-life.
    pub(super) fn queue_standing(&self, queue: &Queue, created: Time) -> Option<Standing> {
        Some(self.standing(queue.usage?, queue.weight(), created))
    }

    /// What orders the queue among its siblings: its past usage or else its present share, over its weight.
    pub(super) fn ordering_share(&self, queue: &Queue) -> f64 {
        queue.usage.map_or_else(|| self.share(queue), |id| self.used(id) / queue.weight())
    }

    fn standing(&self, id: RecordId, weight: f64, created: Time) -> Standing {
        match self.usage[id].is_overdue(created, self.clock) {
            true => Standing::Overdue(created),
            false => Standing::Used(self.used(id) / weight),
        }
    }

    /// The dominant share of the cluster that, held for ever, would give this usage.
    fn used(&self, id: RecordId) -> f64 {
        let usage = &self.usage[id];
        let amounts = usage.projected(self.clock, LOOK_AHEAD.min(usage.half_life / 8));
        let shares = (0..).map(ResourceId).zip(amounts).filter_map(|(resource, amount)| {
            let counts = resource != ResourceId::PODS && !self.flavors.contains(&resource);
            let whole = self.capacity.get(resource);
            (counts && whole > 0).then(|| amount / whole as f64)
        });
        shares.fold(0.0, f64::max) / usage.lifetime()
    }

    /// Whether past usage puts one job clearly before another, where their ways up the tree meet.
    /// Each is an application and the time at which the job was created.
    pub(crate) fn goes_before_by_usage(&self, own: (AppId, Time), other: (AppId, Time)) -> bool {
        let standing = |(app, created): (AppId, Time), rival: AppId| {
            let apart = |(id, _): &(QueueId, &Queue)| !self.is_within(self.leaf_of(rival), *id);
            match self.lineage(self.leaf_of(app)).take_while(apart).last() {
                Some((_, queue)) => self.queue_standing(queue, created),
                None => self.user_standing(app, created),
            }
        };
        self.has_fair_share
            && (standing(own, other.0).zip(standing(other, own.0)))
                .is_some_and(|(own, other)| own.is_clearly_before(other))
    }

    /// The time as of which the line is in order of usage.
    pub(crate) fn usage_ordered_at(&self) -> Time {
        self.ordered_at
    }

    /// Brings each usage that the application adds to up to date, and changes it.
    #[inline]
    pub(super) fn update_usage(&mut self, app: AppId, change: impl Fn(&mut DecayedUsage)) {
        if !self.has_fair_share {
            return;
        }
        let queues = self.lineage(self.leaf_of(app)).map(|(_, queue)| queue.usage);
        let ids: smallvec::SmallVec<[_; 4]> =
            queues.chain([self.app(app).usage]).flatten().collect();
        for id in ids {
            self.usage[id].settle(self.clock);
            change(&mut self.usage[id]);
        }
    }

    /// Finds the usage with this key, which goes on under these settings.
    fn open_usage(&mut self, key: RecordKey, half_life: Duration, guaranteed: Quota) -> RecordId {
        if self.usage.is_full() {
            let of_apps = self.live_apps().map(|(_, app)| app.usage);
            let in_use = of_apps.chain(self.queues.iter().map(|it| it.usage)).flatten().collect();
            self.usage.shed(&in_use, |usage| usage.at);
        }
        let id = self.usage.find_or_add(key);
        let usage = &mut self.usage[id];
        usage.settle(self.clock);
        (usage.half_life, usage.guaranteed) = (half_life, guaranteed);
        self.has_fair_share = true;
        id
    }

    /// Has the queue's usage follow its spec.
    pub(super) fn track_queue(&mut self, id: QueueId) {
        let Queue { spec, parent, allocated, .. } = self.queue(id).clone();
        let usage = parent.and_then(|parent| self.properties(parent).half_life).map(|half_life| {
            let key = (spec.path.clone(), Name::default());
            let usage = self.open_usage(key, half_life, spec.guaranteed.clone());
            self.usage[usage].allocated = allocated;
            usage
        });
        self.queues[id.index()].usage = usage;
    }

    /// Adds all that the application holds to its user's usage.
    pub(super) fn track_user(&mut self, id: AppId) {
        let leaf = self.leaf_of(id);
        let usage = self.properties(leaf).half_life.map(|half_life| {
            let (app, path) = (self.app(id), self.path(leaf).clone());
            let (user, size) = (app.identity().user.clone(), app.allocated.to_size());
            let usage = self.open_usage((path, user), half_life, Quota::default());
            self.usage[usage].allocated.add(&size);
            usage
        });
        if usage != self.app(id).usage {
            self.apps[id.index()].usage = usage;
        }
    }

    /// Stops all usage from growing, until its queue or its user's applications are tracked again.
    pub(super) fn untrack_all(&mut self) {
        for id in self.usage.ids() {
            self.usage[id].settle(self.clock);
            self.usage[id].allocated = Totals::default();
        }
        self.has_fair_share = false;
    }

    /// Drops the usage of resources whose names are forgotten.
    pub(super) fn retain_usage(&mut self, used: &ResourceSet) {
        self.usage.ids().into_iter().for_each(|id| self.usage[id].retain(used));
    }
}

impl Queues {
    #[inline]
    pub(crate) fn set_clock(&mut self, now: Time) {
        self.state.clock = now;
        if self.state.has_fair_share && self.state.ordered_at + REORDER_AFTER <= now {
            self.state.ordered_at = now;
            self.pending.shares_changed();
        }
    }

    /// Notes that a pod of the application, created at this time, has just been placed.
    #[inline]
    pub(crate) fn note_start(&mut self, app: AppId, created: Time) {
        let now = self.state.clock;
        self.state.update_usage(app, |usage| usage.note_start(created, now));
    }
}
