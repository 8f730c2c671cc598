//! What each user and group holds. It is added up when asked for, to keep it off the fast path.

use std::collections::BTreeMap;

use crate::ids::QueueId;
use crate::model::{Name, Resources};
use crate::queue::limits::Account;
use crate::queue::state::{App, QueueState};
use crate::resource::{ResourceTable, Totals};

/// A user or a group that has running applications.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct AccountUsage {
    pub name: Name,
    /// Its running applications, each with the group that it is charged to, if any.
    pub applications: BTreeMap<Name, Option<Name>>,
    /// The queues that they are in and all above, sorted by path.
    pub queues: Vec<QueueUsage>,
}

/// One account's part of a queue's subtree.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct QueueUsage {
    pub path: Name,
    pub allocated: Resources,
    pub running_applications: Vec<Name>,
    /// The account's limit on this queue.
    pub max: Resources,
    /// Zero is no limit.
    pub max_applications: u64,
}

impl QueueState {
    /// Sorted by name.
    pub(crate) fn user_usage(&self, resources: &ResourceTable) -> Vec<AccountUsage> {
        self.usage(resources, |app| Some(Account::User(app.identity().user.clone())))
    }

    /// Sorted by name. Only groups that a limit names are charged.
    pub(crate) fn group_usage(&self, resources: &ResourceTable) -> Vec<AccountUsage> {
        self.usage(resources, |app| self.charged_group(app.leaf, app.identity()).cloned())
    }

    fn usage(
        &self,
        resources: &ResourceTable,
        account_of: impl Fn(&App) -> Option<Account>,
    ) -> Vec<AccountUsage> {
        let mut accounts = BTreeMap::<Account, Vec<&App>>::new();
        for (_, app) in self.live_apps().filter(|(_, app)| app.counted) {
            if let Some(account) = account_of(app) {
                accounts.entry(account).or_default().push(app);
            }
        }
        accounts
            .iter()
            .map(|(account, apps)| self.account_usage(account, apps, resources))
            .collect()
    }

    fn account_usage(
        &self,
        account: &Account,
        apps: &[&App],
        resources: &ResourceTable,
    ) -> AccountUsage {
        let mut applications = BTreeMap::new();
        let mut queues = BTreeMap::<(&Name, QueueId), (Totals, Vec<Name>)>::new();
        for app in apps {
            let (id, held) = (&app.identity().id, app.allocated.to_size());
            let group = self.charged_group(app.leaf, app.identity());
            applications.insert(id.clone(), group.map(|group| group.name().clone()));
            for (queue, _) in self.lineage(app.leaf) {
                let (allocated, running) = queues.entry((self.path(queue), queue)).or_default();
                allocated.add(&held);
                running.push(id.clone());
            }
        }
        let queues = queues.into_iter().map(|((path, queue), (allocated, mut running))| {
            let allowance =
                self.queue(queue).spec.limits.allowance(account).cloned().unwrap_or_default();
            running.sort_unstable();
            QueueUsage {
                path: path.clone(),
                allocated: resources.named(allocated.iter()),
                running_applications: running,
                max: allowance.max.named(resources),
                max_applications: allowance.max_applications,
            }
        });
        AccountUsage { name: account.name().clone(), applications, queues: queues.collect() }
    }
}
