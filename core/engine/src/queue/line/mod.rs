//! Whose turn it is.
//!
//! The entries of one application and class form a *lane*. Heaps nest: entries in a lane, awake
//! lanes in an application, applications in a queue, queues in their parent. The next entry is
//! found by following the tops. A change only marks what it touches, and [`Line::settle`] repairs
//! the heaps above that once, however many changes there were.

mod forest;
mod order;
mod publish;
mod sleep;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::books::Books;
use super::rank::Rank;
use super::{Class, Entry};
use crate::ids::{AppId, IdPool, PodId, QueueId};
use crate::model::Time;
use crate::resource::{Size, Totals};
use forest::{Forest, Heap};
pub(super) use publish::Published;
use sleep::{GroupId, Sleepers};

type LaneId = u32;

/// When an entry was created, and its sequence number.
type Age = (Time, u64);

#[derive(Clone, Default)]
pub(super) struct Line {
    lane_of: Vec<Option<LaneId>>,
    lanes: Vec<Lane>,
    lane_ids: IdPool,
    lane_index: FxHashMap<(AppId, Class), LaneId>,
    apps: Vec<AppLine>,
    queues: Vec<QueueLine>,

    entries: Forest<Age>,
    awake_lanes: Forest<(Reverse<i32>, Age)>,
    awake_apps: Forest<Rank>,
    awake_queues: Forest<Rank>,
    // Sleeping entries count towards priority too, so it has heaps of its own.
    waiting_lanes: Forest<Reverse<i32>>,
    waiting_apps: Forest<Reverse<i32>>,
    waiting_queues: Forest<Reverse<i32>>,

    stale_apps: Marks,
    stale_queues: Marks,
    all_shares_stale: bool,
    unpublished_pods: Marks,
    unpublished_apps: Marks,
    unpublished_queues: Marks,
    sleepers: Sleepers,
}

#[derive(Clone)]
struct Lane {
    app: AppId,
    class: Class,
    priority: i32,
    size: Size,
    entries: Heap,
    /// The entry added last, which may have left since.
    newest: PodId,
    awake: bool,
    group: Option<GroupId>,
}

#[derive(Clone, Default)]
struct AppLine {
    leaf: QueueId,
    pending: Totals,
    rank: Rank,
    awake_lanes: Heap,
    waiting_lanes: Heap,
    /// Its lanes in groups that other applications can join, where `rank` orders them.
    ranked_lanes: Vec<LaneId>,
}

#[derive(Clone, Default)]
struct QueueLine {
    pending: Totals,
    awake_apps: Heap,
    awake_children: Heap,
    waiting_apps: Heap,
    waiting_children: Heap,
}

/// A set of dense ids that need attention.
#[derive(Clone, Default)]
struct Marks {
    marked: Vec<bool>,
    ids: Vec<u32>,
}

impl Marks {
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

impl Line {
    pub(super) fn enqueue(&mut self, entry: &Entry<'_>, books: &Books) {
        let Entry { pod, app, class, size, .. } = *entry;
        self.dequeue(pod, books);
        let leaf = books.leaf_of(app);
        let app_line = slot(&mut self.apps, app.0);
        app_line.leaf = leaf;
        app_line.pending.add(size);
        for (id, _) in books.lineage(leaf) {
            slot(&mut self.queues, id.0).pending.add(size);
        }

        let id = match self.lane_index.get(&(app, class)) {
            Some(id) => *id,
            None => self.add_lane(entry),
        };
        let lane = &mut self.lanes[id as usize];
        let age = (entry.created, entry.sequence);
        if self.lane_of.get(lane.newest.index()) == Some(&Some(id)) {
            self.entries.append(&mut lane.entries, lane.newest.0, pod.0, age);
        } else {
            self.entries.set(&mut lane.entries, pod.0, Some(age));
        }
        lane.newest = pod;
        *slot(&mut self.lane_of, pod.0) = Some(id);
        if lane.entries.top() == Some(pod.0) {
            self.reorder_lane(id);
        }
        self.stale_apps.mark(app.0);
        self.unpublished_pods.mark(pod.0);
    }

    pub(super) fn dequeue(&mut self, pod: PodId, books: &Books) {
        let Some(id) = self.lane_of.get_mut(pod.index()).and_then(Option::take) else {
            return;
        };
        let lane = &mut self.lanes[id as usize];
        self.entries.set(&mut lane.entries, pod.0, None);
        let app = &mut self.apps[lane.app.index()];
        app.pending.subtract(&lane.size);
        for (id, _) in books.lineage(app.leaf) {
            self.queues[id.index()].pending.subtract(&lane.size);
        }
        if lane.entries.is_empty() {
            self.remove_lane(id);
        }
        self.reorder_lane(id);
        self.unpublished_pods.mark(pod.0);
    }

    pub(super) fn peek(&self, pod: PodId) -> Option<(Option<LaneId>, Age)> {
        Some((*self.lane_of.get(pod.index())?, self.entries.key(pod.0)))
    }

    /// Every lane's application, size and entries.
    pub(super) fn lanes(
        &self,
    ) -> impl Iterator<Item = (AppId, &Size, impl Iterator<Item = PodId>)> {
        let live = self.lanes.iter().filter(|lane| !lane.entries.is_empty());
        live.map(|lane| (lane.app, &lane.size, self.entries.items(lane.entries).map(PodId)))
    }

    /// The same entries, all awake, in the order that `books` now gives.
    pub(super) fn rebuilt(&self, books: &Books) -> Self {
        let mut line = Self::default();
        for lane in &self.lanes {
            let Lane { app, class, priority, ref size, .. } = *lane;
            for pod in self.entries.items(lane.entries) {
                let (created, sequence) = self.entries.key(pod);
                let entry =
                    Entry { pod: PodId(pod), app, class, size, priority, created, sequence };
                line.enqueue(&entry, books);
            }
        }
        line
    }

    fn add_lane(&mut self, entry: &Entry<'_>) -> LaneId {
        let Entry { pod, app, class, size, priority, .. } = *entry;
        let id = self.lane_ids.take();
        let lane = Lane {
            app,
            class,
            priority,
            size: size.clone(),
            entries: Heap::default(),
            newest: pod,
            awake: true,
            group: None,
        };
        store(&mut self.lanes, id, lane);
        self.lane_index.insert((app, class), id);
        let waiting = &mut self.apps[app.index()].waiting_lanes;
        self.waiting_lanes.set(waiting, id, Some(Reverse(priority)));
        id
    }

    fn remove_lane(&mut self, id: LaneId) {
        self.leave_group(id);
        let Lane { app, class, .. } = self.lanes[id as usize];
        self.waiting_lanes.set(&mut self.apps[app.index()].waiting_lanes, id, None);
        self.lane_index.remove(&(app, class));
        self.lane_ids.give_back(id);
    }

    fn set_awake(&mut self, id: LaneId, awake: bool) {
        if std::mem::replace(&mut self.lanes[id as usize].awake, awake) != awake {
            self.reorder_lane(id);
        }
    }

    /// Gives a lane its place among its application's awake lanes, if it has one.
    fn reorder_lane(&mut self, id: LaneId) {
        let lane = &self.lanes[id as usize];
        let head = self.entries.least(lane.entries).filter(|_| lane.awake);
        let awake = &mut self.apps[lane.app.index()].awake_lanes;
        self.awake_lanes.set(awake, id, head.map(|age| (Reverse(lane.priority), age)));
        self.stale_apps.mark(lane.app.0);
    }
}
