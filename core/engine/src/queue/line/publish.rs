//! The line as snapshots see it. It is copied when one is taken, so that an entry which comes and
//! goes between two snapshots costs them nothing.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

use super::{Age, Line};
use crate::cow_vec::CowVec;
use crate::ids::{AppId, PodId, QueueId};
use crate::queue::books::Books;
use crate::resource::Totals;

#[derive(Clone, Default)]
pub(in crate::queue) struct Published {
    entries: CowVec<Option<Waiter>>,
    apps: CowVec<Demand>,
    queues: CowVec<Demand>,
    /// By pod. Worked out for all at once, by the first reader to ask.
    places: Arc<OnceLock<Vec<u32>>>,
}

#[derive(Clone, Copy)]
struct Waiter {
    app: AppId,
    priority: i32,
    age: Age,
}

/// What waits in an application or a queue.
#[derive(Clone, Default)]
pub(in crate::queue) struct Demand {
    pub(in crate::queue) pending: Totals,
    pub(in crate::queue) priority: Option<i32>,
}

impl Published {
    pub(in crate::queue) fn application(&self, app: AppId) -> Demand {
        self.apps.get(app.index()).cloned().unwrap_or_default()
    }

    pub(in crate::queue) fn queue(&self, queue: QueueId) -> Demand {
        self.queues.get(queue.index()).cloned().unwrap_or_default()
    }
}

impl Line {
    pub(in crate::queue) fn publish(&mut self, books: &mut Books) {
        self.settle(books);
        books.line.places = Arc::default();
        while let Some(pod) = self.unpublished_pods.pop() {
            let waiter = self.lane_of[pod as usize].map(|lane| {
                let lane = &self.lanes[lane as usize];
                Waiter { app: lane.app, priority: lane.priority, age: self.entries.key(pod) }
            });
            if waiter.is_some() || matches!(books.line.entries.get(pod as usize), Some(Some(_))) {
                *books.line.entries.entry(pod as usize) = waiter;
            }
        }
        while let Some(id) = self.unpublished_apps.pop() {
            let app = &self.apps[id as usize];
            let priority = self.waiting_lanes.least(app.waiting_lanes).map(|priority| priority.0);
            *books.line.apps.entry(id as usize) = Demand { pending: app.pending.clone(), priority };
        }
        while let Some(id) = self.unpublished_queues.pop() {
            let pending = self.queues[id as usize].pending.clone();
            let priority = self.queue_priority(QueueId(id), books);
            *books.line.queues.entry(id as usize) = Demand { pending, priority };
        }
    }
}

impl Books {
    /// From 1, within the leaf. Only frozen books know it.
    pub(crate) fn place_in_line(&self, pod: PodId) -> Option<u32> {
        self.line.entries.get(pod.index())?.as_ref()?;
        Some(self.line.places.get_or_init(|| self.places())[pod.index()])
    }

    fn places(&self) -> Vec<u32> {
        let waiters = self.line.entries.iter().enumerate();
        let mut order: Vec<_> = waiters
            .filter_map(|(pod, waiter)| {
                let Waiter { app, priority, age } = (*waiter)?;
                let rank = self.application_rank(app, self.line.apps.get(app.index())?.priority?);
                Some((self.leaf_of(app), rank, Reverse(priority), age, pod))
            })
            .collect();
        order.sort_unstable();
        let mut places = vec![0; self.line.entries.len()];
        for leaf in order.chunk_by(|a, b| a.0 == b.0) {
            for (place, (.., pod)) in (1..).zip(leaf) {
                places[*pod] = place;
            }
        }
        places
    }
}
