//! Copies the line when a snapshot is taken, so that an entry which comes and goes between two
//! snapshots costs them nothing.

use super::PendingQueue;
use crate::ids::{PodId, QueueId};
use crate::queue::SchedulingKey;
use crate::queue::published::{Backlog, Waiter};
use crate::queue::state::QueueState;

impl PendingQueue {
    pub(in crate::queue) fn publish(&mut self, state: &mut QueueState) {
        self.settle(state);
        (state.published.places, state.published.lightest) = Default::default();
        while let Some(pod) = self.unpublished_pods.pop() {
            let waiter = self.bucket_of[pod as usize].map(|bucket| {
                let bucket = &self.buckets[bucket as usize];
                let is_front = matches!(bucket.key, SchedulingKey::Front(_));
                Waiter {
                    app: bucket.app,
                    is_front,
                    priority: bucket.priority,
                    age: self.entries.key(pod),
                }
            });
            if waiter.is_some()
                || matches!(state.published.entries.get(pod as usize), Some(Some(_)))
            {
                *state.published.entries.entry(pod as usize) = waiter;
            }
        }
        while let Some(id) = self.unpublished_apps.pop() {
            let app = &self.apps[id as usize];
            let priority =
                self.waiting_buckets.least(app.waiting_buckets).map(|priority| priority.0);
            *state.published.apps.entry(id as usize) =
                Backlog { pending: app.pending.clone(), priority };
        }
        while let Some(id) = self.unpublished_queues.pop() {
            let pending = self.queues[id as usize].pending.clone();
            let priority = self.queue_priority(QueueId(id), state);
            *state.published.queues.entry(id as usize) = Backlog { pending, priority };
        }
    }
}

impl QueueState {
    /// From 1, within the leaf. Only a frozen state knows it.
    pub(crate) fn place_in_line(&self, pod: PodId) -> Option<u32> {
        self.published.entries.get(pod.index())?.as_ref()?;
        // Outside the lock, so that no reader waits for one whose priority is low.
        if self.published.places.get().is_none() {
            _ = self.published.places.set(self.places());
        }
        Some(self.published.places.get()?[pod.index()])
    }

    fn places(&self) -> Vec<u32> {
        let waiters = self.published.entries.iter().enumerate();
        let mut order: Vec<_> = waiters
            .filter_map(|(pod, waiter)| {
                let Waiter { app, is_front, priority, age } = (*waiter)?;
                let highest = self.published.apps.get(app.index())?.priority?;
                let lent = if self.policy.blocked_asks_lend_priority { highest } else { priority };
                Some((self.leaf_of(app), self.place_at(app, is_front, [lent, priority], age), pod))
            })
            .collect();
        order.sort_unstable();
        let mut places = vec![0; self.published.entries.len()];
        for leaf in order.chunk_by(|a, b| a.0 == b.0) {
            for (place, (.., pod)) in (1..).zip(leaf) {
                places[*pod] = place;
            }
        }
        places
    }
}
