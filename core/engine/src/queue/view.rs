//! What readers see of queues and applications.

use super::books::Books;
use crate::ids::QueueId;
use crate::model::{Name, Resources};
use crate::resource::ResourceTable;

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct QueueView {
    pub path: Name,
    pub leaf: bool,
    pub dynamic: bool,
    pub draining: bool,
    pub guaranteed: Resources,
    pub max: Resources,
    pub allocated: Resources,
    pub pending: Resources,
    pub share: f64,
    pub applications: u32,
}

impl Books {
    pub(crate) fn queue_view(&self, id: QueueId, resources: &ResourceTable) -> QueueView {
        let queue = self.queue(id);
        let spec = &queue.spec;
        QueueView {
            path: spec.path.clone(),
            leaf: spec.leaf,
            dynamic: spec.dynamic,
            draining: spec.draining,
            guaranteed: spec.guaranteed.named(resources),
            max: spec.max.named(resources),
            allocated: resources.named(queue.allocated.iter()),
            pending: resources.named(self.line.queue(id).pending.iter()),
            share: self.share(queue),
            applications: queue.applications,
        }
    }
}
