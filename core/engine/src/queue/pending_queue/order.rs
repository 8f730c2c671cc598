//! Keeps the heaps of applications and queues in order, and finds the first entry.

use std::cmp::Reverse;

use super::{BucketId, PendingQueue, slot};
use crate::ids::{AppId, PodId, QueueId};
use crate::queue::SchedulingKey;
use crate::queue::limits::ExactLimit;
use crate::queue::state::{QueueState, ROOT_QUEUE};
use crate::resource::Size;

impl PendingQueue {
    /// The first awake entry, and the limit that holds it, if one does.
    pub(in crate::queue) fn next(
        &mut self,
        state: &QueueState,
    ) -> Option<(PodId, Option<ExactLimit>)> {
        self.wake_eased(state);
        loop {
            self.settle(state);
            let id = self.first_bucket(state)?;
            let bucket = &self.buckets[id as usize];
            let exact = state.exact_limit_for(bucket.app, &bucket.size);
            match self.known_blocker(id, exact) {
                Some(known) => self.park_bucket(id, known),
                None => return Some((PodId(bucket.entries.top()?), exact)),
            }
        }
    }

    /// The application and size of an entry that is in line.
    pub(in crate::queue) fn entry(&self, pod: PodId) -> Option<(AppId, &Size)> {
        let bucket = &self.buckets[(*self.bucket_of.get(pod.index())?)? as usize];
        Some((bucket.app, &bucket.size))
    }

    pub(in crate::queue) fn key_of(&self, pod: PodId) -> Option<SchedulingKey> {
        Some(self.buckets[(*self.bucket_of.get(pod.index())?)? as usize].key)
    }

    /// The application's usage changed, and so its queues' did.
    pub(in crate::queue) fn usage_changed(&mut self, app: AppId, leaf: QueueId) {
        slot(&mut self.apps, app.0).leaf = leaf;
        self.stale_apps.mark(app.0);
    }

    /// What shares are measured against has changed.
    pub(in crate::queue) fn shares_changed(&mut self) {
        self.all_shares_stale = true;
    }

    /// Repairs the heaps. It must run before an application or a queue is removed.
    pub(in crate::queue) fn settle(&mut self, state: &QueueState) {
        if std::mem::take(&mut self.all_shares_stale) {
            for (id, queue) in (0..).zip(&self.queues).filter(|(_, q)| !q.waiting_apps.is_empty()) {
                self.stale_queues.mark(id);
                if state.properties(QueueId(id)).fair {
                    let apps = self.waiting_apps.items(queue.waiting_apps);
                    apps.for_each(|app| self.stale_apps.mark(app));
                }
            }
        }
        while let Some(app) = self.stale_apps.pop() {
            self.reorder_app(AppId(app), state);
        }
        while let Some(queue) = self.stale_queues.pop() {
            self.reorder_lineage(QueueId(queue), state);
        }
    }

    fn first_bucket(&self, state: &QueueState) -> Option<BucketId> {
        let mut id = ROOT_QUEUE;
        loop {
            let queue = self.queues.get(id.index())?;
            // It has both only after a reload turned a leaf into a parent, or the reverse.
            // The side that is draining goes first.
            id = match (queue.awake_apps.top(), queue.awake_children.top()) {
                (Some(_), Some(child)) if state.queue(id).spec.leaf => QueueId(child),
                (Some(app), _) => return self.apps[app as usize].awake_buckets.top(),
                (None, child) => QueueId(child?),
            };
        }
    }

    fn reorder_app(&mut self, id: AppId, state: &QueueState) {
        let app = &mut self.apps[id.index()];
        let priority = self.waiting_buckets.least(app.waiting_buckets);
        let rank = priority.map(|Reverse(priority)| state.application_rank(id, priority));
        let queue = slot(&mut self.queues, app.leaf.0);
        self.waiting_apps.set(&mut queue.waiting_apps, id.0, priority);
        let awake = rank.filter(|_| !app.awake_buckets.is_empty());
        self.awake_apps.set(&mut queue.awake_apps, id.0, awake);
        self.stale_queues.mark(app.leaf.0);
        self.unpublished_apps.mark(id.0);
        if let Some(rank) = rank.filter(|rank| *rank != app.rank) {
            app.rank = rank;
            self.reorder_in_groups(id);
        }
    }

    fn reorder_lineage(&mut self, leaf: QueueId, state: &QueueState) {
        for (id, queue) in state.lineage(leaf) {
            self.unpublished_queues.mark(id.0);
            let Some(parent) = queue.parent else { break };
            let priority = self.queue_priority(id, state);
            let backlog = &self.queues[id.index()];
            let awake = !backlog.awake_apps.is_empty() || !backlog.awake_children.is_empty();
            let rank = priority
                .filter(|_| awake)
                .map(|priority| state.queue_rank(queue, priority, &backlog.pending));
            let parent = slot(&mut self.queues, parent.0);
            self.waiting_queues.set(&mut parent.waiting_children, id.0, priority.map(Reverse));
            self.awake_queues.set(&mut parent.awake_children, id.0, rank);
        }
    }

    /// What a queue shows its parent. `None` if nothing waits in it.
    pub(super) fn queue_priority(&self, id: QueueId, state: &QueueState) -> Option<i32> {
        let backlog = &self.queues[id.index()];
        let of_apps = self.waiting_apps.least(backlog.waiting_apps).map(|priority| priority.0);
        let of_children = self.waiting_queues.least(backlog.waiting_children).map(|p| p.0);
        let highest = of_apps.max(of_children)?;
        let properties = state.properties(id);
        let shown = if properties.priority_fence { 0 } else { highest };
        Some(shown.saturating_add(properties.priority_offset))
    }
}
