//! The loops that connect the shim's logic to a backend, a core and a clock.

mod fates;
mod leadership;
mod link;
mod offline;
mod service;
mod submission;
mod thread;

pub use fates::PodFate;
pub use offline::{Simulation, observe, simulate};
pub use service::{Cluster, Duty, Service};
pub use submission::submission;
pub use thread::start_thread;
