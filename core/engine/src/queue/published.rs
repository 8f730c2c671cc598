//! The line as snapshots see it.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use crate::cow_vec::CowVec;
use crate::ids::{AppId, QueueId};
use crate::model::Time;
use crate::resource::Totals;

/// When an entry was created, and its sequence number.
pub(super) type Age = (Time, u64);

/// In each queue, the least usage among the children or users that have work waiting.
pub(super) type Lightest = FxHashMap<QueueId, f64>;

#[derive(Clone, Default)]
pub(super) struct Published {
    pub(super) entries: CowVec<Option<Waiter>>,
    pub(super) apps: CowVec<Backlog>,
    pub(super) queues: CowVec<Backlog>,
    /// By pod. Worked out for all at once, by the first reader to ask.
    pub(super) places: Arc<OnceLock<Vec<u32>>>,
    pub(super) lightest: Arc<OnceLock<Lightest>>,
}

#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub(super) app: AppId,
    pub(super) is_front: bool,
    pub(super) priority: i32,
    pub(super) age: Age,
}

/// What waits in an application or a queue.
#[derive(Clone, Default)]
pub(super) struct Backlog {
    pub(super) pending: Totals,
    pub(super) priority: Option<i32>,
}

impl Published {
    pub(super) fn application(&self, app: AppId) -> Backlog {
        self.apps.get(app.index()).cloned().unwrap_or_default()
    }

    pub(super) fn queue(&self, queue: QueueId) -> Backlog {
        self.queues.get(queue.index()).cloned().unwrap_or_default()
    }
}
