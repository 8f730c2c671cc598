//! Whose turn it is.
//!
//! The entries of one application and key form a *bucket*. Heaps nest: entries in a bucket, awake
//! buckets in an application, applications in a queue, queues in their parent. In a leaf with a
//! half-life, users lie between it and its applications. The next entry is found by following the
//! tops. A change only marks what it touches, and [`PendingQueue::settle`] repairs
//! the heaps above that once, however many changes there were.

mod forest;
mod order;
mod publish;
mod sleep;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::prefetch::prefetch_at;
use rustc_hash::FxHashMap;

use super::published::Age;
use super::rank::{SortKey, UserRank};
use super::state::QueueState;
use super::{Entry, SchedulingKey};
use crate::ids::{AppId, IdPool, PodId, QueueId, RecordId};
use crate::resource::{Size, Totals};
use forest::{Forest, Heap};
use sleep::{GroupId, Parked};

type BucketId = u32;

#[derive(Clone, Default)]
pub(super) struct PendingQueue {
    bucket_of: Vec<Option<BucketId>>,
    buckets: Vec<Bucket>,
    bucket_ids: IdPool,
    bucket_index: FxHashMap<(AppId, SchedulingKey), BucketId>,
    apps: Vec<AppBacklog>,
    /// The awake applications of each user that has a past usage.
    users: Vec<Heap>,
    queues: Vec<QueueBacklog>,

    entries: Forest<Age>,
    awake_buckets: Forest<(Reverse<i32>, Age)>,
    awake_apps: Forest<SortKey>,
    awake_users: Forest<(UserRank, SortKey)>,
    awake_queues: Forest<SortKey>,
    /// The awake ones whose first entry fits in their guarantee.
    owed_queues: Forest<SortKey>,
    /// Those whose key there is old. The order matters only once a sibling would borrow.
    stale_owed: DirtyIds,
    // The highest priority that waits, asleep or not, has heaps of its own.
    waiting_buckets: Forest<Reverse<i32>>,
    waiting_apps: Forest<Reverse<i32>>,
    waiting_queues: Forest<Reverse<i32>>,

    /// The awake buckets that go before all others, by arrival.
    front: BTreeSet<(u64, BucketId)>,

    stale_apps: DirtyIds,
    stale_queues: DirtyIds,
    all_shares_stale: bool,
    unpublished_pods: DirtyIds,
    unpublished_apps: DirtyIds,
    unpublished_queues: DirtyIds,
    parked: Parked,
}

#[derive(Clone)]
struct Bucket {
    app: AppId,
    key: SchedulingKey,
    priority: i32,
    size: Size,
    entries: Heap,
    /// The entry added last, which may have left since.
    newest: PodId,
    awake: bool,
    group: Option<GroupId>,
}

#[derive(Clone, Default)]
struct AppBacklog {
    leaf: QueueId,
    user: Option<RecordId>,
    pending: Totals,
    rank: SortKey,
    awake_buckets: Heap,
    waiting_buckets: Heap,
    /// Its buckets in groups that other applications can join, where `rank` orders them.
    ranked_buckets: Vec<BucketId>,
}

#[derive(Clone, Default)]
struct QueueBacklog {
    pending: Totals,
    awake_apps: Heap,
    awake_users: Heap,
    awake_children: Heap,
    owed_children: Heap,
    first: Option<FirstEntry>,
    waiting_apps: Heap,
    waiting_children: Heap,
}

/// The entry that a queue would serve next.
#[derive(Clone, Copy)]
struct FirstEntry {
    bucket: BucketId,
    /// As the queue shows it to its parent.
    priority: i32,
    /// Whether it fits in the guarantees from its leaf up to the queue. `None` if none counts.
    is_owed: Option<bool>,
}

/// A set of dense ids that need attention.
#[derive(Clone, Default)]
struct DirtyIds {
    marked: Vec<bool>,
    ids: Vec<u32>,
}

impl DirtyIds {
    fn mark(&mut self, id: u32) {
        if !std::mem::replace(slot(&mut self.marked, id), true) {
            self.ids.push(id);
        }
    }

    fn pop(&mut self) -> Option<u32> {
        self.ids.pop().inspect(|id| self.marked[*id as usize] = false)
    }
}

fn slot<T: Default>(table: &mut Vec<T>, id: u32) -> &mut T {
    crate::ids::slot(table, id as usize)
}

/// Stores an item under an id from an [`IdPool`], which is at most one past the end.
fn store<T>(table: &mut Vec<T>, id: u32, item: T) {
    match table.get_mut(id as usize) {
        Some(old) => *old = item,
        None => table.push(item),
    }
}

impl PendingQueue {
    pub(super) fn enqueue(&mut self, entry: &Entry<'_>, state: &QueueState) {
        let Entry { pod, app, key, size, .. } = *entry;
        self.dequeue(pod, state);
        let leaf = state.leaf_of(app);
        let backlog = slot(&mut self.apps, app.0);
        (backlog.leaf, backlog.user) = (leaf, state.app(app).usage);
        backlog.pending.add(size);
        for (id, _) in state.lineage(leaf) {
            slot(&mut self.queues, id.0).pending.add(size);
        }

        let id = match self.bucket_index.get(&(app, key)) {
            Some(id) => *id,
            None => self.add_bucket(entry),
        };
        let bucket = &mut self.buckets[id as usize];
        let age = (entry.created, entry.sequence);
        if self.bucket_of.get(bucket.newest.index()) == Some(&Some(id)) {
            self.entries.append(&mut bucket.entries, bucket.newest.0, pod.0, age);
        } else {
            self.entries.set(&mut bucket.entries, pod.0, Some(age));
        }
        bucket.newest = pod;
        *slot(&mut self.bucket_of, pod.0) = Some(id);
        if bucket.entries.top() == Some(pod.0) {
            self.reorder_bucket(id);
        }
        self.stale_apps.mark(app.0);
        self.unpublished_pods.mark(pod.0);
    }

    pub(super) fn dequeue(&mut self, pod: PodId, state: &QueueState) {
        let Some(id) = self.bucket_of.get_mut(pod.index()).and_then(Option::take) else {
            return;
        };
        let bucket = &mut self.buckets[id as usize];
        self.entries.set(&mut bucket.entries, pod.0, None);
        let app = &mut self.apps[bucket.app.index()];
        app.pending.subtract(&bucket.size);
        for (id, _) in state.lineage(app.leaf) {
            self.queues[id.index()].pending.subtract(&bucket.size);
        }
        if bucket.entries.is_empty() {
            self.remove_bucket(id);
        }
        self.reorder_bucket(id);
        self.unpublished_pods.mark(pod.0);
    }

    #[inline]
    pub(super) fn prefetch(&self, pod: PodId) {
        prefetch_at(&self.bucket_of, pod.index());
        prefetch_at(&self.unpublished_pods.marked, pod.index());
        self.entries.prefetch(pod.0);
    }

    #[inline]
    pub(super) fn prefetch_application(&self, app: AppId) {
        prefetch_at(&self.apps, app.index());
    }

    #[inline]
    pub(super) fn next_alike(&self, pod: PodId) -> Option<PodId> {
        self.entries.first_child(pod.0).map(PodId)
    }

    /// Every bucket's application, size and entries.
    pub(super) fn buckets(
        &self,
    ) -> impl Iterator<Item = (AppId, &Size, impl Iterator<Item = PodId>)> {
        let live = self.buckets.iter().filter(|bucket| !bucket.entries.is_empty());
        live.map(|bucket| (bucket.app, &bucket.size, self.entries.items(bucket.entries).map(PodId)))
    }

    /// How many entries its tables have room for.
    pub(super) fn slots(&self) -> usize {
        self.bucket_of.len()
    }

    /// The same entries, all awake, in the order that `state` now gives.
    pub(super) fn rebuilt(&self, state: &QueueState) -> Self {
        let mut pending = Self::default();
        for bucket in &self.buckets {
            let Bucket { app, key, priority, ref size, .. } = *bucket;
            for pod in self.entries.items(bucket.entries) {
                let (created, sequence) = self.entries.key(pod);
                let entry = Entry { pod: PodId(pod), app, key, size, priority, created, sequence };
                pending.enqueue(&entry, state);
            }
        }
        pending
    }

    fn add_bucket(&mut self, entry: &Entry<'_>) -> BucketId {
        let Entry { pod, app, key, size, priority, .. } = *entry;
        let id = self.bucket_ids.take();
        let bucket = Bucket {
            app,
            key,
            priority,
            size: size.clone(),
            entries: Heap::default(),
            newest: pod,
            awake: true,
            group: None,
        };
        store(&mut self.buckets, id, bucket);
        self.bucket_index.insert((app, key), id);
        let waiting = &mut self.apps[app.index()].waiting_buckets;
        self.waiting_buckets.set(waiting, id, Some(Reverse(priority)));
        id
    }

    fn remove_bucket(&mut self, id: BucketId) {
        self.leave_group(id);
        let Bucket { app, key, .. } = self.buckets[id as usize];
        self.waiting_buckets.set(&mut self.apps[app.index()].waiting_buckets, id, None);
        self.bucket_index.remove(&(app, key));
        self.bucket_ids.give_back(id);
    }

    fn set_awake(&mut self, id: BucketId, awake: bool) {
        if std::mem::replace(&mut self.buckets[id as usize].awake, awake) != awake {
            self.reorder_bucket(id);
        }
    }

    /// Gives a bucket its place among its application's awake buckets, if it has one.
    fn reorder_bucket(&mut self, id: BucketId) {
        let bucket = &self.buckets[id as usize];
        let head = self.entries.least(bucket.entries).filter(|_| bucket.awake);
        if let SchedulingKey::Front(sequence) = bucket.key {
            self.front.remove(&(sequence, id));
            self.front.extend(head.map(|_| (sequence, id)));
        }
        let awake = &mut self.apps[bucket.app.index()].awake_buckets;
        self.awake_buckets.set(awake, id, head.map(|age| (Reverse(bucket.priority), age)));
        self.stale_apps.mark(bucket.app.0);
    }
}
