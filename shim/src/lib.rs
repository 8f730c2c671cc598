//! Everything in Berth that knows Kubernetes.

pub mod objects;

pub mod backend;
pub mod events;
mod metrics;
mod options;
mod probes;
mod rate;

pub use metrics::Metrics;
pub use options::{Limits, Options};
pub use probes::serve_probes;
pub mod translate;
