//! The queue tree, its applications and limits, and whose turn it is.

mod books;
pub mod config;
mod describe;
pub(crate) mod headroom;
mod history;
mod lifecycle;
mod limits;
mod line;
mod placement;
mod properties;
mod quota;
mod rank;
mod resource_names;
mod tree;
mod usage;
pub(crate) mod view;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::event::{Cause, Event, ObjectKind, ObjectRef};
use crate::ids::{AppId, IdPool, PodId, QueueId};
use crate::model::{Name, Output, Time};
use crate::resource::{ResourceTable, Size, Totals};
pub(crate) use books::Books;
use config::PartitionConfig;
use lifecycle::Activity;
use limits::MeterIndex;
use line::Line;
pub(crate) use properties::PreemptionPolicy;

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

/// Owned by the engine's thread. Derefs to the books that a snapshot shares.
#[derive(Default)]
pub(crate) struct Queues {
    books: Books,
    line: Line,
    keep_idle: bool,
    /// False only if no queue has a limit of any kind.
    any_limit: bool,
    by_id: foldhash::HashMap<Name, AppId>,
    activity: Vec<Activity>,
    meters: MeterIndex,
    app_ids: IdPool,
    queue_ids: IdPool,
    /// Numbers queues and applications as they come, to break ties.
    sequence: u64,
    completions: BTreeSet<(Time, AppId)>,
    sweep_at: Option<Time>,
    outputs: Vec<Output>,
}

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
        let mut queues = Self { keep_idle, ..Self::default() };
        queues.configure(config, resources, Time::default());
        // The first queues are not news, and there is no time to date them by.
        queues.outputs.clear();
        queues
    }

    pub(crate) fn freeze(&mut self) -> Books {
        self.line.publish(&mut self.books);
        self.books.clone()
    }

    /// The cluster's size, for shares.
    pub(crate) fn set_capacity(&mut self, capacity: &Totals) {
        if !self.books.capacity.iter().eq(capacity.iter()) {
            self.books.capacity = capacity.clone();
            self.line.shares_changed();
        }
    }

    /// Moves out `ApplicationAccepted`, `ApplicationUpdated`, and application and queue events.
    #[inline]
    pub(crate) fn drain_outputs(&mut self, into: &mut Vec<Output>) {
        if !self.outputs.is_empty() {
            into.append(&mut self.outputs);
        }
    }

    /// An entry joins asleep if its class is parked in its leaf, and awake otherwise.
    pub(crate) fn enqueue(&mut self, entry: Entry<'_>) {
        if entry.created < self.books.app(entry.app).submitted {
            self.books.apps[entry.app.index()].submitted = entry.created;
        }
        self.line.enqueue(&entry, &self.books);
    }

    /// Reads the pod's place in the line's tables, for the cache's sake.
    pub(crate) fn peek(&self, pod: PodId) -> impl Sized {
        self.line.peek(pod)
    }

    /// Does nothing for a pod that is not in line.
    pub(crate) fn dequeue(&mut self, pod: PodId) {
        self.line.dequeue(pod, &self.books);
    }

    /// The first awake entry. The caller must then `dequeue` or `park` it.
    pub(crate) fn next(&mut self) -> Option<Pick> {
        let (pod, gate) = self.line.next(&self.books)?;
        Some(Pick { pod, limit: gate.map(|gate| self.books.limit_of(gate)) })
    }

    /// Puts the entry `next` gave, and those alike, to sleep. With a limit they wake by themselves
    /// once it has room for them. `wake` wakes them too, unless the limit is one that preemption
    /// cannot lift.
    pub(crate) fn park(&mut self, pod: PodId, limit: Option<Limit>) {
        let held = limit.zip(self.line.entry(pod));
        let gate = held.and_then(|(limit, (app, size))| self.books.gate_of(limit, app, size));
        self.line.park(pod, gate);
    }

    /// Costs the leaves where the class is parked, not its entries or applications.
    pub(crate) fn wake(&mut self, class: Class) {
        self.line.wake(class);
    }

    fn report(&mut self, kind: ObjectKind, name: Name, cause: Cause, time: Time) {
        let regarding = ObjectRef::named(kind, name);
        self.outputs.push(Output::Event(Event { time, regarding, cause }));
    }
}

#[cfg(test)]
mod tests;
