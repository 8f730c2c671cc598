//! What the queues would do with an application that has not been submitted.

use super::limits::Account;
use super::placement::PlacementRules;
use super::quota::Quota;
use super::state::{AppIdentity, QueueState};
use crate::ids::QueueId;
use crate::model::{Application, Name};
use crate::resource::{ResourceTable, Size, Totals};

/// Where an application would be charged. The leaf may not exist yet.
#[derive(Clone, PartialEq)]
pub(crate) struct Destination {
    application: Name,
    leaf: String,
    nearest: QueueId,
    accounts: Vec<Account>,
}

/// Usage that is expected, and not charged yet.
pub(crate) type ExpectedUsage = (Destination, Totals);

/// The tightest limit: how many more pods it admits, and the queue that sets it.
pub(crate) type Headroom = Option<(u64, Name)>;

/// One queue's or one account's limits, and what counts against them.
struct Usage<'a> {
    path: &'a str,
    max: &'a Quota,
    used: &'a Totals,
    max_running: u64,
    running: u64,
    covers: &'a dyn Fn(&Destination) -> bool,
}

impl QueueState {
    /// Runs the placement rules, creating nothing. The error is why no queue would admit it.
    pub(crate) fn destination(&self, application: &Application) -> Result<Destination, String> {
        let identity = AppIdentity::of(application);
        let leaf = PlacementRules { state: self, application, identity: &identity }.choose(true)?;
        let nearest = self.nearest_queue(&leaf);
        let group = self.charged_group(nearest, &identity).cloned();
        let accounts = [Account::User(identity.user)].into_iter().chain(group).collect();
        Ok(Destination { application: identity.id, leaf, nearest, accounts })
    }

    /// Counts the pods of this size that every queue, user and group limit admits. `None` if none applies.
    pub(crate) fn headroom(
        &self,
        at: &Destination,
        size: &Size,
        expected: &[ExpectedUsage],
        resources: &mut ResourceTable,
    ) -> Headroom {
        if let Some(paused) = self.paused_at(at.nearest) {
            return Some((0, self.path(paused).clone()));
        }
        let mut tightest: Headroom = None;
        let mut apply = |bound: Usage<'_>| {
            if let Some(copies) = self.copies_within(&bound, at, size, expected)
                && tightest.as_ref().is_none_or(|(fewest, _)| copies < *fewest)
            {
                tightest = Some((copies, bound.path.into()));
            }
        };
        let nothing = Totals::default();
        let nearest = &self.queue(at.nearest).spec;
        if let Some(template) = nearest.template.as_ref().filter(|_| nearest.path != at.leaf) {
            apply(Usage {
                path: &at.leaf,
                max: &Quota::new(&template.max, resources).into_max(&self.policy),
                used: &nothing,
                max_running: template.max_applications,
                running: 0,
                covers: &|other| other.leaf == at.leaf,
            });
        }
        for (id, queue) in self.lineage(at.nearest) {
            let spec = &queue.spec;
            let below = |other: &Destination| self.is_within(other.nearest, id);
            apply(Usage {
                path: &spec.path,
                max: &spec.max,
                used: &queue.committed,
                max_running: spec.max_applications,
                running: queue.running,
                covers: &below,
            });
            for account in &at.accounts {
                let Some(allowance) = spec.limits.allowance(account) else { continue };
                let meter = self.meters.iter().find(|it| it.queue == id && it.account == *account);
                apply(Usage {
                    path: &spec.path,
                    max: &allowance.max,
                    used: meter.map_or(&nothing, |meter| &meter.committed),
                    max_running: allowance.max_applications,
                    running: meter.map_or(0, |meter| meter.running),
                    covers: &|other| below(other) && other.accounts.contains(account),
                });
            }
        }
        tightest
    }

    fn copies_within(
        &self,
        bound: &Usage<'_>,
        at: &Destination,
        size: &Size,
        expected: &[ExpectedUsage],
    ) -> Option<u64> {
        let promised = || expected.iter().filter(|(other, _)| (bound.covers)(other));
        if bound.max_running > 0 && !self.is_running(&at.application) {
            let expected = promised().map(|(other, _)| &other.application);
            let ahead = expected.filter(|id| **id != at.application && !self.is_running(id));
            if bound.running + ahead.count() as u64 >= bound.max_running {
                return Some(0);
            }
        }
        let copies = bound.max.amounts().iter().filter_map(|&(resource, limit)| {
            let promised: i128 = promised().map(|(_, total)| total.get(resource)).sum();
            let left = i128::from(limit) - bound.used.get(resource) - promised;
            left.max(0).checked_div(size.get(resource).into())
        });
        copies.min().map(|copies| copies as u64)
    }

    fn is_running(&self, application: &Name) -> bool {
        self.live_apps().any(|(_, app)| app.counted && app.identity().id == *application)
    }
}
