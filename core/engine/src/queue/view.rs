//! What readers see of queues and applications.
// SKELETON: the queue owner adds fields, ApplicationView and usage views.

use crate::model::{Name, Resources};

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
