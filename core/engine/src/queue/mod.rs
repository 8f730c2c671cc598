//! The queue tree, its applications and limits, and whose turn it is.

mod decayed;
mod describe;
mod fair_share;
pub(crate) mod headroom;
mod history;
mod lifecycle;
mod limits;
mod line;
mod pending_queue;
mod placement;
mod predictions;
mod published;
mod quota;
mod rank;
mod records;
mod resource_names;
mod state;
mod tree;
mod usage;
pub(crate) mod view;
mod what_if;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::config::PartitionConfig;
use crate::event::{Cause, Event, ObjectKind, ObjectRef};
use crate::ids::{AppId, IdPool, PodId, QueueId, ShapeId};
use crate::model::{Name, Output, Policy, Time};
use crate::resource::{ResourceTable, Size, Totals};
use lifecycle::Activity;
use limits::MeterIndex;
use pending_queue::PendingQueue;
pub(crate) use rank::PlaceInLeaf;
pub(crate) use state::QueueState;
pub(crate) use what_if::Raise;

/// Entries that the scheduler would treat alike: if one cannot be placed, none can.
/// Entries of one key have the same size and priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum SchedulingKey {
    Alike {
        requires_node: bool,
        may_preempt: bool,
        shape: ShapeId,
    },
    /// A unit that is like no other, by its lead's arrival number.
    Ungrouped(u64),
    /// The same, for one that an administrator has put first in line.
    Front(u64),
    /// Alike, and of one user or group, whose limits on flavors keep it off some nodes.
    OfAccounts {
        accounts: u32,
        requires_node: bool,
        may_preempt: bool,
        shape: ShapeId,
    },
}

impl SchedulingKey {
    /// Whether the cluster's sleeping shapes know nothing of it, so that it must be retried.
    pub(crate) fn is_ungrouped(self) -> bool {
        !matches!(self, Self::Alike { .. })
    }

    pub(crate) fn accounts(self) -> Option<u32> {
        if let Self::OfAccounts { accounts, .. } = self { Some(accounts) } else { None }
    }

    pub(crate) fn all_of(shape: ShapeId) -> [Self; 4] {
        [(false, false), (false, true), (true, false), (true, true)]
            .map(|(requires_node, may_preempt)| Self::Alike { requires_node, may_preempt, shape })
    }
}

/// A place in line: one ask, or a whole gang under one member's id.
pub(crate) struct Entry<'a> {
    pub(crate) pod: PodId,
    pub(crate) app: AppId,
    pub(crate) key: SchedulingKey,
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
    Paused(QueueId),
    User(QueueId),
    Group(QueueId),
}

pub(crate) struct Pick {
    pub(crate) pod: PodId,
    pub(crate) key: SchedulingKey,
    /// User, group and application limits are named in preference to `QueueMax`, since preemption cannot lift them.
    pub(crate) limit: Option<Limit>,
}

/// Owned by the engine's thread. Derefs to the state that a snapshot shares.
#[derive(Default)]
pub(crate) struct Queues {
    state: QueueState,
    pending: PendingQueue,
    /// False only if no queue has a limit of any kind.
    any_limit: bool,
    by_id: foldhash::HashMap<Name, AppId>,
    activity: Vec<Activity>,
    meters: MeterIndex,
    app_ids: IdPool,
    queue_ids: IdPool,
    /// Numbers queues and applications as they come, to break ties.
    sequence: u64,
    arrivals: u64,
    completions: BTreeSet<(Time, AppId)>,
    sweep_at: Option<Time>,
    /// The namespace for which each dynamic queue was created, and how many each has.
    creators: foldhash::HashMap<QueueId, Name>,
    created: foldhash::HashMap<Name, usize>,
    outputs: Vec<Output>,
}

impl std::ops::Deref for Queues {
    type Target = QueueState;

    fn deref(&self) -> &QueueState {
        &self.state
    }
}

impl Queues {
    pub(crate) fn new(
        config: Arc<PartitionConfig>,
        policy: Policy,
        resources: &mut ResourceTable,
    ) -> Self {
        let mut queues = Self::default();
        queues.state.policy = policy;
        queues.configure(config, resources, Time::default());
        // The first queues are not news, and there is no time to date them by.
        queues.outputs.clear();
        queues
    }

    pub(crate) fn freeze(&mut self) -> QueueState {
        self.pending.publish(&mut self.state);
        self.state.clone()
    }

    /// The cluster's size, for shares.
    pub(crate) fn set_capacity(&mut self, capacity: &Totals) {
        if !self.state.capacity.iter().eq(capacity.iter()) {
            self.state.capacity = capacity.clone();
            self.pending.shares_changed();
        }
    }

    /// Moves out `ApplicationAccepted`, `ApplicationUpdated`, and application and queue events.
    #[inline]
    pub(crate) fn drain_outputs(&mut self, into: &mut Vec<Output>) {
        if !self.outputs.is_empty() {
            into.append(&mut self.outputs);
        }
    }

    /// Adds an entry: asleep if its key is parked in its leaf, and awake otherwise.
    pub(crate) fn enqueue(&mut self, entry: Entry<'_>) {
        if entry.created < self.state.app(entry.app).submitted {
            self.state.apps[entry.app.index()].submitted = entry.created;
        }
        self.arrivals += 1;
        self.pending.enqueue(&entry, &self.state);
    }

    /// Fetches the pod's places in the line's tables.
    #[inline]
    pub(crate) fn prefetch(&self, pod: PodId) {
        self.pending.prefetch(pod);
    }

    #[inline]
    pub(crate) fn prefetch_application(&self, app: AppId) {
        self.state.apps.prefetch(app.index());
        self.pending.prefetch_application(app);
    }

    /// The entry that probably follows this one, among those of its application and key.
    #[inline]
    pub(crate) fn next_alike(&self, pod: PodId) -> Option<PodId> {
        self.pending.next_alike(pod)
    }

    /// Removes the pod's entry, if it has one.
    pub(crate) fn dequeue(&mut self, pod: PodId) {
        self.pending.dequeue(pod, &self.state);
    }

    /// The first awake entry. The caller must then `dequeue` or `park` it.
    pub(crate) fn next(&mut self) -> Option<Pick> {
        let (pod, exact) = self.pending.next(&self.state)?;
        let key = self.pending.key_of(pod)?;
        Some(Pick { pod, key, limit: exact.map(|exact| self.state.limit_of(exact)) })
    }

    /// Puts the entry `next` gave, and those alike, to sleep. With a limit they wake by themselves
    /// once it has room for them. `wake` wakes them too, unless the limit is one that preemption
    /// cannot lift.
    pub(crate) fn park(&mut self, pod: PodId, limit: Option<Limit>) {
        let held = limit.zip(self.pending.entry(pod));
        let exact =
            held.and_then(|(limit, (app, size))| self.state.exact_limit_of(limit, app, size));
        self.pending.park(pod, exact);
    }

    /// Wakes a key's entries. It costs the leaves where they are parked, not their number.
    pub(crate) fn wake(&mut self, key: SchedulingKey) {
        self.pending.wake(key);
    }

    /// Orders leaves as the line would order a pod of this priority and age in each.
    pub(crate) fn place_of_leaf(
        &self,
        leaf: QueueId,
        priority: i32,
        created: Time,
    ) -> impl Ord + use<> {
        self.pending.place_of_leaf(leaf, priority, created, &self.state)
    }

    fn report(&mut self, kind: ObjectKind, name: Name, cause: Cause, time: Time) {
        let regarding = ObjectRef::named(kind, name);
        self.outputs.push(Output::Event(Event { time, regarding, cause }));
    }
}

#[cfg(test)]
mod tests;
