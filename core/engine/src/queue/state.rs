//! What queues, applications and users hold: the part that snapshots share.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::decayed::DecayedUsage;
use super::history::History;
use super::limits::{AccountLimits, Meter, MeterId};
use super::predictions::RecentRuns;
use super::published::Published;
use super::quota::Quota;
use super::records::Records;
use crate::config::properties::Properties;
use crate::config::{Acl, PartitionConfig, QueueSettings};
use crate::cow_vec::CowVec;
use crate::ids::{AppId, QueueId, RecordId, ResourceId};
use crate::model::{AppState, Application, Name, Policy, Time};
use crate::resource::{Size, Totals};

pub(super) const ROOT_QUEUE: QueueId = QueueId(0);

/// Cloning costs what changes afterwards, not the number of queues or applications.
#[derive(Clone, Default)]
pub(crate) struct QueueState {
    pub(super) config: Arc<PartitionConfig>,
    pub(super) policy: Policy,
    pub(super) capacity: Totals,
    pub(super) releases: u64,
    pub(super) queues: CowVec<Queue>,
    pub(super) by_path: imbl::OrdMap<Name, QueueId>,
    pub(super) apps: CowVec<App>,
    pub(super) meters: CowVec<Meter>,
    /// As of the last snapshot.
    pub(super) published: Published,
    pub(super) history: History,
    pub(super) clock: Time,
    /// By namespace and user.
    pub(super) recent_runs: Records<RecentRuns>,
    /// By a queue's path, and a user or nothing.
    pub(super) usage: Records<DecayedUsage>,
    /// False only if no usage is tracked.
    pub(super) has_fair_share: bool,
    pub(super) ordered_at: Time,
    /// Each repeats part of another resource.
    pub(super) flavors: Arc<[ResourceId]>,
}

#[derive(Clone, Default)]
pub(super) struct Queue {
    pub(super) spec: Arc<QueueSpec>,
    pub(super) parent: Option<QueueId>,
    pub(super) children: Arc<Vec<QueueId>>,
    /// Rises with each queue created.
    pub(super) sequence: u64,
    /// Its own applications, in any state.
    pub(super) applications: u32,
    /// The applications in its subtree that count against `maxapplications`.
    pub(super) running: u64,
    pub(super) allocated: Totals,
    /// What is allocated or claimed, which is what limits count.
    pub(super) committed: Totals,
    /// How often its own applications have been charged, and refunded.
    pub(super) allocations: u64,
    pub(super) releases: u64,
    /// Set if its parent has a half-life.
    pub(super) usage: Option<RecordId>,
}

impl Queue {
    pub(super) fn weight(&self) -> f64 {
        self.spec.properties.weight.unwrap_or(1.0)
    }

    /// Whether it has a guarantee, and some of each part of that is left.
    pub(super) fn is_under_guarantee(&self) -> bool {
        let parts = self.spec.guaranteed.amounts().iter().filter(|(_, amount)| *amount > 0);
        parts.map(|&(id, amount)| self.allocated.get(id) < amount.into()).min() == Some(true)
    }
}

/// The part of a queue that scheduling does not change.
#[derive(Clone, Default)]
pub(super) struct QueueSpec {
    pub(super) path: Name,
    pub(super) leaf: bool,
    pub(super) dynamic: bool,
    pub(super) draining: bool,
    /// Who may submit, and who may administer. Either may submit.
    pub(super) acls: [Acl; 2],
    pub(super) guaranteed: Quota,
    pub(super) max: Quota,
    pub(super) max_applications: u64,
    pub(super) limits: AccountLimits,
    pub(super) own_template: Option<Arc<QueueSettings>>,
    pub(super) own_properties: BTreeMap<Name, Name>,

    // The rest follows from the above and from the parent.
    pub(super) template: Option<Arc<QueueSettings>>,
    pub(super) written_properties: BTreeMap<Name, Name>,
    pub(super) properties: Properties,
    pub(super) nearest_max: Quota,
    pub(super) share_basis: Quota,
    /// Whether it or an ancestor is paused.
    pub(super) paused: bool,
    /// Whether it or an ancestor has a limit of any kind.
    pub(super) limited: bool,
}

#[derive(Clone, Default)]
pub(super) struct App {
    /// `None` in a free slot.
    pub(super) identity: Option<Arc<AppIdentity>>,
    pub(super) leaf: QueueId,
    pub(super) state: AppState,
    pub(super) state_log: Arc<[(Time, AppState)]>,
    /// The earliest of its arrival and its entries' creation.
    pub(super) submitted: Time,
    /// Rises with each application added.
    pub(super) sequence: u64,
    /// Whether it counts against `maxapplications`: from its first charge or claim until its last pod goes.
    pub(super) counted: bool,
    pub(super) allocated: Totals,
    /// Quota kept for its preemptors. Few applications have any.
    pub(super) claimed: Option<Box<Totals>>,
    /// The most that it held before any refund.
    pub(super) peak: Totals,
    /// Why its namespace's quota cannot be applied.
    pub(super) quota_fault: Option<Box<Name>>,
    /// The user and group limits that apply to it.
    pub(super) meters: SmallVec<[MeterId; 4]>,
    /// Whose recent runs predict its own.
    pub(super) owner: RecordId,
    /// Its user's, if its leaf has a half-life.
    pub(super) usage: Option<RecordId>,
}

#[derive(Debug, Default)]
pub(super) struct AppIdentity {
    pub(super) id: Name,
    pub(super) user: Name,
    pub(super) groups: Vec<Name>,
    pub(super) namespace: Name,
}

impl AppIdentity {
    /// A user with no groups is in the one group of the same name.
    pub(super) fn of(application: &Application) -> Self {
        let Application { id, user, groups, .. } = application;
        let user = if user.is_empty() { Name::new_static("nobody") } else { user.clone() };
        let groups = if groups.is_empty() { vec![user.clone()] } else { groups.clone() };
        let namespace = application.tags.get("namespace").cloned().unwrap_or_default();
        Self { id: id.clone(), user, groups, namespace }
    }
}

impl App {
    pub(super) fn most_held(&self) -> Totals {
        let mut peak = self.peak.clone();
        for (resource, amount) in self.allocated.iter() {
            peak.adjust(resource, (i128::from(amount) - peak.get(resource)).max(0));
        }
        peak
    }

    pub(super) fn identity(&self) -> &AppIdentity {
        static NOBODY: AppIdentity = AppIdentity {
            id: Name::new_static(""),
            user: Name::new_static(""),
            groups: Vec::new(),
            namespace: Name::new_static(""),
        };
        self.identity.as_deref().unwrap_or(&NOBODY)
    }
}

impl QueueState {
    pub(super) fn queue(&self, queue: QueueId) -> &Queue {
        &self.queues[queue.index()]
    }

    pub(super) fn app(&self, app: AppId) -> &App {
        &self.apps[app.index()]
    }

    pub(super) fn live_apps(&self) -> impl Iterator<Item = (AppId, &App)> {
        (0..).map(AppId).zip(self.apps.iter()).filter(|(_, app)| app.identity.is_some())
    }

    /// A queue, then its ancestors up to the root.
    pub(super) fn lineage(&self, queue: QueueId) -> impl Iterator<Item = (QueueId, &Queue)> {
        let mut next = Some(queue);
        std::iter::from_fn(move || {
            let id = next?;
            let queue = self.queue(id);
            next = queue.parent;
            Some((id, queue))
        })
    }

    /// The ids of `lineage`.
    pub(crate) fn ancestors(&self, queue: QueueId) -> impl Iterator<Item = QueueId> {
        self.lineage(queue).map(|(id, _)| id)
    }

    /// Whether `queue` is `top` or is below it.
    pub(crate) fn is_within(&self, queue: QueueId, top: QueueId) -> bool {
        self.ancestors(queue).any(|ancestor| ancestor == top)
    }

    pub(super) fn update_lineage(&mut self, queue: QueueId, mut update: impl FnMut(&mut Queue)) {
        let mut next = Some(queue);
        while let Some(id) = next {
            let queue = &mut self.queues[id.index()];
            update(queue);
            next = queue.parent;
        }
    }

    pub(crate) fn config(&self) -> &Arc<PartitionConfig> {
        &self.config
    }

    /// The cluster's size, with each flavor.
    pub(crate) fn capacity(&self) -> &Totals {
        &self.capacity
    }

    pub(crate) fn releases(&self) -> u64 {
        self.releases
    }

    pub(crate) fn application_id(&self, app: AppId) -> &Name {
        &self.app(app).identity().id
    }

    pub(crate) fn user_of(&self, app: AppId) -> &Name {
        &self.app(app).identity().user
    }

    pub(crate) fn application_state(&self, app: AppId) -> AppState {
        self.app(app).state
    }

    pub(crate) fn leaf_of(&self, app: AppId) -> QueueId {
        self.app(app).leaf
    }

    /// Live queues, parents first.
    pub(crate) fn queues(&self) -> Vec<QueueId> {
        let mut queues = Vec::with_capacity(self.by_path.len());
        let mut unvisited = vec![ROOT_QUEUE];
        while let Some(queue) = unvisited.pop() {
            queues.push(queue);
            unvisited.extend(self.children(queue).into_iter().rev());
        }
        queues
    }

    pub(crate) fn find_queue(&self, path: &str) -> Option<QueueId> {
        self.by_path.get(path.to_ascii_lowercase().as_str()).copied()
    }

    pub(crate) fn path(&self, queue: QueueId) -> &Name {
        &self.queue(queue).spec.path
    }

    pub(crate) fn parent(&self, queue: QueueId) -> Option<QueueId> {
        self.queue(queue).parent
    }

    /// Sorted by name.
    pub(crate) fn children(&self, queue: QueueId) -> Vec<QueueId> {
        self.queue(queue).children.to_vec()
    }

    /// Whether a limit of any kind applies to the application.
    pub(crate) fn is_limited(&self, app: AppId) -> bool {
        self.queue(self.leaf_of(app)).spec.limited
    }

    pub(crate) fn is_dynamic(&self, queue: QueueId) -> bool {
        self.queue(queue).spec.dynamic
    }

    pub(crate) fn properties(&self, queue: QueueId) -> &Properties {
        &self.queue(queue).spec.properties
    }

    pub(crate) fn allocated(&self, queue: QueueId) -> &Totals {
        &self.queue(queue).allocated
    }

    /// The types that the queue itself sets. An amount may be zero.
    pub(crate) fn guaranteed(&self, queue: QueueId) -> &[(ResourceId, i64)] {
        self.queue(queue).spec.guaranteed.amounts()
    }

    /// Whether `size` fits in the queue's guarantee on top of `used`. `None` if that covers none of it.
    pub(crate) fn fits_guarantee(
        &self,
        queue: QueueId,
        size: &Size,
        used: impl Fn(ResourceId) -> i128,
    ) -> Option<bool> {
        let asked = self.guaranteed(queue).iter().filter(|(resource, _)| size.get(*resource) > 0);
        asked.map(|&(id, amount)| used(id) + i128::from(size.get(id)) <= amount.into()).min()
    }

    /// Whether guarantees come before priorities for the pods of this leaf.
    pub(crate) fn reclaims_any(&self, leaf: QueueId) -> bool {
        self.policy.reclaims_borrowed_room && !self.properties(leaf).reclaims_lower_only
    }

    pub(crate) fn max(&self, queue: QueueId) -> &[(ResourceId, i64)] {
        self.queue(queue).spec.max.amounts()
    }
}
