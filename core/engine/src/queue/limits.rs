//! The limits on queues, users and groups, and whether an application has room under them.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::Limit;
use super::quota::Quota;
use super::state::{App, AppIdentity, QueueState};
use crate::config::{LimitConfig, WILDCARD};
use crate::ids::{AppId, IdPool, QueueId, ResourceId};
use crate::model::Name;
use crate::resource::{ResourceTable, Size, Totals, saturate};

/// Whom a limit is on. The group `*` is one account that many share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Account {
    User(Name),
    Group(Name),
}

impl Account {
    pub(super) fn name(&self) -> &Name {
        let (Self::User(name) | Self::Group(name)) = self;
        name
    }
}

impl Default for Account {
    fn default() -> Self {
        Self::User(Name::default())
    }
}

#[derive(Debug, Default)]
pub(super) struct Allowance {
    pub(super) max: Quota,
    /// Zero is no limit.
    pub(super) max_applications: u64,
}

/// One queue's user and group limits.
#[derive(Clone, Default)]
pub(super) struct AccountLimits {
    /// With each one's position in the queue file.
    allowances: BTreeMap<Account, (usize, Arc<Allowance>)>,
}

impl AccountLimits {
    pub(super) fn new(limits: &[LimitConfig], resources: &mut ResourceTable) -> Self {
        let mut allowances = BTreeMap::new();
        for limit in limits {
            let max = Quota::new(&limit.max, resources);
            let allowance = Arc::new(Allowance { max, max_applications: limit.max_applications });
            let users = limit.users.iter().cloned().map(Account::User);
            for account in users.chain(limit.groups.iter().cloned().map(Account::Group)) {
                let position = allowances.len();
                allowances.entry(account).or_insert_with(|| (position, allowance.clone()));
            }
        }
        Self { allowances }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.allowances.is_empty()
    }

    pub(super) fn quotas(&self) -> impl Iterator<Item = &Quota> {
        self.allowances.values().map(|(_, allowance)| &allowance.max)
    }

    pub(super) fn allowance(&self, account: &Account) -> Option<&Arc<Allowance>> {
        let any_user = || match account {
            Account::User(_) => self.allowances.get(&Account::User(WILDCARD.into())),
            Account::Group(_) => None,
        };
        self.allowances.get(account).or_else(any_user).map(|(_, allowance)| allowance)
    }

    /// The first listed of these groups, or else the wildcard.
    fn group_among(&self, groups: &[Name]) -> Option<&Account> {
        let listed = |group: &Name| self.allowances.get_key_value(&Account::Group(group.clone()));
        let first = groups.iter().filter_map(listed).min_by_key(|(_, (position, _))| *position);
        first.or_else(|| listed(&WILDCARD.into())).map(|(account, _)| account)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct MeterId(u32);

impl MeterId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What one account holds in the subtree of a queue that limits it.
#[derive(Clone, Default)]
pub(super) struct Meter {
    pub(super) account: Account,
    pub(super) queue: QueueId,
    pub(super) allowance: Arc<Allowance>,
    /// What is allocated or claimed.
    pub(super) committed: Totals,
    pub(super) running: u64,
    applications: u32,
}

/// Finds meters. One lives as long as an application that it applies to.
#[derive(Default)]
pub(super) struct MeterIndex {
    meters: foldhash::HashMap<(QueueId, Account), MeterId>,
    ids: IdPool,
}

impl MeterIndex {
    /// Puts an application, and all that it holds, under the limits that apply to it.
    pub(super) fn attach(&mut self, state: &mut QueueState, id: AppId) {
        let mut app = state.app(id).clone();
        app.meters.clear();
        let user = Account::User(app.identity().user.clone());
        let accounts = [Some(user), state.charged_group(app.leaf, app.identity()).cloned()];
        let mut applicable = Vec::new();
        for account in accounts.iter().flatten() {
            for (queue, node) in state.lineage(app.leaf) {
                let allowance = node.spec.limits.allowance(account);
                applicable.extend(allowance.map(|allowance| (queue, account, allowance.clone())));
            }
        }
        for (queue, account, allowance) in applicable {
            let meter_id = *self.meters.entry((queue, account.clone())).or_insert_with(|| {
                let id = self.ids.take();
                *state.meters.entry(id as usize) =
                    Meter { account: account.clone(), queue, allowance, ..Meter::default() };
                MeterId(id)
            });
            let meter = state.meter_mut(meter_id);
            meter.applications += 1;
            meter.running += u64::from(app.counted);
            meter.committed.add(&app.allocated.to_size());
            app.claimed.iter().for_each(|claimed| meter.committed.add(&claimed.to_size()));
            app.meters.push(meter_id);
        }
        state.apps[id.index()].meters = app.meters;
    }

    /// Takes an application that holds nothing any more off its meters.
    pub(super) fn detach(&mut self, state: &mut QueueState, app: &App) {
        for &id in &app.meters {
            let meter = state.meter_mut(id);
            meter.applications -= 1;
            if meter.applications == 0 {
                self.meters.remove(&(meter.queue, std::mem::take(&mut meter.account)));
                self.ids.give_back(id.0);
            }
        }
    }
}

/// One exact thing to wait for. A [`Limit`] leaves out whose limit it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ExactLimit {
    QueueMax(QueueId),
    QueueApplications(QueueId),
    Paused(QueueId),
    AccountMax(MeterId),
    AccountApplications(MeterId),
}

impl ExactLimit {
    pub(super) fn counts_applications(self) -> bool {
        matches!(self, Self::QueueApplications(_) | Self::AccountApplications(_))
    }
}

impl QueueState {
    pub(super) fn meter(&self, meter: MeterId) -> &Meter {
        &self.meters[meter.index()]
    }

    fn meter_mut(&mut self, meter: MeterId) -> &mut Meter {
        &mut self.meters[meter.index()]
    }

    /// The one group that an application is charged to. The queue nearest to the leaf decides.
    pub(super) fn charged_group(&self, leaf: QueueId, identity: &AppIdentity) -> Option<&Account> {
        self.lineage(leaf).find_map(|(_, queue)| queue.spec.limits.group_among(&identity.groups))
    }

    /// The limit that would hold back this much more, as in `Pick`.
    pub(crate) fn limit_for(&self, app: AppId, size: &Size) -> Option<Limit> {
        self.exact_limit_for(app, size).map(|exact| self.limit_of(exact))
    }

    pub(super) fn exact_limit_for(&self, app: AppId, size: &Size) -> Option<ExactLimit> {
        let app = self.app(app);
        if !self.queue(app.leaf).spec.limited {
            return None;
        }
        if let Some(queue) = self.paused_at(app.leaf) {
            return Some(ExactLimit::Paused(queue));
        }
        let shut = |exact: &ExactLimit| !self.has_room(*exact, size);
        let counted = if !app.counted { self.count_limits(app).find(shut) } else { None };
        counted.or_else(|| self.size_limits(app).find(shut))
    }

    /// Finds the highest queue that is paused, among this one and its ancestors.
    pub(super) fn paused_at(&self, queue: QueueId) -> Option<QueueId> {
        self.lineage(queue).take_while(|(_, it)| it.spec.paused).last().map(|(id, _)| id)
    }

    /// How much more of a resource every max and limit allows the application. `None` if none bounds it.
    pub(crate) fn left_for(&self, app: AppId, resource: ResourceId) -> Option<i64> {
        let app = self.app(app);
        let queues = self.lineage(app.leaf).map(|(_, it)| (&it.spec.max, &it.committed));
        let meters = app.meters.iter().map(|id| self.meter(*id));
        let bounds = queues.chain(meters.map(|it| (&it.allowance.max, &it.committed)));
        let left = |(max, used): (&Quota, &Totals)| {
            Some(i128::from(max.get(resource)?) - used.get(resource))
        };
        bounds.filter_map(left).min().map(saturate)
    }

    /// Gives a number that a leaf's applications share if the same user and group limits bound these
    /// resources for them. `None` if no such limit does. It holds until the next queue file.
    pub(crate) fn accounts_bounding(
        &self,
        app: AppId,
        resources: impl Iterator<Item = ResourceId> + Clone,
    ) -> Option<u32> {
        let bounds = |id: &&MeterId| {
            resources.clone().any(|it| self.meter(**id).allowance.max.get(it).is_some())
        };
        let meters = Vec::from_iter(self.app(app).meters.iter().filter(bounds));
        (!meters.is_empty()).then(|| FxBuildHasher.hash_one(meters) as u32)
    }

    /// The limits on how many applications run.
    pub(super) fn count_limits(&self, app: &App) -> impl Iterator<Item = ExactLimit> {
        let queues = self.lineage(app.leaf).map(|(queue, _)| ExactLimit::QueueApplications(queue));
        queues.chain(app.meters.iter().copied().map(ExactLimit::AccountApplications))
    }

    /// The limits on resources, with those that preemption cannot lift first.
    pub(super) fn size_limits(&self, app: &App) -> impl Iterator<Item = ExactLimit> {
        let capped = self.lineage(app.leaf).filter(|(_, queue)| !queue.spec.max.is_empty());
        let accounts = app.meters.iter().copied().map(ExactLimit::AccountMax);
        accounts.chain(capped.map(|(queue, _)| ExactLimit::QueueMax(queue)))
    }

    pub(super) fn has_room(&self, exact: ExactLimit, size: &Size) -> bool {
        let under = |running, max| max == 0 || running < max;
        match exact {
            ExactLimit::QueueMax(queue) => {
                let queue = self.queue(queue);
                queue.spec.max.admits(&queue.committed, size)
            }
            ExactLimit::QueueApplications(queue) => {
                let queue = self.queue(queue);
                under(queue.running, queue.spec.max_applications)
            }
            ExactLimit::Paused(queue) => !self.queue(queue).spec.paused,
            ExactLimit::AccountMax(meter) => {
                let meter = self.meter(meter);
                meter.allowance.max.admits(&meter.committed, size)
            }
            ExactLimit::AccountApplications(meter) => {
                let meter = self.meter(meter);
                under(meter.running, meter.allowance.max_applications)
            }
        }
    }

    pub(super) fn limit_of(&self, exact: ExactLimit) -> Limit {
        match exact {
            ExactLimit::QueueMax(queue) => Limit::QueueMax(queue),
            ExactLimit::QueueApplications(queue) => Limit::QueueApplications(queue),
            ExactLimit::Paused(queue) => Limit::Paused(queue),
            ExactLimit::AccountMax(meter) | ExactLimit::AccountApplications(meter) => {
                match self.meter(meter) {
                    Meter { account: Account::User(_), queue, .. } => Limit::User(*queue),
                    Meter { account: Account::Group(_), queue, .. } => Limit::Group(*queue),
                }
            }
        }
    }

    /// The part of `limit` that holds this request, or else the part most likely to come to.
    pub(super) fn exact_limit_of(
        &self,
        limit: Limit,
        app: AppId,
        size: &Size,
    ) -> Option<ExactLimit> {
        let app = self.app(app);
        let meter = match limit {
            Limit::QueueMax(queue) => return Some(ExactLimit::QueueMax(queue)),
            Limit::QueueApplications(queue) => return Some(ExactLimit::QueueApplications(queue)),
            Limit::Paused(queue) => return Some(ExactLimit::Paused(queue)),
            Limit::User(_) | Limit::Group(_) => *app
                .meters
                .iter()
                .find(|meter| self.limit_of(ExactLimit::AccountMax(**meter)) == limit)?,
        };
        let by_count = ExactLimit::AccountApplications(meter);
        let counts = !app.counted
            && (!self.has_room(by_count, size) || self.meter(meter).allowance.max.is_empty());
        Some(if counts { by_count } else { ExactLimit::AccountMax(meter) })
    }
}
