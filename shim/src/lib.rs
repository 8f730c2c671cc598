//! Everything in Berth that knows Kubernetes.

pub mod objects;
