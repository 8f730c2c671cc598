//! The queue tree, its applications and limits, and whose turn it is.
#![allow(unused)] // SKELETON: remove with the last todo!().

pub mod config;
pub(crate) mod view;

use std::sync::Arc;
use std::time::Duration;

use crate::ids::{AppId, PodId, QueueId, ResourceId};
use crate::model::{AppState, Application, Name, Output, Time};
use crate::resource::{ResourceTable, Size, Totals};
use config::PartitionConfig;
use view::QueueView;

/// Entries that the scheduler would treat alike: if one cannot be placed, none can. Opaque here.
/// Entries of one class have the same size and priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Class(pub(crate) u64);

/// A place in line: one ask, or a whole gang under one member's id.
pub(crate) struct Entry<'a> {
    pub(crate) pod: PodId,
    pub(crate) app: AppId,
    pub(crate) class: Class,
    pub(crate) size: &'a Size,
    pub(crate) priority: i32,
    /// Older goes first, then the lower `sequence`, which is unique.
    pub(crate) created: Time,
    pub(crate) sequence: u64,
}

/// A limit that holds an entry back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Limit {
    /// The configured `max` of this queue. The cluster's size is never a limit.
    QueueMax(QueueId),
    QueueApplications(QueueId),
    User(QueueId),
    Group(QueueId),
}

pub(crate) struct Pick {
    pub(crate) pod: PodId,
    /// User, group and application limits are named in preference to `QueueMax`, since preemption cannot lift them.
    pub(crate) limit: Option<Limit>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum PreemptionPolicy {
    #[default]
    Default,
    Fence,
    Disabled,
}

/// A queue's effective properties, after inheritance.
#[derive(Clone, Debug, Default)]
pub(crate) struct Properties {
    pub(crate) priority_fence: bool,
    pub(crate) priority_offset: i32,
    pub(crate) preemption_policy: PreemptionPolicy,
    /// `preemption.delay`; `None` if unset, since the default depends on the kind of preemption.
    pub(crate) preemption_delay: Option<Duration>,
    /// `preemption.priority: enabled`. Inherited, by dynamic queues too.
    pub(crate) priority_preemption: bool,
    /// `preemption.minruntime`: a pod is no victim until it has run this long. Inherited, by dynamic queues too.
    pub(crate) min_run_time: Duration,
    pub(crate) quota_preemption_delay: Option<Duration>,
}

/// Owned by the engine's thread. Derefs to the books that a snapshot shares.
pub(crate) struct Queues {
    books: Books,
}

/// Cloning costs what changes afterwards, not the number of queues or applications.
#[derive(Clone, Default)]
pub(crate) struct Books {}

impl std::ops::Deref for Queues {
    type Target = Books;
    fn deref(&self) -> &Books {
        &self.books
    }
}

impl Queues {
    /// With `keep_idle`, an application that is Completed stays until it is removed, and a new ask revives it.
    pub(crate) fn new(
        config: Arc<PartitionConfig>,
        keep_idle: bool,
        resources: &mut ResourceTable,
    ) -> Self {
        todo!()
    }
    pub(crate) fn freeze(&mut self) -> Books {
        todo!()
    }
    /// Atomic. Wakes everything.
    pub(crate) fn configure(
        &mut self,
        config: Arc<PartitionConfig>,
        resources: &mut ResourceTable,
        now: Time,
    ) {
        todo!()
    }
    /// The cluster's size, for shares.
    pub(crate) fn set_capacity(&mut self, capacity: &Totals) {
        todo!()
    }
    /// Moves out `ApplicationAccepted`, `ApplicationUpdated`, and application and queue events.
    pub(crate) fn drain_outputs(&mut self, into: &mut Vec<Output>) {
        todo!()
    }
    /// Runs the timers that are due: completion and clean-up. None is pending while there is nothing to do.
    pub(crate) fn advance(&mut self, now: Time) {
        todo!()
    }
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        todo!()
    }

    /// Runs the placement rules. The error is the reason, which the caller reports.
    pub(crate) fn add_application(
        &mut self,
        application: &Application,
        resources: &mut ResourceTable,
        now: Time,
    ) -> Result<AppId, String> {
        todo!()
    }
    /// Live applications only.
    pub(crate) fn find_application(&self, id: &str) -> Option<AppId> {
        todo!()
    }
    /// The caller has first dequeued and refunded all that it had, and removed its pods.
    pub(crate) fn remove_application(&mut self, app: AppId, now: Time) {
        todo!()
    }
    /// The application gained or lost a pod, in any state. One with pods is never Completing or dropped.
    pub(crate) fn pod_added(&mut self, app: AppId, now: Time) {
        todo!()
    }
    pub(crate) fn pod_removed(&mut self, app: AppId, now: Time) {
        todo!()
    }
    /// For gang timeouts: Resuming, Accepted again, Failing, Failed. A Failed one is dropped once it has no pods.
    pub(crate) fn set_state(&mut self, app: AppId, state: AppState, now: Time) {
        todo!()
    }

    /// An entry joins asleep if its class is parked in its leaf, and awake otherwise.
    pub(crate) fn enqueue(&mut self, entry: Entry<'_>) {
        todo!()
    }
    /// Does nothing for a pod that is not in line.
    pub(crate) fn dequeue(&mut self, pod: PodId) {
        todo!()
    }
    /// The first awake entry. The caller must then `dequeue` or `park` it.
    pub(crate) fn next(&mut self) -> Option<Pick> {
        todo!()
    }
    /// Puts the entry `next` gave, and those alike, to sleep. With a limit they wake by themselves
    /// once it has room for them. Either way `wake` wakes them.
    pub(crate) fn park(&mut self, pod: PodId, limit: Option<Limit>) {
        todo!()
    }
    /// Costs the leaves where the class is parked, not its entries or applications.
    pub(crate) fn wake(&mut self, class: Class) {
        todo!()
    }

    /// Checks nothing. The first charge makes the application Running.
    pub(crate) fn charge(&mut self, app: AppId, size: &Size, now: Time) {
        todo!()
    }
    pub(crate) fn refund(&mut self, app: AppId, size: &Size, now: Time) {
        todo!()
    }

    /// The entries in line, asleep too, that a limit holds once those ahead of them are counted as
    /// running, in the order in which they would be picked. Immediate when no limit is configured.
    pub(crate) fn held_by_limits(&mut self) -> Vec<(PodId, Limit)> {
        todo!()
    }
}

impl Books {
    pub(crate) fn config(&self) -> &Arc<PartitionConfig> {
        todo!()
    }
    /// Rises with every change of usage, line or configuration.
    pub(crate) fn version(&self) -> u64 {
        todo!()
    }
    pub(crate) fn application_id(&self, app: AppId) -> &Name {
        todo!()
    }
    pub(crate) fn application_state(&self, app: AppId) -> AppState {
        todo!()
    }
    pub(crate) fn leaf_of(&self, app: AppId) -> QueueId {
        todo!()
    }
    /// The limit that would hold back this much more, as in `Pick`.
    pub(crate) fn limit_for(&self, app: AppId, size: &Size) -> Option<Limit> {
        todo!()
    }
    /// Whole sentences: the limit, its usage, the request, and who holds it.
    pub(crate) fn describe_limit(
        &self,
        limit: Limit,
        app: AppId,
        size: &Size,
        resources: &ResourceTable,
    ) -> String {
        todo!()
    }
    /// From 1, within the leaf.
    pub(crate) fn place_in_line(&self, pod: PodId) -> Option<u32> {
        todo!()
    }

    /// Live queues, parents first.
    pub(crate) fn queues(&self) -> Vec<QueueId> {
        todo!()
    }
    pub(crate) fn find_queue(&self, path: &str) -> Option<QueueId> {
        todo!()
    }
    pub(crate) fn path(&self, queue: QueueId) -> &Name {
        todo!()
    }
    pub(crate) fn parent(&self, queue: QueueId) -> Option<QueueId> {
        todo!()
    }
    pub(crate) fn children(&self, queue: QueueId) -> Vec<QueueId> {
        todo!()
    }
    pub(crate) fn is_dynamic(&self, queue: QueueId) -> bool {
        todo!()
    }
    pub(crate) fn properties(&self, queue: QueueId) -> &Properties {
        todo!()
    }
    pub(crate) fn allocated(&self, queue: QueueId) -> &Totals {
        todo!()
    }
    /// The types that the queue itself sets. An amount may be zero.
    pub(crate) fn guaranteed(&self, queue: QueueId) -> &[(ResourceId, i64)] {
        todo!()
    }
    pub(crate) fn max(&self, queue: QueueId) -> &[(ResourceId, i64)] {
        todo!()
    }
    pub(crate) fn queue_view(&self, queue: QueueId, resources: &ResourceTable) -> QueueView {
        todo!()
    }
}
