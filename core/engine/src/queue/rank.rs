//! The order of sibling queues, and of the applications in a leaf.

use std::cmp::Reverse;

use super::state::{Queue, QueueState};
use crate::ids::{AppId, QueueId, ResourceId};
use crate::model::Time;
use crate::resource::{Totals, saturate};

/// Sort keys, most significant first. The lower rank goes first, and no two are equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey(u64, u64, u64, u64, u64);

/// Orders the entries of one leaf. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PlaceInLeaf(Reverse<bool>, SortKey, Reverse<i32>, (Time, u64));

fn ascending(value: i64) -> u64 {
    value.cast_unsigned() ^ (1 << 63)
}

fn descending(value: impl Into<i64>) -> u64 {
    !ascending(value.into())
}

impl QueueState {
    /// Higher priority, then lower share, then more pending, then the older queue.
    pub(super) fn queue_rank(&self, queue: &Queue, priority: i32, pending: &Totals) -> SortKey {
        let (priority, share) = (descending(priority), self.share(queue).to_bits());
        let swap = queue.parent.is_some_and(|parent| self.properties(parent).priority_second);
        let (first, second) = if swap { (share, priority) } else { (priority, share) };
        let most = |resource| descending(saturate(pending.get(resource)));
        SortKey(first, second, most(ResourceId::VCORE), most(ResourceId::MEMORY), queue.sequence)
    }

    /// Higher priority, then in a `fair` leaf lower shares, then the older application.
    pub(super) fn application_rank(&self, app: AppId, priority: i32) -> SortKey {
        let app = self.app(app);
        let leaf = self.queue(app.leaf);
        let (priority, age) = (descending(priority), ascending(app.submitted.0));
        let properties = &leaf.spec.properties;
        if !properties.fair {
            let swap = properties.priority_second;
            let (first, second) = if swap { (age, priority) } else { (priority, age) };
            return SortKey(first, second, 0, 0, app.sequence);
        }
        // Shares are not negative, so their bits are in the same order as they are.
        let mut largest = [0.0_f64; 3];
        for mut share in self.shares(leaf, &app.allocated) {
            for kept in &mut largest {
                (*kept, share) = (kept.max(share), kept.min(share));
            }
        }
        let short = |share: f64| u64::from((share as f32).to_bits());
        let (dominant, lesser) =
            (largest[0].to_bits(), short(largest[1]) << 32 | short(largest[2]));
        if properties.priority_second {
            SortKey(dominant, lesser, priority, age, app.sequence)
        } else {
            SortKey(priority, dominant, lesser, age, app.sequence)
        }
    }

    /// The rank that an application of this leaf would have at another priority.
    pub(super) fn with_priority(&self, leaf: QueueId, mut rank: SortKey, priority: i32) -> SortKey {
        let properties = self.properties(leaf);
        let place = match (properties.priority_second, properties.fair) {
            (false, _) => &mut rank.0,
            (true, false) => &mut rank.1,
            (true, true) => &mut rank.2,
        };
        *place = descending(priority);
        rank
    }

    /// The place of an application's entry with this priority, creation time and arrival number.
    pub(crate) fn place_in_leaf(
        &self,
        app: AppId,
        is_front: bool,
        priority: i32,
        age: (Time, u64),
    ) -> PlaceInLeaf {
        PlaceInLeaf(Reverse(is_front), self.application_rank(app, priority), Reverse(priority), age)
    }

    /// The priority that a queue shows its parent for this one inside it.
    pub(super) fn shown_priority(&self, queue: QueueId, priority: i32) -> i32 {
        let properties = self.properties(queue);
        let shown = if properties.priority_fence { 0 } else { priority };
        shown.saturating_add(properties.priority_offset)
    }

    /// The queue's dominant share.
    pub(super) fn share(&self, queue: &Queue) -> f64 {
        self.shares(queue, &queue.allocated).fold(0.0, f64::max)
    }

    /// Each amount over the queue's guarantee, or else the nearest maximum, or else the cluster.
    fn shares(&self, queue: &Queue, used: &Totals) -> impl Iterator<Item = f64> {
        used.iter().filter(|(_, amount)| *amount > 0).map(|(resource, amount)| {
            let whole = queue.spec.share_basis.get(resource);
            let whole = whole.unwrap_or_else(|| saturate(self.capacity.get(resource)));
            if whole > 0 { amount as f64 / whole as f64 } else { 1.0 }
        })
    }
}
