//! What readers see of queues, applications, users and groups.

mod application;
mod queue;
mod usage;

pub use application::ApplicationView;
pub use queue::{QueuePolicies, QueueView};
pub use usage::{AccountUsage, QueueUsage};
