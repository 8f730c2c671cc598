//! Keeps the heaps of applications and queues in order, and finds the first entry.

use std::cmp::Reverse;

use super::{LaneId, Line, slot};
use crate::ids::{AppId, PodId, QueueId};
use crate::queue::books::{Books, ROOT_QUEUE};
use crate::queue::limits::Gate;
use crate::resource::Size;

impl Line {
    /// The first awake entry, and the limit that holds it, if one does.
    pub(in crate::queue) fn next(&mut self, books: &Books) -> Option<(PodId, Option<Gate>)> {
        self.wake_eased(books);
        loop {
            self.settle(books);
            let id = self.first_lane(books)?;
            let lane = &self.lanes[id as usize];
            let gate = books.gate_for(lane.app, &lane.size);
            match self.known_obstacle(id, gate) {
                Some(known) => self.park_lane(id, known),
                None => return Some((PodId(lane.entries.top()?), gate)),
            }
        }
    }

    /// The application and size of an entry that is in line.
    pub(in crate::queue) fn entry(&self, pod: PodId) -> Option<(AppId, &Size)> {
        let lane = &self.lanes[(*self.lane_of.get(pod.index())?)? as usize];
        Some((lane.app, &lane.size))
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

    /// Repairs the heaps. It must run before an application or a queue leaves the books.
    pub(in crate::queue) fn settle(&mut self, books: &Books) {
        if std::mem::take(&mut self.all_shares_stale) {
            for (id, queue) in (0..).zip(&self.queues).filter(|(_, q)| !q.waiting_apps.is_empty()) {
                self.stale_queues.mark(id);
                if books.properties(QueueId(id)).fair {
                    let apps = self.waiting_apps.items(queue.waiting_apps);
                    apps.for_each(|app| self.stale_apps.mark(app));
                }
            }
        }
        while let Some(app) = self.stale_apps.pop() {
            self.reorder_app(AppId(app), books);
        }
        while let Some(queue) = self.stale_queues.pop() {
            self.reorder_lineage(QueueId(queue), books);
        }
    }

    fn first_lane(&self, books: &Books) -> Option<LaneId> {
        let mut id = ROOT_QUEUE;
        loop {
            let queue = self.queues.get(id.index())?;
            // It has both only after a reload turned a leaf into a parent, or the reverse.
            // The side that is draining goes first.
            id = match (queue.awake_apps.top(), queue.awake_children.top()) {
                (Some(_), Some(child)) if books.queue(id).spec.leaf => QueueId(child),
                (Some(app), _) => return self.apps[app as usize].awake_lanes.top(),
                (None, child) => QueueId(child?),
            };
        }
    }

    fn reorder_app(&mut self, id: AppId, books: &Books) {
        let app = &mut self.apps[id.index()];
        let priority = self.waiting_lanes.least(app.waiting_lanes);
        let rank = priority.map(|Reverse(priority)| books.application_rank(id, priority));
        let queue = slot(&mut self.queues, app.leaf.0);
        self.waiting_apps.set(&mut queue.waiting_apps, id.0, priority);
        let awake = rank.filter(|_| !app.awake_lanes.is_empty());
        self.awake_apps.set(&mut queue.awake_apps, id.0, awake);
        self.stale_queues.mark(app.leaf.0);
        self.unpublished_apps.mark(id.0);
        if let Some(rank) = rank.filter(|rank| *rank != app.rank) {
            app.rank = rank;
            self.reorder_in_groups(id);
        }
    }

    fn reorder_lineage(&mut self, leaf: QueueId, books: &Books) {
        for (id, queue) in books.lineage(leaf) {
            self.unpublished_queues.mark(id.0);
            let Some(parent) = queue.parent else { break };
            let priority = self.queue_priority(id, books);
            let line = &self.queues[id.index()];
            let awake = !line.awake_apps.is_empty() || !line.awake_children.is_empty();
            let rank = priority
                .filter(|_| awake)
                .map(|priority| books.queue_rank(queue, priority, &line.pending));
            let parent = slot(&mut self.queues, parent.0);
            self.waiting_queues.set(&mut parent.waiting_children, id.0, priority.map(Reverse));
            self.awake_queues.set(&mut parent.awake_children, id.0, rank);
        }
    }

    /// What a queue shows its parent. `None` if nothing waits in it.
    pub(super) fn queue_priority(&self, id: QueueId, books: &Books) -> Option<i32> {
        let line = &self.queues[id.index()];
        let of_apps = self.waiting_apps.least(line.waiting_apps).map(|priority| priority.0);
        let of_children = self.waiting_queues.least(line.waiting_children).map(|p| p.0);
        let highest = of_apps.max(of_children)?;
        let properties = books.properties(id);
        let shown = if properties.priority_fence { 0 } else { highest };
        Some(shown.saturating_add(properties.priority_offset))
    }
}
