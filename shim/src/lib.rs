//! Everything in Berth that knows Kubernetes.
