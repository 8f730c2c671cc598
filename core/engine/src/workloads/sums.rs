use crate::cow_vec::CowVec;
use crate::ids::{AppId, QueueId, ResourceId};
use crate::queue::QueueState;
use crate::resource::{Size, Totals};

/// An amount per queue that includes its subtree's.
#[derive(Clone, Default)]
pub(crate) struct QueueSums(CowVec<Totals>);

impl QueueSums {
    pub(crate) fn get(&self, queue: QueueId, resource: ResourceId) -> i128 {
        self.0.get(queue.index()).map_or(0, |totals| totals.get(resource))
    }

    pub(crate) fn has_any(&self, queue: QueueId) -> bool {
        self.0.get(queue.index()).is_some_and(|totals| totals.iter().next().is_some())
    }

    /// Adds `size` (+1) or takes it away (-1).
    pub(crate) fn adjust(&mut self, queues: &QueueState, app: AppId, size: &Size, sign: i128) {
        for queue in queues.ancestors(queues.leaf_of(app)) {
            let totals = self.0.entry(queue.index());
            size.iter()
                .for_each(|(resource, amount)| totals.adjust(resource, sign * i128::from(amount)));
        }
    }
}
